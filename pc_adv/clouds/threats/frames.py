"""What the threats need to know of a cloud's place, size and vertical."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from keras import ops

from pc_adv.backend import Tensor
from pc_adv.clouds.data.frames import Clouds
from pc_adv.data.examples import Examples
from pc_adv.threats.base import Threat
from pc_adv.victims.victim import Victim


def enclosing_ball(clouds: Tensor) -> tuple[Tensor, Tensor]:
    """Each cloud's centre, `[batch, 1, 3]`, and radius, `[batch, 1, 1]`. For a rescaled one that is the unit ball."""
    centre = ops.mean(clouds[..., :3], axis=1, keepdims=True)
    radius = ops.max(ops.norm(clouds[..., :3] - centre, axis=2, keepdims=True), axis=1, keepdims=True)
    return centre, ops.maximum(radius, 1e-12)


def in_unit_ball(cloud: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """One cloud's coordinates, centred and rescaled, and the centre and the radius that undo that."""
    centre = cloud[:, :3].mean(axis=0)
    radius = float(np.linalg.norm(cloud[:, :3] - centre, axis=1).max()) or 1.0
    return (cloud[:, :3] - centre) / radius, centre, radius


def turned(clouds: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Each cloud turned about its centre. Three further columns of length 1 are normals, and turn with it."""
    changed, centres = np.array(clouds), clouds[..., :3].mean(axis=1, keepdims=True)
    changed[..., :3] = centres + (clouds[..., :3] - centres) @ matrices.transpose(0, 2, 1)
    if clouds.shape[2] >= 6:
        has_normals = np.median(np.abs(np.linalg.norm(clouds[..., 3:6], axis=2) - 1), axis=1) < 0.01
        changed[has_normals, :, 3:6] = (clouds[..., 3:6] @ matrices.transpose(0, 2, 1))[has_normals]
    return changed


@dataclass(frozen=True)
class UprightThreat(Threat):
    """A threat that knows which axis of the model's input is `vertical`, such as "y" or "-z".

    By default it is the one that the data was read with, or else Y.
    """

    vertical: Literal["x", "y", "z", "-x", "-y", "-z"] | None = field(default=None, kw_only=True)

    @property
    def axes(self) -> tuple[int, int, int]:
        """Two level ones, with the vertical between them."""
        vertical = "xyz".index((self.vertical or "y")[-1])
        return (vertical + 2) % 3, vertical, (vertical + 1) % 3

    @property
    def up(self) -> int:
        """1, or -1 if the vertical axis points down."""
        return -1 if str(self.vertical).startswith("-") else 1

    def fitted_to(self, victim: Victim, examples: Examples) -> Self:
        if self.vertical or victim.abilities.is_ours:
            return self
        up = Clouds.of(examples).from_upright[1]
        vertical: Any = "-" * int(up.sum() < 0) + "xyz"[np.abs(up).argmax()]
        return replace(self, vertical=vertical)
