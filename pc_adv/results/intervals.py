"""How far a share that was measured on a sample may be from the truth."""

import numpy as np
from scipy.special import betaincinv, stdtrit


def interval(successes: int, trials: int) -> tuple[float, float]:
    """The exact (Clopper-Pearson) 95% interval for a proportion."""
    low = betaincinv(successes, trials - successes + 1, 0.025) if successes > 0 else 0.0
    high = betaincinv(successes + 1, trials - successes, 0.975) if successes < trials else 1.0
    return float(low), float(high)


def interval_of(share: float, trials: int) -> list[float]:
    """The same from the share, as JSON holds it."""
    return list(interval(round(share * trials), trials))


def mean_interval(shares: np.ndarray) -> list[float]:
    """Student's 95% interval for the mean of one share from 0 to 1 for each example."""
    if np.ptp(shares) == 0:  # They show no spread, which a few examples may well hide.
        return interval_of(float(shares[0]), len(shares)) if shares[0] in (0, 1) else [0.0, 1.0]
    margin = stdtrit(len(shares) - 1, 0.975) * shares.std(ddof=1) / np.sqrt(len(shares))
    return [float(max(0, shares.mean() - margin)), float(min(1, shares.mean() + margin))]
