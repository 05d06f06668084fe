"""PU-Net's training pairs, cut from whole clouds."""

import numpy as np
from scipy.spatial.transform import Rotation

from pc_adv.clouds.data.augmentation import jitter

_NOISE = 0.015  # The original's 0.025, on patches that it enlarges to the unit sphere.


def training_pairs(clouds: np.ndarray, size: int, ratio: int, random: np.random.Generator) -> tuple[np.ndarray, ...]:
    """From each cloud a patch, `[batch, size, 3]`, and before it an uneven share of 1 / ratio of the patch's points.

    A patch keeps its place and scale in the cloud, where the original centres and enlarges it, since a whole cloud is
    what DUP-Net gives the network. Both are turned, scaled and shifted alike, and half of the inputs get noise.
    """
    count = len(clouds)
    seeds = clouds[np.arange(count), random.integers(clouds.shape[1], size=count)]
    nearest_first = np.linalg.norm(clouds - seeds[:, None], axis=-1).argsort(axis=1)[:, :size]
    patches = np.take_along_axis(clouds, nearest_first[..., None], axis=1)
    patches = patches @ Rotation.from_quat(random.standard_normal((count, 4))).as_matrix()
    patches = patches * random.uniform(0.9, 1.1, (count, 1, 1)) + random.uniform(-0.1, 0.1, (count, 1, 3))
    patches = patches.astype(np.float32)

    # A draw without replacement, with a normal curve of weights over the distance from the seed.
    log_weights = -0.5 * ((np.linspace(0, 1, size) - random.uniform(0.1, 0.9, (count, 1))) / 0.3) ** 2
    chosen = np.argsort(-log_weights - random.gumbel(size=(count, size)), axis=1)[:, : size // ratio]
    inputs = np.take_along_axis(patches, random.permuted(chosen, axis=1)[..., None], axis=1)
    return np.where(random.random((count, 1, 1)) < 0.5, jitter(inputs, _NOISE, random), inputs), patches
