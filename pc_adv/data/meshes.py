"""OFF, PLY, OBJ and STL files through trimesh, which is told nothing of textures and is not trusted to see a cut."""

import io
import re
import struct
from pathlib import Path

import numpy as np
import trimesh

from pc_adv.core.errors import InputError
from pc_adv.data.limits import check_count, check_whole

_STL_HEADER_BYTES, _STL_TRIANGLE_BYTES = 84, 50


def read_mesh(path: Path) -> np.ndarray:
    """Triangles `[faces, 3, 3]`, or the vertices `[points, 3]` of a file without faces."""
    kind = path.suffix.lower()[1:]
    prepare = {"off": _prepare_off, "ply": _prepare_ply, "obj": _prepare_obj, "stl": _prepare_stl}[kind]
    content = prepare(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    scene = trimesh.load_scene(io.BytesIO(content), kind, process=False, skip_materials=True, fix_texture=False)
    parts = list(scene.geometry.values())
    meshes = [part.vertices[part.faces] for part in parts if len(getattr(part, "faces", ()))]
    return np.concatenate(meshes or [part.vertices for part in parts] or [np.empty((0, 3))])


def _rows(text: bytes) -> list[bytes]:
    return [row for line in text.splitlines() if (row := line.partition(b"#")[0].strip())]


def _check_last_face(row: bytes) -> None:
    corners, *indices = row.split()
    check_whole(len(indices), int(corners), "corners in its last face")


def _prepare_off(content: bytes) -> bytes:
    # Many ModelNet files fuse the magic word with the counts, as in "OFF1046 900 0".
    text = b"\n".join(_rows(content))
    header = re.match(rb"(?:ST)?C?N?OFF\s*(\d+)\s+(\d+).*\n?", text, re.IGNORECASE)
    if header is None:
        raise InputError("it does not start with OFF and the counts of vertices and faces.")
    vertices, faces = map(int, header.groups())
    check_count(vertices)
    rows = text[header.end() :].splitlines()
    check_whole(len(rows), vertices + faces, "rows of vertices and faces")
    if faces:
        _check_last_face(rows[vertices + faces - 1])
    return b"OFF\n%d %d 0\n" % (vertices, faces) + text[header.end() :]


def _prepare_ply(content: bytes) -> bytes:
    end = re.search(rb"end_header[ \t]*\r?\n", content)
    if end is None or not content.lower().startswith(b"ply"):
        raise InputError("it has no whole PLY header, from ply to end_header. It may be cut off.")
    header = b"\n".join(row for row in _rows(content[: end.end()]) if not row.startswith((b"comment", b"obj_info")))
    counts = {name: int(count) for name, count in re.findall(rb"^element\s+(\S+)\s+(\d+)", header, re.MULTILINE)}
    check_count(counts.get(b"vertex", 0))
    body = content[end.end() :]
    if re.search(rb"format\s+ascii", header):
        rows = _rows(body)
        check_whole(len(rows), sum(counts.values()), "rows")
        last = next((name for name in reversed(counts) if counts[name]), None)
        if last == b"face":
            _check_last_face(rows[-1])
        elif last == b"vertex":
            check_whole(len(rows[-1].split()), len(rows[0].split()), "values in its last row")
        body = b"\n".join(rows)
    else:
        check_whole(len(body), _least_ply_bytes(header), "bytes of data or more")
    return header + b"\n" + body


def _least_ply_bytes(header: bytes) -> int:
    """The size of a binary PLY's data if its faces are triangles and its other lists are empty."""
    named = {b"char": 1, b"short": 2, b"int": 4, b"float": 4, b"double": 8}

    def size(kind: bytes) -> int:
        bits = re.search(rb"\d+", kind)
        return int(bits[0]) // 8 if bits else named.get(kind.removeprefix(b"u"), 0)

    total = count = 0
    for words in map(bytes.split, header.splitlines()):
        if words[0] == b"element":
            count = int(words[2])
        elif words[:2] == [b"property", b"list"]:
            total += count * (size(words[2]) + 3 * size(words[3]) * words[4].startswith(b"vertex_ind"))
        elif words[0] == b"property":
            total += count * size(words[1])
    return total


def _prepare_obj(content: bytes) -> bytes:
    """Only the positions and the faces' vertex numbers, so that materials cannot split or reorder the mesh."""
    rows = [row for row in map(bytes.split, _rows(re.sub(rb"\\\r?\n", b" ", content))) if row[0] in (b"v", b"f")]
    check_count(sum(row[0] == b"v" for row in rows))
    if any(len(row) < 4 for row in rows):
        raise InputError("a vertex or face has fewer than three values, so the file may be cut off.")
    vertices: list[bytes] = []
    faces = []
    for kind, *values in rows:
        if kind == b"v":
            vertices.append(b"v " + b" ".join(values[:3]))
        else:
            # A negative number counts back from the vertices so far.
            corners = [int(value.partition(b"/")[0]) for value in values]
            faces.append(b"f " + b" ".join(b"%d" % (c if c >= 0 else len(vertices) + 1 + c) for c in corners))
    return b"\n".join([*vertices, *faces, b""])


def _prepare_stl(content: bytes) -> bytes:
    # A binary STL may start with "solid" too, but only text is free of zero bytes.
    if b"\0" not in content:
        if b"endsolid" not in content.lower():
            raise InputError("it is text but has no endsolid, so it is cut off or is not an STL file.")
        check_count(content.lower().count(b"endfacet"), "triangles")
        return content
    check_whole(len(content), _STL_HEADER_BYTES, "header bytes")
    (triangles,) = struct.unpack_from("<I", content, _STL_HEADER_BYTES - 4)
    check_whole((len(content) - _STL_HEADER_BYTES) // _STL_TRIANGLE_BYTES, triangles, "triangles")
    check_count(triangles, "triangles")
    return content[: _STL_HEADER_BYTES + triangles * _STL_TRIANGLE_BYTES]
