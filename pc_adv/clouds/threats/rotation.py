"""Meeting an object at its worst heading."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.spatial.transform import Rotation as Turn

from pc_adv.clouds.threats.frames import UprightThreat, turned
from pc_adv.threats.guided import SweptThreat


@dataclass(frozen=True)
class Rotation(UprightThreat, SweptThreat):
    """The object may be turned about the vertical through its centre, to whichever heading is worst.

    Args:
        epsilon: The largest turn either way, in degrees. 180 allows every heading.
        tilt: It may also lean about each level axis by up to this many degrees.
    """

    name, size_title = "rotation", "degrees"

    epsilon: Annotated[float, Field(gt=0, le=180)] = field(default=180.0)
    tilt: Annotated[float, Field(ge=0, le=180)] = field(default=0.0, kw_only=True)

    @property
    def dimensions(self) -> int:  # type: ignore[override]
        return 3 if self.tilt else 1

    def changed(self, clean: np.ndarray, shares: np.ndarray) -> np.ndarray:
        first, vertical, second = ("xyz"[axis] for axis in self.axes)
        angles = shares * np.array([self.epsilon, self.tilt, self.tilt])[: self.dimensions]
        return turned(clean, Turn.from_euler((vertical + first + second)[: self.dimensions], angles, True).as_matrix())

    def __str__(self) -> str:
        heading = "any heading" if self.epsilon == 180 else f"a turn of up to {self.epsilon:.4g} degrees"
        return heading + f", and a tilt of up to {self.tilt:.4g} degrees" * bool(self.tilt)
