"""Seeing a sign from its worst angle and distance, or in a crop that is off centre."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field

from capsnet_gtsrb.data.transforms import affine
from pc_adv.threats.guided import SweptThreat

_USUAL_DEGREES, _SHIFT, _ZOOM, _SHEAR = 15, 2 / 32, 0.12, 0.1


@dataclass(frozen=True)
class Affine(SweptThreat):
    """The image may be turned, shifted, zoomed and sheared at once, in whichever way is worst (Engstrom et al., 2019).

    Args:
        epsilon: The largest turn, in degrees. With 15 go a shift of a sixteenth of each side, a zoom of about 12% and a
            shear of 0.1, and those grow with it.
    """

    name, dimensions, size_title = "affine", 5, "degrees"

    epsilon: Annotated[float, Field(gt=0, le=45)] = field(default=float(_USUAL_DEGREES))

    def changed(self, clean: np.ndarray, shares: np.ndarray) -> np.ndarray:
        turn, right, down, zoom, shear = shares.T * (self.epsilon / _USUAL_DEGREES)
        shift = {"right": _SHIFT * clean.shape[2] * right, "down": _SHIFT * clean.shape[1] * down}
        return affine(clean, degrees=_USUAL_DEGREES * turn, zoom=np.exp(_ZOOM * zoom), shear=_SHEAR * shear, **shift)

    def __str__(self) -> str:
        return f"a turn of up to {self.epsilon:.4g} degrees, with a shift, a zoom and a shear"
