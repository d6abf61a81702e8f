"""A whole job from its settings: read the data, build the model, train it."""

import dataclasses
import inspect
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image

from keras_capsules import models
from keras_capsules._utils import outputs
from keras_capsules._utils.log import note
from keras_capsules._utils.types import PathLike
from keras_capsules.data import Data, protocols, survey
from keras_capsules.data.splits import hold_out, spread
from keras_capsules.inference import calibration, scoring
from keras_capsules.models.backbones import named_backbone
from keras_capsules.models.copying import copy_model, save_model
from keras_capsules.models.pretrained import resolve
from keras_capsules.models.table import ARCHITECTURES
from keras_capsules.preprocessing.preprocessor import SIZE_FOR_ANY, Preprocessor
from keras_capsules.routing import Algorithm, table
from keras_capsules.training import callbacks as epoch_end
from keras_capsules.training import effects, identity, migrations, objective, suggestions
from keras_capsules.training.devices import Replicas
from keras_capsules.training.recipe_files import read_settings
from keras_capsules.training.run_folder import RunFolder
from keras_capsules.training.settings import INHERITED, Recipe
from keras_capsules.training.trainer import Run, Trainer, reported, with_defaults

GROUPS = ("data", "model", "training", "augmentation")
TEST_FRACTION = 0.2  # for a comparison or a protocol, if the data has no test split
Builder = Callable[[tuple[int, ...], int], keras.Model]


def train(
    recipe: PathLike | None = None,
    *,
    out_dir: PathLike | None = None,
    optimizer: Any = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    overwrite: bool = False,
    show_input: PathLike | None = None,
    verbose: bool = True,
    **settings: Any,
) -> Run:
    """Does what `keras-capsules train` does. Without arguments it trains on the sample in the package.

    Args:
        recipe: A recipe's name or file.
        out_dir, optimizer, callbacks, overwrite, verbose: As in `hard_train`.
        show_input: A folder in which to save `inputs.png`, some training images as the model sees them.
        **settings: Any settings, such as `data`, `model`, `width` or `epochs`. They override the recipe.
    """
    plan = Recipe().updated(**read_settings(recipe)).updated(**settings)
    if plan.from_model is not None and (
        fixed := [key for key in plan.changed(*INHERITED) if settings.get(key) is not None]
    ):
        raise ValueError(f"A fine-tuned model keeps its architecture and size, so {fixed[0]} cannot be set.")
    effects.warn(effects.of_model(plan) | ({} if optimizer is None else effects.of_optimizer(plan, Recipe())))
    start = None if plan.from_model is None else _starting_model(plan)
    data = read_data(plan, start)
    if show_input is not None:
        _show(data, Path(show_input))
    elif overwrite and out_dir is not None:  # it would show the run that is being replaced
        Path(out_dir, "inputs.png").expanduser().unlink(missing_ok=True)
    job = Job(plan, data, start, optimizer=optimizer, callbacks=callbacks, verbose=verbose)
    job.suggests = start is None and plan.backbone is None
    effects.warn(effects.of_loss(job.plan))
    return job.run(out_dir, overwrite)


def _starting_model(plan: Recipe) -> keras.Model:
    model = resolve(plan.from_model)
    scoring.check_model(model, plan.from_model)
    model = copy_model(model)  # the caller's own model keeps its preparation
    if not isinstance(model, models.CapsuleModel):
        raise ValueError(f"Only a CapsuleModel can be fine-tuned. Give {plan.from_model} as the backbone instead.")
    if not plan.keep_preparation:
        model.preparation.clear()
    elif "ink" in model.preparation:
        note("Image files are cropped to their subject, as for that model. --no-keep-preparation turns this off.")
    return model


def read_data(plan: Recipe, start: keras.Model | None = None, test_by_default: float = 0.0) -> Data:
    """The recipe's data, with the splits that it asks for."""
    options = plan.part("data")
    source, test_fraction = options.pop("data"), options.pop("test_fraction") or test_by_default
    protocol = protocols.Protocol(options.pop("protocol"), options.pop("shots"), start)
    test_fraction = test_fraction or TEST_FRACTION * (plan.protocol != "none")
    if plan.backbone and plan.image_size is None:
        options["image_size"] = SIZE_FOR_ANY
    data = source if isinstance(source, Data) else protocol.load(source, _new_classes=True, **options)
    effects.warn(effects.of_source(plan, data))
    if data.train is None:
        raise ValueError(f"{source} has no training split.")
    if data.num_classes < 2:
        raise ValueError(f"Training needs at least two classes, but the data has only {data.class_names or [0]}.")
    train, test = (data.train, data.test) if data.test else hold_out(data.train, test_fraction)
    fraction = 0 if plan.protocol == "few_shot" else plan.validation_fraction
    train, validation = (train, data.validation) if data.validation else hold_out(train, fraction)
    data = protocol.select(dataclasses.replace(data, train=train, validation=validation, test=test))
    for text in survey.cautions(data, balanced=plan.class_weight != "none"):
        warnings.warn(text, stacklevel=3)
    return protocol.derive(data)


def _show(data: Data, folder: Path) -> None:
    preprocessor = Preprocessor(data.input_shape, data.value_range)
    preprocessor.check_takes_pictures()
    assert data.train is not None
    pictures = preprocessor.picture(data.train.inputs(np.resize(spread(data.train.labels, 64), 64)))
    framed = np.pad(pictures, ((0, 0), (1, 1), (1, 1), (0, 0)), constant_values=128)
    sheet = np.concatenate([np.concatenate(row, axis=1) for row in np.split(framed, 8)])
    folder.mkdir(parents=True, exist_ok=True)
    Image.fromarray(sheet.squeeze()).save(folder / "inputs.png")


@dataclasses.dataclass
class Job:
    """A recipe with its data, and the model to start from or the user's function that builds one."""

    plan: Recipe
    data: Data
    start: keras.Model | None = None
    builder: Builder | None = None
    optimizer: Any = None
    callbacks: Sequence[keras.callbacks.Callback] = ()
    verbose: bool = True
    suggests: bool = False  # names a pretrained model if data is scarce

    def __post_init__(self) -> None:
        self.plan = self.plan.updated(loss=self.plan.loss or self._default_loss(), **self._default_choices())
        if self.plan.protocol == "rotation" and not self.plan.rotation:
            self.plan = self.plan.updated(rotation=protocols.TRAINING_TURN)

    def run(self, out_dir: PathLike | None, overwrite: bool) -> Run:
        if self.plan.reconstruction_weight is None and not overwrite:
            stored = RunFolder(out_dir, Replicas()).record().get("identity", {})
            self.plan = self.plan.updated(**migrations.implied(stored))
        if self.plan.ensemble == 1:
            return self._member(self.plan, out_dir, overwrite)
        return self._ensemble(out_dir, overwrite)

    def _default_choices(self) -> dict[str, Any]:
        """The architecture's own routing and squash, where none is set."""
        if self.start is not None or self.builder is not None:
            return {}
        builder = getattr(models, "from_backbone" if self.plan.backbone else ARCHITECTURES[self.plan.model].builder)
        own = inspect.signature(builder).parameters
        return {k: own[k].default for k in ("routing", "squash") if k in own and getattr(self.plan, k) is None}

    def _default_loss(self) -> str:
        """The architecture's, unless that is a softmax over inputs that have several labels."""
        if self.start is not None:  # the name of a pretrained model starts with its architecture's
            name = next((key for key in ARCHITECTURES if f"{self.start.name}_".startswith(f"{key}_")), "dl_capsnet")
        row = ARCHITECTURES[self.plan.model if self.start is None else name]
        return "margin" if self._has_several_labels and not row.takes_multi_label else row.loss

    @property
    def _has_several_labels(self) -> bool:
        return self._splits["train"].labels.ndim == 2

    @property
    def _splits(self) -> dict[str, Any]:
        return {name: getattr(self.data, name) for name in ("train", "validation", "test")}

    def _member(self, plan: Recipe, out_dir: PathLike | None, overwrite: bool) -> Run:
        keras.utils.set_random_seed(plan.seed)
        model = self._build()
        getattr(model, "preparation", {}).update(self.data.preparation)
        trainer = Trainer(model, self._splits, plan, out_dir, self.optimizer, self.callbacks, self.verbose, GROUPS)
        trainer.about_data = survey.short_form(self.data)
        trainer.suggestion = suggestions.starting_model(self.data) if self.suggests and self.verbose else None
        if self.builder is not None:
            trainer.more_identity = {"builder": identity.of_graph(model)}
        return trainer.run(overwrite)

    def _build(self) -> keras.Model:
        plan, data = self.plan, self.data
        if self.builder is not None:
            model = self.builder(data.input_shape, data.num_classes)
            if hasattr(model, "class_names"):
                model.class_names = data.class_names
            return model
        if self.start is not None:
            return models.with_classes(self.start, data.class_names or data.num_classes, plan.freeze)

        row = ARCHITECTURES[plan.model]
        options = {key: getattr(plan, key) for key in row.settings if getattr(plan, key) is not None}
        options |= {"multi_label": self._has_several_labels} if row.takes_multi_label else {}
        if isinstance(options.get("routing"), Algorithm):  # every seed starts afresh, and the user's object stays as is
            options["routing"] = table.copy(plan.routing)
        card: dict[str, Any] = {"value_range": data.value_range, "class_names": data.class_names}
        if plan.backbone:
            backbone = named_backbone(plan.backbone, data.input_shape, data.value_range)
            backbone.layers[-1].trainable = not plan.freeze
            head = {key: value for key, value in options.items() if key in effects.BACKBONE_SETTINGS}
            return models.from_backbone(backbone, data.num_classes, **head, **card)
        return getattr(models, row.builder)(data.input_shape, data.num_classes, **options, **card)

    def _ensemble(self, out_dir: PathLike | None, overwrite: bool) -> Run:
        """Each member is a run of its own, in a subfolder. More members extend an ensemble."""
        replicas = Replicas()
        folder = RunFolder(out_dir, replicas)
        plan = with_defaults(self.plan, len(self._splits["train"]), replicas.count)
        shared = identity.of_settings(plan, GROUPS, self._splits) | {
            "ensemble": "several",
            "from_model": None,
            "teacher": None,
        }
        with folder.locked():
            folder.claim(shared, overwrite, self._splits)
            if folder.path and (folder.path / f"member-{plan.ensemble + 1}").exists():
                folder.refuse(f"more than {plan.ensemble} members")
            runs = []
            for index in range(plan.ensemble):
                if self.verbose and replicas.writes:
                    note(f"Member {index + 1} of {plan.ensemble}")
                place = None if out_dir is None else Path(out_dir) / f"member-{index + 1}"
                runs.append(self._member(plan.updated(seed=plan.seed + index, ensemble=1), place, False))
            folder.describe(plan.part(*GROUPS), self._splits)

            model = replicas.alone(models.Ensemble, [run.model for run in runs], plan.ensemble_softmax)
            metrics = {key: sum(run.metrics[key] for run in runs) for key in ("parameters", "seconds")}
            on_lengths = folder.ways["scales_lengths"] and not plan.ensemble_softmax
            loss = objective.loss_for(model, plan, "soft", self._has_several_labels, on_lengths)
            for split, prefix in ((self.data.validation, "val"), (self.data.test, "test")):
                if split:
                    metrics |= reported(prefix, replicas.alone(epoch_end.score, model, split, loss))
            model.calibration = replicas.alone(calibration.on_split, model, self.data.validation)
            metrics["members"] = [run.metrics for run in runs]
            if folder.path:
                save_model(model, folder.path / "model.keras")
                outputs.write_json(folder.path / "metrics.json", metrics)
        history = [{"member": number} | row for number, run in enumerate(runs, 1) for row in run.history]
        return Run(model, metrics, history, folder.path)
