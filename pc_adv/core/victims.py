"""The model under attack, behind one narrow interface."""

import copy
import hashlib
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, cast

import keras
import numpy as np
from keras import ops
from scipy.special import softmax

from pc_adv.core import backend
from pc_adv.core.backend import Tensor
from pc_adv.core.defences import defence_of
from pc_adv.core.errors import InputError, NoGradientError, UndeclaredProbabilitiesError, first_line, require_choice
from pc_adv.core.fast_path import HasFastPath, Probes, has_fast_path, probe_path_of, surrogate_paths_of
from pc_adv.core.functions import HostFunction, on_host_if_needed
from pc_adv.core.losses import Loss, log_odds
from pc_adv.core.precision import computing_in, require_precision

OUTPUTS = ("logits", "probabilities", "lengths")
VOTES = 15  # A random model's label is the one that wins most of this many passes.


class Victim:
    """A classifier as attacks see it: always in inference mode, with any preprocessing inside it.

    Args:
        model: A Keras model, or a function from a batch to `[batch, classes]` scores. A function on NumPy arrays
            may have an attribute `gradient(inputs, weights)`: that of the scores' weighted sum.
        outputs: What the scores are: "logits", "probabilities" or capsule "lengths". Defaults to the model's
            own `output_kind`, or else logits.
        bounds: The lowest and highest legal input value. Defaults to the model's own `input_bounds`, or else none.
        class_names: Defaults to the model's own `class_names`, if it has any.
        fast: Whether attacks may search on the model's fast path. Success is never judged on it.
        precision: "float32", or "bfloat16" for the wide layers of a Keras model while an attack takes gradients.

    Attributes:
        queries: How many examples the model has been run on.
        is_random: Whether `detect_randomness` has seen it answer differently to the same input.
        defence: What the model says of its defence, if it has one.
        is_oblivious: Whether attacks ignore that defence.
    """

    def __init__(
        self,
        model: Callable[..., Tensor],
        *,
        outputs: str | None = None,
        bounds: tuple[float, float] | None = None,
        class_names: Sequence[str] | None = None,
        fast: bool = True,
        precision: str = "float32",
    ) -> None:
        require_precision(precision)
        self.precision = precision
        self.outputs: str = outputs or getattr(model, "output_kind", None) or "logits"
        require_choice("outputs", self.outputs, OUTPUTS)
        bounds = bounds or getattr(model, "input_bounds", None)
        if bounds is not None and not bounds[0] < bounds[1]:
            raise InputError(f"bounds must be a lower and then a higher number, not {bounds}.")
        self.model = model
        self.bounds = bounds
        names = class_names or getattr(model, "class_names", None)
        self.class_names = tuple(names) if names else None
        self.queries = 0
        self.is_random = False
        self.defence, self.is_oblivious = defence_of(model), False
        self._forward = partial(model, training=False) if isinstance(model, keras.Layer) else model
        # A function's first batch shows whether it can be compiled.
        self._is_untried = not (isinstance(model, keras.Layer) or getattr(model, "is_graph", False))
        self._host: HostFunction | None = None
        self._pools_by_maximum: bool | None = None
        self._undefended: Victim | None = None
        self._fast = fast
        self._fast_model = cast(HasFastPath, model) if fast and has_fast_path(model) else None
        self._compiled: dict[Hashable, Callable[..., Any]] = {}

    @property
    def input_shape(self) -> tuple[int | None, ...] | None:
        """One example's shape, with None for an open axis, if the model declares it."""
        shape = getattr(self.model, "input_shape", None)
        return None if shape is None else tuple(shape[1:])

    @property
    def points(self) -> int | None:
        """The cloud size that the model says it is meant for."""
        return getattr(self.model, "points", None)

    @property
    def clear_margin(self) -> float:
        """The share of the logits' spread by which a search must lead, for the pass that judges it to agree."""
        return 0.05 if self.is_random else 1e-3 if self.precision == "float32" else 0.02

    @property
    def suits_xla(self) -> bool:
        """Whether to compile with XLA where that is a choice. Someone else's layers may not allow it."""
        return self._is_all_ours and backend.uses_xla()

    @property
    def has_fast_path(self) -> bool:
        """Whether searches run on another pass than the one that judges them."""
        return self._fast_model is not None

    @property
    def searched(self) -> "Victim":
        """What attacks search on: this victim, unless an oblivious attacker takes another for it."""
        return self._undefended if self.is_oblivious and self._undefended else self

    @property
    def _is_all_ours(self) -> bool:
        return self._fast_model is not None and not getattr(self.model, "has_foreign_layers", False)

    @property
    def sha256(self) -> str | None:
        """A hash of the model's present weights; None for a bare function."""
        if not hasattr(self.model, "weights"):
            return getattr(self.model, "sha256", None)
        digest = hashlib.sha256()
        for weight in self.model.weights:
            digest.update(np.ascontiguousarray(weight.numpy()).tobytes())
        return digest.hexdigest()

    def searching_in(self, precision: str) -> "Victim":
        """This victim if it has that precision, or else a twin that has."""
        require_precision(precision)
        return self if precision == self.precision else self._twin(precision=precision)

    def oblivious(self) -> "Victim":
        """A twin that is attacked as if it had no defence, and judged with it. The figures flatter the defence."""
        if not self.defence:
            raise InputError("--oblivious ignores a model's defence, but this one declares none. Leave it out.")
        undefended = self.defence.undefended
        return self._twin(is_oblivious=True, _undefended=undefended and undefended.searching_in(self.precision))

    def declared_as(self, outputs: str) -> "Victim":
        """A twin whose scores are taken to be of this kind."""
        return self._twin(outputs=outputs)

    def named(self, class_names: Sequence[str] | None) -> "Victim":
        """A twin whose classes have these names."""
        return self._twin(class_names=tuple(class_names) if class_names else None)

    def within(self, bounds: tuple[float, float]) -> "Victim":
        """This victim if it has bounds, or else a twin that has these."""
        return self if self.bounds else self._twin(bounds=bounds)

    def describe(self) -> dict[str, Any]:
        """What a result records of the model."""
        described: dict[str, Any] = {
            "sha256": self.sha256,
            "outputs": self.outputs,
            "bounds": self.bounds and list(self.bounds),
        }
        described |= {"is_random": True} if self.is_random else {}
        if self.defence:
            described |= {"defence": self.defence.name, "attacker": "oblivious" if self.is_oblivious else "adaptive"}
        described |= {"search_precision": self.precision} if self.precision != "float32" else {}
        return described | ({"address": self.model.address} if hasattr(self.model, "address") else {})

    def check_inputs(self, inputs: np.ndarray) -> None:
        """Refuse a batch that has the wrong shape, is not finite or lies outside the bounds."""
        expected, shape = self.input_shape, inputs.shape[1:]
        if expected is not None and (
            len(expected) != len(shape)
            or any(size not in (None, got) for size, got in zip(expected, shape, strict=True))
        ):
            raise InputError(f"The model takes examples of shape {expected}, but these have shape {shape}.")
        if not np.isfinite(inputs).all():
            raise InputError("The inputs hold NaN or infinite values. Remove them first.")
        if self.bounds is not None:
            low, high = np.asarray(self.bounds, inputs.dtype)
            if inputs.min() < low or inputs.max() > high:
                raise InputError(
                    f"The inputs range from {inputs.min():g} to {inputs.max():g}, outside the bounds "
                    f"{low:g} to {high:g}. Rescale them, or correct the bounds."
                )

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        """The model's own output for a batch, `[batch, classes]`, from its plain forward pass."""
        inputs = np.asarray(inputs, np.float32)
        self.check_inputs(inputs)
        if self._is_untried:
            self._host = on_host_if_needed(self.model, inputs, self._compiled_scores)
            self._forward, self._is_untried = self._host or self._forward, False
        scores = self._host.scores(inputs) if self._host else self._compiled_scores(inputs)
        self.queries += len(inputs)
        self._check_scores(scores)
        return scores

    def search_scores(self, inputs: np.ndarray) -> np.ndarray:
        """`scores` from the fast path, if the model has one. They guide a search, and judge nothing."""
        if not (model := self._fast_model):
            return self.scores(inputs)
        shape = inputs.shape[1:]

        def function(batch: Tensor) -> backend.Tensors:
            forward = model.fast_path(shape, training=False)
            return backend.map_pieces(lambda piece: (forward(piece),), [batch], self._piece_size(shape, fast=True))

        self.queries += len(inputs)
        return np.array(self.run_compiled("search_scores", function, inputs)[0])

    def forward(self, inputs: Tensor) -> Tensor:
        """The model's scores inside compiled code. Call `scores` once before, which finds out how a function runs."""
        return self._forward(inputs)

    def predictions(self, inputs: np.ndarray) -> np.ndarray:
        """The model's labels for a batch. A random model's are a vote."""
        draws = [self.scores(inputs) for _ in range(VOTES if self.is_random else 1)]
        votes = sum(np.eye(scores.shape[1])[scores.argmax(axis=1)] for scores in draws)
        return np.asarray(np.argmax(votes, axis=1))

    def detect_randomness(self, inputs: np.ndarray) -> float:
        """How far two passes over a batch differ, as a share of the logits' spread. Sets `is_random`."""
        first, second = (np.asarray(self.as_logits(self.scores(inputs))) for _ in range(2))
        difference = float(np.abs(first - second).max() / (np.ptp(first) or 1))
        self.is_random = self.is_random or difference > 1e-4
        return difference

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        """Class probabilities for a batch, in float64. Logits and capsule lengths go through a softmax."""
        return self._as_probabilities(self.scores(inputs))

    def probe_function(self, batch_size: int) -> Probes:
        """A function to the probabilities for copies of one example that each have one value replaced.

        Every copy counts as a query. Make it once for each attack: that is when a model may copy its weights.
        """
        shortcut = probe_path_of(self.model) if self._fast and not backend.device_names() else None

        def plain(example: np.ndarray, positions: np.ndarray, values: np.ndarray) -> np.ndarray:
            copies = np.tile(example.ravel(), (len(positions), 1))
            copies[np.arange(len(positions)), positions] = values
            return self.probabilities(copies.reshape(-1, *example.shape))

        def probe(example: np.ndarray, positions: np.ndarray, values: np.ndarray) -> np.ndarray:
            if shortcut is None:
                batches = (slice(start, start + batch_size) for start in range(0, len(positions), batch_size))
                return np.concatenate([plain(example, positions[batch], values[batch]) for batch in batches])
            self.queries += len(positions)
            return self._as_probabilities(shortcut(example, positions, values))

        return probe

    def gradient_function(
        self,
        loss: Loss,
        shape: Sequence[int],
        precision: str = "float32",
        *,
        surrogate: str | None = None,
        straight_through: bool = False,
    ) -> Callable[..., backend.Tensors]:
        """A function from inputs and labels to the logits and each example's gradient of `loss`.

        It may also be given the loss's targets, and then how much of the attack is done, from 0 to 1. It is meant
        for compiled code. Make it once, before the loop: that is when weights are folded.
        """
        own = surrogate_paths_of(self.model).get(surrogate or "") if self._fast else None
        with computing_in(precision, self.model):
            if own:
                forward = own(shape)
            else:
                exact = self._fast_model.fast_path(shape, training=False) if self._fast_model else self._forward
                forward = lambda inputs, _: exact(inputs)  # noqa: E731

        def on_piece(inputs: Tensor, labels: Tensor, targets: Tensor = None, progress: Tensor = 0.0) -> backend.Tensors:
            def objective(watched: Tensor) -> tuple[Tensor, Tensor]:
                with computing_in(precision, self.model):
                    logits = self.as_logits(ops.cast(forward(watched, progress), "float32"))
                return loss(logits, labels, targets), logits

            with backend.relaxed(
                straight_through=straight_through, progress=progress if surrogate and not own else None
            ):
                logits, gradient = backend.input_gradient(objective, inputs)
            if gradient is None:
                raise NoGradientError(
                    "No gradient reaches the model's input, so a gradient attack would prove nothing. "
                    "Run audit, which looks for a way round that."
                )
            return logits, gradient

        return lambda *arrays: backend.map_pieces(on_piece, arrays, self._piece_size(shape, fast=not own))

    def gradient(self, inputs: np.ndarray, labels: np.ndarray, straight_through: bool = False) -> np.ndarray:
        """The gradient of each example's cross-entropy, up to its scale."""

        def function(inputs: Tensor, labels: Tensor) -> backend.Tensors:
            return self.gradient_function(log_odds, inputs.shape[1:], straight_through=straight_through)(inputs, labels)

        key = ("gradient", straight_through)
        self.queries += len(inputs)
        return cast(np.ndarray, self.run_compiled(key, function, inputs, labels.astype(np.int32))[1])

    def surrogates(self, inputs: np.ndarray) -> tuple[str, ...]:
        """The names of the model's other backward passes. Someone else's has "smooth" if it pools by a maximum."""
        if own := self._fast and surrogate_paths_of(self.model):
            return tuple(own)
        if self._is_all_ours or self._host:
            return ()
        if self._pools_by_maximum is None:
            self._pools_by_maximum = backend.pools_by_maximum(self._forward, inputs)
        return ("smooth",) if self._pools_by_maximum else ()

    def as_logits(self, scores: Tensor) -> Tensor:
        """Scores whose softmax is the class probabilities."""
        if self.outputs == "probabilities":
            return ops.log(ops.maximum(scores, np.finfo(np.float32).tiny))
        return scores

    def clip(self, inputs: Tensor) -> Tensor:
        """Bring an attack's iterate back inside the bounds."""
        return inputs if self.bounds is None else ops.clip(inputs, *self.bounds)

    def run_compiled(self, key: Hashable, function: Callable[..., Any], *arrays: np.ndarray) -> Any:
        """Run `function` on a batch, compiling it the first time that `key` and these example shapes meet."""
        key = (key, *(array.shape[1:] for array in arrays))
        if key not in self._compiled:
            variables = self.model.variables if isinstance(self.model, keras.Layer) else []
            self._compiled[key] = backend.compile_for_batches(function, arrays, variables, self.suits_xla)
        return self._compiled[key](*arrays)

    def _twin(self, **changes: Any) -> "Victim":
        twin = copy.copy(self)
        vars(twin).update(changes, _compiled={})
        return twin

    def _compiled_scores(self, inputs: np.ndarray) -> np.ndarray:
        piece_size = self._piece_size(inputs.shape[1:])
        with backend.full_precision():
            (scores,) = self.run_compiled(
                "scores", lambda batch: backend.map_pieces(self._checked_forward, [batch], piece_size), inputs
            )
        return cast(np.ndarray, scores)

    def _as_probabilities(self, scores: np.ndarray) -> np.ndarray:
        scores = scores.astype(np.float64)
        return scores if self.outputs == "probabilities" else cast(np.ndarray, softmax(scores, axis=-1))

    def _piece_size(self, shape: Sequence[int], *, fast: bool = False) -> int | None:
        return self._fast_model.piece_size(shape, fast=fast) if self._fast_model else None

    def _checked_forward(self, inputs: Tensor) -> backend.Tensors:
        try:
            scores = self._forward(inputs)
        except ValueError as error:
            raise InputError(
                f"The model fails on examples of shape {inputs.shape[1:]}: {first_line(error)}."
            ) from error
        shape: Sequence[int | None] = getattr(scores, "shape", ())
        if len(shape) != 2 or shape[1] == 1:
            found = f"shape {tuple(shape[1:])} for each example" if len(shape) > 1 else "something else"
            raise InputError(
                f"The model must return one array, [batch, classes], with at least two classes, but gives {found}. "
                "Is it a classifier?"
            )
        return (ops.cast(scores, "float32"),)

    def _check_scores(self, scores: np.ndarray) -> None:
        if not np.isfinite(scores).all():
            raise InputError("The model returned NaN or infinite scores. Check its weights and the inputs' scale.")
        if self.class_names and len(self.class_names) != scores.shape[1]:
            raise InputError(f"The model has {scores.shape[1]} classes, but {len(self.class_names)} class names.")
        excess = np.abs(scores.sum(axis=-1) - 1).max() if scores.min() >= 0 else np.inf
        if self.outputs == "probabilities" and excess > 1e-2:
            raise InputError("The model's scores are not probabilities. Declare them with --outputs logits.")
        if self.outputs == "logits" and excess < 1e-5:
            raise UndeclaredProbabilitiesError(
                "The model's scores sum to 1. Taking probabilities for logits weakens attacks: "
                "declare them with --outputs probabilities."
            )


def as_victim(model: Victim | Callable[..., Tensor]) -> Victim:
    return model if isinstance(model, Victim) else Victim(model)
