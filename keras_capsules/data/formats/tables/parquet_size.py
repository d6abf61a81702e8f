"""The size to which a Parquet file unpacks.

Arrow allocates what each page's header asks for, whatever the footer says. It does not show those headers, and ends
the process when asked about a damaged column of the footer. So both are read here, in Thrift's compact encoding, with
the field numbers of parquet.thrift.
"""

import dataclasses
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from keras_capsules.data.formats import limits

if TYPE_CHECKING:
    import pyarrow as pa

VALUE_BYTES = 16  # what a value counts for beside its text
_BYTE, _STRUCT = 3, 12  # among Thrift's types
_DATA, _DICTIONARY, _DATA_V2 = 0, 2, 3  # the kinds of page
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


def _value(file: IO[bytes], kind: int) -> Any:
    """An integer, a list, or a struct as a dictionary by field number. Other values are skipped."""
    if kind in (4, 5, 6):
        return (number := _varint(file)) >> 1 ^ -(number & 1)
    if kind in (9, 10):
        count, kind = divmod(file.read(1)[0], 16)
        return [_value(file, max(kind, _BYTE)) for _ in range(count if count < 15 else min(_varint(file), 10**6))]
    if kind == _STRUCT:
        fields, field = {}, 0
        while byte := file.read(1)[0]:
            field = field + (byte >> 4) if byte >> 4 else _value(file, 4)
            fields[field] = _value(file, byte & 0xF)
        return fields
    skipped = _varint(file) if kind == 8 else {1: 0, 2: 0, _BYTE: 1, 7: 8}[kind]  # bytes; true, false, byte, double
    if file.seek(skipped, os.SEEK_CUR) > os.fstat(file.fileno()).st_size:
        raise EOFError("a header is cut short")
    return None


def _footer(file: IO[bytes]) -> dict[int, Any]:
    file.seek(-8, os.SEEK_END)
    file.seek(-8 - int.from_bytes(file.read(4), "little"), os.SEEK_END)
    return _value(file, _STRUCT)


def _pages(file: IO[bytes], chunk: dict[int, Any]) -> Iterator[_Page]:
    values_left, stored, first_data, dictionary = chunk[5], chunk[7], chunk[9], chunk.get(11, 0)
    start = file.seek(dictionary if 0 < dictionary < first_data else first_data)
    while values_left > 0 and file.tell() < start + stored:
        header = _value(file, _STRUCT)
        kind, size, stored_size = header[1], header[2], header[3]
        details = header.get({_DATA: 5, _DICTIONARY: 7, _DATA_V2: 8}.get(kind), {})
        if min(size, stored_size, count := details.get(1, 0)) < 0:
            raise ValueError("a page has a negative size")
        file.seek(stored_size, os.SEEK_CUR)
        values_left -= count * (kind != _DICTIONARY)
        yield _Page(size, count, details.get({_DATA: 2, _DATA_V2: 4}.get(kind)))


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
    groups = [(group[1], group[3]) for group in _footer(file)[4]]  # the column chunks and the number of rows
    yield max(metadata.num_rows, sum(abs(rows) for _, rows in groups)) * limits.ROW_BYTES
    for (index, (chunks, _)), (place, column) in itertools.product(enumerate(groups), enumerate(columns)):
        pages = list(_pages(file, chunks[place][3]))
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
