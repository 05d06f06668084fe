"""What a spinning LiDAR gets wrong, by fault or by spoofing."""

import math
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from keras import ops
from pydantic import Field

from pc_adv.backend import Tensor
from pc_adv.clouds.threats.frames import UprightThreat, enclosing_ball
from pc_adv.support.settings import Positive
from pc_adv.threats.guided import GuidedThreat, spread_evenly

BEAMS = 32
_DISTANCE, _HEIGHT = 3.0, 0.5  # Of the sensor, in the cloud's radii.
_HEADING_STEP = 0.05  # Of the others. A whole one would turn the sensor by 180 degrees.


@dataclass(frozen=True)
class Lidar(UprightThreat, GuidedThreat):
    """From a sensor at the worst heading, each point may slide along its ray, and a few of 32 beams may be lost.

    The slide covers any range noise up to its size. A beam is a band of equal height in the sensor's view of the
    object. The points of a lost one become copies of others, and the far side stays in view.

    The parameters are the heading, a score for each beam, of which the highest above 0 are lost, and each slide.

    Args:
        epsilon: The longest slide, in the cloud's radii.
        lost: How many beams may be lost.
    """

    name, size_title = "lidar", "slide, in radii"

    epsilon: Positive = field(default=0.05)
    lost: Annotated[int, Field(ge=0, le=BEAMS // 2)] = field(default=4, kw_only=True)

    def start(self, clean: Tensor) -> Tensor:
        return ops.pad(ops.zeros_like(clean[..., 0]), ((0, 0), (1 + BEAMS, 0)))

    def apply(self, clean: Tensor, parameters: Tensor) -> Tensor:
        heading, scores = math.pi / self.epsilon * parameters[:, :1], parameters[:, 1 : 1 + BEAMS]
        first, vertical, second = np.eye(3, dtype=np.float32)[list(self.axes)]
        sensor = _DISTANCE * (ops.cos(heading) * first + ops.sin(heading) * second) + _HEIGHT * self.up * vertical
        centre, radius = enclosing_ball(clean)
        rays = (clean[..., :3] - centre) / radius - sensor[:, None]
        rays = rays / ops.norm(rays, axis=-1, keepdims=True)
        moved = clean[..., :3] + radius * parameters[:, 1 + BEAMS :, None] * rays
        if not self.lost:
            return ops.concatenate([moved, clean[..., 3:]], axis=-1)
        beams = _beams(ops.stop_gradient(rays[..., self.axes[1]]))
        # Zero, but it gives a beam's score the gradient of moving its points to the centre, which is like losing them.
        nothing = ops.take_along_axis(scores - ops.stop_gradient(scores), beams, axis=1)[..., None]
        moved = ops.concatenate([moved + nothing * (centre - moved), clean[..., 3:]], axis=-1)
        is_lost = ops.sum(ops.one_hot(ops.top_k(scores, self.lost)[1], BEAMS), axis=1) * ops.cast(scores > 0, "float32")
        return ops.take_along_axis(
            moved, _stand_ins(ops.take_along_axis(is_lost, beams, axis=1) > 0)[..., None], axis=1
        )

    def project(self, clean: Tensor, parameters: Tensor) -> Tensor:
        return ops.clip(parameters, -self.epsilon, self.epsilon)

    def size(self, clean: Tensor, parameters: Tensor) -> Tensor:
        return ops.max(ops.abs(parameters[:, 1 + BEAMS :]), axis=1)

    def direction(self, gradient: Tensor) -> Tensor:
        scores = gradient[:, 1 : 1 + BEAMS]
        ranked = 0.3 * ops.divide_no_nan(scores, ops.max(ops.abs(scores), axis=1, keepdims=True))
        signs = ops.sign(gradient)
        return ops.concatenate([_HEADING_STEP * signs[:, :1], ranked, signs[:, 1 + BEAMS :]], axis=1)

    def guessed(self, start: np.ndarray, number: int, random: np.random.Generator) -> np.ndarray:
        heading, band = spread_evenly(number, 2)
        scores = 1 - np.abs(np.linspace(-1, 1, BEAMS) - np.clip(1.3 * band, -1, 1))  # Neighbours are lost together.
        slides = random.choice((-1, 1), len(start) - 1 - BEAMS)
        return np.asarray(self.epsilon * np.concatenate([[heading], scores, slides]))

    def varied(self, parameters: np.ndarray, progress: float, random: np.random.Generator) -> np.ndarray:
        changed, slides = parameters.copy(), len(parameters) - 1 - BEAMS
        if (choice := random.random()) < 0.2:
            changed[0] += self.epsilon * random.normal(0, 0.1)
        elif choice < 0.4:
            changed[1 : 1 + BEAMS] *= 0.9
            changed[1 + random.integers(BEAMS)] = self.epsilon
        else:
            changed[1 + BEAMS + random.integers(slides, size=1 + int(0.3 * 0.05**progress * slides))] *= -1
        return changed

    def __str__(self) -> str:
        return f"slides of up to {self.epsilon:.4g} radii along a LiDAR's rays, and {self.lost} of {BEAMS} beams lost"


def _beams(heights: Tensor) -> Tensor:
    low, high = ops.min(heights, axis=1, keepdims=True), ops.max(heights, axis=1, keepdims=True)
    return ops.minimum(ops.cast(BEAMS * ops.divide_no_nan(heights - low, high - low), "int32"), BEAMS - 1)


def _stand_ins(is_lost: Tensor) -> Tensor:
    """Each point's own position, or for a lost one that of a point which is kept."""
    positions = ops.arange(count := is_lost.shape[1], dtype="int32") + ops.zeros_like(is_lost, "int32")
    kept_first = ops.top_k(-ops.where(is_lost, positions + count, positions), count)[1]
    kept = ops.maximum(count - ops.sum(ops.cast(is_lost, "int32"), axis=1, keepdims=True), 1)
    return ops.where(is_lost, ops.take_along_axis(kept_first, positions % kept, axis=1), positions)
