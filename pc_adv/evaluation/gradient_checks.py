"""Whether a gradient agrees with what the model's scores really do."""

import numpy as np

from pc_adv.attacks.losses import log_odds
from pc_adv.victims.victim import Victim

_TRIALS = 32
_CLOSE = 0.2  # Of the two slopes' summed sizes. An unrelated gradient comes this close in a third of the trials.


def points_uphill(victim: Victim, inputs: np.ndarray, labels: np.ndarray, gradient: np.ndarray, extent: float) -> bool:
    """Whether steps along the gradient's signs mostly raise the loss, as those of any useful stand-in for it do."""
    direction, needed = np.sign(np.nan_to_num(gradient)), 0.25 if victim.abilities.is_random else 0.6
    for length in (1e-2, 1e-3, 1e-4):
        rises = _differences(victim, inputs, labels, length * extent * direction)[0]
        rises = rises[np.nan_to_num(rises) != 0]
        if len(rises) == 0 or np.mean(rises > 0) >= needed:
            return length == 1e-2 or len(rises) > 0
    return False


def contradicts_differences(
    victim: Victim, inputs: np.ndarray, labels: np.ndarray, gradient: np.ndarray, extent: float
) -> bool:
    """Whether central differences along random directions agree with each other, but not with the gradient.

    Where they disagree with each other, the model is flat, stepped or noisy, and they can judge nothing.
    """
    rows = np.arange(_TRIALS) % len(inputs)
    inputs, labels, gradient = inputs[rows], labels[rows], gradient[rows].reshape(_TRIALS, -1)
    directions = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), inputs.shape)
    can_judge = False
    for length in (1e-4, 1e-3, 1e-2):
        measured, moves = _differences(victim, inputs, labels, length * extent * directions)
        agreement = _agreement(measured, np.sum(gradient * moves.reshape(_TRIALS, -1), axis=1))
        if agreement >= 0.7:
            return False
        halved = _differences(victim, inputs, labels, length / 2 * extent * directions)[0]
        can_judge = can_judge or _agreement(measured, halved) >= max(0.8, agreement + 0.3)
    return can_judge


def _differences(
    victim: Victim, inputs: np.ndarray, labels: np.ndarray, step: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How much the loss changes from a step back to a step ahead, and the move between those, within the bounds."""
    ahead, back = (np.asarray(victim.spec.clip(inputs + sign * step), np.float32) for sign in (1, -1))
    high, low = (np.asarray(log_odds(victim.logits(end), labels.astype(np.int32))) for end in (ahead, back))
    return high - low, ahead - back


def _agreement(measured: np.ndarray, expected: np.ndarray) -> float:
    """The share of the trials in which they match, up to one positive factor, which no attack minds."""
    counts = np.nan_to_num(measured) != 0
    if counts.sum() < _TRIALS // 4:
        return 0.0
    measured, expected = measured[counts], np.nan_to_num(expected[counts])
    expected = expected * np.median(np.abs(measured)) / (np.median(np.abs(expected)) or 1)
    return float(np.mean(np.abs(measured - expected) <= _CLOSE * (np.abs(measured) + np.abs(expected))))
