"""Clouds that are stored as bare arrays: NumPy's `.npy` and KITTI's `.bin`."""

from pathlib import Path

import numpy as np

from pc_adv.clouds.files.parsing import check_count, xyz_first
from pc_adv.support.errors import InputError

_OTHER_WIDTHS = (3, 5, 6, 7)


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
        return xyz_first([(name, records[name]) for name in stored.dtype.names])
    points = stored[0] if stored.ndim == 3 and len(stored) == 1 else stored
    if points.ndim == 2 and points.shape[0] == 3 and points.shape[1] > 9:  # Channels first, as PyTorch has them.
        points = points.T
    if points.ndim != 2 or points.shape[1] < 3 or points.dtype.kind not in "fiu":
        raise InputError(
            f"it holds {stored.dtype} of shape {stored.shape}, and not one cloud, [points, 3]. "
            "Reshape a depth camera's grid, or save each cloud of a batch by itself."
        )
    check_count(len(points))
    return np.array(points, np.float64)  # A copy, so that the file does not stay mapped.


def read_kitti(path: Path) -> np.ndarray:
    """A lidar scan's x, y, z and intensity, `[points, 4]`. In nuScenes' `.pcd.bin` the ring's number follows."""
    if path.with_suffix(".gltf").exists():
        raise InputError(f"it is the data of {path.with_suffix('.gltf').name}. Name that file instead.")
    width = 5 if path.name.lower().endswith(".pcd.bin") else 4
    count, spare = divmod(path.stat().st_size, 4 * width)
    check_count(count)
    scan = np.fromfile(path, "<f4", width * count).reshape(-1, width)
    if spare or not _is_scan(scan):
        raise InputError(
            f"it is cut off, or is not {width} float32 values a point, starting with x, y, z and intensity. "
            "Save another layout as NPY or PLY."
        )
    return scan


def _is_scan(scan: np.ndarray) -> bool:
    """The format has no header, so only the values can show another layout."""
    if np.any(scan[:, 3] < 0):
        return False
    values = np.nan_to_num(scan[:100_000].ravel(), posinf=0, neginf=0).astype(np.float64)
    # Other types, read as float32, give every order of magnitude.
    if np.mean((np.abs(values) > 1e8) | ((values != 0) & (np.abs(values) < 1e-30))) > 0.05:
        return False

    def contrast(width: int) -> float:
        """How much the columns differ when rows have this width, less what chance would give."""
        rows = values[: len(values) // width * width].reshape(-1, width)
        return float(rows.mean(axis=0).var() - 20 * values.var() / len(rows)) if len(rows) else 0

    own = max(contrast(scan.shape[1]), 0)
    return all(contrast(width) <= own for width in _OTHER_WIDTHS)
