"""A Python function as a model."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from pc_adv.support.errors import InputError
from pc_adv.support.plugins import build_model
from pc_adv.victims.abilities import Abilities, declared_by
from pc_adv.victims.adapter import Adapter, weights_hash
from pc_adv.victims.spec import Spec


class Function(Adapter):
    """Anything callable on a batch. Its attributes may declare what a `Spec` holds.

    One with an attribute `gradient`, even None, runs on NumPy arrays. For any other, a trial shows whether it compiles.
    """

    @classmethod
    def accepts(cls, source: str) -> bool:
        return (
            not Path(source).exists() and re.fullmatch(r"([\w.]{2,}|[a-z_]|.+\.py):\w+\s*(\(.*\))?", source) is not None
        )

    @classmethod
    def load(cls, source: str) -> Self:
        if not callable(function := build_model(source)):
            raise InputError(f"{source} is no model, nor a function from a batch to its scores.")
        return cls(function)

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        # Not kept: on loading, Keras builds a nested model only after the outer one exists.
        shape, points, bounds, outputs, names = (
            getattr(self.model, name, None)
            for name in ("input_shape", "points", "input_bounds", "output_kind", "class_names")
        )
        return Spec(shape=shape and shape[1:], points=points, bounds=bounds, outputs=outputs, class_names=names)

    @property
    def gradient(self) -> Any:
        return getattr(self.model, "gradient", None)

    def scores(self, inputs: Any) -> Any:
        return self.model(inputs)

    def abilities(self) -> Abilities:
        is_numpy = hasattr(self.model, "gradient")
        gradient = not is_numpy or self.gradient is not None
        return replace(declared_by(self.model), compiles=False if is_numpy else None, gradient=gradient)

    def describe(self) -> dict[str, Any]:
        return {"sha256": weights_hash(self.model.weights) if hasattr(self.model, "weights") else None}
