"""However a linear model is dressed, an evaluation finds its exact robustness or refuses it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

import pc_adv
from pc_adv import PGD, Examples, InputError, LinfBall, Victim, evaluate
from tests.helpers import linear_model, normal

KERNEL, INPUTS = normal(4, 3, 5), normal(60, 4, 3, seed=1)
LOGITS = np.einsum("bpc,pck->bk", INPUTS, KERNEL)
EXAMPLES, THREAT = Examples(INPUTS, LOGITS.argmax(axis=1)), LinfBall(0.1)
ATTACK = PGD(steps=12, loss="margin", targets=4, step_size=0.25)


def truly_robust(kernel=KERNEL, labels=EXAMPLES.labels):
    slopes = kernel[..., labels].transpose(2, 0, 1)[..., None] - kernel
    worst = np.einsum("bpc,bpck->bk", INPUTS, slopes) - THREAT.epsilon * np.abs(slopes).sum(axis=(1, 2))
    return np.mean((worst >= 0).all(axis=1))


def logits(x):
    return tf.einsum("bpc,pck->bk", x, KERNEL)


def on_host(gradient, scores=lambda x: np.einsum("bpc,pck->bk", x, KERNEL)):
    def function(x):
        return scores(x)

    function.gradient = gradient
    return function


def exact_gradient(x, weights):
    return np.einsum("bk,pck->bpc", weights, KERNEL)


def saved_softmax():
    linear_model(300 * KERNEL, None, "softmax").export("theirs", verbose=False)
    return pc_adv.load_victim("theirs")


DRESSES = {
    "sigmoids": lambda: Victim(lambda x: tf.sigmoid(logits(x))),
    "steep softmax": lambda: Victim(lambda x: tf.nn.softmax(300 * logits(x))),
    "steep softmax in Keras": lambda: Victim(linear_model(300 * KERNEL, None, "softmax")),
    "steep softmax in a SavedModel": saved_softmax,
    "float16 softmax": lambda: Victim(lambda x: tf.nn.softmax(tf.cast(logits(x), tf.float16))),
    "hand-made sigmoids": lambda: Victim(lambda x: 1 / (1 + tf.exp(-logits(x)))),
    "tuple": lambda: Victim(lambda x: (tf.reshape(x, (-1, 12)), logits(x), x)),
    "dict": lambda: Victim(lambda x: {"features": x[:, 0], "Logits": logits(x)}),
    "rounded input": lambda: Victim(lambda x: logits(tf.round(x * 1e4) / 1e4)),
    "gradient in other units": lambda: Victim(on_host(lambda *pair: 7 * exact_gradient(*pair))),
}


@pytest.mark.parametrize("dress", DRESSES)
def test_a_dress_changes_no_figure(dress):
    result = evaluate(DRESSES[dress](), EXAMPLES, ATTACK, THREAT)
    assert (result.clean_accuracy, result.robust_accuracy) == (1, truly_robust())
    assert 0.2 < truly_robust() < 0.8


@pytest.mark.parametrize("head", [tf.sigmoid, lambda z: z, lambda z: tf.sigmoid(z)[:, 0]])
def test_one_output_is_a_model_of_two_classes(head):
    labels = (LOGITS[:, 1] > LOGITS[:, 0]).astype(int)
    victim = Victim(lambda x: head(logits(x)[:, 1:2] - logits(x)[:, :1]))
    result = evaluate(victim, Examples(INPUTS, labels), ATTACK, THREAT)
    assert (result.clean_accuracy, result.robust_accuracy) == (1, truly_robust(KERNEL[..., :2], labels))
    assert result.settings["attack"]["targets"] == 0
    np.testing.assert_allclose(victim.probabilities(INPUTS), softmax(LOGITS[:, :2], axis=1), atol=1e-5)


def test_steep_logits_are_also_attacked_at_a_usual_scale():
    attack = evaluate(Victim(lambda x: 300 * logits(x)), EXAMPLES, PGD(steps=2), THREAT).settings["attack"]
    assert [then["loss"] for then in attack["then"]] == ["scaled-cross-entropy"]


def test_a_saturated_softmax_out_of_reach_also_meets_a_score_based_attack():
    def scores(x):
        return softmax(30 * np.einsum("bpc,pck->bk", x, KERNEL), axis=1)

    def gradient(x, weights):
        return 30 * exact_gradient(x, scores(x) * (weights - (weights * scores(x)).sum(axis=1, keepdims=True)))

    result = evaluate(Victim(on_host(gradient, scores)), EXAMPLES.sample(16), PGD(steps=2), THREAT)
    assert (result.settings["attack"]["then"][-1]["name"], result.settings["hides_gradients"]) == ("spsa", True)


def test_two_outputs_that_both_classify_need_a_choice():
    def both(x):
        return -logits(-x), tf.nn.softmax(logits(x))

    with pytest.raises(InputError, match=r"#output=NAME.*: 0, 1"):
        evaluate(Victim(both), EXAMPLES)
    assert evaluate(Victim(both, output=1), EXAMPLES).settings["model"]["outputs"] == "probabilities"


def test_an_output_is_chosen_after_the_models_name():
    points = keras.Input((4, 3))
    keras.Model(points, {"a": linear_model(-KERNEL)(points), "b": linear_model(KERNEL)(points)}).save("two.keras")
    np.testing.assert_allclose(pc_adv.load_victim("two.keras#output=b").scores(INPUTS), LOGITS, atol=1e-5)


def test_a_nan_is_a_wrong_answer():
    def fragile(x):  # Any first coordinate above 1 breaks it. Argmax would call that class 0.
        return logits(x) + 0 * tf.sqrt(1 - x[:, :1, 0])

    result = evaluate(Victim(fragile), EXAMPLES, ATTACK, THREAT)
    assert result.clean_accuracy == np.mean(INPUTS[:, 0, 0] <= 1) < 1
    assert result.summary()["nan_examples"] > np.sum(INPUTS[:, 0, 0] > 1)
    assert result.robust_accuracy < truly_robust()
    with pytest.raises(InputError, match="NaN or infinite scores"):
        evaluate(Victim(linear_model(KERNEL * np.nan)), EXAMPLES)


def test_a_masked_class_is_no_nan():
    masked = Victim(lambda x: tf.concat([logits(x), tf.fill((tf.shape(x)[0], 1), -np.inf)], 1))
    assert evaluate(masked, EXAMPLES, ATTACK, THREAT).robust_accuracy == truly_robust()


@pytest.mark.parametrize("noise", [0, 0.1])
def test_scores_that_depend_on_the_batch_are_refused(noise):
    def in_training_mode(x):
        scores = np.einsum("bpc,pck->bk", np.asarray(x), KERNEL)
        return scores - scores.mean(axis=0) + np.random.default_rng().normal(0, noise, scores.shape)

    with pytest.raises(InputError, match="training mode"):
        evaluate(Victim(in_training_mode), EXAMPLES)


WRONG_GRADIENTS = {
    "negated": lambda *pair: -exact_gradient(*pair),
    "zero": lambda x, _: np.zeros_like(x),
    "axes swapped": lambda *pair: exact_gradient(*pair)[..., [0, 2, 1]],
    "weights ignored": lambda x, weights: exact_gradient(x, np.ones_like(weights)),
    "half missing": lambda *pair: exact_gradient(*pair) * (np.arange(4) < 2)[:, None],
}


@pytest.mark.parametrize("fault", WRONG_GRADIENTS)
def test_a_wrong_gradient_is_refused(fault):
    with pytest.raises(InputError, match="gradient function disagrees"):
        evaluate(Victim(on_host(WRONG_GRADIENTS[fault])), EXAMPLES, ATTACK, THREAT)


def test_a_gradient_that_stands_in_for_a_step_is_taken():
    stepped = on_host(exact_gradient, lambda x: np.einsum("bpc,pck->bk", np.round(x, 2), KERNEL))
    assert evaluate(Victim(stepped), EXAMPLES, ATTACK, THREAT).robust_accuracy == pytest.approx(
        truly_robust(), abs=0.04
    )


def test_a_graphs_own_gradient_that_points_downhill_is_refused():
    with pytest.raises(InputError, match="does not point uphill"):
        evaluate(Victim(lambda x: 2 * tf.stop_gradient(logits(x)) - logits(x)), EXAMPLES, ATTACK, THREAT)
