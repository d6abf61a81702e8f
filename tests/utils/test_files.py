import csv
import re
import signal
import tempfile
from pathlib import Path

import pytest
from helpers import class_folders

from keras_capsules._utils import files
from keras_capsules.data import load


def write(path, text):
    with files.replacing(path) as partial:
        partial.write_text(text)


def test_a_replaced_file_keeps_its_permissions_and_its_link(tmp_path):
    (real := tmp_path / "real.txt").write_text("old")
    real.chmod(0o640)
    (link := tmp_path / "link.txt").symlink_to(real)
    write(link, "new")
    assert link.is_symlink() and (real.read_text(), real.stat().st_mode & 0o777) == ("new", 0o640)


def test_two_writers_do_not_share_a_partial_file(tmp_path):
    with files.replacing(path := tmp_path / "a.txt") as first:
        first.write_text("first")
        write(path, "second")
        assert (first.read_text(), path.read_text()) == ("first", "second")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("first", [path])


def test_any_text_comes_back_from_our_csv(tmp_path):
    rows = [["a\rb", "c\nd"], ['e"f', "g,h\r\n"]]
    files.write_csv(tmp_path / "t.csv", ["x", "y"], rows)
    with open(tmp_path / "t.csv", newline="") as file:
        assert list(csv.reader(file)) == [["x", "y"], *rows]


@pytest.mark.parametrize("refusals", [1, 9])
def test_a_file_that_another_program_holds_is_waited_for_and_then_named(refusals, tmp_path, monkeypatch):
    (path := tmp_path / "history.csv").write_text("old")
    replace, left = Path.replace, [PermissionError(13, "Access is denied")] * refusals

    def as_on_windows(source, target):
        if left:
            raise left.pop()
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", as_on_windows)
    if refusals == 1:
        write(path, "new")
    else:
        with pytest.raises(OSError, match="history.csv: it is open in another program"):
            write(path, "new")
    assert (path.read_text(), list(tmp_path.iterdir())) == ("new" if refusals == 1 else "old", [path])


def test_a_full_temporary_folder_is_named_with_the_remedy(tmp_path):
    resource = pytest.importorskip("resource")
    root, limits = class_folders(tmp_path, ["a", "b"], 2), resource.getrlimit(resource.RLIMIT_FSIZE)
    message = f"{re.escape(tempfile.gettempdir())}.*Set TMPDIR"
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(OSError, match=message):
            load(root, image_size=600)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
