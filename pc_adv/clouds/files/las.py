"""LAS files and their compressed form, LAZ."""

from pathlib import Path

import laspy
import lazrs
import numpy as np

from pc_adv.clouds.files.parsing import check_count, check_whole
from pc_adv.support.errors import InputError

# The other standard fields describe the survey, not the surface.
_MEASUREMENTS = ("intensity", "red", "green", "blue", "nir")
_BLOCK_POINTS = 1_000_000


def read_las(path: Path) -> np.ndarray:
    """float64 `[points, columns]`: x, y, z, intensity, colours and extra fields. Withheld points are left out."""
    try:
        # Of the backends, this one starts no threads.
        with laspy.open(path, laz_backend=laspy.LazBackend.Lazrs, read_evlrs=False) as file:
            header = file.header
            check_count(header.point_count)
            if not header.are_points_compressed:
                stored = max(path.stat().st_size - header.offset_to_point_data, 0) // header.point_format.size
                check_whole(stored, header.point_count, "points")
            standard = [name for name in header.point_format.standard_dimension_names if name in _MEASUREMENTS]
            names = ["x", "y", "z", *standard, *header.point_format.extra_dimension_names]
            blocks = []
            for block in file.chunk_iterator(_BLOCK_POINTS):
                columns = np.column_stack([np.asarray(block[name], np.float64) for name in names])
                blocks.append(columns[np.asarray(block["withheld"]) == 0])
    except lazrs.LazrsError as error:
        raise InputError("its compressed points are damaged or cut off. Copy or export it again.") from error
    return np.concatenate(blocks) if blocks else np.empty((0, 3))
