"""The two ways in which a model learns, in closed form or by gradient descent. Each ends with a saved model."""

import dataclasses
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_capsules._utils import outputs
from keras_capsules._utils.log import note
from keras_capsules.data import Split
from keras_capsules.data.splits import folds
from keras_capsules.evaluation import label_issues
from keras_capsules.inference import answers, calibration, cross_validated, scoring
from keras_capsules.inference.probabilities import THRESHOLD
from keras_capsules.models.architectures.table import HEAD, ROCKET
from keras_capsules.models.backbones import rounding
from keras_capsules.models.backbones.backbone import Backbone
from keras_capsules.models.backbones.vit import blocks_of
from keras_capsules.spec import Calibration, HasSpec, spec_of
from keras_capsules.training.config.plan import Plan
from keras_capsules.training.loop import adapters, cross_validation, features
from keras_capsules.training.loop.cross_validation import OutOfFold
from keras_capsules.training.loop.distillation import Teacher
from keras_capsules.training.loop.evaluator import SUMMARY, Evaluator, save, summarized
from keras_capsules.training.loop.feed import TrainingData, sample_weights
from keras_capsules.training.loop.trainer import Trainer
from keras_capsules.training.runs.checkpoints import Checkpoint
from keras_capsules.training.runs.run_folder import RunFolder

Scored = dict[str, dict[str, Any]]  # what `score` gives for "val" and "test"


def _rights(labels: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each input, 1 if its class is right; or with several labels, the share of the classes that are."""
    return (
        ((scores > THRESHOLD) == labels).mean(axis=1) if labels.ndim == 2 else 1.0 * (scores.argmax(axis=1) == labels)
    )


@dataclasses.dataclass
class Learning:
    """One model's run.

    Attributes:
        model: The whole model.
        trained: That model, or its head on cached features.
        data: The splits as `trained` takes them.
        inputs: The splits as `model` takes them.
        cache: The folder that keeps features.
        pace: The seconds that one input's features have taken.
        method: What `metrics.json` says of how the validation scores were made.
    """

    model: keras.Model
    trained: keras.Model
    data: TrainingData
    inputs: TrainingData
    plan: Plan
    folder: RunFolder
    cache: Path | None
    verbose: bool
    pace: float | None
    method: dict[str, Any] = dataclasses.field(default_factory=dict)

    def say(self, text: str) -> None:
        if self.verbose:
            note(text)

    @property
    def _held_out(self) -> dict[str, Any]:
        return {name: split for name, split in (("val", self.data.validation), ("test", self.data.test)) if split}

    def _calibration_from(self, held: OutOfFold, split: Split) -> Calibration | None:
        """That of predictions for `split`, whose most suspect labels are listed."""
        if (fitted := held.calibration(split.labels)) and fitted["slope"] + fitted["log_slope"]:
            issues = label_issues.ranked(split, held.signals["scores"], fitted, spec_of(self.model).labels)
            where = f" {label_issues.FILE} lists the most suspect first." * bool(self.folder.work)
            self.say(label_issues.summary(issues) + where)
            if self.folder.work:
                rows = (issue[: len(label_issues.COLUMNS)] for issue in issues)
                outputs.write_csv(self.folder.work / label_issues.FILE, label_issues.COLUMNS, rows)
        return fitted

    def solve(self) -> tuple[Checkpoint, Scored]:
        """Without a validation split, the validation scores are those of cross-validation."""
        return self.folder.replicas.alone(self._solve)

    def _solve(self) -> tuple[Checkpoint, Scored]:
        head, train, started = self.trained, self._training(self.data), time.monotonic()
        held, of_folds = cross_validation.predicted(head, [], train, self.data, self.plan), None
        if held is not None:
            of_folds = self._calibration_from(held, self._training(self.inputs).take(held.rows))
        if blocks_of(self.model) and self.plan.quality == "best" and (tuned := self._tuned()):
            held, of_folds = (
                (None, None) if self.data.validation else (tuned, tuned.calibration(train.labels[tuned.rows]))
            )
        features.solve(head, self._training(self.data), self.plan)

        scored = {name: self._scored(name) for name in self._held_out}
        fitted = calibration.on_split(head, self.data.validation)
        fitted = fitted if fitted and fitted["count"] >= calibration.FEW_INPUTS else of_folds or fitted
        if held is not None:
            split = self._training(self.inputs).take(held.rows)
            if fitted:
                fitted["cross_validation"] = cross_validated.record(split, held.signals, held.folds)
            if "val" not in scored:
                scored = {
                    "val": summarized(spec_of(head), split, split.labels, held.signals["scores"], self.plan)
                } | scored
                self.method["val_folds"] = held.folds
        elif "val" not in scored:
            self.say("There is no validation score: cross-validation needs two inputs of a class, of different groups.")
        self.model.calibration = fitted
        save(self.model, self.folder)
        row = {f"val_{key}": value for key, value in scored.get("val", {}).items() if key in (*SUMMARY, "loss")}
        row = {"epoch": 0, "phase": "solved"} | row | {"seconds": round(time.monotonic() - started, 1)}
        if self.pace and self.plan.quality == "fast" and blocks_of(self.model):
            seconds = adapters.seconds_for(self.pace, len(train), sum(map(len, self._held_out.values())))
            self.say(f"--quality best also tries fine-tuning, in about {math.ceil(seconds / 60)} min more.")
        return Checkpoint([row | {"precision": "float32"}]), scored

    def _scored(self, name: str) -> dict[str, Any]:
        """A held-out split, with the labels that the whole model gives in float32."""
        split, inputs = self._held_out[name], self.inputs.test if name == "test" else self.inputs.validation
        assert isinstance(inputs, Split) and self.inputs.source is not None
        scores = scoring.scores_of(self.trained, scoring.batches_of(split))
        is_rounded = rounding.pays(self.model, sum(map(len, self.inputs.source.splits.values())))
        if is_rounded and len(rows := rounding.near_ties(scores, split.multi_label)):
            scores[rows] = scoring.scores_of(self.model, scoring.batches_of(inputs.take(rows)))
        return summarized(spec_of(self.trained), split, split.labels, scores, self.plan)

    @staticmethod
    def _training(data: TrainingData) -> Split:
        assert isinstance(data.train, Split)
        return data.train

    def _answers(self, data: TrainingData, is_held: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Solves the head without the held rows. Gives signals and labels of those, or of the validation split."""
        train = self._training(data)
        held = data.validation if isinstance(data.validation, Split) else train.take(is_held)
        features.solve(self.trained, train.take(~is_held), self.plan)
        return answers.collect(answers.signals, self.trained, scoring.batches_of(held)), held.labels

    def _tuned(self) -> OutOfFold | None:
        """Fine-tunes the backbone, and returns the answers that have shown a gain. Without one, it is as before."""
        train, backbone = self._training(self.inputs), Backbone.find(self.model)
        assert backbone is not None
        is_held = np.zeros(len(train), bool)
        if not self.data.validation and folds.most_folds(train) >= cross_validation.FOLDS:
            is_held = folds.fold_numbers(train, cross_validation.FOLDS) == 0
        if not self.data.validation and not 0 < is_held.sum() < len(train):
            self.say("The backbone stays frozen: there are too few inputs to tell whether fine-tuning gains.")
            return None
        (before, labels), frozen = self._answers(self.data, is_held), backbone.network.get_weights()
        self.say(f"Fine-tuning the backbone on {np.sum(~is_held):,} inputs.")
        # A head on all statistics has learned the inputs by heart, and its gradients teach the backbone little.
        features.solve(self.trained, self._training(self.data).take(~is_held), self.plan, backbone.probe_groups)
        adapters.tune(self.model, train.take(~is_held), self.inputs, self.plan, self.cache, self.verbose)
        tuned = features.for_many(backbone, self.inputs)
        _, data = features.head_and_features(self.model, tuned, self.inputs, self.cache, self.verbose)
        after, _ = self._answers(data, is_held)

        rights = [_rights(labels, signals["scores"]) for signals in (before, after)]
        weights = sample_weights(labels, self.plan.class_weight)
        gains = (rights[1] - rights[0]) * (1 if weights is None else weights / weights.mean())
        is_kept = bool(gains.mean() > gains.std() / math.sqrt(len(gains)))
        change = f"the accuracy from {rights[0].mean():.1%} to {rights[1].mean():.1%}"
        outcome = "It is kept." if is_kept else "That is no gain beyond chance, so the backbone stays frozen."
        self.say(f"On {len(labels):,} held-out inputs, fine-tuning took {change}. {outcome}")
        self.method["fine_tuned"] = is_kept
        if not is_kept:
            backbone.network.set_weights(frozen)
            return None
        self.data = data
        self.model.spec = self.model.spec.replace(seen=dataclasses.replace(self.model.spec.seen, chose_epoch=True))
        return OutOfFold(np.flatnonzero(is_held), after, 1)

    def descend(
        self,
        saved: Mapping[str, Checkpoint],
        teacher: Teacher | None,
        optimizer: dict[str, Any] | None,
        callbacks: Sequence[keras.callbacks.Callback],
        cross_validates: bool,
    ) -> tuple[Checkpoint, Scored]:
        """From the `saved` checkpoints. `cross_validates` allows that for the calibration of a small set."""
        model, trained, data, plan = self.model, self.trained, self.data, self.plan
        initial = trained.get_weights()
        self.folder.replicas.alone(features.adapt, trained, data.train, plan)
        evaluator = Evaluator(trained, data, plan, self.folder, saves=trained is model)
        whole = None if trained is model else model
        state = Trainer(trained, data, plan, evaluator, optimizer, callbacks, teacher, whole).fit(saved, self.verbose)

        scored = {name: evaluator.scores(state.best, split) for name, split in self._held_out.items()}
        fitted = evaluator.calibration(state.best, data.validation)
        is_cheap = trained is not model and plan.model in (HEAD, ROCKET) and not (plan.train_blocks or plan.from_model)
        if cross_validates and is_cheap and (not fitted or fitted["count"] < calibration.FEW_INPUTS):
            self.say("The validation inputs are few, so the confidence is calibrated by cross-validation.")
            pool = Split.joined([split for split in (data.train, data.validation) if isinstance(split, Split)])
            if held := cross_validation.predicted(trained, initial, pool, data, plan, optimizer):
                fitted = self._calibration_from(held, pool.take(held.rows)) or fitted
        if isinstance(model, HasSpec):
            model.calibration = fitted
            if state.stopped and data.validation:  # by a callback that has watched the validation scores
                seen = dataclasses.replace(model.spec.seen, chose_epoch=True)
                model.spec, evaluator.model.spec = (x.spec.replace(seen=seen) for x in (model, evaluator.model))
        evaluator.save(state.best, fitted) if trained is model else save(model, self.folder)
        return state, scored
