"""No input within the box may leave the bounds. A certificate that one input breaks is the worst fault there is."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import pc_adv
from capsnet_gtsrb.layers.contrasts import Contrasts
from pc_adv import Examples, InputError, L2Ball, LinfBall, Victim, cli
from pc_adv.certification import own_rules, tf_graphs
from pc_adv.certification.intervals import Bounds
from pc_adv.certification.proofs import proven, proven_margins
from pc_adv.certification.prototypes import Prototypes
from pc_adv.training.objectives import Certified
from tests.helpers import disturb, linear_model, normal, small_classifier, small_pooling

CLOUDS, IMAGES = normal(3, 6, 3), normal(2, 5, 5, 2)
CONTRASTS = Contrasts(64)


def inside(centres, radius, count=300):
    """Corners of each box, and then other points of it: `[count, batch, ...]`."""
    moves = np.random.default_rng(0).uniform(-1, 1, (count, *centres.shape))
    moves[: count // 2] = np.sign(moves[: count // 2])
    return (centres + radius * moves).astype("float32")


def margins_at(victim, points, labels):
    logits = victim.logits(points.reshape(-1, *points.shape[2:])).reshape(len(points), len(labels), -1)
    is_label = np.eye(logits.shape[-1], dtype=bool)[labels]
    return (logits[:, is_label] - np.where(is_label, -np.inf, logits).max(axis=-1)).min(axis=0)


ON_CLOUDS = {
    **{name: layers.Dense(4, name) for name in "linear relu sigmoid tanh elu selu softplus leaky_relu relu6".split()},
    "norm": layers.BatchNormalization(),
    "conv1d": layers.Conv1D(4, 2, padding="same", dilation_rate=2),
    "mean": layers.GlobalAveragePooling1D(),
    "product": lambda values: values * (1 - values[:, ::-1]) / -3,
    "deepsets": lambda values: ops.concatenate([values - ops.max(values, 1, keepdims=True), -values], -1),
    **{
        name: small_pooling(name, points=9) for name in ("max", "sum", "median", "fspool", "softpool", "deepsym", "box")
    },
    "prototypes": keras.Sequential([layers.Flatten(), Prototypes(3, 2)]),
}
ON_IMAGES = {
    "conv2d": layers.Conv2D(3, 3, 2, "same"),
    "depthwise": layers.DepthwiseConv2D(2),
    "max": layers.MaxPooling2D(padding="same"),
    "mean": layers.AveragePooling2D(3, 1, "same"),
    "contrasts": lambda values: CONTRASTS(values / 20),
    "pad": layers.ZeroPadding2D(),
}


@pytest.mark.parametrize(
    ("layer", "centres"),
    [*((own, CLOUDS) for own in ON_CLOUDS.values()), *((own, IMAGES) for own in ON_IMAGES.values())],
    ids=[*ON_CLOUDS, *ON_IMAGES],
)
def test_a_layers_bounds_hold_and_close_as_the_radius_does(layer, centres):
    layer(centres)
    disturb(layer) if isinstance(layer, keras.Layer) else None

    @tf.function(autograph=False)
    def bounds(radius):
        inputs = tf.identity(tf.constant(centres))
        with own_rules.collected(inputs) as rules:
            outputs = layer(inputs)
        found = tf_graphs.bounds_of(outputs, inputs, Bounds(inputs - radius, inputs + radius), rules)
        return found.lower, found.upper

    for radius in (0.0, 0.3):
        (lower, upper), points = bounds(tf.constant(radius)), inside(centres, radius)
        values = np.reshape(layer(points.reshape(-1, *centres.shape[1:])), (len(points), *lower.shape))
        assert np.all((lower <= values) & (values <= upper))
        assert radius or np.max(upper - lower) < 1e-3


def test_inputs_that_are_exactly_zero_cost_no_allowance_for_rounding():
    def margin(width):
        model = keras.Sequential(
            [keras.Input((1, width)), layers.Flatten(), layers.ReLU(), layers.Dense(2, None, False)]
        )
        model.set_weights([np.tile([[100.0, 99.0]], (width, 1))])
        values = np.where(np.arange(width) < 4, 1, -1).astype("float32")[None, None]
        return proven_margins(Victim(model), LinfBall(0.25), values, np.array([0]))[0]

    assert 2.99 < margin(4) == margin(4000) < 3


def test_a_linear_model_is_certified_exactly_within_its_bounds_and_channels():
    kernel, clouds = normal(6, 4, 3), normal(20, 6, 4).clip(-1, 1)
    victim = Victim(linear_model(kernel, activation="softmax"), bounds=(-1, 1))
    labels, reach = victim.predictions(clouds), np.array([0.1, 0.1, 0.1, 0])
    slopes = np.moveaxis(kernel, -1, 0)[labels][:, None] - np.moveaxis(kernel, -1, 0)
    worst = (slopes * (clouds[:, None] - reach * np.sign(slopes)).clip(-1, 1)).sum(axis=(2, 3))
    exact = np.where(np.eye(3, dtype=bool)[labels], np.inf, worst).min(axis=1)
    found = proven_margins(victim, LinfBall(0.1, channels=3), clouds, labels)
    assert np.all((exact - 1e-3 < found) & (found < exact))
    assert 0 < np.mean(found > 0) < 1


@pytest.mark.parametrize(
    "last", [layers.Dense(3), layers.Dense(1, "sigmoid"), Prototypes(3)], ids=["logits", "one sigmoid", "prototypes"]
)
def test_a_tiny_network_against_every_point_of_a_grid(last):
    hidden = [layers.Dense(12), layers.BatchNormalization(), layers.ReLU(), layers.Dense(12, "relu")]
    victim, centres = (
        Victim(disturb(keras.Sequential([keras.Input((1, 2)), layers.Flatten(), *hidden, last]))),
        normal(40, 1, 2),
    )
    labels, grid = victim.predictions(centres), np.array(list(itertools.product(np.linspace(-1, 1, 31), repeat=2)))
    for radius in (0.02, 0.3, 2.0):
        truth = margins_at(victim, (centres + radius * grid[:, None, None]).astype("float32"), labels)
        found = proven_margins(victim, LinfBall(radius), centres, labels)
        assert np.all(found <= truth)
        assert radius > 0.02 or np.median(truth - found) < 1e-3  # Plain intervals lose thirty times that.


def test_bounds_that_overflow_stay_bounds_through_a_sort():
    @tf.function(autograph=False)
    def bounds(inputs):
        radius = tf.constant([[3e38, 0.0, 0.0]])
        middle = tf.math.top_k(tf.reshape(tf.reshape(9 * inputs, (-1, 1)) @ tf.ones((1, 1)), (1, 3)), 2)[0]
        found = tf_graphs.bounds_of(middle, inputs, Bounds(inputs - radius, inputs + radius), {})
        return found.lower, found.upper

    np.testing.assert_allclose(bounds(tf.constant([[0.0, 1, 2]])), [[[18, 9]], [[np.inf, 18]]], rtol=1e-4)


def test_rounding_that_cancels_a_margin_is_allowed_for():
    model = keras.Sequential([keras.Input((1, 1)), layers.Flatten(), layers.Dense(1), layers.Dense(2)])
    # In real numbers the first class leads by 0.4, but float32 has no room for that beside 2^24.
    model.set_weights([np.ones((1, 1)), np.array([2.0**24]), np.array([[0, -1]]), np.array([0, 2.0**24 + 2])])
    centres, victim = np.array([[[3.2]]], "float32"), Victim(model)
    assert victim.predictions(centres) == 0
    assert victim.scores(centres - 0.8)[0, 1] >= 0
    assert not proven(victim, LinfBall(0.8), centres, np.zeros(1, int))


@pytest.mark.parametrize(
    ("model", "threat", "message"),
    [
        (lambda: small_classifier(pooling="att", points=6), LinfBall(0.1), "in the layer .*attention"),
        (
            lambda: keras.Sequential([layers.Lambda(lambda x: x[:, 0] + tf.random.normal((3,)))]),
            LinfBall(0.1),
            "Random",
        ),
        (lambda: lambda clouds: np.array(clouds)[:, 0], LinfBall(0.1), "Only a Keras"),
        (lambda: small_classifier(points=6), pc_adv.attacks.DroppedPoints(1), "only if box pooling alone"),
        (lambda: small_classifier(points=6), pc_adv.Rotation(), "Only a norm ball"),
    ],
)
def test_what_cannot_be_bounded_is_refused_by_name(model, threat, message):
    with pytest.raises(InputError, match=message):
        proven(Victim(model()), threat, CLOUDS, np.zeros(3, int))


def test_an_export_and_a_pytorch_copy_have_the_models_certificate():
    torch = pytest.importorskip("torch")
    from benchmarks.frameworks import in_pytorch

    victim = Victim(disturb(small_classifier(points=6)))
    labels, module = victim.predictions(CLOUDS), in_pytorch(victim.model)
    expected = proven_margins(victim, L2Ball(0.02), CLOUDS, labels)
    assert np.all(expected <= margins_at(victim, inside(CLOUDS, 0.02), labels))
    copies = [module, torch.nn.Sequential(module, torch.nn.LogSoftmax(1)), torch.jit.script(module.eval())]
    for other in (pc_adv.load_victim(pc_adv.export(victim, "export")), *map(Victim, copies)):
        np.testing.assert_allclose(proven_margins(other, L2Ball(0.02), CLOUDS, labels), expected, atol=1e-3)


def test_a_pytorch_image_model_and_what_it_may_not_do():
    torch = pytest.importorskip("torch")
    from tests.foreign.networks import Applying

    nn = torch.nn
    torch.manual_seed(0)

    def network(step):
        pools = [nn.MaxPool2d(2, 1), nn.LeakyReLU(), nn.AvgPool2d(2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
        return Victim(nn.Sequential(nn.Conv2d(2, 4, 2), Applying(step), *pools, nn.Linear(4, 3)), mean=0.2, std=(1, 3))

    victim = network(lambda x: torch.cat([x.tanh()[:, :2] - x[:, 2:], x.sort(3)[0][:, 2:].mul_(-2)], 1))
    labels = victim.predictions(IMAGES)
    for radius in (0.0, 0.05):
        truth = margins_at(victim, inside(IMAGES, radius), labels)
        found = proven_margins(victim, LinfBall(radius), IMAGES, labels)
        assert np.all((found <= truth) & (found > truth - 1e-3 - 10 * radius))

    def through_a_view(x):
        x[:, 0].neg_()
        return x

    steps = [lambda x: x / float(x.numpy().max()), through_a_view]
    for step in (*steps, lambda x: x / 9 if x.max() > 9 else x, lambda x: x.gather(3, x.argsort(3)), torch.sin):
        with pytest.raises(InputError, match="cannot be bounded"):
            proven(network(step), LinfBall(0.1), IMAGES, labels)


def test_the_command_and_the_audit_give_both_bounds(run_command):
    kernel, clouds = normal(6, 3, 2), normal(24, 6, 3)
    (model := linear_model(kernel)).save("model.keras")
    scores = model.predict(clouds, verbose=0)
    np.savez("data.npz", data=clouds, label=scores.argmax(axis=1))
    flags = ["model.keras", "--data", "data.npz", "--epsilon", 0.1, "--no-rescale", "--json"]
    holds = np.abs(np.diff(scores)[:, 0]) > 0.1 * np.abs(np.diff(kernel)).sum()
    found = json.loads(run_command(cli.main, "certify", *flags, "--out", "out").out)
    assert 0 < found["certified_accuracy"] == holds.mean() <= found["robust_accuracy"] < 1
    np.testing.assert_array_equal(np.load("out/certified.npy"), holds)
    found = json.loads(run_command(cli.main, "audit", *flags, "--quick", "--min-certified", 0.9, status=1).out)
    assert found["certified_accuracy"] == found["robust_accuracy"] == holds.mean()
    assert found["stages"][0]["attacked"] == np.sum(~holds)
    assert f"between {holds.mean():.1%} and {holds.mean():.1%}" in Path(found["report"]).read_text()


def test_certified_training_makes_a_model_provable():
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    clouds = random.uniform(-0.4, 0.4, (200, 16, 3)) * (1 + np.eye(3)[labels])[:, None]
    examples, model = Examples(clouds, labels), small_classifier(2, widths=(16, 32, 32))
    recipe = pc_adv.get_recipe("tune", epochs=15, learning_rate=0.02, objective="certified")
    history = pc_adv.train(model, examples, examples.sample(2), recipe, threat=LinfBall(9)).history
    assert proven(Victim(model), LinfBall(0.05), examples.inputs(), labels).mean() > 0.7
    assert history[-1]["val_certified_accuracy"] > 0.5


def test_a_pytorch_module_is_trained_to_be_provable():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    nn, random, labels = torch.nn, np.random.default_rng(0), np.arange(200) % 2
    hidden = [
        nn.Linear(12, 32),
        nn.BatchNorm1d(32),
        nn.ReLU(inplace=True),
        nn.Dropout(0.1),
        nn.Linear(32, 32),
        nn.ReLU(),
    ]
    victim = Victim(nn.Sequential(nn.Flatten(), *hidden, nn.Linear(32, 2)), channels_first=False)
    clouds = random.normal(0, 0.1, (200, 4, 3))
    clouds[:, 0, 0] += labels
    examples, recipe = Examples(clouds, labels), pc_adv.get_recipe("tune", epochs=12, learning_rate=0.02, epsilon=0.2)
    recipe = replace(recipe, objective=Certified())
    assert pc_adv.train(victim, examples, examples.sample(40), recipe, attack_limit=1).card["certified_accuracy"] > 0.7
