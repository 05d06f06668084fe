"""Affine transforms of image batches, `[batch, height, width, channels]`, for augmentation and the affine study."""

from typing import Any

import numpy as np
from keras import ops
from numpy.typing import ArrayLike

from pc_adv.support.errors import InputError, require_choice

FILLS = {"edge": "nearest", "black": "constant"}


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
    require_choice("`fill`", fill, FILLS)
    moves = {"degrees": degrees, "right": right, "down": down, "zoom": zoom, "shear": shear}
    matrices = affine_matrices(len(images), images.shape[1], images.shape[2], **moves)
    return np.asarray(ops.image.affine_transform(images, matrices, fill_mode=FILLS[fill], data_format="channels_last"))


def affine_matrices(
    count: int,
    height: int,
    width: int,
    *,
    degrees: ArrayLike = 0.0,
    right: ArrayLike = 0.0,
    down: ArrayLike = 0.0,
    zoom: ArrayLike = 1.0,
    shear: ArrayLike = 0.0,
) -> np.ndarray:
    """The same moves as Keras takes them, `[count, 8]`."""
    amounts = [np.asarray(amount, np.float32) for amount in (degrees, right, down, zoom, shear)]
    degrees, right, down, zoom, shear = amounts
    if not all(np.isfinite(amount).all() for amount in amounts) or zoom.min() <= 0:
        raise InputError("A rotation, shift or zoom must be a finite number, and a zoom above 0.")
    centre_y, centre_x = (height - 1) / 2, (width - 1) / 2
    # Each output pixel looks up where it came from, so the steps are undone in reverse.
    cos, sin = np.cos(np.radians(degrees)) / zoom, np.sin(np.radians(degrees)) / zoom
    terms: list[Any] = []
    for by_x, by_y, centre in ((cos - shear * sin, -sin - shear * cos, centre_x), (sin, cos, centre_y)):
        terms += [by_x, by_y, centre - by_x * (centre_x + right) - by_y * (centre_y + down)]
    return np.stack([np.broadcast_to(term, count) for term in (*terms, 0, 0)], axis=1, dtype=np.float32)
