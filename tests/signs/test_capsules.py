import keras
import numpy as np
import pytest

from capsnet_gtsrb import CapsuleNet
from capsnet_gtsrb.layers.capsules import ClassCapsules, lengths, margin_loss, squash
from tests.helpers import normal, outputs_and_gradients


def plain_squash(vector):
    vector = vector + 1e-5
    norm = np.linalg.norm(vector)
    return vector * norm / (1 + norm**2)


def plain_routing(capsules, transforms, iterations):
    """Sabour's Procedure 1 for one example, with coefficients that start at 1."""
    classes, inputs = len(transforms), len(capsules)
    votes = np.array([[transforms[j, :, :, i] @ capsules[i] for j in range(classes)] for i in range(inputs)])
    logits = np.zeros((inputs, classes))
    for _ in range(iterations):
        couplings = [classes * np.exp(row) / np.exp(row).sum() for row in logits]
        outputs = [plain_squash(sum(couplings[i][j] * votes[i, j] for i in range(inputs))) for j in range(classes)]
        for i, j in np.ndindex(inputs, classes):
            logits[i, j] += votes[i, j] @ outputs[j]
    return np.array(outputs), votes


def routed_layer(iterations):
    layer = ClassCapsules(3, units=5, iterations=iterations)
    layer.build((None, 7, 4))
    layer.transforms.assign(normal(3, 5, 4, 7, seed=1) / 3)
    return layer


@pytest.mark.parametrize("iterations", [1, 2, 3])
def test_routing_and_votes_equal_a_plain_loop_over_single_examples(iterations):
    layer, capsules = routed_layer(iterations), normal(4, 7, 4)
    outputs, votes = zip(*(plain_routing(one, layer.transforms.numpy(), iterations) for one in capsules), strict=True)
    np.testing.assert_allclose(layer(capsules), outputs, atol=1e-5)
    np.testing.assert_allclose(layer(capsules, training=True), outputs, atol=1e-5)
    np.testing.assert_allclose(layer.votes(capsules), votes, atol=1e-5)
    assert np.abs(layer(capsules, iterations=iterations + 1) - layer(capsules)).max() > 0.01


def test_the_gradient_at_inference_goes_through_the_routing():
    layer, capsules, direction = routed_layer(3), normal(1, 7, 4), normal(7, 4, seed=2)
    outputs, (gradient,) = outputs_and_gradients(layer, capsules)
    ahead, behind = (
        plain_routing(capsules[0] + step * direction.astype(float), layer.transforms.numpy(), 3)[0]
        for step in (1e-5, -1e-5)
    )
    slope = np.sum((ahead - behind) * normal(*outputs.shape, seed=7)) / 2e-5
    assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-3)


def test_squash_and_the_margin_loss_have_their_known_values():
    np.testing.assert_allclose(squash(np.float32([[3, 4]])), [[0.6 * 25 / 26, 0.8 * 25 / 26]], atol=1e-5)
    losses = margin_loss(keras.ops.array([[0.95, 0.05, 0.1], [0.5, 0.3, 0.0]]), np.array([0, 0]))
    np.testing.assert_allclose(losses, [0, 0.4**2 + 0.5 * 0.2**2], atol=1e-6)


@pytest.mark.parametrize("value", [0.0, -1e-5])
def test_gradients_are_finite_for_a_zero_capsule(value):
    _, (gradient,) = outputs_and_gradients(lambda vectors: lengths(squash(vectors)), np.full((2, 4), value, "float32"))
    assert np.isfinite(gradient).all()


def test_the_loss_is_the_margin_loss_and_a_little_reconstruction_of_the_labelled_class():
    model = CapsuleNet(3, filters=4, capsule_types=1, dropout=0.0)
    images, labels = np.abs(normal(2, 32, 32, 3)).clip(0, 1), np.array([2, 0])
    scores, loss = model.scores_and_loss(images, labels)
    np.testing.assert_allclose(scores, model(images), atol=1e-6)
    drawn = model.decoder(np.array(model.class_capsules(model.primary(images)))[[0, 1], labels])
    extra = float(loss) - float(np.mean(margin_loss(scores, labels)))
    assert extra == pytest.approx(0.0005 * np.mean((drawn - images) ** 2), rel=0.01)


@pytest.mark.parametrize(("classes", "routing"), [(2, 1), (43, 3), (64, 2), (65, 2)])
def test_the_fast_path_is_the_plain_one_even_after_the_weights_change(classes, routing):
    model = CapsuleNet(classes, routing=routing, filters=5, capsule_types=1)
    transforms, images = model.class_capsules.transforms, np.random.default_rng(0).random((3, 32, 32, 3), "float32")
    for factor in (3, np.where(np.arange(100) == 50, -20, 1).astype("float32")):
        transforms.assign(factor * transforms)
        ours, (gradient,) = outputs_and_gradients(model.fast_path((32, 32, 3), training=False), images)
        expected, (expected_gradient,) = outputs_and_gradients(model, images)
        np.testing.assert_allclose(ours, expected, atol=2e-4)
        assert np.linalg.norm(gradient - expected_gradient) < 2e-3 * np.linalg.norm(expected_gradient)
