"""DICOM, NIfTI, and TIFF with bands, pages or long numbers."""

import zipfile

import imagecodecs
import keras
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

import keras_capsules as kc
from keras_capsules.data import load, loading
from keras_capsules.preprocessing.kinds.table import KINDS
from keras_capsules.spec import Preprocessing

VOLUME = np.random.default_rng(0).integers(0, 4096, (5, 8, 10)).astype("uint16")
SLICE, AXIAL = VOLUME[0], [1, 0, 0, 0, 1, 0]


def write_dicom(path, stored, interpretation="MONOCHROME2", **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.BasicTextSRStorage if stored is None else pydicom.uid.CTImageStorage
    if stored is not None:
        dataset.set_pixel_data(np.ascontiguousarray(stored), interpretation, min(12, 8 * stored.itemsize))
    dataset.SOPInstanceUID = pydicom.uid.generate_uid()
    dataset.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, implicit_vr=True if stored is None else None, enforce_file_format=True)
    return path


def write_series(folder, volume, orientation=AXIAL, **tags):
    """Neither the names nor the numbers are in the order of the slices."""
    normal = np.cross(orientation[:3], orientation[3:])
    for number, depth in enumerate(np.random.default_rng(1).permutation(len(volume))):
        place = {"ImagePositionPatient": (2 * depth * normal).tolist(), "ImageOrientationPatient": orientation}
        name = f"IM{tags.get('SeriesInstanceUID', '')}{number}"
        write_dicom(folder / name, volume[depth], InstanceNumber=number, **place, **tags)
    return folder


def values_of(source, shape, levels=(0, 4095)):
    """In the file's units."""
    spec = kc.ModelSpec(shape, 2, value_range=levels, preprocessing=Preprocessing(levels))
    return load(source, spec).train.inputs() if source.is_dir() else kc.data.read_images([source], spec)


def test_dicom_is_rescaled(tmp_path):
    write_dicom(tmp_path / "0" / "a.dcm", SLICE // 2, RescaleSlope=2, RescaleIntercept=-1024)
    write_dicom(tmp_path / "0" / "b.DCM", (SLICE // 4).astype("int16") - 500)
    write_dicom(tmp_path / "1" / "1.2.840.7", 4095 - SLICE, "MONOCHROME1", RescaleSlope=1, RescaleIntercept=-1024)
    write_dicom(tmp_path / "1" / "report.dcm", None)
    data = load(tmp_path)
    expected = [SLICE // 2 * 2 - 1024.0, SLICE // 4 - 500.0, SLICE - 1024.0]
    np.testing.assert_allclose(values_of(tmp_path, (8, 10, 1), (-1024, 3071))[..., 0], expected, atol=0.01)
    assert [entry.reason for entry in data.origin.left_out] == ["a DICOM file without an image"]


@pytest.mark.parametrize(
    ("syntax", "encode"),
    [
        (pydicom.uid.JPEGLosslessSV1, lambda values: imagecodecs.jpeg8_encode(values, lossless=True, bitspersample=12)),
        (pydicom.uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    ],
)
def test_compressed_dicom(syntax, encode, tmp_path):
    dataset = pydicom.dcmread(write_dicom(tmp_path / "a.dcm", SLICE))
    dataset.PixelData, dataset.file_meta.TransferSyntaxUID = pydicom.encaps.encapsulate([encode(SLICE)]), syntax
    dataset.save_as(tmp_path / "a.dcm")
    np.testing.assert_allclose(values_of(tmp_path / "a.dcm", (8, 10, 1))[0, ..., 0], SLICE, atol=0.01)


def test_an_enhanced_dicom_file_is_a_volume(tmp_path):
    rescaling, shared = pydicom.Dataset(), pydicom.Dataset()
    rescaling.RescaleSlope, rescaling.RescaleIntercept = 0.5, 10
    shared.PixelValueTransformationSequence = [rescaling]
    path = write_dicom(tmp_path / "a.dcm", VOLUME, SharedFunctionalGroupsSequence=[shared])
    np.testing.assert_allclose(values_of(path, (5, 8, 10, 1))[0, ..., 0], VOLUME / 2 + 10, atol=0.01)


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinic")
    for patient in range(8):
        volume = np.random.default_rng(patient).integers(0, 4096, (3, 16, 16)).astype("uint16")
        tags = {"PatientID": f"MRN90{patient}77", "PatientName": "Quixote^Don", "PatientBirthDate": "19470923"}
        place = folder / "ab"[patient % 2] / (f"QUIXOTE_MRN90{patient}77" if patient < 4 else "")
        write_series(place, volume, SeriesInstanceUID=f"1.{patient}", **tags)
    return folder


def test_patients_are_groups(clinic, capsys):
    assert sorted(np.unique(load(clinic).train.groups, return_counts=True)[1]) == [3] * 8
    assert "--reading volumes" in capsys.readouterr().err
    assert load(clinic, group_column="none").train.groups is None
    with loading.opened("training", clinic, reading="volumes") as source:
        overview, data = source.overview(), source.decoded(None)
    assert overview.input_shape == data.input_shape == (3, 16, 16, 1)
    assert len(set(data.train.groups)) == len(data.train) == 8


def test_studies_are_groups_where_all_have_one_patient_id(tmp_path):
    for study in range(4):
        write_series(tmp_path / "ab"[study % 2] / str(study), VOLUME, PatientID="anon", StudyInstanceUID=f"1.{study}")
    assert len(set(load(tmp_path).train.groups)) == 4


def test_no_tag_of_a_patient_is_stored(clinic, tmp_path, capsys):
    inputs = keras.Input((16, 16, 1))
    model = kc.models.CapsuleModel(inputs, keras.layers.Dense(2, "softmax")(keras.layers.Flatten()(inputs)))
    kc.training.hard_train(model, load(clinic), epochs=(1, 0), out_dir=tmp_path)
    contents = [str(capsys.readouterr()).encode()]
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        contents.append(path.read_bytes())
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                contents += map(archive.read, archive.namelist())
    assert not [
        tag for tag in (b"MRN90", b"Quixote", b"QUIXOTE", b"19470923") if any(tag in content for content in contents)
    ]
    rows = [line.split(",") for line in (tmp_path / "splits.csv").read_text().splitlines()[1:]]
    assert len({(split, group) for _, split, group in rows}) == 8 and "validation" in {row[1] for row in rows}


def test_every_format_and_orientation_gives_the_same_volume(tmp_path):
    folder = tmp_path / "0"
    write_series(folder / "axial", VOLUME)
    write_series(folder / "sagittal", VOLUME.transpose(2, 0, 1)[::-1, ::-1], [0, 1, 0, 0, 0, -1])
    to_the_left = nibabel.Nifti1Image(VOLUME.T, np.diag([-1.0, -1, 2, 1]))
    to_the_left.to_filename(folder / "lps.nii")
    to_the_left.as_reoriented([[2, -1], [0, 1], [1, -1]]).to_filename(folder / "turned.nii.gz")
    nibabel.Nifti1Image(0 * VOLUME.T, np.eye(4)).to_filename(folder / "turned_seg.nii.gz")
    tifffile.imwrite(folder / "stack.tif", VOLUME.astype("float64"))
    (folder / "slices").mkdir()
    for depth, plane in enumerate(VOLUME, 8):
        Image.fromarray(plane).save(folder / "slices" / f"{depth}.png")
        tifffile.imwrite(folder / "pages.tif", plane, append=True)
    inputs = values_of(tmp_path, (5, 8, 10, 1))
    np.testing.assert_allclose(inputs[..., 0], [VOLUME] * 7, atol=0.01)
    assert np.abs(KINDS["volume"].thumbnails(inputs, (0, 4095))[0, ..., 0] - VOLUME[2] * (255 / 4095)).max() < 0.51


def test_predict_takes_volumes_as_files_folders_and_arrays(tmp_path):
    inputs = keras.Input((5, 8, 10, 1))
    scores = keras.layers.Dense(2, "softmax")(keras.layers.Flatten()(keras.layers.Rescaling(1e-3)(inputs)))
    model = kc.models.CapsuleModel(inputs, scores)
    model.preparation["levels"] = (0, 4095)
    nibabel.Nifti1Image(VOLUME.T, np.diag([-1.0, -1, 2, 1])).to_filename(tmp_path / "a.nii.gz")
    write_series(tmp_path / "series", VOLUME)
    results = kc.predict(model, [tmp_path, VOLUME, np.stack([VOLUME] * 2)])
    assert [result["path"] for result in results] == [str(tmp_path / "a.nii.gz"), str(tmp_path / "series"), *[None] * 3]
    expected = model.predict_on_batch(VOLUME[None, ..., None] * (255 / 4095)).max()
    assert [result["score"] for result in results] == pytest.approx([expected] * 5, rel=1e-4)


def test_large_volumes_are_scaled_down(tmp_path):
    (tmp_path / "a").mkdir()
    ramp = np.broadcast_to(np.linspace(0, 255, 128, dtype="float32")[:, None, None], (128, 128, 128))
    tifffile.imwrite(tmp_path / "a" / "a.tif", ramp, photometric="minisblack", metadata={"axes": "ZYX"})
    np.testing.assert_allclose(load(tmp_path).train.inputs()[0, :, 3, 3, 0], ramp[::2, 0, 0] + 1, atol=0.5)
    padded = load(tmp_path, image_size=(8, 16, 16), prepare="pad").train.inputs()[0, ..., 0]
    assert np.ptp(padded[:, 0, 0]) == 0 and np.ptp(padded[:, 8, 8]) > 200


BANDS = np.random.default_rng(0).integers(0, 4096, (12, 12, 13)).astype("uint16")
GREY = {"photometric": "minisblack"}


@pytest.mark.parametrize(
    ("values", "is_planar", "options"),
    [
        (BANDS, False, GREY | {"planarconfig": "contig"}),
        (BANDS, True, GREY | {"planarconfig": "separate"}),
        (BANDS, False, {}),
        (BANDS, True, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (BANDS[..., :2], False, GREY | {"planarconfig": "contig"}),
        (BANDS[..., :4], False, {"photometric": "rgb", "extrasamples": ["unspecified"]}),
        (BANDS[..., :1].astype("float64"), True, {}),
        (BANDS[..., :1].astype("int64"), True, {}),
    ],
)
def test_a_tiff_keeps_all_its_bands(values, is_planar, options, tmp_path):
    (tmp_path / "a").mkdir()
    tifffile.imwrite(tmp_path / "a" / "a.tif", np.moveaxis(values, 2, 0) if is_planar else values, **options)
    np.testing.assert_allclose(load(tmp_path).train.inputs()[0], values * (255 / 4095), atol=1e-3)


def test_a_file_of_another_kind_is_named(tmp_path):
    for name in "abc":
        write_dicom(tmp_path / "0" / f"{name}.dcm", SLICE)
    tifffile.imwrite(tmp_path / "0" / "stack.tif", VOLUME)
    with pytest.raises(ValueError, match="stack.tif: it is a volume.*takes images"):
        load(tmp_path)
    with pytest.raises(ValueError, match="a.dcm: it is an image.*takes volumes"):
        values_of(tmp_path / "0" / "a.dcm", (5, 8, 10, 1))


def test_sizes_are_refused_by_their_headers(tmp_path):
    write_dicom(tmp_path / "wide.dcm", SLICE, Rows=60_000, Columns=60_000)
    write_dicom(tmp_path / "deep.dcm", SLICE, NumberOfFrames=10**7)
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "vast.nii").write_bytes(header.binaryblock + bytes(100))
    tifffile.imwrite(tmp_path / "bands.tif", BANDS, planarconfig="contig", **GREY)
    with tifffile.TiffFile(tmp_path / "bands.tif", mode="r+") as tiff:
        tiff.pages[0].tags["ImageWidth"].overwrite(10**7)
    for path in tmp_path.iterdir():
        with pytest.raises(ValueError, match=f"{path.name}: it has more than the limit"):
            values_of(path, (5, 8, 10, 1))
