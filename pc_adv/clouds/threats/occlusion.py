"""Seeing an object from one side."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.spatial import ConvexHull, QhullError

from pc_adv.clouds.threats.frames import UprightThreat, in_unit_ball
from pc_adv.threats.guided import SweptThreat, strength

_DISTANCE = 3.0  # Of the sensor, in the cloud's radii.
_MIRROR = 10.0  # The flip's radius, in the farthest point's distances. At 100, a sphere's far side shows through.
_HIGHEST = np.radians(60)


def is_visible(points: np.ndarray, sensor: np.ndarray) -> np.ndarray:
    """Hidden-point removal (Katz et al., 2007): those that lie on the convex hull after a flip in a sphere."""
    rays = (points - sensor).astype(np.float64)
    lengths = np.linalg.norm(rays, axis=1, keepdims=True)
    flipped = rays * (2 * _MIRROR * lengths.max() / lengths - 1)
    try:
        corners = ConvexHull(np.vstack([flipped, np.zeros(3)])).vertices
    except QhullError:  # Too few points, or all in a plane with the sensor: nothing hides another.
        return np.ones(len(points), bool)
    return np.isin(np.arange(len(points)), corners)


@dataclass(frozen=True)
class Occlusion(UprightThreat, SweptThreat):
    """A sensor sees only the side that faces it, from the worst heading and from up to 60 degrees above the level.

    It stands 3 radii away. The points that it sees repeat to fill the cloud, which is not centred or scaled again.

    Args:
        epsilon: The share of the hidden points that may be lost, the farthest first.
    """

    name, dimensions, size_title = "occlusion", 3, "share of the hidden points"

    epsilon: Annotated[float, Field(gt=0, le=1)] = field(default=1.0)

    def changed(self, clean: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return np.stack([self._seen(cloud, *own) for cloud, own in zip(clean, shares, strict=True)])

    def _seen(self, cloud: np.ndarray, heading: float, height: float, amount: np.ndarray) -> np.ndarray:
        points, heading, height = in_unit_ball(cloud)[0][:, self.axes], np.pi * heading, _HIGHEST * (height + 1) / 2
        way = np.array([np.cos(heading) * np.cos(height), self.up * np.sin(height), np.sin(heading) * np.cos(height)])
        hidden = np.flatnonzero(~is_visible(points, _DISTANCE * way))
        lost = hidden[np.argsort(points[hidden] @ way)[: round(len(hidden) * self.epsilon * float(strength(amount)))]]
        return np.resize(np.delete(cloud, lost, axis=0), cloud.shape)

    def __str__(self) -> str:
        return "a view from one side" + f", with {self.epsilon:.0%} of the hidden points lost" * (self.epsilon < 1)
