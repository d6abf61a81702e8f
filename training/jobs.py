"""A whole job from its settings: read the data, resolve the plan, build the model, fit it."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_capsules._utils import outputs
from keras_capsules._utils.types import PathLike
from keras_capsules.data import Data, loading, overview
from keras_capsules.data.loading import OpenSource
from keras_capsules.inference.scoring import presence
from keras_capsules.layers.log_mel import RATE
from keras_capsules.preprocessing.preprocessor import Preprocessor
from keras_capsules.spec import spec_of
from keras_capsules.training import ensembles
from keras_capsules.training.building import build
from keras_capsules.training.config import auto, effects
from keras_capsules.training.config.plan import Plan, resolve
from keras_capsules.training.config.recipe_files import read_settings
from keras_capsules.training.config.settings import AUTO, INHERITED, Settings, layered
from keras_capsules.training.config.source_models import SourceModels
from keras_capsules.training.fitting import FitOptions, Run
from keras_capsules.training.loop.devices import Replicas, using
from keras_capsules.training.reading import opened, read, reading_options, with_teachers_inputs
from keras_capsules.training.runs import previews
from keras_capsules.training.runs.run_folder import INPUTS, RunFolder


def overview_of(source: OpenSource | None, recipe: Settings) -> overview.Overview:
    """Of the recipe's data, which is either open or loaded."""
    if source is not None:
        return source.overview()
    data: Data = recipe.data  # it has been decoded for a model of its own size
    counts = presence(next(iter(data.splits.values())).labels, data.num_classes).sum(axis=0)
    shape = None if Preprocessor(data.input_shape).takes_images else data.input_shape
    return overview.Overview(counts, input_shape=shape, kind=data.kind, has_test=bool(data.test or data.validation))


def with_choices(
    stored: Mapping[str, Any],
    given: Mapping[str, Any],
    data_summary: Callable[[], overview.Overview],
    starts: SourceModels,
    of_data: Mapping[str, Any] | None = None,
    objects: Collection[str] = (),
) -> tuple[Settings, SourceModels, str]:
    """The recipe with what `auto` chooses, the models to start from, and the reason. A `stored` run has chosen.

    `objects` names what was given beside the settings: an optimizer, or callbacks.
    """
    layers = [stored, of_data or {}, given]
    recipe, choice = layered(*layers), auto.Choice({"model": stored.get("model")})
    if not stored:
        choice = auto.choose(recipe, {*given, *objects}, data_summary, starts.model)
    recipe = layered(choice.settings, *layers, {"model": choice.settings.get("model")} if recipe.model == AUTO else {})
    recipe = auto.with_revision(recipe)
    return recipe, SourceModels.load(recipe) if starts.model is None and recipe.from_model else starts, choice.reason


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that are given in any of the layers, of which the later go first."""
    return {name: value for layer in layers for name, value in layer.items() if value is not None}


def data_for(settings: Mapping[str, Any]) -> Data:
    """The source as `train` would decode it with these settings. Nothing is downloaded."""
    given = layered(settings)
    with opened(given, None) as source:
        assert source is not None
        chosen = layered(auto.choose(given, settings.keys(), source.overview, None).settings, settings)
        start = SourceModels.load(chosen).model
        return loading.load_for("training", source, start, **reading_options(chosen, start is None, source))


def _budget(plan: Plan, data: Data) -> str:
    size = "x".join(map(str, plan.resize_to or data.input_shape[:-1]))
    if data.kind.layout == "signal":
        size = f"{data.input_shape[0] / RATE:.3g} seconds" if data.input_kind == "audio" else f"{size} steps"
    if plan.is_solved:
        return f"{size}, solved in closed form"
    return f"{size}, {sum(plan.epochs)} epochs, augmentation: {', '.join(plan.augmentations) or 'none'}"


def train(
    recipe: PathLike | None = None,
    *,
    out_dir: PathLike | None = None,
    optimizer: Any = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    overwrite: bool = False,
    show_input: PathLike | None = None,
    verbose: bool = True,
    devices: str = "one",
    distributed: bool = False,
    **settings: Any,
) -> Run:
    """Does what `keras-capsules train` does. Without arguments it trains on the sample in the package.

    Args:
        recipe: A recipe's name or file.
        out_dir, optimizer, callbacks, overwrite, verbose: As in `hard_train`.
        show_input: A folder in which to save `inputs.png`, some training images as the model sees them.
        devices: `"all"` trains on all GPUs of this machine.
        distributed: Join a Slurm or Open MPI job, and train on all its devices. It needs the JAX backend.
        **settings: Any settings, such as `data`, `model`, `width` or `epochs`. They override the recipe, which
            overrides what a run in `out_dir` has stored.
    """
    with using(devices, distributed):
        folder = RunFolder(out_dir, Replicas(), overwrite)
        stored, in_recipe = folder.settings(), read_settings(recipe)
        given, asked = layered(stored, in_recipe, settings), layered(in_recipe, settings)
        if given.from_model is not None and (fixed := layered(settings).changed(*INHERITED)):
            raise ValueError(f"A fine-tuned model keeps its architecture and size, so {fixed[0]} cannot be set.")
        folder.check(given)
        preview = None if show_input is None else Path(show_input).expanduser() / INPUTS
        outputs.check(*filter(None, [preview]))

        starts = SourceModels.load(given)
        with opened(given, starts.model, folder.preprocessing()) as found:
            data_summary = functools.partial(overview_of, found, given)
            objects = [name for name, value in (("optimizer", optimizer), ("callbacks", callbacks)) if value]
            given, starts, reason = with_choices(
                stored, merged(in_recipe, settings), data_summary, starts, None, objects
            )
            effects.warn(
                effects.unused_settings(
                    asked, effects.ignored_by_model(given) | effects.ignored_by_optimizer(given, optimizer)
                )
            )
            data = read(given, starts.model, starts.seen, folder.splits(given), found=found)
        data = with_teachers_inputs(data, given, starts.teacher)
        plan = resolve(given, data, folder.replicas.count, starts.model and spec_of(starts.model))
        effects.warn(effects.unused_settings(asked, effects.ignored_by_loss(plan, plan.loss)))
        source = data.source
        assert source is not None
        in_run = bool(preview and folder.path and preview.parent.resolve() == folder.path.resolve())
        if preview and not in_run and folder.replicas.writes:
            previews.write(source, preview)
        advice = reason and f"Chosen for this data: {reason}; {_budget(plan, source)}."
        options = FitOptions(
            asked,
            starts,
            optimizer,
            callbacks or (),
            verbose,
            shows_inputs=in_run,
            advice=advice,
            cache=folder.path,
            cross_validates=plan.ensemble == 1,
        )
        return ensembles.fit(lambda member: build(member, source, starts.model), data, plan, folder, options)
