"""Running an adapter's model: compiling it, and learning from its first answers what they are."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import keras
import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.backend import Tensor
from pc_adv.support.errors import InputError, NoGradientError, first_line
from pc_adv.victims.abilities import Abilities, HasFastPath
from pc_adv.victims.adapter import Adapter
from pc_adv.victims.host import HostFunction, on_host_if_needed
from pc_adv.victims.outputs import Outputs, is_unanswered, lies_in_unit_range, require_score_shape, without_infinities
from pc_adv.victims.twins import MakeTwin, Twin


class Passes:
    """A model's forward passes. What they show belongs to the model, so all victims of it share one such object.

    Attributes:
        abilities: The adapter's, corrected by the first batch. Without `fast` they have no short cuts.
        classes: How many the model has; 0 until it has run.
        activation: "softmax" or "sigmoid", if logits are taken from before such a last step.
        twin: What compiled code runs in the model's place, if its adapter makes one.
        pools_by_maximum: Whether its graph has a maximum to smooth; None until someone has looked.
    """

    def __init__(self, adapter: Adapter, outputs: str | None, output: str | None, classes: int | None, fast: bool):
        self.adapter, self.fast, self.classes = adapter, fast, 0
        self.abilities = self._declared()
        self.outputs = Outputs(outputs or ("logits" if self.abilities.is_ours else None), output, classes)
        self.activation: str | None = None
        self.pools_by_maximum: bool | None = None
        self.twin: Twin | None = None
        self._before_activation: Callable[[Tensor], Tensor] | None = None
        self._host: HostFunction | None = None
        self._is_prepared = False
        self._compiled: dict[Hashable, Callable[..., Any]] = {}

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        """`[batch, classes]` from the plain pass, with any NaN left in."""
        if not self._is_prepared:
            self._prepare(inputs)
        raw = self._host.scores(inputs) if self._host else self._compiled_output(inputs)
        if len(answered := raw[~is_unanswered(raw)]):
            is_reachable = (self.twin or not (self._host or self.abilities.is_ours)) and self.outputs.kind != "lengths"
            if not self.classes and is_reachable and lies_in_unit_range(answered):
                found = backend.last_activation(self.forward, inputs, may_freeze=not self._variables)
                self.activation, self._before_activation = found or (None, None)
            self.outputs.learn(answered, self.activation)
        self.classes = max(raw.shape[1], 2)
        return np.array(self.outputs.as_scores(raw))

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """The plain pass's scores as attacks see them: from before a last softmax or sigmoid."""
        if not self.activation:
            scores = self.scores(inputs)
            if not self.activation:
                return np.array(self.outputs.as_logits(scores))
        return self._run_in_pieces("logits", self.plain_logits, inputs)

    def detect_randomness(self, inputs: np.ndarray) -> float:
        """How far two passes over a batch differ, as a share of the logits' spread. The abilities remember it."""
        first, second = (np.nan_to_num(self.logits(inputs), posinf=0) for _ in range(2))
        difference = float(np.abs(first - second).max() / (np.ptp(first) or 1))
        self.abilities = replace(self.abilities, is_random=self.abilities.is_random or difference > 1e-4)
        return difference

    def forward(self, inputs: Tensor, path: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """The chosen output inside compiled code, as float32 `[batch, outputs]`, perhaps by another `path`."""
        try:
            if path:
                return _as_rows(self.outputs.chosen(path(inputs)))
            return _as_rows((self.twin.forward if self.twin else self._host or self._chosen_output)(inputs))
        except InputError:
            raise
        except ValueError as error:
            message = f"The model fails on examples of shape {inputs.shape[1:]}: {first_line(error)}."
            raise InputError(message) from error

    def traced_openly(self, inputs: Tensor) -> Tensor:
        """`forward`, with the operations of a SavedModel or a `tf.function` laid out in the caller's own graph."""
        return self.forward(inputs) if self._variables else backend.inlined(self.forward, inputs)

    def plain_logits(self, inputs: Tensor) -> Tensor:
        """`logits` inside compiled code."""
        if not self._before_activation:
            return self.outputs.as_logits(self.outputs.as_scores(self.forward(inputs)))
        return _as_logits(backend.never_eager(self._before_activation)(inputs))

    @property
    def fast_path(self) -> HasFastPath | None:
        """The model's, unless its logits could only be reached in a frozen copy of it."""
        return self.abilities.fast_path if not self.activation or self._variables else None

    def fast_logits(self, returned: Any) -> Tensor:
        """`logits`, from what its `fast_path` returned inside compiled code."""
        if not self.activation:
            return self.logits_in(returned)
        return _as_logits(backend.before_activation(self.outputs.chosen(returned)))

    def scores_in(self, returned: Any) -> Tensor:
        """The scores, `[batch, classes]`, among what the model returned inside compiled code."""
        return self.outputs.as_scores(_as_rows(self.outputs.chosen(returned)))

    def logits_in(self, returned: Any) -> Tensor:
        return self.outputs.as_logits(self.scores_in(returned))

    def piece_size(self, shape: Sequence[int], *, fast: bool = False) -> int | None:
        return self.abilities.fast_path.piece_size(shape, fast=fast) if self.abilities.fast_path else None

    def in_pieces(self, forward: Callable[[Tensor], Tensor], inputs: Tensor, *, fast: bool = False) -> Tensor:
        """A plain or a `fast` pass inside compiled code, where it has no gradient."""
        size = self.piece_size(inputs.shape[1:], fast=fast)
        return backend.map_pieces(lambda piece: (forward(piece),), [inputs], size)[0]

    def run_compiled(self, key: Hashable, function: Callable[..., Any], *arrays: np.ndarray) -> Any:
        """Run `function` on a batch, compiling it the first time that `key` and these example shapes meet."""
        key = (key, None if key == "scores" else self.outputs.kind, *(array.shape[1:] for array in arrays))
        if key not in self._compiled:
            xla = self.abilities.is_ours and backend.uses_xla()  # Someone else's layers may not allow it.
            self._compiled[key] = backend.compile_for_batches(function, arrays, self._variables, xla)
        return self._compiled[key](*arrays)

    @property
    def _variables(self) -> list[keras.Variable]:
        return self.adapter.model.variables if isinstance(self.adapter.model, keras.Layer) else []

    def _declared(self) -> Abilities:
        declared = self.adapter.abilities()
        plain: dict[str, Any] = {"fast_path": None, "surrogates": {}, "probes": None, "exact_path": None}
        return declared if self.fast else replace(declared, is_ours=False, **plain)

    def _prepare(self, inputs: np.ndarray) -> None:
        try:
            self.adapter.prepare(inputs)
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"The model fails on a batch of shape {inputs.shape}: {first_line(error)}.") from error
        self.abilities = self._declared()
        if self.abilities.compiles is None:
            self._host = on_host_if_needed(self._chosen_output, inputs, self._compiled_output)
        elif not self.abilities.compiles:
            self._host = HostFunction(self._chosen_output, getattr(self.adapter, "gradient", None))
        if self._host and self.abilities.twin:
            self._make_twin(self.abilities.twin, inputs, self._host.scores(inputs))
        gradient = bool(self.twin) or (self._host.has_gradient if self._host else self.abilities.gradient)
        self.abilities = replace(self.abilities, compiles=not self._host, gradient=gradient)
        self._is_prepared = True

    def _make_twin(self, make: MakeTwin, inputs: np.ndarray, scores: np.ndarray) -> None:
        """A model that has no faithful twin is still attacked, by its scores."""
        try:
            twin = make(inputs, self.outputs.chosen)
            if not twin.is_checked:
                own, finite = np.asarray(twin.forward(ops.convert_to_tensor(inputs))), np.isfinite(scores)
                allowed = (0.25 if twin.is_quantised else 0.01) * np.ptp(scores[finite]) + 1e-2 * np.abs(
                    scores[finite]
                ).max()
                if own.shape != scores.shape or not (np.abs(own - scores)[finite] <= allowed).all():
                    raise NoGradientError("Its differentiable copy gives other scores")
            self.twin, self.pools_by_maximum = twin._replace(is_checked=True), twin.has_maxima
        except Exception as error:
            self.abilities = replace(self.abilities, no_gradient=f"{first_line(error)}.")

    def _chosen_output(self, inputs: Tensor) -> Any:
        return self.outputs.chosen(self.adapter.scores(inputs))

    def _compiled_output(self, inputs: np.ndarray) -> np.ndarray:
        with backend.full_precision():
            return self._run_in_pieces("scores", partial(self.forward, path=self.abilities.exact_path), inputs)

    def _run_in_pieces(self, key: str, forward: Callable[[Tensor], Tensor], inputs: np.ndarray) -> np.ndarray:
        return cast(np.ndarray, self.run_compiled(key, partial(self.in_pieces, forward), inputs))


def _as_logits(before_activation: Tensor) -> Tensor:
    rows = ops.reshape(ops.cast(before_activation, "float32"), (-1, math.prod(before_activation.shape[1:])))
    return without_infinities(rows if rows.shape[1] > 1 else ops.concatenate([ops.zeros_like(rows), rows], axis=1))


def _as_rows(output: Any) -> Tensor:
    require_score_shape(tuple(getattr(output, "shape", ())))
    return ops.cast(output if len(output.shape) == 2 else ops.expand_dims(output, 1), "float32")
