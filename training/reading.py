"""A recipe's data, with the splits of its run."""

import contextlib
import dataclasses
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from keras_capsules.data import Data, Split, loading, protocols, survey
from keras_capsules.data.dataset import Assignment
from keras_capsules.data.splits.holdout import Rules, make_splits
from keras_capsules.models.architectures.table import HEAD, ROWS
from keras_capsules.preprocessing.preprocessor import SIZE_FOR_ANY, Preprocessor
from keras_capsules.seen import SeenInputs
from keras_capsules.spec import Preprocessing, spec_of
from keras_capsules.training.config import effects
from keras_capsules.training.config.settings import SPLITTING, Settings
from keras_capsules.training.loop.feed import TrainingData

TEST_FRACTION = 0.2  # for a comparison or a protocol, if the data has no test split


def reading_options(recipe: Settings, is_new_model: bool, found: loading.OpenSource | None = None) -> dict[str, Any]:
    options = {key: value for key, value in recipe.part("data").items() if key not in ("data", *SPLITTING)}
    if found and found.request.layout == "signal":
        return options
    if recipe.backbone and recipe.image_size is None:
        options["image_size"] = SIZE_FOR_ANY
    if recipe.prepare == "stretch" and is_new_model and recipe.model in ROWS:
        options["prepare"] = ROWS[recipe.model].prepare
    return options


@contextlib.contextmanager
def opened(
    recipe: Settings, start: keras.Model | None, stored: Preprocessing | None = None
) -> Iterator[loading.OpenSource | None]:
    """The recipe's source before it is decoded, unless that has been done. `stored` is that of a run that goes on."""
    if isinstance(recipe.data, Data):
        yield None
        return
    options = {
        key: value for key, value in reading_options(recipe, False).items() if key not in ("image_size", "prepare")
    }
    with loading.opened("training", recipe.data, start, **options) as source:
        source.stored_scales = stored if stored and stored.levels else None
        yield source


def load(
    recipe: Settings, start: keras.Model | None = None, found: loading.OpenSource | None = None
) -> tuple[Data, dict[str, Any]]:
    """The source as it is, and the values that reading chose for settings that were left open."""
    protocol = protocols.Protocol(recipe.protocol, recipe.shots, start)
    options = reading_options(recipe, start is None, found)
    source = (
        recipe.data if isinstance(recipe.data, Data) else protocol.load("training", found or recipe.data, **options)
    )
    effects.warn(effects.ignored_by_source(recipe, source))
    if source.train is None:
        raise ValueError(f"{recipe.data} has no training split.")
    if source.num_classes < 2:
        raise ValueError(f"Training needs at least two classes, but the data has only {source.class_names or [0]}.")
    protocol.check(source.train)
    if start is None and source is not recipe.data and source.kind.layout == "image":
        return source, {"image_size": source.input_shape[:2], "prepare": options["prepare"]}
    return source, {}


def split(
    source: Data,
    recipe: Settings,
    start: keras.Model | None = None,
    seen: SeenInputs | None = None,
    stored: Sequence[Assignment] = (),
    needs_test: bool = False,
    settings: dict[str, Any] | None = None,
) -> TrainingData:
    """Splits what `load` returned as `make_splits` does, and applies the protocol."""
    is_few_shot = recipe.protocol == "few_shot"  # its validation images would be more shots
    rules = Rules(
        test_fraction=recipe.test_fraction or TEST_FRACTION * (needs_test or recipe.protocol != "none"),
        validation_fraction=recipe.validation_fraction,
        shots=recipe.shots or (protocols.SHOTS if is_few_shot else None),
        keep_copies=recipe.keep_copies,
        validates=not is_few_shot,
    )
    data = make_splits(source, rules, seen, stored)
    for text in survey.cautions(data, balanced=recipe.class_weight != "none"):
        warnings.warn(text, stacklevel=3)
    chosen: dict[str, Any] = {"shots": rules.shots} | ({} if source.test else {"test_fraction": rules.test_fraction})
    derived = protocols.Protocol(recipe.protocol, recipe.shots, start).derive(data)
    return TrainingData.from_splits(derived, chosen | (settings or {}))


def read(
    recipe: Settings,
    start: keras.Model | None = None,
    seen: SeenInputs | None = None,
    stored: Sequence[Assignment] = (),
    needs_test: bool = False,
    found: loading.OpenSource | None = None,
) -> TrainingData:
    """`load` for the model to `start` from, and then `split`."""
    source, settings = load(recipe, start, found)
    return split(source, recipe, start, seen, stored, needs_test, settings)


def with_teachers_inputs(data: TrainingData, recipe: Settings, teacher: keras.Model | None) -> TrainingData:
    """Reads the source again for a teacher that takes other inputs than the student, or is too slow for each step."""
    if teacher is None or not isinstance(data.train, Split) or isinstance(recipe.data, Data):
        return data
    spec = spec_of(teacher)
    if (
        recipe.protocol not in ("none", "few_shot")
        or spec.input_shape == data.train.input_shape
        and spec.architecture != HEAD
    ):
        return data
    preprocessor = Preprocessor.for_model(spec)
    size = preprocessor.size if preprocessor.kind.has_pixels else None
    options = reading_options(recipe, False) | {"image_size": size, "prepare": None}
    whole = loading.load_for("training", recipe.data, spec, **options).splits["train"]
    rows = {name: row for row, name in enumerate(whole.names())}
    return dataclasses.replace(data, for_teacher=whole.take([rows[name] for name in data.train.names()]))
