"""Which columns of a table hold the labels and the splits."""

import re
from collections.abc import Collection

from keras_capsules._utils.errors import DataError
from keras_capsules._utils.log import some
from keras_capsules.data.formats.readings import Reading, Request, Unlabelled
from keras_capsules.data.formats.split_names import split_in, split_named, words_of
from keras_capsules.data.formats.tables import groups
from keras_capsules.data.formats.tables.cells import Table, divide_alike, is_missing, named_like, number, plain, truth

FILE_NAMES = re.compile(r"((image|img|file|picture|photo)s?)?(file|name|filename|path|filepath|id|index)?|fname")
LABEL_NAMES = re.compile(r"(label|class|category|target|tag|choice)(s|es|name)?|y")
_LABEL_WORDS = {"label", "labels", "class", "classid", "category", "target"}
_SPLIT_NAMES = re.compile(r"split|set|subset|usage")
_SPLIT_FLAG = re.compile(r"(?:is|in|for)(train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)(?:set|image|img|data)?")
_GEOMETRY = re.compile(r"(roi|b?box|cent(er|re))?([xy](min|max|\d|cent(er|re))?|width|height)")
_FEWEST_IDS = 20  # this many rows without a repeated value are identifiers


def _is_binary(table: Table, column: int) -> bool:
    return all(truth(cell) is not None for cell in set(table.column(column)))


def _readings(table: Table, free: list[int]) -> list[list[int]]:
    """The likeliest columns of labels: each reading is one column, or a column of 0 and 1 for each class."""
    names = {i: plain(table.header[i]) for i in free}
    named = [i for i in free if LABEL_NAMES.fullmatch(names[i]) and (names[i] != "y" or "x" not in names.values())]
    binary = [i for i in free if _is_binary(table, i)]
    if len(binary) > 1 and set(named) <= set(binary):
        one_hot = all(sum(bool(truth(cell.strip())) for cell in row) == 1 for row in table.cells[:, binary])
        plainly = any(names[i] in ("label", "labels", "class", "category", "target") for i in named)
        if binary == free and (not named or one_hot and not plainly):
            return [binary]
        if named and len(binary) > 2 and (one_hot or not plainly and "y" not in map(names.get, named)):
            return [binary, *([i] for i in named)]
    named = named or [i for i in free if i not in binary[1:] and _LABEL_WORDS & set(words_of(table.header[i]))]
    if len(named) > 1 and divide_alike([table.column(i) for i in named]):
        return [[min(named, key=lambda i: number(table.column(i, 1)[0]) is not None)]]  # names before numbers
    if named and not (len(binary) > 1 and named[0] in binary and not LABEL_NAMES.fullmatch(names[named[0]])):
        return [[i] for i in named]
    rest = [i for i in free if not _GEOMETRY.fullmatch(names[i]) or number(table.column(i, 1)[0]) is None]
    rest = [i for i in rest if names[i] not in ("id", "index") or len(set(table.column(i))) < len(table.cells)] or rest
    return [binary] * (len(binary) > 1) + [[i] for i in rest]


def chosen_labels(table: Table, names: str) -> list[int]:
    several = table.find(names) is None and "," in names
    return [table.chosen(name.strip()) for name in (names.split(",") if several else [names])]


def label_columns(table: Table, taken: Collection[int], request: Request, known: Collection[str] = ()) -> list[int]:
    """One column of labels, or one for each class. `known` are the classes that another split has."""
    if names := request.get("label_column"):
        return chosen_labels(table, names)
    taken, unlikely = {*taken, *groups.never_labels(table)}, groups.unlikely_labels(table)
    free = [i for i in range(len(table.header)) if i not in taken and table.header[i]]
    free = [i for i in free if not table.header[i].startswith("Unnamed:")] or [  # a saved row index
        i for i in range(len(table.header)) if i not in taken and number(table.column(i, 1)[0]) is None
    ]
    filled = [i for i in free if not all(map(is_missing, set(table.column(i))))]
    if (named := set(named_like(table.header, LABEL_NAMES)) & set(free)) and named.isdisjoint(filled):
        raise Unlabelled(f"{table.where(0)}: there is no value for {table.header[min(named)]!r}, nor further down.")
    options = _readings(table, [i for i in filled if i not in unlikely]) or _readings(table, filled)
    if known and len(options) > 1:
        options = [option for option in options if all(cell in known for cell in table.column(option[0]))] or options
    if not options:
        raise Unlabelled(f"{table.path} has no column of labels. If one of its columns is, give --label-column.")
    readings = []
    for option in options:
        sample = some([repr(cell[:20]) for cell in dict.fromkeys(table.column(option[0], 200))], most=3)
        title = f"labels such as {sample}" if len(option) == 1 else "a class in each of these columns"
        readings.append(Reading(",".join(table.header[i] for i in option), title, option, setting="label_column"))
    columns = request.take(f"Which column of {table.path} holds the labels?", readings)
    name = table.header[columns[0]]
    guessed = len(columns) == 1 and not known and not LABEL_NAMES.fullmatch(plain(name))
    if guessed and len(set(table.column(columns[0]))) == len(table.cells) >= _FEWEST_IDS:
        raise Unlabelled(f"No two rows of {table.path} agree in {name!r}. If it holds labels, give --label-column.")
    return columns


def row_splits(table: Table, taken: Collection[int], default: str, request: Request) -> tuple[list[str], list[int]]:
    """Each row's split, which is `default` unless the table says otherwise, and the columns that say so."""
    free = [i for i in range(len(table.header)) if i not in taken]
    chosen = "label_column" in request.settings
    for i in sorted(free, key=lambda i: not _SPLIT_NAMES.fullmatch(plain(table.header[i]))):
        cells, name = table.column(i), plain(table.header[i])
        splits = {cell: (split_in if _SPLIT_NAMES.fullmatch(name) else split_named)(cell) for cell in set(cells)}
        if _SPLIT_NAMES.fullmatch(name) and any(splits.values()):
            if (row := next((row for row, cell in enumerate(cells) if not splits[cell]), None)) is not None:
                raise DataError(
                    f"{table.where(row)}: the split must be train, validation or test, but is {cells[row]!r}."
                )
            return [str(splits[cell]) for cell in cells], [i]
        if (
            all(splits.values())
            and len(set(splits.values())) > 1
            and (len(free) > 1 or chosen)
            and not LABEL_NAMES.fullmatch(name)
        ):
            return [str(splits[cell]) for cell in cells], [i]
        if name in ("split", "partition") and len(splits) > 1:
            request.warnings.append(
                f"The column {table.header[i]!r} of {table.path} is ignored: it does not say train, validation or test."
            )

    # Beside a column of labels, a column `train` of 0 and 1 is no class.
    labelled = chosen or named_like(table.header, LABEL_NAMES)
    flags = {}
    for i in free:
        name = plain(table.header[i])
        match = _SPLIT_FLAG.fullmatch(f"is{name}" if labelled and split_named(name) and name != "valid" else name)
        if match and _is_binary(table, i):
            flags[i] = str(split_named(match[1]))
    rest = "test" if "train" in flags.values() and default == "train" else default
    marks = zip(*(map(truth, table.column(i)) for i in flags))
    rows = [next((split for split, mark in zip(flags.values(), row) if mark), rest) for row in marks]
    return rows if default in rows else [default] * len(table.cells), list(flags)
