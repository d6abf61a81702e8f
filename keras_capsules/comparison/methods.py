"""The paragraph of methods of a comparison, written from its plans and splits."""

import re
from collections.abc import Iterable, Iterator

import scipy
import sklearn

from keras_capsules._utils.tables import printable
from keras_capsules._utils.versions import versions
from keras_capsules.comparison.candidates import Candidate
from keras_capsules.comparison.outcomes import LEVEL, Comparison, name_of
from keras_capsules.data import Split
from keras_capsules.evaluation.metrics import SCORES
from keras_capsules.models.architectures.table import ROCKET, ROWS
from keras_capsules.spec import spec_of
from keras_capsules.training.config.plan import Plan
from keras_capsules.training.config.settings import Settings
from keras_capsules.training.runs import identity

_SABOUR = "Sabour et al., 2017"
_MODELS = {
    "capsnet": f"CapsNet ({_SABOUR})",
    "deepcaps": "DeepCaps (Rajasegaran et al., 2019)",
    "dl_capsnet": "DL-CapsNet (Shiri and Baniasadi, 2022)",
    "feature_capsnet": "a network with feature capsules (Mandal et al., 2019)",
    "efficient_capsnet": "Efficient-CapsNet (Mazzia et al., 2021)",
    "matrix_capsnet": "a network of matrix capsules (Hinton et al., 2018)",
    "rocket_capsnet": f"a capsule head ({_SABOUR}) on fixed kernels after MiniRocket (Dempster et al., 2021)",
    "cnn": "a plain convolutional network",
}
_BACKBONES = {"dinov2": "Oquab et al., 2024", "vit": "Dosovitskiy et al., 2021", "resnet": "He et al., 2016"}
_BACKBONES["whisper"] = "Radford et al., 2023"
_TITLES = {
    "Dempster et al., 2021": "MiniRocket: a very fast (almost) deterministic transform for time series classification",
    "Dosovitskiy et al., 2021": "An image is worth 16x16 words: transformers for image recognition at scale",
    "He et al., 2016": "Deep residual learning for image recognition",
    "Hinton et al., 2018": "Matrix capsules with EM routing",
    "Holm, 1979": "A simple sequentially rejective multiple test procedure",
    "Mandal et al., 2019": "Using dynamic routing to extract intermediate features for developing scalable capsule "
    "networks",
    "Mazzia et al., 2021": "Efficient-CapsNet: capsule network with self-attention routing",
    "Oquab et al., 2024": "DINOv2: learning robust visual features without supervision",
    "Pedregosa et al., 2011": "Scikit-learn: machine learning in Python",
    "Radford et al., 2023": "Robust speech recognition via large-scale weak supervision",
    "Rajasegaran et al., 2019": "DeepCaps: going deeper with capsule networks",
    _SABOUR: "Dynamic routing between capsules",
    "Shiri and Baniasadi, 2022": "DL-CapsNet: a deep and light capsule network",
    "Wilson, 1927": "Probable inference, the law of succession, and statistical inference",
}
_IN_WORDS = ("epochs", "batch_size", "learning_rate", "schedule", "muon", "loss", "monitor", "validation_fraction")
_NAMED = ("model", "from_model", "backbone", "backbone_revision", "freeze", "resize_to", "seed", "teacher")
_LIBRARIES = {"keras_capsules": "keras-capsules", "tensorflow": "TensorFlow", "jax": "JAX", "torch": "PyTorch"}


def _listed(items: Iterable[str]) -> str:
    *first, last = items
    return f"{', '.join(first)} and {last}" if first else last


def _range(splits: Iterable[object]) -> str:
    sizes = [len(split) if isinstance(split, Split) else 0 for split in splits]
    return " to ".join(f"{size:,}" for size in sorted({min(sizes), max(sizes)}))


def _data(comparison: Comparison) -> Iterator[str]:
    source, (folds, plan) = comparison.source, (comparison.candidates[0].folds, comparison.candidates[0].plan)
    kind, tested = source.kind.plural, len(comparison.labels)
    groups = {str(group) for split in source.splits.values() if split.groups is not None for group in split.groups}
    classes = f"{source.num_classes:,} classes"
    if source.num_classes <= 10:
        rows = [split.labels for split in source.splits.values()]
        counts = (sum((y[:, i] if y.ndim == 2 else y == i).sum() for y in rows) for i in range(source.num_classes))
        classes += f" ({'; '.join(f'{name}: {count:,}' for name, count in zip(source.labels, counts))})"
    total, in_groups = sum(map(len, source.splits.values())), len(groups - {""})
    yield f"The data comprised {total:,} {kind} of {classes}{f' in {in_groups:,} groups' * bool(in_groups)}."
    bound = f"{'groups and ' * bool(in_groups)}duplicates"
    is_off = str(plan.group_column).lower() == "none" and not plan.group_pattern
    whole = bound if is_off else f"{'groups, ' * bool(in_groups)}duplicates and related inputs"
    if comparison.folds:
        if source.test:
            yield f"Its {len(source.test):,} published test {kind} were not used."
        yield (
            f"We used stratified {comparison.folds}-fold cross-validation that kept {whole} within one fold, so that "
            f"each of {tested:,} {kind} was scored once, by a model that had not seen it."
        )
    elif source.test:
        leaks = "as published" if plan.keep_copies else f"and {bound} that reached into it were kept out of training"
        yield f"We scored {tested:,} {kind} of its own test split, {leaks}."
    else:
        yield f"We held out {tested:,} {kind} for testing, stratified by class and keeping {whole} whole."
    train, validation = _range(data.train for data in folds), _range(data.validation for data in folds)
    held = f", and {validation} others were held out for validation" * (validation != "0")
    yield f"{'In each fold, a' if comparison.folds else 'Each'} network was trained on {train} {kind}{held}."
    if plan.protocol != "none":
        yield f"Training and test inputs were derived by the protocol {plan.protocol} of keras-capsules."


def _backbone(plan: Plan) -> str:
    name = name_of(plan.backbone)
    details = [paper for key, paper in _BACKBONES.items() if re.search(rf"\b{key}", name.lower())][:1]
    details += [f"revision {plan.backbone_revision[:9]}"] if plan.backbone_revision else []
    return f"the {'frozen ' * bool(plan.freeze)}pretrained {name}" + f" ({'; '.join(details)})" * bool(details)


def _kind(candidate: Candidate) -> str:
    plan, start = candidate.plan, candidate.starts.model
    if candidate.entry.builder is not None:
        return "a network of our own"
    if plan.backbone is not None and start is None:
        return f"a capsule head ({_SABOUR}) on {_backbone(plan)}"
    architecture = plan.model if start is None else spec_of(start).architecture
    name = ROWS[architecture].builder if architecture in ROWS else "model"
    kind = _MODELS.get(str(architecture), f"the capsule network ({_SABOUR}) {name} of keras-capsules")
    if start is None:
        return f"{kind}, without pretraining"
    return f"{kind}, started from {name_of(plan.from_model)}{' with its weights frozen' * bool(plan.freeze)}"


def _solving(plan: Plan) -> str:
    text = (
        "Its weights were found in closed form, by ridge regression on groups of features whose weights and penalty "
        "were chosen by the marginal likelihood of the training labels."
    )
    if plan.class_weight != "none":
        text += f" The class weights were {plan.class_weight}."
    if plan.quality == "best":
        text += " The backbone was fine-tuned with low-rank adapters, where held-out inputs showed a gain."
    return text


def _training(candidate: Candidate, precisions: set[str]) -> str:
    if (plan := candidate.plan).is_solved:
        return _solving(plan)
    optimizer = "Muon and AdamW" if plan.muon else "AdamW" if plan.weight_decay else "Adam"
    epochs = (
        f"{plan.epochs[0]} epoch{'s' * (plan.epochs[0] != 1)}"
        + f" and {plan.epochs[1]} with tighter margins" * bool(plan.epochs[1])
    )
    text = (
        f"It was trained for {epochs} with the {str(plan.loss).replace('_', '-')} loss, {optimizer} at a learning rate "
        f"of {plan.learning_rate:g} ({plan.schedule} schedule) and batches of {plan.batch_size}"
    )
    if plan.teacher is not None:
        text += f", distilling from {name_of(plan.teacher)}"
    if precisions == {""} and plan.mixed_precision is False:
        precisions = {"float32"}
    named = (name if name == "float32" else f"mixed precision ({name})" for name in sorted(precisions))
    text += f", in {_listed(named)}" if "" not in precisions else ", in a precision that was not recorded"
    is_chosen = candidate.folds[0].validation and plan.monitor != "none"
    kept = f"epoch with the best validation {plan.monitor.replace('_', ' ')}" if is_chosen else "last epoch"
    text += f", and the {kept} was kept"
    values = identity.as_text(plan.part("model", "training")) | ({} if plan.epochs[1] else {"hard_margin": None})
    del values["mixed_precision"]
    if isinstance(routing := values.get("routing"), dict):
        arguments = ", ".join(f"{key}={value}" for key, value in routing.items() if key != "algorithm")
        values["routing"] = routing["algorithm"].rpartition(">")[2] + f" ({arguments})" * bool(arguments)
    others = {key: value for key, value in values.items() if key not in (*_IN_WORDS, *_NAMED) and value is not None}
    others = {key: value for key, value in others.items() if key == "width" or value != vars(Settings)[key]}
    changes = plan.augmentations
    parts = {"Other settings": others, "Augmentation": changes}
    lists = (
        f" {title}: {', '.join(f'{key} {value}'.replace('_', ' ', key.count('_')) for key, value in part.items())}."
        for title, part in parts.items()
        if part
    )
    return f"{text}.{''.join(lists)}{' There was no augmentation.' * (not changes)}"


def _model(candidate: Candidate, parameters: int, comparison: Comparison) -> str:
    plan, title = candidate.plan, candidate.entry.title
    precisions = {name for key, run in comparison.answers.items() if key[0] == title for name in run.precisions}
    size = "x".join(map(str, candidate.folds[0].example.input_shape))
    size += f" enlarged to {'x'.join(map(str, plan.resize_to))}" if plan.resize_to else ""
    if not candidate.entry.is_probe:
        return f'"{title}" was {_kind(candidate)}, with {parameters:,} parameters and inputs of {size}. ' + _training(
            candidate, precisions
        )
    features = "raw values" if plan.backbone is None else f"pooled features of {_backbone(plan)}"
    if plan.model == ROCKET:
        features = "outputs of fixed kernels after MiniRocket (Dempster et al., 2021)"
    weights = "" if plan.class_weight == "none" else ", with class weights"
    return (
        f'"{title}" was an L2-regularized logistic regression (C = 1{weights}; Pedregosa et al., 2011) on the '
        f"standardized {features}, for inputs of {size}, fitted to the training"
        f"{' and validation' * (bool(candidate.folds[0].validation) and not plan.shots)} inputs."
    )


def _statistics(comparison: Comparison) -> Iterator[str]:
    sample, seeds, titles = comparison.scorer.sample, comparison.seeds, list(comparison.scores)
    if comparison.folds:
        yield "Scores were computed on the pooled predictions of all folds."
    yield "The AUC ranks the predicted class probabilities."
    if len(seeds) > 1:
        yield f"Each network was trained with the seeds {_listed(map(str, seeds))}, and scores are their mean."
    else:
        yield f"Each network was trained with one seed ({seeds[0]})."
    left_out = "one input" if sample.count == len(comparison.labels) else f"one of the {sample.count:,} groups"
    runs = "seeds" if len(seeds) > 1 else "folds" if comparison.folds else ""
    yield (
        "The 95% confidence intervals are score intervals (Wilson, 1927) at the effective sample size given by a "
        f"jackknife that leaves out {left_out} at a time"
        + ", with any excess variance between seeds added" * (runs == "seeds")
        + "."
    )
    if len(titles) > 1:
        excess = f" and any excess variance between {runs}" * bool(runs)
        place = " in the rarest class" * (comparison.scorer.compared_by != "accuracy")
        correction = f", corrected for {len(titles) - 1} comparisons (Holm, 1979)" * (len(titles) > 2)
        yield (
            f'The {SCORES[comparison.scorer.compared_by]} of each model was compared with that of "{titles[0]}" on the '
            f"same inputs, by a two-sided paired t-test with the jackknife's variance{excess}, at a level of "
            f"{LEVEL}{correction}. That variance included a pseudo-count of one win for each model{place}, which makes "
            "the test conservative when the models rarely disagree."
        )


def text(comparison: Comparison) -> str:
    """The paragraph, and the works that it cites."""
    used = versions() | {"scikit-learn": sklearn.__version__, "scipy": scipy.__version__}
    names = _LIBRARIES | {"python": "Python", "keras": "Keras", "numpy": "NumPy", "scipy": "SciPy"}
    models = (
        _model(each, row["parameters"], comparison)
        for each, row in zip(comparison.candidates, comparison.rows)
        if row["seeds"]
    )
    software = f"We used {_listed(f'{names.get(name, name)} {version}' for name, version in used.items())}."
    paragraph = printable(" ".join([*_data(comparison), *models, *_statistics(comparison), software]))
    cited = (f"{paper.replace(', ', ' (')}). {title}.\n" for paper, title in _TITLES.items() if paper in paragraph)
    return f"{paragraph}\n\nReferences\n\n{''.join(cited)}"
