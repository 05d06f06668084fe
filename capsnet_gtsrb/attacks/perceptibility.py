"""How visible a change to an 8-bit image, `[height, width, channels]`, is. Results are for values in [0, 1]."""

import numpy as np
from scipy.ndimage import correlate

# A flat area has no deviation, and would make any change there infinitely large.
SMALLEST_DEVIATION = 1 / 255


def standard_deviation(image: np.ndarray, window: int | None = None) -> np.ndarray:
    """Equation 1 for every value: its channel's standard deviation, less the value's own term.

    With the paper's M = N = 32 that hardly varies within a channel, and is highest for the values nearest the mean.
    An odd `window` takes a square of that side around each pixel instead, cut off at the image's border.
    """

    def area_sums(values: np.ndarray) -> np.ndarray:
        if window is None:
            return np.asarray(values.sum(axis=(0, 1)))
        return np.asarray(correlate(values, np.ones((window, window, 1)), mode="constant"))

    # Whole numbers, so that equal deviations come out exactly equal and ties break the same way everywhere.
    levels = image.astype(np.float64)
    count, total, squares = area_sums(np.ones_like(levels)), area_sums(levels), area_sums(levels**2)
    scaled_variance = count * (count * squares - total**2) - (count * levels - total) ** 2
    return np.asarray(np.maximum(np.sqrt(np.maximum(scaled_variance, 0) / count**3) / 255, SMALLEST_DEVIATION))


def distance(clean: np.ndarray, changed: np.ndarray, window: int | None = None) -> float:
    """D of Equation 2: each value's absolute change over the clean image's deviation there, summed."""
    return float(np.sum(np.abs(_change(clean, changed)) / standard_deviation(clean, window)))


def norms(clean: np.ndarray, changed: np.ndarray) -> dict[str, float]:
    """The change's L0 (in values, of which a colour pixel has three), L2 and L-infinity."""
    change = _change(clean, changed)
    l2, linf = float(np.linalg.norm(change)), float(np.abs(change).max())
    return {"l0": int(np.count_nonzero(change)), "l2": l2, "linf": linf}


def _change(clean: np.ndarray, changed: np.ndarray) -> np.ndarray:
    return np.asarray(np.subtract(changed, clean, dtype=np.float64) / 255)
