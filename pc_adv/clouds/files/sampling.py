"""Drawing points from what a file holds: points `[points, columns]` or triangles `[faces, 3, 3]`."""

import copy

import numpy as np

from pc_adv.clouds.geometry import sample_surface
from pc_adv.support.errors import InputError

_MESH_COLUMNS = 6


def finite_part(shape: np.ndarray, columns: int) -> np.ndarray:
    """The points, cut to `columns`, or the triangles, that hold no NaN or infinity."""
    if len(shape) == 0:
        raise InputError("it holds no points.")
    available = _MESH_COLUMNS if shape.ndim == 3 else shape.shape[1]
    if available < columns:
        raise InputError(
            f"it gives {available} values a point, but {columns} are needed. "
            "Export it with the columns that the model was trained on, such as normals or intensity."
        )
    shape = shape[..., :columns]
    finite = np.isfinite(shape).reshape(len(shape), -1).all(axis=1)
    if not finite.any():
        raise InputError("every point in it is NaN or infinite.")
    return shape if finite.all() else shape[finite]


def draw(shape: np.ndarray, points: int, columns: int, seed: int) -> np.ndarray:
    """`points` points of a surface, each with its face's normal, or at most that many of a cloud."""
    random = np.random.default_rng(seed)
    if shape.ndim == 3:
        return (sample_surface if columns == 3 else _sample_with_normals)(shape, points, random)[:, :columns]
    return shape[random.choice(len(shape), points, replace=False)] if len(shape) > points else shape.copy()


def normal_columns(clouds: np.ndarray) -> slice | None:
    """The first three neighbouring columns after x, y and z that hold unit vectors, if any do."""
    for start in range(3, clouds.shape[-1] - 2):
        lengths = np.linalg.norm(clouds[..., start : start + 3], axis=-1)
        lengths = lengths[lengths > 0]  # Estimators leave zeros where they find no normal.
        if lengths.size and np.allclose(lengths, 1, atol=0.02):
            return slice(start, start + 3)
    return None


def _sample_with_normals(triangles: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    # A copy of the generator picks the faces that `sample_surface` does.
    twin = copy.deepcopy(random)
    positions = sample_surface(triangles, count, random)
    normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
    areas = np.linalg.norm(normals, axis=-1)
    faces = twin.choice(len(triangles), count, p=areas / areas.sum())
    return np.hstack([positions, normals[faces] / areas[faces, None]])
