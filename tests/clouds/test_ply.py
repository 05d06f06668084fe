import struct
from pathlib import Path

import numpy as np
import pytest

from pc_adv import InputError, read_cloud
from pc_adv.clouds.files.polygons import triangulate

CODES = {"uchar": "B", "short": "h", "int": "i", "float": "f", "double": "d"}
ENCODINGS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
# A house's wall: a square under a roof.
CORNERS = [(0, 0, 0), (2, 0, 0), (2, 2, 0), (0, 2, 0), (1, 3, 0)]
VERTICES = ("vertex", ["float x", "float y", "float z"], CORNERS)
INDICES = "list uchar int vertex_indices"
FACES = ("face", [INDICES], [([0, 1, 2, 3],), ([3, 2, 4],)])
WALLS = {
    "mixed polygons": [VERTICES, FACES],
    "one polygon": [VERTICES, ("face", ["list short short vertex_index"], [([0, 1, 2, 4, 3],)])],
    "faces first": [FACES, VERTICES],
    "strips": [VERTICES, ("tristrips", ["list int int vertex_indices"], [([0, 1, 3, 2, -1, 3, 2, 4],)])],
    "a strip on each row": [VERTICES, ("tristrips", [INDICES], [([0, 1, 3],), ([3, 1, 2],), ([3, 2, 4],)])],
    "strips and faces": [VERTICES, ("face", [INDICES], [([3, 2, 4],)]), ("tristrips", [INDICES], [([0, 1, 3, 2],)])],
    "other elements and properties": [
        ("camera", ["float x"], [(1,)]),
        ("nothing", ["list uchar int a"], []),
        (
            "vertex",
            ["double z", "list uchar float weights", "double x", "uchar red", "short y"],
            [(z, [0.5] * x, x, 9, y) for x, y, z in CORNERS],
        ),
        (
            "face",
            ["uchar flags", "list uchar float texcoord", INDICES, "float quality"],
            [(1, [], [0, 1, 2, 3], 0.5), (2, [0.5], [3, 2, 4], 1), (2, [], [0, 1], 1)],
        ),
        ("edge", ["int vertex1", "int vertex2"], [(0, 1)]),
    ],
}


def write_ply(elements, encoding, tail=b""):
    header, body = f"ply\nformat {encoding} 1.0\ncomment no end_header yet\n", b""
    for name, properties, rows in elements:
        header += f"element {name} {len(rows)}\n" + "".join(f"property {line}\n" for line in properties)
        for row in rows:
            codes, values = "", []
            for line, value in zip(properties, row, strict=True):
                kinds = [CODES[word] for word in line.split() if word in CODES]
                codes += kinds[0] + kinds[1] * len(value) if len(kinds) == 2 else kinds[0]
                values += [len(value), *value] if len(kinds) == 2 else [value]
            text = " ".join(map(str, values)).encode() + b"\n"
            body += text if encoding == "ascii" else struct.pack(ENCODINGS[encoding] + codes, *values)
    Path("a.ply").write_bytes(f"{header}end_header\n".encode() + body + tail)


def signed_areas(triangles):
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])[:, 2] / 2


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("kind", WALLS)
def test_every_valid_form_gives_the_same_wall(kind, encoding):
    write_ply(WALLS[kind], encoding, tail=b"\n")
    triangles = read_cloud("a.ply").stored
    areas = signed_areas(triangles)
    assert (areas.sum(), areas.min() > 0) == (5, True)
    np.testing.assert_allclose(areas @ triangles.mean(axis=1) / 5, (1, 19 / 15, 0))


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("faces", "tail", "message"),
    [([0, 1, 5], b"", "names a vertex"), ([0, 1, -1], b"", "names a vertex"), ([0, 1, 2], b"3 0 1 2", "more data")],
)
def test_defects_are_named(encoding, faces, tail, message):
    write_ply([VERTICES, ("face", [INDICES], [(faces,)])], encoding, tail)
    with pytest.raises(InputError, match=message):
        read_cloud("a.ply")


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("start", range(9))
def test_a_concave_face_is_covered_once_and_nothing_beside_it(start, direction):
    letter_u = [(0, 0), (1, 0), (3, 0), (3, 3), (2, 3), (2, 1), (1, 1), (1, 3), (0, 3)]
    corners = np.roll(np.arange(9), start)[::direction]
    areas = direction * signed_areas(triangulate(np.c_[letter_u, np.zeros(9)], corners, np.array([9])))
    assert (areas.sum(), areas.min() >= 0) == (7, True)
