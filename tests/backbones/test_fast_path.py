"""The fast path must be the plain path up to rounding: outputs, gradients and moving statistics."""

import keras
import numpy as np
import pytest

import pc_adv
from pc_adv import backend
from pc_adv.attacks.access import Access
from pc_adv.attacks.losses import log_odds
from pc_adv.backbones import classifier
from pc_adv.backend import pieces
from pc_adv.pooling import MaxPooling
from pc_adv.pooling.registry import POOLINGS
from pc_adv.victims.abilities import has_fast_path
from tests.helpers import disturb, normal, outputs_and_gradients, small_classifier, small_pooling


def assert_paths_agree(model, points, training):
    clouds, start = normal(5, points, 3), model.get_weights()
    weights = model.trainable_weights if training else []

    def run(function):
        model.set_weights(start)
        outputs, gradients = outputs_and_gradients(function, clouds, weights)
        return [outputs, *gradients, *model.get_weights()]

    plain = run(lambda x: model(x, training=training))
    fast = run(lambda x: model.fast_path((points, 3), training=training)(x))
    assert np.abs(plain[1]).max() > 1e-4, "a dead model would agree with anything"
    scale = max(np.abs(array).max() for array in plain) if training else 0
    for ours, expected in zip(fast, plain, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4 * max(scale, np.abs(expected).max()))


@pytest.mark.parametrize("training", [False, True], ids=["attack", "training"])
@pytest.mark.parametrize("pooling", POOLINGS)
@pytest.mark.parametrize("backbone", classifier.BACKBONES)
def test_every_backbone_and_pooling(backbone, pooling, training):
    assert_paths_agree(disturb(small_classifier(pooling=pooling, backbone=backbone)), 16, training)


@pytest.mark.parametrize("pooling", ["median", "fspool", "deepsym"])
def test_the_pass_that_judges_has_the_very_bits_of_the_stock_sort(pooling):
    model, clouds = disturb(small_classifier(pooling=pooling)), normal(5, 19, 3)
    clouds[:, 3] = clouds[:, 4]
    np.testing.assert_array_equal(model.exact_path(keras.ops.array(clouds)), model(clouds))


@pytest.mark.parametrize("training", [False, True], ids=["attack", "training"])
@pytest.mark.parametrize("points", [7, 19, 29])
@pytest.mark.parametrize(
    ("pooling", "options"),
    [
        ("median", {}),
        ("fspool", {}),
        ("deepsym", {}),
        ("deepsym", {"remap": True, "features": 2}),
        ("deepsym", {"widths": (24, 4), "output_relu": False}),  # It widens, so training folds it too.
    ],
)
def test_other_point_counts(pooling, options, points, training):
    assert_paths_agree(disturb(small_classifier(pooling=small_pooling(pooling, **options))), points, training)


@pytest.mark.parametrize("pooling", ["max", "median", "deepsym", "att-gate", "pma"])
def test_with_stock_kernels_as_off_the_cpu(pooling, monkeypatch):
    monkeypatch.setattr(backend, "tuned_for_cpu", lambda: False)
    monkeypatch.setattr(backend, "call_numpy", None)
    for training in (False, True):
        assert_paths_agree(disturb(small_classifier(pooling=pooling)), 16, training)


@pytest.mark.parametrize(("pooling", "tolerance"), [("max", 0.02), ("deepsym", 1e-3), ("fspool", 1e-3)])
def test_the_compiled_smooth_pass_is_the_stock_one_but_for_tiny_shares(pooling, tolerance, monkeypatch):
    model = disturb(small_classifier(pooling=pooling, points=200, widths=(70, 130)))
    clouds, progress = normal(3, 200, 3), np.float32([-0.5, 0, 1])

    def run():
        return outputs_and_gradients(lambda x: model.surrogate_paths()["smooth"]((200, 3))(x, progress), clouds)

    ours, exact = run(), outputs_and_gradients(model, clouds)
    monkeypatch.setattr(backend, "tuned_for_cpu", lambda: False)
    stock = run()
    np.testing.assert_allclose(ours[0], stock[0], atol=1e-4)
    errors = np.linalg.norm(ours[1][0] - stock[1][0], axis=(1, 2)) / np.linalg.norm(stock[1][0], axis=(1, 2))
    assert errors.max() < tolerance
    assert np.mean(np.sign(ours[1][0]) == np.sign(stock[1][0])) > 0.97, "a sign step must move the far points too"
    assert np.linalg.norm(exact[1][0] - stock[1][0]) > 0.1 * np.linalg.norm(stock[1][0])


@pytest.mark.parametrize("pooling", ["sum", "att", "pma"])
def test_a_pooling_that_ranks_no_points_has_no_smooth_pass(pooling):
    assert small_classifier(pooling=pooling).surrogate_paths() == {}


def test_frozen_layers_keep_their_statistics():
    model = disturb(small_classifier(pooling=small_pooling("deepsym", widths=(24, 4), output_relu=False)))
    model.point_layers[0].trainable = model.pooling.trainable = False
    assert_paths_agree(model, 16, training=True)


def compiled_gradient(victim, clouds):
    def gradient(inputs, labels):
        return Access(victim).gradient_function(log_odds, clouds.shape[1:])(inputs, labels)

    return victim.passes.run_compiled("gradient", gradient, clouds, np.zeros(len(clouds), "int32"))


def test_uneven_pieces_are_joined_in_order(monkeypatch):
    monkeypatch.setattr(pieces, "_VALUES_PER_PIECE", 3 * 16 * 12)
    model, clouds = disturb(small_classifier()), normal(7, 16, 3)
    assert (model.piece_size((16, 3)), model.piece_size((16, 3), fast=True)) == (3, 4)
    fast, plain = (compiled_gradient(pc_adv.Victim(model, fast=fast), clouds) for fast in (True, False))
    np.testing.assert_allclose(fast[0], plain[0], atol=1e-5)
    np.testing.assert_allclose(fast[1], plain[1], atol=1e-5)
    assert_paths_agree(model, 16, training=True)


@pytest.mark.parametrize(("pooling", "tolerance"), [("max", 1e-4), ("deepsym", 0.03)])
def test_at_full_size(pooling, tolerance):
    # Among a million sorted values a few neighbours differ by rounding alone and swap ranks. An untrained
    # DeepSym has unrelated weights for neighbouring ranks, so those swaps show in its gradient.
    model, clouds = disturb(pc_adv.PointCloudClassifier(40, pooling=pooling)), normal(2, 1024, 3)
    fast, plain = (compiled_gradient(pc_adv.Victim(model, fast=fast), clouds) for fast in (True, False))
    np.testing.assert_allclose(fast[0], plain[0], atol=1e-4)
    assert np.linalg.norm(fast[1] - plain[1]) < tolerance * np.linalg.norm(plain[1])


def test_a_subclass_that_changes_call_loses_the_inherited_fast_path():
    class MinPooling(MaxPooling):
        def call(self, features):
            return keras.ops.min(features + features**2, axis=1) + keras.ops.mean(features, axis=1)

    class Doubled(pc_adv.PointCloudClassifier):
        def call(self, points, training=False):
            return super().call(2 * points, training=training)

    assert_paths_agree(disturb(small_classifier(pooling=MinPooling())), 16, training=False)
    assert has_fast_path(small_classifier())
    assert not has_fast_path(Doubled(3, pooling="max", points=8, widths=(4,)))
