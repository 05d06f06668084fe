import keras
import numpy as np
import pytest

from pc_adv.backend import keras_files
from pc_adv.training import optimizers
from tests.helpers import linear_model, normal


def test_fusing_the_update_does_not_change_it(monkeypatch):
    monkeypatch.setattr(optimizers, "_LARGE_VARIABLE", 1)
    results = []
    for optimizer in (optimizers.FusedAdam(0.1, 0.5), keras.optimizers.Adam(0.1, epsilon=1e-8, weight_decay=0.5)):
        kernel = keras.Variable(normal(3, 4), name="kernel")
        for seed in (1, 2):
            optimizer.apply([keras.ops.array(normal(3, 4, seed=seed))], [kernel])
        results.append(kernel.numpy())
    np.testing.assert_allclose(*results, atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 3, 4, 8), (8, 36)])
def test_orthogonalising_keeps_the_directions_and_evens_their_sizes(shape):
    kernel = normal(*shape) * np.geomspace(1, 0.05, shape[-1], dtype="float32")
    left, _, right = np.linalg.svd(kernel.reshape(-1, shape[-1]), full_matrices=False)
    core = left.T @ np.reshape(optimizers.orthogonalised(kernel), (-1, shape[-1])) @ right.T / 6
    np.testing.assert_allclose(core, np.eye(8), atol=0.33)
    np.testing.assert_allclose(core - np.diag(np.diag(core)), 0, atol=1e-3)


def test_muons_step_is_a_share_of_each_arrays_own_size():
    shapes = [("kernel", 100, (30, 20)), ("kernel", 0.1, (30, 20)), ("transforms", 5, (30, 20)), ("bias", 0, (20,))]
    variables = [keras.Variable(scale * normal(*shape), name=name) for name, scale, shape in shapes]
    before = [variable.numpy() for variable in variables]
    optimizers.RelativeMuon(0.01, 0).apply(
        [keras.ops.array(normal(*one.shape, seed=1)) for one in variables], variables
    )
    steps = [np.sqrt(np.mean((variable.numpy() - old) ** 2)) for variable, old in zip(variables, before, strict=True)]
    assert steps == pytest.approx([1, 1e-3, 0.05, 1e-3], rel=0.2)


def test_a_huge_kernel_is_stored_in_under_a_byte_a_value(monkeypatch, tmp_path):
    monkeypatch.setattr(keras_files, "_HUGE_KERNEL", 1000)
    kernel = normal(1000, 500) / 100
    keras_files.save_compact(linear_model(kernel), tmp_path / "model.keras")
    assert (tmp_path / "model.keras").stat().st_size < kernel.size
    assert np.std(keras.saving.load_model("model.keras").get_weights()[0] - kernel) < 0.052 * kernel.std()
