"""Box pooling: its compiled loops against the stock operations, and its proofs against brute force."""

import itertools
import json
from dataclasses import dataclass

import keras
import numpy as np
import pytest
import tensorflow as tf

import pc_adv
from pc_adv import BoxNet, InputError, LinfBall, StrayPoints, Victim, cli
from pc_adv.attacks import DroppedPoints
from pc_adv.certification.proofs import proven, proven_margins
from pc_adv.certification.spreads import spreads
from pc_adv.pooling import BoxPooling, box_distances
from pc_adv.training.objectives import TrainingStep, WorstFeatures
from tests.certification.test_bounds import inside, margins_at
from tests.helpers import normal, outputs_and_gradients

CLOUDS = 0.4 * normal(12, 9, 3)


def box_net(ranks, **options):
    model = BoxNet(3, boxes=24, ranks=ranks, prototypes=2, points=9, **options)
    model.pooling.log_softness.assign(np.full(24, -1.0))
    model.output_layer.kernel.assign(normal(*model.output_layer.kernel.shape))
    return model


def test_known_distances():
    faces, points = (
        np.array([[[0, 0, 0], [1, 2, 4]]] * 4, "float32"),
        np.array([[[0.5, 1, 2], [3, 3, 2], [0, -1, 2]]], "f"),
    )
    for distances in (box_distances.in_stock_operations, box_distances.quickly):
        np.testing.assert_array_equal(distances(points, faces, tf.constant([1, 2, 3, 9]), 9), [[-0.5, 1, 2, 2]])


@pytest.mark.parametrize("points", [1, 7, 300, 700])
@pytest.mark.parametrize("step", [0.25, 1e-9], ids=["many ties", "distinct"])
def test_the_compiled_loop_gives_the_same_bits(points, step):
    clouds, faces = step * np.round(normal(20, points, 3) / step), np.sort(normal(260, 2, 3), axis=1)
    ranks = tf.constant(np.resize([1, 2, 5, 33, 299, 400], 260), "int32")
    expected = box_distances.in_stock_operations(clouds, faces, ranks, 400)
    np.testing.assert_array_equal(box_distances.quickly(clouds, faces, ranks, 400), expected)


@pytest.mark.parametrize(
    ("symmetry", "image"), [("mirror", CLOUDS * np.float32([-1, 1, 1])), ("turns", CLOUDS[..., ::-1] * [-1, 1, 1])]
)
def test_a_symmetry_makes_the_answer_the_same_for_a_clouds_image_and_can_be_proven(symmetry, image):
    model, plain = (box_net((1, 3), symmetry=own, head_widths=(5,)) for own in (symmetry, "none"))
    plain.set_weights(model.get_weights())
    np.testing.assert_allclose(model(image), model(CLOUDS), atol=1e-5)
    assert np.abs(plain(image) - plain(CLOUDS)).max() > 0.01
    np.testing.assert_array_equal(model.global_features(CLOUDS)[:, :24], plain.global_features(CLOUDS))
    model.save("model.keras")
    victim = pc_adv.load_victim("model.keras")
    labels = victim.predictions(CLOUDS)
    found, truth = (
        proven_margins(victim, LinfBall(1e-3), CLOUDS, labels),
        margins_at(victim, inside(CLOUDS, 1e-3), labels),
    )
    assert np.all((found <= truth) & (found > truth - 0.1))


def test_the_fast_path_has_the_same_scores_and_gradients_and_passes_nan_on():
    model = box_net((1, 3), symmetry="turns", head_widths=(5,))
    (plain, expected), (fast, found) = (
        outputs_and_gradients(own, CLOUDS, model.trainable_weights) for own in (model, model.exact_path)
    )
    np.testing.assert_array_equal(fast, plain)
    for own, reference in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, reference, atol=1e-5)
    assert np.isnan(model.pooling.pooled_quickly(CLOUDS[:1] * np.float32([1, np.nan, 1]))).all()


def test_the_smooth_pass_shares_each_boxs_gradient_among_nearby_points():
    faces, cloud = (
        np.array([[[-9, -9, -9], [0, 9, 9]]], "float32"),
        np.array([[[1, 0, 0], [1.15, 5, 0], [2, 0, 0]]], "f"),
    )
    with tf.GradientTape() as tape:
        tape.watch(points := tf.constant(cloud))
        found = box_distances.quickly(points, faces, tf.constant([1]), 1, tf.constant([0.1]))
    np.testing.assert_allclose(tape.gradient(found, points)[0], [[0.8, 0, 0], [0.2, 0, 0], [0, 0, 0]], atol=1e-5)


def test_spreads_and_their_gradients_are_those_of_the_formula():
    rows, own, radii = tf.Variable(normal(5, 40)), np.array([0, 3, 3]), np.abs(normal(3, 40, seed=1))

    def formula(radii):
        return tf.reduce_sum(tf.abs(rows - tf.gather(rows, own)[:, None]) * radii[:, None], -1)

    found = outputs_and_gradients(lambda radii: spreads(tf.identity(rows), own, radii), radii, [rows])
    for first, second in zip(
        *map(keras.tree.flatten, (found, outputs_and_gradients(formula, radii, [rows]))), strict=True
    ):
        np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-5)


def test_moved_points_never_go_below_the_proven_margin_and_an_export_has_it_too():
    victim = Victim(box_net((1, 3)))
    labels = victim.predictions(CLOUDS)
    for radius in (1e-4, 0.03):
        truth, found = (
            margins_at(victim, inside(CLOUDS, radius), labels),
            proven_margins(victim, LinfBall(radius), CLOUDS, labels),
        )
        assert np.all((found <= truth) & (found > truth - 1e-3 - 40 * radius))
    export = pc_adv.load_victim(pc_adv.export(victim, "export"))
    np.testing.assert_array_equal(export.predictions(CLOUDS), labels)
    exported = proven_margins(export, LinfBall(0.03), CLOUDS, labels)
    assert np.all((found - 1e-3 < exported) & (exported <= margins_at(export, inside(CLOUDS, 0.03, 40), labels)))


@pytest.mark.parametrize("of_points", [None, 9])
def test_every_way_of_dropping_two_points_stays_above_the_proven_margin(of_points):
    victim = Victim(box_net((1, 5), of_points=of_points))
    labels = victim.predictions(CLOUDS)
    kept = [np.stack([CLOUDS[:, own] for own in itertools.combinations(range(9), count)]) for count in (7, 8, 9)]
    truth = np.min([margins_at(victim, own, labels) for own in kept], axis=0)
    found = proven_margins(victim, DroppedPoints(2), CLOUDS, labels)
    assert np.all((found <= truth) & (found > truth - 4))


@pytest.mark.parametrize(
    ("ranks", "of_points"),
    [((1, 2), None), ((3, 6), None), ((5, 9), 12)],
    ids=["ranks that two points capture", "deeper ranks", "ranks that rise with the count"],
)
def test_added_points_anywhere_stay_above_the_proven_margin(ranks, of_points):
    victim = Victim(box_net(ranks, of_points=of_points))
    labels, faces = victim.predictions(CLOUDS), victim.model.pooling.faces.numpy()
    spots = np.concatenate([faces.mean(axis=1), normal(60, 3), 100 * normal(4, 3)])
    pairs = np.concatenate([np.stack([spots, spots], 1), np.stack([spots, spots[::-1]], 1)])
    grown = np.concatenate([np.tile(CLOUDS, (len(pairs), 1, 1, 1)), np.repeat(pairs[:, None], 12, axis=1)], axis=2)
    truth = np.min([margins_at(victim, grown[:, :, :count], labels) for count in (9, 10, 11)], axis=0)
    found = proven_margins(victim, StrayPoints(2), CLOUDS, labels)
    assert np.all((found <= truth) & np.isfinite(found))


def test_ranks_for_a_number_of_points_fall_with_fewer_and_never_rise():
    scaled = box_net((2, 6), of_points=6)
    for points, ranks in ((9, (2, 6)), (6, (2, 6)), (4, (2, 4)), (3, (1, 3))):
        (plain := box_net(ranks)).set_weights(scaled.get_weights())
        for path in (scaled, scaled.exact_path):
            np.testing.assert_array_equal(path(CLOUDS[:, :points]), plain(CLOUDS[:, :points]))


def test_worst_features_cost_more_than_any_move_of_the_points_under_a_linear_head():
    model = BoxNet(2, boxes=24, ranks=(1, 3), prototypes=1, points=9)
    model.output_layer.kernel.assign(normal(24, 1, 2))
    victim, labels = Victim(model), np.arange(12, dtype="int32") % 2
    step = TrainingStep(victim, model, CLOUDS, CLOUDS, labels, LinfBall(0.02), 1.0)
    loss = WorstFeatures(clean_weight=0.0, give_up=0.0).loss(step)
    exact = np.logaddexp(0, -proven_margins(victim, LinfBall(0.02), CLOUDS, labels))
    np.testing.assert_allclose(loss, exact, atol=5e-3)
    assert np.all(loss > np.logaddexp(0, -margins_at(victim, inside(CLOUDS, 0.02), labels)))
    np.testing.assert_allclose(step.scores, model(CLOUDS), atol=1e-5)
    step.threat = StrayPoints(2)
    with pytest.raises(InputError, match="an L-infinity ball"):
        WorstFeatures().loss(step)


def test_further_steps_on_the_features_find_a_higher_loss_behind_a_hidden_layer():
    model = box_net((1,), head_widths=(32,))
    model.head[0].kernel.assign(3 * normal(24, 32))
    labels = (victim := Victim(model)).predictions(CLOUDS).astype("int32")
    step = TrainingStep(victim, model, CLOUDS, CLOUDS, labels, LinfBall(0.3), 1.0)
    one, four = (np.mean(WorstFeatures(clean_weight=0.0, give_up=0.0, steps=own).loss(step)) for own in (1, 4))
    assert four > 1.02 * one


def test_certify_attacks_boxes_through_their_smooth_pass():
    victim = Victim(box_net((1,)))
    found = pc_adv.certify(victim, pc_adv.Examples(CLOUDS, victim.predictions(CLOUDS)), LinfBall(0.1))
    assert found.settings["attack"]["surrogate"] == "smooth"


def test_a_count_is_proven_only_where_nothing_else_can_see_it():
    @dataclass(frozen=True)
    class AlsoMoved(DroppedPoints): ...

    def network(points, step):
        inputs = keras.Input((points, 3))
        pooled = BoxPooling(4)(inputs)
        return keras.Model(inputs, keras.layers.Dense(3)(keras.layers.Lambda(step, (4,))([inputs, pooled])))

    labels = np.zeros(12, int)
    proven(Victim(network(None, lambda pair: pair[1])), DroppedPoints(1), CLOUDS, labels)
    cases = [
        (
            network(None, lambda pair: pair[1] * tf.cast(tf.shape(pair[0])[1], "float32")),
            DroppedPoints(1),
            "alone sees",
        ),
        (network(9, lambda pair: pair[1]), DroppedPoints(1), "fixed number"),
        (box_net((8,)), DroppedPoints(2), "needs 10 points"),
        (box_net((1,)), AlsoMoved(1), "Only a norm ball"),
    ]
    for model, threat, message in cases:
        with pytest.raises(InputError, match=message):
            proven(Victim(model), threat, CLOUDS, labels)


@pytest.mark.slow
def test_the_command_trains_boxes_against_added_and_dropped_points(run_command, shapes):
    np.savez("shapes.npz", data=shapes[0].inputs(), label=shapes[0].labels)
    flags = ["--data", "shapes.npz", "--threat", "add:2", "--threat", "drop:2", "--limit", 32, "--json"]
    sizes = [
        "--pooling-options",
        '{"boxes": 64, "ranks": [4, 8]}',
        "--epochs",
        6,
        "--batch-size",
        32,
        "--attack-limit",
        1,
    ]
    run_command(cli.main, "train", "--recipe", "certified", *flags, *sizes, "--learning-rate", 0.03, "--out", "run")
    found = json.loads(run_command(cli.main, "certify", "run", *flags).out)
    shares = [row["certified_accuracy"] for row in found["threats"]]
    assert 0.4 < found["certified_accuracy"] <= min(shares) <= found["clean_accuracy"]
    recipe = pc_adv.get_recipe("run")
    assert recipe.threats_for((64, 3)) == [StrayPoints(2), DroppedPoints(2)]
