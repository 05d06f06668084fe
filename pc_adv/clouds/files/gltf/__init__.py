"""glTF 2.0 scenes. trimesh would skip sparse arrays, fans and the normals of points without a word."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pc_adv.clouds.files.gltf.document import Document
from pc_adv.clouds.files.limits import check_count
from pc_adv.clouds.files.polygons import look_up, unroll_strips
from pc_adv.support.errors import InputError

_POINTS, _TRIANGLES, _STRIP, _FAN = 0, 4, 5, 6

Primitive = dict[str, Any]


def read_gltf(path: Path) -> np.ndarray:
    """The default scene's triangles `[faces, 3, 3]`, or if it has none its points `[points, columns]`."""
    document = Document(path)
    placed = [(part, matrix) for part, matrix in _placed_primitives(document) if "POSITION" in part["attributes"]]
    surfaces = [(part, matrix) for part, matrix in placed if part.get("mode", _TRIANGLES) >= _TRIANGLES]
    if surfaces:
        corners = [(_length(document, part), part.get("mode", _TRIANGLES)) for part, _ in surfaces]
        check_count(sum(count // 3 if mode == _TRIANGLES else count for count, mode in corners), "triangles")
        return np.concatenate([_triangles(document, part, matrix) for part, matrix in surfaces])
    clouds = [(part, matrix) for part, matrix in placed if part["mode"] == _POINTS]
    if not clouds:
        raise InputError("its scene holds no triangles and no points.")
    check_count(sum(_length(document, part) for part, _ in clouds))
    # JSON keeps no order that writers agree on, so this one is fixed.
    names = ["NORMAL", "COLOR_0", *sorted(name for name in clouds[0][0]["attributes"] if name.startswith("_"))]
    shared = [name for name in names if all(name in part["attributes"] for part, _ in clouds)]
    return np.concatenate([_points(document, part, matrix, shared) for part, matrix in clouds])


def _placed_primitives(document: Document) -> Iterator[tuple[Primitive, np.ndarray]]:
    """Each primitive in the scene, with the matrix that takes it to the scene's frame."""
    tree = document.tree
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


def _length(document: Document, part: Primitive) -> int:
    check_count(document.count(part["attributes"]["POSITION"]))
    return document.count(part.get("indices", part["attributes"]["POSITION"]))


def _positions(document: Document, part: Primitive, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertices in the scene's frame, and the numbers of those that are drawn."""
    vertices = document.array(part["attributes"]["POSITION"]) @ matrix[:3, :3].T + matrix[:3, 3]
    numbers = document.array(part["indices"])[:, 0] if "indices" in part else np.arange(len(vertices))
    return vertices, numbers.astype(np.int64)


def _triangles(document: Document, part: Primitive, matrix: np.ndarray) -> np.ndarray:
    vertices, numbers = _positions(document, part, matrix)
    if part.get("mode") == _STRIP:
        faces = unroll_strips(numbers)
    elif part.get("mode") == _FAN:
        faces = np.stack(np.broadcast_arrays(numbers[:1], numbers[1:-1], numbers[2:]), axis=-1)
    else:
        faces = numbers.reshape(-1, 3)
    is_mirrored = np.linalg.det(matrix[:3, :3]) < 0
    return look_up(vertices, faces[:, ::-1] if is_mirrored else faces)


def _points(document: Document, part: Primitive, matrix: np.ndarray, names: list[str]) -> np.ndarray:
    vertices, numbers = _positions(document, part, matrix)
    columns = [look_up(vertices, numbers)]
    for name in names:
        values = document.array(part["attributes"][name])[numbers]
        if name == "NORMAL":
            values = values @ np.linalg.pinv(matrix[:3, :3])
            values /= np.maximum(np.linalg.norm(values, axis=1, keepdims=True), np.finfo(float).tiny)
        columns.append(values[:, :3] if name == "COLOR_0" else values)
    return np.hstack(columns)
