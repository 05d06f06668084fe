"""What every pooling must do. A pooling that is exported or defined, but not registered, fails the first test."""

import importlib
import pkgutil

import keras
import numpy as np
import pytest

import pc_adv.pooling
from pc_adv.pooling.base import Pooling
from pc_adv.pooling.dense_block import DenseBlock
from pc_adv.pooling.registry import POOLINGS, describe_pooling, make_pooling
from tests.helpers import disturb, normal, outputs_and_gradients, small_pooling

CHANNELS = 6


def test_every_pooling_is_registered_and_exported():
    package = pc_adv.pooling
    modules = [
        importlib.import_module(f"{package.__name__}.{info.name}") for info in pkgutil.iter_modules(package.__path__)
    ]
    classes = {value for module in modules for value in vars(module).values() if isinstance(value, type)}
    layers = {cls for cls in classes if issubclass(cls, keras.Layer) and cls.__module__.startswith(package.__name__)}
    assert (
        layers - {Pooling, DenseBlock} == set(POOLINGS.values()) == {getattr(package, name) for name in package.__all__}
    )
    assert list(POOLINGS) == "max sum median att att-gate pma fspool softpool deepsym box".split()


@pytest.fixture(params=POOLINGS)
def pooling(request):
    layer = small_pooling(request.param)
    layer(normal(2, 16, CHANNELS))
    return disturb(layer)


@pytest.mark.parametrize("points", [16, 37])
@pytest.mark.parametrize("floor", [-np.inf, 1.0], ids=["distinct", "mostly tied, as after a ReLU"])
def test_order_of_points_does_not_matter(pooling, points, floor):
    features = normal(3, points, CHANNELS)
    features[features < floor] = 0
    shuffled = features[:, np.random.default_rng(1).permutation(points)]
    assert np.ptp(pooling(normal(3, points, CHANNELS)), axis=0).max() > 1e-3, "a constant is invariant too"
    np.testing.assert_allclose(pooling(shuffled), pooling(features), atol=1e-5)


@pytest.mark.parametrize(("batch", "points"), [(1, 1), (1, 3), (7, 16), (2, 50)])
def test_any_batch_size_and_point_count(pooling, batch, points):
    pooled = pooling(normal(batch, points, CHANNELS))
    assert tuple(pooled.shape) == pooling.compute_output_shape((batch, points, CHANNELS))
    assert pooled.dtype == "float32"
    assert np.isfinite(pooled).all()


def test_an_example_does_not_depend_on_its_batch(pooling):
    features = normal(5, 16, CHANNELS)
    np.testing.assert_allclose(pooling(features[2:3]), pooling(features)[2:3], atol=1e-5)


def test_gradients_are_finite_for_duplicate_and_zero_points(pooling):
    features = np.stack([np.zeros((16, CHANNELS)), np.tile(normal(2, CHANNELS), (8, 1))]).astype("float32")
    _, gradients = outputs_and_gradients(pooling, features, pooling.trainable_weights)
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert np.abs(gradients[0]).max() > 0


def test_saving_and_loading_with_open_shapes(pooling, tmp_path):
    keras.Sequential([keras.Input((None, CHANNELS)), pooling]).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for points in (16, 9):
        features = normal(3, points, CHANNELS)
        np.testing.assert_allclose(loaded(features), pooling(features), atol=1e-6)


def test_stored_settings_build_it_again(pooling):
    name, options = describe_pooling(pooling)
    assert describe_pooling(make_pooling(name, 999, options)) == (name, options)


def test_wrong_rank_or_width_is_refused(pooling):
    for features in (normal(16, CHANNELS), normal(2, 16, CHANNELS + 1)):
        with pytest.raises(ValueError, match="incompatible"):
            pooling(features)


@pytest.mark.parametrize("name", ["max", "sum", "median", "att", "att-gate", "pma"])
def test_repeating_every_point_changes_nothing(name):
    layer, features = small_pooling(name), normal(2, 16, CHANNELS)
    np.testing.assert_allclose(layer(np.tile(features, (1, 3, 1))), layer(features), atol=1e-5)
