"""Settling how data meets a model, once and before any attack, by trying the plausible readings on a sample.

A reading is a view of the inputs, such as a vertical axis or a range of pixel values, and an order of the classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtr

from pc_adv.data.class_orders import BY_NAME, ClassOrder, class_orders
from pc_adv.data.examples import Examples
from pc_adv.results.intervals import interval
from pc_adv.results.result import NO_ANSWER
from pc_adv.support.errors import InputError, ServerError, SeveralOutputsError
from pc_adv.support.terminal import log
from pc_adv.victims.victim import Victim

_BATCH, _ROUND, _SAMPLE = 8, 16, 256  # In examples.
_BY_LUCK = 0.002  # A lead counts if luck gives it less often than this: 9 examples to none, or 14 to 2.
_NOTABLE_LEAD = 3  # Examples.
_ABOVE_CHANCE = 0.2  # Of the way from chance to perfect.


def least_plausible_accuracy(classes: int) -> float:
    """Below it a model is either very weak, or not given its data as it expects."""
    return 1 / classes + _ABOVE_CHANCE * (1 - 1 / classes)


@dataclass(eq=False)
class _Trial:
    """One view, and the model's answers on the first examples of the sample."""

    victim: Victim
    view: Examples
    sample: np.ndarray
    answers: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    orders: list[ClassOrder] = field(default_factory=list)

    def advance(self, count: int = _ROUND) -> None:
        positions = self.sample[len(self.answers) :][:count]
        for start in range(0, len(positions), _BATCH):
            inputs = self.view.inputs(positions[start : start + _BATCH])
            self.answers = np.append(self.answers, self.victim.predictions(inputs))
        self.orders = self.orders or class_orders(self.view, self.victim.spec.classes, self.victim.spec.class_names)

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self.view.labels[self.sample[: len(self.answers)]])

    def right_in(self, order: ClassOrder) -> np.ndarray:
        return np.asarray(self.answers == order.outputs[self.labels])

    @property
    def order(self) -> ClassOrder:
        """The likeliest, unless another does notably better."""
        first, best = self.orders[0], max(self.orders, key=lambda order: self.right_in(order).sum())
        lead = self.right_in(best).sum() - self.right_in(first).sum()
        return best if lead >= _NOTABLE_LEAD and self._is_plausible(self.right_in(best)) else first

    @property
    def right(self) -> np.ndarray:
        return self.right_in(self.order)

    @property
    def is_plausible(self) -> bool:
        return self._is_plausible(self.right)

    def _is_plausible(self, right: np.ndarray) -> bool:
        return bool(right.mean() >= least_plausible_accuracy(self.victim.spec.classes))


def settle(
    victim: Victim, views: Sequence[Examples], *, insist: bool = False, is_declared: bool = False
) -> tuple[Victim, Examples]:
    """The victim with its output chosen, and the examples as it should be given them, with that `reading`.

    Args:
        views: The same examples in each plausible way, the likeliest first. It stands unless another clearly beats it.
        insist: Refuse if no reading is clearly right. Leave it off once the user has chosen.
        is_declared: The model says how it takes its inputs. If it names its classes too, it may simply be weak.
    """
    sample = np.random.default_rng(0).permutation(views[0].positions_of_sample(_SAMPLE))
    victim = _with_output(victim, views[0], sample)
    trials = _usable([_Trial(victim, view, sample) for view in views])
    running = _race(trials) if len(trials) * len(trials[0].orders) > 1 or insist else trials
    chosen = running[0]
    if insist and (doubt := _doubt(chosen, running, may_be_weak=is_declared and chosen.order.words == BY_NAME)):
        raise InputError(_refusal(doubt, trials))
    order = chosen.order
    return victim, chosen.view.renumbered(order.outputs, order.names).noting(class_order=order.words)


def settled(victim: Victim, examples: Examples) -> tuple[Victim, Examples]:
    """`settle` on the examples' own views, unless that has been done. It says so if it departs from the usual one."""
    if "class_order" in examples.reading:
        victim = _with_output(victim, examples, np.arange(len(examples))[:_SAMPLE])
        chosen = examples.relabelled(victim.spec.class_names)
    else:
        victim, chosen = settle(victim, examples.views())
    if chosen.reading.get("settings") != examples.reading.get("settings"):
        log.warning(f"{examples.name} is read with {chosen.reading['words']}, which clearly suits the model best.")
    is_named_by_data = not victim.spec.class_names and len(chosen.class_names or ()) == victim.spec.classes
    return victim.declaring(class_names=chosen.class_names) if is_named_by_data else victim, chosen


def settled_splits(victim: Victim, views: Sequence[tuple[Examples, Examples]]) -> tuple[Examples, Examples]:
    """Of these pairs of training and test examples, the one that a trained model takes best, judged on the first.

    Data with other classes than the model keeps its labels, since the model is to get a new head.
    """
    try:
        chosen = settle(victim, [training for training, _ in views])[1]
    except InputError:  # Nothing says which of its classes is which.
        return views[0]
    training, test = next(pair for pair in views if pair[0].reading.get("settings") == chosen.reading.get("settings"))
    if training is not views[0][0]:
        log.warning(f"{training.name} is read with {training.reading['words']}, which clearly suits the model best.")
    if len(np.unique(chosen.labels)) < victim.spec.classes or test.labels.max() > training.labels.max():
        return training, test
    outputs = np.zeros(training.labels.max() + 1, np.int64)
    outputs[training.labels] = chosen.labels
    return training.renumbered(outputs, chosen.class_names), test.renumbered(outputs, chosen.class_names)


def _with_output(victim: Victim, view: Examples, sample: np.ndarray) -> Victim:
    """Where a model has several outputs, the only one that fits the labels and classifies."""
    try:
        victim.predictions(view.inputs(sample[:2]))
    except SeveralOutputsError as error:
        trials = _usable([_Trial(victim.declaring(output=name), view, sample) for name in error.names])
        best = _race(trials)[0]
        others = [trial for trial in trials if trial is not best]
        if any(trial.is_plausible or not _clearly_beats(best.right, trial.right) for trial in others):
            raise
        return best.victim
    except ServerError:
        raise
    except InputError:  # Another view may suit the model. If none does, `_usable` says why.
        pass
    return victim


def _usable(trials: Sequence[_Trial]) -> list[_Trial]:
    """Those that the model takes at all."""
    usable, errors = [], []
    for trial in trials:
        try:
            trial.advance(2)
            usable.append(trial)
        except ServerError:
            raise
        except InputError as error:
            errors.append(error)
    if not usable:
        raise errors[0]
    return usable


def _race(trials: Sequence[_Trial]) -> list[_Trial]:
    """Those that the best does not clearly beat, in their order. A beaten one sees no more of the sample."""
    running = list(trials)
    while len(running[0].answers) < len(running[0].sample):
        for trial in list(running):
            try:
                trial.advance(_ROUND - len(trial.answers) % _ROUND)
            except ServerError:
                raise
            except InputError:
                if trial is running[0]:
                    raise
                running.remove(trial)
        leader = max(running, key=lambda trial: trial.right.sum())
        if leader.is_plausible:
            running = [trial for trial in running if not _clearly_beats(leader.right, trial.right)]
            if len(running) == 1 and leader.order.words == BY_NAME:  # There is nothing left to find out.
                break
    return running


def _clearly_beats(first: np.ndarray, second: np.ndarray) -> bool:
    """A sign test on the examples that both have seen, and that only one gets right."""
    first, second = first[: len(second)], second[: len(first)]
    return bool(bdtr(np.sum(second & ~first), np.sum(first != second), 0.5) < _BY_LUCK)


def _doubt(chosen: _Trial, running: Sequence[_Trial], *, may_be_weak: bool) -> str | None:
    right, leader = chosen.right, max(running, key=lambda trial: trial.right.sum())
    if leader.is_plausible and leader.right.sum() - right.sum() >= max(_NOTABLE_LEAD, len(right) / 10):
        return "Another reading does better than the usual one, but these examples are too few to be sure"
    if chosen.order.words != BY_NAME and _is_shuffled(chosen):
        return "The model tells the classes apart, but numbers them otherwise than the data does"
    highest = interval(int(leader.right.sum()), len(right))[1]
    if not may_be_weak and highest < least_plausible_accuracy(chosen.victim.spec.classes):
        return "The model is near chance under each reading"
    return None


def _is_shuffled(trial: _Trial) -> bool:
    """Whether the order of classes that suits one half of the sample is clearly better on the other half too."""
    labels, answers, classes = trial.order.outputs[trial.labels], trial.answers, trial.victim.spec.classes
    (present, rows), right = np.unique(labels, return_inverse=True), np.zeros(len(labels), bool)
    for half in (np.arange(len(labels)) % 2 == parity for parity in (0, 1)):
        counts, fitted = np.zeros((len(present), classes)), half & (answers != NO_ANSWER)
        np.add.at(counts, (rows[fitted], answers[fitted]), 1)
        counts[np.arange(len(present)), present] += 0.5  # A class stays where it is unless there is evidence.
        right[~half] = (linear_sum_assignment(counts, maximize=True)[1][rows] == answers)[~half]
    return bool(right.mean() >= max(0.5, trial.right.mean() + 0.1)) and _clearly_beats(right, trial.right)


def _refusal(doubt: str, trials: Sequence[_Trial]) -> str:
    def described(trial: _Trial) -> str:
        return f"{trial.right.mean():.0%} of {len(trial.right)} with {trial.view.reading['settings']}"

    first, best = trials[0], max(trials, key=lambda trial: trial.right.mean())
    orders = "; ".join(f"{best.right_in(order).mean():.0%} with {order.words}" for order in best.orders)
    size = "points" if len(first.view.shape) == 2 else "size"
    return (
        f"It is unclear how the model takes {first.view.name}. {doubt}. It gets {'; '.join(map(described, trials))}. "
        f"The best of those gets {orders}. Pass the settings that are right, and any `weights`, `class_names`, "
        f"`mean`, `std` or `{size}` that it needs. If it really is this weak, pass {first.view.reading['settings']}."
    )
