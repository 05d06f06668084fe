"""glTF 2.0 scenes. trimesh would skip sparse arrays, fans and the normals of points without a word."""

import base64
import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
from scipy.spatial.transform import Rotation

from pc_adv.clouds.files.parsing import MAX_BYTES, MAX_POINTS, check_count, check_whole
from pc_adv.clouds.files.polygons import look_up, unroll_strips
from pc_adv.support.errors import InputError

_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6
_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
_COMPRESSIONS = ("draco", "meshopt", "spz")

Primitive = dict[str, Any]


class _Document:
    """A `.gltf` or `.glb` file. Its buffers are embedded, or are files in its folder; nothing else is opened."""

    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        text, self._embedded = _glb_chunks(content) if content.startswith(b"glTF") else (content, b"")
        try:
            self.tree: dict[str, Any] = json.loads(text)
        except ValueError as error:
            raise InputError("it is neither GLB nor whole JSON. It may be cut off.") from error
        if not str(self.tree.get("asset", {}).get("version")).startswith("2."):
            raise InputError("it is not glTF version 2. Export it as that.")
        for extension in self.tree.get("extensionsRequired", []):
            if any(name in extension for name in _COMPRESSIONS):
                raise InputError(f"it is compressed with {extension[:60]}. Export it without compression.")
        self._folder = path.parent.resolve()
        self._buffers: dict[int, bytes] = {}

    def length(self, part: Primitive) -> int:
        """How many vertices a primitive declares that it draws."""
        accessors, positions = self.tree["accessors"], part["attributes"]["POSITION"]
        check_count(int(accessors[positions]["count"]))
        return int(accessors[part.get("indices", positions)]["count"])

    def array(self, accessor: int) -> np.ndarray:
        """An accessor's values, float64 `[rows, components]`."""
        described = self.tree["accessors"][accessor]
        count, width, component = described["count"], _WIDTHS[described["type"]], described["componentType"]
        if count > 3 * MAX_POINTS:
            check_count(count, "values in one array")
        if "bufferView" in described:
            values = self._view(described, count, width, component).astype(np.float64)
        else:
            values = np.zeros((count, width))
        if sparse := described.get("sparse"):
            rows = self._view(sparse["indices"], sparse["count"], 1, sparse["indices"]["componentType"])
            values[rows[:, 0]] = self._view(sparse["values"], sparse["count"], width, component)
        if described.get("normalized"):
            values = np.maximum(values / np.iinfo(_COMPONENTS[component]).max, -1)
        return values

    def _view(self, place: dict[str, Any], count: int, width: int, component: int) -> np.ndarray:
        view, kind = self.tree["bufferViews"][place["bufferView"]], np.dtype(_COMPONENTS[component])
        if (buffer := view["buffer"]) not in self._buffers:
            self._buffers[buffer] = self._load(self.tree["buffers"][buffer].get("uri"))
        data = memoryview(self._buffers[buffer])[view.get("byteOffset", 0) :][: view["byteLength"]]
        start, stride = place.get("byteOffset", 0), view.get("byteStride") or width * kind.itemsize
        check_whole(len(data), start + (count - 1) * stride + width * kind.itemsize, "bytes in an array")
        return np.ndarray((count, width), kind, data, start, (stride, kind.itemsize))

    def _load(self, uri: str | None) -> bytes:
        if uri is None:
            return self._embedded
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        relative = Path(unquote(uri))
        # Judged by its spelling first, since Windows goes to the network even to resolve \\host\share.
        is_local = not urlsplit(uri).scheme and not relative.anchor
        if not (is_local and (self._folder / relative).resolve().is_relative_to(self._folder)):
            raise InputError(f"its data is at {uri[:80]!r}, outside its folder, and is not opened. Export it as GLB.")
        path = self._folder / relative
        if not path.is_file():
            raise InputError(f"its data is in {uri[:80]!r}, which is missing. Copy that file with it.")
        if path.stat().st_size + sum(map(len, self._buffers.values())) > MAX_BYTES:
            raise InputError(f"its data is over the limit of {MAX_BYTES / 1e9:g} GB. Thin it out first.")
        return path.read_bytes()


def _glb_chunks(content: bytes) -> tuple[bytes, bytes]:
    """The JSON and the binary chunk."""
    check_whole(len(content), 20, "header bytes")
    length, text_length = struct.unpack_from("<II", content, 8)
    check_whole(len(content), length, "bytes")
    text_end = 20 + text_length
    return content[20:text_end], content[text_end + 8 : length]


def read_gltf(path: Path) -> np.ndarray:
    """The default scene's triangles `[faces, 3, 3]`, or if it has none its points `[points, columns]`."""
    document = _Document(path)
    placed = [(part, matrix) for part, matrix in _placed_primitives(document.tree) if "POSITION" in part["attributes"]]
    surfaces = [(part, matrix) for part, matrix in placed if part.get("mode", _TRIANGLES) >= _TRIANGLES]
    if surfaces:
        corners = [(document.length(part), part.get("mode", _TRIANGLES)) for part, _ in surfaces]
        check_count(sum(count // 3 if mode == _TRIANGLES else count for count, mode in corners), "triangles")
        return np.concatenate([_triangles(document, part, matrix) for part, matrix in surfaces])
    clouds = [(part, matrix) for part, matrix in placed if part["mode"] == _POINTS]
    if not clouds:
        raise InputError("its scene holds no triangles and no points.")
    check_count(sum(document.length(part) for part, _ in clouds))
    # JSON keeps no order that writers agree on, so this one is fixed.
    names = ["NORMAL", "COLOR_0", *sorted(name for name in clouds[0][0]["attributes"] if name.startswith("_"))]
    shared = [name for name in names if all(name in part["attributes"] for part, _ in clouds)]
    return np.concatenate([_points(document, part, matrix, shared) for part, matrix in clouds])


def _placed_primitives(tree: dict[str, Any]) -> Iterator[tuple[Primitive, np.ndarray]]:
    """Each primitive in the scene, with the matrix that takes it to the scene's frame."""
    if not tree.get("scenes"):
        yield from ((part, np.eye(4)) for mesh in tree.get("meshes", []) for part in mesh["primitives"])
        return
    waiting = [(number, np.eye(4)) for number in reversed(tree["scenes"][tree.get("scene", 0)].get("nodes", []))]
    seen = set()
    while waiting:
        number, parent = waiting.pop()
        if number in seen:
            raise InputError(f"its node {number} has two parents or is its own ancestor. Export it again.")
        seen.add(number)
        node = tree["nodes"][number]
        if "EXT_mesh_gpu_instancing" in node.get("extensions", {}):
            raise InputError("it uses EXT_mesh_gpu_instancing, which is not read. Export it without instancing.")
        matrix = parent @ _local_matrix(node)
        waiting.extend((child, matrix) for child in reversed(node.get("children", [])))
        if "mesh" in node:
            # The specification has a skinned mesh ignore its node's transform.
            placement = np.eye(4) if "skin" in node else matrix
            yield from ((part, placement) for part in tree["meshes"][node["mesh"]]["primitives"])


def _local_matrix(node: dict[str, Any]) -> np.ndarray:
    if "matrix" in node:
        return np.reshape(node["matrix"], (4, 4), order="F")
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix() * node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix


def _positions(document: _Document, part: Primitive, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices in the scene's frame, and the numbers of those that are drawn."""
    vertices = document.array(part["attributes"]["POSITION"]) @ matrix[:3, :3].T + matrix[:3, 3]
    numbers = document.array(part["indices"])[:, 0] if "indices" in part else np.arange(len(vertices))
    return vertices, numbers.astype(np.int64)


def _triangles(document: _Document, part: Primitive, matrix: np.ndarray) -> np.ndarray:
    vertices, numbers = _positions(document, part, matrix)
    if part.get("mode") == _STRIP:
        faces = unroll_strips(numbers)
    elif part.get("mode") == _FAN:
        faces = np.stack(np.broadcast_arrays(numbers[:1], numbers[1:-1], numbers[2:]), axis=-1)
    else:
        faces = numbers.reshape(-1, 3)
    is_mirrored = np.linalg.det(matrix[:3, :3]) < 0
    return look_up(vertices, faces[:, ::-1] if is_mirrored else faces)


def _points(document: _Document, part: Primitive, matrix: np.ndarray, names: list[str]) -> np.ndarray:
    vertices, numbers = _positions(document, part, matrix)
    columns = [look_up(vertices, numbers)]
    for name in names:
        values = document.array(part["attributes"][name])[numbers]
        if name == "NORMAL":
            values = values @ np.linalg.pinv(matrix[:3, :3])
            values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), np.finfo(float).tiny)
        columns.append(values[:, :3] if name == "COLOR_0" else values)
    return np.hstack(columns)
