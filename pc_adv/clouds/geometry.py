"""Sampling surfaces and bringing clouds into the frame that models are trained in."""

import numpy as np

from pc_adv.support.errors import InputError

# Each swaps the named axis with Y. For "z" that is (x, z, y), the frame of the shipped checkpoints' training data.
_TO_Y_UP = {"x": (1, 0, 2), "y": (0, 1, 2), "z": (0, 2, 1)}
UP_AXES = ("y", "z", "x", "-y", "-z", "-x")  # The likeliest first.


def sample_surface(triangles: np.ndarray, count: int, random: np.random.Generator, columns: int = 3) -> np.ndarray:
    """`[count, columns]`, uniform by area, from triangles `[faces, 3, 3]`: x, y and z, and then the face's normal."""
    corners, edges = triangles[:, 0], triangles[:, 1:] - triangles[:, :1]
    normals = np.cross(edges[:, 0], edges[:, 1])
    areas = np.linalg.norm(normals, axis=-1)
    if not areas.sum() > 0:
        raise InputError("its faces have no area, so there is no surface to sample.")
    faces = random.choice(len(triangles), count, p=areas / areas.sum())
    weights = random.random((count, 2))
    # Fold the half of the parallelogram that lies outside the triangle back into it.
    weights = np.where(weights.sum(axis=1, keepdims=True) > 1, 1 - weights, weights)
    positions = corners[faces] + np.einsum("ne,nec->nc", weights, edges[faces])
    return np.hstack([positions, normals[faces] / areas[faces, None]])[:, :columns]


def turned(clouds: np.ndarray, up: str) -> np.ndarray:
    """Clouds `[..., points, columns]` whose vertical is the axis `up`, with that axis as Y. Normals turn too."""
    result = np.array(clouds)
    for vector in filter(None, (slice(0, 3), _normal_columns(clouds))):
        swapped = clouds[..., vector][..., _TO_Y_UP[up[-1]]]
        result[..., vector] = swapped * (1, -1, -1) if up.startswith("-") else swapped
    return result


def _normal_columns(clouds: np.ndarray) -> slice | None:
    """The first three neighbouring columns after x, y and z that hold unit vectors, if any do."""
    for start in range(3, clouds.shape[-1] - 2):
        lengths = np.linalg.norm(clouds[..., start : start + 3], axis=-1)
        lengths = lengths[lengths > 0]  # Estimators leave zeros where they find no normal.
        if lengths.size and np.allclose(lengths, 1, atol=0.02):
            return slice(start, start + 3)
    return None


def normalise(points: np.ndarray) -> np.ndarray:
    """Centre a cloud on its mean and scale it into the unit sphere, as float32.

    The arithmetic is in float64, since survey coordinates lose their detail in float32.
    """
    points = np.asarray(points, np.float64)
    if not np.ptp(points, axis=0).any():
        raise InputError("all its points are in one place, so it has no shape.")
    centred = points - points.mean(axis=0)
    centred /= np.abs(centred).max()  # Squares of extreme units would overflow or vanish.
    return np.asarray(centred / np.linalg.norm(centred, axis=1).max(), np.float32)
