"""Several models on the same data, splits or folds, and seeds."""

import dataclasses
import functools
import itertools
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from keras_capsules._utils import checks, outputs
from keras_capsules._utils.log import note
from keras_capsules._utils.tables import printable
from keras_capsules._utils.types import PathLike
from keras_capsules.comparison import costs, probe, result_files
from keras_capsules.comparison.candidates import REGULARIZATION, Candidate, Folders, prepared
from keras_capsules.comparison.entries import PROBE, Entry, entries_of
from keras_capsules.comparison.outcomes import Comparison, Predictions
from keras_capsules.inference.probabilities import probabilities
from keras_capsules.models.architectures.table import ROCKET
from keras_capsules.models.backbones.backbone import Backbone
from keras_capsules.spec import spec_of
from keras_capsules.training import ensembles, jobs
from keras_capsules.training.config import effects
from keras_capsules.training.config.recipe_files import read_settings
from keras_capsules.training.config.settings import AUTO, Settings, layered
from keras_capsules.training.fitting import FitOptions
from keras_capsules.training.loop import features
from keras_capsules.training.loop.devices import Replicas
from keras_capsules.training.loop.objective import OneLabelOnly

MODELS = (AUTO, PROBE, "cnn")
Runner = Callable[[int, int], Predictions]  # for a fold and a seed


def _seeds(seeds: int | Sequence[int] | None, shared: Settings, folds: int | None) -> list[int]:
    if seeds is None or isinstance(seeds, int):
        count = (1 if folds else 3) if seeds is None else checks.whole("seeds", seeds)
        return list(range(shared.seed, shared.seed + count))
    if shared.changed("seed"):
        effects.warn({"seed": "seeds lists the seeds"})
    return [shared.updated(seed=seed).seed for seed in dict.fromkeys(seeds)]


def _check_folders(entries: Sequence[Entry], shared: Settings, folders: Folders, seeds: Sequence[int]) -> None:
    result_files.check(folders.root)
    for entry, fold in itertools.product(entries, range(folders.folds or 1)):
        if entry.is_probe:
            outputs.check(folders.fold_folder(entry.folder, fold) / probe.FILE)
        else:
            outputs.check(folders.root / entry.folder / costs.FILE)
        for seed in () if entry.is_probe else seeds:
            folders.run_folder(entry, fold, seed).check(shared.updated(**entry.settings))


def _network(candidate: Candidate, folders: Folders, seeds: Sequence[int], verbose: bool) -> Runner | None:
    """Checks its runs, and returns what trains them; or None if it cannot take the protocol."""
    entry, advice = candidate.entry, candidate.reason and f"Chosen for this data: {candidate.reason}."
    has_builder = entry.builder is not None
    options = FitOptions(
        candidate.asked, candidate.starts, verbose=verbose, has_builder=has_builder, advice=advice, cache=folders.root
    )
    measured: list[costs.Costs] = []

    def job(fold: int, seed: int) -> tuple[Any, ...]:
        plan, folder = candidate.plan.updated(seed=seed), folders.run_folder(entry, fold, seed)
        return functools.partial(candidate.build, fold), candidate.folds[fold], plan, folder, options

    def run(fold: int, seed: int) -> Predictions:
        result = ensembles.fit(*job(fold, seed))
        assert result.test_scores is not None
        multi_label = candidate.folds[fold].source.splits["test"].multi_label  # type: ignore[union-attr]
        scores = probabilities(result.test_scores, spec_of(result.model).score_kind, multi_label)
        precisions = tuple(dict.fromkeys(row.get("precision", "") for row in result.history))
        if not measured:
            first, folder = candidate.folds[fold].example.inputs([0]), folders.root / entry.folder
            place = folder if folders.replicas.writes else None
            measured.append(folders.replicas.alone(costs.costs_of, result.model, first, place))
        sizes = result.metrics["parameters"], result.metrics["seconds"]
        return Predictions(scores, *sizes, precisions, measured[0], result.history)

    try:  # the runs that have not begun are alike, so one is checked for all
        for number, (fold, seed) in enumerate(itertools.product(range(len(candidate.folds)), seeds)):
            if not number or folders.run_folder(entry, fold, seed).has_progress():
                ensembles.check(*job(fold, seed))
    except OneLabelOnly:
        if candidate.plan.protocol != "overlap":
            raise
        return None
    return run


def _probe(candidate: Candidate, folders: Folders, verbose: bool) -> Runner:
    plan, writes = candidate.plan, folders.replicas.writes

    @functools.cache
    def model(fold: int) -> probe.Probe:
        has_features = plan.backbone is not None or plan.model == ROCKET
        backbone = Backbone.find(candidate.build(fold, plan)) if has_features else None
        return probe.Probe(plan, backbone and features.for_many(backbone, candidate.folds[fold]), folders.root, verbose)

    model(0)  # so that a backbone which cannot be used is refused before any training

    @functools.cache  # it has no randomness
    def run(fold: int) -> Predictions:
        folder = folders.fold_folder(candidate.entry.folder, fold)
        # The thresholds of fixed kernels are set on each fold's training signals.
        return Predictions(
            *model(fold * (plan.model == ROCKET)).answers(candidate.folds[fold], folder if writes else None)
        )

    return lambda fold, seed: run(fold)


def _run_all(
    runners: Mapping[str, Runner], folds: int | None, seeds: Sequence[int], say: Callable[[str], None]
) -> dict[tuple[str, int, int], Predictions]:
    """The models take turns, so that one round tells how long the others will take."""
    order = [(title, fold, seed) for seed in seeds for fold in range(folds or 1) for title in runners]
    answers, paces = {}, dict[str, float]()
    for number, (title, fold, seed) in enumerate(order):
        left = tqdm.format_interval(sum(paces.get(other, 0) for other, _, _ in order[number:]))
        pace = f", about {left} left in all" * (len(paces) == len(runners))
        place = f", fold {fold + 1} of {folds}" * bool(folds)
        say(f"{printable(title)}{place}, seed {seed}: run {number + 1} of {len(order)}{pace}")
        started = time.monotonic()
        answers[title, fold, seed] = result = runners[title](fold, seed)
        # A first run may have computed features for all, and one that had finished before takes no time.
        paces[title] = max(result.seconds, (time.monotonic() - started) * (title in paces))
    return answers


def compare(
    models: Sequence[str] | Mapping[str, Any] = MODELS,
    *,
    out_dir: PathLike,
    folds: int | None = None,
    seeds: int | Sequence[int] | None = None,
    recipe: PathLike | None = None,
    overwrite: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Trains each model on the same splits or folds, and tests it against the first on the same inputs. It resumes.

    `out_dir` gets a folder for each run; the tables `results` and `per_class` as CSV, Markdown and LaTeX; `runs.csv`;
    `predictions.csv`; `figures/`, as PDF and PNG; and `methods.txt`.

    Args:
        models: `"auto"`, the baselines `"probe"` and `"cnn"`, architectures, or pretrained names and `.keras` files
            to fine-tune; each with settings of its own if needed, as in `"feature_capsnet:num_features=4"`,
            and with arguments for its routing, as in `"capsnet:routing=Mine:routing.temperature=0.5"`. Or a
            mapping from a title to such a name, to a dictionary of settings, to a trained model, or to a function
            `(input_shape, num_classes) -> model`.
        out_dir: The folder of the comparison.
        folds: Cross-validate in so many folds, which leave out a test split of the source. Without folds that split
            is scored, or else a fifth that is held out.
        seeds: How many seeds, or which. By default 3, or with folds 1.
        recipe: A recipe's name or file, for all models.
        overwrite, verbose: As in `hard_train`.
        **settings: Settings for all models, such as `data` and `epochs`. `from_model` is what `"auto"` starts from.

    Returns:
        A row for each model. Each score has its mean and sample standard deviation over the seeds, and the ends of its
        95% interval, as in `accuracy_mean`, `accuracy_std`, `accuracy_low` and `accuracy_high`. All rows but the first
        have the `difference` from its score `compared_by` (accuracy, or balanced accuracy where classes differ in
        size), `difference_low`, `difference_high`, a `p_value` that is corrected for
        the number of models, and the `verdict` in words. A model that cannot take the `protocol` has 0 seeds, and None
        for all these. A network's `flops` and `latency_ms` are those of labelling one input.
    """
    layers = [read_settings(recipe), settings]
    if layers[0].get("model", AUTO) != AUTO:  # a model's own recipe is complete: it gets no further augmentation
        layers.insert(0, REGULARIZATION)
    shared, given = layered(*layers), jobs.merged(*layers)
    folders = Folders(Path(out_dir).expanduser(), None, Replicas(), overwrite)
    folds = folders.stored_folds() if folds is None else checks.whole("folds", folds, 2)
    if folds and shared.test_fraction:
        raise ValueError("Folds score every input, so test_fraction cannot be set. A source's test split stays out.")
    folders, seeds = dataclasses.replace(folders, folds=folds), _seeds(seeds, shared, folds)
    entries = entries_of(models, shared.from_model)
    if not entries or not seeds:
        raise ValueError("A comparison needs at least one model and one seed.")
    _check_folders(entries, shared, folders, seeds)

    source, candidates = prepared(entries, given, folders)
    runners = {}
    for candidate in candidates:  # all are checked before any is trained, so that a refusal changes nothing
        if candidate.entry.is_probe:
            runners[candidate.entry.title] = _probe(candidate, folders, verbose)
        elif runner := _network(candidate, folders, seeds, verbose):
            runners[candidate.entry.title] = runner
    say = note if verbose and folders.replicas.writes else lambda text: None
    if folds and source.test:
        say(f"The source's {len(source.test):,} test inputs stay out of the folds, and are not scored.")
    comparison = Comparison(source, candidates, folds, seeds, _run_all(runners, folds, seeds, say))
    if folders.replicas.writes:
        result_files.write(folders.root, comparison)
        say(f"The tables, the figures, the predictions and the methods are in {folders.root}.")
    return comparison.rows
