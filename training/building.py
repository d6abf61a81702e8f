"""The model of a plan."""

from collections.abc import Callable
from typing import Any

import keras

from keras_capsules import models
from keras_capsules._utils.types import Shape
from keras_capsules.data import Data
from keras_capsules.data.dataset import spread
from keras_capsules.models.architectures import first_rocket_capsnet
from keras_capsules.models.architectures.on_spectrogram import on_spectrogram
from keras_capsules.models.architectures.rocket_capsnet import example_count
from keras_capsules.models.architectures.table import HEAD, ROCKET, ROWS
from keras_capsules.models.backbones.loading import audio_backbone, named_backbone
from keras_capsules.models.head import capsule_head
from keras_capsules.models.position_head import position_head
from keras_capsules.routing import Algorithm, table
from keras_capsules.spec import HasSpec
from keras_capsules.training.config.effects import BACKBONE_SETTINGS
from keras_capsules.training.config.plan import Plan

Builder = Callable[[tuple[int, ...], int], keras.Model]


def _architecture(plan: Plan, data: Data, multi_label: bool) -> keras.Model:
    row = ROWS[plan.model]
    options: dict[str, Any] = {key: value for key in row.settings if (value := vars(plan)[key]) is not None}
    if isinstance(plan.routing, Algorithm) and "routing" in options:  # the user's object stays as it is
        options["routing"] = table.copy(plan.routing)
    is_audio = data.input_kind == "audio"
    if plan.backbone and is_audio:
        if not plan.reads_statistics or options.pop("resize_to", None):
            raise ValueError(
                f"On sounds, a backbone is frozen under the model {HEAD}, and takes no --resize-to. --quality best "
                "fine-tunes it."
            )
        backbone = audio_backbone(plan.backbone, data.input_shape[0], plan.backbone_revision)
        return capsule_head(backbone, data.num_classes, value_range=data.value_range, **options)
    if plan.backbone:
        network: dict[str, Any] = {"revision": plan.backbone_revision, "trainable": not plan.freeze}
        network["train_blocks"] = plan.train_blocks
        if plan.model == HEAD:
            network |= {"resize_to": options.pop("resize_to", None), "largest_grid": plan.largest_grid}
            network["as_statistics"] = plan.reads_statistics
        backbone = named_backbone(plan.backbone, data.input_shape, data.value_range, **network)
        if plan.model == HEAD:
            build_head = capsule_head if plan.reads_statistics else position_head
            return build_head(backbone, data.num_classes, value_range=data.value_range, **options)
        head = {key: value for key, value in options.items() if key in BACKBONE_SETTINGS}
        return models.from_backbone(backbone, data.num_classes, value_range=data.value_range, **head)
    options |= {"multi_label": multi_label} if row.takes_multi_label else {}
    if plan.model == ROCKET:
        assert data.train is not None
        count = example_count(data.input_shape) if plan.reads_statistics else first_rocket_capsnet.EXAMPLES
        options["examples"] = data.train.inputs(spread(data.train, count))
        if not plan.reads_statistics:
            options["value_range"] = data.value_range
            return first_rocket_capsnet.first_rocket_capsnet(data.input_shape, data.num_classes, **options)

    def built(shape: Shape, value_range: tuple[float, float]) -> Any:
        return getattr(models, row.builder)(shape, data.num_classes, value_range=value_range, **options)

    takes_spectrogram = is_audio and plan.model != ROCKET
    model = (
        on_spectrogram(built, data.input_shape[0]) if takes_spectrogram else built(data.input_shape, data.value_range)
    )
    model.spec = model.spec.replace(architecture=plan.model)
    return model


def build(plan: Plan, data: Data, start: keras.Model | None = None, builder: Builder | None = None) -> keras.Model:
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
        model.spec = model.spec.replace(input_kind=data.input_kind)
    return model
