"""Defaults that agree with other libraries, and with the data's units."""

import numpy as np
import pytest
from keras import ops

from capsnet_gtsrb import Square
from pc_adv import Examples, InputError, L2Ball, Victim, run_attack
from pc_adv.attacks import CarliniWagner, Patches
from pc_adv.clouds.training.upsampler import UpsamplerRecipe, train_upsampler
from tests.helpers import linear_model, normal


def test_cw_without_a_target_takes_the_nearest_wrong_class_and_not_the_likeliest():
    # Class 1 is the runner-up and never wins. On the way to it, class 2 passes class 0 at 0.3.
    def logits(clouds):
        x = clouds[:, 0, 0]
        return ops.stack([0 * x + 1, 0.5 * ops.tanh(x), 10 * x - 2], axis=1)

    attack = CarliniWagner(steps=80, rounds=1, first_lambda=0.1)
    outcome = run_attack(attack, Victim(logits), L2Ball(1.0), np.zeros((1, 2, 3)), np.array([0]))
    assert outcome.predictions.tolist() == [2]
    assert 0.3 < outcome.distances[0] < 0.32


def test_cw_finds_the_same_change_in_millimetres():
    clouds, kernel = normal(3, 4, 3), 30 * normal(4, 3, 3, seed=1)
    clouds /= np.linalg.norm(clouds - clouds.mean(axis=1, keepdims=True), axis=-1).max(axis=1)[:, None, None]
    found = []
    for unit in (1, 1000):
        victim = Victim(linear_model(kernel / unit))
        labels = victim.predictions(unit * clouds)
        found.append(run_attack(CarliniWagner(steps=60, rounds=1), victim, L2Ball(2 * unit), unit * clouds, labels))
    assert found[1].success.all()
    np.testing.assert_allclose(found[1].distances, 1000 * found[0].distances, rtol=0.02)


def test_square_starts_as_large_as_autoattacks():
    assert (Square().first_share, Patches().first_share) == (0.8, 0.3)


def test_an_upsampler_is_not_trained_on_millimetres():
    clouds = Examples(1000 * normal(4, 16, 3), np.arange(4))
    with pytest.raises(InputError, match="scale it to a radius of 1"):
        train_upsampler(clouds, clouds, UpsamplerRecipe(patch_points=16), None)
