"""Synthetic furniture, assembled from boxes and round parts with random proportions. It needs no download."""

from collections.abc import Callable

import numpy as np
import trimesh

from pc_adv.clouds.geometry import normalise, sample_surface
from pc_adv.data.arrays import allocate
from pc_adv.data.examples import Examples

Draw = Callable[[float, float], float]
Parts = list[np.ndarray]

_COUNTS = {"train": 160, "test": 40}  # For each class.
_UNIT_BOX = trimesh.creation.box().triangles + np.array([0, 0.5, 0])


def _box(width: float, height: float, depth: float, x: float = 0, y: float = 0, z: float = 0) -> np.ndarray:
    """A box that stands on (x, y, z)."""
    return np.asarray(_UNIT_BOX * (width, height, depth) + (x, y, z))


def _round(bottom: float, top: float, height: float, y: float = 0) -> np.ndarray:
    """The wall of a cone between two radii; a disc if the height is 0."""
    angles = np.linspace(0, 2 * np.pi, 17)
    circle = np.stack([np.cos(angles), 0 * angles, np.sin(angles)], axis=-1)
    low, high = bottom * circle + (0, y, 0), top * circle + (0, y + height, 0)
    return np.concatenate([np.stack([low[:-1], low[1:], high[1:]], 1), np.stack([low[:-1], high[1:], high[:-1]], 1)])


def _on_legs(width: float, height: float, depth: float, draw: Draw) -> Parts:
    leg = draw(0.05, 0.1)
    corners = [(x * (width - leg) / 2, z * (depth - leg) / 2) for x in (-1, 1) for z in (-1, 1)]
    return [_box(width, draw(0.04, 0.1), depth, y=height), *(_box(leg, height, leg, x, 0, z) for x, z in corners)]


def _seat(width: float, draw: Draw) -> Parts:
    height, depth = draw(0.6, 1), draw(0.7, 1)
    return [*_on_legs(width, height, depth, draw), _box(width, draw(0.4, 1), 0.06, y=height, z=-depth / 2)]


def _shelf(draw: Draw) -> Parts:
    width, height, depth = draw(0.8, 1.3), draw(1.2, 2), draw(0.35, 0.6)
    boards = [_box(width, 0.04, depth, y=y) for y in np.linspace(0, height, round(draw(3, 6)))]
    return [*boards, *(_box(0.04, height, depth, x=side * width / 2) for side in (-1, 1))]


def _lamp(draw: Draw) -> Parts:
    height, shade = draw(0.5, 1.3), draw(0.35, 0.6)
    return [
        _round(draw(0.2, 0.4), 0, 0.05),
        _round(0.04, 0.04, height),
        _round(shade, shade / 2, draw(0.3, 0.6), height),
    ]


def _vase(draw: Draw) -> Parts:
    foot, belly, neck, height = draw(0.2, 0.35), draw(0.35, 0.6), draw(0.12, 0.3), draw(0.4, 0.8)
    return [_round(foot, 0, 0), _round(foot, belly, height), _round(belly, neck, draw(0.4, 0.8), height)]


_BUILDERS: dict[str, Callable[[Draw], Parts]] = {
    "bench": lambda draw: _seat(draw(1.5, 2.6), draw),
    "cabinet": lambda draw: [_box(draw(0.8, 1.3), draw(1.2, 2), draw(0.35, 0.6))],
    "chair": lambda draw: _seat(draw(0.7, 1.1), draw),
    "lamp": _lamp,
    "shelf": _shelf,
    "stool": lambda draw: _on_legs(draw(0.6, 0.9), draw(0.8, 1.3), draw(0.6, 0.9), draw),
    "table": lambda draw: _on_legs(draw(1.3, 2.2), draw(0.7, 1.1), draw(0.8, 1.3), draw),
    "vase": _vase,
}


def procedural_shapes(split: str, points: int) -> Examples:
    """The "train" or "test" clouds of eight classes. They are the same on every call."""
    random = np.random.default_rng(list(_COUNTS).index(split))
    builders = list(_BUILDERS.values())
    labels = np.tile(np.arange(len(builders)), _COUNTS[split])
    # All shapes are built first, so that they do not depend on the number of points.
    meshes = [np.concatenate(builders[label](random.uniform)) for label in labels]
    clouds = allocate((len(meshes), points, 3))
    for cloud, mesh in zip(clouds, meshes, strict=True):
        cloud[:] = normalise(sample_surface(mesh, points, random))
    return Examples(
        clouds, labels, class_names=list(_BUILDERS), name="synthetic shapes", terms="Synthetic data; MIT licence."
    )
