"""Every format, and the one reading of a path."""

from pathlib import Path

from keras_capsules._utils.errors import DataError
from keras_capsules.data.formats import file_names, folders, idx, limits, scan_sets, ts_files
from keras_capsules.data.formats.arrays import array_files
from keras_capsules.data.formats.raw_data import Format, Proposal, RawData
from keras_capsules.data.formats.readings import DOUBTFUL, Request
from keras_capsules.data.formats.split_names import split_in
from keras_capsules.data.formats.tables import metadata, parquet, text_tables
from keras_capsules.data.formats.tables.cells import divide_alike
from keras_capsules.data.listing import contents, images_among, is_image

FORMATS = {  # by the name that `--reading` takes
    "idx": idx.FORMAT,
    "folders": folders.FORMAT,
    "table": text_tables.FORMAT,
    "ts": ts_files.FORMAT,
    "parquet": parquet.FORMAT,
    "arrays": array_files.FORMAT,
    "file-names": file_names.FORMAT,
}
_FOR_TABLES = ("file_column", "label_column", "label_separator", "images")


def format_of(path: Path) -> Format | None:
    """That of a file which holds data, and is not itself one image or scan."""
    return next((row for row in FORMATS.values() if row.holds(path)), None)


def _is_data(name: str) -> bool:
    return not name.lower().endswith(".txt") and format_of(Path(name)) is not None


def _unwrapped(path: Path) -> Path:
    """Goes down through folders that hold nothing but one more, unless that is a class or a split."""
    while path.is_dir():
        inner, names = contents(path)
        if len(inner) != 1 or any(map(_is_data, names)) or images_among(path, names) or text_tables.in_folder(path):
            break
        below, names = contents(path / inner[0])
        is_class = images_among(path / inner[0], names) and not any(map(_is_data, names))
        is_split = split_in(inner[0]) and len(set(map(split_in, below + names)) - {None}) < 2
        if is_class or is_split or (path / inner[0]).is_symlink():
            break
        path /= inner[0]
    return path


def _trial(path: Path, kind: str, name: str, request: Request) -> RawData:
    trial = request.trial()
    return next(proposal for proposal in FORMATS[kind].propose(path, trial) if proposal.name == name).value()


def _contradicts(path: Path, table: Proposal, request: Request) -> bool:
    """Whether a table beside class folders gives their images other classes, and is not mere information on them."""
    try:
        by_folder = _trial(path, "folders", "folders", request)
    except DataError:
        return True
    if not by_folder.parts or folders.is_portions(by_folder):
        return True
    try:
        by_table = _trial(path, "table", table.name, request)
    except DataError:
        return False
    of_folder, of_table = by_folder.labels_by_file(), by_table.labels_by_file()
    files = [file for file in of_table if file in of_folder]
    return by_table.named_labels and not divide_alike([[labels[f] for f in files] for labels in (of_folder, of_table)])


def _nothing(path: Path) -> DataError:
    if path.is_dir():
        archives = [name for name in contents(path)[1] if name.lower().endswith(".zip")]
        return DataError(
            f"{path} has no class folders with images. Put each class's images into a folder of its name, or give a "
            "CSV of file names and labels. --reading file-names takes the class from names such as cat.12.jpg. "
            "Signals are read from .tsv, .csv and .ts files and from arrays."
            + "".join(f" To read {name}, give that file as the data." for name in archives[:1])
        )
    hint = "Use predict for single images." if is_image(path.name) else "Unpack archives, and save sheets as CSV."
    titles = ", ".join(row.title for row in FORMATS.values() if row.title)
    return DataError(f"{path} is no folder, {titles} or .zip file. {hint}")


def read(path: Path, request: Request) -> RawData:
    """Takes the one reading of a file or a folder, or lists the possible ones in an error."""
    try:
        with limits.memory_errors(path):
            return _read(_unwrapped(path), request)
    finally:
        folders.forget()


def _read(path: Path, request: Request) -> RawData:
    kinds = [kind for kind in FORMATS if request.picks(kind)] or list(FORMATS)
    proposed = {kind: list(FORMATS[kind].propose(path, request)) for kind in kinds}
    proposals = [proposal for of_kind in proposed.values() for proposal in of_kind]
    if not proposals:
        raise _nothing(path)
    for_tables = any(setting in request.settings for setting in _FOR_TABLES)
    for by_folder in proposed.get("folders", ()):
        rivals = [table for table in proposed.get("table", ()) if table.rank <= by_folder.rank]
        if for_tables and (proposed.get("table") or proposed.get("parquet")):
            by_folder.rank = DOUBTFUL + 3
        elif by_folder.rank == 1 and not any(table.name in request.asked for table in rivals):
            for table in rivals:
                table.rank += not _contradicts(path, table, request)
    start = request.take(f"{path} can be read in several ways.", proposals)
    for other in proposals:
        if other.value is not start and other.rank < DOUBTFUL and not request.asked:
            request.notes.append(f"{path} can also be read with {request.flag(other)}, for {other.title}.")
    data = start()
    if not data.parts:
        raise DataError(f"{path} holds no labelled images.")
    if any(start is proposal.value for kind in ("folders", "file-names") for proposal in proposed.get(kind, ())):
        metadata.add_groups(data, path, request)
    scan_sets.arrange(data, request)
    return data
