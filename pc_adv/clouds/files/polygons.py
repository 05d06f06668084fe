"""From a mesh's polygons and strips to triangles."""

import numpy as np

from pc_adv.clouds.files.parsing import check_count
from pc_adv.support.errors import InputError

_MOST_CONCAVE_CORNERS = 10_000


def triangulate(vertices: np.ndarray, corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Triangles `[faces, 3, 3]`. Lines and lone points give none.

    Args:
        corners: The vertex numbers of all the polygons, in a row.
        sizes: How many corners each polygon has.
    """
    starts, counts = np.cumsum(sizes) - sizes, np.maximum(sizes - 2, 0)
    check_count(int(counts.sum()), "triangles")
    positions = look_up(vertices, corners)
    first_triangles = np.cumsum(counts) - counts
    hubs = np.repeat(starts, counts)
    rims = hubs + 1 + np.arange(len(hubs)) - np.repeat(first_triangles, counts)
    triangles = positions[np.stack([hubs, rims, rims + 1], axis=-1)]
    if counts.max(initial=0) > 1:
        # A fan that spills over a concave polygon's edge has a triangle that faces the other way.
        owners = np.repeat(np.arange(len(sizes)), counts)
        normals = np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])
        facing = np.stack([np.bincount(owners, axis, len(sizes)) for axis in normals.T], axis=-1)
        backwards = np.sum(normals * facing[owners], axis=-1) < -1e-6 * np.sum(facing**2, axis=-1)[owners]
        for face in np.unique(owners[backwards]):
            outline = positions[starts[face] :][: sizes[face]]
            triangles[first_triangles[face] :][: counts[face]] = outline[_clip_ears(outline, facing[face])]
    return np.asarray(triangles)


def look_up(vertices: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """The positions of the vertices with these numbers, counted from 0."""
    if numbers.size and not 0 <= numbers.min() <= numbers.max() < len(vertices):
        raise InputError(f"a face names a vertex that is not among its {len(vertices):,}. Export it again.")
    return np.asarray(vertices[:, :3][numbers.astype(np.int64)])


def unroll_strips(numbers: np.ndarray) -> np.ndarray:
    """The vertex numbers `[faces, 3]` of triangle strips, which -1 separates."""
    places = np.arange(len(numbers))
    along_strip = places - np.maximum.accumulate(np.where(numbers == -1, places + 1, 0))
    faces = np.stack([numbers[:-2], numbers[1:-1], numbers[2:]], axis=-1)
    faces = np.where(along_strip[:-2, None] % 2 == 1, faces[:, [1, 0, 2]], faces)
    return np.asarray(faces[(faces != -1).all(axis=1)])


def _clip_ears(outline: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """The corner numbers `[corners - 2, 3]` of triangles that cover a polygon."""
    if len(outline) > _MOST_CONCAVE_CORNERS:
        raise InputError(f"it has a concave face of {len(outline):,} corners. Export it as triangles.")
    axis = int(np.abs(normal).argmax())
    # In the complex plane, anticlockwise.
    flat = outline[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * outline[:, (axis + 2) % 3]
    left, ears, place, tried = list(range(len(flat))), [], 0, 0
    while len(left) > 2:
        ear = [left[(place + step) % len(left)] for step in (-1, 0, 1)]
        # An outline that crosses itself may have no ear.
        if tried == len(left) or _is_ear(flat[ear], flat):
            ears.append(ear)
            left.remove(ear[1])
            tried = 0
        else:
            tried += 1
        place = (place + 1) % len(left)
    return np.array(ears)


def _is_ear(corners: np.ndarray, points: np.ndarray) -> bool:
    edges = corners[[1, 2, 0]] - corners
    if (edges[0].conjugate() * edges[1]).imag < 0:
        return False
    offsets = points - corners[:, None]
    inside = ((edges.conjugate()[:, None] * offsets).imag >= 0) & (offsets != 0)
    return not inside.all(axis=0).any()
