import base64
import json
from pathlib import Path

import numpy as np
import pytest

from pc_adv import InputError, read_cloud

SQUARE = np.array([(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)], "<f4")
NORMALS = np.tile(np.array([0, 0, 1], "<f4"), (4, 1))
BUFFER = np.hstack([SQUARE, NORMALS]).tobytes() + bytes([0, 1, 3, 2])
EMBEDDED = "data:application/octet-stream;base64," + base64.b64encode(BUFFER).decode()
VECTORS = {"bufferView": 0, "componentType": 5126, "count": 4, "type": "VEC3"}


def read(part=None, uri=EMBEDDED, positions=VECTORS, **changes):
    tree = {
        "asset": {"version": "2.0"},
        "buffers": [{"uri": uri, "byteLength": len(BUFFER)}],
        "bufferViews": [
            {"buffer": 0, "byteLength": 96, "byteStride": 24},
            {"buffer": 0, "byteOffset": 96, "byteLength": 4},
        ],
        "accessors": [
            positions,
            VECTORS | {"byteOffset": 12},
            {"bufferView": 1, "componentType": 5121, "count": 4, "type": "SCALAR"},
        ],
        "meshes": [{"primitives": [{"attributes": {"NORMAL": 1, "POSITION": 0}, "mode": 0} | (part or {})]}],
        "nodes": [{"mesh": 0}],
        "scenes": [{"nodes": [0]}],
    }
    Path("model").mkdir(exist_ok=True)
    Path("model/a.gltf").write_text(json.dumps(tree | changes))
    return read_cloud("model/a.gltf")


def test_nodes_place_points_and_turn_their_normals():
    lifted = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 7, 1]
    nodes = [
        {"rotation": [0.5**0.5, 0, 0, 0.5**0.5], "scale": [2, 3, 1], "translation": [5, 0, 0], "children": [1]},
        {"mesh": 0, "matrix": lifted},
        {"mesh": 0},
        {"mesh": 0, "name": "in another scene"},
    ]
    cloud = read(nodes=nodes, scenes=[{"nodes": [3]}, {"nodes": [0, 2]}], scene=1)
    placed = [(5 + 2 * x, -7, 3 * y, 0, -1, 0) for x, y, _ in SQUARE]
    np.testing.assert_allclose(cloud.stored, [*placed, *np.hstack([SQUARE, NORMALS])], atol=1e-9)
    assert (cloud.up, cloud.size) == ("y", 8)


@pytest.mark.parametrize("part", [{"mode": 5, "indices": 2}, {"mode": 6}], ids=["strip", "fan"])
@pytest.mark.parametrize("mirror", [1, -1])
def test_strips_and_fans_cover_the_square_and_face_its_front(part, mirror):
    points = read(part, nodes=[{"mesh": 0, "scale": [mirror, 1, 1]}]).sample(4000, columns=6)
    np.testing.assert_allclose(points.mean(axis=0), (mirror / 2, 0.5, 0, 0, 0, 1), atol=0.02)


def test_a_sparse_array_replaces_its_rows():
    indices = {"bufferView": 1, "byteOffset": 2, "componentType": 5121}
    sparse = {"count": 1, "indices": indices, "values": {"bufferView": 0, "byteOffset": 12}}
    np.testing.assert_array_equal(read(positions=VECTORS | {"sparse": sparse}).sample(), [*SQUARE[:3], (0, 0, 1)])


def test_only_files_in_its_folder_are_opened(tmp_path):
    Path("model").mkdir()
    for name in ("model/the data.bin", "outside.bin"):
        Path(name).write_bytes(BUFFER)
    Path("model/link.bin").symlink_to(tmp_path / "outside.bin")
    np.testing.assert_array_equal(read(uri="the%20data.bin").sample(), SQUARE)
    outside = tmp_path / "outside.bin"
    for uri in ("../outside.bin", "%2E%2E/outside.bin", "link.bin", str(outside), outside.as_uri()):
        with pytest.raises(InputError, match="outside its folder"):
            read(uri=uri)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"uri": "absent.bin"}, "'absent.bin', which is missing"),
        ({"extensionsRequired": ["KHR_draco_mesh_compression"]}, "without compression"),
        ({"nodes": [{"children": [0]}]}, "its own ancestor"),
        ({"positions": VECTORS | {"count": 10**9}}, "over the limit"),
        ({"positions": VECTORS | {"count": 5}}, "cut off"),
        ({"part": {"mode": 1}}, "no triangles and no points"),
        ({"asset": {"version": "1.0"}}, "not glTF version 2"),
    ],
)
def test_defects_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        read(**changes)
