"""Affine transforms of image batches, `[batch, height, width, channels]`, for augmentation and the affine study."""

import numpy as np
from numpy.typing import ArrayLike

from pc_adv.core.errors import InputError, require_choice

FILLS = ("edge", "black")


def affine(
    images: np.ndarray,
    *,
    degrees: ArrayLike = 0.0,
    right: ArrayLike = 0.0,
    down: ArrayLike = 0.0,
    zoom: ArrayLike = 1.0,
    shear: ArrayLike = 0.0,
    fill: str = "edge",
) -> np.ndarray:
    """Shear, zoom and turn each image about its centre, then shift it, with bilinear interpolation.

    Each amount is one number, or one for each image.

    Args:
        degrees: Anticlockwise.
        right: In pixels, as is `down`.
        zoom: Above 1 enlarges.
        shear: Columns by which a row moves for each row that it lies below the centre.
        fill: What comes into view from outside: the nearest "edge" pixel, or "black".
    """
    require_choice("fill", fill, FILLS)
    amounts = [np.asarray(amount, np.float32).reshape(-1, 1, 1) for amount in (degrees, right, down, zoom, shear)]
    degrees, right, down, zoom, shear = amounts
    if not all(np.isfinite(amount).all() for amount in amounts) or zoom.min() <= 0:
        raise InputError("A rotation, shift or zoom must be a finite number, and a zoom above 0.")
    centre_y, centre_x = (images.shape[1] - 1) / 2, (images.shape[2] - 1) / 2
    rows, columns = np.indices(images.shape[1:3], np.float32)
    # Each output pixel looks up where it came from, so the steps are undone in reverse.
    x, y = columns - centre_x - right, rows - centre_y - down
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    x, y = (cos * x - sin * y) / zoom, (sin * x + cos * y) / zoom
    return _interpolate(images, x - shear * y + centre_x, y + centre_y, fill)


def _interpolate(images: np.ndarray, x: np.ndarray, y: np.ndarray, fill: str) -> np.ndarray:
    # With a frame of one pixel, clamping a position gives the fill.
    framed = np.pad(images, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge" if fill == "edge" else "constant")
    count, height, width, channels = framed.shape
    x, y = np.clip(x + 1, 0, width - 1), np.clip(y + 1, 0, height - 1)
    left, top = np.minimum(np.floor(x), width - 2), np.minimum(np.floor(y), height - 2)
    across, below = (x - left)[..., None], (y - top)[..., None]
    corner = (np.arange(count)[:, None, None] * height + top.astype(int)) * width + left.astype(int)
    pixels = framed.reshape(-1, channels)

    def along_row(start: np.ndarray) -> np.ndarray:
        first = pixels.take(start, axis=0)
        return np.asarray(first + across * (pixels.take(start + 1, axis=0) - first))

    upper = along_row(corner)
    return np.asarray(upper + below * (along_row(corner + width) - upper), np.float32)
