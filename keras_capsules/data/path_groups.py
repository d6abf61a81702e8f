"""Groups, such as patients, from the paths of image files."""

import os
import re
from collections.abc import Sequence

from keras_capsules.data.sources.raw_data import Part


def assign(parts: Sequence[Part], pattern: str, root: str) -> str:
    """Sets each part's groups to what `pattern` finds in its paths below `root`, and returns that in words."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise ValueError(f"--group-pattern {pattern!r} is no regular expression: {error}.") from None
    if not all(part.files for part in parts):
        raise ValueError("--group-pattern needs image files. For a table or arrays, use --group-column.")
    groups: list[str] = []
    for part in parts:
        matches = (expression.search(os.path.relpath(file, root).replace(os.sep, "/")) for file in part.files)
        part.groups = ["/".join(filter(None, match.groups())) or match[0] if match else "" for match in matches]
        groups += part.groups
    if not any(groups):
        example = os.path.relpath(parts[0].files[0], root)
        raise ValueError(f"--group-pattern {pattern!r} is found in no path, such as {example!r}.")
    alone = groups.count("")
    return f", groups from {pattern!r}" + f" ({alone:,} files without it are each alone)" * bool(alone)
