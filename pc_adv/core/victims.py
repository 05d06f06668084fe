"""The model under attack, behind one narrow interface."""

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, cast

import keras
import numpy as np
from keras import ops
from scipy.special import softmax

from pc_adv.core import backend
from pc_adv.core.backend import Tensor
from pc_adv.core.defences import defence_of
from pc_adv.core.errors import InputError, NoGradientError, first_line
from pc_adv.core.fast_path import HasFastPath, Probes, has_fast_path, probe_path_of, surrogate_paths_of
from pc_adv.core.functions import HostFunction, on_host_if_needed
from pc_adv.core.identities import weights_hash
from pc_adv.core.losses import Loss, log_odds
from pc_adv.core.outputs import Outputs, is_unanswered, lies_in_unit_range, require_score_shape, without_infinities
from pc_adv.core.precision import computing_in, require_precision
from pc_adv.core.results import NO_ANSWER

VOTES = 15  # A random model's label is the one that wins most of this many passes.


class Victim:
    """A classifier as attacks see it: always in inference mode, with any preprocessing inside it.

    Args:
        model: A Keras model, or a function from a batch to `[batch, classes]` scores. A function on NumPy arrays
            may have an attribute `gradient(inputs, weights)`: that of the scores' weighted sum.
        outputs: What the scores are: "logits", "probabilities", "sigmoids" or capsule "lengths". Defaults to the
            model's own `output_kind`, or else to what its last step and its scores show.
        output: The key or position of the scores, where several outputs could hold them.
        bounds: The lowest and highest legal input value. Defaults to the model's own `input_bounds`, or else none.
        class_names: Defaults to the model's own `class_names`, if it has any.
        fast: Whether attacks may search on the model's fast path. Success is never judged on it.
        precision: "float32", or "bfloat16" for the wide layers of a Keras model while an attack takes gradients.

    Attributes:
        classes: How many the model has. Known once it has been run.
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
        output: str | int | None = None,
        bounds: tuple[float, float] | None = None,
        class_names: Sequence[str] | None = None,
        fast: bool = True,
        precision: str = "float32",
    ) -> None:
        require_precision(precision)
        self.precision = precision
        bounds = bounds or getattr(model, "input_bounds", None)
        if bounds is not None and not bounds[0] < bounds[1]:
            raise InputError(f"bounds must be a lower and then a higher number, not {bounds}.")
        self.model = model
        self.bounds = bounds
        names = class_names or getattr(model, "class_names", None)
        self.class_names = tuple(names) if names else None
        self._fast_model = cast(HasFastPath, model) if fast and has_fast_path(model) else None
        self._outputs = Outputs(
            outputs or getattr(model, "output_kind", None) or ("logits" if self.is_ours else None),
            None if output is None else str(output),
            len(names) if names else None,
        )
        self.classes = self.queries = 0
        self.is_random = False
        self.defence, self.is_oblivious = defence_of(model), False
        self._is_function = not (isinstance(model, keras.Layer) or getattr(model, "is_graph", False))
        self._is_untried = self._is_function  # A function's first batch shows whether it can be compiled.
        self._host: HostFunction | None = None
        self._activation: str | None = None
        self._before_activation: Callable[[Tensor], Tensor] | None = None
        self._pools_by_maximum: bool | None = None
        self._undefended: Victim | None = None
        self._fast = fast
        self._before_search: Callable[[Tensor], Tensor] = lambda inputs: inputs
        self._compiled: dict[Hashable, Callable[..., Any]] = {}

    @property
    def outputs(self) -> str:
        """The kind of its scores, as far as those so far show it."""
        return self._outputs.kind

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
        return self.is_ours and backend.uses_xla()

    @property
    def has_fast_path(self) -> bool:
        """Whether searches run on another pass than the one that judges them."""
        return self._fast_model is not None

    @property
    def searched(self) -> "Victim":
        """What attacks search on: this victim, unless an oblivious attacker takes another for it."""
        return self._undefended if self.is_oblivious and self._undefended else self

    @property
    def is_ours(self) -> bool:
        """Whether every layer is this project's own."""
        return self._fast_model is not None and not getattr(self.model, "has_foreign_layers", False)

    @property
    def sha256(self) -> str | None:
        """A hash of the model's present weights; None for a bare function."""
        return weights_hash(self.model)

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

    def answering_with(self, output: str) -> "Victim":
        """A twin that takes its scores from this output. For a victim that has several, and so has not run yet."""
        return self._twin(
            _outputs=Outputs(self._outputs.declared, output, None), _host=None, _is_untried=self._is_function
        )

    def searched_behind(self, step: Callable[[Tensor], Tensor]) -> "Victim":
        """A twin on which attacks search as if every input first went through `step`."""
        return self._twin(_before_search=step)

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
        described |= {"output": self._outputs.name} if self._outputs.name else {}
        described |= {"searched_before": self._activation} if self._activation else {}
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
        scores = self.own_scores(inputs)
        if is_unanswered(scores).any():
            raise InputError("The model returned NaN or infinite scores. Check its weights and the inputs' scale.")
        return scores

    def own_scores(self, inputs: np.ndarray) -> np.ndarray:
        """`scores`, with any NaN left in."""
        inputs = np.asarray(inputs, np.float32)
        self.check_inputs(inputs)
        if self._is_untried:
            if hasattr(self.model, "gradient"):  # Even None says that it runs on NumPy arrays.
                self._host = HostFunction(self._chosen_output, self.model.gradient)
            else:
                self._host = on_host_if_needed(self._chosen_output, inputs, self._compiled_output)
            self._is_untried = False
        raw = self._host.scores(inputs) if self._host else self._compiled_output(inputs)
        self.queries += len(inputs)
        if len(answered := raw[~is_unanswered(raw)]):
            is_reachable = not (self._host or self.is_ours) and self.outputs != "lengths"
            if not self.classes and is_reachable and lies_in_unit_range(answered):
                found = backend.last_activation(
                    self.forward, inputs, may_freeze=not isinstance(self.model, keras.Layer)
                )
                self._activation, self._before_activation = found or (None, None)
            self._outputs.learn(answered, self._activation)
        self.classes = max(raw.shape[1], 2)
        if self.class_names and len(self.class_names) != self.classes:
            raise InputError(f"The model has {self.classes} classes, but {len(self.class_names)} class names.")
        return np.array(self._outputs.as_scores(raw))

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """The plain pass's scores as attacks see them: from before a last softmax or sigmoid. They may hold NaN."""
        if not (self.classes and self._activation):
            scores = self.own_scores(inputs)
            if not self._activation:
                return np.array(self.as_logits(scores))
        self.queries += len(inputs)
        return cast(np.ndarray, self.run_compiled("logits", lambda batch: (self._plain_logits(batch),), inputs)[0])

    def search_logits(self, inputs: np.ndarray) -> np.ndarray:
        """`logits` from the fast path, if the model has one. They guide a search, and judge nothing."""
        inputs = np.asarray(self._before_search(inputs))
        if not (model := self._fast_model) or self._activation:
            return self.logits(inputs)
        shape = inputs.shape[1:]

        def function(batch: Tensor) -> backend.Tensors:
            forward, size = model.fast_path(shape, training=False), self._piece_size(shape, fast=True)
            return backend.map_pieces(lambda piece: (self.as_logits(self.scores_in(forward(piece))),), [batch], size)

        self.queries += len(inputs)
        return np.array(self.run_compiled("search_logits", function, inputs)[0])

    def scores_in(self, returned: Any) -> Tensor:
        """The scores, `[batch, classes]`, among what the model returned inside compiled code."""
        return self._outputs.as_scores(_as_rows(self._outputs.chosen(returned)))

    def predictions(self, inputs: np.ndarray) -> np.ndarray:
        """The model's labels for a batch, with `NO_ANSWER` for NaN scores. A random model's are a vote."""
        draws = (self.own_scores(inputs) for _ in range(VOTES if self.is_random else 1))
        labels = np.array([np.where(is_unanswered(scores), NO_ANSWER, scores.argmax(axis=1)) for scores in draws])
        return np.array([np.bincount(votes - NO_ANSWER).argmax() + NO_ANSWER for votes in labels.T])

    def detect_randomness(self, inputs: np.ndarray) -> float:
        """How far two passes over a batch differ, as a share of the logits' spread. Sets `is_random`."""
        first, second = (np.nan_to_num(self.logits(inputs), posinf=0) for _ in range(2))
        difference = float(np.abs(first - second).max() / (np.ptp(first) or 1))
        self.is_random = self.is_random or difference > 1e-4
        return difference

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        """Class probabilities for a batch, in float64. Logits and capsule lengths go through a softmax."""
        return self.as_probabilities(self.scores(inputs))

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
            return self.as_probabilities(shortcut(example, positions, values))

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
            path: Any = own(shape) if own else self._fast_model and self._fast_model.fast_path(shape, training=False)

        def forward(inputs: Tensor, progress: Tensor) -> Tensor:
            if path is None or (self._activation and not own):
                return self._plain_logits(inputs)
            return self.as_logits(self.scores_in(path(inputs, progress) if own else path(inputs)))

        def on_piece(inputs: Tensor, labels: Tensor, targets: Tensor = None, progress: Tensor = 0.0) -> backend.Tensors:
            def objective(watched: Tensor) -> tuple[Tensor, Tensor]:
                with computing_in(precision, self.model):
                    logits = forward(self._before_search(watched), progress)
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
        if self.is_ours or self._host:
            return ()
        if self._pools_by_maximum is None:
            self._pools_by_maximum = backend.pools_by_maximum(self.forward, inputs)
        return ("smooth",) if self._pools_by_maximum else ()

    def as_logits(self, scores: Tensor) -> Tensor:
        """Scores on the scale that attacks need."""
        return self._outputs.as_logits(scores)

    def as_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """`probabilities`, from scores."""
        scores = scores.astype(np.float64)
        return scores if self._outputs.are_probabilities else cast(np.ndarray, softmax(scores, axis=-1))

    def clip(self, inputs: Tensor) -> Tensor:
        """Bring an attack's iterate back inside the bounds."""
        return inputs if self.bounds is None else ops.clip(inputs, *self.bounds)

    def run_compiled(self, key: Hashable, function: Callable[..., Any], *arrays: np.ndarray) -> Any:
        """Run `function` on a batch, compiling it the first time that `key` and these example shapes meet."""
        key = (key, None if key == "scores" else self.outputs, *(array.shape[1:] for array in arrays))
        if key not in self._compiled:
            variables = self.model.variables if isinstance(self.model, keras.Layer) else []
            self._compiled[key] = backend.compile_for_batches(function, arrays, variables, self.suits_xla)
        return self._compiled[key](*arrays)

    def _twin(self, **changes: Any) -> "Victim":
        twin = copy.copy(self)
        vars(twin).update(changes, _compiled={})
        return twin

    def _chosen_output(self, inputs: Tensor) -> Any:
        is_layer = isinstance(self.model, keras.Layer)
        return self._outputs.chosen(self.model(inputs, training=False) if is_layer else self.model(inputs))

    def forward(self, inputs: Tensor) -> Tensor:
        """The chosen output inside compiled code, as float32 `[batch, outputs]`."""
        try:
            return _as_rows(self._host(inputs) if self._host else self._chosen_output(inputs))
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"The model fails on examples of shape {inputs.shape[1:]}: {first_line(error)}."
            ) from error

    def _plain_logits(self, inputs: Tensor) -> Tensor:
        if not self._before_activation:
            return self.as_logits(self._outputs.as_scores(self.forward(inputs)))
        logits = ops.cast(backend.never_eager(self._before_activation)(inputs), "float32")
        rows = ops.reshape(logits, (-1, math.prod(logits.shape[1:])))
        return without_infinities(rows if rows.shape[1] > 1 else ops.concatenate([ops.zeros_like(rows), rows], axis=1))

    def _compiled_output(self, inputs: np.ndarray) -> np.ndarray:
        def function(batch: Tensor) -> backend.Tensors:
            return backend.map_pieces(lambda piece: (self.forward(piece),), [batch], self._piece_size(batch.shape[1:]))

        with backend.full_precision():
            return cast(np.ndarray, self.run_compiled("scores", function, inputs)[0])

    def _piece_size(self, shape: Sequence[int], *, fast: bool = False) -> int | None:
        return self._fast_model.piece_size(shape, fast=fast) if self._fast_model else None


def _as_rows(output: Any) -> Tensor:
    require_score_shape(tuple(getattr(output, "shape", ())))
    return ops.cast(output if len(output.shape) == 2 else ops.expand_dims(output, 1), "float32")


def as_victim(model: Victim | Callable[..., Tensor]) -> Victim:
    return model if isinstance(model, Victim) else Victim(model)
