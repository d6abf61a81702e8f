"""Hard training: a phase with the usual margins, then one with tighter margins (Rajasegaran et al., 2019)."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import keras

from keras_capsules._utils.types import PathLike
from keras_capsules.data import Data, Split
from keras_capsules.data.dataset import Origin, Splitting
from keras_capsules.data.splits.holdout import NothingToTrainOn, Rules, make_splits
from keras_capsules.inference.scoring import usable
from keras_capsules.models.architectures.table import Architecture
from keras_capsules.models.capsule_model import CapsuleModel
from keras_capsules.seen import SeenInputs
from keras_capsules.spec import HasSpec, spec_of
from keras_capsules.training import plain_fit
from keras_capsules.training.config import effects
from keras_capsules.training.config.plan import resolve
from keras_capsules.training.config.recipe_files import read_settings
from keras_capsules.training.config.settings import Settings, layered
from keras_capsules.training.config.source_models import SourceModels
from keras_capsules.training.fitting import FitOptions, Run, fit
from keras_capsules.training.loop import feed
from keras_capsules.training.loop.devices import Replicas
from keras_capsules.training.runs.run_folder import RunFolder

GROUPS = ("training", "augmentation")
PAPERS = {"epochs": (100, 100), "schedule": "exponential", "monitor": "accuracy"}


def hard_train(
    model: keras.Model,
    x: Any,
    y: Any = None,
    *,
    epochs: int | Sequence[int] | None = None,
    out_dir: PathLike | None = None,
    validation_data: Any = None,
    test_data: Any = None,
    recipe: PathLike | None = None,
    optimizer: Any = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    overwrite: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Run:
    """Trains `model` in two phases, and leaves it with the weights that did best on the validation data.

    The hard phase starts from the best weights of the soft one, with a fresh optimizer. The defaults are the
    papers': 100 and 100 epochs of Adam at 0.001, times 0.96 each epoch. Called again with the same `out_dir`,
    a run resumes, is extended to more epochs, or just returns its result; a setting that is left out keeps its
    stored value. Training inputs that are duplicates of validation or test inputs are left out.

    Args:
        model: A model that outputs class scores. It is compiled here.
        x: Inputs; or, with their labels, a `tf.data.Dataset`, a `PyDataset`, or what `data.load` returned.
            Datasets keep their own order and are not augmented.
        y: Integer, one-hot or multi-hot labels.
        epochs: `(soft, hard)`.
        out_dir: The run's folder. Without one, nothing is written.
        validation_data: `(x, y)` or a dataset. By default a stratified part of `x` is held out; a dataset
            cannot be split, so its last epoch is kept.
        test_data: Scored once, at the end.
        recipe: A recipe's name or file, of which the training and augmentation settings are used.
        optimizer: A Keras optimizer, copied for each phase. It takes the place of `learning_rate`, `schedule`,
            `muon`, `weight_decay` and `weight_averaging`. With `use_ema`, its averages are scored and saved.
        callbacks: Keras callbacks. One that sets the learning rate replaces the schedule.
        overwrite: Replace the run that is in `out_dir`, which stays until the new one is finished.
        verbose: Report progress on standard error.
        **settings: Training and augmentation settings, such as `batch_size`, `schedule` or `rotation`.
            `group_column="none"` lets the validation split divide relatives, such as overlapping windows.
    """
    folder = RunFolder(out_dir, Replicas(model), overwrite)
    stored = {key: value for key, value in folder.settings().items() if key in Settings().part(*GROUPS)}
    layers = [read_settings(recipe), {"epochs": epochs, **settings}]
    given = layered(PAPERS, stored, *layers)
    own = {"group_column"} if settings.get("group_column") == "none" else set()
    if foreign := layered(settings).changed(*(Settings().part("data", "model").keys() - {"keep_copies"} - own)):
        raise ValueError(f"hard_train is given its model and data, so {min(foreign)!r} has no effect. Use train.")
    asked = layered(*layers)
    effects.warn(effects.unused_settings(asked, effects.ignored_by_optimizer(given, optimizer)))
    folder.check(given)

    starts = SourceModels(teacher=None if given.teacher is None else usable(given.teacher))
    origin = Origin(grouping=dict.fromkeys(own, "none"))
    if isinstance(x, Data):
        origin = x.origin
        _adopt(model, x)
        x, validation_data, test_data = x.train, validation_data or x.validation, test_data or x.test
    elif isinstance(model, CapsuleModel):
        plain_fit.adopt_loader(model, x)
    parts = {"train": x if y is None else (x, y), "validation": validation_data, "test": test_data}
    data = _split(parts, model, given, SeenInputs.union([spec_of(model).seen, starts.seen]), folder, origin)
    effects.warn(effects.ignored_by_given_data(given, data.train, validation_data))
    plan = resolve(given, data, folder.replicas.count, spec_of(model), Architecture("", ""))
    effects.warn(effects.unused_settings(asked, effects.ignored_by_loss(plan, plan.loss)))
    return fit(model, data, plan, folder, FitOptions(asked, starts, optimizer, callbacks or (), verbose, GROUPS))


def _split(
    parts: dict[str, Any], model: keras.Model, recipe: Settings, seen: SeenInputs, folder: RunFolder, origin: Origin
) -> feed.TrainingData:
    """Arrays are split as `train` splits them. Datasets stay as they are."""
    spec, size = spec_of(model), recipe.batch_size or feed.STREAM_BATCH_SIZE
    checked = {name: feed.checked(part, model, size, feed.TITLES[name]) for name, part in parts.items()}
    if (train := checked["train"]) is None:
        raise ValueError("There is no training data.")
    streams = {name: part for name, part in checked.items() if isinstance(part, feed.Stream)}
    if isinstance(train, Split):
        arrays: list[Any] = [None if name in streams else part for name, part in checked.items()]
        source = Data(*arrays, None, spec.num_classes, train.input_shape, spec.value_range or (0, 255), origin=origin)  # type: ignore[call-arg,misc]
        fraction = 0 if checked["validation"] is not None else recipe.validation_fraction
        rules = Rules(validation_fraction=fraction, keep_copies=recipe.keep_copies, may_replace_validation=False)
        rules = dataclasses.replace(rules, with_relatives=recipe.group_column is None)
        try:
            source = make_splits(source, rules, seen, folder.splits(recipe))
        except NothingToTrainOn:
            warnings.warn("The validation or test data is the training data, so its score is optimistic.", stacklevel=3)
            source = make_splits(source, dataclasses.replace(rules, keep_copies=True), seen)
        checked, splitting = dict.fromkeys(checked) | source.splits | streams, source.splitting
    else:
        splitting = Splitting([], "", SeenInputs.from_digests(**{name: x.digests for name, x in checked.items() if x}))
    assert splitting is not None
    for text in splitting.conflicts:
        warnings.warn(text, stacklevel=3)
    streamed = SeenInputs.from_digests(**{name: stream.digests for name, stream in streams.items()})
    splitting = dataclasses.replace(splitting, seen=SeenInputs.union([splitting.seen, streamed]))
    sizes = ", ".join(f"{len(part):,} {name}" for name, part in checked.items() if isinstance(part, Split))
    shape = "x".join(map(str, (train if isinstance(train, Split) else train.first).input_shape))
    description = f"{sizes or 'a stream'}; {shape}, {spec.num_classes} classes"
    return feed.TrainingData(*checked.values(), splitting, description)  # type: ignore[arg-type,call-arg,misc]


def _adopt(model: keras.Model, data: Data) -> None:
    if isinstance(model, HasSpec):
        if data.class_names and model.class_names not in (None, data.class_names):
            raise ValueError("The data numbers its classes unlike the model. Read it with data.load(source, model).")
        model.class_names = data.class_names or model.class_names
        model.preparation.update(data.preparation)
