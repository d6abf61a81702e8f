"""The size to which a Parquet file unpacks.

Arrow allocates what each page's header asks for, whatever the footer says, and does not show those headers. So they
are read here, in Thrift's compact encoding, with the field numbers of parquet.thrift.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING

from keras_capsules.data.sources import limits

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

VALUE_BYTES = 16  # what a value counts for beside its text
_BY_DICTIONARY, _BY_PREFIX = (2, 8), 7  # the encodings in which a short value stands for a long one


@dataclasses.dataclass
class _Page:
    size: int
    count: int
    encoding: int | None  # None for a dictionary


def _varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        value |= ((byte := file.read(1)[0]) & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _integers(file: IO[bytes], inside: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], int]]:
    """The integers of a struct, each with the field numbers that lead to it. None of a page's is negative."""
    field = 0
    while byte := file.read(1)[0]:
        field = field + (byte >> 4) if byte >> 4 else _varint(file) >> 1
        if (kind := byte & 0xF) in (4, 5, 6):
            yield (*inside, field), _varint(file) >> 1
        elif kind == 8:  # bytes
            file.seek(_varint(file), 1)
        elif kind == 12:
            yield from _integers(file, (*inside, field))
        elif kind not in (1, 2):  # true and false
            raise ValueError("a page's header is damaged")


def _pages(file: IO[bytes], chunk: "pq.ColumnChunkMetaData") -> Iterator[_Page]:
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    file.seek(start)
    count = 0
    while count < chunk.num_values and file.tell() < start + chunk.total_compressed_size:
        header = dict(_integers(file))
        file.seek(header[3,], 1)
        values = max(header.get((kind, 1), 0) for kind in (5, 7, 8))  # a data page, a dictionary, a newer data page
        encoding = header.get((8, 4) if header[1,] == 3 else (5, 2))
        count += values * (header[1,] in (0, 3))
        yield _Page(header[2,], values, encoding)


def _expanded(values: "pa.Array") -> int:
    """The bytes of an array, once each value is looked up in its dictionary."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if isinstance(values, pa.ExtensionArray):
        return _expanded(values.storage)
    if isinstance(values, pa.DictionaryArray):
        return pc.sum(pc.binary_length(values.dictionary).take(values.indices)).as_py() or 0
    if isinstance(values, pa.StructArray):
        return sum(map(_expanded, values.flatten()))
    return _expanded(values.values) if pa.types.is_nested(values.type) else values.nbytes


def _sizes(file: IO[bytes]) -> Iterator[int]:
    """Amounts that add up to the unpacked size. Each bounds the memory that it takes to find the next."""
    import pyarrow.parquet as pq

    plain = pq.ParquetFile(file, pre_buffer=False)
    metadata, columns = plain.metadata, list(plain.schema)
    texts = [column.path for column in columns if column.physical_type == "BYTE_ARRAY"]
    encoded = pq.ParquetFile(file, metadata=metadata, read_dictionary=texts, pre_buffer=False)
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    yield max(metadata.num_rows, sum(abs(group.num_rows) for group in groups)) * limits.ROW_BYTES
    for (index, group), (place, column) in itertools.product(enumerate(groups), enumerate(columns)):
        pages = list(_pages(file, group.column(place)))
        yield sum(page.size + page.count * (VALUE_BYTES + max(0, column.length)) for page in pages)
        if column.physical_type != "BYTE_ARRAY":
            continue
        chunk = {"row_groups": [index], "columns": [column.path], "use_threads": False}
        ends = itertools.accumulate(page.count * (page.encoding is not None) for page in pages)
        count = max((end for end, page in zip(ends, pages) if page.encoding in _BY_DICTIONARY), default=0)
        if any(page.encoding == _BY_PREFIX for page in pages):  # no value is longer than a page
            batches = plain.iter_batches(max(1, 2**22 // max(1, *(page.size for page in pages))), **chunk)
        else:
            batches = itertools.islice(encoded.iter_batches(count, **chunk), 1) if count else ()
        yield from (sum(map(_expanded, batch.columns)) for batch in batches)


def check(path: Path, shards: int) -> None:
    """Refuses a file that unpacks too far. It is one of so many `shards`, which share the free allowance."""
    remedy = "If it is whole, save it in smaller shards, without compression and with use_dictionary=False."
    with path.open("rb") as file:
        for size in itertools.accumulate(_sizes(file)):
            limits.check_size(path, size, remedy, limits.FREE_BYTES // shards)
