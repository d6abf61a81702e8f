"""The model of a plan."""

from collections.abc import Callable
from typing import Any

import keras

from keras_capsules import models
from keras_capsules.data import Data
from keras_capsules.data.dataset import spread
from keras_capsules.models.backbones import named_backbone
from keras_capsules.models.capsule_head import capsule_head
from keras_capsules.models.rocket_capsnet import EXAMPLES
from keras_capsules.models.table import HEAD, ROCKET, ROWS
from keras_capsules.routing import Algorithm, table
from keras_capsules.spec import HasSpec
from keras_capsules.training.effects import BACKBONE_SETTINGS
from keras_capsules.training.settings import Recipe

MANY_INPUTS = 5000  # from which a frozen map is kept coarser, to spare the disk
Builder = Callable[[tuple[int, ...], int], keras.Model]


def _architecture(plan: Recipe, data: Data, multi_label: bool) -> keras.Model:
    row = ROWS[plan.model]
    options: dict[str, Any] = {key: value for key in row.settings if (value := vars(plan)[key]) is not None}
    if isinstance(plan.routing, Algorithm) and "routing" in options:  # the user's object stays as it is
        options["routing"] = table.copy(plan.routing)
    if plan.backbone:
        body: dict[str, Any] = {"revision": plan.backbone_revision, "trainable": not plan.freeze}
        body["train_blocks"] = plan.train_blocks
        if plan.model == HEAD:
            grid = 8 if len(data.train or ()) < MANY_INPUTS else 4
            body |= {"resize_to": options.pop("resize_to", None), "largest_grid": grid}
        backbone = named_backbone(plan.backbone, data.input_shape, data.value_range, **body)
        if plan.model == HEAD:
            return capsule_head(backbone, data.num_classes, value_range=data.value_range, **options)
        head = {key: value for key, value in options.items() if key in BACKBONE_SETTINGS}
        return models.from_backbone(backbone, data.num_classes, value_range=data.value_range, **head)
    options |= {"multi_label": multi_label} if row.takes_multi_label else {}
    if plan.model == ROCKET:
        assert data.train is not None
        options["examples"] = data.train.inputs(spread(data.train, EXAMPLES))
    model = getattr(models, row.builder)(data.input_shape, data.num_classes, value_range=data.value_range, **options)
    model.spec = model.spec.replace(architecture=plan.model)
    return model


def build(plan: Recipe, data: Data, start: keras.Model | None = None, builder: Builder | None = None) -> keras.Model:
    """The plan's architecture, or `start` for the data's classes, or what `builder` gives; from the plan's seed."""
    assert data.train is not None
    multi_label = data.train.multi_label
    keras.utils.set_random_seed(plan.seed)
    if builder is not None:
        model = builder(data.input_shape, data.num_classes)
    elif start is not None:
        model = models.with_classes(
            start, data.class_names or data.num_classes, bool(plan.freeze), multi_label=multi_label
        )
        model.name = model.spec.architecture or model.name  # it is no longer the model that it started from
    else:
        model = _architecture(plan, data, multi_label)
    if isinstance(model, HasSpec):
        model.class_names, model.multi_label = data.class_names, multi_label
        model.preparation.update(data.preparation)
    return model
