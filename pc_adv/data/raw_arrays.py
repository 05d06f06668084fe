"""Clouds that are stored as bare arrays: NumPy's `.npy` and KITTI's `.bin`."""

from pathlib import Path

import numpy as np

from pc_adv.core.errors import InputError
from pc_adv.data.fields import positions_first
from pc_adv.data.limits import check_count

_KITTI_POINT_BYTES = 16


def read_npy(path: Path) -> np.ndarray:
    """`[points, columns]`."""
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
    try:
        stored = np.load(path, mmap_mode="r", allow_pickle=False)
    except ValueError as error:
        cause = "it holds Python objects, which are never loaded" if "object" in str(error) else "it is cut off"
        raise InputError(f"{cause}. Save a plain array of numbers with numpy.save.") from error
    if stored.dtype.names:
        check_count(stored.size)
        records = stored.reshape(-1)
        return positions_first([(name, records[name]) for name in stored.dtype.names])
    points = stored[0] if stored.ndim == 3 and len(stored) == 1 else stored
    if points.ndim == 2 and points.shape[0] == 3 and points.shape[1] > 9:  # Channels first, as PyTorch has them.
        points = points.T
    if points.ndim != 2 or points.shape[1] < 3 or points.dtype.kind not in "fiu":
        raise InputError(
            f"it holds {stored.dtype} of shape {stored.shape}, and not one cloud, [points, 3]. "
            "Reshape a depth camera's grid, or save each cloud of a batch by itself."
        )
    check_count(len(points))
    return np.asarray(points)


def read_kitti(path: Path) -> np.ndarray:
    """A Velodyne scan: x, y, z and intensity, `[points, 4]`."""
    count, spare = divmod(path.stat().st_size, _KITTI_POINT_BYTES)
    check_count(count)
    scan = np.fromfile(path, "<f4", 4 * count).reshape(-1, 4)
    if spare:
        raise InputError("it is cut off, or is not KITTI's four float32 values a point. Save it as NPY or PLY.")
    return scan
