"""Sampling, grouping, interpolation and outlier removal, against plain NumPy."""

import numpy as np
import pytest
import tensorflow as tf

from pc_adv.clouds.training.patches import training_pairs
from pc_adv.dupnet.losses import chamfer_distance, repulsion
from pc_adv.dupnet.outlier_removal import inlier_mask, remove_outliers
from pc_adv.pointnet import neighbours
from pc_adv.pointnet.neighbours import ball_query, farthest_point_sample, nearest
from pc_adv.pointnet.set_abstraction import propagate
from tests.defences import plain_numpy
from tests.helpers import normal, outputs_and_gradients

# On a coarse grid every distance is exact, many tie, and many points are duplicates.
GRID = np.random.default_rng(0).integers(-2, 2, (3, 40, 3)).astype("float32") / 4
CLOUDS = np.concatenate([GRID, normal(1, 40, 3) / 3, np.tile(normal(1, 5, 3), (1, 8, 1))])


@pytest.fixture(params=["export", "attack", "gpu"])
def fast(request, monkeypatch):
    """Each of the three ways in which a search runs."""
    monkeypatch.setenv("PC_ADV_XLA", str(int(request.param == "gpu")))
    return request.param == "attack"


def test_farthest_point_sampling(fast):
    picks = farthest_point_sample(tf.constant(CLOUDS), 45, fast=fast).numpy()
    np.testing.assert_array_equal(picks, [plain_numpy.farthest_points(cloud, 45) for cloud in CLOUDS])
    assert not picks[-1, 5:].any()


def test_a_sample_of_a_sample_is_its_start():
    for cloud in CLOUDS:
        sample = cloud[plain_numpy.farthest_points(cloud, 40)]
        np.testing.assert_array_equal(sample[plain_numpy.farthest_points(sample, 20)], sample[:20])


@pytest.mark.parametrize(("radius", "count"), [(0.25, 4), (0.5, 8)])
def test_a_ball_takes_the_first_points_strictly_inside(fast, radius, count):
    found = ball_query(tf.constant(CLOUDS), tf.constant(CLOUDS[:, 10:30]), radius, count, fast=fast)
    np.testing.assert_array_equal(found, [plain_numpy.balls(cloud, cloud[10:30], radius, count) for cloud in CLOUDS])


@pytest.mark.parametrize("points", [40, None], ids=["fixed", "open"])
def test_a_search_in_blocks_finds_the_same(fast, monkeypatch, points):
    def search(clouds):
        return ball_query(clouds, clouds[:, 10:30], 0.5, 8, fast=fast), *nearest(clouds, clouds, 3, fast=fast)

    whole = search(tf.constant(CLOUDS))
    monkeypatch.setattr(neighbours, "_PAIRS_A_BLOCK", 7 * 40)
    graph = tf.function(search, autograph=False).get_concrete_function(tf.TensorSpec((None, points, 3)))
    assert any("While" in operation.type for operation in graph.graph.get_operations())
    for found, expected in zip(graph(tf.constant(CLOUDS)), whole, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_propagation(fast):
    features = normal(5, 12, 4)
    expected = [plain_numpy.interpolated(cloud, cloud[:12], own) for cloud, own in zip(CLOUDS, features, strict=True)]
    found = propagate(tf.constant(CLOUDS), tf.constant(CLOUDS[:, :12]), tf.constant(features), fast=fast)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_outlier_removal(fast):
    expected = [plain_numpy.without_outliers(cloud, 2, 1.1) for cloud in CLOUDS[:4]]
    np.testing.assert_array_equal(remove_outliers(tf.constant(CLOUDS[:4]), 2, 1.1, fast=fast), expected)
    assert (np.array(expected) != CLOUDS[:4]).any(axis=(1, 2)).all()


@pytest.mark.parametrize("cloud", [CLOUDS[-1], CLOUDS[0, :2], CLOUDS[0, :1]], ids=["duplicates", "two", "one"])
def test_a_cloud_of_equal_distances_is_kept_whole(cloud):
    np.testing.assert_array_equal(remove_outliers(tf.constant(cloud[None]), 2, 1.1)[0], cloud)


def test_the_gradient_reaches_exactly_the_kept_points():
    _, (gradient,) = outputs_and_gradients(lambda clouds: remove_outliers(clouds, 2, 1.1), CLOUDS)
    np.testing.assert_array_equal(gradient.any(axis=-1), inlier_mask(tf.constant(CLOUDS), 2, 1.1))


def test_chamfer_counts_both_directions():
    pair, single = tf.constant([[[0.0, 0, 0], [2, 0, 0]]]), tf.constant([[[0.0, 0, 1]]])
    assert chamfer_distance(pair, single)[0] == ((1 + 5) / 2 + 1) / 2


def test_repulsion_is_highest_for_duplicates_and_has_a_gradient_there():
    simplex = np.float32([[[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 1]]])
    crowded, (gradient,) = outputs_and_gradients(repulsion, 0 * simplex)
    assert crowded[0] == pytest.approx(0.07, abs=1e-5)
    assert np.isfinite(gradient).all()
    gaps = 0.02 * np.sqrt([1] * 3 + [2] * 6 + [3])
    assert float(repulsion(tf.constant(0.02 * simplex))[0]) == pytest.approx(
        np.mean(0.07 - gaps * np.exp(-(gaps**2) / 9e-4))
    )


def test_an_input_is_distinct_points_of_its_patch_or_noisy_ones():
    inputs, patches = training_pairs(normal(12, 100, 3), 40, 4, np.random.default_rng(0))
    gaps = np.abs(inputs[:, :, None] - patches[:, None]).max(axis=-1)
    is_exact = gaps.min(axis=2).max(axis=1) == 0
    assert (inputs.shape, patches.shape) == ((12, 10, 3), (12, 40, 3))
    assert 0 < is_exact.sum() < 12
    assert gaps.min(axis=2).max() <= 0.075
    assert all(len(set(row)) == 10 for row in gaps[is_exact].argmin(axis=2))
