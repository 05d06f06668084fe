"""A user's defence in front of a victim."""

from dataclasses import dataclass

import numpy as np
import pytest

import pc_adv
from examples.defence import Noise
from pc_adv import PGD, Examples, InputError, LinfBall, Victim, run_attack
from pc_adv.attacks import SimBA
from pc_adv.attacks.access import Access
from pc_adv.support import processor
from tests.helpers import disturb, linear_model, normal, small_classifier

KERNEL, INPUTS = normal(5, 3, 2), normal(40, 5, 3, seed=1)
SLOPE = KERNEL[..., 1] - KERNEL[..., 0]
LEADS = (INPUTS * SLOPE).sum(axis=(1, 2))
EXAMPLES = Examples(INPUTS, (LEADS > 0).astype(int))
TRULY_ROBUST = np.mean(np.abs(LEADS) > 0.2 * np.abs(SLOPE).sum())


@dataclass(frozen=True)
class Flip(pc_adv.Defence):
    def transform(self, inputs):
        return -inputs


@dataclass(frozen=True)
class Quantise(pc_adv.Defence):
    is_differentiable = False

    def transform(self, inputs):
        return np.round(inputs, 3)


def test_an_adaptive_attack_goes_through_it_and_an_oblivious_one_does_not():
    defended, labels = Flip().around(Victim(linear_model(KERNEL))), 1 - EXAMPLES.labels
    adaptive, oblivious = (
        run_attack(PGD(steps=20), own, LinfBall(0.2), INPUTS, labels) for own in (defended, defended.oblivious())
    )
    assert 1 - adaptive.success.mean() == pytest.approx(TRULY_ROBUST)
    assert oblivious.success.mean() < adaptive.success.mean() / 2


def test_noise_is_averaged_over_and_voted_on():
    result = pc_adv.evaluate(Noise(0.02).around(Victim(linear_model(KERNEL))), EXAMPLES, PGD(steps=20), LinfBall(0.2))
    assert result.settings["model"]["is_random"]
    assert result.robust_accuracy == pytest.approx(TRULY_ROBUST, abs=0.03)
    assert result.queries.max() == 8 * 21


def test_one_in_numpy_is_passed_straight_through_and_the_audit_says_so():
    suite = pc_adv.Suite("short", 1, [PGD(steps=20)])
    found = pc_adv.audit(Quantise().around(Victim(linear_model(KERNEL))), EXAMPLES, LinfBall(0.2), suite=suite)
    assert found.robust_accuracy == TRULY_ROBUST
    assert "approximated-gradients" in [warning.code for warning in found.warnings]


def test_it_also_stands_before_a_model_that_only_gives_scores():
    defended = Flip().around(Victim(lambda batch: np.einsum("bpc,pck->bk", np.asarray(batch), KERNEL)))
    outcome = run_attack(SimBA(queries=60), defended, LinfBall(0.2), INPUTS, 1 - EXAMPLES.labels)
    assert 1 - outcome.success.mean() == pytest.approx(TRULY_ROBUST)
    assert not defended.abilities.gradient


def test_our_models_keep_their_fast_and_smooth_passes_behind_it():
    bare, clouds, labels = Victim(disturb(small_classifier())), normal(3, 16, 3), np.zeros(3, int)
    defended = Access(Flip().around(bare))
    np.testing.assert_allclose(defended.logits(clouds), bare.logits(-clouds), atol=1e-5)
    np.testing.assert_allclose(defended.gradient(clouds, labels), -Access(bare).gradient(-clouds, labels), atol=1e-6)
    assert defended.surrogates((16, 3)) == ("smooth",)


def test_nothing_stores_the_model_as_if_the_defence_were_in_it(shapes):
    defended = Flip().around(Victim(small_classifier(8)))
    with pytest.raises(InputError, match="Only a Keras model"):
        pc_adv.export(defended, "models")
    with pytest.raises(InputError, match="Only a Keras model"):
        pc_adv.train(defended, *shapes)


def test_precision_and_obliviousness_hold_in_either_order(monkeypatch):
    monkeypatch.setattr(processor, "has_bfloat16", lambda: True)
    victim, clouds = Flip().around(Victim(disturb(small_classifier(widths=(16, 16))))), normal(3, 16, 3)
    both = victim.oblivious().searching_in("bfloat16"), victim.searching_in("bfloat16").oblivious()
    exact, *lowered = (Access(own).gradient(clouds, np.zeros(3, int)) for own in (victim.oblivious(), *both))
    assert [own.describe().get("search_precision") for own in (victim, *both)] == [None, "bfloat16", "bfloat16"]
    np.testing.assert_array_equal(*lowered)
    assert not np.array_equal(exact, lowered[0])
