"""ResNets (He et al., 2016) with the weights of `timm` or of `transformers`."""

import itertools
import re
from collections.abc import Sequence

import keras
from keras import layers

from keras_capsules._utils.types import Tensor
from keras_capsules.models.architectures.parts import MOMENTUM
from keras_capsules.models.backbones.family import Config, Family, Weights
from keras_capsules.models.backbones.statistics import statistics_of

TIMM_NAMES = r"(wide_)?resnet(18|26|34|50|101|152)(_2)?"  # the others have another stem, groups or attention


def _timm_name(name: str) -> str:
    """`timm`'s name for a weight of `transformers`."""
    name = name.removeprefix("resnet.").replace("embedder.embedder.convolution", "conv1")
    name = name.replace("embedder.embedder.normalization", "bn1")
    name = re.sub(r"encoder\.stages\.(\d)\.layers", lambda match: f"layer{int(match[1]) + 1}", name)
    name = re.sub(r"layer\.(\d)\.convolution", lambda match: f"conv{int(match[1]) + 1}", name)
    name = re.sub(r"layer\.(\d)\.normalization", lambda match: f"bn{int(match[1]) + 1}", name)
    return name.replace("shortcut.convolution", "downsample.0").replace("shortcut.normalization", "downsample.1")


def resnet(config: Config, weights: Weights, size: Sequence[int]) -> keras.Model:
    """From normalized pixels to the last stage's map. The weights' names and shapes tell the depth."""
    if config.get("downsample_in_first_stage") or config.get("downsample_in_bottleneck"):
        raise NotImplementedError("only ResNets that halve their maps in 3x3 convolutions are read")
    weights = {_timm_name(name): value for name, value in weights.items()}

    def convolution(x: Tensor, source: str, norm_source: str, strides: int = 1) -> Tensor:
        kernel, name = weights[f"{source}.weight"].transpose(2, 3, 1, 0), source.replace(".", "_")
        if len(kernel) > 1 and strides > 1:  # PyTorch pads both sides alike
            x = layers.ZeroPadding2D(len(kernel) // 2, "channels_last", name=f"{name}_pad")(x)
        options = {"data_format": "channels_last", "use_bias": False, "kernel_initializer": "zeros", "name": name}
        conv = layers.Conv2D(kernel.shape[3], len(kernel), strides, "valid" if strides > 1 else "same", **options)
        norm = layers.BatchNormalization(momentum=MOMENTUM, epsilon=1e-5, name=f"{name}_norm")
        x = norm(conv(x))
        conv.set_weights([kernel])
        norm.set_weights([weights[f"{norm_source}.{x}"] for x in ("weight", "bias", "running_mean", "running_var")])
        return x

    def block(x: Tensor, source: str, strides: int) -> Tensor:
        y, depth = x, 3 if f"{source}.conv3.weight" in weights else 2
        for number in range(1, depth + 1):
            y = convolution(y, f"{source}.conv{number}", f"{source}.bn{number}", strides if number == depth - 1 else 1)
            y = layers.ReLU()(y) if number < depth else y
        if f"{source}.downsample.0.weight" in weights:
            x = convolution(x, f"{source}.downsample.0", f"{source}.downsample.1", strides)
        return layers.ReLU(name=source.replace(".", "_"))(layers.Add()([x, y]))

    images = keras.Input((*size, weights["conv1.weight"].shape[1]))
    x = layers.ReLU()(convolution(images, "conv1", "bn1", 2))
    x = layers.MaxPooling2D(3, 2, data_format="channels_last")(layers.ZeroPadding2D(1, "channels_last")(x))
    for stage in range(1, 5):
        sources = (f"layer{stage}.{index}" for index in itertools.count())
        for index, source in enumerate(itertools.takewhile(lambda name: f"{name}.conv1.weight" in weights, sources)):
            x = block(x, source, 2 if stage > 1 and index == 0 else 1)
    return keras.Model(images, x, name="resnet")


def _statistics(network: keras.Model) -> Tensor:
    """Of the last block of each stage."""
    last = {layer.name[5]: layer.output for layer in network.layers if re.fullmatch(r"layer\d_\d+", layer.name)}
    return statistics_of(list(last.values()))


def _matches(config: Config) -> bool:
    return config.get("model_type") == "resnet" or bool(re.fullmatch(TIMM_NAMES, str(config.get("architecture"))))


RESNET = Family(_matches, resnet, is_frozen=False, statistics=_statistics)
