"""The model under attack."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import keras
import numpy as np

from pc_adv.backend.precision import require_precision
from pc_adv.results.result import NO_ANSWER
from pc_adv.support.errors import InputError
from pc_adv.support.extras import is_torch_module
from pc_adv.victims.abilities import Abilities
from pc_adv.victims.adapter import Adapter
from pc_adv.victims.adapters.functions import Function
from pc_adv.victims.adapters.keras_models import KerasModel
from pc_adv.victims.adapters.pytorch import TorchModule
from pc_adv.victims.feeding import Feed
from pc_adv.victims.outputs import is_unanswered
from pc_adv.victims.passes import Passes
from pc_adv.victims.spec import Spec

VOTES = 15  # A random model's label is the one that wins most of this many passes.


class Attacker(NamedTuple):
    """What a run on a victim is to assume. It changes nothing of the model."""

    is_oblivious: bool
    precision: str


class Victim:
    """A classifier as attacks see it: always in inference mode, with any preprocessing inside it.

    Args:
        model: A Keras model, a PyTorch module, an `Adapter`, or a function from a batch to its scores. A function
            on NumPy arrays may have an attribute `gradient(inputs, weights)`: that of the scores' weighted sum.
        outputs: What the scores are: "logits", "probabilities", "sigmoids" or capsule "lengths". By default what the
            model says, or else what its last step and its scores show.
        output: The key or position of the scores, where several outputs could hold them.
        bounds: The lowest and highest legal input value. By default the model's own, or else none.
        class_names: By default the model's own, if it has any.
        channels_first: Whether it takes `[batch, 3, ...]`. By default a trial shows that. Examples have theirs last.
        mean: What is taken off each channel before the model sees it, in the units of `bounds`.
        std: What each channel is then divided by.
        size: The side of the images that it takes, or their height and width, if it does not say so itself.
        fast: Whether attacks may search on the model's fast path. Success is never judged on it.
        precision: As for `searching_in`.

    Attributes:
        model: The framework's own object.
    """

    def __init__(
        self,
        model: Adapter | Callable[..., Any],
        *,
        outputs: str | None = None,
        output: str | int | None = None,
        bounds: tuple[float, float] | None = None,
        class_names: Sequence[str] | None = None,
        channels_first: bool | None = None,
        mean: Any = None,
        std: Any = None,
        size: Any = None,
        fast: bool = True,
        precision: str = "float32",
    ) -> None:
        require_precision(precision)
        adapter = adapter_for(model)
        if adapter.may_be_channels_first or channels_first or any(own is not None for own in (mean, std, size)):
            adapter = Feed(channels_first=channels_first, mean=mean, std=std, size=size).around(adapter)
        self.model, self.attacker = adapter.model, Attacker(False, precision)
        self._declared = Spec(bounds=bounds, class_names=class_names)
        classes = len(class_names or adapter.spec.class_names or ()) or None
        name = None if output is None else str(output)
        self.passes = Passes(adapter, outputs or adapter.spec.outputs, name, classes, fast)

    @property
    def spec(self) -> Spec:
        """What the model takes and gives, as far as that has been declared or seen."""
        own, passes = self.passes.adapter.spec, self.passes
        declared = {name: value for name, value in vars(self._declared).items() if value}
        return replace(own, **declared, outputs=passes.outputs.kind, classes=passes.classes)

    @property
    def abilities(self) -> Abilities:
        """What it can do beside giving scores."""
        return self.passes.abilities

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        """The model's own output for a batch, `[batch, classes]`."""
        if is_unanswered(scores := self._run(self.passes.scores, inputs)).any():
            raise InputError("The model returned NaN or infinite scores. Check its weights and the inputs' scale.")
        return scores

    def logits(self, inputs: np.ndarray) -> np.ndarray:
        """The scores from before any last softmax or sigmoid. They may hold NaN."""
        return self._run(self.passes.logits, inputs)

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        """Class probabilities, in float64. Logits and capsule lengths go through a softmax."""
        return self.passes.outputs.as_probabilities(self.scores(inputs))

    def predictions(self, inputs: np.ndarray) -> np.ndarray:
        """The labels, with -1 for NaN scores. A random model's are a vote."""
        passes = (self._run(self.passes.scores, inputs) for _ in range(VOTES if self.abilities.is_random else 1))
        labels = np.array([np.where(is_unanswered(scores), NO_ANSWER, scores.argmax(axis=1)) for scores in passes])
        return np.array([np.bincount(votes - NO_ANSWER).argmax() + NO_ANSWER for votes in labels.T])

    def oblivious(self) -> "Victim":
        """The same model, attacked as if it had no defence and judged with it. The figures flatter the defence."""
        if not self.abilities.defence:
            raise InputError("`oblivious` ignores a model's defence, but this one declares none. Leave it out.")
        return self._with(attacker=self.attacker._replace(is_oblivious=True))

    def searching_in(self, precision: str) -> "Victim":
        """The same model, whose wide layers run in "float32" or "bfloat16" while an attack takes gradients."""
        require_precision(precision)
        return self._with(attacker=self.attacker._replace(precision=precision))

    def declaring(self, *, output: str | None = None, **facts: Any) -> "Victim":
        """The same model with other facts in its `spec`, such as `bounds`, or its scores from another `output`."""
        old = self.passes
        passes = old if output is None else Passes(old.adapter, old.outputs.declared, output, None, old.fast)
        return self._with(passes=passes, _declared=replace(self._declared, **facts))

    def describe(self) -> dict[str, Any]:
        """What a result records of the model and its attacker."""
        spec, passes, defence = self.spec, self.passes, self.abilities.defence
        notable = {
            "output": passes.outputs.name,
            "searched_before": passes.activation,
            "is_random": self.abilities.is_random,
            "defence": defence and defence.name,
            "attacker": defence and ("oblivious" if self.attacker.is_oblivious else "adaptive"),
            "approximated_gradient": defence and defence.is_approximated,
            "search_precision": self.attacker.precision != "float32" and self.attacker.precision,
        }
        always = passes.adapter.describe() | {"outputs": spec.outputs, "bounds": spec.bounds and list(spec.bounds)}
        return always | {name: value for name, value in notable.items() if value}

    def _run(self, function: Callable[[np.ndarray], np.ndarray], inputs: np.ndarray) -> np.ndarray:
        spec = self.spec
        rows = function(spec.checked(inputs))
        if spec.class_names and len(spec.class_names) != rows.shape[1]:
            raise InputError(f"The model has {rows.shape[1]} classes, but {len(spec.class_names)} class names.")
        return rows

    def _with(self, **changes: Any) -> "Victim":
        twin = copy.copy(self)
        vars(twin).update(changes)
        return twin


def adapter_for(model: Adapter | Callable[..., Any]) -> Adapter:
    if isinstance(model, Adapter):
        return model
    return (KerasModel if isinstance(model, keras.Layer) else TorchModule if is_torch_module(model) else Function)(
        model
    )


AnyModel = Victim | Adapter | Callable[..., Any]


def as_victim(model: AnyModel) -> Victim:
    return model if isinstance(model, Victim) else Victim(model)
