"""The seven corruptions of ModelNet-C (Ren, Pan and Liu, ICML 2022).

They are defined for 1,024 points in the unit ball. Here sizes follow the cloud's radius, and counts its number of
points. Each function takes a cloud, a level from 1 to 5 and a generator.
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation as Turn

from pc_adv.clouds.threats.frames import in_unit_ball, turned
from pc_adv.data.examples import Examples
from pc_adv.threats.corruptions import Corruptions
from pc_adv.victims.victim import Victim

_DGCNN = {"scale": 0.906, "jitter": 0.684, "rotate": 0.785, "drop-global": 0.752, "drop-local": 0.793}
_DGCNN |= {"add-global": 0.705, "add-local": 0.725}


def scale(cloud: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """Each axis by a factor from 1/s to s, for s from 1.6 to 2, and then back into the cloud's ball."""
    (points, centre, radius), most = in_unit_ball(cloud), 1.5 + level / 10
    return _with_points(cloud, centre + radius * in_unit_ball(points * random.uniform(1 / most, most, 3))[0])


def jitter(cloud: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """Normal noise of 0.01 to 0.05."""
    return _with_points(cloud, random.normal(cloud[:, :3], 0.01 * level * in_unit_ball(cloud)[2]))


def rotate(cloud: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """Three Euler angles, each within 6 to 30 degrees either way."""
    matrix = Turn.from_euler("xyz", random.uniform(-6 * level, 6 * level, 3), degrees=True).as_matrix()
    return np.asarray(turned(cloud[None], matrix.T[None])[0])


def drop_global(cloud: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """25% to 75% of the points, at random."""
    return cloud[random.permutation(len(cloud))[: max(1, len(cloud) * (7 - level) // 8)]]


def drop_local(cloud: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """100 to 500 points, as the nearest neighbours of 1 to 7 of them."""
    for size in _cluster_sizes(min(_count(cloud, 100 * level), len(cloud) - 1), random):
        distances = np.square(cloud[:, :3] - cloud[random.integers(len(cloud)), :3]).sum(axis=1)
        cloud = np.delete(cloud, np.argsort(distances)[:size], axis=0)
    return cloud


def add_global(cloud: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """10 to 50 points, uniform in the ball."""
    normal = random.normal(size=(_count(cloud, 10 * level), 5))
    return _with_added(cloud, normal[:, :3] / np.linalg.norm(normal, axis=1, keepdims=True), random)


def add_local(cloud: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """100 to 500 points in 1 to 7 normal clusters of 0.075 to 0.125. One outside the ball is mirrored into it."""
    points, sizes = in_unit_ball(cloud)[0], _cluster_sizes(_count(cloud, 100 * level), random)
    centres, deviations = random.choice(points, len(sizes)), random.uniform(0.075, 0.125, (len(sizes), 1))
    added = random.normal(np.repeat(centres, sizes, axis=0), np.repeat(deviations, sizes, axis=0))
    return _with_added(cloud, added / np.maximum(np.square(added).sum(axis=1, keepdims=True), 1), random)


def _count(cloud: np.ndarray, of_1024: int) -> int:
    return max(1, round(of_1024 * len(cloud) / 1024))


def _cluster_sizes(total: int, random: Generator) -> np.ndarray:
    clusters = random.integers(1, 8)
    return random.multinomial(total, np.full(clusters, 1 / clusters))


def _with_points(cloud: np.ndarray, points: np.ndarray) -> np.ndarray:
    return np.hstack([points, cloud[:, 3:]])


def _with_added(cloud: np.ndarray, added: np.ndarray, random: Generator) -> np.ndarray:
    _, centre, radius = in_unit_ball(cloud)
    return np.vstack([cloud, _with_points(random.choice(cloud, len(added)), centre + radius * added)])


_KINDS = {
    own.__name__.replace("_", "-"): own
    for own in (scale, jitter, rotate, drop_global, drop_local, add_global, add_local)
}


@dataclass(frozen=True)
class CloudCorruptions(Corruptions):
    """ModelNet-C: scaling, jitter, rotation, and points dropped or added throughout the cloud or in clusters.

    Args:
        resampled: Repeat points, or leave some out at random, for a model of a fixed size.
    """

    name, kinds = "corruptions", tuple(_KINDS)
    baselines: ClassVar = {"ModelNet40": _DGCNN}

    resampled: bool = field(default=False, kw_only=True)

    def fitted_to(self, victim: Victim, examples: Examples) -> Self:
        return replace(self, resampled=self.resampled or bool(victim.spec.fixed_length))

    def corrupted(
        self, example: np.ndarray, kind: str, level: int, random: Generator, *, keep_shape: bool = False
    ) -> np.ndarray:
        cloud = _KINDS[kind](example, level, random).astype(np.float32)
        if len(cloud) != len(example) and (keep_shape or self.resampled):
            return np.resize(cloud[random.permutation(len(cloud))], example.shape)
        return np.asarray(cloud)
