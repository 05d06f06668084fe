"""The Point Cloud Library's PCD files."""

import io
import re
import struct
from pathlib import Path

import numpy as np
import pypcd4

from pc_adv.clouds.files.parsing import MAX_BYTES, bytes_of, check_count, check_whole, text_rows, to_numbers, xyz_first
from pc_adv.support.errors import InputError

_HEADER_BYTES = 1 << 20
_MOST_VALUES = 10_000
_PADDING = "_"


def read_pcd(path: Path) -> np.ndarray:
    """`[points, columns]`. A packed colour becomes red, green and blue, from 0 to 255."""
    header, body = _split(bytes_of(path))
    names, metadata = _parse_header(header)
    is_text = metadata.data == pypcd4.Encoding.ASCII
    columns = _text_columns(body, metadata) if is_text else _binary_columns(body, metadata)
    fields = []
    for name, count, kind, size in zip(names, metadata.count, metadata.type, metadata.size, strict=True):
        values, columns = np.stack(columns[:count], axis=-1), columns[count:]
        if metadata.data not in (pypcd4.Encoding.ASCII, pypcd4.Encoding.BINARY):
            values = values.T.reshape(values.shape)  # PCL keeps a point's values together, and pypcd4 assumes not.
        if name in ("rgb", "rgba") and (count, size) == (1, 4):
            packed = values.astype(np.float32).view(np.uint32) if kind == "F" else values.astype(np.int64)
            values = packed >> np.array([16, 8, 0]) & 0xFF
        if name != _PADDING:
            fields.append((name, values))
    return xyz_first(fields)


def _split(content: bytes) -> tuple[dict[str, list[str]], bytes]:
    """The header's values by their key, all in lower case, and the data."""
    end = re.search(rb"(?<![^\r\n])[ \t]*DATA[ \t]+\w+[ \t]*(\r*\n|\r|\Z)", content[:_HEADER_BYTES], re.IGNORECASE)
    rows = text_rows(content[: end.end() if end else 100])
    if end is None:
        raise InputError("it has no whole PCD header, which ends with a DATA line. It may be cut off.")
    lines = (row.decode("ascii", errors="replace").lower().split() for row in rows)
    return {words[0]: words[1:] for words in lines if words}, content[end.end() :]


def _parse_header(header: dict[str, list[str]]) -> tuple[list[str], pypcd4.MetaData]:
    """The names of the fields that hold values, and pypcd4's record of them."""
    if missing := [key for key in ("fields", "size", "type", "width") if not header.get(key)]:
        raise InputError(f"its header has no {missing[0].upper()} line. Export it again.")
    counts = [int(count) for count in header.get("count", ["1"] * len(header["fields"]))]
    if {len(header[key]) for key in ("fields", "size", "type")} != {len(counts)}:
        raise InputError("its header's FIELDS, SIZE, TYPE and COUNT differ in length. Export it again.")
    if sum(counts) > _MOST_VALUES:
        raise InputError(f"it declares {sum(counts):,} values a point. Export it with fewer fields.")
    kept = [place for place, count in enumerate(counts) if count]
    grid = int(header["width"][0]) * int(header.get("height", ["1"])[0])
    points = int(header["points"][0]) if "points" in header else grid
    check_count(points)
    metadata = pypcd4.MetaData(
        fields=[f"field{place}" for place in kept],  # Real names may repeat.
        size=[int(header["size"][place]) for place in kept],
        type=[header["type"][place].upper() for place in kept],
        count=[counts[place] for place in kept],
        points=points,
        width=points,
        data=header["data"][0],
    )
    return [header["fields"][place] for place in kept], metadata


def _text_columns(body: bytes, metadata: pypcd4.MetaData) -> list[np.ndarray]:
    # pypcd4 splits on single spaces, and takes a space at the end of a row for one more column.
    rows, width = text_rows(body), sum(metadata.count)
    check_whole(len(rows), metadata.points, "points")
    for number, row in enumerate(rows, 1):
        if (found := len(row.split())) != width:
            cause = "it is cut off: " if number == len(rows) and found < width else ""
            raise InputError(f"{cause}point {number} has {found} values, but the header declares {width}.")
    return list(to_numbers(b" ".join(rows)).reshape(-1, width).T)


def _binary_columns(body: bytes, metadata: pypcd4.MetaData) -> list[np.ndarray]:
    layout = metadata.build_dtype()
    if metadata.data == pypcd4.Encoding.BINARY:
        check_whole(len(body) // layout.itemsize, metadata.points, "points")
    elif metadata.points:
        check_whole(len(body), 8, "bytes of sizes")
        compressed, unpacked = struct.unpack_from("<II", body)
        check_whole(len(body) - 8, compressed, "compressed bytes")
        check_whole(unpacked // layout.itemsize, metadata.points, "points")
        if unpacked > MAX_BYTES:
            raise InputError(f"unpacked, it is over the limit of {MAX_BYTES / 1e9:g} GB. Thin it out first.")
    records = pypcd4.PointCloud.from_fileobj(io.BytesIO(metadata.compose_header().encode() + body)).pc_data
    return [records[name] for name in records.dtype.names]
