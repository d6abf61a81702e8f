"""Columns and arrays such as `patient_id`, which group the images without being asked."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from layouts import build

from keras_capsules.data.formats.readings import Request
from keras_capsules.data.formats.table import read as read_source

SIX = "{0,1,2,3,4,5}.png"
LABELS, PATIENTS = list("aabbab"), ["P1", "P1", "P2", "P2", "P3", "P3"]
LESIONS = ["L1", "L1", "L2", "L3", "L4", "L5"]


def read(path, needs_groups=True, **settings):
    return read_source(path, Request(settings, needs_groups=needs_groups))


def table(root, name="t.csv", **columns):
    rows = zip(["file", *(f"{i}.png" for i in range(6))], *([key, *map(str, cells)] for key, cells in columns.items()))
    return build(root, SIX, {name: " / ".join(map(",".join, rows))}) / name


def labels_and_groups(data, split="train"):
    return list(data.parts[split].labels), data.parts[split].groups


@pytest.mark.parametrize(
    "name",
    ["patient_id", "PatientID", "Patient ID", "patient", "id_patient", "pid", "subject", "Subject No.", "lesion_id"]
    + ["participant", "writer", "case_id", "slide-id", "StudyInstanceUID", "anon_patient_id", "MRN"],
)
def test_a_column_groups_the_rows_and_is_not_the_labels(name, tmp_path):
    data = read(table(tmp_path, **{name: PATIENTS, "dx": LABELS}))
    assert labels_and_groups(data) == (LABELS, PATIENTS)
    assert f"groups from {name!r}" in data.reading


@pytest.mark.parametrize(
    "columns",
    [
        {"patient_age": [30, 30, 41, 41, 52, 52]},
        {"group": ["control", "treated"] * 3},
        {"lesion": ["nevus", "cyst", "wart"] * 2},
        {"person": [0, 1] * 3},
        {"patient_id": [""] * 6},
        {"person_id": [7, 7, 9, 9, 7, 9]},
    ],
    ids=min,
)
def test_other_columns_are_no_groups(columns, tmp_path):
    assert labels_and_groups(read(table(tmp_path, label=LABELS, **columns))) == (LABELS, None)


def test_a_subject_may_be_the_label(tmp_path):
    for subjects in (["maths", "art"] * 3, ["1", "2", "3"] * 2):
        assert labels_and_groups(read(table(tmp_path, subject=subjects))) == (subjects, None)
        assert labels_and_groups(read(table(tmp_path, subject=subjects, writer_id=PATIENTS))) == (subjects, PATIENTS)
    path = table(tmp_path, subject=["maths", "art"] * 3, page=[1, 1, 2, 2, 3, 3])
    with pytest.raises(ValueError, match="--label-column subject for.*--label-column page"):
        read(path)
    assert labels_and_groups(read(path, label_column="subject")) == (["maths", "art"] * 3, None)


def test_an_identifier_is_the_label_only_when_asked(tmp_path):
    path = table(tmp_path, patient_id=PATIENTS)
    with pytest.raises(ValueError, match="no column of labels"):
        read(path)
    assert labels_and_groups(read(path, label_column="patient_id")) == (PATIENTS, None)


def test_several_candidates(tmp_path):
    path = table(tmp_path, patient_id=PATIENTS, lesion_id=LESIONS, dx=LABELS)
    with pytest.raises(ValueError, match="--group-column patient_id for 3 .*lesion_id for 5 .*--group-column none"):
        read(path)
    assert labels_and_groups(read(path, group_column="lesion_id")) == (LABELS, LESIONS)
    assert labels_and_groups(read(path, group_column="none")) == (LABELS, None)
    assert labels_and_groups(read(path, needs_groups=False)) == (LABELS, None)
    alike = table(tmp_path, patient_id=PATIENTS, patient_name=list("xxyyzz"), dx=LABELS)
    assert labels_and_groups(read(alike)) == (LABELS, PATIENTS)


def test_a_row_without_a_group_is_refused_only_in_a_column_that_was_asked_for(tmp_path):
    path = table(tmp_path, label=LABELS, patient_id=["1.0", "1", "", "NA", "n/a", "2"])
    assert read(path).parts["train"].groups == ["1", "1", "", "", "", "2"]
    with pytest.raises(ValueError, match="line 4: there is no value for 'patient_id'"):
        read(path, group_column="patient_id")


def test_every_split_gets_its_groups(tmp_path):
    table(tmp_path, "train.csv", label=LABELS, patient_id=PATIENTS)
    table(tmp_path, "val.csv", label=LABELS, lesion_id=LESIONS)
    table(tmp_path, "test.csv", label=LABELS, Patient=PATIENTS[::-1])
    assert [part.groups for part in read(tmp_path).parts.values()] == [PATIENTS, None, PATIENTS[::-1]]


def test_groups_in_every_kind_of_file(tmp_path):
    build(tmp_path, SIX)
    columns = {"file": [f"{i}.png" for i in range(6)], "dx": LABELS, "patient_id": PATIENTS}
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, pa.table(columns).to_pylist())))
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    arrays = {"x_train": np.zeros((6, 8, 8)), "y_train": LABELS, "train_patient_ids": PATIENTS}
    np.savez(tmp_path / "a.npz", **arrays)
    scipy.io.savemat(tmp_path / "a.mat", arrays)
    (tmp_path / "npy").mkdir()
    for name, values in arrays.items():
        np.save(tmp_path / "npy" / name, values)
    pixels = table(tmp_path, "a.csv", patient_id=PATIENTS, dx=LABELS, **{f"v{i}": range(6) for i in range(64)})
    pixels.write_text("\n".join(line.split(",", 1)[1] for line in pixels.read_text().splitlines()))
    for name in ("a.jsonl", "a.parquet", "a.npz", "a.mat", "npy", "a.csv"):
        assert labels_and_groups(read(tmp_path / name)) == (LABELS, PATIENTS), name


def test_pickled_groups_stop_only_those_who_need_them(tmp_path):
    np.savez(path := tmp_path / "a.npz", x=np.zeros((6, 8, 8)), y=LABELS, patient_id=np.array(PATIENTS, object))
    with pytest.raises(ValueError, match="cannot be read safely.*--group-column none"):
        read(path)
    assert labels_and_groups(read(path, needs_groups=False)) == labels_and_groups(read(path, group_column="none"))


@pytest.mark.parametrize(
    "text",
    [
        "file,patient_id,sex / cat/0.png,P1,f / cat/1.png,P2,m / dog/0.png,P1,f",
        "subject,classname,img / P1,cat,0.png / P2,cat,1.png / P1,dog,0.png",
    ],
)
def test_a_table_beside_class_folders_gives_them_groups(text, tmp_path):
    build(tmp_path, "images/{cat,dog}/{0,1}.png", {"info.csv": text})
    for settings in ({}, {"group_column": "subject" if "subject" in text else "patient_id"}):
        data = read(tmp_path, **settings)
        assert labels_and_groups(data) == (["cat", "cat", "dog", "dog"], ["P1", "P2", "P1", ""])
        assert data.reading.startswith("class folders, groups from") and data.reading.endswith("of info.csv")
    assert read(tmp_path, group_column="none").parts["train"].groups is None


def test_a_name_that_two_class_folders_have_gives_no_group(tmp_path):
    build(tmp_path, "{cat,dog}/{0,1}.png", {"info.csv": "file,patient_id / 0.png,P1 / 1.png,P2"})
    with pytest.raises(ValueError, match="line 2: '0.png' could be.*--group-column none"):
        read(tmp_path)
    assert read(tmp_path, needs_groups=False).parts["train"].groups is None


def test_parquet_beside_class_folders_gives_them_groups(tmp_path):
    build(tmp_path, "cat/0.png dog/1.png broken.parquet")
    pq.write_table(pa.table({"image_id": [1, 0], "patient_id": [7, 8]}), tmp_path / "metadata.parquet")
    assert labels_and_groups(read(tmp_path)) == (["cat", "dog"], ["8", "7"])
