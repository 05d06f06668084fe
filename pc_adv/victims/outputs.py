"""From whatever a model returns to scores, logits and probabilities."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops
from scipy.special import softmax

from pc_adv.backend import Tensor
from pc_adv.support.errors import InputError, SeveralOutputsError, require_choice

KINDS = ("logits", "probabilities", "sigmoids", "lengths")
SCORE_NAMES = ("scores", "logits", "probabilities")  # In order of preference.
_TINY = float(np.finfo(np.float32).tiny)
_SUM_TOLERANCE = 2e-2  # A softmax in bfloat16 is off by up to 1%.
_ENOUGH_VALUES = 16  # Fewer logits may all lie between 0 and 1 by chance.
_IMPOSSIBLE = -1e4  # Stands for the logit of a masked class, whose minus infinity would spoil every loss.


class Outputs:
    """Which of a model's outputs holds the scores, and what kind of scores they are.

    Args:
        declared: One of `KINDS`, if anyone has said so. Otherwise it is the first that all scores so far allow.
        name: The output's key or position, if the model has several.
        classes: Their number, if it is known.
    """

    def __init__(self, declared: str | None, name: str | None, classes: int | None) -> None:
        if declared:
            require_choice("`outputs`", declared, KINDS)
        self.declared, self.name, self._classes = declared, name, classes
        # Scores that sum to 1 are probabilities even if they are called logits, which would weaken every attack.
        by_declaration = {None: ["probabilities", "sigmoids", "logits"], "logits": ["probabilities", "logits"]}
        self._possible = by_declaration.get(declared, [str(declared)])
        self.kind, self._values_seen = declared or "logits", 0

    def chosen(self, returned: Any) -> Any:
        """The one output that can hold the scores."""
        named = _by_name(returned)
        if named is None:
            if self.name:
                raise InputError(f"The model has one output, so there is no {self.name!r} to choose. Leave it out.")
            return returned
        shapes = {name: tuple(getattr(value, "shape", ())) for name, value in named.items()}
        widths = {name: (*shape, 1)[1] for name, shape in shapes.items() if len(shape) in (1, 2)}
        if not widths:
            raise InputError("None of the model's outputs is an array of scores, [batch, classes].")
        if self.name:
            require_choice("#output", self.name, widths)
            return named[self.name]
        fitting = {name: width for name, width in widths.items() if max(width or 0, 2) == self._classes} or widths
        by_name = [name for usual in SCORE_NAMES for name in fitting if name.lower() == usual]
        if len(fitting) > 1 and not by_name:
            raise SeveralOutputsError(list(fitting))
        return named[(by_name or list(fitting))[0]]

    def learn(self, raw: np.ndarray, activation: str | None) -> None:
        """Rule out the kinds that these finite rows contradict. The model's last `activation` settles it, if known."""
        if activation:
            self._possible = ["probabilities" if activation == "softmax" else "sigmoids"]
        elif raw.shape[1] == 1 and self.declared == "probabilities":
            self._possible = ["sigmoids"]
        is_bounded = lies_in_unit_range(raw)
        error = 0 if activation else np.abs(raw.sum(axis=1) - 1).max()  # Quantising loses many small probabilities.
        sums_to_one = is_bounded and raw.shape[1] > 1 and error < _SUM_TOLERANCE
        allowed = {"probabilities": sums_to_one, "sigmoids": is_bounded}
        if not (possible := [kind for kind in self._possible if allowed.get(kind, True)]):
            raise InputError(f"The model's scores are not {self.kind}. Leave out `outputs`, or use `outputs='logits'`.")
        self._possible, self._values_seen = possible, self._values_seen + raw.size
        is_hasty = possible == ["sigmoids", "logits"] and raw.shape[1] > 1 and self._values_seen < _ENOUGH_VALUES
        self.kind = "logits" if is_hasty else possible[0]

    def as_scores(self, raw: Tensor) -> Tensor:
        """`[batch, classes]`. A lone output is that of the second of two classes."""
        if raw.shape[1] != 1:
            return raw
        return ops.concatenate([1 - raw if self.kind == "sigmoids" else ops.zeros_like(raw), raw], axis=1)

    def as_logits(self, scores: Tensor) -> Tensor:
        """Scores on the scale that attacks need, in the same order."""
        if self.kind == "probabilities":
            return ops.log(ops.maximum(scores, _TINY))
        if self.kind == "sigmoids":  # The logit function, but one that also rises outside 0 to 1.
            return ops.arcsinh(scores * 1e15) - ops.arcsinh((1 - scores) * 1e15)
        return without_infinities(scores)

    def as_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """In float64. Logits and capsule lengths go through a softmax."""
        scores = scores.astype(np.float64)
        return scores if self.kind in ("probabilities", "sigmoids") else np.asarray(softmax(scores, axis=-1))


def without_infinities(logits: Tensor) -> Tensor:
    return ops.where(logits == -np.inf, _IMPOSSIBLE, logits)


def lies_in_unit_range(scores: np.ndarray) -> bool:
    return bool(scores.min() >= 0 and scores.max() <= 1 + _SUM_TOLERANCE)


def is_unanswered(scores: np.ndarray) -> np.ndarray:
    """Which rows name no class: those with NaN or infinity. Minus infinity only rules its own class out."""
    return np.asarray(~np.isfinite(scores.max(axis=1)))


def require_score_shape(shape: tuple[int | None, ...]) -> None:
    if len(shape) not in (1, 2):
        found = f"shape {shape[1:]} for each example" if shape else "something else"
        raise InputError(f"The model must return scores, [batch, classes], but gives {found}. Is it a classifier?")


def _by_name(returned: Any) -> dict[str, Any] | None:
    """Several outputs by key or position. None for one array, even if that is a list of rows."""
    if hasattr(returned, "_asdict"):
        returned = returned._asdict()
    if isinstance(returned, Mapping):
        return {str(name): value for name, value in returned.items()}
    if isinstance(returned, tuple | list) and any(len(getattr(part, "shape", ())) > 1 for part in returned):
        return {str(position): value for position, value in enumerate(returned)}
    return None
