"""Means of one cloud's points under linear attention, and the way back. A general product is slow with so few heads.

Features are `[points, channels]`, scoring rows and means `[heads, channels]`, and weights `[heads, points]`.
"""

import numpy as np

from pc_adv.support.kernels import summing_kernel, summing_part


@summing_part
def _dot(first: np.ndarray, second: np.ndarray) -> np.float32:
    total = np.float32(0)
    for place in range(len(first)):
        total += first[place] * second[place]
    return total


@summing_kernel
def attend(features: np.ndarray, rows: np.ndarray, weights: np.ndarray, means: np.ndarray) -> None:
    """Fill `weights` with the softmax of the scores over the points, and `means`."""
    for point in range(len(features)):
        for head in range(len(rows)):
            weights[head, point] = _dot(features[point], rows[head])
    for head in range(len(rows)):
        highest, total = weights[head].max(), np.float32(0)
        for point in range(len(features)):
            weights[head, point] = np.exp(weights[head, point] - highest)
            total += weights[head, point]
        for point in range(len(features)):
            weights[head, point] /= total
    means[:] = 0
    for point in range(len(features)):
        for head in range(len(rows)):
            weight, own, mean = weights[head, point], features[point], means[head]
            for channel in range(len(own)):
                mean[channel] += weight * own[channel]


@summing_kernel
def attend_back(
    features: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    means: np.ndarray,
    upstream: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` with the features' gradient, from that of the means."""
    expected = [_dot(means[head], upstream[head]) for head in range(len(rows))]
    for point in range(len(features)):
        own = out[point]
        own[:] = 0
        for head in range(len(rows)):
            weight, pull, row = weights[head, point], upstream[head], rows[head]
            by_score = weight * (_dot(features[point], pull) - expected[head])
            for channel in range(len(own)):
                own[channel] += weight * pull[channel] + by_score * row[channel]
