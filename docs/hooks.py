"""Turns pages that are written for a repository browser into the site's pages. `mkdocs.yml` names this file."""

import json
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parent.parent
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
API_TABLE = re.compile(r"<!-- api .*?<!-- end -->", re.S)
API_ROW = re.compile(r"^\| \[`(?P<public>[\w.]+\.(?P<name>\w+))`\]\([./]+(?:keras_capsules/)?(?P<file>\S+)\.py\)", re.M)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for source, page in ROOT_PAGES.items():
        text = re.sub(r"\]\((?!https?:|#)", "](../", (ROOT / source).read_text("utf-8")).replace("](../docs/", "](")
        files.append(File.generated(config, page, content=text))
    return files


def _docstring(row: re.Match[str]) -> str:
    """Asks mkdocstrings for a name in the file that defines it, since the lazy imports hide it from a static reader."""
    module = row["file"].removesuffix("/__init__").replace("/", ".")
    options = {"heading": row["public"], "toc_label": row["name"], "inherited_members": row["name"] == "CapsuleModel"}
    return f"::: keras_capsules.{module}.{row['name']}\n    options: {json.dumps(options)}\n\n"


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    to_docs = "../" * page.file.src_uri.count("/")
    markdown = API_TABLE.sub(lambda table: "".join(map(_docstring, API_ROW.finditer(table[0]))), markdown)
    for source, target in ROOT_PAGES.items():
        markdown = markdown.replace(f"]({to_docs}../{source}", f"]({to_docs}{target}")
    markdown = re.sub(r"^<!-- .* -->$", "", markdown, flags=re.M)  # a table needs blank lines around it
    return re.sub(rf"\[([^\]]+)\]\({re.escape(to_docs)}\.\./[^)]+\)", r"\1", markdown)  # links out of the site
