"""Files that unpack too far are refused, and memory that runs out is reported as that, both under a cap on memory."""

import gzip
import io
import json
import os
import struct
import subprocess
import sys
import zipfile
import zlib

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from layouts import save_hdf5

MIB = 2**20
Y = np.arange(4) % 2
CAPPED = """
import json, resource, sys
from pathlib import Path
import pandas, psutil, pyarrow, pyarrow.compute, pyarrow.parquet, scipy.io
from keras_capsules.data.formats import readings, table

pyarrow.set_memory_pool(pyarrow.system_memory_pool())  # the others reserve a GiB of addresses
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 100 * 2**20,) * 2)
results = {}
for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        results[path.name] = f"read {len(table.read(path, readings.Request()).parts['train'].labels)}"
    except Exception as error:
        results[path.name] = f"{type(error).__name__}: {error}"
print(json.dumps(results))
"""


def npy_header(shape, dtype="|u1"):
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), {"descr": dtype, "fortran_order": False, "shape": shape})
    return file.getvalue()


def npz(path, *pieces, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression, compresslevel=1) as archive:
        archive.writestr("y.npy", npy_header((4,)) + bytes([0, 1, 0, 1]))
        with archive.open("x.npy", "w") as member:
            for piece in pieces:
                member.write(piece)


def element(kind, content, size=None):
    return struct.pack("<II", kind, len(content) if size is None else size) + content + bytes(-len(content) % 8)


def matrix(kind, shape, content, name=b"", size=None):
    head = element(6, struct.pack("<II", kind, 0)) + element(5, struct.pack(f"<{len(shape)}i", *shape))
    return element(14, head + element(1, name) + content, size)


def mat(path, x):
    scipy.io.savemat(path, {"y": Y})
    packed = zlib.compress(x)
    path.write_bytes(path.read_bytes() + struct.pack("<II", 15, len(packed)) + packed)


def unwritten_hdf5(path, shape):
    save_hdf5(path, {"y": Y})
    with h5py.File(path, "r+") as file:
        file.create_dataset("x", shape, "uint8", chunks=True)


def parquet(path, image=None, label=None, **options):
    count = len(label if image is None else image)
    columns = {"image": [b"x"] * count if image is None else image, "label": [0] * count if label is None else label}
    pq.write_table(pa.table(columns), path, store_schema=False, compression="zstd", **options)


def repeated(value, count):
    return pa.DictionaryArray.from_arrays(np.zeros(count, "int32"), [value])


def varint(value):
    """A number of four bytes in Thrift's compact encoding."""
    return bytes((2 * value >> shift) & 0x7F | 0x80 * (shift < 21) for shift in (0, 7, 14, 21))


def write_too_large(root):
    npz(root / "zeros.npz", npy_header((4, 8200, 8200)), *[bytes(MIB)] * 257)
    npz(root / "header.npz", npy_header((4, 2**20, 2**20)))
    npz(root / "no-width.npz", npy_header((2**40,), "<U0"))
    (root / "header.npy").mkdir()
    np.save(root / "header.npy" / "y.npy", Y)
    (root / "header.npy" / "x.npy").write_bytes(npy_header((4, 2**15, 2**15)))
    (root / "header.idx").mkdir()
    for name, shape in (("images-idx3", (4, 2**15, 2**15)), ("labels-idx1", (4,))):
        content = struct.pack(f">HBB{len(shape)}I", 0, 8, len(shape), *shape) + bytes(4)
        (root / "header.idx" / f"{name}-ubyte.gz").write_bytes(gzip.compress(content))
    mat(root / "tag.mat", matrix(9, (4, 2**14, 2**14), bytes(2048), b"x", size=2**30))
    mat(root / "cells.mat", matrix(1, (2 * MIB, 1), element(14, b"") * 2 * MIB, b"x"))
    mat(root / "cell-shape.mat", matrix(1, (2**15, 2**15), b"", b"x"))
    unwritten_hdf5(root / "unwritten.mat", (2**15, 2**15, 4))
    parquet(root / "dictionary-images.parquet", image=repeated(bytes(MIB), 1000))
    parquet(root / "dictionary-labels.parquet", label=repeated("a" * MIB, 1000))
    parquet(root / "dictionary-list.parquet", label=pa.ListArray.from_arrays([0, 1000], repeated("a" * MIB, 1000)))
    parquet(root / "rows.parquet", image=repeated(b"x", 2 * MIB), label=np.zeros(2 * MIB, "int8"))
    parquet(root / "long-list.parquet", label=pa.ListArray.from_arrays([0, 20 * MIB], np.zeros(20 * MIB, "int8")))
    prefixes = {"use_dictionary": False, "column_encoding": {"label": "DELTA_BYTE_ARRAY"}}
    parquet(root / "prefixes.parquet", label=["a" * MIB] * 300, **prefixes)

    parquet(path := root / "footer.parquet", image=[bytes(100 * MIB)] * 3, use_dictionary=False, write_batch_size=1)
    size, content = pq.read_metadata(path).row_group(0).column(0).total_uncompressed_size, path.read_bytes()
    five_bytes = bytes(byte | 0x80 for byte in varint(size)) + bytes([2 * size >> 28])
    path.write_bytes(content.replace(five_bytes, bytes(byte | 0x80 for byte in varint(100)) + b"\0"))
    assert pq.read_metadata(path).row_group(0).column(0).total_uncompressed_size == 100


def write_damaged(root):
    """Headers that would take more than the cap if they were believed, or end the process."""
    npz(root / "short.npz", npy_header((4, 7000, 7000)))
    npz(root / "long-header.npz", b"\x93NUMPY\2\0" + struct.pack("<I", 110 * MIB), *[bytes(MIB)] * 110)
    parquet(path := root / "type.parquet", label=[0, 1])  # Arrow aborts if it is asked about this one's column
    in_schema = b"\x25\x02\x18\x05image"  # follows the column's type, BYTE_ARRAY, which becomes INT32
    path.write_bytes(path.read_bytes().replace(b"\x0c" + in_schema, b"\x02" + in_schema))
    npz(root / "bzip2.npz", npy_header((4, 8, 8)), bytes(256), compression=zipfile.ZIP_BZIP2)
    mat(root / "values.mat", matrix(9, (4, 8, 8), element(2, bytes(256), size=2**31), b"x"))
    mat(root / "in-a-cell.mat", matrix(1, (1, 1), matrix(9, (8, 8), element(2, bytes(64), size=2**31)), b"x"))
    mat(root / "blanks.mat", matrix(4, (2**14, 2**14), element(16, b""), b"x"))
    mat(root / "name.mat", element(14, matrix(9, (1, 1), b"")[8:-8] + element(1, b"x", size=2**31)))


def write_above_the_cap(root):
    images = np.zeros((4, 5400, 5400), "uint8")
    npz(root / "large.npz", npy_header(images.shape), images.data)
    scipy.io.savemat(root / "large.mat", {"x": images, "y": Y}, do_compression=True)
    unwritten_hdf5(root / "large-7.3.mat", images.shape)
    parquet(root / "large.parquet", label=["a" * images.size])
    with (root / "large.csv").open("wb") as file:
        file.truncate(images.size)
    (root / "large.jsonl").write_text('{"file": [' + "[]," * 4 * MIB + "[]]}")
    (root / "large.idx").mkdir()
    for name, array in (("images-idx3", images), ("labels-idx1", Y.astype("uint8"))):
        content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
        (root / "large.idx" / f"{name}-ubyte.gz").write_bytes(gzip.compress(content, 1))


def write_good(root):
    np.savez_compressed(root / "good.npz", x=np.zeros((4, 1000, 1000), "uint8"), y=Y)
    scipy.io.savemat(root / "good.mat", {"x": np.zeros((4, 1000, 1000), "uint8"), "y": Y}, do_compression=True)
    parquet(root / "good.parquet", image=repeated(bytes(MIB), 4), label=["a", "b"] * 2, data_page_version="2.0")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.slow
def test_under_a_cap_on_memory(tmp_path):
    expected = {}
    for write, words in (
        (write_too_large, ("DataError", "The limits are 32 GiB")),
        (write_damaged, ("DataError", "is not a whole")),
        (write_above_the_cap, ("OutOfMemory: Out of memory while reading",)),
        (write_good, ("read 4",)),
    ):
        write(tmp_path)
        expected = {path.name: (*words, path.name * (write != write_good)) for path in tmp_path.iterdir()} | expected
    environment = os.environ | {"MALLOC_ARENA_MAX": "1"}  # each further one reserves 64 MiB of addresses
    process = subprocess.run([sys.executable, "-c", CAPPED, tmp_path], capture_output=True, text=True, env=environment)
    assert process.returncode == 0, process.stderr
    results = json.loads(process.stdout)
    assert not {name: results[name] for name, words in expected.items() if not all(w in results[name] for w in words)}
