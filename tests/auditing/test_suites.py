from dataclasses import dataclass

import keras
import numpy as np
import pytest

import pc_adv
from pc_adv import PGD, Examples, InputError, LinfBall, Stage, Suite, Victim
from pc_adv.attacks.running import example_seeds
from tests.helpers import linear_model, normal

KERNEL, INPUTS = normal(4, 3, 2), normal(6, 4, 3, seed=1)
EXAMPLES = Examples(INPUTS, np.einsum("bpc,pck->bk", INPUTS, KERNEL).argmax(axis=1))
SEEN = {}


@dataclass(frozen=True)
class Spy(pc_adv.Attack):
    key: str

    def search(self, task):
        SEEN.setdefault(self.key, task.seeds)
        return task.start()


@pytest.fixture(scope="module")
def victim():
    """Nothing can be proven through GELU, so that every example is attacked."""
    return Victim(keras.Sequential([linear_model(KERNEL), keras.layers.Lambda(lambda x: x + 0 * keras.ops.gelu(x))]))


def audited(victim, *stages, name="mine"):
    SEEN.clear()
    return pc_adv.audit(victim, EXAMPLES, LinfBall(1e-3), suite=Suite(name, 3, stages))


def test_seeds_follow_a_stages_name_and_not_its_place(victim):
    stages = [Stage(Spy("a"), "first"), Stage(Spy("b"), "second"), Spy("unnamed")]
    found, forwards = audited(victim, *stages), dict(SEEN)
    audited(victim, *stages[::-1])
    np.testing.assert_equal(SEEN, forwards)
    assert not np.array_equal(SEEN["a"], SEEN["b"])
    np.testing.assert_array_equal(SEEN["unnamed"], example_seeds(0, np.arange(6)))
    assert [row["attack"] for row in found.stages] == ["first: Spy", "second: Spy", "Spy"]


def test_a_built_in_suite_may_be_given_by_its_name(victim):
    assert pc_adv.audit(victim, EXAMPLES, LinfBall(1), suite="quick", brief=True).result.settings["quick"]
    with pytest.raises(pc_adv.InputError, match="exhaustive"):
        pc_adv.audit(victim, EXAMPLES, LinfBall(1), suite="thorough")


def test_a_suite_without_the_quick_ones_attacks_cannot_pass_the_gate(victim):
    found = audited(victim, Spy("idle"))
    assert (found.robust_accuracy, found.result.settings["suite"]["version"]) == (1, 3)
    assert "weak-suite" in found.objections(0.1)[0]
    assert audited(victim, Spy("idle"), *pc_adv.get_suite("quick").stages).objections(0.1) == []


def test_an_attack_that_cannot_run_is_listed_with_its_reason(victim):
    skipped = audited(victim, PGD(surrogate="smooth"), Spy("idle")).result.settings["suite"]["skipped"]
    assert [row["reason"] for row in skipped] == ["This model has nothing that a smooth backward pass changes."]


@pytest.mark.parametrize(
    ("name", "stages", "message"),
    [("standard", [PGD()], "belongs to a built-in"), ("mine", [], "needs a list"), ("mine", [PGD], "needs a list")],
)
def test_what_is_no_suite(victim, name, stages, message):
    with pytest.raises(InputError, match=message):
        audited(victim, *stages, name=name)
