"""MATLAB's files, in versions 5 to 7 and in 7.3."""

import itertools

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from helpers import patterns
from layouts import cells, save_hdf5

from keras_capsules.data import load

X, Y = patterns(12, 3, (8, 10, 3))
GREY, NAMES = X[..., 0], ["ant", "café", "猫"]


@pytest.fixture(params=["6", "7", "7.3"])
def save(request, tmp_path):
    def write(**variables):
        if request.param == "7.3":
            save_hdf5(tmp_path / "a.mat", variables)
        else:
            scipy.io.savemat(tmp_path / "a.mat", variables, do_compression=request.param == "7")
        return tmp_path / "a.mat"

    return write


def assert_is_the_set(data, x=X, names=None):
    np.testing.assert_array_equal(data.train.inputs().squeeze(), x)
    assert (data.train.labels.tolist(), data.class_names) == (Y.tolist(), names)


def test_images_along_either_axis_or_in_cells(save):
    for images in (X, GREY):
        for stored in (images, np.moveaxis(images, 0, -1), cells(images)):
            assert_is_the_set(load(save(images=stored, labels=Y)), images)


def test_cells_of_images_that_differ_in_size(save):
    data = load(save(x=cells([GREY[0].repeat(2, 0), *GREY[1:]]), y=Y))
    np.testing.assert_array_equal(data.train.inputs()[1:, ..., 0], GREY[1:])


def test_labels_in_every_form(save):
    text, one_hot = np.array(NAMES)[Y], np.eye(3)[Y]
    for labels in (cells(text.tolist()), cells(text.tolist()).T, text):
        assert_is_the_set(load(save(x=X, y=labels)), names=NAMES)
    for labels in (cells(Y.astype(float)), Y[:, None], one_hot, one_hot.T):
        assert_is_the_set(load(save(x=np.moveaxis(X, 0, -1), y=labels)))


def test_class_names_with_labels_from_zero_or_from_one(save):
    for labels in (Y, Y + 1.0):
        assert_is_the_set(load(save(x=X, y=labels, classNames=cells(NAMES))), names=NAMES)
    path = save(x=X, y=Y + 1, class_names=cells([*NAMES, "eel"]))
    with pytest.raises(ValueError, match="labels-from-0 for 1 as 'café'; --reading labels-from-1 for 1 as 'ant'"):
        load(path)
    assert_is_the_set(load(path, reading="labels-from-1"), names=[*NAMES, "eel"])


def test_flat_images_need_their_order(save):
    square = X[:, :, :8]
    for images, (order, reading) in itertools.product((square, square[..., 0]), [("F", "column"), ("C", "row")]):
        rows = np.stack([image.ravel(order) for image in images])
        colours = ",channels-first" if order == "F" else ",channels-last"
        for stored in (rows, rows.T):
            with pytest.raises(ValueError, match="column-major for.*row-major for"):
                load(path := save(X=stored, Y=Y))
            assert_is_the_set(load(path, reading=f"{reading}-major" + colours * (images.ndim == 4)), images)


def test_as_many_images_as_rows(save):
    images, labels = patterns(8, 2, (8, 10, 3))
    assert load(save(x=np.moveaxis(images, 0, -1), y=labels)).input_shape == (8, 10, 3)
    with pytest.raises(ValueError, match="samples-first for.*samples-last for"):
        load(path := save(x=np.moveaxis(images[..., 0], 0, -1), y=labels))
    np.testing.assert_array_equal(load(path, reading="samples-last").train.inputs(), images[..., :1])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (Y + 1j, "y in .* must be real numbers"),
        (scipy.sparse.eye(12), "sparse matrix with full"),
        ({"a": Y}, "-struct"),
        (cells([cells(["a"])] * 12), "must be real numbers"),
        (cells([np.arange(2)] * 12), "one name or number"),
        (cells(["a"] * 11 + [""]), "label at index 11 is empty"),
    ],
    ids=["complex", "sparse", "struct", "nested", "vectors", "empty"],
)
def test_other_variables_are_explained(labels, message, tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"x": X, "y": labels})
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "a.mat")


def test_version_4(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"x": GREY[:, :, :8].reshape(12, -1), "y": Y}, format="4")
    assert_is_the_set(load(tmp_path / "a.mat", reading="row-major"), GREY[:, :, :8])


def test_hdf5_leads_to_no_other_file(tmp_path):
    (tmp_path / "other").write_bytes(bytes(96))
    save_hdf5(tmp_path / "b.mat", {"y": Y})
    for add in (
        lambda file: file.create_dataset("y", (12, 1), "int64", external=[(tmp_path / "other", 0, 96)]),
        lambda file: file.__setitem__("y", h5py.ExternalLink(tmp_path / "b.mat", "y")),
    ):
        save_hdf5(tmp_path / "a.mat", {"x": X})
        with h5py.File(tmp_path / "a.mat", "r+") as file:
            add(file)
        with pytest.raises(ValueError, match="y in .* must be real numbers"):
            load(tmp_path / "a.mat")
