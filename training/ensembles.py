"""A run of several members. Each is a run of its own, in a subfolder, and more members extend it."""

from collections.abc import Callable

import keras

from keras_capsules import models
from keras_capsules._utils import outputs
from keras_capsules._utils.log import note
from keras_capsules.inference import calibration
from keras_capsules.training import fitting
from keras_capsules.training.config.plan import Plan
from keras_capsules.training.fitting import FitOptions, Run
from keras_capsules.training.loop import evaluator
from keras_capsules.training.loop.feed import TrainingData
from keras_capsules.training.runs import identity, migrations, previews
from keras_capsules.training.runs.run_folder import INPUTS, RunFolder

Build = Callable[[Plan], keras.Model]


def _as_begun(plan: Plan, folder: RunFolder) -> Plan:
    first = folder if plan.ensemble == 1 else folder.member(1)
    return plan if folder.overwrite or not first.has_progress() else migrations.plan_to_go_on(first.record(), plan)


def _members(plan: Plan) -> dict[int, Plan]:
    return {index + 1: plan.updated(seed=plan.seed + index, ensemble=1) for index in range(plan.ensemble)}


def _identity(data: TrainingData, plan: Plan, options: FitOptions) -> dict[str, object]:
    return identity.run_identity(plan, options.groups, data, options.starts) | {"ensemble": "several", "backbone": None}


def check(build: Build, data: TrainingData, plan: Plan, folder: RunFolder, options: FitOptions) -> bool:
    """Whether the folder holds this run, of one model or several. Another is refused. Nothing is written."""
    plan = _as_begun(plan, folder)
    if plan.ensemble == 1:
        return bool(fitting.check(build(plan), data, plan, folder, options)[1])
    if not fitting.can_resume(folder, _identity(data, plan, options), data, plan, options.starts):
        return False
    if folder.member(plan.ensemble + 1).has_progress():
        folder.refuse(f"more than {plan.ensemble} members")
    for number, member in _members(plan).items():
        fitting.check(build(member), data, member, folder.member(number), options)
    return True


def fit(build: Build, data: TrainingData, plan: Plan, folder: RunFolder, options: FitOptions) -> Run:
    """Trains the plan's one model, or its members."""
    plan = _as_begun(plan, folder)
    if plan.ensemble == 1:
        return fitting.fit(build(plan), data, plan, folder, options)
    replicas, runs = folder.replicas, []
    with folder.locked():
        if not check(build, data, plan, folder, options):
            folder.clear()
        folder.describe(_identity(data, plan, options), plan.part(*options.groups), data.splitting.rows)
        if options.shows_inputs and folder.work and data.source:
            previews.write(data.source, folder.work / INPUTS)
        for number, member in _members(plan).items():
            if options.verbose and replicas.writes:
                note(f"Member {number} of {plan.ensemble}")
            runs.append(fitting.fit(build(member), data, member, folder.member(number), options))

        model = replicas.alone(models.Ensemble, [run.model for run in runs], plan.ensemble_softmax)
        metrics = {"parameters": model.count_params(), "seconds": sum(run.metrics["seconds"] for run in runs)}
        splits = {"val": data.validation, "test": data.test}
        scored = {name: replicas.alone(evaluator.score, model, split, plan) for name, split in splits.items() if split}
        for prefix, scores in scored.items():
            metrics |= evaluator.reported(prefix, scores)
        model.calibration = replicas.alone(calibration.on_split, model, data.validation)
        metrics["members"] = [run.metrics for run in runs]
        evaluator.save(model, folder)
        if folder.work:
            outputs.write_json(folder.work / "metrics.json", metrics)
    history = [{"member": number} | row for number, run in enumerate(runs, 1) for row in run.history]
    return Run(model, metrics, history, folder.path, scored.get("test", {}).get("scores"))
