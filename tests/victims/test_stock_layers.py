"""Someone else's Keras PointNet finds the fast path, which must be its plain pass up to rounding."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from pc_adv import Victim
from pc_adv.attacks.access import Access
from pc_adv.attacks.losses import ANY_CLASS, log_odds
from pc_adv.clouds.attacks.thinned import Thinned
from tests.helpers import disturb, normal, small_classifier

POINTS = 20
CLOUDS = normal(5, POINTS, 3)


def block(units, **options):
    return [layers.Conv1D(units, 1, **options), layers.BatchNormalization(), layers.Activation("relu")]


def sequential(*steps, last=None):
    return keras.Sequential([keras.Input((POINTS, 3)), *steps, layers.Flatten(), layers.Dense(4, last)])


def with_transform():
    points = keras.Input((POINTS, 3))
    matrices = keras.Sequential([*block(9), layers.GlobalMaxPooling1D(), layers.Dense(9), layers.Reshape((3, 3))])
    hidden = layers.Dense(8, "relu")(layers.Dot((2, 1))([points, matrices(points)]))
    pooled = layers.GlobalMaxPooling1D()(layers.Dense(70, "relu")(hidden))
    return keras.Model(points, layers.Dense(4, "softmax")(layers.Concatenate()([pooled, ops.mean(hidden, axis=1)])))


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.first, self.shared, self.last = layers.Dense(8, "relu"), layers.Dense(8, "relu"), layers.Dense(4)
        self(CLOUDS)

    def call(self, points):
        return self.last(ops.max(self.shared(self.shared(self.first(points))), axis=1))


class OwnFunction(Subclassed):
    @tf.function(autograph=False)
    def call(self, points):
        return super().call(points)


def pooled(*steps):
    return lambda: sequential(*(make() for make in steps), layers.GlobalMaxPooling1D())


# Each with the number of compiled passes that its forward pass is left with.
MODELS = {
    "usual": (lambda: sequential(*block(8), *block(70, use_bias=False), layers.GlobalMaxPooling1D()), 2),
    "softmax": (lambda: sequential(*block(8), layers.Dropout(0.5), layers.MaxPooling1D(POINTS), last="softmax"), 1),
    "transform": (with_transform, 3),
    "subclass": (Subclassed, 3),
    "own function": (OwnFunction, 0),
    "norm after the relu": (pooled(lambda: layers.Dense(8, "relu"), layers.BatchNormalization), 1),
    "bare norm": (pooled(lambda: layers.Dense(8), lambda: layers.BatchNormalization(scale=False, center=False)), 1),
    "norm over the points": (pooled(lambda: layers.Dense(8), lambda: layers.BatchNormalization(axis=1)), 0),
    "leaky": (pooled(lambda: layers.Dense(8), lambda: layers.ReLU(negative_slope=0.2)), 0),
    "capped": (pooled(lambda: layers.Dense(8), lambda: layers.ReLU(max_value=0.5)), 0),
    "wide kernel": (pooled(lambda: layers.Conv1D(8, 3, activation="relu")), 0),
    "local maximum": (lambda: sequential(*block(8), layers.MaxPooling1D(5)), 1),
    "over the channels": (lambda: sequential(*block(8), layers.GlobalMaxPooling1D("channels_first")), 1),
}


def logits_and_gradient(victim, surrogate=None):
    victim.scores(CLOUDS)

    def function(inputs, labels):
        return Access(victim).gradient_function(log_odds, (POINTS, 3), surrogate=surrogate)(
            inputs, labels, labels + ANY_CLASS, ops.zeros_like(inputs[:, 0, 0])
        )

    return victim.passes.run_compiled(surrogate, function, CLOUDS, np.zeros(len(CLOUDS), "int32"))


def compiled_passes(forward):
    function = tf.function(forward, autograph=False).get_concrete_function(tf.TensorSpec(CLOUDS.shape))
    needed, waiting = set(), [function.outputs[0].op]
    while waiting:
        needed.add(operation := waiting.pop())
        waiting += {own.op for own in operation.inputs} - needed
    return sum(operation.type.startswith("PyFunc") for operation in needed)


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_the_plain_logits_and_gradient(name):
    model = disturb(MODELS[name][0]())
    fast, plain = logits_and_gradient(own := Victim(model)), logits_and_gradient(Victim(model, fast=False))
    assert np.abs(plain[1]).max() > 1e-3
    for ours, expected in zip(fast, plain, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-4)
    found = own.passes.fast_path
    assert (compiled_passes(lambda x: found.fast_path((POINTS, 3), training=False)(x)) if found else 0) == MODELS[name][
        1
    ]
    assert compiled_passes(model) == 0


def test_its_smooth_pass_is_the_plain_one_but_for_tiny_shares():
    # With no last ReLU, since the fused pass measures distances before it.
    model = disturb(sequential(*block(8), *block(70)[:2], layers.GlobalMaxPooling1D()))
    fast, plain = (logits_and_gradient(Victim(model, fast=fast), "smooth")[1] for fast in (True, False))
    exact = logits_and_gradient(Victim(model))[1]
    assert np.linalg.norm(fast - plain) < 0.01 * np.linalg.norm(plain) < 0.3 * np.linalg.norm(exact - plain)


OURS = {"our max": small_classifier, "our deepsets": lambda: small_classifier(backbone="deepsets")}
SHORT_CUTS = ("usual", "softmax", "norm after the relu", "bare norm", "leaky", "capped", "our max")


@pytest.mark.parametrize("name", [*MODELS, *OURS])
def test_thinned_clouds_get_their_own_logits_with_or_without_the_short_cut(name):
    victim = Victim(disturb((OURS.get(name) or MODELS[name][0])()))
    victim.scores(CLOUDS)
    thinned, random = Thinned(Access(victim), CLOUDS, 6), np.random.default_rng(0)
    for rows in (np.arange(5), np.array([1, 4])):
        order = np.array([random.permutation(POINTS) for _ in rows])
        kept = CLOUDS[rows[:, None], np.sort(order[:, 6:])]
        expected = victim.logits(kept[:, np.arange(victim.spec.fixed_length or 14) % 14])
        np.testing.assert_allclose(thinned.logits(rows, order[:, :6]), expected, atol=1e-4)
    assert bool(thinned._highest) == (name in SHORT_CUTS)


def test_it_follows_weights_that_change():
    victim = Victim(model := disturb(MODELS["usual"][0]()))
    before = logits_and_gradient(victim)[0]
    model.layers[3].kernel.assign(-model.layers[3].kernel)
    np.testing.assert_allclose(logits_and_gradient(victim)[0], victim.logits(CLOUDS), atol=1e-4)
    assert not np.allclose(before, victim.logits(CLOUDS), atol=1e-2)
