"""From the entries of a comparison to each one's plan and data. Nothing is written here."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_capsules.data import Data
from keras_capsules.data.overview import Overview
from keras_capsules.data.splits.folds import folds_of
from keras_capsules.models.table import HEAD, ROCKET, ROWS, Architecture
from keras_capsules.seen import SeenInputs
from keras_capsules.spec import spec_of
from keras_capsules.training import auto, effects, jobs, probe, reading
from keras_capsules.training.building import build
from keras_capsules.training.devices import Replicas
from keras_capsules.training.entries import OF_PROBE, SHARED, SIZING, Entry
from keras_capsules.training.feed import TrainingData
from keras_capsules.training.plan import resolve
from keras_capsules.training.run_folder import RunFolder
from keras_capsules.training.settings import AUTO, Recipe, layered
from keras_capsules.training.starts import Starts

Settings = Mapping[str, Any]
_UNNAMED = "dl_capsnet"  # the model of an entry that names none
# What all networks that train from scratch have in common, with its defaults.
REGULARIZATION = Recipe().part("augmentation") | {"weight_decay": Recipe.weight_decay}


@dataclasses.dataclass(frozen=True)
class Folders:
    """Where a comparison's runs are: in `TITLE/seed-0`, or with folds in `TITLE/fold-1-of-5/seed-0`."""

    root: Path
    folds: int | None
    replicas: Replicas
    overwrite: bool

    def of_fold(self, name: str, fold: int) -> Path:
        return self.root / name / (f"fold-{fold + 1}-of-{self.folds}" if self.folds else "")

    def of_run(self, entry: Entry, fold: int, seed: int) -> RunFolder:
        return RunFolder(self.of_fold(entry.folder, fold) / f"seed-{seed}", self.replicas, self.overwrite)

    def _started(self, pattern: Path) -> list[RunFolder]:
        paths = sorted(self.root.glob(str(pattern / "seed-*" / "run.json")))
        return list(filter(RunFolder.settings, (RunFolder(x.parent, self.replicas, self.overwrite) for x in paths)))

    def started(self, name: str = "*", fold: int = 0) -> list[RunFolder]:
        """The runs of that fold that are to go on."""
        return self._started(self.of_fold(name, fold).relative_to(self.root))

    def stored_settings(self) -> list[dict[str, Any]]:
        """Of the runs that are there, first those with these folds."""
        runs = self.started() or self._started(Path("*")) or self._started(Path("*/fold-1-of-*"))
        return [run.settings() for run in runs]

    def stored_folds(self) -> int | None:
        """The number of folds of the runs that are there, if they agree."""
        names = (re.fullmatch(r"fold-1-of-(\d+)", x.path.parent.name) for x in self._started(Path("*/*")) if x.path)
        counts = {int(name[1]) for name in names if name}
        return counts.pop() if len(counts) == 1 and not self._started(Path("*")) else None


@dataclasses.dataclass(frozen=True)
class Contender:
    """An entry that is ready to train.

    Attributes:
        plan: For all its folds and, but for the seed, all its seeds.
        asked: The settings that the user gave for it this time.
        reason: Why `auto` chose what it did.
        folds: Its data for each fold, or for the one split.
    """

    entry: Entry
    plan: Recipe
    asked: Recipe
    starts: Starts = Starts()
    reason: str = ""
    folds: Sequence[TrainingData] = ()

    @property
    def is_plain(self) -> bool:
        """Whether it has no pretrained part, and so no needs of its own for the images' size."""
        return self.plan.backbone is None and self.plan.from_model is None

    def build(self, fold: int, plan: Recipe) -> keras.Model:
        source = self.folds[fold].source
        assert source is not None
        return build(plan, source, self.starts.model, self.entry.builder)


def _given_to(entry: Entry, entries: Sequence[Entry], given: Settings) -> dict[str, Any]:
    """The settings for all that apply to this entry, and its own."""
    skipped = set() if entry.takes_shared_start else {"from_model"}
    if not entry.takes_shared_backbone and any(other.takes_shared_backbone for other in entries):
        skipped |= {"backbone", "backbone_revision", "train_blocks"}
    pretrained = ((given.keys() - skipped) | entry.settings.keys()) & {"backbone", "from_model"}
    if len(entries) > 1 and "from_model" in pretrained:
        skipped.add("image_size")
    if not pretrained and any({*given, *other.settings} & {"backbone", "from_model"} for other in entries):
        skipped.add("freeze")
    settings = {key: value for key, value in given.items() if key not in skipped} | dict(entry.settings)
    if entry.is_probe:
        return {key: value for key, value in settings.items() if key in (*SHARED, *OF_PROBE)}
    if entry.builder is not None and settings.get("model") == AUTO:
        del settings["model"]
    return settings if "from_model" in pretrained else {"model": _UNNAMED} | settings


def _class_weight(recipe: Recipe, given: Settings, glance: Callable[[], Overview]) -> Any:
    """For an entry that `auto` does not choose for."""
    choice = auto.choose(Recipe(model=_UNNAMED, shots=recipe.shots), given.keys(), glance, None)
    return choice.settings.get("class_weight")


def _is_from_scratch(settings: Settings) -> bool:
    return not (settings.get("backbone") or settings.get("from_model") or settings.get("model") == ROCKET)


def _network(
    entry: Entry, given: Settings, of_data: Settings, stored: Settings, glance: Callable[[], Overview]
) -> Contender:
    recipe = layered(stored, of_data, given)
    starts, reason = Starts.of(recipe), ""
    if entry.builder is None:
        recipe, starts, reason = jobs.with_choices(stored, given, glance, starts, of_data)
    elif not stored:
        recipe = recipe.updated(class_weight=_class_weight(recipe, given, glance))
    return Contender(entry, recipe, layered(given), starts, reason)


def _for_all_from_scratch(
    recipe: Recipe, earlier: Sequence[Settings], glance: Callable[[], Overview]
) -> dict[str, Any]:
    """What `auto` gives a network from scratch, or what those have had that are in the comparison already."""
    chosen = next(filter(_is_from_scratch, earlier), None) or auto.from_scratch(recipe, glance())
    return {name: chosen.get(name, default) for name, default in REGULARIZATION.items()}


def _warn_of_ignored(contenders: Sequence[Contender], shared: Recipe) -> None:
    """A setting for all models need only affect one of them."""
    ignored = []
    for contender in contenders:
        entry, plan = contender.entry, contender.plan
        if entry.is_probe:
            unused = vars(shared).keys() - {*SHARED, *OF_PROBE, "model", "seed", "from_model"}
            ignored.append(dict.fromkeys(shared.changed(*sorted(unused)), "the probe is a logistic regression"))
        else:
            reasons = effects.of_model(plan, entry.builder is not None) | effects.of_loss(plan, plan.loss)
            ignored.append(effects.given_in(contender.asked, reasons))
    everywhere = set.intersection(*map(set, ignored))
    for contender, reasons in zip(contenders, ignored):
        effects.warn({key: why for key, why in reasons.items() if key in everywhere or key in contender.entry.settings})


def _chosen(entries: Sequence[Entry], given: Settings, folders: Folders) -> list[Contender]:
    """With the choices of `auto`. A model that joins a comparison gets the data and the splits of the others."""
    earlier = folders.stored_settings()
    of_data = {key: value for settings in earlier[:1] for key, value in settings.items() if key in SHARED}
    of_data |= {"test_fraction": 0.0} if folders.folds else {}

    @functools.cache
    def glance() -> Overview:
        recipe = layered(of_data, given)
        with reading.opened(recipe, None) as source:
            return dataclasses.replace(jobs.overview_of(source, recipe), has_test=True)

    networks, settings = {}, {entry.title: _given_to(entry, entries, given) for entry in entries}
    for entry in (entry for entry in entries if not entry.is_probe):
        stored = next((run.settings() for run in folders.started(entry.folder)), {})
        contender = _network(entry, own := settings[entry.title], of_data, stored, glance)
        if not stored and _is_from_scratch(vars(contender.plan)):
            shared = _for_all_from_scratch(contender.plan, earlier, glance)
            plan = contender.plan.updated(**{name: value for name, value in shared.items() if name not in own})
            contender = dataclasses.replace(contender, plan=plan)
        networks[entry.title] = contender
    plans = [contender.plan for contender in networks.values()]
    if plans:  # `auto` may do without a validation split
        of_data["validation_fraction"] = min(plan.validation_fraction for plan in plans)
    of_plain = next((run for run in earlier if not run.keys() & {"backbone", "from_model"}), {})
    sizing = {key: of_plain.get(key) for key in SIZING if not any(key in entry.settings for entry in entries)}

    contenders = []
    for entry in entries:
        contender = networks.get(entry.title) or _probe(entry, settings[entry.title], of_data, plans, glance)
        changes: dict[str, Any] = {"validation_fraction": layered(of_data, given).validation_fraction}
        if contender.is_plain and (entry.is_probe or not folders.started(entry.folder)):
            changes |= {key: value for key, value in sizing.items() if key not in settings[entry.title]}
        contenders.append(dataclasses.replace(contender, plan=contender.plan.updated(**changes)))
    return contenders


def _probe(
    entry: Entry, given: Settings, of_data: Settings, plans: Sequence[Recipe], glance: Callable[[], Overview]
) -> Contender:
    recipe = layered(of_data, given)
    recipe = recipe.updated(class_weight=_class_weight(recipe, given, glance))
    recipe = probe.recipe_for(recipe, [plan for plan in plans if plan.model == HEAD], glance)
    return Contender(entry, recipe, layered(given))


def _read(recipe: Recipe, start: keras.Model | None, seen: SeenInputs, folders: Folders) -> tuple[Data, list[Any]]:
    """The source, and its data for each fold."""
    # Folds take in the source's validation split, which so does not make `validation_fraction` idle.
    loading = recipe.updated(validation_fraction=Recipe.validation_fraction if folders.folds else None)
    source, settings = reading.load(loading, start)
    folds = []
    stored = [next((run.splits(recipe) for run in folders.started(fold=n)), []) for n in range(folders.folds or 1)]
    for part, rows in zip(
        folds_of(source, folders.folds, recipe.keep_copies, stored) if folders.folds else [source], stored
    ):
        folds.append(reading.split(part, recipe, start, seen, rows, needs_test=True, settings=settings))
        if folds[-1].test is None:
            cause = (
                "a starting model or teacher has trained on them" if seen else "the data has too few to hold some out"
            )
            raise ValueError(f"A comparison needs test inputs, and {cause}.")
    return source, folds


def _plan(contender: Contender, replicas: Replicas) -> Recipe:
    """The first fold sets the budget for all."""
    recipe, data, start = contender.plan, contender.folds[0], contender.starts.model
    if contender.entry.is_probe:
        return dataclasses.replace(recipe, **data.settings)
    if contender.entry.builder is not None:
        if recipe.muon is None:  # a user's baseline gets the optimizer that our models get
            recipe = recipe.updated(muon=True)
        return resolve(recipe, data, replicas.count, spec_of(contender.build(0, recipe)), Architecture("", ""))
    return resolve(recipe, data, replicas.count, start and spec_of(start))


def _tested(folds: Sequence[TrainingData]) -> list[list[str]]:
    return [list(data.source.splits["test"].names()) for data in folds if data.source]


def prepared(entries: Sequence[Entry], given: Settings, folders: Folders) -> tuple[Data, list[Contender]]:
    """The source, and the contenders. It is read once for each size and preparation that they need."""
    contenders, ready = _chosen(entries, given, folders), []
    seen = SeenInputs.union(contender.starts.seen for contender in contenders)
    plain = (contender.plan.model for contender in contenders if contender.is_plain)
    padding = next((model for model in plain if ROWS[model].prepare != "stretch"), None)
    readings: dict[Any, tuple[Data, list[TrainingData]]] = {}
    for contender in contenders:
        recipe, start = contender.plan.updated(model=padding if contender.is_plain else None), contender.starts.model
        key = (recipe.image_size, recipe.prepare, contender.is_plain and (padding or not recipe.image_size), id(start))
        if key not in readings:
            readings[key] = _read(recipe, start, seen, folders)
        contender = dataclasses.replace(contender, folds=readings[key][1])
        ready.append(dataclasses.replace(contender, plan=_plan(contender, folders.replicas)))
        if _tested(contender.folds) != _tested(ready[0].folds):
            raise ValueError(
                f"{contender.entry.title} would be tested on other inputs than {entries[0].title}. Use a new folder."
            )
    _warn_of_ignored(ready, layered(given))
    return next(iter(readings.values()))[0], ready
