"""No outlier sets the scale of deep images, CT keeps its soft tissue, and volumes share one spacing."""

import csv
import hashlib
import json

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from helpers import small_model
from test_volumes import write_dicom, write_series

import keras_capsules as kc
from keras_capsules.data import load
from keras_capsules.preprocessing import intensities


def tiles(root, images, **options):
    for index, image in enumerate(images):
        (root / "ab"[index % 2]).mkdir(exist_ok=True, parents=True)
        tifffile.imwrite(root / "ab"[index % 2] / f"{index}.tif", image, **options)
    return root


@pytest.mark.parametrize("outlier", ["pixel", "image", "no data", "padding"])
def test_an_outlier_leaves_the_other_images_their_contrast(outlier, tmp_path):
    images = np.random.default_rng(0).uniform(20, 21, (10, 20, 20)).astype("float32")
    place = {"pixel": np.s_[0, 0, 0], "image": np.s_[0]}.get(outlier, np.s_[:, :5])
    images[place] = -9999 if outlier == "padding" else 65535
    tags = [(42113, "s", 0, "65535", True)] * (outlier == "no data")
    assert np.ptp(load(tiles(tmp_path, images, extratags=tags)).train.inputs()[-1, 5:]) > 150


def test_a_small_bright_defect_stands_out(tmp_path):
    images = np.random.default_rng(0).normal(30000, 50, (10, 64, 64)).astype("uint16")
    images[1::2, 9, 9] = 60000
    last = load(tiles(tmp_path, images)).train.inputs()[-1, ..., 0]
    assert last[9, 9] == 255 and last[10:].max() < 220 and last[10:].std() > 20


def head(bleed):
    radius = np.hypot(*np.indices((64, 64)) - 32)
    units = np.select([radius < 5 * bleed, radius < 18, radius < 22, radius < 31], [65, 30, 1000, -1000], -3024)
    return (units + 1024 + np.random.default_rng(0).integers(0, 4, units.shape) * (radius < 31)).astype("int16")


@pytest.mark.parametrize(("tags", "least"), [({}, 45), ({"WindowCenter": [40, 600], "WindowWidth": [80, 2800]}, 75)])
def test_ct_keeps_its_soft_tissue_and_its_bone(tags, least, tmp_path):
    tags = tags | {"RescaleSlope": 1, "RescaleIntercept": -1024, "Modality": "CT"}
    files = [write_dicom(tmp_path / str(bleed) / "a.dcm", head(bleed), **tags) for bleed in (0, 1)]
    normal, bleeding = (data := load(tmp_path)).train.inputs()[..., 0]
    assert bleeding[32, 32] - normal[32, 32] > least and normal[32, 5] < 1 and normal[32, 12] > 254
    model = small_model(2, data.input_shape, preparation=data.preparation)
    np.testing.assert_array_equal(kc.data.read_images(files, model), data.train.inputs())


def test_a_run_goes_on_with_the_scale_that_it_began_with(tmp_path, monkeypatch):
    data = tiles(tmp_path / "set", np.random.default_rng(0).integers(900, 1000, (6, 8, 8), "uint16"))
    settings = {"data": data, "model": "cnn", "width": 0.02, "out_dir": tmp_path / "run", "verbose": False}
    with monkeypatch.context() as patch:
        patch.setattr(intensities, "common_scale", lambda images: (0.0, 4095.0))
        kc.training.train(epochs=1, **settings)
    assert kc.training.train(epochs=2, **settings).model.preparation["levels"] == [0, 4095]


def test_volumes_are_resampled_to_one_spacing(tmp_path):
    for name, radius, spacing in (("a", 8, (1, 1, 1)), ("b", 8, (2, 1, 0.5)), ("c", 4, (1, 1, 1))):
        grid = np.meshgrid(*(np.arange(-16 + step / 2, 16, step) for step in spacing), indexing="ij")
        (tmp_path / name).mkdir()
        ball = (np.linalg.norm(grid, axis=0) < radius).astype("int16") * 100
        ball = ball[8:-8, 8:-8, 8:-8] if name == "c" else ball
        nibabel.save(nibabel.Nifti1Image(ball, np.diag([*spacing, 1])), tmp_path / name / "0.nii")
    data = load(tmp_path, image_size=16)
    assert data.preparation["spacing"] == [2, 2, 2]
    cubic_millimetres = 8 * data.train.inputs().sum(axis=(1, 2, 3, 4)) / 255
    np.testing.assert_allclose(cubic_millimetres, 4 / 3 * np.pi * np.array([8, 8, 4]) ** 3, rtol=0.1)


def test_a_coronal_nifti_slice_has_the_head_at_the_top(tmp_path):
    towards_the_head = np.broadcast_to(np.arange(12, dtype="int16") * 20, (10, 1, 12))
    (tmp_path / "a").mkdir()
    nibabel.save(nibabel.Nifti1Image(towards_the_head, np.eye(4)), tmp_path / "a" / "0.nii")
    assert (np.diff(load(tmp_path).train.inputs()[0, :, 0, 0]) < 0).all()


def test_segmentations_scenes_and_white_as_zero(tmp_path):
    volume = np.random.default_rng(0).integers(0, 900, (4, 8, 8), "uint16")
    folder = write_series(tmp_path / "ct" / "a" / "study", volume)
    write_dicom(folder / "mask.dcm", volume, Modality="SEG", SOPClassUID=pydicom.uid.SegmentationStorage)
    assert len(load(tmp_path / "ct", reading="volumes").train) == 1
    page = load(tiles(tmp_path / "scan", [np.eye(8, dtype="uint16") * 60000], photometric="miniswhite")).train.inputs()
    assert page[0, 0, 0] < page[0, 0, 1]
    with tifffile.TiffWriter(tmp_path / "scan" / "a" / "0.tif", ome=True) as file:
        for scene in volume.reshape(2, 2, 8, 8):
            file.write(scene, metadata={"axes": "CYX"}, photometric="minisblack")
    with pytest.raises(ValueError, match="2 scenes"):
        load(tmp_path / "scan")


def test_a_run_on_dicom_names_no_path_and_each_file_can_be_found(cli, tmp_path):
    for number in range(4):
        pixels = np.random.default_rng(number).integers(0, 900, (8, 8), "uint16")
        write_dicom(tmp_path / "set" / "ab"[number % 2] / f"Smith96462{number}L.dcm", pixels)
    options = {"model": "cnn", "width": 0.02, "epochs": 1, "group_pattern": r"\d+L", "verbose": False}
    kc.training.train(data=tmp_path / "set", out_dir=tmp_path / "run", **options)
    text = (tmp_path / "run" / "splits.csv").read_text()
    assert "96462" not in text and "Smith" not in text
    paths = json.loads(cli("data", tmp_path / "set", "--json")[1])["files"]
    for row in csv.DictReader(text.splitlines()):
        assert hashlib.sha256((tmp_path / paths[row["input"]]).read_bytes()).hexdigest().startswith(row["input"][6:])
