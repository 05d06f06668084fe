"""OFF, OBJ and STL files. Each gives triangles `[faces, 3, 3]`, or without faces its vertices `[points, columns]`."""

import re
from pathlib import Path

import numpy as np

from pc_adv.clouds.files.parsing import bytes_of, check_count, check_whole, text_rows, to_numbers
from pc_adv.clouds.files.polygons import triangulate
from pc_adv.support.errors import InputError

_STL_HEADER_BYTES = 84
_STL_TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read_off(path: Path) -> np.ndarray:
    """An OFF file, with or without normals and colours."""
    text = b"\n".join(text_rows(bytes_of(path)))
    # Many ModelNet files fuse the magic word with the counts, as in "OFF1046 900 0".
    header = re.match(rb"(?:ST)?C?N?OFF\s*(\d+)\s+(\d+).*\n?", text, re.IGNORECASE)
    if header is None:
        raise InputError("it does not start with OFF and the counts of vertices and faces.")
    vertices, faces = map(int, header.groups())
    check_count(vertices)
    check_count(faces, "faces")
    rows = text[header.end() :].splitlines()
    check_whole(len(rows), vertices + faces, "rows of vertices and faces")
    polygons = []
    for row in rows[vertices : vertices + faces]:
        size, *corners = row.split()
        if not size.isdigit():
            raise InputError(f"{row[:40].decode(errors='replace')!r} stands where its counts put a face.")
        check_whole(len(corners), int(size), "corners in a face")
        polygons.append([int(corner) for corner in corners[: int(size)]])
    return _shape(_vertex_table(rows[:vertices]), polygons)


def read_obj(path: Path) -> np.ndarray:
    """A Wavefront file. Materials are never opened."""
    vertices: list[bytes] = []
    normals, polygons = [], []
    for row in text_rows(re.sub(rb"\\\r?\n", b" ", bytes_of(path))):
        kind, *values = row.lower().split()
        if kind in (b"v", b"f") and len(values) < 3:
            raise InputError("a vertex or face has fewer than three values, so the file may be cut off.")
        if kind == b"v":
            vertices.append(row[1:])
            check_count(len(vertices))
        elif kind == b"vn":
            normals.append(row[2:])
        elif kind == b"f":
            # Numbers start at 1, and a negative one counts back from the vertices so far.
            corners = (int(value.partition(b"/")[0]) for value in values)
            polygons.append([corner - 1 if corner >= 0 else len(vertices) + corner for corner in corners])
        elif kind == b"surf":
            raise InputError("it holds free-form surfaces, which are not read. Export it as polygons.")
    table = _vertex_table(vertices)
    if not polygons and normals and len(normals) == len(vertices):
        table = np.hstack([table, _vertex_table(normals)])
    return _shape(table, polygons)


def read_stl(path: Path) -> np.ndarray:
    """A text or binary STL file."""
    content = bytes_of(path)
    # A binary STL may start with "solid" too, but only text is free of zero bytes.
    if b"\0" not in content:
        return _read_text_stl(content.lower())
    if content.startswith((b"\xff\xfes\0", b"\xfe\xff\0s")):
        raise InputError("it is not UTF-8 or ASCII text. Save it as that.")
    check_whole(len(content), _STL_HEADER_BYTES, "header bytes")
    triangles = int.from_bytes(content[_STL_HEADER_BYTES - 4 : _STL_HEADER_BYTES], "little")
    check_whole((len(content) - _STL_HEADER_BYTES) // _STL_TRIANGLE.itemsize, triangles, "triangles")
    check_count(triangles, "triangles")
    return np.frombuffer(content, _STL_TRIANGLE, triangles, _STL_HEADER_BYTES)["corners"]


def _read_text_stl(text: bytes) -> np.ndarray:
    if text.rfind(b"endsolid") <= text.rfind(b"endfacet"):
        raise InputError("it is text but does not end with endsolid, so it is cut off or is not an STL file.")
    triangles = text.count(b"endfacet")
    check_count(triangles, "triangles")
    nameless = re.sub(rb"solid(?:(?!facet\s+normal)[^\r\n])*", b"", text)
    values = to_numbers(b" ".join(re.findall(rb"\bvertex\s+(\S+\s+\S+\s+\S+)", nameless)))
    if len(values) != 9 * triangles:
        raise InputError(f"its {triangles:,} facets have {len(values) // 3:,} vertices, not 3 each. Export it again.")
    return values.reshape(-1, 3, 3)


def _vertex_table(rows: list[bytes]) -> np.ndarray:
    """`[rows, columns]`, with as many columns as every row has."""
    values = to_numbers(b" ".join(rows))
    widths = np.array([len(row.split()) for row in rows], np.int64)
    width = int(widths.min()) if rows else 3
    check_whole(width, 3, "values for a vertex")
    return np.asarray(values[(np.cumsum(widths) - widths)[:, None] + np.arange(width)])


def _shape(vertices: np.ndarray, polygons: list[list[int]]) -> np.ndarray:
    corners = np.array([corner for polygon in polygons for corner in polygon], np.int64)
    triangles = triangulate(vertices, corners, np.array([len(polygon) for polygon in polygons], np.int64))
    return triangles if len(triangles) else vertices
