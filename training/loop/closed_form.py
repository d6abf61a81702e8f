"""The capsule head's weights without gradient descent: ridge regression on statistics that are weighted by evidence.

Each group of statistics gives a linear kernel. A Gaussian process on the centred labels gets a weight for each kernel,
and a noise level, from its marginal likelihood. Its mean is linear in the statistics, and so fits the vote matrices.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg
from threadpoolctl import threadpool_limits

from keras_capsules.data import Split
from keras_capsules.inference.scoring import presence
from keras_capsules.models.head import COMPONENTS, Solution

STEPS, RATE = 30, 0.2  # of Adam, on the logarithms of the weights; the optimum itself fits a small set too closely
SAMPLE, SAMPLED_CLASSES = 800, 40  # the most inputs and classes that the weights are chosen on
MOST_IN_DUAL = 8000  # inputs, above which the system is one of the features
MOST_IN_PRIMAL = 12_288  # features, whose system takes 0.6 GB
CHUNK = 1024
EMPHASIS = 1 / 4  # the power of a class's weight that scales its score; chosen by cross-validation on six sets
ALL = slice(None)


def _chunks(split: Split) -> Iterator[tuple[slice, np.ndarray]]:
    return zip((slice(start, start + CHUNK) for start in range(0, len(split), CHUNK)), split.batches(CHUNK))


def _standardization(split: Split, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the scale of each value. A constant value has the scale 0."""
    first, sums, squares = split.inputs([0])[0], np.zeros(split.input_shape), np.zeros(split.input_shape)
    for rows, x in _chunks(split):
        x = x - first  # so that the variance is no difference of large numbers
        sums += np.tensordot(weights[rows], x, 1) / len(split)
        squares += np.tensordot(weights[rows], np.square(x, out=x), 1) / len(split)
    variance = np.maximum(squares - np.square(sums), 0)
    precision = (variance > 0) / (variance + 1e-3 * variance.mean(axis=1, keepdims=True) + 1e-30)  # some hardly vary
    scale = np.sqrt(precision / np.maximum((precision * variance).sum(axis=1, keepdims=True), 1e-30))
    return (first + sums).astype("float32"), scale.astype("float32")


def _sample(labels: np.ndarray) -> np.ndarray:
    """Rows of `SAMPLED_CLASSES` classes, or of as many as fill the sample: one input tells nothing of its class."""
    random = np.random.default_rng(0)
    order = random.permutation(len(labels))
    if labels.ndim == 2:
        return np.sort(order[:SAMPLE])
    classes, indices, counts = np.unique(labels[order], return_inverse=True, return_counts=True)
    places = np.empty(len(labels), int)  # of each input within its class
    places[np.argsort(indices, kind="stable")] = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    batch_of_class = random.permutation(len(classes)) // SAMPLED_CLASSES
    return np.sort(order[np.lexsort([places, batch_of_class[indices]])[:SAMPLE]])


def evidence_weights(kernels: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, float]:
    """For kernels `(groups, count, count)`, a weight for each, and the noise, in units of the weights' sum."""
    targets = targets[:, np.ptp(targets, axis=0) > 0]
    logs, (groups, count, _) = np.log(np.append(np.full(len(kernels), 1 / len(kernels)), 0.3)), kernels.shape
    first, second, flat = np.zeros(groups + 1), np.zeros(groups + 1), kernels.reshape(groups, -1)
    if targets.size:
        targets = (targets - targets.mean(axis=0)) / np.sqrt(targets.var(axis=0).mean())
    for step in range(1, STEPS + 1 if targets.size else 0):
        values = np.exp(logs).astype("float32")
        # The constant kernel stands for the labels' mean, which centring has taken out of all the others.
        covariance = (values[:-1] @ flat).reshape(count, count) + 1 + values[-1] * np.eye(count, dtype="float32")
        inverse = linalg.inv(covariance, overwrite_a=True, check_finite=False)
        solved = inverse @ targets
        slope = inverse - solved @ (solved.T / targets.shape[1])  # of the negative log-likelihood, by the covariance
        gradient = values * np.append(flat @ slope.ravel(), slope.trace())
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * np.square(gradient)
        logs -= RATE * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
    values = np.exp(logs) / np.exp(logs[:-1]).sum()
    return values[:-1], float(values[-1])


def _components(flat: np.ndarray, products: np.ndarray) -> np.ndarray:
    """The principal components of the rows of `flat`, from their dot products."""
    components, count = np.zeros((flat.shape[1], COMPONENTS), "float32"), len(flat)
    if rank := min(COMPONENTS, min(flat.shape) // 4):
        values, vectors = linalg.eigh(products, subset_by_index=(count - rank, count - 1))
        components[:, :rank] = flat.T @ (vectors * (values > 1e-4) / np.sqrt(np.maximum(values, 1e-4)))
    return components


def ridge(
    split: Split, mean: np.ndarray, factors: np.ndarray, y: np.ndarray, weights: np.ndarray, noise: float
) -> np.ndarray:
    """The weighted ridge regression of centred `y` on `(inputs - mean) * factors`: `(features, classes)`."""
    used, roots = np.flatnonzero(factors), np.sqrt(weights)[:, None]
    result = np.zeros((factors.size, y.shape[1]), "float32")
    mean, factors = mean.ravel()[used], factors.ravel()[used]
    parts = ((rows, (x.reshape(len(x), -1).take(used, 1) - mean) * factors * roots[rows]) for rows, x in _chunks(split))

    def solved(gram: np.ndarray, right: np.ndarray) -> np.ndarray:
        gram[np.diag_indices(len(gram))] += max(noise, 1e-6 * gram.trace())  # the least that float32 can tell from 0
        return linalg.cho_solve(linalg.cho_factor(gram, overwrite_a=True, check_finite=False), right)

    if len(used) and len(split) <= MOST_IN_DUAL:
        whole = np.concatenate([x for _, x in parts])
        result[used] = whole.T @ solved(whole @ whole.T, y * roots)
    elif len(used):
        gram, products = np.zeros((len(used), len(used)), "float32", order="F"), result[used]
        for rows, x in parts:
            gram = linalg.blas.ssyrk(1.0, x.T, 1.0, gram, overwrite_c=True)
            products += x.T @ (y[rows] * roots[rows])
        result[used] = solved(gram, products)
    return result


def _emphasis(labels: np.ndarray, weights: np.ndarray, num_classes: int) -> np.ndarray:
    """A factor for each class's score. With so many features every input is fitted closely, whatever its weight."""
    if labels.ndim == 2:  # each class has a threshold of its own
        return np.ones(num_classes, "float32")
    means = np.bincount(labels, weights, num_classes) / np.maximum(np.bincount(labels, minlength=num_classes), 1)
    return ((means / means.max()) ** EMPHASIS).astype("float32")


def solve(split: Split, num_classes: int, weights: np.ndarray | None = None, groups: slice = ALL) -> Solution:
    """For a split whose inputs are a backbone's statistics, and a weight for each input. Only `groups` are read."""
    weights = np.ones(len(split), "float32") if weights is None else (weights / weights.mean()).astype("float32")
    y, rows = presence(split.labels, num_classes).astype("float32"), _sample(split.labels)
    mean, scale = _standardization(split, weights)

    sample = (split.inputs(rows) - mean) * scale
    sample -= sample.mean(axis=0)
    kernels = np.stack([group @ group.T for group in np.ascontiguousarray(sample.swapaxes(0, 1))])
    shares = np.zeros(len(kernels))
    with threadpool_limits(1):  # NumPy's and SciPy's threads would wait for each other in each of its small steps
        shares[groups], noise = evidence_weights(kernels[groups], y[rows])
    if len(split) > MOST_IN_DUAL:  # a wide backbone keeps the groups that count most
        order = np.argsort(-shares)
        shares[order[1:][np.cumsum(np.count_nonzero(scale, axis=1)[order])[1:] > MOST_IN_PRIMAL]] = 0
    relevance = np.sqrt(shares, dtype="float32")[:, None]

    y -= (offsets := weights @ y / len(y))
    solution = ridge(split, mean, scale * relevance, y, weights, noise).reshape(*mean.shape, num_classes)
    components = _components(sample.reshape(len(rows), -1), kernels.sum(axis=0))
    emphasis = _emphasis(split.labels, weights, num_classes)
    return Solution(mean, scale, relevance, components, solution * emphasis, offsets * emphasis)
