"""The compiled dense layer against NumPy, at widths on either side of its panels."""

import numpy as np
import pytest
import tensorflow as tf

from pc_adv.backend.frozen import FrozenDense
from tests.helpers import normal, outputs_and_gradients

SIZES = [(1, 1, 1), (7, 3, 64), (300, 64, 65), (257, 130, 200)]


def layer_and_inputs(points, width, units):
    kernel, bias = normal(width, units, seed=1), normal(units, seed=2)
    return FrozenDense(kernel, bias), kernel, bias, np.maximum(normal(2, points, width), 0)


def assert_same(ours, stock, inputs):
    (values, (gradient,)), (expected, (expected_gradient,)) = (outputs_and_gradients(f, inputs) for f in (ours, stock))
    np.testing.assert_allclose(values, expected, atol=1e-4)
    np.testing.assert_allclose(gradient, expected_gradient, atol=1e-4)


@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("rectified", [False, True])
def test_it_is_a_dense_layer(sizes, has_zeros, rectified):
    layer, kernel, bias, inputs = layer_and_inputs(*sizes)
    finish = tf.nn.relu if rectified else tf.identity
    assert_same(
        lambda x: layer(x, rectified=rectified, has_zeros=has_zeros), lambda x: finish(x @ kernel + bias), inputs
    )


@pytest.mark.parametrize("sizes", SIZES)
def test_its_highest_product_is_the_maximum(sizes):
    layer, kernel, _, inputs = layer_and_inputs(*sizes)
    assert_same(
        layer.highest_product,
        lambda x: tf.reduce_max(x @ kernel, axis=1),
        inputs + (sizes[1] < 4) * normal(*inputs.shape),
    )


def test_tied_points_share_the_smooth_gradient_and_the_first_takes_the_exact_one():
    layer, inputs = FrozenDense(np.float32([[2]]), np.float32([0])), np.ones((1, 4, 1), "float32")
    exact = outputs_and_gradients(layer.highest_product, inputs)[1][0].ravel()
    smooth = outputs_and_gradients(lambda x: layer.highest_product(x, tf.constant(0.03)), inputs)[1][0].ravel()
    assert exact[0] != 0
    assert not exact[1:].any()
    np.testing.assert_allclose(smooth, exact[0] / 4, rtol=1e-5)


@pytest.mark.parametrize("temperature", [None, 0.03])
def test_nan_reaches_the_outputs_of_its_own_example(temperature):
    layer, _, _, inputs = layer_and_inputs(9, 5, 70)
    inputs[1, 4, 2] = np.nan
    assert np.isnan(layer(inputs, rectified=True)).any(axis=2).nonzero() == ([1], [4])
    maxima = layer.highest_product(tf.constant(inputs), temperature and tf.constant(temperature))
    assert np.isnan(maxima).sum(axis=1).tolist() == [0, 70]
