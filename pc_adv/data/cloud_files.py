"""From a user's file to a cloud that a model can take."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pc_adv.core.errors import InputError, first_line, require_choice, require_count
from pc_adv.data.geometry import UP_AXES, normalise, sample_surface, turn_y_up
from pc_adv.data.limits import MAX_BYTES, check_count
from pc_adv.data.meshes import read_mesh
from pc_adv.data.pcd import read_pcd
from pc_adv.data.tables import read_table


@dataclass(frozen=True)
class Cloud:
    """A file's shape, ready for a model.

    Attributes:
        points: float32 `[points, 3]`: Y up, centred, and inside the unit sphere.
        dropped: How many of the file's points, or a mesh's faces, were left out for holding NaN or infinity.
    """

    points: np.ndarray
    dropped: int


def _read_npy(path: Path) -> np.ndarray:
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError as error:
        cause = "it holds Python objects, which are never loaded" if "object" in str(error) else "it is cut off"
        raise InputError(f"{cause}. Save a plain array of numbers with numpy.save.") from error
    if {"x", "y", "z"} <= set(stored.dtype.names or ()):
        check_count(stored.size)
        return np.stack([stored[axis].ravel() for axis in "xyz"], axis=-1)
    points = stored[0] if stored.ndim == 3 and len(stored) == 1 else stored
    if points.ndim == 2 and points.shape[0] == 3 and points.shape[1] > 9:  # Channels first, as PyTorch has them.
        points = points.T
    if points.ndim != 2 or points.shape[1] < 3 or points.dtype.kind not in "fiu":
        raise InputError(
            f"it holds {stored.dtype} of shape {stored.shape}, and not one cloud, [points, 3]. "
            "Reshape a depth camera's grid, or save each cloud of a batch by itself."
        )
    check_count(len(points))
    return np.asarray(points[:, :3])


# Each gives points `[points, 3]` or triangles `[faces, 3, 3]`.
READERS: dict[str, Callable[[Path], np.ndarray]] = {
    **dict.fromkeys((".off", ".ply", ".obj", ".stl"), read_mesh),
    ".pcd": read_pcd,
    **dict.fromkeys((".xyz", ".txt", ".csv", ".tsv", ".pts", ".asc"), read_table),
    ".npy": _read_npy,
}


def read_cloud(path: str | Path, points: int = 1024, *, up: str = "y", seed: int = 0, fill: bool = False) -> Cloud:
    """Read an OFF, PLY, OBJ, STL, PCD, NPY or text file.

    Args:
        points: A mesh is sampled by area at this many points, and a larger cloud is thinned at random to it.
        up: The file's vertical axis: "x", "y" or "z", or "-y" and so on. ModelNet's meshes are "z".
        fill: Repeat the points of a smaller cloud until there are `points`. Otherwise it stays as it is.
    """
    require_count("points", points)
    require_count("seed", seed, minimum=0)
    require_choice("up", up, UP_AXES)
    random = np.random.default_rng(seed)
    try:
        shape, dropped = _finite_part(_read(Path(path)))
        if shape.ndim == 3:
            shape = sample_surface(shape, points, random)
        elif len(shape) > points:
            shape = shape[random.choice(len(shape), points, replace=False)]
        cloud = normalise(turn_y_up(shape, up))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return Cloud(np.resize(cloud, (points, 3)) if fill else cloud, dropped)


def _read(path: Path) -> np.ndarray:
    if not path.is_file():
        raise InputError("it is a folder. Name the files in it." if path.is_dir() else "there is no such file.")
    reader = READERS.get(path.suffix.lower())
    if reader is None:
        raise InputError(f"its type is not one that is read. Convert it to one of {' '.join(READERS)}.")
    size = path.stat().st_size
    if size == 0:
        raise InputError("it is empty.")
    if size > MAX_BYTES:
        raise InputError(f"it has {size / 1e9:.1f} GB, over the limit of {MAX_BYTES / 1e9:g} GB. Thin it out first.")
    try:
        return np.asarray(reader(path), np.float64)
    except InputError:
        raise
    except Exception as error:  # The parsers raise whatever a damaged file happens to trigger.
        raise InputError(f"it cannot be read as {path.suffix[1:].upper()} ({first_line(error)}).") from error


def _finite_part(shape: np.ndarray) -> tuple[np.ndarray, int]:
    if len(shape) == 0:
        raise InputError("it holds no points.")
    finite = np.isfinite(shape).reshape(len(shape), -1).all(axis=1)
    if not finite.any():
        raise InputError("every point in it is NaN or infinite.")
    return shape[finite], int(np.sum(~finite))
