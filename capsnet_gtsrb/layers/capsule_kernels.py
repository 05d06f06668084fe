"""Compiled loops for the CapsuleNet's fast path: a round of routing, and the way back from a convolution's patches.

Routing takes one input capsule at a time for all examples, so its weights are read once and its votes never leave the
cache. A capsule's zeros, nine tenths of a trained network's, cost nothing.

Weights are `[inputs, size, units * classes]`. Arrays with a value for each class capsule are `[batch, units, PANEL]`.
"""

import numpy as np

from pc_adv.support.kernels import as_input, summing_kernel, summing_part
from pc_adv.support.lanes import PANEL, WIDTH, Lanes, falloff, filled_panel, load, load_panel, multiply_add, store


@summing_part
def _vote(capsule: np.ndarray, weights: np.ndarray, votes: np.ndarray) -> bool:
    """Fill `votes`, `[units * classes]` and a panel of zeros, unless the capsule is zero. Returns whether it did."""
    is_filled = False
    for entry in range(len(capsule)):
        value, own = capsule[entry], weights[entry]
        if value != 0 and is_filled:
            for place in range(len(own)):
                votes[place] += value * own[place]
        elif value != 0:
            for place in range(len(own)):
                votes[place] = value * own[place]
            is_filled = True
    return is_filled


@summing_part
def _agreements(votes: np.ndarray, classes: int, outputs: np.ndarray) -> Lanes:
    """The lanes beyond the classes are zero, since those of `outputs` are."""
    total = filled_panel(0)
    for unit in range(len(outputs)):
        total = multiply_add(load_panel(votes, unit * classes), load_panel(outputs, unit * PANEL), total)
    return total


@summing_part
def _couple(agreements: Lanes, classes: int, couplings: np.ndarray) -> None:
    store(couplings, 0, agreements)
    highest, total = couplings[0], np.float32(0)
    for lane in range(classes):
        highest = max(highest, couplings[lane])
    store(couplings, 0, filled_panel(highest) - agreements)
    for lane in range(0, classes, WIDTH):
        store(couplings, lane, falloff(load(couplings, lane)))
    for lane in range(classes):
        total += couplings[lane]
    for lane in range(PANEL):
        couplings[lane] = couplings[lane] * (np.float32(classes) / total) if lane < classes else 0


@summing_part
def _add_votes(votes: np.ndarray, classes: int, factors: Lanes, sums: np.ndarray) -> None:
    for unit in range(len(sums)):
        weighted = multiply_add(load_panel(votes, unit * classes), factors, load_panel(sums, unit * PANEL))
        store(sums, unit * PANEL, weighted)


@summing_kernel
def _route(capsules: np.ndarray, weights: np.ndarray, outputs: np.ndarray, sums: np.ndarray) -> None:
    """Add the votes to `sums`, each weighted by its agreement with `outputs`."""
    classes = weights.shape[2] // outputs.shape[1]
    votes, couplings = np.zeros(weights.shape[2] + PANEL, np.float32), np.empty(PANEL, np.float32)
    for number in range(len(weights)):
        for row in range(len(capsules)):
            if _vote(capsules[row, number], weights[number], votes):
                _couple(_agreements(votes, classes, outputs[row]), classes, couplings)
                _add_votes(votes, classes, load_panel(couplings, 0), sums[row])


@summing_kernel
def _route_back(
    capsules: np.ndarray,
    weights: np.ndarray,
    outputs: np.ndarray,
    upstream: np.ndarray,
    to_capsules: np.ndarray,
    to_outputs: np.ndarray,
) -> None:
    """From the gradient of those sums, add that of the `outputs` and of the capsules' entries that are not zero."""
    units, classes = outputs.shape[1], weights.shape[2] // outputs.shape[1]
    votes, to_votes = np.zeros(weights.shape[2] + PANEL, np.float32), np.empty(weights.shape[2] + PANEL, np.float32)
    couplings, pulls = np.empty(PANEL, np.float32), np.empty(PANEL, np.float32)
    for number in range(len(weights)):
        for row in range(len(capsules)):
            capsule = capsules[row, number]
            if not _vote(capsule, weights[number], votes):
                continue
            _couple(_agreements(votes, classes, outputs[row]), classes, couplings)
            store(pulls, 0, _agreements(votes, classes, upstream[row]))
            mean = np.float32(0)
            for lane in range(classes):
                mean += couplings[lane] * pulls[lane]
            factors = load_panel(couplings, 0)
            to_agreements = factors * (load_panel(pulls, 0) - filled_panel(mean / classes))
            _add_votes(votes, classes, to_agreements, to_outputs[row])
            for unit in range(units):  # Each panel overwrites the last one's spare lanes.
                place = (row * units + unit) * PANEL
                through_sums = factors * load_panel(upstream, place)
                store(to_votes, unit * classes, multiply_add(to_agreements, load_panel(outputs, place), through_sums))
            for entry in range(len(capsule)):
                if capsule[entry] != 0:
                    own, total = weights[number, entry], np.float32(0)
                    for place in range(len(own)):
                        total += own[place] * to_votes[place]
                    to_capsules[row, number, entry] = total


@summing_kernel
def add_patches(patches: np.ndarray, stride: int, channels: int, images: np.ndarray) -> None:
    """Add `[batch, rows, columns, side, side * channels]` to their places in `[batch, height, width * channels]`."""
    for number in range(len(patches)):
        for row in range(patches.shape[1]):
            for column in range(patches.shape[2]):
                for line in range(patches.shape[3]):
                    source = patches[number, row, column, line]
                    target = images[number, row * stride + line, column * stride * channels :]
                    for place in range(len(source)):
                        target[place] += source[place]


def weighted_sums(capsules: np.ndarray, weights: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """A round of routing. The `outputs` so far, and the sums, are `[batch, classes, units]`."""
    sums = np.zeros((len(capsules), outputs.shape[2], PANEL), np.float32)
    _route(as_input(capsules), as_input(weights), _by_unit(outputs), sums)
    return _by_class(sums, outputs.shape[1])


def gradients(
    capsules: np.ndarray, weights: np.ndarray, outputs: np.ndarray, upstream: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Those of `weighted_sums`, by the capsules and by the outputs."""
    by_unit = _by_unit(outputs)
    to_capsules, to_outputs = np.zeros(capsules.shape, np.float32), np.zeros(by_unit.shape, np.float32)
    _route_back(as_input(capsules), as_input(weights), by_unit, _by_unit(upstream), to_capsules, to_outputs)
    return to_capsules, _by_class(to_outputs, outputs.shape[1])


def _by_unit(outputs: np.ndarray) -> np.ndarray:
    return as_input(outputs.swapaxes(1, 2), PANEL)


def _by_class(outputs: np.ndarray, classes: int) -> np.ndarray:
    return np.ascontiguousarray(outputs[..., :classes].swapaxes(1, 2))
