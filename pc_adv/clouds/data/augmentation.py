"""Random changes to training batches, `[batch, points, 3]`, with Y up."""

import numpy as np

_JITTER_CLIP_SIGMAS = 5  # PointNet clips its noise of 0.01 at 0.05.


def random_subset(clouds: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """`count` points of each cloud, drawn without replacement."""
    chosen = random.random(clouds.shape[:2]).argsort(axis=1)[:, :count]
    return np.take_along_axis(clouds, chosen[..., None], axis=1)


def rotate_about_y(clouds: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Turn each cloud about the vertical by its own uniform angle."""
    angles = random.uniform(0, 2 * np.pi, (len(clouds), 1)).astype(clouds.dtype)
    x, y, z = np.moveaxis(clouds, -1, 0)
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([x * cos - z * sin, y, x * sin + z * cos], axis=-1)


def stretched(clouds: np.ndarray, share: float, mirror: bool, random: np.random.Generator) -> np.ndarray:
    """Scale each axis of each cloud by up to that share, and perhaps mirror half of the clouds along X."""
    factors = 1 + random.uniform(-share, share, (len(clouds), 1, 3))
    factors[:, 0, 0] *= random.choice([-1, 1], len(clouds)) if mirror else 1
    return np.asarray(clouds * factors.astype(clouds.dtype))


def jitter(clouds: np.ndarray, sigma: float, random: np.random.Generator) -> np.ndarray:
    """Add clipped normal noise to every coordinate."""
    noise = random.standard_normal(clouds.shape, dtype=np.float32)
    return np.asarray(clouds + sigma * noise.clip(-_JITTER_CLIP_SIGMAS, _JITTER_CLIP_SIGMAS), clouds.dtype)
