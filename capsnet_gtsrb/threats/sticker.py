"""A sticker on the sign (Eykholt et al., CVPR 2018; Wu, Tong and Vorobeychik, ICLR 2020)."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any

import numpy as np
from keras import ops
from pydantic import Field

from capsnet_gtsrb.data.transforms import affine_matrices
from capsnet_gtsrb.threats.pixels import SIGN_RADIUS, USUAL_SIDE, PixelThreat
from pc_adv.backend import Tensor
from pc_adv.threats.guided import GuidedThreat, spread_evenly

# Degrees, zoom, shear and exposure, beside the photograph as it was taken.
_OTHER_VIEWS = ((6, 1.08, 0.0, 0.7), (-6, 0.92, 0.0, 1.3), (0, 1.08, 0.1, 1.3), (0, 0.92, -0.1, 0.7))


@dataclass(frozen=True)
class Sticker(PixelThreat, GuidedThreat):
    """A square of any colours may be stuck anywhere on the sign, which is taken to be the disc in the image's middle.

    The parameters are its place in the unit disc, and then three colours for each of its cells, all from -1 to 1.

    Args:
        side: In 32nds of the image's side, so in pixels for GTSRB. It has that many cells each way.
        lasting: It counts only if it fools the model in most of five views: the photograph, and four with other angles,
            distances and light. That is what a printed sticker must do.
    """

    name, graded_by, size_title = "sticker", "side", "side, in 32nds"

    side: Annotated[int, Field(ge=1, le=16)] = 8
    lasting: bool = field(default=False, kw_only=True)
    epsilon: Annotated[float, Field(ge=1, le=1)] = field(default=1.0, kw_only=True)

    def start(self, clean: Tensor) -> Tensor:
        """A sticker in the middle that shows what it hides, as far as its cells can."""
        place = ops.zeros_like(clean[:, 0, :2, 0])
        rows, columns = (own / ops.maximum(ops.sum(own, 1, keepdims=True), 1) for own in self._cells(clean, place))
        hidden = ops.einsum("bhi,bhwc,bwj->bijc", rows, clean, columns) + ops.zeros((3,))
        colours = 2 * (hidden - self.bounds[0]) / (self.bounds[1] - self.bounds[0]) - 1
        return ops.concatenate([place, ops.reshape(ops.clip(colours, -1, 1), (-1, 3 * self.side**2))], axis=1)

    def apply(self, clean: Tensor, parameters: Tensor) -> Tensor:
        rows, columns = self._cells(clean, ops.stop_gradient(parameters[:, :2]))
        colours = ops.reshape(parameters[:, 2:], (-1, self.side, self.side, 3))[..., : clean.shape[3]]
        colours = self.bounds[0] + (self.bounds[1] - self.bounds[0]) * (colours + 1) / 2
        is_covered = (ops.sum(rows, axis=2)[:, :, None] * ops.sum(columns, axis=2)[:, None])[..., None] > 0
        return ops.where(is_covered, ops.einsum("bhi,bijc,bwj->bhwc", rows, colours, columns), clean)

    def project(self, clean: Tensor, parameters: Tensor) -> Tensor:
        place = parameters[:, :2] / ops.maximum(ops.norm(parameters[:, :2], axis=1, keepdims=True), 1)
        return ops.concatenate([place, ops.clip(parameters[:, 2:], -1, 1)], axis=1)

    def size(self, clean: Tensor, parameters: Tensor) -> Tensor:
        return ops.max(ops.abs(parameters - self.start(clean)), axis=1) / 2

    def direction(self, gradient: Tensor) -> Tensor:
        return 2 * ops.sign(gradient)  # A colour's range is twice epsilon.

    def guessed(self, start: np.ndarray, number: int, random: np.random.Generator) -> np.ndarray:
        """Grey as in ROA, or black, or white."""
        area, angle = spread_evenly(number, 2)
        place = math.sqrt((area + 1) / 2) * np.array([math.cos(math.pi * angle), math.sin(math.pi * angle)])
        return np.concatenate([place, np.full(len(start) - 2, random.choice((0, 0, -1, 1)))])

    def varied(self, parameters: np.ndarray, progress: float, random: np.random.Generator) -> np.ndarray:
        """Move it, or paint a square of it in one pure colour, as Sparse-RS does (Croce et al., 2022)."""
        changed = parameters.copy()
        if random.random() < 0.15:
            changed[:2] += random.normal(0, 0.15, 2)
            return changed
        width = max(1, round(0.6 * self.side * (1 - progress) * random.random() ** 0.5))
        top, left = random.integers(self.side - width + 1, size=2)
        changed[2:].reshape(self.side, self.side, 3)[top : top + width, left : left + width] = random.choice((-1, 1), 3)
        return changed

    def views(self) -> list[Callable[[Tensor], Tensor]]:
        """The changes of view and light that it must survive, the first of which is none."""
        return [lambda images: images, *(partial(self._viewed, *view) for view in _OTHER_VIEWS * self.lasting)]

    def classify(self, predict: Callable[[np.ndarray], np.ndarray], changed: np.ndarray, shape: Any) -> np.ndarray:
        """The commonest answer among the views, and of those that tie the earliest."""
        answers = np.stack([predict(np.asarray(view(changed))) for view in self.views()], axis=1)
        votes = (answers[:, :, None] == answers[:, None]).sum(axis=2)
        return np.asarray(answers[np.arange(len(answers)), votes.argmax(axis=1)])

    def _viewed(self, degrees: float, zoom: float, shear: float, exposure: float, images: Tensor) -> Tensor:
        matrix = affine_matrices(1, *images.shape[1:3], degrees=degrees, zoom=zoom, shear=shear)
        matrices = matrix + ops.zeros_like(images[:, 0, :1, 0])
        moved = ops.image.affine_transform(images, matrices, fill_mode="nearest", data_format="channels_last")
        return ops.clip(self.bounds[0] + exposure * (moved - self.bounds[0]), *self.bounds)

    def _cells(self, clean: Tensor, place: Tensor) -> list[Tensor]:
        """Which of its rows of cells covers each row of pixels, `[batch, height, side]`, and the same for columns."""
        share, cells = self.side / USUAL_SIDE, []
        for axis, pixels in enumerate(clean.shape[1:3]):
            centre = 0.5 + place[:, axis, None] * max(0.0, SIGN_RADIUS - share / math.sqrt(2))
            offsets = ops.arange(pixels, dtype="float32") + 0.5 - ops.round(pixels * (centre - share / 2))
            numbers = ops.floor(offsets * (USUAL_SIDE / pixels))[..., None]
            cells.append(ops.cast(ops.equal(numbers, ops.arange(self.side, dtype="float32")), "float32"))
        return cells

    def __str__(self) -> str:
        return f"a sticker of {self.side} by {self.side}" + " that works in most of five views" * self.lasting
