"""A model's logits for many choices of points to drop from the same clouds."""

from typing import Any

import numpy as np

from pc_adv.attacks.access import Access
from pc_adv.backend import Tensor, Tensors
from pc_adv.victims.abilities import SplitsAtMaximum

_AGREEMENT = 1e-5  # Of the logits' spread.


class Thinned:
    """Where a maximum pools each point's own features, those are computed once, and a query runs only the head.

    The short cut is kept only if its first answers are the whole model's.
    """

    def __init__(self, access: Access, clouds: np.ndarray, count: int) -> None:
        self._access, self._clouds, self._count = access, clouds, count
        model = access.passes.fast_path
        self._model: Any = model if isinstance(model, SplitsAtMaximum) and model.has_maximum else None
        self._highest: list[tuple[np.ndarray, np.ndarray]] = []

    def logits(self, rows: np.ndarray, dropped: np.ndarray) -> np.ndarray:
        """For those clouds, each without its `count` points in `dropped`. The first call must have all the clouds."""
        if self._highest:
            return self._from_maxima(rows, dropped)
        kept = self._clouds.shape[1] - self._count
        shown = np.arange(self._access.victim.spec.fixed_length or kept) % kept
        clouds = [np.delete(self._clouds[row], own, axis=0)[shown] for row, own in zip(rows, dropped, strict=True)]
        logits = self._access.logits(np.stack(clouds))
        for count in (1, len(rows)) if self._model else ():  # One cloud is enough to show a T-Net.
            self._highest += map(self._highest_of, self._clouds[len(self._highest) : count])
            errors = self._from_maxima(rows[:count], dropped[:count]) - logits[:count]
            if not np.abs(errors).max() <= _AGREEMENT * np.ptp(logits):
                self._model, self._highest = None, []
                break
        return logits

    def _highest_of(self, cloud: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's `count + 1` highest points in order, and their features."""
        before = self._model.before_maximum
        features = self._access.run_compiled("before maximum", lambda own: (before(own),), cloud[None])[0][0].T
        points = np.argpartition(-features, self._count, axis=1)[:, : self._count + 1]
        order = np.argsort(-(values := np.take_along_axis(features, points, axis=1)), axis=1)
        return np.take_along_axis(points, order, axis=1).astype(np.int32), np.take_along_axis(values, order, axis=1)

    def _from_maxima(self, rows: np.ndarray, dropped: np.ndarray) -> np.ndarray:
        maxima, shape, model = [], self._clouds.shape[1:], self._model
        for row, own in zip(rows, dropped, strict=True):
            (points, values), is_kept = self._highest[row], np.ones(shape[0], bool)
            is_kept[own] = False
            maxima.append(values[np.arange(len(values)), is_kept.take(points).argmax(axis=1)])

        def head(maxima: Tensor) -> Tensors:
            return (self._access.passes.fast_logits(model.after_maximum(maxima, shape)),)

        return np.asarray(self._access.run_compiled(("after maximum", shape), head, np.stack(maxima))[0])
