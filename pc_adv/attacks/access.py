"""A victim as one attacker reaches it: its quickest passes and its gradients. None of these judges an attack."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from keras import ops

from pc_adv import backend
from pc_adv.attacks.losses import Loss, log_odds, margin
from pc_adv.backend import Tensor, Tensors
from pc_adv.backend.host_passes import relaxed
from pc_adv.backend.precision import computing_in
from pc_adv.support.errors import NoGradientError, QueryOnlyError
from pc_adv.threats.balls import NormBall
from pc_adv.threats.base import Threat
from pc_adv.victims.victim import Victim


class Access:
    """One run's way to a model, as the victim's `attacker` has it.

    Args:
        before: A step that the search takes every input to go through first. Equal steps share compiled code.

    Attributes:
        victim: What is searched on. For an oblivious attacker that is the model without its defence.
    """

    def __init__(self, victim: Victim, before: Callable[[Tensor], Tensor] | None = None) -> None:
        self.precision, self._before, defence = victim.attacker.precision, before, victim.abilities.defence
        self.victim: Victim = (victim.attacker.is_oblivious and defence and defence.undefended) or victim
        self.passes, self.clip = self.victim.passes, victim.spec.clip
        self._key: tuple[Hashable, ...] = (self.precision, before, victim.spec.bounds)

    @property
    def clear_margin(self) -> float:
        """The share of the logits' spread by which a search must lead, for the pass that judges it to agree."""
        if self.passes.twin and self.passes.twin.is_quantised:
            return 0.1
        return 0.05 if self.passes.abilities.is_random else 1e-3 if self.precision == "float32" else 0.02

    def standing(self, sign: int, logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
        """How far ahead a search with this aim is, and whether it may stop: clearly so, or with no answer left.

        On a random model no lead is clear, since the vote that judges the attack may well overturn it.
        """
        lead = sign * margin(logits, classes)
        highest, share = ops.max(logits, axis=-1), np.inf if self.passes.abilities.is_random else self.clear_margin
        unanswered = ops.logical_or(ops.any(ops.isnan(logits), axis=-1), highest == np.inf)
        return lead, ops.logical_or(lead > share * (highest - ops.min(logits, axis=-1)), unanswered)

    def run_compiled(self, key: Hashable, function: Callable[..., Any], *arrays: np.ndarray) -> Any:
        """Run `function` on a batch. It is compiled once for this `key`, this attacker and these shapes."""
        return self.passes.run_compiled((key, self._key, self.passes.abilities.is_random), function, *arrays)

    def projected(self, threat: Threat, clean: Tensor, parameters: Tensor) -> Tensor:
        """The nearest parameters that the threat allows. A ball's are inputs, and so have the model's bounds too."""
        parameters = threat.project(clean, parameters)
        return self.clip(parameters) if isinstance(threat, NormBall) else parameters

    def applied(self, threat: Threat, clean: Tensor, parameters: Tensor) -> Tensor:
        """The inputs for `projected` parameters."""
        changed = threat.apply(clean, parameters)
        return changed if isinstance(threat, NormBall) else self.clip(changed)

    def pulled_back(self, threat: Threat, clean: Tensor, parameters: Tensor, gradient: Tensor) -> Tensor:
        """From a gradient by the `applied` inputs, to that by the parameters."""
        if isinstance(threat, NormBall):
            return gradient
        pulled = backend.input_gradient(lambda own: (self.applied(threat, clean, own) * gradient, None), parameters)[1]
        if pulled is None:
            raise NoGradientError(f"No gradient passes through {threat.name}. Set its is_differentiable to False.")
        return ops.where(ops.isfinite(pulled), pulled, 0)

    def logits(self, inputs: np.ndarray, *, fast: bool = True) -> np.ndarray:
        """From the fast path, if the model has one."""
        inputs = np.asarray(self._before(inputs)) if self._before else inputs
        if not (fast and self.passes.fast_path):
            return self.victim.logits(inputs)
        return np.array(self.passes.run_compiled("fast logits", lambda batch: (self.traced_logits(batch),), inputs)[0])

    def traced_logits(self, inputs: Tensor) -> Tensor:
        """The same inside compiled code, where they have no gradient."""
        if not (model := self.passes.fast_path):
            return self.passes.in_pieces(self.passes.plain_logits, inputs)
        forward = model.fast_path(inputs.shape[1:], training=False)
        return self.passes.in_pieces(lambda piece: self.passes.fast_logits(forward(piece)), inputs, fast=True)

    def gradient_function(
        self, loss: Loss, shape: Sequence[int], *, surrogate: str | None = None, straight_through: bool = False
    ) -> Callable[..., Tensors]:
        """A function from inputs and labels to the logits and each example's gradient of `loss`.

        It may also be given the loss's targets, and then how much of the attack is done, from 0 to 1. It is meant
        for compiled code. Make it once, before the loop: that is when weights are folded.
        """
        passes, abilities, model = self.passes, self.passes.abilities, self.victim.model
        if not abilities.gradient:
            raise QueryOnlyError("The model gives no gradients, which this attack needs. Use one such as nes.")
        shape = self._shape_after(shape)
        own, fast = abilities.surrogates.get(surrogate or ""), passes.fast_path
        with computing_in(self.precision, model):
            path: Any = own(shape) if own else fast and fast.fast_path(shape, training=False)

        def forward(inputs: Tensor, progress: Tensor) -> Tensor:
            if not path:
                return passes.plain_logits(inputs)
            return passes.logits_in(path(inputs, progress)) if own else passes.fast_logits(path(inputs))

        def on_piece(inputs: Tensor, labels: Tensor, targets: Tensor = None, progress: Tensor = 0.0) -> Tensors:
            def objective(watched: Tensor) -> tuple[Tensor, Tensor]:
                with computing_in(self.precision, model):
                    logits = forward(self._before(watched) if self._before else watched, progress)
                return loss(logits, labels, targets), logits

            smoothing = progress if surrogate and not own else None
            with relaxed(straight_through=straight_through, progress=smoothing):
                logits, gradient = backend.input_gradient(objective, inputs)
            if gradient is None:
                raise NoGradientError(
                    "No gradient reaches the model's input, so a gradient attack would prove nothing. "
                    "Run audit, which looks for a way round that."
                )
            return logits, gradient

        return lambda *arrays: backend.map_pieces(on_piece, arrays, passes.piece_size(shape, fast=True))

    def gradient(self, inputs: np.ndarray, labels: np.ndarray, straight_through: bool = False) -> np.ndarray:
        """The gradient of each example's cross-entropy, up to its scale."""

        def function(inputs: Tensor, labels: Tensor) -> Tensors:
            return self.gradient_function(log_odds, inputs.shape[1:], straight_through=straight_through)(inputs, labels)

        key = ("gradient", straight_through)
        return np.asarray(self.run_compiled(key, function, inputs, labels.astype(np.int32))[1])

    def surrogates(self, shape: Sequence[int]) -> tuple[str, ...]:
        """The names of the model's other backward passes. Someone else's has "smooth" if it pools by a maximum."""
        abilities = self.passes.abilities
        if abilities.surrogates or abilities.is_ours or not (abilities.compiles or self.passes.twin):
            return tuple(abilities.surrogates)
        if self.passes.pools_by_maximum is None:
            like = np.zeros((1, *self._shape_after(shape)), np.float32)
            self.passes.pools_by_maximum = backend.pools_by_maximum(self.passes.forward, like)
        return ("smooth",) if self.passes.pools_by_maximum else ()

    def _shape_after(self, shape: Sequence[int]) -> Sequence[int]:
        return self._before(ops.ones((1, *shape))).shape[1:] if self._before else shape
