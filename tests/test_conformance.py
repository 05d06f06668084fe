"""Ours pass the checks, and each check fails for a class that breaks its promise."""

from dataclasses import dataclass

import keras
import numpy as np
import pytest
from keras import ops

import capsnet_gtsrb
import pc_adv
from examples.adapter import NumpyPointNet
from examples.threat import Tilt
from pc_adv import InputError, conformance
from pc_adv.attacks import NES, RandomSearch
from pc_adv.pooling.registry import POOLINGS
from pc_adv.training.objectives import OBJECTIVES
from tests.helpers import normal, small_pooling

CLOUDS, IMAGES = normal(4, 8, 3), np.random.default_rng(0).integers(20, 230, (4, 6, 6, 3)).astype("float32") / 255


def variant(base, **members):
    return dataclass(frozen=True)(type("Faulty", (base,), members))()


def test_ours_pass():
    conformance.check_threat(pc_adv.L2Ball(0.5), IMAGES)
    for attack in (pc_adv.PGD(steps=5), NES(queries=100), RandomSearch(queries=50)):
        conformance.check_attack(attack, CLOUDS)
    conformance.check_attack(capsnet_gtsrb.CapsAttack(max_iterations=2), IMAGES)
    for name in sorted(OBJECTIVES.keys() - {"features"}):  # That one needs box pooling, and is tested with it.
        conformance.check_objective(OBJECTIVES[name], CLOUDS)


@pytest.mark.parametrize("name", POOLINGS)
def test_our_poolings_pass(name):
    conformance.check_pooling(small_pooling(name, 64))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"start": lambda self, clean: 1 + 0 * clean[:, 0, :2]}, "change nothing at its start"),
        ({"project": lambda self, clean, own: own}, "at most epsilon"),
        ({"project": lambda self, clean, own: ops.clip(own, -5, 5)}, "epsilon itself"),
        ({"project": lambda self, clean, own: 10 * ops.tanh(own / 10)}, "as they are"),
        ({"size": lambda self, clean, own: ops.max(ops.abs(own))}, "one size for each"),
        ({"apply": lambda self, clean, own: clean + ops.mean(own)}, "each example alone"),
        ({"apply": lambda self, clean, own: clean + 0 * own[:, :1, None]}, "let Random search fool"),
        ({"apply": lambda self, clean, own: clean + ops.stop_gradient(own[:, :1, None])}, "is_differentiable"),
    ],
)
def test_a_faulty_threat(members, message):
    with pytest.raises(InputError, match=message):
        conformance.check_threat(variant(Tilt, **members), CLOUDS)


FRESH = np.random.default_rng(0)


def best_of(task, draw):
    tries = [draw(number) for number in range(20)]
    return np.array(tries)[np.argmax([task.margins(own) for own in tries], axis=0), np.arange(len(task.labels))]


@pytest.mark.parametrize(
    ("search", "message"),
    [
        (lambda task: task.start(), "fool a linear model"),
        (lambda task: task.start()[0], "shape"),
        (lambda task: task.start() + np.sign(task.gradient(task.start())), "needs_gradient"),
        (lambda task: best_of(task, lambda _: task.start() + FRESH.normal(size=task.inputs.shape) / 50), "task.seeds"),
        (lambda task: best_of(task, lambda seed: task.start() + normal(*task.inputs.shape, seed=seed)), "alone"),
    ],
)
def test_a_faulty_attack(search, message):
    with pytest.raises(InputError, match=message):
        conformance.check_attack(variant(pc_adv.Attack, search=staticmethod(search)), CLOUDS)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda inputs: inputs + np.random.default_rng().normal(size=(8, 3)), "freeze the noise"),
        (lambda inputs: np.sort(inputs, axis=1), "is_differentiable = False"),
        (lambda inputs: inputs * (1 + ops.std(inputs, axis=0)) + ops.std(inputs, axis=0), "rest of its batch"),
        (ops.stop_gradient, "points uphill"),
    ],
)
def test_a_faulty_defence(transform, message):
    with pytest.raises(InputError, match=message):
        conformance.check_defence(variant(pc_adv.Defence, transform=staticmethod(transform)), CLOUDS)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"loss": lambda self, step: ops.sum(step.clean)}, "run the model"),
        ({"loss": lambda self, step: -step.loss(step.clean)}, "teach"),
        ({"loss": lambda self, step: step.loss(step.adversarial), "needs_attack": False}, "only with needs_attack"),
    ],
)
def test_a_faulty_objective(members, message):
    with pytest.raises(InputError, match=message):
        conformance.check_objective(variant(pc_adv.Objective, **members), CLOUDS)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"accepts": lambda source: True}, "not every name"),
        ({"gradient": lambda self, *given: -NumpyPointNet.gradient(self, *given)}, "finite differences"),
        ({"scores": lambda self, inputs: NumpyPointNet.scores(self, inputs - inputs.mean(axis=0))}, "its batch"),
    ],
)
def test_a_faulty_adapter(members, message):
    np.savez("model.npz", kernel=normal(3, 8), bias=normal(8), head=normal(8, 3), head_bias=normal(3))
    with pytest.raises(InputError, match=message):
        conformance.check_adapter(type("Faulty", (NumpyPointNet,), members), "model.npz", CLOUDS)


class Forgetful(keras.layers.Layer):
    def __init__(self, scale=1.0):
        super().__init__()
        self.scale = scale

    def call(self, features):
        return self.scale * ops.sum(features, axis=1)

    def get_config(self):
        return {}


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (keras.layers.Identity, r"\[batch, features\]"),
        (lambda: keras.layers.Lambda(lambda features: features[:, 0]), "order"),
        (lambda: keras.layers.Lambda(lambda own: ops.stop_gradient(ops.max(own, axis=1))), "gradient"),
        (lambda: Forgetful(2.0), "get_config"),
    ],
)
def test_a_faulty_pooling(layer, message):
    with pytest.raises(InputError, match=message):
        conformance.check_pooling(layer())
