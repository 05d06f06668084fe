"""The frames in which a model may want its clouds: which axis is vertical, and whether they are rescaled."""

from functools import partial

import numpy as np
from keras import ops

from pc_adv.clouds.data.published import CLASS_ORDERS
from pc_adv.clouds.geometry import UP_AXES, turned
from pc_adv.data.arrays import allocate
from pc_adv.data.examples import Examples
from pc_adv.pointnet.neighbours import farthest_point_sample
from pc_adv.support.errors import require_choice

_SAMPLE = 256


class Clouds(Examples):
    """Examples that can be shown in other frames. `framed` gives one, and `of` makes them."""

    usual_orders = CLASS_ORDERS
    _usual_up: str
    _placements: np.ndarray | None
    _given: tuple[str | None, bool | None]
    _is_spread_out = False

    @classmethod
    def of(cls, examples: Examples, up: str = "y", placements: np.ndarray | None = None) -> "Clouds":
        """These examples, whose vertical axis is probably `up`.

        Given `placements`, they are rescaled ones, and each row has the centre and the radius that one had before.
        """
        if isinstance(examples, Clouds):
            return examples
        clouds = cls.__new__(cls)
        vars(clouds).update(vars(examples), _usual_up=up, _placements=placements)
        return clouds.framed(None, None)

    @property
    def has_units_of_its_own(self) -> bool:
        """Whether a radius means the stored units even if the clouds are rescaled: so for arrays, but not for files."""
        return self._placements is None and self._given[1] is None

    @property
    def from_upright(self) -> np.ndarray:
        """The matrix that takes clouds whose vertical is Y into this frame.

        A published data set's vertical is known, so another `up` shows that the model has another. Of other data it
        is taken to show the data's own.
        """
        axes = (self._usual_up, self.reading["up"]) if self.name in CLASS_ORDERS else ("y", "y")
        usual, own = (turned(np.eye(3, dtype=np.float32), axis) for axis in axes)
        return np.asarray(usual.T @ own)

    def framed(self, up: str | None, rescale: bool | None) -> "Clouds":
        """With what the user has chosen. By default files are rescaled, and arrays are not."""
        if up is not None:
            require_choice("`up`", up, UP_AXES)
        is_rescaled = self._placements is not None if rescale is None else rescale
        return self._with(_given=(up, rescale))._in_frame(up or self._usual_up, is_rescaled)

    def views(self, *, in_any_units: bool = False) -> list[Examples]:
        """Each frame that the user's choices leave open."""
        (up, rescale), is_rescaled = self._given, self.reading["rescaled"]
        scales = [is_rescaled]
        if in_any_units and rescale is None and not _is_in_unit_ball(self.as_stored()):
            scales.append(not is_rescaled)
        axes = [up] if up else dict.fromkeys([self._usual_up, *UP_AXES])
        return [self._in_frame(axis, rescaled) for axis in axes for rescaled in scales]

    def farthest(self, count: int) -> "Clouds":
        """With each cloud thinned to its `farthest_points`."""
        thinned = allocate((len(self._inputs), count, self.shape[1]))
        for start in range(0, len(thinned), _SAMPLE):
            thinned[start : start + _SAMPLE] = farthest_points(self._inputs[start : start + _SAMPLE], count)
        return self._with(_inputs=thinned, _is_spread_out=True).framed(*self._given)

    def as_stored(self) -> "Clouds":
        return self._in_frame("y", rescaled=False)

    def _in_frame(self, up: str, rescaled: bool) -> "Clouds":
        size = "rescaled to a radius of 1" if rescaled else "at their stored size"
        words, settings = f"{up.upper()} as the vertical axis, clouds {size}", f"`up={up!r}` `rescale={rescaled}`"
        reading = {"up": up, "rescaled": rescaled, "settings": settings, "words": words}
        if self._is_spread_out:
            reading |= {"sampling": "farthest", "words": f"{words}, thinned to their farthest points"}
            reading["settings"] = f"{settings} `sampling='farthest'`"
        return self.viewed(partial(self._reframed, up, rescaled), reading)

    def _reframed(self, up: str, rescaled: bool, clouds: np.ndarray, rows: np.ndarray) -> np.ndarray:
        if rescaled != (self._placements is not None):
            placed = placements_of(clouds) if self._placements is None else self._placements[rows]
            clouds, points, centres, radii = clouds.copy(), clouds[..., :3], placed[:, None, :3], placed[:, None, 3:]
            scales = np.where(radii > 0, radii, 1)
            clouds[..., :3] = (points - centres) / scales if rescaled else points * radii + centres
        return clouds if up == "y" else turned(clouds, up)


def farthest_points(clouds: np.ndarray, count: int) -> np.ndarray:
    """Of each cloud its first point, and then always the one that is farthest from those already taken."""
    picks = farthest_point_sample(ops.convert_to_tensor(clouds[..., :3], "float32"), count, fast=True)
    return np.take_along_axis(clouds, np.asarray(picks)[..., None], axis=1)


def placements_of(clouds: np.ndarray) -> np.ndarray:
    """Each cloud's centre, and its radius: the distance from there to its farthest point. float64 `[batch, 4]`."""
    points = clouds[..., :3].astype(np.float64)
    centres = points.mean(axis=1)
    return np.column_stack([centres, np.linalg.norm(points - centres[:, None], axis=-1).max(axis=1)])


def sample_radii(examples: Examples) -> np.ndarray:
    """The radii of a fixed sample, less any that are not finite."""
    sample = examples.sample(_SAMPLE)
    found = np.concatenate([placements_of(sample.inputs(batch))[:, 3] for batch in sample.batches(16)])
    return found[np.isfinite(found)] if np.isfinite(found).any() else np.ones(1)


def typical_radius(examples: Examples) -> float:
    """The median cloud's, to three digits. It is exactly 1 for clouds that were normalised, even if thinned since."""
    radius = float(np.median(sample_radii(examples)))
    return 1.0 if radius == 0 or 0.8 < radius < 1.02 else float(f"{radius:.3g}")


def _is_in_unit_ball(examples: Examples) -> bool:
    """Whether rescaling would hardly change them."""
    centres = examples.sample(16).inputs()[..., :3].mean(axis=1)
    return bool(np.allclose(sample_radii(examples), 1, atol=0.1) and np.abs(centres).max() < 0.1)
