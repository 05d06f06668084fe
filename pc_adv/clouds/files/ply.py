"""PLY files, text or binary, with any elements in any order."""

import re
import struct
from array import array
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pc_adv.clouds.files.parsing import bytes_of, check_count, check_whole, to_numbers, without_comments, xyz_first
from pc_adv.clouds.files.polygons import look_up, triangulate, unroll_strips
from pc_adv.support.errors import InputError

# The codes that both `struct` and NumPy know, by PLY's names.
_TYPES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"}
_TYPES |= {"int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I"}
_TYPES |= {"int64": "q", "uint64": "Q", "float16": "e", "float32": "f", "float64": "d"}
_BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}

# A name, the values' code and, for a list, the code of its length.
_Property = tuple[str, str, str | None]
# A property's name, its values in all rows and, for a list, how many each row has.
_Column = tuple[str, np.ndarray, np.ndarray | None]


class _Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


def read_ply(path: Path) -> np.ndarray:
    """Triangles `[faces, 3, 3]`, or the vertices `[points, columns]` of a file without faces."""
    elements = _read_elements(bytes_of(path).lstrip())
    vertices = xyz_first([(name, values) for name, values, sizes in elements.get("vertex", []) if sizes is None])
    triangles = np.empty((0, 3, 3))
    if faces := _vertex_lists(elements.get("face", [])):
        triangles = triangulate(vertices, *faces)
    if strips := _vertex_lists(elements.get("tristrips", [])):
        separated = np.insert(strips[0].astype(np.int64), np.cumsum(strips[1]), -1)
        check_count(len(separated), "corners of strips")
        triangles = np.concatenate([triangles, look_up(vertices, unroll_strips(separated))])
    return triangles if len(triangles) else vertices


def _vertex_lists(columns: list[_Column]) -> tuple[np.ndarray, np.ndarray] | None:
    likeliest_first = sorted(columns, key=lambda column: not column[0].startswith("vertex_ind"))
    return next(((values, sizes) for _, values, sizes in likeliest_first if sizes is not None), None)


def _read_elements(content: bytes) -> dict[str, list[_Column]]:
    # Binary data may start with the byte of a line feed, which a lone carriage return must not take with it.
    line_end = rb"\r" if re.match(rb"ply\r(?!\n)", content) else rb"(\r*\n|\Z)"
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*" + line_end, content, re.IGNORECASE)
    if end is None or content[:3].lower() != b"ply":
        raise InputError("it has no whole PLY header, from ply to end_header. It may be cut off.")
    encoding, elements = _parse_header(content[: end.start()].decode(errors="replace").lower())
    data = content[end.end() :]
    if encoding == "ascii":  # As doubles, text is read in the same way as binary data.
        data = to_numbers(without_comments(data)).tobytes()
    columns, offset = {}, 0
    for element in elements:
        columns[element.name], offset = _read_element(element, data, offset, _BYTE_ORDERS[encoding])
    if data[offset:].strip(b"" if encoding == "ascii" else b" \t\r\n\0\x1a"):
        raise InputError("it holds more data than its header declares, so one of them is wrong. Export it again.")
    return columns


def _parse_header(header: str) -> tuple[str, list[_Element]]:
    encoding = None
    elements: list[_Element] = []

    def code(name: str) -> str:
        return "d" if encoding == "ascii" else _TYPES[name]

    for line in re.split(r"[\r\n]+", header)[1:]:
        match line.partition("#")[0].split():
            case ["format", name, *_] if name in _BYTE_ORDERS:
                encoding = name
            case ["element", name, count] if count.isdecimal():
                check_count(int(count), "points" if name == "vertex" else f"{name} elements")
                elements.append(_Element(name, int(count), []))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= _TYPES.keys():
                elements[-1].properties.append((name, code(kind), code(length)))
            case ["property", kind, name, *_] if elements and kind in _TYPES:
                elements[-1].properties.append((name, code(kind), None))
            case ["format" | "element" | "property", *_]:
                raise InputError(f"its header line {line[:60]!r} is not valid PLY. Export it again.")
    if encoding is None:
        raise InputError("its header has no format line. Export it again.")
    return encoding, elements


def _read_element(element: _Element, data: bytes, offset: int, order: str) -> tuple[list[_Column], int]:
    """The element's columns, and the offset after it."""
    # Rows are most often all as long as the first, and then they are one array.
    places, lengths, end = _walk(element, min(element.rows, 1), data, offset, order)
    row_bytes = end - offset
    if 0 < row_bytes * element.rows <= len(data) - offset:
        columns = []
        for (name, code, length_code), place, length in zip(element.properties, places[0], lengths[0], strict=True):
            kind = np.dtype(order + code)
            values = np.ndarray((element.rows, length), kind, data, place, (row_bytes, kind.itemsize))
            sizes = None
            if length_code:
                counter = np.dtype(order + length_code)
                if np.any(np.ndarray(element.rows, counter, data, place - counter.itemsize, (row_bytes,)) != length):
                    break
                sizes = np.full(element.rows, length)
            columns.append((name, values.reshape(-1), sizes))
        else:
            return columns, offset + row_bytes * element.rows
    if row_bytes and not any(length_code for _, _, length_code in element.properties):
        check_whole((len(data) - offset) // row_bytes, element.rows, f"{element.name} rows")
    return _read_uneven_element(element, data, offset, order)


def _read_uneven_element(element: _Element, data: bytes, offset: int, order: str) -> tuple[list[_Column], int]:
    places, lengths, end = _walk(element, element.rows if element.properties else 0, data, offset, order)
    columns = []
    for (name, code, length_code), starts, sizes in zip(element.properties, places.T, lengths.T, strict=True):
        kind = np.dtype(order + code)
        at_every_byte = np.ndarray(max(len(data) - kind.itemsize + 1, 0), kind, data, strides=(1,))
        steps = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        values = at_every_byte[np.repeat(starts, sizes) + steps * kind.itemsize]
        columns.append((name, values, sizes if length_code else None))
    return columns, end


def _walk(element: _Element, rows: int, data: bytes, offset: int, order: str) -> tuple[np.ndarray, np.ndarray, int]:
    """Where each property's values start and how many there are, both `[rows, properties]`, and the offset after."""
    steps = [
        (struct.calcsize(order + code), struct.Struct(order + length_code) if length_code else None)
        for _, code, length_code in element.properties
    ]
    places, lengths = array("q"), array("q")
    for row in range(rows):
        for item_bytes, counter in steps:
            length = 1
            if counter:
                if offset + counter.size <= len(data):
                    (length,) = counter.unpack_from(data, offset)
                if length < 0 or length % 1:
                    raise InputError(f"{element.name} row {row + 1} does not fit its header. Export it again.")
                offset += counter.size
            places.append(offset)
            lengths.append(int(length))
            offset += item_bytes * int(length)
        if offset > len(data):
            check_whole(row, element.rows, f"{element.name} rows")
    shape = rows, len(steps)
    return np.array(places, np.int64).reshape(shape), np.array(lengths, np.int64).reshape(shape), offset
