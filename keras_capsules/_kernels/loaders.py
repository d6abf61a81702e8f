"""How a user's dataset reads its image files, as far as its graph tells."""

import sys
from typing import Any

import numpy as np

from keras_capsules._utils import internals

# Bicubic sampling aliases as bilinear does, and an average over areas is close to antialiasing.
_METHODS = {
    "ResizeBilinear": "bilinear",
    "ResizeBicubic": "bilinear",
    "ResizeNearestNeighbor": "nearest",
    "ResizeArea": "antialiased",
    "ScaleAndTranslate": "antialiased",
}


def _stages(data: Any) -> list[Any]:
    tf = sys.modules.get("tensorflow")  # without it, there is no such dataset
    return internals.stages_of(data) if tf and isinstance(data, tf.data.Dataset) else []


def is_distributed(data: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    return bool(tf and isinstance(data, tf.distribute.DistributedDataset))


def class_names(data: Any) -> list[str] | None:
    """Those of `image_dataset_from_directory` or `flow_from_directory`."""
    names = (getattr(stage, "__dict__", {}) for stage in (*_stages(data), data))
    return next(filter(None, (list(x.get("class_names") or x.get("class_indices") or ()) for x in names)), None)


def _is_cut(tensor: Any) -> bool:
    """Whether this is a part of an image, with nothing done to it since but for casts and new axes."""
    operation = tensor.op
    if operation.type in ("Cast", "ExpandDims", "Identity", "EnsureShape"):
        return _is_cut(operation.inputs[0])
    return operation.type == "StridedSlice"


def decodes_jpeg_fast(data: Any) -> bool:
    """Whether it decodes files by TensorFlow's default method."""
    return any(
        operation.type in ("DecodeImage", "DecodePng")  # the latter takes JPEG too
        or (operation.type == "DecodeJpeg" and operation.get_attr("dct_method") != b"INTEGER_ACCURATE")
        for stage in _stages(data)
        for operation in internals.operations_of(stage)
    )


def fast_jpeg(content: bytes, channels: int) -> np.ndarray:
    """The pixels of that method, which Pillow does not have."""
    import tensorflow as tf

    return tf.io.decode_jpeg(content, channels).numpy()


def resizing(data: Any) -> dict[str, Any] | None:
    """The `resize` and `fit` of a model's preparation, by the dataset's first resizing. None if it has none."""
    if method := getattr(data, "interpolation", None):  # `flow_from_directory` resizes with Pillow
        fit = "crop" if getattr(data, "keep_aspect_ratio", False) else "stretch"
        return {"resize": "nearest" if method == "nearest" else "antialiased", "fit": fit}
    for stage in _stages(data):
        operations = list(internals.operations_of(stage))
        if found := next((operation for operation in operations if operation.type in _METHODS), None):
            is_padded = any("pad_to_bounding_box" in operation.name for operation in operations)
            is_middle = _is_cut(found.inputs[0]) and not any("Random" in operation.type for operation in operations)
            return {"resize": _METHODS[found.type], "fit": "pad" if is_padded else "crop" if is_middle else "stretch"}
    return None
