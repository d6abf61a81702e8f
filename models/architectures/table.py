"""Every architecture, by the name that it has in settings. It imports no Keras, so that `--help` is quick."""

from typing import NamedTuple

SIZE = ("width", "resize_to")
CAPSULES = (*SIZE, "routings", "routing", "squash", "decoder", "reconstruction_weight")


class Architecture(NamedTuple):
    module: str  # in this package
    builder: str  # its function `(input_shape, num_classes, *, value_range, class_names, **settings)`
    settings: tuple[str, ...] = CAPSULES  # those that the builder takes
    loss: str = "margin"  # this and the next six are the defaults of those settings
    hard_margin: float = 0.2
    width: float = 0.25
    learning_rate: float = 0.002  # under the cosine schedule; half of it under the others
    muon: bool = True
    inputs_seen: int = 60_000  # in all epochs, of which there are 10 to 40
    prepare: str = "stretch"
    bfloat16: bool = False  # on images it is measured to learn as well in that, and faster
    score_kind: str = "lengths"  # as in its spec
    smallest: int = 1  # side of an image
    takes_multi_label: bool = False  # the builder needs to be told of inputs with several labels


ARCHITECTURES = {
    "capsnet": Architecture("capsnet", "CapsNet", smallest=17),
    "deepcaps": Architecture("deepcaps", "DeepCaps"),
    "dl_capsnet": Architecture("dl_capsnet", "DLCapsNet"),
    "feature_capsnet": Architecture(
        "feature_capsnet",
        "FeatureCapsNet",
        (*CAPSULES, "num_features", "centre_capsules"),
        "cross_entropy",
        score_kind="probabilities",
        smallest=17,
    ),
    "cnn": Architecture("cnn", "CNN", SIZE, "cross_entropy", score_kind="probabilities", takes_multi_label=True),
    "capsnext": Architecture("capsnext", "CapsNeXt", (*CAPSULES, "keep_poses"), "cross_entropy", bfloat16=True),
    "rot_capsnet": Architecture(
        "rot_capsnet", "RotCapsNet", (*CAPSULES, "angle_weight"), "cross_entropy", prepare="pad"
    ),
    "efficient_capsnet": Architecture("efficient_capsnet", "EfficientCapsNet", width=1.0, smallest=11),
    "matrix_capsnet": Architecture("matrix_capsnet", "MatrixCapsNet", loss="spread", learning_rate=0.02, smallest=13),
}
HEAD = "capsule_head"  # it needs a backbone, and so is no architecture of its own
ROCKET = "rocket_capsnet"  # it takes only signals, and fits its kernels to them
ROWS = ARCHITECTURES | {
    ROCKET: Architecture(
        ROCKET,
        "RocketCapsNet",
        ("routings", "routing", "squash", "decoder", "reconstruction_weight"),
        "cross_entropy",
        hard_margin=0.0,
        learning_rate=0.003,
        muon=False,
    ),
    HEAD: Architecture(
        HEAD,
        HEAD,
        ("resize_to", "routings", "routing", "squash"),
        "cross_entropy",
        hard_margin=0.0,
        learning_rate=0.003,
        muon=False,
        inputs_seen=1500,
    ),
}
