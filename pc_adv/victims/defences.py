"""A user's defence, in front of any victim."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor
from pc_adv.support.errors import InputError, first_line
from pc_adv.support.settings import Plugin
from pc_adv.victims.abilities import Abilities, DefenceSpec, SurrogatePath
from pc_adv.victims.adapter import Adapter
from pc_adv.victims.victim import Victim


@dataclass(frozen=True)
class Defence(Plugin, ABC):
    """A step that every input goes through before the model. A subclass is a frozen dataclass with `transform`.

    Attacks go through the defence. If it is random, they average their gradients, and a vote judges them.

    Attributes:
        name: What results call it. By default the class's name.
        is_differentiable: Whether `transform` is written in `keras.ops`, with any noise from `keras.random`. If not,
            it gets NumPy arrays and must keep their shape, and the backward pass takes it for the identity.
    """

    is_differentiable: ClassVar[bool] = True

    @abstractmethod
    def transform(self, inputs: Tensor) -> Tensor:
        """The batch that the model is given. It is then clipped to the model's bounds."""

    def around(self, victim: Victim) -> Victim:
        """The victim behind this defence. Its `oblivious()` is attacked as if the defence were not there."""
        return Victim(_Defended(self, victim), precision=victim.attacker.precision)


class _Defended(Adapter):
    """It keeps the fast path and the other backward passes of the model behind the defence."""

    def __init__(self, defence: Defence, inner: Victim) -> None:
        self.model, self._defence, self._inner, self._passes = inner.model, defence, inner, inner.passes
        self.spec = replace(inner.spec, outputs=inner.passes.outputs.declared)

    @classmethod
    def accepts(cls, source: str) -> bool:
        return False

    @classmethod
    def load(cls, source: str) -> Self:
        raise InputError("A defended model has no file. Load the model, and put the defence around it.")

    def prepare(self, inputs: np.ndarray) -> None:
        try:
            first, second = self._on_arrays(inputs), self._on_arrays(inputs)
            run = partial(self._passes.run_compiled, self._defence, self._transformed, inputs)
            is_frozen = np.array_equal(run(), run()) and not np.array_equal(first, second)
        except InputError:
            raise
        except Exception as error:
            cure = " If it is written in NumPy, set is_differentiable = False." * self._defence.is_differentiable
            raise InputError(f"The defence {self._defence.name} fails: {first_line(error)}.{cure}") from error
        if is_frozen:
            raise InputError(f"Compiling would freeze the noise of {self._defence.name}. Draw it from keras.random.")
        self._inner.logits(first)

    def scores(self, inputs: Tensor) -> Tensor:
        if self._passes.abilities.gradient and not self._passes.twin:
            return self._forward(inputs)
        return self._passes.scores(self._on_arrays(inputs))

    def abilities(self) -> Abilities:
        inner, own = self._passes.abilities, self._defence
        spec = DefenceSpec(
            name=own.name + (f" and {inner.defence.name}" if inner.defence else ""),
            undefended=self._inner,
            adaptive_attacks=partial(self._refuse_to_hide, inner.defence),
            is_approximated=inner.gradient and not own.is_differentiable,
        )
        twin = self._passes.twin
        return Abilities(
            compiles=inner.gradient and not twin,
            twin=twin and (lambda *_: twin._replace(forward=self._forward)),
            no_gradient=inner.no_gradient,
            gradient=inner.gradient,
            fast_path=self if inner.fast_path else None,
            surrogates={name: partial(self._behind, path) for name, path in inner.surrogates.items()},
            defence=spec,
        )

    def describe(self) -> dict[str, Any]:
        return self._passes.adapter.describe() | {"defence_settings": self._defence.describe()}

    def fast_path(self, shape: Sequence[int], *, training: bool) -> Callable[..., Tensor]:
        inner: Any = self._passes.abilities.fast_path
        return self._behind(partial(inner.fast_path, training=training), shape)

    def piece_size(self, shape: Sequence[int], *, fast: bool = False) -> int | None:
        return self._passes.piece_size(shape, fast=fast)

    def _forward(self, inputs: Tensor) -> Tensor:
        return self._passes.forward(self._transformed(inputs))

    def _behind(self, path: SurrogatePath, shape: Sequence[int]) -> Callable[..., Tensor]:
        forward: Callable[..., Tensor] = path(self._transformed(ops.zeros((1, *shape))).shape[1:])
        return lambda inputs, *more: forward(self._transformed(inputs), *more)

    def _refuse_to_hide(self, inner: DefenceSpec | None, attack: Any) -> tuple[()]:
        if inner and inner.adaptive_attacks(attack):
            raise InputError(f"The adaptive attacks on {inner.name} cannot reach it behind another defence.")
        return ()

    def _on_arrays(self, inputs: np.ndarray) -> np.ndarray:
        given = ops.convert_to_tensor(inputs) if self._defence.is_differentiable else np.array(inputs)
        return np.asarray(self.spec.clip(np.asarray(self._defence.transform(given), np.float32)))

    def _transformed(self, inputs: Tensor) -> Tensor:
        if self._defence.is_differentiable:
            return self.spec.clip(self._defence.transform(inputs))
        fixed = ops.stop_gradient(inputs)
        (changed,) = backend.call_numpy(self._on_arrays, [fixed], [(inputs.shape, "float32")])
        return ops.stop_gradient(changed) + (inputs - fixed)
