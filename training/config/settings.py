"""All settings of a run. Each is a recipe key, a keyword argument and a flag of the same name.

Importing this module does not import Keras, so the command line can read its arguments at once.
"""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Mapping
from typing import Any, Self

from keras_capsules._utils import checks
from keras_capsules.models.architectures.table import ARCHITECTURES, ROWS, Architecture

AUTO = "auto"
PROTOCOLS = ("none", "affine", "overlap", "rotation", "few_shot")
MONITORS = ("none", "accuracy", "balanced_accuracy", "macro_f1", "auc", "loss")
# What shapes an architecture, and so what a fine-tuned model brings with it.
ARCHITECTURE_SETTINGS = tuple(dict.fromkeys(key for row in ARCHITECTURES.values() for key in row.settings))
INHERITED = ("model", *ARCHITECTURE_SETTINGS, "backbone", "backbone_revision", "train_blocks", "image_size")

# What only gradient descent makes use of.
OF_GRADIENTS: tuple[str, ...] = (
    "batch_size",
    "learning_rate",
    "schedule",
    "muon",
    "weight_decay",
    "loss",
    "label_smoothing",
)
OF_GRADIENTS += ("hard_margin", "weight_averaging", "teacher", "monitor", "routings", "squash", "ensemble")

GROUPS = ("data", "model", "training", "augmentation")
SPLITTING = (
    "test_fraction",
    "keep_copies",
    "protocol",
    "shots",
)  # the settings of the data that are not for reading it

Check = Callable[[str, Any], Any]


def _whole(least: int, most: float = math.inf) -> Check:
    def check(name: str, value: Any) -> int:
        if checks.whole(name, value, least) > most:
            raise ValueError(f"{name} must be at most {most}, but is {value}.")
        return int(value)

    return check


def _real(low: float, high: float, open_low: bool = False) -> Check:
    def check(name: str, value: Any) -> float:
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not is_number or not low <= value <= high or open_low and value == low:
            rule = f"above {low:g} and at most {high:g}" if open_low else f"from {low:g} to {high:g}"
            raise ValueError(f"{name} must be a number {rule}, but is {value!r}.")
        return float(value)

    return check


def _one_of(*valid: str) -> Check:
    return lambda name, value: checks.choice(name, value, valid)


def _switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false, but is {value!r}.")
    return value


def _text(name: str, value: Any) -> str:
    if not isinstance(value, (str, os.PathLike)):
        raise ValueError(f"{name} must be text, but is {value!r}.")
    return os.fspath(value)


def _patterns(name: str, value: Any) -> list[str]:
    return [_text(name, pattern) for pattern in (value if isinstance(value, (list, tuple)) else [value])]


def _anything(name: str, value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _numbers(value: Any) -> Any:
    """`"30,10"` and `"48x64"` as lists."""
    parts = value.lower().replace("x", ",").split(",") if isinstance(value, str) else []
    if parts and all(part.strip().isdecimal() for part in parts):
        return [int(part) for part in parts] if len(parts) > 1 else int(parts[0])
    return value


def parse_size(name: str, value: Any) -> tuple[int, ...]:
    sizes = _numbers(value)
    is_volume = name == "image_size" and isinstance(sizes, (list, tuple)) and len(sizes) == 3
    return tuple(_whole(1, 4096)(name, size) for size in checks.sizes(name, sizes, 3 if is_volume else 2))


def _epochs(name: str, value: Any) -> tuple[int, int]:
    given = _numbers(value)
    pair = tuple(given) if isinstance(given, (list, tuple)) else (given, 0)
    if len(pair) != 2 or not all(isinstance(n, numbers.Integral) and int(n) >= 0 for n in pair):
        raise ValueError(f"{name} must be the soft and the hard epochs, such as 30,10, but is {value!r}.")
    return int(pair[0]), int(pair[1])


def _class_weight(name: str, value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _real(0, math.inf)(name, weight) for key, weight in value.items()}
    return checks.choice(name, value, ("none", "balanced"))


def _prepare(name: str, value: Any) -> str:
    from keras_capsules.preprocessing.preprocessor import PREPARE_CHOICES

    return checks.choice(name, value, PREPARE_CHOICES)


def _routing(name: str, value: Any) -> Any:
    from keras_capsules.routing import table

    table.get(value)
    return value


def _squash(name: str, value: Any) -> Any:
    from keras_capsules.routing import squashes

    squashes.get(value)
    return value


def _differs(value: Any, default: Any) -> bool:
    return not isinstance(value, (str, numbers.Number, type(None))) or value != default


def _setting(default: Any, check: Check, parse: Any, group: str, text: str) -> Any:
    return dataclasses.field(default=default, metadata={"check": check, "parse": parse, "group": group, "help": text})


@dataclasses.dataclass(frozen=True)
class Settings:
    """What the user asks for, checked. None leaves the choice to `resolve`, which makes a `Plan`."""

    data: Any = _setting(
        "sample",
        _anything,
        str,
        "data",
        "a folder (also of sound, EDF, DICOM or NIfTI files), CSV, .xlsx, Parquet, .npz, .npy, .mat, HDF5, IDX, .ts or "
        "UCR files, a .zip or .tar, a TensorFlow Datasets name, or 'sample'",
    )
    image_size: Any = _setting(
        None,
        parse_size,
        str,
        "data",
        "SIZE, HEIGHTxWIDTH, or DEPTHxHEIGHTxWIDTH for volumes; by default about 224x224 for a pretrained backbone, "
        "else the images' own, up to 64x64",
    )
    prepare: str = _setting(
        "stretch",
        _prepare,
        str,
        "data",
        "how to fit images to the model: stretch or pad; character or object, which crop to it; or autocontrast",
    )
    class_names: Any = _setting(
        None,
        _anything,
        str,
        "data",
        "new names: a=cat,b=dog, or cat,dog in sorted order, or a file of either",
    )
    exclude: Any = _setting(
        None, _patterns, list, "data", "files or folders to leave out, such as '*_mask.png'; it may be repeated"
    )
    label_pattern: str | None = _setting(
        None,
        _text,
        str,
        "data",
        r"a regular expression that finds each file's class in its path, such as '_(\w+)\.jpg'",
    )
    window: int | None = _setting(
        None,
        _whole(2),
        int,
        "data",
        "cut recordings into windows of so many steps (audio has 16000 a second); by default only very long ones",
    )
    file_column: str | None = _setting(None, _text, str, "data", "the CSV's column of file names")
    label_column: str | None = _setting(None, _text, str, "data", "the CSV's column of labels")
    group_column: str | None = _setting(
        None,
        _text,
        str,
        "data",
        "the column of groups that stay within one split, by default one named like patient_id; none turns off all "
        "groups but duplicates",
    )
    group_pattern: str | None = _setting(
        None, _text, str, "data", r"a regular expression that finds each file's group in its path, such as 'patient\d+'"
    )
    label_separator: str | None = _setting(
        None, _text, str, "data", "what separates several labels in one cell; by default |"
    )
    images: str | None = _setting(None, _text, str, "data", "the folder of the CSV's files, if not beside or below it")
    reading: str | None = _setting(
        None,
        _text,
        str,
        "data",
        "how to read ambiguous data, such as signals, audio, images or volumes; the error message lists the choices",
    )
    skip_unreadable: bool = _setting(False, _switch, bool, "data", "skip unreadable files, and list them")
    test_fraction: float = _setting(
        0.0, _real(0, 0.5), float, "data", "the share to hold out for testing, if the data has no test split"
    )
    keep_copies: bool = _setting(
        False,
        _switch,
        bool,
        "data",
        "leave the source's own splits as published, even where they share duplicates or groups",
    )
    protocol: str = _setting(
        "none", _one_of(*PROTOCOLS), str, "data", f"a benchmark protocol to apply to the data: {', '.join(PROTOCOLS)}"
    )
    shots: int | None = _setting(
        None, _whole(1), int, "data", "train on only this many images of each class; under few_shot by default 10"
    )

    model: str = _setting(
        AUTO, _one_of(AUTO, *ROWS), str, "model", f"auto picks one for the data; or {', '.join(ROWS)}"
    )
    width: float | None = _setting(
        None,
        _real(0, 16, True),
        float,
        "model",
        "factor on the number of filters; 1.0 is the paper's size, and the default 0.25",
    )
    routings: int = _setting(3, _whole(1, 100), int, "model", "iterations of routing")
    routing: Any = _setting(
        None,
        _routing,
        str,
        "model",
        "the class capsules' algorithm: dynamic, dynamic_detached, uniform, em, self_routing, attention, "
        "inverted_dot_product, or your own; by default the architecture's",
    )
    squash: Any = _setting(
        None,
        _squash,
        str,
        "model",
        "the capsules' nonlinearity: standard, exponential, none, or your own; by default the architecture's",
    )
    num_features: int = _setting(8, _whole(1), int, "model", "the number of feature capsules in feature_capsnet")
    centre_capsules: bool | None = _setting(
        None,
        _switch,
        bool,
        "model",
        "standardize feature_capsnet's primary capsules; by default for images larger than 32x32",
    )
    keep_poses: bool | None = _setting(
        None,
        _switch,
        bool,
        "model",
        "give capsnext capsules and a decoder that can draw objects in their places; by default under overlap",
    )
    angle_weight: float = _setting(
        1.0, _real(0, 1000), float, "model", "factor on rot_capsnet's loss for angles; 0 if the images have no upright"
    )
    decoder: bool = _setting(
        True,
        _switch,
        bool,
        "model",
        "learn to reconstruct the inputs too; by default not for rocket_capsnet or long signals",
    )
    reconstruction_weight: float | None = _setting(
        None,
        _real(0, 1000),
        float,
        "model",
        "factor on the decoder's mean squared error; by default the architecture's",
    )
    resize_to: Any = _setting(
        None, parse_size, str, "model", "SIZE or HEIGHTxWIDTH to which the model enlarges its input"
    )
    from_model: Any = _setting(None, _anything, str, "model", "fine-tune this .keras file or pretrained model")
    keep_preparation: bool = _setting(
        True, _switch, bool, "model", "with --from, keep that model's cropping to the subject"
    )
    backbone: str | None = _setting(
        None,
        _text,
        str,
        "model",
        "a name on the Hugging Face Hub or its folder, a keras.applications name, or a .keras file",
    )
    backbone_revision: str | None = _setting(None, _text, str, "model", "its commit on the hub; by default the latest")
    freeze: bool | None = _setting(
        None, _switch, bool, "model", "do not train the weights that come from --from or --backbone"
    )
    train_blocks: int | None = _setting(
        None, _whole(0, 100), int, "model", "train only so many of a transformer backbone's last blocks"
    )
    quality: str = _setting(
        "fast",
        _one_of("fast", "best"),
        str,
        "model",
        "fast keeps the backbone frozen; best also fine-tunes it, and keeps that where validation shows a gain",
    )
    ensemble: int = _setting(1, _whole(1, 100), int, "model", "train this many members, with consecutive seeds")
    ensemble_softmax: bool = _setting(
        False, _switch, bool, "model", "apply a softmax to each member's scores before averaging"
    )

    epochs: Any = _setting(
        None,
        _epochs,
        str,
        "training",
        "N, or N,M to add M epochs with tighter margins; by default N is 10 to 40, more for less data, but 0 "
        "for the head on a frozen backbone or on fixed kernels, which is solved in closed form",
    )
    batch_size: Any = _setting(
        None, _whole(1), int, "training", "images in a step; by default 16 to 128, more for more data"
    )
    learning_rate: Any = _setting(
        None,
        _real(0, math.inf, True),
        float,
        "training",
        "the optimizer's highest rate; by default 0.002 under the cosine schedule, else 0.001",
    )
    schedule: str = _setting(
        "cosine",
        _one_of("cosine", "exponential", "constant"),
        str,
        "training",
        "cosine, exponential (times 0.96 each epoch) or constant",
    )
    muon: bool | None = _setting(
        None,
        _switch,
        bool,
        "training",
        "train the convolutions with Muon, which learns faster than Adam; by default if they start from scratch",
    )
    weight_decay: float = _setting(0.0, _real(0, 10), float, "training", "decoupled weight decay of the kernels")
    loss: str | None = _setting(
        None,
        _one_of("margin", "soft_margin", "cross_entropy", "spread"),
        str,
        "training",
        "margin, soft_margin (never tightened), cross_entropy or spread; by default the architecture's",
    )
    label_smoothing: float | None = _setting(
        None,
        _real(0, 0.9),
        float,
        "training",
        "label smoothing for cross_entropy; by default 0.1 for class capsules, else 0",
    )
    hard_margin: float | None = _setting(
        None,
        _real(0, 1),
        float,
        "training",
        "what cross_entropy subtracts from the true class's length in the hard phase; by default 0.2",
    )
    weight_averaging: float = _setting(
        0.0, _real(0, 0.99999), float, "training", "score and save a moving average of the weights, with this momentum"
    )
    teacher: Any = _setting(
        None, _anything, str, "training", "distil from this model: its predictions make up half of each label"
    )
    class_weight: Any = _setting("none", _class_weight, str, "training", "none, or balanced to weigh rare classes up")
    monitor: Any = _setting(
        None,
        _one_of(*MONITORS),
        str,
        "training",
        f"the validation score that picks the epoch: {', '.join(MONITORS[1:])}; by default none, which keeps the last, "
        "but accuracy without the cosine schedule",
    )
    validation_fraction: float = _setting(
        0.1,
        _real(0, 0.5),
        float,
        "training",
        "the share to hold out, if the data has no validation split; none for a head that is cross-validated",
    )
    mixed_precision: bool | None = _setting(
        None,
        _switch,
        bool,
        "training",
        "compute in float16 on a GPU, or bfloat16 on a CPU; by default for a new CapsNeXt on images, if the CPU has it",
    )
    seed: int = _setting(
        0,
        _whole(0, 2**31),
        int,
        "training",
        "random seed for the weights, the order and the augmentation; the splits do not depend on it",
    )

    shift: float = _setting(0.05, _real(0, 0.5), float, "augmentation", "the largest shift, as a share of the image")
    rotation: float = _setting(0.0, _real(0, 180), float, "augmentation", "the largest rotation, in degrees")
    zoom: float = _setting(0.0, _real(0, 0.9), float, "augmentation", "the largest change of size, as a share")
    shear: float = _setting(0.0, _real(0, 60), float, "augmentation", "the largest shear, in degrees")
    flip: str = _setting(
        "none",
        _one_of("none", "horizontal", "vertical", "both"),
        str,
        "augmentation",
        "random flips: none, horizontal, vertical or both",
    )
    erasing: float = _setting(
        0.0, _real(0, 1), float, "augmentation", "the share of images that get a rectangle erased"
    )

    colour: float = _setting(
        0.0, _real(0, 1), float, "augmentation", "the largest change of brightness, contrast and saturation, as a share"
    )
    mixup: float = _setting(
        0.0, _real(0, 1), float, "augmentation", "the share of images that are blended with another"
    )
    cutmix: float = _setting(
        0.0, _real(0, 1), float, "augmentation", "the share of images that get a rectangle of another"
    )

    def updated(self, **settings: Any) -> Self:
        """A copy with other values for some settings. None leaves a setting as it is."""
        fields = {field.name: field for field in dataclasses.fields(Settings)}
        for key in settings.keys() - fields.keys():
            raise ValueError(f"There is no setting {key!r}. Did you mean {checks.nearest(key, fields)!r}?")
        checked = {k: fields[k].metadata["check"](k, v) for k, v in settings.items() if v is not None}
        return dataclasses.replace(self, **checked)

    def changed(self, *names: str) -> list[str]:
        """Those of `names` that do not have their default value."""
        usual = {name: Architecture._field_defaults[name] for name in ("width", "hard_margin")}
        usual |= dict.fromkeys(("muon", "freeze", "centre_capsules", "keep_poses"), False) | {"monitor": "none"}
        values = ((name, vars(self)[name]) for name in names)
        return [name for name, x in values if _differs(x, vars(Settings)[name]) and _differs(x, usual.get(name))]

    @property
    def augmentations(self) -> dict[str, Any]:
        """Those that are on."""
        return {name: value for name, value in self.part("augmentation").items() if value and value != "none"}

    def splitting(self) -> list[tuple[str, Any]]:
        """The settings that decide which input is in which split."""
        names = (*SPLITTING, "validation_fraction", "group_column", "group_pattern")
        return [(name, vars(self)[name]) for name in names]

    def part(self, *groups: str) -> dict[str, Any]:
        """The settings of some groups: data, model, training or augmentation."""
        fields = (field for field in dataclasses.fields(Settings) if field.metadata["group"] in groups)
        unused = INHERITED if self.from_model is not None else ()  # a fine-tuned model brings its own
        return {field.name: vars(self)[field.name] for field in fields if field.name not in unused}


def layered(*layers: Mapping[str, Any]) -> Settings:
    """The settings in which each layer overrides those before it. None overrides nothing."""
    settings = {key: value for layer in layers for key, value in layer.items() if value is not None}
    return Settings().updated(**{key: None for layer in layers for key in layer} | settings)
