"""Each threat to clouds does what it says, and its attacks find a known answer."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist

from pc_adv import CloudCorruptions, Lidar, Occlusion, Rotation, StrayPoints, Victim, run_attack
from pc_adv.attacks import DropPatches, DroppedPoints, GuidedPGD, GuidedSearch
from pc_adv.clouds.threats.frames import in_unit_ball
from pc_adv.clouds.threats.lidar import BEAMS
from pc_adv.conformance import check_threat
from tests.helpers import normal

SPHERE = normal(1024, 3) / np.linalg.norm(normal(1024, 3), axis=1, keepdims=True)
BOX = in_unit_ball(np.random.default_rng(0).uniform(-1, 1, (1024, 3)) * (1, 0.5, 0.3))[0].astype("float32")


def two_classes(lead):
    return Victim(lambda clouds: tf.stack([0 * lead(clouds), lead(clouds)], axis=1), outputs="logits")


def corrupted(kind, level, seed=0, cloud=BOX):
    return CloudCorruptions().corrupted(cloud, kind, level, np.random.default_rng(seed))


def test_rotation_keeps_the_promises_of_a_threat():
    check_threat(Rotation(30, tilt=5), normal(4, 16, 3))


@pytest.mark.parametrize(("vertical", "turned"), [(None, [0, 1, -1]), ("z", [-1, 1, 0])])
def test_a_quarter_turn_about_the_vertical_takes_normals_along_and_leaves_other_columns(vertical, turned):
    normal_too = np.array([[[1, 1, 0, 0.5**0.5, 0.5**0.5, 0, 7], [-1, -1, 0, 0, 1, 0, 7]]], "float32")
    changed = Rotation(vertical=vertical).apply(normal_too, np.array([[90.0]]))[0, 0]
    np.testing.assert_allclose(changed, [*turned, *np.array(turned) * 0.5**0.5, 7], atol=1e-6)


@pytest.mark.parametrize(("degrees", "fooled"), [(59, False), (61, True)])
def test_the_search_finds_the_one_heading_that_fools(degrees, fooled):
    victim, cloud = two_classes(lambda clouds: 0.5 - clouds[:, 0, 0]), np.array([[[1.0, 0, 0], [-1, 0, 0]]])
    assert run_attack(GuidedSearch(queries=40), victim, Rotation(degrees), cloud, np.array([0])).success == fooled


def test_a_sphere_shows_the_cap_that_faces_the_sensor():
    seen = Occlusion().apply(SPHERE[None], np.array([[0.0, -1, 1]]))[0]
    # From 3 radii away along X, the horizon is at a third of the radius.
    assert seen.shape == SPHERE.shape
    assert seen[:, 0].min() > 0.15
    assert set(map(tuple, SPHERE[SPHERE[:, 0] > 0.4])) <= set(map(tuple, seen)) <= set(map(tuple, SPHERE))
    half = Occlusion(0.5).apply(SPHERE[None], 0.5 * np.array([[0.0, -1, 1]]))[0]
    assert -0.5 < half[:, 0].min() < -0.25


def test_lidar_points_slide_along_their_rays_and_lost_beams_leave_a_band_empty():
    threat, clean, centre = Lidar(0.05, lost=4), tf.constant(BOX[None]), BOX.mean(axis=0)
    np.testing.assert_allclose(threat.apply(clean, threat.start(clean)), BOX[None], atol=1e-6)
    slides = np.concatenate([np.zeros(1 + BEAMS), np.full(1024, 0.05)]).astype("float32")
    rays = BOX - centre - (3, 0.5, 0)
    expected = BOX + 0.05 * rays / np.linalg.norm(rays, axis=1, keepdims=True)
    np.testing.assert_allclose(threat.apply(clean, slides[None])[0], expected, atol=1e-5)
    scores = np.zeros_like(slides)
    scores[1 + 10 : 1 + 20] = np.linspace(0.05, 0.01, 10)
    heights = rays[:, 1] / np.linalg.norm(rays, axis=1)
    beams = np.minimum(BEAMS * (heights - heights.min()) / np.ptp(heights), BEAMS - 1).astype(int)
    is_kept = KDTree(threat.apply(clean, scores[None])[0]).query(BOX)[0] < 1e-6
    np.testing.assert_array_equal(is_kept, (beams < 10) | (beams > 13))


@pytest.mark.parametrize("attack", [GuidedPGD(steps=20, guesses=4, restarts=1), GuidedSearch(queries=200)], ids=str)
@pytest.mark.parametrize("replacing", [False, True])
def test_stray_points_reach_the_edge_of_the_ball_and_no_further(attack, replacing):
    victim, clouds = (
        two_classes(lambda clouds: tf.reduce_max(clouds[..., 2], 1) - 1.8),
        BOX[None, :64] * [[[1.0]], [[2.5]]],
    )
    outcome = run_attack(attack, victim, StrayPoints(3, replacing=replacing), clouds, np.array([0, 0]))
    assert outcome.success.tolist() == [False, True]
    assert outcome.adversarial.shape[1] == 64 + 3 * (not replacing)
    np.testing.assert_allclose(outcome.adversarial[:, :61], clouds[:, :61], atol=1e-6)
    _, centre, radius = in_unit_ball(clouds[0])
    assert np.linalg.norm(outcome.adversarial[0] - centre, axis=1).max() <= radius + 1e-5


@pytest.mark.parametrize(("count", "fooled"), [(4, False), (5, True)])
def test_patches_are_dropped_where_lone_points_change_nothing(count, fooled):
    cloud = np.concatenate([0.1 * normal(40, 3), 0.01 * normal(5, 3) + np.array([1, 0, 0])])[None]
    victim = two_classes(lambda clouds: 0.5 - tf.reduce_max(clouds[..., 0], 1))
    outcome = run_attack(DropPatches(queries=60), victim, DroppedPoints(count), cloud, np.array([0]))
    assert (outcome.success, outcome.distances) == (fooled, count)


@pytest.mark.parametrize(
    ("kind", "counts"),
    [
        ("drop-global", [768, 640, 512, 384, 256]),
        ("drop-local", [924, 824, 724, 624, 524]),
        ("add-global", [1034, 1044, 1054, 1064, 1074]),
        ("add-local", [1124, 1224, 1324, 1424, 1524]),
    ],
)
def test_corruptions_have_the_published_counts(kind, counts):
    clouds = [corrupted(kind, level) for level in range(1, 6)]
    assert [len(np.unique(cloud, axis=0)) for cloud in clouds] == counts
    assert np.sum(KDTree(BOX).query(clouds[4])[0] == 0) == min(counts[4], 1024)
    assert np.linalg.norm(clouds[4], axis=1).max() <= 1 + 1e-5
    assert CloudCorruptions(resampled=True).corrupted(BOX, kind, 5, np.random.default_rng(0)).shape == BOX.shape


@pytest.mark.parametrize(("level", "most", "sigma", "degrees"), [(1, 1.6, 0.01, 6), (5, 2.0, 0.05, 30)])
def test_corruptions_have_the_published_sizes(level, most, sigma, degrees):
    assert np.std(corrupted("jitter", level) - BOX) == pytest.approx(sigma, rel=0.05)
    scaled = np.stack([corrupted("scale", level, seed) for seed in range(300)])
    np.testing.assert_allclose(np.linalg.norm(scaled, axis=2).max(axis=1), 1, atol=1e-5)
    factors = scaled.std(axis=1) / BOX.std(axis=0)
    assert 0.85 * most**2 < (factors.max(axis=1) / factors.min(axis=1)).max() <= most**2
    turned = [corrupted("rotate", level, seed) for seed in range(100)]
    np.testing.assert_allclose(pdist(turned[0][:50]), pdist(BOX[:50]), atol=1e-5)
    # The bottom left entry of Rz Ry Rx is minus the sine of the angle about Y.
    about_y = np.degrees(np.arcsin([np.linalg.lstsq(BOX, own)[0][2, 0] for own in turned]))
    assert 0.9 * degrees < np.abs(about_y).max() <= degrees


def test_added_and_dropped_points_are_spread_or_clustered_as_published():
    uniform = np.concatenate([corrupted("add-global", 5, seed)[1024:] for seed in range(40)])
    assert np.mean(np.linalg.norm(uniform, axis=1) ** 3) == pytest.approx(0.5, abs=0.03)
    one_spot = np.concatenate([np.zeros((1022, 3)), [[1, 0, 0], [-1, 0, 0]]]).astype("float32")
    deviations = [np.median(np.abs(corrupted("add-local", 5, seed, one_spot)[1024:])) / 0.6745 for seed in range(20)]
    assert 0.07 < min(deviations) < 0.1 < sorted(deviations)[-2] < 0.135
    local, spread = (KDTree(corrupted(kind, 1)).query(BOX)[0].max() for kind in ("drop-local", "drop-global"))
    assert len(corrupted("drop-local", 1)) > len(corrupted("drop-global", 1))
    assert local > spread
