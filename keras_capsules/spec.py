"""All that a model is beside its graph and its weights."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NotRequired, TypedDict, get_args

import keras

from keras_capsules._utils import checks
from keras_capsules._utils.nesting import walk
from keras_capsules.layers import ClassScores, FeatureScores, Length
from keras_capsules.layers.equivariant import RotConv
from keras_capsules.seen import SeenInputs

Layout = Literal["vector", "signal", "image", "volume"]
LabelKind = Literal["single", "multi"]
Fit = Literal["stretch", "pad", "crop"]
Resize = Literal["antialiased", "bilinear", "nearest"]
ScoreKind = Literal["lengths", "probabilities", "logits", "other"]
SCALES = ("levels", "window", "spacing")  # the fields of `Preprocessing` that are measured on the training data
_LAYOUTS: dict[int, Layout] = {2: "signal", 3: "image", 4: "volume"}  # by the rank of one input


def layout_of(shape: Sequence[Any]) -> Layout:
    """The axes of an input of this shape, whose last axis is its channels."""
    return _LAYOUTS.get(len(shape), "vector")


@dataclasses.dataclass(frozen=True)
class Crop:
    """Cropping to one character or object. `keras_capsules.data.read_images` explains the fields."""

    ink: Literal["light", "dark"]
    solid: bool = False
    fill: float = 1.0
    keep_aspect: bool = True
    centre: Literal["box", "mass"] = "box"
    always: bool = False


@dataclasses.dataclass(frozen=True)
class Step:
    """A row of `preprocessing/table.py` by its name, with its keyword arguments."""

    name: str
    options: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def from_config(cls, config: str | Mapping[str, Any]) -> "Step":
        options = {"name": config} if isinstance(config, str) else {k: _frozen(v) for k, v in config.items()}
        return cls(options.pop("name", ""), tuple(sorted(options.items())))

    def get_config(self) -> str | dict[str, Any]:
        return {"name": self.name, **dict(self.options)} if self.options else self.name


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, (list, tuple)) else value


def _as_json(value: Any) -> Any:
    if isinstance(value, tuple):
        return list(map(_as_json, value))
    return value.get_config() if isinstance(value, Step) else value


@dataclasses.dataclass(frozen=True)
class Preprocessing:
    """How data becomes a model's input. As a flat dictionary, it is the model's `preparation`.

    Attributes:
        levels: The values of black and white in deep and float images.
        crop: How the image is cropped to its subject.
        size: The height and width for a model that takes any.
        fit: Whether the image is stretched to the model's size, or keeps its proportions and is padded or cropped.
            A recording is resampled, or else padded with NaN or cut into windows.
        steps: What is then done to it, in order.
        min_steps: The length of the shortest recording that the model was trained on.
        window: The stretch of `levels` that gets most of the grey levels, such as the soft tissue in CT.
        spacing: The millimetres between an input's voxels, to which volumes are resampled.
        resize: How an image is stretched: bilinearly with antialiasing, as `train` does it; without, as Keras's
            loaders do; or to the nearest pixel.
        fast_jpeg: Whether JPEG files are decoded by TensorFlow's default method, whose pixels are slightly darker.
        sample_rate: The steps in a second, to which files that state their own rate are resampled.
        channels: The names by which a recording's channels are picked from a file.
        windowed: Whether the model learned from windows of longer recordings.
    """

    levels: tuple[float, float] | None = None
    crop: Crop | None = None
    size: tuple[int, int] | None = None
    fit: Fit = "stretch"
    steps: tuple[Step, ...] = ()
    min_steps: int | None = None
    window: tuple[float, float] | None = None
    spacing: tuple[float, float, float] | None = None
    resize: Resize = "antialiased"
    fast_jpeg: bool = False
    sample_rate: float | None = None
    channels: tuple[str, ...] = ()
    windowed: bool = False

    def __post_init__(self) -> None:
        checks.choice('preparation["resize"]', self.resize, get_args(Resize))
        checks.choice('preparation["fit"]', self.fit, get_args(Fit))

    @classmethod
    def from_dict(cls, preparation: Mapping[str, Any]) -> "Preprocessing":
        of_crop = [field.name for field in dataclasses.fields(Crop)]
        known = [*of_crop, *(field.name for field in dataclasses.fields(cls) if field.name != "crop")]
        for key in preparation.keys() - known:
            warnings.warn(f"preparation has no key {key!r}. Did you mean {checks.nearest(key, known)!r}?", stacklevel=2)
        values = {key: _frozen(value) for key, value in preparation.items() if key in known}
        steps = values.get("steps", ())
        values["steps"] = tuple(map(Step.from_config, steps if isinstance(steps, tuple) else [steps]))
        crop: dict[str, Any] = {key: values.pop(key) for key in of_crop if key in values}
        return cls(crop=Crop(**crop) if "ink" in crop else None, **values)

    def to_dict(self) -> dict[str, Any]:
        """Without the fields that have their defaults."""
        parts: list[Any] = [self, self.crop] if self.crop else [self]
        return {
            field.name: _as_json(value)
            for part in parts
            for field in dataclasses.fields(part)
            if field.name != "crop" and (value := getattr(part, field.name)) != field.default
        }


class CrossValidation(TypedDict):
    """A model's out-of-fold answers for its training inputs, as `inference/cross_validated.py` writes them."""

    folds: int  # 1 for a single held-out part, which has chosen a fine-tuned backbone
    count: int
    digests: str  # this and the following are arrays in base64
    classes: str
    signals: dict[str, str]


class OperatingPoint(TypedDict):
    """The probability from which a model names a class, and what that gave on the inputs that it was chosen on."""

    class_id: int
    target: float  # the sensitivity that was asked for
    threshold: float
    sensitivity: float
    specificity: float
    intervals: dict[str, list[float]]  # of those two, at 95%


class Calibration(TypedDict):
    """What `keras_capsules.calibrate` found. It holds for one set of weights."""

    count: int  # of the inputs that it was fitted to
    accuracy: NotRequired[float]  # on those, where each has one label
    slope: float  # a logit is `slope * score + log_slope * log(score)`
    log_slope: float
    offset: float | None  # added to each logit of a multi-label model
    ood_statistics: dict[str, list[float]]  # the mean and standard deviation of each out-of-distribution signal
    threshold: float | None  # the highest out-of-distribution score of a known input; None if too few inputs tell
    cross_validation: NotRequired[CrossValidation]  # of a model that has trained on all inputs
    operating_points: NotRequired[list[OperatingPoint]]  # at most one, unless an input can have several labels


@dataclasses.dataclass(frozen=True)
class ModelSpec:
    """What a model takes and gives, and what it has learned from. `keras_capsules.spec_of` gives it for any model.

    Attributes:
        input_shape: Of one input, with None for a size that may vary.
        num_classes: The number of scores.
        architecture: Its name in settings, such as `"capsnext"`, or None for a model of your own.
        value_range: The lowest and the highest value of an input, if known.
        preprocessing: How an image becomes an input.
        class_names: A name for each class, or None.
        label_kind: `"multi"` if an input can belong to several classes, else `"single"`.
        score_kind: `"lengths"` of class capsules, `"probabilities"`, the `"logits"` of a linear layer, or `"other"`.
        calibration: What `keras_capsules.calibrate` found, or None.
        seen: What it recognizes the inputs of its run by, and those of the models that it learned from.
        equivariant: Whether its maps turn with the image, as a `RotCapsNet`'s do. Its images are never stretched.
        input_kind: `"image"`, `"signal"`, `"volume"` or `"vector"`, as the input's axes are; or `"audio"`.
    """

    input_shape: tuple[Any, ...]
    num_classes: int
    architecture: str | None = None
    value_range: tuple[float, float] | None = None
    preprocessing: Preprocessing = Preprocessing()
    class_names: tuple[str, ...] | None = None
    label_kind: LabelKind = "single"
    score_kind: ScoreKind = "other"
    calibration: Calibration | None = None
    seen: SeenInputs = SeenInputs()
    equivariant: bool = False
    input_kind: str = ""

    def __post_init__(self) -> None:
        if not self.input_kind or self.input_kind in get_args(Layout):
            object.__setattr__(self, "input_kind", layout_of(self.input_shape))
        if self.value_range is not None:
            object.__setattr__(self, "value_range", (float(self.value_range[0]), float(self.value_range[1])))
        if self.class_names is not None:
            object.__setattr__(self, "class_names", names := tuple(map(str, self.class_names)))
            if not len(set(names)) == len(names) == self.num_classes:
                raise ValueError(
                    f"class_names must be {self.num_classes} different names, but has {len(names)} names, "
                    f"{len(set(names))} of them different."
                )

    @property
    def multi_label(self) -> bool:
        """Whether an input can belong to several classes."""
        return self.label_kind == "multi"

    @functools.cached_property
    def labels(self) -> list[str]:
        """The class names, or else the classes' indices as text."""
        return list(self.class_names or map(str, range(self.num_classes)))

    def replace(self, **changes: Any) -> "ModelSpec":
        """A copy with other values for some fields."""
        return dataclasses.replace(self, **changes)

    def get_config(self) -> dict[str, Any]:
        """The fields that a model's graph does not tell, as JSON values."""
        return {
            "architecture": self.architecture,
            "input_kind": self.input_kind,
            "value_range": self.value_range and list(self.value_range),
            "preprocessing": self.preprocessing.to_dict(),
            "class_names": self.class_names and list(self.class_names),
            "label_kind": self.label_kind,
            "calibration": self.calibration,
            "seen": self.seen.get_config(),
        }

    def with_config(self, config: Mapping[str, Any]) -> "ModelSpec":
        """A copy with the fields that `get_config` returned."""
        seen = SeenInputs.from_config(config["seen"])
        typed = {"preprocessing": Preprocessing.from_dict(config["preprocessing"]), "seen": seen}
        return self.replace(**{**config, **typed})


def _score_kind(layers: Sequence[keras.Layer]) -> ScoreKind:
    """By the last layer that can make scores."""
    for layer in reversed(layers):
        if isinstance(layer, (ClassScores, Length)):
            return "lengths"
        if isinstance(layer, (FeatureScores, keras.layers.Softmax)):
            return "probabilities"
        if isinstance(layer, (keras.layers.Dense, keras.layers.Activation)):
            if layer.activation in (keras.activations.softmax, keras.activations.sigmoid):
                return "probabilities"
            if isinstance(layer, keras.layers.Dense):
                return "logits" if layer is layers[-1] and layer.activation is keras.activations.linear else "other"
    return "other"


def graph_spec(model: keras.Model) -> ModelSpec:
    inputs, outputs = getattr(model, "inputs", None) or [], getattr(model, "outputs", None) or []
    if len(inputs) != 1 or len(outputs) != 1:
        raise ValueError(
            f"The model must be built, with one input and one output, but {model.name!r} has {len(inputs)} inputs "
            f"and {len(outputs)} outputs."
        )
    layers = walk(model, enters=lambda layer: not isinstance(layer, (ClassScores, FeatureScores)))
    return ModelSpec(
        tuple(inputs[0].shape[1:]),
        outputs[0].shape[-1],
        score_kind=_score_kind(layers),
        equivariant=any(isinstance(layer, RotConv) for layer in layers),
    )


@dataclasses.dataclass
class _Stored:
    """Keras would wrap the dictionary if it were a model's attribute."""

    spec: ModelSpec
    preparation: dict[str, Any]


class HasSpec:
    """The base of a model that stores its spec, and shows some of its fields as attributes."""

    @property
    def spec(self) -> ModelSpec:
        """The `ModelSpec`. To change it, assign `model.spec.replace(...)`."""
        return self._stored.spec.replace(preprocessing=Preprocessing.from_dict(self._stored.preparation))

    @spec.setter
    def spec(self, spec: ModelSpec) -> None:
        self._stored = _Stored(spec, spec.preprocessing.to_dict())

    def _change(self, **fields: Any) -> None:
        self._stored.spec = self._stored.spec.replace(**fields)

    @property
    def class_names(self) -> Any:
        """A list with a name for each class, or None."""
        return list(self._stored.spec.class_names or ()) or None

    @class_names.setter
    def class_names(self, names: Sequence[str] | None) -> None:
        self._change(class_names=names)

    @property
    def value_range(self) -> tuple[float, float] | None:
        """The darkest and the brightest pixel value that the model expects, or None."""
        return self._stored.spec.value_range

    @property
    def preparation(self) -> dict[str, Any]:
        """How an image file becomes an input. Changes to this dictionary are saved with the model."""
        return self._stored.preparation

    @property
    def multi_label(self) -> bool:
        """Whether an input can belong to several classes."""
        return self._stored.spec.multi_label

    @multi_label.setter
    def multi_label(self, value: bool) -> None:
        self._change(label_kind="multi" if value else "single")

    @property
    def calibration(self) -> Calibration | None:
        """What `keras_capsules.calibrate` stored, or None. It holds for one set of weights, so new ones drop it."""
        return self._stored.spec.calibration

    @calibration.setter
    def calibration(self, value: Calibration | None) -> None:
        self._change(calibration=value)


def spec_of(model: keras.Model | ModelSpec) -> ModelSpec:
    """The spec of any Keras model with one input and one output. A plain model's has only what its graph tells."""
    if isinstance(model, ModelSpec):
        return model
    return model.spec if isinstance(model, HasSpec) else graph_spec(model)
