"""Each pooling against the paper's equation, written out in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.special import expit, softmax

from pc_adv import InputError
from pc_adv.pooling import DeepSymPooling, MaxPooling, MedianPooling, SumPooling, selection
from pc_adv.pooling.ranks import resample_ranks
from pc_adv.pooling.registry import make_pooling
from tests.helpers import disturb, normal, outputs_and_gradients, small_pooling


def built(name, features, /, **options):
    layer = small_pooling(name, **options)
    layer(features)
    return disturb(layer)


def dense(layer, values):
    return values @ layer.kernel.numpy() + layer.bias.numpy()


def normalised(norm, values):
    gamma, beta, mean, variance = norm.get_weights()
    return (values - mean) / np.sqrt(variance + 1e-3) * gamma + beta


def ranked(cloud, ranks):
    columns = -np.sort(-cloud, axis=0).T
    return np.array([np.interp(np.linspace(0, 1, ranks), np.linspace(0, 1, len(cloud)), row) for row in columns])


@pytest.mark.parametrize("points", [7, 8])
@pytest.mark.parametrize(("cls", "reference"), [(MaxPooling, np.max), (SumPooling, np.sum), (MedianPooling, np.median)])
def test_fixed_poolings(cls, reference, points):
    features = normal(3, points, 5)
    np.testing.assert_allclose(cls()(features), reference(features, axis=1), atol=1e-5)


def test_a_sized_sum_is_the_sum_at_its_size_and_keeps_that_scale():
    features = normal(2, 8, 5)
    for cloud in (features, np.tile(features, (1, 3, 1))):
        np.testing.assert_allclose(SumPooling(points=8)(cloud), features.sum(axis=1), atol=1e-5)


@pytest.mark.parametrize("name", ["att", "att-gate"])
def test_attention(name):
    features = normal(1, 9, 5)
    layer, cloud = built(name, features), features[0]
    hidden = np.tanh(dense(layer.hidden, cloud)) * (expit(dense(layer.gate, cloud)) if name == "att-gate" else 1)
    np.testing.assert_allclose(layer(features)[0], softmax(dense(layer.score, hidden)[:, 0]) @ cloud, atol=1e-5)


def test_pma():
    features = normal(1, 9, 5)
    layer, cloud = built("pma", features), features[0]
    query, keys, values = dense(layer.query, layer.seed.numpy()[0]), dense(layer.key, cloud), dense(layer.value, cloud)
    heads = [softmax(keys[:, head] @ query[head] / np.sqrt(8)) @ values[:, head] for head in (slice(4), slice(4, 8))]
    hidden = query + np.concatenate(heads)
    np.testing.assert_allclose(layer(features)[0], hidden + dense(layer.residual, hidden).clip(0), atol=1e-5)


@pytest.mark.parametrize("points", [5, 16, 41])
def test_fspool(points):
    features = normal(1, points, 5)
    layer = built("fspool", features)
    np.testing.assert_allclose(layer(features)[0], (ranked(features[0], 16) * layer.kernel.numpy()).sum(1), atol=1e-5)


def test_softpool():
    features = normal(1, 9, 4)
    layer, cloud = built("softpool", features), features[0]
    mapped = [cloud[np.argsort(-cloud[:, j])[:5]].ravel() @ layer.kernel.numpy()[j] for j in range(4)]
    expected = normalised(layer.norm, np.concatenate(mapped) + layer.bias.numpy()).clip(0)
    np.testing.assert_allclose(layer(features)[0], expected, atol=1e-5)


@pytest.mark.parametrize("points", [5, 16, 41])
@pytest.mark.parametrize("options", [{}, {"remap": True, "features": 3, "widths": (), "output_relu": False}])
def test_deepsym(points, options):
    features = normal(1, points, 5)
    layer = built("deepsym", features, **options)
    hidden = ranked(features[0] @ layer.remap_kernel.numpy() if options else features[0], 16)
    for block in layer.blocks:
        hidden = normalised(block.norm, dense(block.dense, hidden))
        hidden = hidden if options else hidden.clip(0)
    assert hidden.shape == (5, 3 if options else 1)
    assert np.ptp(hidden) > 0
    np.testing.assert_allclose(layer(features)[0], hidden.ravel(), atol=1e-5)


def test_deepsym_can_be_max_pooling():
    features = normal(2, 16, 5)
    layer = DeepSymPooling(points=16, widths=(), output_relu=False)
    layer(features)
    layer.blocks[0].dense.kernel.assign(np.eye(16, 1) * np.sqrt(1 + 1e-3))
    np.testing.assert_allclose(layer(features), features.max(axis=1), atol=1e-5)


def test_interpolation_survives_counts_whose_product_overflows_int32():
    line = np.linspace(1, 0, 3_000_000, dtype="float32")[None]
    np.testing.assert_allclose(resample_ranks(line, 1024)[0], np.linspace(1, 0, 1024), atol=1e-6)


@given(arrays("float32", array_shapes(min_dims=3, max_dims=3, max_side=9), elements=st.floats(-1e6, 1e6, width=32)))
def test_the_packed_sort_and_middle_are_right_to_their_stated_bits(values):
    by_channel = values.swapaxes(1, 2)
    tolerance = 2**-20 * np.abs(by_channel).max(axis=-1, keepdims=True) + 1e-20
    assert (np.abs(selection.sort_descending(tf.constant(values)) + np.sort(-by_channel)) <= tolerance).all()
    picked, indices = (part.numpy() for part in selection.middle(tf.constant(values)))
    np.testing.assert_array_equal(picked, np.take_along_axis(by_channel, indices, -1))
    assert (np.abs(picked.mean(-1, keepdims=True) - np.median(by_channel, -1, keepdims=True)) <= tolerance).all()


@pytest.mark.parametrize("points", [17, 33, 100, 513, 1024, 2049, 16_384, 20_000])
def test_the_packed_sort_has_the_gradient_of_top_k_with_ties(points):
    values = normal(2, points, 70 if points < 600 else 5).round(2)
    ours = outputs_and_gradients(selection.sort_descending, values)
    stock = outputs_and_gradients(lambda x: tf.math.top_k(tf.transpose(x, (0, 2, 1)), points).values, values)
    np.testing.assert_allclose(ours[0], stock[0], atol=1e-5 * max(1, points / 2048))
    np.testing.assert_array_equal(ours[1][0], stock[1][0])


@pytest.mark.parametrize("spoiler", [np.nan, np.inf, -np.inf])
def test_a_value_that_is_not_finite_spoils_its_own_channel_of_the_sort_alone(spoiler):
    values = normal(1, 20, 3)
    values[0, 7, 1] = spoiler
    ranked, (gradient,) = outputs_and_gradients(selection.sort_descending, values)
    assert np.isnan(ranked[0]).all(axis=1).tolist() == [False, True, False]
    assert np.isfinite(ranked[0, ::2]).all()
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mean", {}, "must be one of max, sum"),
        ("pma", {"units": 10}, "multiple of heads"),
        ("deepsym", {"widths": [8, 0]}, "at least 1"),
        ("deepsym", {"depth": 3}, "depth"),
        ("pathlib:Path", {}, "not a subclass"),
        ("no_such_module:Pool", {}, "Cannot import no_such_module"),
    ],
)
def test_bad_settings_are_named(name, options, message):
    with pytest.raises(InputError, match=message):
        make_pooling(name, 16, options)
