"""Long attacks go to the examples near their boundary, and to all the others as soon as that proves too few."""

from dataclasses import dataclass, replace
from functools import partial

import keras
import numpy as np
import pytest
from keras import ops

import pc_adv
from pc_adv import PGD, Examples, LinfBall, Reach, Stage, Suite, Victim, backend
from pc_adv.attacks import gradient
from pc_adv.attacks.running import attack_in_turn, make_task
from tests.helpers import linear_model, normal

# The model is right while a cloud's one coordinate stays above 0, so that coordinate is the margin.
MARGINS = np.float32([3, 1.05, 8, 1.2, 2, 5, 1.5, 12])
EXAMPLES = Examples(np.pad(MARGINS[:, None, None], ((0, 0), (0, 0), (0, 2))), np.zeros(8, int))


def logits(clouds):
    return ops.stack([clouds[:, 0, 0], 0 * clouds[:, 0, 0]], axis=1)


@dataclass(frozen=True, kw_only=True)
class Push(pc_adv.Attack):
    by: float

    def search(self, task):
        return task.inputs - np.float32([self.by, 0, 0])


def second_stage(by, reach, model=logits):
    """After a first that takes 1 off each margin, leaving shares of 5, 17, 33, 50, 67, 80, 88 and 92%."""
    suite = Suite("quick+own", 1, [Push(by=1), Stage(Push(by=by), reach=reach)])
    (function := partial(model)).input_shape = (None, 1, 3)
    row = pc_adv.audit(function, EXAMPLES, LinfBall(20), suite=suite).stages[1]
    return row["attacked"], row["broke"]


@pytest.mark.parametrize(
    ("by", "reach", "attacked", "broke"),
    [
        (1.01, Reach(0.25), 2, 0),
        (1.01, Reach(0.01), 0, 0),
        (1.01, Reach(0.01, least=3), 3, 0),
        (1.01, None, 8, 0),
        (1.1, Reach(0.25), 2, 1),
        (1.7, Reach(0.1), 4, 3),
        (15, Reach(0.01, least=1), 8, 8),
    ],
)
def test_a_stage_goes_as_far_as_it_keeps_succeeding(by, reach, attacked, broke):
    assert second_stage(by, reach) == (attacked, broke)


@pytest.mark.parametrize(
    "disguise",
    [ops.stop_gradient, lambda x: ops.round(100 * x) / 100, lambda x: x + keras.random.normal(ops.shape(x), 0, 0.002)],
    ids=["no gradient", "rounded", "random"],
)
def test_a_model_whose_gradient_is_in_doubt_is_spared_nothing(disguise):
    assert second_stage(1.01, Reach(0.01), lambda clouds: logits(disguise(clouds))) == (8, 0)


@pytest.mark.parametrize(("reach", "far_passes"), [(Reach(0), 21), (None, 61)])
def test_an_aimed_run_that_has_not_taken_half_of_the_margin_stops_after_a_third(reach, far_passes):
    def with_third_class(clouds):
        return ops.pad(logits(clouds), ((0, 0), (0, 1)), constant_values=-50)

    victim, attacks = Victim(with_third_class), [PGD(steps=60, loss="margin", targets=1), Push(by=0)]
    task, clean = make_task(victim, LinfBall(0.9), EXAMPLES.inputs(), EXAMPLES.labels)
    queries = attack_in_turn(attacks, victim, task, clean, reaches=[None, reach]).queries
    np.testing.assert_array_equal(queries, 1 + np.where(MARGINS > 1.8, far_passes, 61))


def test_the_exhaustive_suite_is_the_standard_one_without_any_reach():
    standard, exhaustive = (pc_adv.get_suite(name).stages for name in ("standard", "exhaustive"))
    assert [replace(stage, reach=None) for stage in standard] == list(exhaustive) != list(standard)


def aimed_runs():
    victim, clouds = Victim(linear_model(normal(16, 3, 5, seed=1))), normal(6, 16, 3)
    attack = PGD(steps=20, loss="margin", targets=3, restarts=2)
    return pc_adv.run_attack(attack, victim, LinfBall(0.08), clouds, victim.predictions(clouds))


@pytest.mark.parametrize("change", ["one run at a time", "as on a GPU"])
def test_neither_refilling_nor_unwatched_steps_change_an_outcome(change, monkeypatch):
    usual = aimed_runs()
    assert len(set(usual.queries)) > 2
    if change == "as on a GPU":
        monkeypatch.setattr(backend, "device_names", lambda: ["GPU"])
    else:
        monkeypatch.setattr(gradient, "_REFILLED_BATCH", 1)
    changed = aimed_runs()
    np.testing.assert_array_equal(changed.queries, usual.queries)
    np.testing.assert_allclose(changed.adversarial, usual.adversarial, atol=1e-6)
