"""A damaged source is read, or refused with a message of ours that names the file or the cause."""

import gzip
import json
import os
import random
import re
import shutil
import struct
import traceback
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.io
from layouts import build, cells, save_hdf5
from pictures import COLOUR, encoded
from PIL import Image

import keras_capsules
from keras_capsules.data import load, survey

ROUNDS = int(os.environ.get("KERAS_CAPSULES_FUZZ_ROUNDS", 25))
# The faults of a set as a whole, which lie in no one file.
CAUSES = re.compile(
    r"The training split has no images of|The \w+ split has the classes|With \d+ class names the labels must be|"
    r"The labels name no class|The images hold NaN|The labels are \d+ to \d+, for \d+ classes"
)
PIECES = [
    *(bytes([byte]) for byte in b'",;|\t\n\r\0\xff []{}-.'),
    b"nan",
    b"1e999",
    b"9" * 30,
    b"\xff\xfe",
    b"../",
    b"test",
]


def sources(root):
    """Writes a good source of each kind. Returns for each file the arguments of `load` that read it."""
    x, y = np.random.default_rng(0).integers(0, 256, (4, 8, 8), "uint8"), np.arange(4, dtype="uint8") % 2
    rows = [list(map(str, image.ravel())) for image in x]
    texts = {
        "files.csv": "file,label,split / 0/0.png,a,train / 1/0.png,b|a,train / 1/1.png,b,test",
        "hot.csv": "file;a;b;is_valid / 0/0;1;0;0 / 1/0;0;1;0 / 1/1;1;1;1",
        "lines.jsonl": '{"file": "0/0.png", "label": ["a"]} / {"file": "1/0.png", "label": ["b", "a"]}',
        "pixels.csv": " / ".join(",".join([str(label), *row]) for label, row in zip(y, rows)),
        "cell.csv": " / ".join(["emotion,pixels", *(f"{label},{' '.join(row)}" for label, row in zip(y, rows))]),
        "groups.csv": "file,dx,patient_id / 0/0.png,a,P1 / 1/0.png,b,P1 / 1/1.png,b,P2",
        "studio.csv": 'image,choice / 0/0.png,a / 1/0.png,"{""choices"": [""a"", ""\\u00e9""]}" / 1/1.png,[\'b\']',
        "names.json": '{"0": "cat", "1": "dog"}',
        "names.csv": "id,name / 0,cat / 1,dog",
        "names.txt": "cat / dog",
    }
    build(root, "set/{0,1}/{0,1}.png", texts)
    shutil.make_archive(root / "packed", "zip", root / "set")
    np.savez(root / "set.npz", x_train=x, y_train=y, class_names=["a", "b"])
    np.savez_compressed(root / "packed.npz", x=x, y=y, patient_id=list("ppqq"))
    np.save(root / "x.npy", x), np.save(root / "y.npy", y)
    scipy.io.savemat(root / "set.mat", {"X": x.T, "y": y}, do_compression=True)
    variables = {"x": cells(x), "y": y + 1, "class_names": cells(["a", "b"])}
    scipy.io.savemat(root / "cells.mat", variables)
    save_hdf5(root / "hdf5.mat", variables)
    png = encoded(Image.fromarray(x[0]), "PNG")
    names = {"huggingface": json.dumps({"info": {"features": {"label": {"names": ["a", "b"]}}}})}
    columns = {"image": [{"bytes": png, "path": "a"}] * 4, "label": y, "tags": [["a"], []] * 2}
    pq.write_table(pa.table(columns).drop("tags").replace_schema_metadata(names), root / "set.parquet")
    pq.write_table(pa.table(columns).drop("label"), root / "tags.parquet", compression="none", store_schema=False)
    for name, array in (("images-idx3-ubyte", x), ("labels-idx1-ubyte", y)):
        (root / name).write_bytes(struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes())
    (labels := root / "labels-idx1-ubyte").with_suffix(".gz").write_bytes(gzip.compress(labels.read_bytes(), mtime=0))
    labels.unlink()
    calls = {path.name: {"source": path} for path in root.iterdir() if path.is_file()}
    for name in ("names.json", "names.csv", "names.txt"):
        calls[name] = {"source": root / "set", "class_names": root / name}
    for suffix in ("png", "jpg", "tif", "gif", "bmp", "tga", "jp2"):
        (root / suffix / "a").mkdir(parents=True)
        Image.fromarray(COLOUR).save(root / suffix / "a" / f"0.{suffix}")
        calls[f"{suffix}/a/0.{suffix}"] = {"source": root / suffix}
    return dict(sorted(calls.items()))


def damaged(content, generator):
    content = bytearray(content)
    for _ in range(generator.randint(1, 3)):
        at = generator.randrange(len(content) + 1)
        piece = generator.choice([b"", generator.randbytes(1), generator.choice(PIECES), content[at // 2 : at]])
        content[at : at + generator.choice([0, 1, len(piece), len(piece), 8, len(content)])] = piece
    return bytes(content)


def is_deliberate(error, root):
    """Whether a `raise` of ours made the error, and not a library or a slip such as `min([])`."""
    last = traceback.extract_tb(error.__traceback__)[-1]
    is_ours = Path(last.filename).is_relative_to(Path(keras_capsules.__file__).parent) and last.line.startswith("raise")
    return is_ours and (str(root) in str(error) or CAUSES.match(str(error)))


def test_damaged_sources(tmp_path):
    refused = 0
    for name, arguments in sources(tmp_path).items():
        assert len(load(**arguments).train)
        good, generator = (tmp_path / name).read_bytes(), random.Random(name)
        for _ in range(ROUNDS):
            (tmp_path / name).write_bytes(damaged(good, generator))
            try:
                with warnings.catch_warnings(action="ignore"):
                    summary = survey.summary(load(**arguments))
                assert summary["class_names"] and summary["splits"]
            except ValueError as error:
                assert is_deliberate(error, tmp_path), name
                refused += 1
        (tmp_path / name).write_bytes(good)
    assert refused > 10 * ROUNDS
