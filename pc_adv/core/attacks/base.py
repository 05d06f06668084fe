"""The attack interface, and the one entry point that validates, enforces the threat and judges success."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from keras import ops

from pc_adv.core.errors import InputError, require_count
from pc_adv.core.threats import NormBall, Threat
from pc_adv.core.victims import Victim


class Candidates(NamedTuple):
    """What a search proposes: one input for each example, and the model runs that it spent on each."""

    inputs: np.ndarray
    queries: np.ndarray


@dataclass(frozen=True, kw_only=True)
class Attack(ABC):
    """Settings and a search. An attack never grades itself: `run_attack` does."""

    name: ClassVar[str]

    @abstractmethod
    def search(
        self, victim: Victim, threat: Threat, inputs: np.ndarray, labels: np.ndarray, seeds: np.ndarray
    ) -> Candidates:
        """Look for a misclassified input near each example. `seeds` is `[batch, 2]`, int32."""

    @property
    def takes_gradients(self) -> bool:
        return hasattr(self, "steps")

    def for_classes(self, classes: int) -> "Attack":
        """The settings that really run on a model with that many classes."""
        return self

    def describe(self) -> dict[str, Any]:
        """The settings, as a result stores them."""
        return {"name": self.name, **asdict(self)}


def require_ball(attack: Attack, threat: Threat) -> NormBall:
    """The threat, if it is a norm ball."""
    if not isinstance(threat, NormBall):
        raise InputError(f"{attack.name.upper()} needs a norm ball as its threat, not {threat!r}.")
    return threat


@dataclass(frozen=True)
class Outcome:
    """An attack on one batch. Every array has one row for each example.

    Attributes:
        adversarial: The returned inputs, inside the threat. One that was misclassified anyway is unchanged.
        clean_predictions: The model's labels for the clean inputs.
        predictions: Its labels for `adversarial`, from a fresh, plain forward pass.
        success: Whether `predictions` differs from the true label.
        distances: The size of each change, as the threat measures it.
        queries: Model runs that the search spent.
    """

    adversarial: np.ndarray
    clean_predictions: np.ndarray
    predictions: np.ndarray
    success: np.ndarray
    distances: np.ndarray
    queries: np.ndarray


def require_victim(victim: object) -> None:
    """Refuse a bare model, which does not say what its outputs are or which inputs are legal."""
    if not isinstance(victim, Victim):
        raise InputError(
            f"Expected a Victim, not a {type(victim).__name__}. "
            "Wrap a model in pc_adv.Victim, or open a name or a path with load_victim."
        )


def example_seeds(seed: int, indices: np.ndarray) -> np.ndarray:
    """A seed for each example, `[batch, 2]`, so that its random draws do not depend on its batch."""
    require_count("seed", seed, minimum=0)
    return np.stack([np.random.SeedSequence([seed, index]).generate_state(2) >> 1 for index in indices]).astype("int32")


def classify(victim: Victim, inputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The victim's labels for a batch, after checking that the true ones are among its classes."""
    if len(inputs) == 0 or labels.shape != (len(inputs),) or labels.dtype.kind not in "iu":
        raise InputError(
            f"Expected a batch of inputs and one integer label for each, "
            f"but got {len(inputs)} inputs and {labels.dtype} labels of shape {labels.shape}."
        )
    predictions = victim.predictions(inputs)
    if labels.min() < 0 or labels.max() >= victim.classes:
        raise InputError(
            f"The labels run from {labels.min()} to {labels.max()}, but the model's classes are 0 to "
            f"{victim.classes - 1}. Use data with the model's classes."
        )
    return predictions


def run_attack(
    attack: Attack,
    victim: Victim,
    threat: Threat,
    inputs: np.ndarray,
    labels: np.ndarray,
    *,
    seed: int = 0,
    indices: np.ndarray | None = None,
) -> Outcome:
    """Attack one batch.

    Args:
        inputs: `[batch, ...]`, as the victim takes them.
        labels: The true classes, `[batch]`.
        indices: The examples' positions in their data set, which pick their random draws.
    """
    require_victim(victim)
    inputs, labels = np.asarray(inputs, np.float32), np.asarray(labels)
    clean_predictions = classify(victim, inputs, labels)
    seeds = example_seeds(seed, np.arange(len(inputs)) if indices is None else indices)
    return attack_classified(attack, victim, threat, inputs, labels, seeds, clean_predictions)


def attack_classified(
    attack: Attack,
    victim: Victim,
    threat: Threat,
    inputs: np.ndarray,
    labels: np.ndarray,
    seeds: np.ndarray,
    clean_predictions: np.ndarray,
) -> Outcome:
    """`run_attack` on a batch that `classify` has seen."""
    adversarial, predictions = threat.unchanged(inputs), clean_predictions.copy()
    queries = np.zeros(len(inputs), np.int64)

    standing = clean_predictions == labels
    if standing.any():
        clean = inputs[standing]
        found = attack.search(victim.searched, threat, clean, labels[standing].astype("int32"), seeds[standing])
        adversarial[standing] = threat.enforce(victim, clean, found.inputs)
        predictions[standing] = threat.classify(victim, adversarial[standing])
        queries[standing] = found.queries

    distances = ops.convert_to_numpy(threat.distance(inputs, adversarial))
    return Outcome(adversarial, clean_predictions, predictions, predictions != labels, distances, queries)
