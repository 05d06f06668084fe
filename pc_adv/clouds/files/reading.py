"""From a user's file to a cloud that a model can take."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from pc_adv.clouds.files.gltf import read_gltf
from pc_adv.clouds.files.las import read_las
from pc_adv.clouds.files.meshes import read_obj, read_off, read_stl
from pc_adv.clouds.files.parsing import MAX_BYTES, MAX_POINTS
from pc_adv.clouds.files.pcd import read_pcd
from pc_adv.clouds.files.ply import read_ply
from pc_adv.clouds.files.raw_arrays import read_kitti, read_npy
from pc_adv.clouds.files.tables.points import read_table
from pc_adv.clouds.geometry import UP_AXES, normalise, sample_surface, turned
from pc_adv.data.sources import decoding, naming
from pc_adv.support.errors import InputError, require_choice, require_count

# Each gives points `[points, columns]`, with x, y and z first, or triangles `[faces, 3, 3]`.
READERS: dict[str, Callable[[Path], np.ndarray]] = {
    ".off": read_off,
    ".ply": read_ply,
    ".obj": read_obj,
    ".stl": read_stl,
    **dict.fromkeys((".gltf", ".glb"), read_gltf),
    **dict.fromkeys((".las", ".laz"), read_las),
    ".pcd": read_pcd,
    **dict.fromkeys((".xyz", ".txt", ".csv", ".tsv", ".pts", ".asc"), read_table),
    ".npy": read_npy,
    ".bin": read_kitti,
}
# The vertical axis, where a format's specification fixes it.
FORMAT_UP = {".las": "z", ".laz": "z", ".bin": "z", ".gltf": "y", ".glb": "y"}


@dataclass(frozen=True)
class Cloud:
    """A file's shape.

    Attributes:
        points: float32 `[points, columns]`, ready for a model: Y up, centred, and inside the unit sphere.
        dropped: How many of the file's points, or a mesh's faces, were left out for holding NaN or infinity.
        size: How many points the file has, less those. None for a mesh, which gives as many as are asked for.
        up: The file's vertical axis, if its format fixes one.
        drawn: `points` in the file's own axes and units, as float64, and never repeated.
        stored: All of the file, in its own axes and units: points `[points, columns]` or triangles `[faces, 3, 3]`.
    """

    points: np.ndarray
    dropped: int
    size: int | None
    up: str | None
    path: Path
    drawn: np.ndarray = field(repr=False)
    stored: np.ndarray = field(repr=False)

    def sample(self, points: int = 1024, *, columns: int = 3, seed: int = 0, fill: bool = False) -> np.ndarray:
        """float64 `[points, columns]` in the file's own axes and units. The arguments are those of `read_cloud`."""
        _check_request(points, columns, seed)
        with naming(self.path):
            drawn = _draw(_finite_part(self.stored, columns), points, columns, seed)
        return np.resize(drawn, (points, columns)) if fill else drawn


def read_cloud(
    path: str | Path, points: int = 1024, *, up: str = "y", seed: int = 0, fill: bool = False, columns: int = 3
) -> Cloud:
    """Read a mesh or a cloud: OFF, PLY, OBJ, STL, glTF, PCD, LAS, LAZ, KITTI's BIN, NPY or a text table.

    Args:
        points: A mesh is sampled by area at this many points, and a larger cloud is thinned at random to it.
        up: The file's vertical axis: "x", "y" or "z", or "-y" and so on. ModelNet's meshes are "z".
        fill: Repeat the points of a smaller cloud until there are `points`. Otherwise it stays as it is.
        columns: After x, y and z come the file's other columns, in its order and units. A mesh has 6, with normals.
    """
    _check_request(points, columns, seed)
    require_choice("`up`", up, UP_AXES)
    path = Path(path)
    with decoding(path):
        stored = _read(path)
    with naming(path):
        shape = _finite_part(stored, columns)
        drawn = _draw(shape, points, columns, seed)
        upright = turned(drawn, up)
        cloud = np.hstack([normalise(upright[:, :3]), upright[:, 3:]], dtype=np.float32)
    return Cloud(
        points=np.resize(cloud, (points, columns)) if fill else cloud,
        dropped=len(stored) - len(shape),
        size=len(shape) if shape.ndim == 2 else None,
        up=FORMAT_UP.get(path.suffix.lower()),
        path=path,
        drawn=drawn,
        stored=stored,
    )


def _check_request(points: int, columns: int, seed: int) -> None:
    require_count("`points`", points)
    require_count("`columns`", columns, minimum=3)
    require_count("`seed`", seed, minimum=0)
    if points > MAX_POINTS:
        raise InputError(f"{points:,} points a cloud are over the limit of {MAX_POINTS:,}. Ask for fewer.")


def _read(path: Path) -> np.ndarray:
    if path.suffix.lower() not in READERS:
        raise InputError(f"its type is not one that is read. Convert it to one of {' '.join(READERS)}.")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise InputError(f"it has {size / 1e9:.1f} GB, over the limit of {MAX_BYTES / 1e9:g} GB. Thin it out first.")
    return np.asarray(READERS[path.suffix.lower()](path), np.float64)


def _finite_part(shape: np.ndarray, columns: int) -> np.ndarray:
    """The points, cut to `columns`, or the triangles, that hold no NaN or infinity."""
    if len(shape) == 0:
        raise InputError("it holds no points.")
    available = 6 if shape.ndim == 3 else shape.shape[1]  # A mesh gives normals.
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


def _draw(shape: np.ndarray, points: int, columns: int, seed: int) -> np.ndarray:
    """`points` points of a surface, or at most that many of a cloud."""
    random = np.random.default_rng(seed)
    if shape.ndim == 3:
        return sample_surface(shape, points, random, columns)
    return shape[random.choice(len(shape), points, replace=False)] if len(shape) > points else shape.copy()
