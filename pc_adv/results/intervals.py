"""How far a share that was measured on a sample may be from the truth."""

from scipy.special import betaincinv


def interval(successes: int, trials: int) -> tuple[float, float]:
    """The exact (Clopper-Pearson) 95% interval for a proportion."""
    low = betaincinv(successes, trials - successes + 1, 0.025) if successes > 0 else 0.0
    high = betaincinv(successes + 1, trials - successes, 0.975) if successes < trials else 1.0
    return float(low), float(high)


def interval_of(share: float, trials: int) -> list[float]:
    """The same from the share, as JSON holds it."""
    return list(interval(round(share * trials), trials))
