"""What training minimises."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from keras import ops

from pc_adv import backend
from pc_adv.attacks.losses import divergence, log_odds
from pc_adv.backend import Tensor
from pc_adv.certification.proofs import reachable, traced_margins
from pc_adv.support.errors import InputError
from pc_adv.support.settings import Count, Plugin, Positive, PositiveShare, Share
from pc_adv.threats.balls import LinfBall
from pc_adv.threats.base import Threat
from pc_adv.victims.victim import Victim

_FIRST_SOFTNESS, _COOLING, _MOMENTUM = 0.2, 0.6, 0.7  # Of the attack on features.


class TrainingStep:
    """One batch, and the model in training mode. Each pass moves the model's batch statistics once.

    Attributes:
        clean: The augmented inputs, `[batch, ...]`.
        adversarial: The same after the recipe's attack. They are the clean ones in an epoch that has no attack.
        labels: `[batch]`.
        threat: The recipe's. With several, each has a step of its own, on its part of the batch.
        progress: The share of the run's steps that is done, from 0 to 1.
        scores: Those of the latest pass, from which the training accuracy is counted.
    """

    def __init__(
        self,
        victim: Victim,
        network: Any,
        clean: Tensor,
        adversarial: Tensor,
        labels: Tensor,
        threat: Threat,
        progress: Tensor,
        **loss_options: Any,
    ) -> None:
        self.clean, self.adversarial, self.labels = clean, adversarial, labels
        self.threat, self.progress = threat, progress
        self._victim, self._network, self._options = victim, network, loss_options
        self.scores: Tensor = None

    def logits(self, inputs: Tensor) -> Tensor:
        """`[batch, classes]`."""
        model, fast = self._network, self._victim.abilities.fast_path
        returned = fast.fast_path(inputs.shape[1:], training=True)(inputs) if fast else model(inputs, training=True)
        self.scores = self._victim.passes.logits_in(returned)
        return self.scores

    def proven_margins(self, share: Tensor = 1.0) -> Tensor:
        """The label's least lead over each class in that share of the threat, by intervals: `[batch, classes]`.

        It is a pass over the clean inputs too, from which batch normalisation takes its statistics (Shi et al., 2021).
        """
        victim, threat = self._victim, self.threat
        if victim.abilities.training:
            returned, margins = traced_margins(victim, threat, self.clean, self.labels, share, training=True)
        else:
            returned, margins = self._network.margins(
                self.clean, reachable(victim, threat, self.clean, share), self.labels
            )
        self.scores = victim.passes.logits_in(returned)
        return margins

    def logits_of_worst_features(self, share: Tensor = 1.0, steps: int = 1) -> Tensor:
        """With each pooled feature where it raises the loss, within its range in that share of the ball.

        Each step goes to the ends that the head's smooth gradient points to. A head learns to mislead its exact one.
        It is a pass over the clean inputs too.
        """
        model = self._network
        if not (hasattr(model, "features_within") and isinstance(self.threat, LinfBall)):
            raise InputError(
                "The objective features needs the backbone boxes, and an L-infinity ball as its one threat."
            )
        clean, least, most = model.features_within(self.clean, share * self.threat.epsilon)
        features, pull = clean, 0.0
        for step in range(steps):
            slopes = self._slopes_by_features(features, _FIRST_SOFTNESS * _COOLING**step)
            pull = _MOMENTUM * pull + ops.divide_no_nan(slopes, ops.mean(ops.abs(slopes), axis=1, keepdims=True))
            features = ops.where(pull > 0, most, least)
        both = model.scores_of(ops.concatenate([clean, features]))
        self.scores, worst = ops.split(both, 2)
        return worst

    def _slopes_by_features(self, features: Tensor, softness: float) -> Tensor:
        def loss(own: Tensor) -> tuple[Tensor, None]:
            return log_odds(self._network.scores_of(own, softness), self.labels), None

        return backend.input_gradient(loss, ops.stop_gradient(features))[1]

    def loss(self, inputs: Tensor) -> Tensor:
        """The mean cross-entropy, unless the model has its own loss as a method `scores_and_loss(inputs, labels)`."""
        if not hasattr(self._network, "scores_and_loss"):
            return ops.mean(ops.sparse_categorical_crossentropy(self.labels, self.logits(inputs), from_logits=True))
        self.scores, loss = self._network.scores_and_loss(inputs, self.labels, **self._options)
        return loss


@dataclass(frozen=True)
class Objective(Plugin, ABC):
    """A training loss. A subclass is a frozen dataclass with `loss`.

    Attributes:
        needs_attack: Whether `loss` uses the adversarial inputs. If not, no time is spent on them.
        attacks_divergence: Whether those are to lead the model away from its own clean answer, and not from the label.
    """

    needs_attack: ClassVar[bool] = True
    attacks_divergence: ClassVar[bool] = False

    @abstractmethod
    def loss(self, step: TrainingStep) -> Tensor:
        """One number for the batch, or one for each example, written in `keras.ops`."""


@dataclass(frozen=True)
class Plain(Objective):
    """The model's loss on the clean inputs."""

    name, needs_attack = "plain", False

    def loss(self, step: TrainingStep) -> Tensor:
        return step.loss(step.clean)


@dataclass(frozen=True)
class Adversarial(Objective):
    """The model's loss on the adversarial inputs alone: Equation 7 of the DeepSym paper."""

    name = "adversarial"

    def loss(self, step: TrainingStep) -> Tensor:
        return step.loss(step.adversarial)


@dataclass(frozen=True)
class Trades(Objective):
    """TRADES (Zhang et al., ICML 2019): the clean loss, plus `beta` times the divergence that an attack can cause.

    A higher `beta` trades clean accuracy for robustness. The attack starts anywhere in the threat, not near its centre.
    """

    name, attacks_divergence = "trades", True

    beta: Positive = 6.0

    def loss(self, step: TrainingStep) -> Tensor:
        natural, clean = step.loss(step.clean), step.scores
        return natural + self.beta * divergence(step.logits(step.adversarial), step.labels, clean)


@dataclass(frozen=True)
class Lenient(Objective):
    """Adversarial training that gives up on the examples that no model could save, such as a digit under a sticker.

    Args:
        give_up: An adversarial example's loss levels off at 1 / give_up (Zhang and Sabuncu, 2018).
        clean_weight: That of the clean loss, which is taken on every fourth example.
    """

    name = "lenient"

    give_up: PositiveShare = 0.3
    clean_weight: Share = 0.15

    def loss(self, step: TrainingStep) -> Tensor:
        logits = step.logits(ops.concatenate([step.clean[::4], step.adversarial]))
        labels, count = ops.concatenate([step.labels[::4], step.labels]), ops.shape(step.labels)[0]
        losses, step.scores = ops.sparse_categorical_crossentropy(labels, logits, from_logits=True), logits[-count:]
        attacked = _levelled(losses[-count:], self.give_up)
        return self.clean_weight * ops.mean(losses[:-count]) + (1 - self.clean_weight) * attacked


def _levelled(losses: Tensor, give_up: Tensor) -> Tensor:
    return -ops.expm1(-give_up * losses) / give_up


@dataclass(frozen=True)
class WorstMargins(Objective):
    """The cross-entropy of margins that the threat has lowered, which a subclass finds without an attack.

    Args:
        ramp: The share of the run over which the radius grows from 0, and the clean loss's weight falls from 1.
        clean_weight: Where that weight ends.
        give_up: Above 0 an example's loss levels off at 1 / give_up (Zhang and Sabuncu, 2018), so that those which can
            never be proven do not spoil the rest.
        sharpness: The margins are multiplied by it first. A higher one spends more on those that are nearly proven.
    """

    needs_attack = False

    ramp: PositiveShare = 0.3
    clean_weight: Share = 0.1
    give_up: Share = 0.3
    sharpness: Positive = 1.0

    def loss(self, step: TrainingStep) -> Tensor:
        share = ops.minimum(step.progress / self.ramp, 1.0)
        weight, bend = share * (1 - self.clean_weight), ops.maximum(share * self.give_up, 1e-4)
        worst = _levelled(ops.logsumexp(-self.sharpness * self._margins(step, share), axis=-1), bend)
        clean = ops.sparse_categorical_crossentropy(step.labels, step.scores, from_logits=True)
        return (1 - weight) * clean + weight * worst

    @abstractmethod
    def _margins(self, step: TrainingStep, share: Tensor) -> Tensor:
        """The label's lead over each class in that share of the threat, `[batch, classes]`."""


@dataclass(frozen=True)
class Certified(WorstMargins):
    """The cross-entropy of the worst margins that intervals allow (Gowal et al., 2018), which makes a model provable.

    Its settings are `ramp`, `clean_weight`, `give_up` and `sharpness`.
    """

    name = "certified"

    def _margins(self, step: TrainingStep, share: Tensor) -> Tensor:
        return step.proven_margins(share)


@dataclass(frozen=True)
class WorstFeatures(WorstMargins):
    """For box pooling with hidden layers: an attack on the pooled features, each free within its whole range.

    Those ranges hold all that a move of the points can do, so no pooling can hide from it. It proves nothing.

    Args:
        steps: The attack's.
    """

    name = "features"

    steps: Count = 3

    def _margins(self, step: TrainingStep, share: Tensor) -> Tensor:
        logits = step.logits_of_worst_features(share, self.steps)
        return ops.take_along_axis(logits, step.labels[:, None], axis=1) - logits


OBJECTIVES: dict[str, Objective] = {
    own.name: own for own in (Adversarial(), Plain(), Trades(), Lenient(), Certified(), WorstFeatures())
}
