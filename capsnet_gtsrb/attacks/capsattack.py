"""Algorithm 1 of the CapsAttacks paper: a greedy, targeted attack that sees only probabilities."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from capsnet_gtsrb.attacks import perceptibility
from capsnet_gtsrb.data.images import to_inputs, to_levels
from capsnet_gtsrb.viewing import probabilities_of, probes_of
from pc_adv.attacks.base import Attack
from pc_adv.attacks.goals import Goal
from pc_adv.attacks.tasks import Task
from pc_adv.results.descriptions import answer_name
from pc_adv.support.errors import InputError
from pc_adv.support.settings import Count, Positive
from pc_adv.threats.balls import NormBall
from pc_adv.victims.abilities import Probes
from pc_adv.victims.victim import Victim


@dataclass(frozen=True)
class Iterate:
    """The image after some iterations, with the model's answer to it.

    Attributes:
        image: uint8 `[height, width, channels]`.
        gap: Equation 3: the target's probability less the highest other one.
        distance: D of Equation 2, from the clean image.
        queries: Images shown to the model so far, this one included.
    """

    iteration: int
    image: np.ndarray
    probabilities: np.ndarray
    gap: float
    distance: float
    queries: int

    @property
    def label(self) -> int:
        return int(self.probabilities.argmax())


@dataclass(frozen=True)
class Trace:
    """A whole attack. `iterates` runs from the clean image to the final one."""

    target: int
    iterates: list[Iterate]

    @property
    def success(self) -> bool:
        """Whether the final label is the target."""
        return self.iterates[-1].label == self.target

    def first(self, condition: Callable[[Iterate], bool]) -> Iterate | None:
        """The earliest iterate that meets `condition`."""
        return next(filter(condition, self.iterates), None)


@dataclass(frozen=True, kw_only=True)
class CapsAttack(Attack):
    """Each iteration probes the values of highest deviation up and down, and changes those that widen the GAP most.

    The defaults are the paper's text, with one departure: delta is rounded to whole 8-bit levels, so that every
    iterate is exactly what its file would hold. `run` attacks one image with no radius, as the paper does. In
    `evaluate` or an audit, no value moves by more than the ball's radius. Without a `Goal` it aims at the runner-up.

    Args:
        candidates: P, the values probed in each channel.
        changes: V, the values changed in an iteration.
        per_channel: Change V values in each channel, which fits the paper's distances better than its text does.
        window: Take each deviation from a square of this odd side, and not from the whole image.
        delta: The size of a change, in [0, 1]. By default a tenth of the clean image's highest value.
        d_max: The largest D that the paper takes to be imperceptible. Reaching it does not end an unsuccessful attack.
        until_d_max: After a success, go on widening the GAP until D has reached `d_max`, as the paper does.
        max_iterations: The attack ends here in any case.
    """

    name, title, threats = "capsattack", "CapsAttack in {max_iterations} iterations", NormBall

    candidates: Count = 100
    changes: Count = 20
    per_channel: bool = False
    window: Annotated[int, Field(ge=3)] | None = None
    delta: Positive | None = None
    d_max: Positive = 520.0
    until_d_max: bool = False
    max_iterations: Count = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.window is not None and self.window % 2 == 0:
            raise InputError(f"`window` must be odd, so that it has a middle, not {self.window}.")
        if self.delta is not None and not 0.5 / 255 < self.delta <= 1:
            raise InputError(f"`delta` must lie between 1/255 and 1, not {self.delta:g}.")

    def check(self, task: Task) -> None:
        super().check(task)
        if task.inputs.ndim != 4 or not task.access.victim.spec.bounds:
            raise InputError("CapsAttack takes images, and a model whose `bounds` say what black and white are.")

    def search(self, task: Task) -> np.ndarray:
        victim, found = task.access.victim, task.start()
        low, high = victim.spec.bounds or (0, 1)
        reach = math.floor(255 * task.threat.epsilon / (high - low) + 1e-3)
        clean = probabilities_of(victim, images := to_levels((task.inputs - low) / (high - low)))
        for row, target in enumerate(Goal("second").among(clean, None) if task.targets is None else task.targets):
            for last in self._iterates(victim, images[row], clean[row], int(target), reach):
                if task.targets is None and last.label != task.labels[row]:
                    break
            found[row], task.queries[row] = to_inputs(last.image, (low, high)), last.queries
        return found

    def run(
        self,
        victim: Victim,
        image: np.ndarray,
        target: str | int = "second",
        on_iterate: Callable[[Iterate], None] = lambda _: None,
        earlier: Sequence[Iterate] = (),
    ) -> Trace:
        """Attack one uint8 image, `[height, width, channels]`.

        Args:
            target: "second" or "fifth", the class of that rank on the clean image; or a class's number or name.
            on_iterate: Called after each iteration.
            earlier: The iterates that `on_iterate` was given before the same attack was interrupted.
        """
        image = np.asarray(image)
        if image.dtype != np.uint8 or image.ndim != 3:
            raise InputError(
                f"CapsAttack takes one uint8 image, [height, width, channels], not {image.dtype} {image.shape}."
            )
        (clean,) = probabilities_of(victim, image[None])
        label, iterates = choose_target(target, clean, victim.spec.class_names), []
        for iterate in self._iterates(victim, image, clean, label, 255, earlier):
            iterates.append(iterate)
            if iterate.iteration > len(earlier):
                on_iterate(iterate)
        return Trace(label, iterates)

    def _iterates(
        self,
        victim: Victim,
        image: np.ndarray,
        clean: np.ndarray,
        target: int,
        reach: int,
        earlier: Sequence[Iterate] = (),
    ) -> Iterator[Iterate]:
        """From the image on, whose probabilities are `clean`. No value moves by more than `reach` levels."""

        def looked_at(iteration: int, changed: np.ndarray, answer: np.ndarray, queries: int) -> Iterate:
            distance = perceptibility.distance(image, changed, self.window)
            return Iterate(iteration, changed, answer, gap(answer, target), distance, queries + 1)

        levels = max(1, round(255 * self.delta if self.delta else int(image.max()) / 10))
        limits = np.clip(image.ravel() + np.array([[-reach], [reach]]), 0, 255)
        probe, probes = probes_of(victim), 2 * min(self.candidates * image.shape[-1], image.size)
        yield from (iterates := [looked_at(0, image, clean, 0), *earlier])
        last = iterates[-1]
        while not self._is_finished(last, target):
            changed = self._step(probe, last, target, levels, limits)
            (answer,) = probabilities_of(victim, changed[None])
            yield (last := looked_at(last.iteration + 1, changed, answer, last.queries + probes))

    def _is_finished(self, last: Iterate, target: int) -> bool:
        goes_on = self.until_d_max and last.distance < self.d_max
        return last.iteration >= self.max_iterations or (last.label == target and not goes_on)

    def _step(self, probe: Probes, current: Iterate, target: int, levels: int, limits: np.ndarray) -> np.ndarray:
        channels = current.image.shape[-1]
        deviations = perceptibility.standard_deviation(current.image, self.window).reshape(-1, channels)
        # Positions in the flattened image, `[channels, P]`. Ties go to the earlier pixel.
        pixels = np.argsort(-deviations.T, axis=1, kind="stable")[:, : self.candidates]
        positions = pixels * channels + np.arange(channels)[:, None]
        before = current.image.ravel()[positions].astype(int)
        raised, lowered = values = np.clip([before + levels, before - levels], *limits[:, positions])

        answers = probe(current.image, np.tile(positions.ravel(), 2), values.ravel())
        if_raised, if_lowered = _gap_plus_one(answers, target).reshape(values.shape)
        gains = np.maximum(if_raised, if_lowered) - _gap_plus_one(current.probabilities, target)
        priorities = gains * deviations.ravel()[positions]

        pools = channels if self.per_channel else 1
        best = np.argsort(-priorities.reshape(pools, -1), axis=1, kind="stable")[:, : self.changes]
        chosen = (best + np.arange(pools)[:, None] * positions.shape[1]).ravel()
        changed = current.image.copy()
        changed.flat[positions.ravel()[chosen]] = np.where(if_lowered > if_raised, lowered, raised).ravel()[chosen]
        return changed


def gap(probabilities: np.ndarray, target: int) -> float:
    """Equation 3 for one image."""
    return float(probabilities[target] - np.delete(probabilities, target).max())


def _gap_plus_one(probabilities: np.ndarray, target: int) -> np.ndarray:
    """GAP + 1, as a sum of the small probabilities.

    For a confident model the GAP itself rounds to -1 on every probe, and the attack would be blind.
    """
    others = np.sort(np.delete(probabilities, target, axis=-1), axis=-1)
    return np.asarray(2 * probabilities[..., target] + others[..., :-1].sum(axis=-1))


def choose_target(target: str | int, probabilities: np.ndarray, names: Sequence[str] | None) -> int:
    """The label that `target` means for an image with these probabilities."""
    label = int(Goal(target).among(probabilities[None], names)[0])
    if label == probabilities.argmax():
        raise InputError(f"The model already sees {answer_name(label, names)} in the image. Choose another target.")
    return label
