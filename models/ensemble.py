"""Several models as one."""

import warnings
from collections.abc import Sequence

import keras

from keras_capsules._utils.types import Tensor
from keras_capsules.models.backbones.backbone import Backbone
from keras_capsules.models.capsule_model import NESTING_WARNING, CapsuleModel
from keras_capsules.models.copying import copy_model
from keras_capsules.seen import SeenInputs
from keras_capsules.spec import spec_of

_SHARED = ("input_shape", "num_classes", "class_names", "value_range", "preprocessing", "label_kind")


def _on_shared_backbone(inputs: Tensor, members: Sequence[keras.Model]) -> tuple[Tensor, list[keras.Model]] | None:
    """The features and the members' heads, if all members have the same frozen backbone."""
    found = [Backbone.find(member) if isinstance(member, CapsuleModel) else None for member in members]
    frozen = [part for backbone in found if backbone and (part := backbone.frozen_part()) and not part.passes_inputs_on]
    if len(frozen) < len(members) or len({backbone.fingerprint for backbone in frozen}) > 1:
        return None
    return copy_model(frozen[0].network)(inputs), [CapsuleModel(*backbone.head_alone()) for backbone in frozen]


def Ensemble(members: Sequence[keras.Model], softmax: bool = False) -> CapsuleModel:
    """A model that averages the scores of copies of `members`. A frozen backbone that they share is kept once.

    Args:
        members: Trained models that agree in input shape, value range and classes.
        softmax: Pass each member's scores through a softmax before averaging, as the DL-CapsNet paper does.
    """
    if not members:
        raise ValueError("An Ensemble needs at least one member.")
    specs = [spec_of(member) for member in members]
    for field in _SHARED:
        values = [vars(spec)[field] for spec in specs]
        if other := [[value] for value in values if value != values[0]]:
            raise ValueError(f"An Ensemble's members must agree in {field}, but {values[0]} is not {other[0][0]}.")

    inputs = keras.Input(members[0].input_shape[1:], name="images")
    features, members = _on_shared_backbone(inputs, members) or (inputs, members)
    scores = []
    for number, member in enumerate(map(copy_model, members), 1):
        member.name = f"member_{number}"
        if isinstance(member, CapsuleModel):  # the ensemble stores its members' digests once
            member.spec = member.spec.replace(seen=SeenInputs())
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", NESTING_WARNING)
            score = member(features)
        scores.append(keras.layers.Softmax(dtype="float32")(score) if softmax else score)
    mean = keras.layers.Average(dtype="float32", name="scores")(scores) if len(scores) > 1 else scores[0]
    model = CapsuleModel(inputs, mean, name="ensemble")
    shared = {field: vars(specs[0])[field] for field in _SHARED}
    model.spec = model.spec.replace(**shared, seen=SeenInputs.union(spec.seen for spec in specs))
    return model
