"""A `CapsuleModel`'s config in every earlier format, as one of today's."""

from typing import Any

import keras

from keras_capsules.seen import SeenInputs

FORMAT_VERSION = 3
# Format 1 named a model after its architecture, perhaps with a suffix.
_FORMAT_1_ARCHITECTURES = (
    *("capsnet", "deepcaps", "dl_capsnet", "feature_capsnet", "cnn"),
    *("capsnext", "rot_capsnet", "efficient_capsnet", "matrix_capsnet"),
)


def _from_format_1(config: dict[str, Any]) -> dict[str, Any]:
    card = keras.saving.deserialize_keras_object(config.pop("card"))
    renamed = {"usual": "ood_statistics", "limit": "threshold"}
    calibration = card.get("calibration")
    return config | {
        "format": 2,
        "spec": {
            "architecture": next(
                (a for a in _FORMAT_1_ARCHITECTURES if f"{config['name']}_".startswith(f"{a}_")), None
            ),
            "value_range": card["value_range"],
            "preprocessing": card["preparation"],
            "class_names": card["class_names"],
            "label_kind": "multi" if card["multi_label"] else "single",
            "calibration": calibration and {renamed.get(key, key): value for key, value in calibration.items()},
            "seen": {},
        },
    }


def _from_format_2(config: dict[str, Any]) -> dict[str, Any]:
    """It stored digests alone, and every run with validation inputs kept its best epoch."""
    digests = config["spec"]["seen"]
    seen = SeenInputs(chose_epoch=bool(digests.get("validation"))).get_config() | digests
    return config | {"format": 3, "spec": config["spec"] | {"seen": seen}}


def migrated(config: dict[str, Any]) -> dict[str, Any]:
    if config["format"] > FORMAT_VERSION:
        raise ValueError("This model was saved by a newer keras-capsules. Upgrade to load it.")
    config = dict(config)
    for step in (_from_format_1, _from_format_2)[config["format"] - 1 :]:
        config = step(config)
    return config
