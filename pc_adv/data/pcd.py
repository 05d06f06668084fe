"""The Point Cloud Library's PCD files."""

import io
import struct
from pathlib import Path

import numpy as np
import pypcd4

from pc_adv.core.errors import InputError
from pc_adv.data.limits import check_count, check_whole


def read_pcd(path: Path) -> np.ndarray:
    """The x, y and z fields, `[points, 3]`."""
    with path.open("rb") as file:
        header: list[str] = []
        while not header or not header[-1].upper().startswith("DATA"):
            line = file.readline(4096)
            if not line or b"\0" in line:
                raise InputError("it has no whole PCD header, which ends with a DATA line. It may be cut off.")
            header.append(line.decode("utf-8-sig", errors="replace").strip())
        if not any(line.upper().startswith("COUNT") for line in header):  # Optional, but pypcd4 needs it.
            fields = next((line.split()[1:] for line in header if line.upper().startswith("FIELDS")), [])
            header.append("COUNT" + " 1" * len(fields))
        metadata = pypcd4.MetaData.parse_header([line for line in header if not line.startswith("VERSION")])
        check_count(metadata.points)
        body = file.read()

    layout = metadata.build_dtype()
    names = [name.lower() for name in layout.names or ()]
    if not {"x", "y", "z"} <= set(names):
        raise InputError(f"it needs the fields x, y and z, but has: {' '.join(metadata.fields)}.")
    columns = [names.index(axis) for axis in "xyz"]
    if metadata.data == pypcd4.Encoding.ASCII:
        return _ascii_points(body, metadata.points, len(names))[:, columns]
    if metadata.data == pypcd4.Encoding.BINARY:
        check_whole(len(body) // layout.itemsize, metadata.points, "points")
    elif metadata.points:
        check_whole(len(body), 8, "bytes of sizes")
        check_whole(len(body) - 8, struct.unpack_from("<I", body)[0], "compressed bytes")
    cloud = pypcd4.PointCloud.from_fileobj(io.BytesIO(metadata.compose_header().encode() + body))
    return np.stack([cloud.pc_data[cloud.pc_data.dtype.names[column]] for column in columns], axis=-1)


def _ascii_points(body: bytes, points: int, width: int) -> np.ndarray:
    # pypcd4 splits on single spaces, and takes a space at the end of a row for one more column.
    rows = [row for row in body.splitlines() if row.strip()]
    check_whole(len(rows), points, "points")
    for number, row in enumerate(rows, 1):
        if (found := len(row.split())) != width:
            cause = "it is cut off: " if number == len(rows) and found < width else ""
            raise InputError(f"{cause}point {number} has {found} values, but the header declares {width}.")
    return np.loadtxt(rows, ndmin=2) if rows else np.empty((0, width))
