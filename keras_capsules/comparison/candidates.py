"""From the entries of a comparison to each one's plan and data. Nothing is written here."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_capsules.comparison import probe
from keras_capsules.comparison.entries import OF_PROBE, SHARED, SIZING, Entry
from keras_capsules.data import Data
from keras_capsules.data.overview import Overview
from keras_capsules.data.splits.folds import folds_of
from keras_capsules.models.architectures.table import HEAD, ROCKET, ROWS, Architecture
from keras_capsules.seen import SeenInputs
from keras_capsules.spec import spec_of
from keras_capsules.training import jobs, reading
from keras_capsules.training.building import build
from keras_capsules.training.config import auto, effects
from keras_capsules.training.config.plan import Plan, resolve
from keras_capsules.training.config.settings import AUTO, Settings, layered
from keras_capsules.training.config.source_models import SourceModels
from keras_capsules.training.loop.devices import Replicas
from keras_capsules.training.loop.feed import TrainingData
from keras_capsules.training.runs.run_folder import RunFolder

Values = Mapping[str, Any]  # of some settings, by their names
_UNNAMED = "dl_capsnet"  # the model of an entry that names none
# What all networks that train from scratch have in common, with its defaults.
REGULARIZATION = Settings().part("augmentation") | {"weight_decay": Settings.weight_decay}


@dataclasses.dataclass(frozen=True)
class Folders:
    """Where a comparison's runs are: in `TITLE/seed-0`, or with folds in `TITLE/fold-1-of-5/seed-0`."""

    root: Path
    folds: int | None
    replicas: Replicas
    overwrite: bool

    def fold_folder(self, name: str, fold: int) -> Path:
        return self.root / name / (f"fold-{fold + 1}-of-{self.folds}" if self.folds else "")

    def run_folder(self, entry: Entry, fold: int, seed: int) -> RunFolder:
        return RunFolder(self.fold_folder(entry.folder, fold) / f"seed-{seed}", self.replicas, self.overwrite)

    def _started(self, pattern: Path) -> list[RunFolder]:
        paths = sorted(self.root.glob(str(pattern / "seed-*" / "run.json")))
        return list(filter(RunFolder.settings, (RunFolder(x.parent, self.replicas, self.overwrite) for x in paths)))

    def started(self, name: str = "*", fold: int = 0) -> list[RunFolder]:
        """The runs of that fold that are to go on."""
        return self._started(self.fold_folder(name, fold).relative_to(self.root))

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
class _Draft:
    """An entry with the choices of `auto`, before its data is read."""

    entry: Entry
    settings: Settings
    asked: Settings
    starts: SourceModels = SourceModels()
    reason: str = ""

    @property
    def is_plain(self) -> bool:
        """Whether it has no pretrained part, and so no needs of its own for the images' size."""
        return self.settings.backbone is None and self.settings.from_model is None

    def updated(self, **settings: Any) -> "_Draft":
        return dataclasses.replace(self, settings=self.settings.updated(**settings))


@dataclasses.dataclass(frozen=True)
class Candidate:
    """An entry that is ready to train.

    Attributes:
        plan: For all its folds and, but for the seed, all its seeds.
        asked: The settings that the user gave for it this time.
        reason: Why `auto` chose what it did.
        folds: Its data for each fold, or for the one split.
    """

    entry: Entry
    plan: Plan
    asked: Settings
    starts: SourceModels
    reason: str
    folds: Sequence[TrainingData]

    def build(self, fold: int, plan: Plan) -> keras.Model:
        source = self.folds[fold].source
        assert source is not None
        return build(plan, source, self.starts.model, self.entry.builder)


def _given_to(entry: Entry, entries: Sequence[Entry], given: Values) -> dict[str, Any]:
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


def _class_weight(recipe: Settings, given: Values, data_summary: Callable[[], Overview]) -> Any:
    """For an entry that `auto` does not choose for."""
    choice = auto.choose(Settings(model=_UNNAMED, shots=recipe.shots), given.keys(), data_summary, None)
    return choice.settings.get("class_weight")


def _is_from_scratch(settings: Values) -> bool:
    return not (settings.get("backbone") or settings.get("from_model") or settings.get("model") == ROCKET)


def _network(
    entry: Entry, given: Values, of_data: Values, stored: Values, data_summary: Callable[[], Overview]
) -> _Draft:
    recipe = layered(stored, of_data, given)
    starts, reason = SourceModels.load(recipe), ""
    if entry.builder is None:
        recipe, starts, reason = jobs.with_choices(stored, given, data_summary, starts, of_data)
    elif not stored:
        recipe = recipe.updated(class_weight=_class_weight(recipe, given, data_summary))
    return _Draft(entry, recipe, layered(given), starts, reason)


def _for_all_from_scratch(
    recipe: Settings, earlier: Sequence[Values], data_summary: Callable[[], Overview]
) -> dict[str, Any]:
    """What `auto` gives a network from scratch, or what those have had that are in the comparison already."""
    chosen = next(filter(_is_from_scratch, earlier), None) or auto.from_scratch(recipe, data_summary())
    return {name: chosen.get(name, default) for name, default in REGULARIZATION.items()}


def _warn_of_ignored(candidates: Sequence[Candidate], shared: Settings) -> None:
    """A setting for all models need only affect one of them."""
    ignored = []
    for candidate in candidates:
        entry, plan = candidate.entry, candidate.plan
        if entry.is_probe:
            unused = vars(shared).keys() - {*SHARED, *OF_PROBE, "model", "seed", "from_model"}
            ignored.append(dict.fromkeys(shared.changed(*sorted(unused)), "the probe is a logistic regression"))
        else:
            reasons = effects.ignored_by_model(plan, entry.builder is not None) | effects.ignored_by_loss(
                plan, plan.loss
            )
            ignored.append(effects.unused_settings(candidate.asked, reasons))
    everywhere = set.intersection(*map(set, ignored))
    for candidate, reasons in zip(candidates, ignored):
        effects.warn({key: why for key, why in reasons.items() if key in everywhere or key in candidate.entry.settings})


def _chosen(entries: Sequence[Entry], given: Values, folders: Folders) -> list[_Draft]:
    """With the choices of `auto`. A model that joins a comparison gets the data and the splits of the others."""
    earlier = folders.stored_settings()
    of_data = {key: value for settings in earlier[:1] for key, value in settings.items() if key in SHARED}
    of_data |= {"test_fraction": 0.0} if folders.folds else {}

    @functools.cache
    def data_summary() -> Overview:
        recipe = layered(of_data, given)
        with reading.opened(recipe, None) as source:
            return dataclasses.replace(jobs.overview_of(source, recipe), has_test=True)

    networks, settings = {}, {entry.title: _given_to(entry, entries, given) for entry in entries}
    for entry in (entry for entry in entries if not entry.is_probe):
        stored = next((run.settings() for run in folders.started(entry.folder)), {})
        draft = _network(entry, own := settings[entry.title], of_data, stored, data_summary)
        if not stored and _is_from_scratch(vars(draft.settings)):
            shared = _for_all_from_scratch(draft.settings, earlier, data_summary)
            draft = draft.updated(**{name: value for name, value in shared.items() if name not in own})
        networks[entry.title] = draft
    plans = [draft.settings for draft in networks.values()]
    if plans:  # `auto` may do without a validation split
        of_data["validation_fraction"] = min(plan.validation_fraction for plan in plans)
    of_plain = next((run for run in earlier if not run.keys() & {"backbone", "from_model"}), {})
    sizing = {key: of_plain.get(key) for key in SIZING if not any(key in entry.settings for entry in entries)}

    drafts = []
    for entry in entries:
        draft = networks.get(entry.title) or _probe(entry, settings[entry.title], of_data, plans, data_summary)
        changes: dict[str, Any] = {"validation_fraction": layered(of_data, given).validation_fraction}
        if draft.is_plain and (entry.is_probe or not folders.started(entry.folder)):
            changes |= {key: value for key, value in sizing.items() if key not in settings[entry.title]}
        drafts.append(draft.updated(**changes))
    return drafts


def _probe(
    entry: Entry, given: Values, of_data: Values, plans: Sequence[Settings], data_summary: Callable[[], Overview]
) -> _Draft:
    recipe = layered(of_data, given)
    recipe = recipe.updated(class_weight=_class_weight(recipe, given, data_summary))
    recipe = probe.recipe_for(recipe, [plan for plan in plans if plan.model == HEAD], data_summary)
    return _Draft(entry, recipe, layered(given))


def _read(recipe: Settings, start: keras.Model | None, seen: SeenInputs, folders: Folders) -> tuple[Data, list[Any]]:
    """The source, and its data for each fold."""
    # Folds take in the source's validation split, which so does not make `validation_fraction` idle.
    loading = recipe.updated(validation_fraction=Settings.validation_fraction if folders.folds else None)
    scales = next(filter(None, (run.preprocessing() for run in folders.started())), None)
    with reading.opened(loading, start, scales) as found:
        source, settings = reading.load(loading, start, found)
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


def _planned(draft: _Draft, folds: Sequence[TrainingData], replicas: Replicas) -> Candidate:
    """The first fold sets the budget for all."""
    settings, data, start, builder = draft.settings, folds[0], draft.starts.model, draft.entry.builder
    if builder is not None and data.source is not None:
        settings = settings.updated(muon=settings.muon is not False)  # the optimizer that our models get
        own = spec_of(builder(data.source.input_shape, data.source.num_classes))
        plan = resolve(settings, data, replicas.count, own, Architecture("", ""))
    else:
        plan = resolve(settings, data, replicas.count, start and spec_of(start))
    return Candidate(draft.entry, plan, draft.asked, draft.starts, draft.reason, folds)


def _tested(folds: Sequence[TrainingData]) -> list[list[str]]:
    return [list(data.source.splits["test"].names()) for data in folds if data.source]


def prepared(entries: Sequence[Entry], given: Values, folders: Folders) -> tuple[Data, list[Candidate]]:
    """The source, and the candidates. It is read once for each size and preparation that they need."""
    drafts, ready = _chosen(entries, given, folders), []
    seen = SeenInputs.union(draft.starts.seen for draft in drafts)
    plain = (draft.settings.model for draft in drafts if draft.is_plain)
    padding = next((model for model in plain if ROWS[model].prepare != "stretch"), None)
    readings: dict[Any, tuple[Data, list[TrainingData]]] = {}
    for draft in drafts:
        recipe, start = draft.settings.updated(model=padding if draft.is_plain else None), draft.starts.model
        key = (recipe.image_size, recipe.prepare, draft.is_plain and (padding or not recipe.image_size), id(start))
        if key not in readings:
            readings[key] = _read(recipe, start, seen, folders)
        ready.append(candidate := _planned(draft, readings[key][1], folders.replicas))
        if _tested(candidate.folds) != _tested(ready[0].folds):
            raise ValueError(
                f"{candidate.entry.title} would be tested on other inputs than {entries[0].title}. Use a new folder."
            )
    _warn_of_ignored(ready, layered(given))
    return next(iter(readings.values()))[0], ready
