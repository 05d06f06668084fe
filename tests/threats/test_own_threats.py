"""A user's threat under the general attacks."""

from dataclasses import dataclass

import numpy as np
import pytest
from keras import ops

import pc_adv
from pc_adv import PGD, Examples, InputError, L2Ball, Victim, run_attack
from pc_adv.attacks import APGD, NES, DroppedPoints, DropPoints, Patches, RandomSearch
from tests.helpers import linear_model, normal

KERNEL, INPUTS = normal(5, 3, 2), normal(40, 5, 3, seed=1)
SLOPE = KERNEL[..., 1] - KERNEL[..., 0]
LEADS = (INPUTS * SLOPE).sum(axis=(1, 2))
LABELS = (LEADS > 0).astype(int)
FALLS = np.abs(LEADS) < 0.5 * np.abs(SLOPE.sum(axis=0)).sum()


@dataclass(frozen=True)
class Shift(pc_adv.Threat):
    epsilon: float = 0.5

    def start(self, clean):
        return 0 * clean[:, 0]

    def apply(self, clean, parameters):
        return clean + parameters[:, None]

    def project(self, clean, parameters):
        return ops.clip(parameters, -self.epsilon, self.epsilon)

    def size(self, clean, parameters):
        return ops.max(ops.abs(parameters), axis=1)


@dataclass(frozen=True)
class ShiftInNumpy(Shift):
    is_differentiable = False

    def project(self, clean, parameters):
        return parameters.clip(-self.epsilon, self.epsilon)


@pytest.mark.parametrize(
    "attack", [PGD(steps=30), APGD(steps=20), NES(queries=600), RandomSearch(queries=150)], ids=str
)
def test_every_search_finds_the_closed_form_optimum(attack):
    outcome = run_attack(attack, Victim(linear_model(KERNEL)), Shift(), INPUTS, LABELS)
    assert 5 < FALLS.sum() < 35
    np.testing.assert_array_equal(outcome.success, FALLS)
    np.testing.assert_allclose(np.ptp(outcome.adversarial - INPUTS, axis=1), 0, atol=1e-6)
    np.testing.assert_allclose(outcome.distances, np.abs(outcome.adversarial - INPUTS).max(axis=(1, 2)), atol=1e-6)


def test_its_inputs_stay_inside_the_bounds():
    victim, inputs = Victim(linear_model(KERNEL), bounds=(-1, 1)), INPUTS.clip(-1, 1)
    outcome = run_attack(PGD(steps=3), victim, Shift(3.0), inputs, victim.predictions(inputs))
    assert np.abs(outcome.adversarial).max() == 1
    assert outcome.success.mean() > 0.5


def test_one_without_a_gradient_is_audited_by_queries_and_called_weak():
    found = pc_adv.audit(
        linear_model(KERNEL), Examples(INPUTS, LABELS).subset(np.arange(8)), ShiftInNumpy(), quick=True
    )
    assert found.robust_accuracy == 1 - FALLS[:8].mean()
    assert [warning.code for warning in found.warnings] == ["query-only"]
    assert found.result.settings["suite"]["skipped"][0]["attack"].startswith("PGD-10")
    assert found.result.settings["threat"]["words"] == "ShiftInNumpy up to 0.5"


@pytest.mark.parametrize(
    ("attack", "threat", "message"),
    [
        (PGD(), ShiftInNumpy(), "ShiftInNumpy has no gradient"),
        (Patches(), Shift(), "needs NormBall"),
        (PGD(), DroppedPoints(1), "attacks of its own"),
        (PGD(), 0.05, "Expected a threat"),
    ],
)
def test_an_attack_refuses_a_threat_that_it_cannot_search(attack, threat, message):
    with pytest.raises(InputError, match=message):
        run_attack(attack, Victim(linear_model(KERNEL)), threat, INPUTS, LABELS)


def test_a_threat_with_its_own_attacks_is_audited_by_a_suite_of_those():
    problem = linear_model(KERNEL), Examples(INPUTS, LABELS), DroppedPoints(2)
    with pytest.raises(InputError, match="No attack of the suite standard can run"):
        pc_adv.audit(*problem[:2], pc_adv.attacks.AddedPoints(2, 0.1))
    found = pc_adv.audit(*problem, suite=pc_adv.Suite("drops", 1, [DropPoints()]), out="out")
    assert ([row["epsilon"] for row in found.curve], found.result.distances.max()) == ([0, 1, 2, 4], 2)
    assert found.robust_accuracy < 1


def test_a_ball_of_ones_own_is_not_called_after_its_parent():
    @dataclass(frozen=True)
    class L1Ball(L2Ball):
        def size(self, clean, parameters):
            return ops.sum(ops.abs(parameters - clean), axis=(1, 2))

    assert L1Ball(2).describe() == {"name": "L1Ball", "epsilon": 2, "channels": None, "words": "L1Ball radius 2"}


def test_a_size_that_is_no_field_or_a_setting_that_cannot_be_stored_is_refused():
    methods = {name: vars(Shift)[name] for name in ("start", "apply", "project", "size")}
    with pytest.raises(InputError, match="field `epsilon`"):
        type("Undecorated", (pc_adv.Threat,), {"epsilon": 1.0, **methods})()
    with pytest.raises(InputError, match="finite numbers, text or tuples"):
        dataclass(frozen=True)(type("Masked", (Shift,), {"__annotations__": {"mask": list}, "mask": None}))(mask=[1])
