"""What the threats need to know of an image's values, and of where its sign is."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from pc_adv.data.examples import Examples
from pc_adv.threats.base import Threat
from pc_adv.victims.victim import Victim

USUAL_SIDE = 32  # Sizes in pixels are for this side, and grow with the image.
SIGN_RADIUS = 0.42  # In sides. GTSRB leaves a border of a tenth of the sign's size.


@dataclass(frozen=True)
class PixelThreat(Threat):
    """A threat that knows the `bounds` of the model's input, and whether its colours are in `bgr` order."""

    bounds: tuple[float, float] = field(default=(0.0, 1.0), kw_only=True)
    bgr: bool = field(default=False, kw_only=True)

    def fitted_to(self, victim: Victim, examples: Examples) -> Self:
        low, high = victim.spec.bounds or self.bounds
        return replace(self, bounds=(float(low), float(high)), bgr=examples.reading.get("bgr", self.bgr))

    def as_rgb(self, images: np.ndarray) -> np.ndarray:
        """Red, green and blue from 0 to 1."""
        shares = np.clip((images - self.bounds[0]) / (self.bounds[1] - self.bounds[0]), 0, 1)
        return np.asarray(np.broadcast_to(shares[..., ::-1] if self.bgr else shares, (*images.shape[:-1], 3)))

    def as_inputs(self, colours: np.ndarray, channels: int) -> np.ndarray:
        """The way back."""
        colours = colours.mean(axis=-1, keepdims=True) if channels == 1 else colours[..., ::-1] if self.bgr else colours
        return np.asarray(self.bounds[0] + (self.bounds[1] - self.bounds[0]) * np.clip(colours, 0, 1), np.float32)


def pixel_places(height: int, width: int) -> np.ndarray:
    """Each pixel's middle, `[height, width, 2]`: down and to the right of the image's centre, in sides."""
    return np.asarray((np.moveaxis(np.indices((height, width)), 0, -1) + 0.5) / (height, width) - 0.5, np.float32)
