"""Every file is accounted for: masks, patterns, workbooks, archives and the counts."""

import io
import os
import tarfile

import h5py
import numpy as np
import openpyxl
import pillow_heif
import pytest
from helpers import photos, save_picture
from layouts import build, told
from PIL import Image

from keras_capsules.data import load


def mask(path):
    save_picture(np.pad(np.full((4, 4), 255, "uint8"), 2), path)


@pytest.mark.parametrize(
    ("image", "partner"),
    [
        ("{}.jpg", "{}.png"),
        ("c{}_t1.png", "c{}_lesion.png"),
        ("img{}.png", "roi{}.png"),
        ("raw/{}.png", "outline/{}.png"),
    ],
)
def test_masks_are_companions(image, partner, tmp_path):
    for number in range(6):
        (
            build(tmp_path / "ab"[number % 2], image.format(number)),
            mask(tmp_path / "ab"[number % 2] / partner.format(number)),
        )
    (tmp_path / "LICENSE").touch(), (tmp_path / "notes.bin").touch()
    data = load(tmp_path, reading="classes" * ("raw" in image))
    assert told(data) == "train: a a a b b b" and list(data.origin.inventory.values()) == [6, 7, 0, 1]
    assert len(load(tmp_path, reading="with-masks" + ",classes" * ("raw" in image)).train) == 12


def test_drawings_in_two_forms_are_no_masks_and_a_folder_of_masks_is_no_class(tmp_path):
    for number in range(4):
        for suffix in ("png", "bmp"):
            mask(tmp_path / "drawn" / "ab"[number % 2] / f"{number}.{suffix}")
        build(tmp_path / "pets", f"photos/{number}.png"), mask(tmp_path / "pets" / "trimaps" / f"{number}.png")
    assert len(load(tmp_path / "drawn").train) == 8
    with pytest.raises(ValueError, match="--exclude 'trimaps'"):
        load(tmp_path / "pets")


def test_exclude_and_label_pattern(cli, tmp_path):
    build(tmp_path, "{train,test}/x{1,2}-{cat,dog}.png train/old/x3-eel.png train/title.png")
    data = load(tmp_path, label_pattern=r"-(\w+)\.png", exclude=["old", "*2-*"])
    assert told(data) == "train: cat dog; test: cat dog" and list(data.origin.inventory.values()) == [4, 0, 5, 1]
    status, out, errors = cli(
        "data", tmp_path, "--label-pattern", "cat|dog", "--exclude", "train/old/", "--exclude", "z"
    )
    assert status == 0 and "8 used, 1 excluded, 1 unexplained" in out and "--exclude 'z' has no effect" in errors


def test_excluded_files_leave_a_table(tmp_path):
    build(tmp_path, "{a,b,c}.png", {"t.csv": "id,label / a,cat / b,dog / c,dog"})
    assert told(load(tmp_path / "t.csv", exclude="c.*")) == told(load(tmp_path, exclude="c.*")) == "train: cat dog"


def test_names_with_spaces_in_a_list(tmp_path):
    for name in ("my shot (1).jpg", "b.jpg"):
        mask(tmp_path / "all of them" / name)
    (tmp_path / "train.txt").write_text("all of them/my shot (1).jpg 1\nall of them/b.jpg 0\n")
    assert told(load(tmp_path)) == "train: 1 0"


@pytest.mark.parametrize(
    ("sheets", "right"),
    [
        (
            {
                "Notes": [["Made", 2024]],
                "Data": [["Our study"], [], [None, "ID", "Label"], [None, 1, 3.0], [None, 2, 5]],
            },
            "train: 3 5",
        ),
        (
            {name: [["file", "label"], [n, "cat"], [n + 1, "dog"]] for name, n in (("Train", 1), ("Test", 3))},
            "train: cat dog; test: cat dog",
        ),
    ],
)
def test_workbooks(sheets, right, tmp_path):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        list(map(book.create_sheet(title).append, rows))
    book.save(build(tmp_path, "00{1,2,3,4}.png ~$labels.xlsx") / "labels.xlsx")
    assert told(load(tmp_path)) == told(load(tmp_path / "labels.xlsx")) == right


def test_hdf5(tmp_path):
    with h5py.File(tmp_path / "set.h5", "w") as file:
        for split in ("train", "test"):
            file[f"{split}/images"], file[f"{split}/labels"] = photos(2)[0], ["cat", "dog"]
    assert told(load(tmp_path)) == "train: cat dog; test: cat dog"


@pytest.mark.parametrize("mode", ["", "gz", "xz"])
def test_a_tar_reads_as_its_folder(mode, tmp_path):
    build(tmp_path / "set", "{cat,dog}/0.png")
    os.link(tmp_path / "set" / "cat" / "0.png", tmp_path / "set" / "cat" / "1.png")
    with tarfile.open(path := tmp_path / f"set.tar.{mode}".rstrip("."), f"w:{mode}") as archive:
        archive.add(tmp_path / "set", "set")
    assert told(load(path)) == "train: cat cat dog"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="Cannot unpack"):
        load(path)


@pytest.mark.parametrize(
    ("name", "link", "size", "message"),
    [
        ("../a.png", "", 0, "leads outside"),
        ("a.png", "../../b.png", 0, "leads outside"),
        ("a.png", "", 2**40, "limits"),
    ],
)
def test_a_tar_stays_in_its_folder_and_its_limits(name, link, size, message, tmp_path):
    member = tarfile.TarInfo(name)
    member.linkname, member.type, member.size = link, tarfile.SYMTYPE if link else tarfile.REGTYPE, size
    (tmp_path / "set.tar").write_bytes(member.tobuf() + bytes(1024))
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "set.tar")


def test_heic_is_upright(tmp_path):
    [pixels], exif = photos(1, (64, 96))[0], Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(file := io.BytesIO(), quality=95, exif=exif.tobytes())
    (tmp_path / "a").mkdir(), (tmp_path / "a" / "IMG_1.HEIC").write_bytes(file.getvalue())
    assert np.abs(load(tmp_path, image_size=(96, 64)).train.inputs()[0] - np.rot90(pixels, -1)).mean() < 3
