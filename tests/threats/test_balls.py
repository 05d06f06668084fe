import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import kstest

from pc_adv import InputError, L2Ball, LinfBall
from pc_adv.attacks.running import example_seeds
from tests.helpers import normal

BALLS = pytest.mark.parametrize("ball", [LinfBall, L2Ball])
BATCHES = arrays("float32", (3, 4, 3), elements=st.floats(-4, 4, width=32))


@BALLS
@given(clean=BATCHES, changed=BATCHES, epsilon=st.floats(0, 9))
def test_projection_lands_inside_once_and_leaves_the_inside_alone(ball, clean, changed, epsilon):
    threat = ball(epsilon)
    projected = threat.project(clean, changed).numpy()
    assert (threat.size(clean, projected).numpy() <= epsilon + 1e-5).all()
    np.testing.assert_allclose(threat.project(clean, projected), projected, atol=1e-5)
    inside = threat.size(clean, changed).numpy() <= epsilon
    np.testing.assert_allclose(projected[inside], changed[inside], atol=1e-5)


def test_known_distances_projections_and_directions():
    origin, point = np.zeros((1, 2), "float32"), np.array([[3, -4]], "float32")
    assert (LinfBall(1).size(origin, point), L2Ball(1).size(origin, point)) == (4, 5)
    np.testing.assert_allclose(LinfBall(3.5).project(origin, point), [[3, -3.5]])
    np.testing.assert_allclose(L2Ball(1).project(origin, point), [[0.6, -0.8]])
    np.testing.assert_allclose(LinfBall(1).direction(point), [[1, -1]])
    for scale in (1e-30, 1, 1e30):
        np.testing.assert_allclose(L2Ball(1).direction(point * scale), [[0.6, -0.8]], rtol=1e-6)


@BALLS
def test_zero_and_broken_gradients_give_no_step(ball):
    gradient = np.array([[0, 0], [np.nan, np.inf]], "float32")
    np.testing.assert_array_equal(ball(1).direction(gradient), np.zeros((2, 2)))


@BALLS
def test_random_starts_are_uniform_in_the_ball(ball):
    clean = normal(1000, 2, 3)
    start = ball(0.5).random_start(clean, example_seeds(0, np.arange(1000)))
    # In six dimensions, the share of a ball within radius r is r to the sixth.
    assert kstest((ball(0.5).size(clean, start).numpy() / 0.5) ** 6, "uniform").pvalue > 0.01
    assert np.abs(np.mean(start - clean, axis=0)).max() < 0.04


@BALLS
def test_extra_channels_stay_as_they_are(ball):
    threat, clean, changed = ball(0.5, channels=3), normal(2, 4, 6), normal(2, 4, 6, seed=1)
    start = threat.random_start(clean, example_seeds(0, np.arange(2)))
    for moved in (threat.project(clean, changed), start, clean + threat.direction(changed)):
        np.testing.assert_array_equal(moved[..., 3:], clean[..., 3:])
        assert (moved.numpy()[..., :3] != clean[..., :3]).all()


@pytest.mark.parametrize("epsilon", [-0.1, np.nan, np.inf, "0.05", None])
def test_a_bad_radius_is_refused(epsilon):
    with pytest.raises(InputError, match="epsilon"):
        LinfBall(epsilon)
