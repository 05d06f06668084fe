"""Points from text tables, as scanners, pandas and spreadsheets write them."""

from pathlib import Path

import numpy as np

from pc_adv.clouds.files.tables.columns import point_columns
from pc_adv.clouds.files.tables.rows import point_rows
from pc_adv.clouds.files.tables.values import read_values


def read_table(path: Path) -> np.ndarray:
    """float64 `[points, columns]`: x, y and z, then the other measurements, with NaN for a missing value."""
    table = read_values(path)
    return point_columns(point_rows(table, path), table)
