from dataclasses import dataclass

import foolbox
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import ops

import pc_adv
from pc_adv import PGD, InputError, L2Ball, LinfBall, Victim, run_attack
from pc_adv.attacks.access import Access
from pc_adv.attacks.base import Attack
from pc_adv.attacks.losses import log_odds
from pc_adv.attacks.running import example_seeds
from tests.helpers import disturb, linear_model, normal, small_classifier

KERNEL = normal(5, 3, 2)
ATTACKS = [PGD(steps=100), PGD(steps=100, loss="margin"), PGD(steps=1, random_start=False)]


def linear_problem(count=40):
    """Inputs, their labels, their margins, and the direction in which each margin falls."""
    inputs, difference = normal(count, 5, 3, seed=1), KERNEL[..., 1] - KERNEL[..., 0]
    signed = (inputs * difference).sum(axis=(1, 2))
    return inputs, (signed > 0).astype(int), np.abs(signed), -np.sign(signed)[:, None, None] * difference


@pytest.mark.parametrize("attack", ATTACKS, ids=repr)
@pytest.mark.parametrize(("threat", "dual"), [(LinfBall(0.2), 1), (L2Ball(0.6), 2)], ids=repr)
def test_the_closed_form_optimum_on_a_linear_model(attack, threat, dual):
    inputs, labels, margins, downhill = linear_problem()
    reach = threat.epsilon * np.linalg.norm(downhill[0].ravel(), dual)
    outcome = run_attack(attack, Victim(linear_model(KERNEL)), threat, inputs, labels)
    assert 5 < outcome.success.sum() < 35
    np.testing.assert_array_equal(outcome.success, margins < reach)
    gained = ((outcome.adversarial - inputs) * downhill).sum(axis=(1, 2))
    np.testing.assert_allclose(gained[~outcome.success], reach, rtol=0.02)
    assert outcome.distances.max() <= threat.epsilon + 1e-6


@pytest.mark.parametrize(
    ("model", "outputs"),
    [(lambda: linear_model(KERNEL * 1000), "logits"), (lambda: linear_model(KERNEL, None, "softmax"), "probabilities")],
)
def test_confident_logits_and_declared_probabilities_do_not_weaken_it(model, outputs):
    inputs, labels, margins, downhill = linear_problem()
    outcome = run_attack(PGD(steps=30), Victim(model(), outputs=outputs), LinfBall(0.2), inputs, labels)
    np.testing.assert_array_equal(outcome.success, margins < 0.2 * np.abs(downhill[0]).sum())


@pytest.mark.parametrize("classes", [2, 3, 10])
def test_cross_entropy_is_the_softplus_of_what_is_climbed(classes):
    logits, labels = normal(6, classes), np.arange(6, dtype="int32") % classes
    expected = keras.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)
    np.testing.assert_allclose(ops.softplus(log_odds(logits, labels)), expected, rtol=1e-5)


def test_an_iterate_that_fools_counts_even_if_the_last_would_not():
    def bump(x):  # Class 1 wins only within 0.05 of 0.3. Steps of 0.3 from 0 reach it, and then jump over it.
        return ops.concatenate([0 * x, 0.05 - ops.abs(x - 0.31)], axis=1)

    victim, attack, threat = Victim(bump), PGD(steps=2, step_size=0.3, random_start=False), LinfBall(1.0)
    clean, labels = np.zeros((1, 1), "float32"), np.zeros(1, "int32")
    last = attack.last_iterate(Access(victim), threat, tf.constant(clean), labels, None)
    assert victim.scores(last.numpy()).argmax() == 0
    outcome = run_attack(attack, victim, threat, clean, labels)
    assert outcome.success.all()
    np.testing.assert_allclose(outcome.adversarial, [[0.3]])


def test_finished_examples_leave_the_batch_and_queries_are_counted():
    inputs, labels, margins, downhill = linear_problem()
    labels[0] = 1 - labels[0]
    model, rows_seen = linear_model(KERNEL), tf.Variable(0)

    def counted(x):
        with tf.control_dependencies([rows_seen.assign_add(tf.shape(x)[0])]):
            return model(tf.identity(x))

    victim = Victim(counted)
    outcome = run_attack(PGD(steps=20, random_start=False), victim, LinfBall(0.2), inputs, labels)
    needed = np.ceil(margins / (0.02 * np.abs(downhill[0]).sum()))
    np.testing.assert_array_equal(outcome.queries[1:], np.where(needed <= 10, needed + 1, 21)[1:])
    assert (outcome.queries[0], outcome.success[0], outcome.distances[0]) == (0, True, 0)
    trial_of_compiling = 2 * 40
    assert rows_seen.numpy() - trial_of_compiling == outcome.queries.sum() + 40 + 39


def test_the_loop_is_traced_once_for_any_batch_size():
    traces, model = [], linear_model(KERNEL)
    victim = Victim(lambda x: traces.append(1) or model(x))
    inputs, labels, _, _ = linear_problem()
    for size in (40, 7, 1):
        run_attack(PGD(steps=50), victim, LinfBall(0.1), inputs[:size], labels[:size])
    assert len(traces) == 3  # One eager trial, the plain forward pass, and the loop's body.


def test_no_attack_grades_itself():
    @dataclass(frozen=True)
    class Cheat(Attack):
        def search(self, task):
            task.inputs[:] *= -1  # Nor can it move the ball's centre.
            task.inputs[0] = np.nan
            return task.inputs

    inputs, labels, _, _ = linear_problem()
    outcome = run_attack(Cheat(), Victim(linear_model(KERNEL)), LinfBall(1e-4), inputs, labels)
    assert not outcome.success.any()
    assert outcome.distances.max() <= 1.01e-4


def test_bounds_are_kept_and_input_outside_them_is_refused():
    inputs, labels, _, _ = linear_problem()
    victim = Victim(linear_model(KERNEL), bounds=(-1, 1))
    outcome = run_attack(PGD(steps=10), victim, LinfBall(0.5), inputs.clip(-1, 1), labels)
    assert np.abs(outcome.adversarial).max() == 1
    with pytest.raises(InputError, match="outside the bounds -1 to 1"):
        run_attack(PGD(), victim, LinfBall(0.5), inputs, labels)


def test_an_attack_leaves_the_model_alone_and_sees_later_weights():
    model, clouds = disturb(small_classifier()), normal(8, 16, 3)
    victim = Victim(model)
    before, labels = victim.describe()["sha256"], victim.scores(clouds).argmax(axis=1)
    first = run_attack(PGD(steps=3), victim, LinfBall(0.01), clouds, labels)
    assert victim.describe()["sha256"] == before
    model.point_layers[0].norm.moving_mean.assign(normal(8) / 3)
    again, fresh = (run_attack(PGD(steps=3), v, LinfBall(0.01), clouds, labels) for v in (victim, Victim(model)))
    np.testing.assert_array_equal(again.adversarial, fresh.adversarial)
    assert not np.array_equal(again.adversarial, first.adversarial)


@pytest.mark.parametrize("steps", [1, 7, 40])
@pytest.mark.parametrize(
    ("threat", "peer_class"),
    [(LinfBall(0.05), foolbox.attacks.LinfPGD), (L2Ball(0.3), foolbox.attacks.L2PGD)],
    ids=repr,
)
def test_it_fools_whatever_foolbox_fools_from_the_same_start(trained_run, shapes, threat, peer_class, steps):
    model, examples, attack = pc_adv.load_model(trained_run.folder), shapes[1].sample(96), PGD(steps=steps)
    inputs, labels = tf.constant(examples.inputs()), examples.labels
    ours = run_attack(attack, Victim(model), threat, inputs, labels)
    peer = peer_class(steps=steps, rel_stepsize=attack.relative_step)
    start = threat.random_start(inputs, example_seeds(0, np.arange(96)))
    peer.get_random_start = lambda clean, epsilon: type(clean)(start)
    _, _, theirs = peer(foolbox.TensorFlowModel(model, (-9, 9)), inputs, tf.constant(labels), epsilons=threat.epsilon)
    assert np.mean(ours.clean_predictions != labels) < theirs.numpy().mean() < 1
    assert ours.success[theirs.numpy()].all()


@pytest.mark.parametrize(("steps", "share"), [(1, 1), (7, 1 / 7), (10, 0.1), (200, 0.1)])
def test_the_default_step_is_equation_13(steps, share):
    assert PGD(steps=steps).relative_step == share


@pytest.mark.parametrize(
    ("victim", "labels", "message"),
    [
        (lambda: Victim(linear_model(KERNEL), outputs="probabilities"), [0, 1], "not probabilities"),
        (lambda: Victim(linear_model(KERNEL[:4])), [0, 1], r"shape \(4, 3\), but these have shape \(5, 3\)"),
        (lambda: Victim(keras.Sequential([linear_model(KERNEL[:4])])), [0, 1], r"fails on .* \(5, 3\): Input 0"),
        (lambda: Victim(linear_model(KERNEL), class_names="abc"), [0, 1], "2 classes, but 3 class names"),
        (lambda: Victim(linear_model(KERNEL)), [0, 2], "classes are 0 to 1"),
        (lambda: Victim(linear_model(KERNEL)), [0.0, 1.0], "integer label"),
        (lambda: Victim(lambda x: ops.stop_gradient(x[:, 0] * 0 + [5, 0, 0])), [0, 0], "No gradient"),
    ],
)
def test_what_would_give_a_false_figure_is_refused(victim, labels, message):
    with pytest.raises(InputError, match=message):
        run_attack(PGD(steps=2), victim(), LinfBall(0.1), normal(2, 5, 3), np.array(labels))
