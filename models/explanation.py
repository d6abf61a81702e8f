"""Where a model looked. A capsule is a sum of votes, so each position's share in it is exact and needs no gradient."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_capsules.layers import CapsSum, DenseCaps, FeatureScores
from keras_capsules.layers.base import NoCouplings
from keras_capsules.layers.kernel_bank import BankCapsules, KernelBank
from keras_capsules.layers.kernel_statistics import KernelStatistics
from keras_capsules.layers.log_mel import HOP
from keras_capsules.layers.recording import Call
from keras_capsules.models import anatomy
from keras_capsules.models.backbones.statistics import BlockStatistics

Grid = tuple[int, ...]


class NoPositions(ValueError):
    """A model's votes do not keep their positions."""


def _centres(model: keras.Model, size: Grid, grid: Grid) -> list[np.ndarray]:
    """For each axis, where in the input the positions of a map of this `grid` lie. Unpadded windows leave a margin."""
    current, first, step = np.array(size), np.full(len(size), 0.5), np.ones(len(size))
    for layer in model.layers[1:]:
        after = tuple(keras.tree.flatten(layer.output)[0].shape[1 : 1 + len(size)])
        if len(keras.tree.flatten(layer.output)[0].shape) < len(size) + 2 or None in after or grid == tuple(current):
            continue
        config = {} if isinstance(layer, keras.Model) else layer.get_config()
        if config.get("padding") == "valid" and (window := config.get("kernel_size") or config.get("pool_size")):
            first, step = first + (np.array(window) - 1) / 2 * step, step * np.array(config["strides"])
        else:
            first, step = first + (current / after - 1) / 2 * step, step * current / after
        current = np.array(after)
    first, step = first + (current / grid - 1) / 2 * step, step * current / grid
    return [start + stride * np.arange(count) for start, stride, count in zip(first, step, grid)]


def _spread(shares: np.ndarray, centres: Sequence[np.ndarray], size: Grid) -> np.ndarray:
    """Each position's share, spread over the pixels around it. The sum stays."""
    for axis, (places, side) in enumerate(zip(centres, size), 1):
        reach = max(places[1] - places[0], 1) if len(places) > 1 else np.inf
        weights = np.maximum(1 - np.abs(np.arange(side) + 0.5 - places[:, None]) / reach, 1e-9)
        shares = np.moveaxis(np.moveaxis(shares, axis, -1) @ (weights / weights.sum(axis=1, keepdims=True)), -1, axis)
    return shares


def _over_samples(shares: np.ndarray, samples: int) -> np.ndarray:
    """The shares `(batch, positions)` of a sound, each divided among the whole frames that it covers."""
    each = HOP * math.ceil(samples / HOP / shares.shape[1])
    places = np.arange(samples) // each
    return shares[:, places] / np.bincount(places)[places]


def _grids(call: Call, calls: list[Call], rank: int) -> list[tuple[Grid, int]]:
    """The grid of each level that the layer routes, and its number of votes."""
    grids = []
    for level in keras.tree.flatten(call.inputs):
        summarized = [c.inputs for c in calls if isinstance(c.layer, CapsSum) and c.outputs.shape == level.shape]
        source = summarized[0] if summarized else level
        if len(source.shape) < rank + 3:
            raise NoPositions("Its primary capsules each see the whole input, so no position has a share.")
        votes = np.prod(source.shape[1 : rank + 1]) * (1 if summarized else source.shape[-2])
        grids.append((tuple(source.shape[1 : rank + 1]), int(votes)))
    return grids


def _array(tensor: object) -> np.ndarray:
    return ops.convert_to_numpy(ops.cast(tensor, "float32"))


def _vote_shares(head: keras.Layer, call: Call, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`(batch, votes)`, in units of the score of each input's class."""
    rows, capsules = np.arange(len(labels)), _array(anatomy.capsules_of(call))
    if not isinstance(head, FeatureScores):
        parts = _array(call.layer.shares(call.inputs, **call.options))[rows, :, labels]
        return parts * scores[rows, labels, None]
    # A class's logit is linear in the feature capsules. What all classes have in common does not count.
    kernel = _array(head.dense.kernel)
    readouts = (kernel - kernel.mean(axis=1, keepdims=True)).T[labels].reshape(capsules.shape)
    parts = _array(call.layer.shares(call.inputs, readouts=ops.array(readouts), **call.options)).sum(axis=2)
    return parts / (np.abs(parts).sum(axis=1, keepdims=True) + 1e-12) * scores[rows, labels, None]


def _readouts(routed: Call, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Under its couplings a score is linear in the primary capsules `(batch, 1, types, dim)`, with these factors."""
    layer, rows = routed.layer, np.arange(len(labels))
    couplings = _array(layer.couplings(routed.inputs))[rows, -1, :, labels] * layer.gain * layer.num_capsules
    matrices = np.moveaxis(_array(layer.kernels[0]), 2, 0)[labels] * couplings[..., None, None]
    total = np.einsum("bgk,bgkd->bd", _array(routed.inputs)[:, 0], matrices) + _array(layer.bias)[labels]
    direction = total * scores[rows, labels, None] / np.square(total).sum(axis=1, keepdims=True)
    return np.einsum("bgkd,bd->bgk", matrices, direction)


def _through_bank(calls: list[Call], readouts: np.ndarray) -> np.ndarray:
    """`(batch, steps)`. Each feature is a mean over windows."""
    [bank], [primary] = (
        [call for call in calls if isinstance(call.layer, kind)] for kind in (KernelBank, BankCapsules)
    )
    readouts = readouts.reshape(len(readouts), -1) * _array(BankCapsules.factors(primary.layer.moving_variance))
    return bank.layer.step_shares(bank.inputs, readouts, _array(primary.layer.moving_mean))


def _through_statistics(calls: list[Call], readouts: np.ndarray, size: Grid) -> np.ndarray:
    """`(batch, *size)`. Each statistic splits over the positions of its block."""
    [norm] = [call.layer for call in calls if hasattr(call.layer, "relevance")]
    readouts, usual = readouts * _array(norm.scale * norm.relevance), _array(norm.mean)
    if kernels := next((call for call in calls if isinstance(call.layer, KernelStatistics)), None):
        return kernels.layer.step_shares(kernels.inputs, readouts, usual)
    blocks = {call.layer.name: call for call in calls if isinstance(call.layer, BlockStatistics)}
    total, rows = np.zeros((len(readouts), *size)), len(usual) // len(blocks)
    for index, call in enumerate(blocks[name] for name in sorted(blocks)):
        part = slice(index * rows, (index + 1) * rows)
        shares = call.layer.shares(keras.tree.map_structure(_array, call.inputs), readouts[:, part], usual[part])
        if shares.ndim != total.ndim:
            raise NoPositions("Its backbone gives no map.")
        if len(size) == 1:
            total += _over_samples(shares, size[0])
            continue
        total += _spread(shares, [(np.arange(n) + 0.5) * side / n for n, side in zip(shares.shape[1:], size)], size)
    return total


def _of_batch(model: keras.Model, x: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    head, calls, size = anatomy.head_of(model), anatomy.calls_of(model, x), x.shape[1:-1]
    routed = [call for call in calls if isinstance(call.layer, DenseCaps)]
    if head is None or len(routed) != 1 or not routed[0].layer.has_couplings():
        raise NoPositions("It needs one layer that routes the votes of a map to class or feature capsules.")
    scores = _array([call.outputs for call in calls if call.layer is head][-1])
    labels = scores.argmax(axis=1) if labels is None else labels
    if any(isinstance(call.layer, KernelBank) for call in calls):
        maps: Any = _through_bank(calls, _readouts(routed[0], scores, labels))
    elif any(isinstance(call.layer, (BlockStatistics, KernelStatistics)) for call in calls):
        maps = _through_statistics(calls, _readouts(routed[0], scores, labels), size)
    else:
        spectrogram = anatomy.spectrogram_of(model)
        sides = tuple(spectrogram.output.shape[1:3]) if spectrogram else size
        grids, shares = _grids(routed[0], calls, len(sides)), _vote_shares(head, routed[0], scores, labels)
        maps = sum(
            _spread(level.reshape(len(x), *grid, -1).sum(axis=-1), _centres(model, sides, grid), sides)
            for level, (grid, _) in zip(np.split(shares, np.cumsum([n for _, n in grids])[:-1], axis=1), grids)
        )
        maps = _over_samples(maps.sum(axis=1), size[0]) if spectrogram else maps
    present = ~np.isnan(x).all(axis=-1).reshape(len(x), -1)  # padding has no share
    flat = np.reshape(maps, (len(x), -1)) * present
    unplaced = scores[np.arange(len(x)), labels] - flat.sum(axis=1)  # the bias's share
    flat = flat + present * (unplaced / np.maximum(present.sum(axis=1), 1))[:, None]
    return flat.reshape(len(x), *size).astype("float32")


def explain(model: keras.Model, x: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """`CapsuleModel.explain`, for labels that are indices."""
    batches = anatomy.batches(x)
    answer_batches = [None] * len(batches) if labels is None else np.split(labels, np.cumsum(list(map(len, batches))))
    try:
        return np.concatenate([_of_batch(model, *batch) for batch in zip(batches, answer_batches)])
    except (NoPositions, NoCouplings) as error:
        raise NoPositions(f"The model {model.name!r} cannot be explained. {error}") from None
