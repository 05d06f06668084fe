"""Algorithm 1 of the CapsAttacks paper: a greedy, targeted attack that sees only probabilities."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from capsnet_gtsrb.attacks import perceptibility
from capsnet_gtsrb.data.classes import class_name, find_class
from capsnet_gtsrb.viewing import probabilities_of, probes_of
from pc_adv.core.errors import InputError, require_count, require_number
from pc_adv.core.fast_path import Probes
from pc_adv.core.victims import Victim

_RANKS = {"second": 1, "fifth": 4}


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
class CapsAttack:
    """Each iteration probes the values of highest deviation up and down, and changes those that widen the GAP most.

    The defaults are the paper's text, with one departure: delta is rounded to whole 8-bit levels, so that every
    iterate is exactly what its file would hold.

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

    candidates: int = 100
    changes: int = 20
    per_channel: bool = False
    window: int | None = None
    delta: float | None = None
    d_max: float = 520.0
    until_d_max: bool = False
    max_iterations: int = 50

    def __post_init__(self) -> None:
        for name in ("candidates", "changes", "max_iterations"):
            require_count(name, getattr(self, name))
        require_number("d_max", self.d_max, positive=True)
        if self.window is not None:
            require_count("window", self.window, minimum=3)
            if self.window % 2 == 0:
                raise InputError(f"window must be odd, so that it has a middle, not {self.window}.")
        if self.delta is not None and not 0.5 / 255 < self.delta <= 1:
            raise InputError(f"delta must lie between 1/255 and 1, not {self.delta:g}.")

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
        (probabilities,) = probabilities_of(victim, image[None])
        label = choose_target(target, probabilities, victim.class_names)
        levels = max(1, round(255 * self.delta if self.delta else int(image.max()) / 10))
        iterates = [Iterate(0, image, probabilities, gap(probabilities, label), 0.0, 1), *earlier]
        probe, start = probes_of(victim), victim.queries - iterates[-1].queries
        while not self._is_finished(iterates[-1], label):
            changed = self._step(probe, iterates[-1], label, levels)
            (probabilities,) = probabilities_of(victim, changed[None])
            distance = perceptibility.distance(image, changed, self.window)
            queries = victim.queries - start
            iterates.append(
                Iterate(len(iterates), changed, probabilities, gap(probabilities, label), distance, queries)
            )
            on_iterate(iterates[-1])
        return Trace(label, iterates)

    def _is_finished(self, last: Iterate, target: int) -> bool:
        goes_on = self.until_d_max and last.distance < self.d_max
        return last.iteration >= self.max_iterations or (last.label == target and not goes_on)

    def _step(self, probe: Probes, current: Iterate, target: int, levels: int) -> np.ndarray:
        channels = current.image.shape[-1]
        deviations = perceptibility.standard_deviation(current.image, self.window).reshape(-1, channels)
        # Positions in the flattened image, `[channels, P]`. Ties go to the earlier pixel.
        pixels = np.argsort(-deviations.T, axis=1, kind="stable")[:, : self.candidates]
        positions = pixels * channels + np.arange(channels)[:, None]
        before = current.image.ravel()[positions].astype(int)
        raised, lowered = values = np.clip([before + levels, before - levels], 0, 255)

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


def choose_target(target: str | int, probabilities: np.ndarray, class_names: Sequence[str] | None) -> int:
    """The label that `target` means, given the clean image's probabilities."""
    ranking = np.argsort(-probabilities, kind="stable")
    rank = _RANKS.get(str(target).strip().lower())
    if rank is not None and rank >= len(ranking):
        raise InputError(f"The model has only {len(ranking)} classes, so there is no {target}. Choose another target.")
    label = find_class(target, class_names, len(ranking)) if rank is None else int(ranking[rank])
    if label == ranking[0]:
        raise InputError(
            f"The model already sees {class_name(label, class_names)} in the image. Choose another target."
        )
    return label
