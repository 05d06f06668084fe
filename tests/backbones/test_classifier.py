import json
import zipfile

import keras
import numpy as np
import pytest

import pc_adv
from pc_adv.backbones.point_layers import DeepSetsLayer, DSSLayer
from pc_adv.backend.keras_files import save_compact
from pc_adv.training.cards import trainable_parameters
from tests.helpers import disturb, normal, small_classifier

TABLE_5 = {
    "max": 815_336,
    "sum": 815_336,
    "median": 815_336,
    "att": 1_340_649,
    "att-gate": 1_865_962 - 513,
    "pma": 652_136,
    "fspool": 1_863_912,
    "softpool": 355_328,
    "deepsym": 1_411_563,
}


@pytest.mark.parametrize(("pooling", "count"), TABLE_5.items())
def test_pointnet_has_the_parameters_of_table_5(pooling, count):
    assert trainable_parameters(pc_adv.PointCloudClassifier(40, pooling=pooling)) == count


@pytest.mark.parametrize(("backbone", "pooling", "count"), [("deepsets", "max", 144_424), ("dss", "sum", 243_112)])
def test_the_other_backbones_have_the_layers_of_table_6(backbone, pooling, count):
    assert trainable_parameters(pc_adv.PointCloudClassifier(40, backbone=backbone, pooling=pooling)) == count


def test_deepsym_drops_the_last_activation_unless_it_remaps():
    assert small_classifier(pooling="max").point_layers[-1].activation == "relu"
    assert small_classifier(pooling="deepsym").point_layers[-1].activation is None
    remapping = pc_adv.PointCloudClassifier(40, pooling=pc_adv.pooling.DeepSymPooling(remap=True))
    assert remapping.point_layers[-1].activation == "relu"
    assert trainable_parameters(remapping) == TABLE_5["deepsym"] + 1024**2


def test_deepsets_and_dss_layers_follow_figure_11():
    points = normal(2, 9, 3)
    largest = points.max(axis=1, keepdims=True)
    deepsets, dss = DeepSetsLayer(5, "elu"), DSSLayer(5)
    deepsets(points), dss(points)
    disturb(deepsets), disturb(dss)
    expected = keras.ops.elu(deepsets.norm(deepsets.dense(points - largest)))
    np.testing.assert_allclose(deepsets(points), expected, atol=1e-5)
    expected = keras.ops.relu(dss.norm(dss.dense(points) + dss.cloud_dense(largest)))
    np.testing.assert_allclose(dss(points), expected, atol=1e-5)


def test_a_compact_file_rounds_kernels_only(tmp_path):
    model = disturb(small_classifier(["a", "b"], pooling="deepsym", backbone="dss"))
    model.output_layer.kernel.assign(model.output_layer.kernel * 1e6)  # Too large for 16 bits.
    save_compact(model, tmp_path / "model.keras")
    loaded = pc_adv.load_model(tmp_path / "model.keras")
    assert (loaded.class_names, loaded.points, loaded.architecture()) == (("a", "b"), 16, model.architecture())
    for original, stored in zip(model.get_weights(), loaded.get_weights(), strict=True):
        is_rounded = original.ndim == 2 and np.abs(original).max() < 1e3
        np.testing.assert_array_equal(stored, original.astype("float16") if is_rounded else original)


def test_a_compact_file_keeps_what_is_not_trained_exactly(tmp_path):
    table = keras.layers.Dense(2, trainable=False)
    model = keras.Sequential([keras.Input((1,)), table])
    table.kernel.assign([[2049.0, 0.1]])  # 16 bits hold neither.
    save_compact(model, tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras").get_weights()[0], table.kernel)


def test_a_stored_model_cannot_name_code_to_import(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("open('ran', 'w').close()")
    monkeypatch.syspath_prepend(tmp_path)
    small_classifier().save("good.keras")
    with zipfile.ZipFile("good.keras") as good, zipfile.ZipFile("bad.keras", "w") as bad:
        config = json.loads(good.read("config.json"))
        config["config"]["pooling"] = "planted:Pooling"
        for name in good.namelist():
            bad.writestr(name, json.dumps(config) if name == "config.json" else good.read(name))
    with pytest.raises(pc_adv.InputError):
        pc_adv.load_model("bad.keras")
    assert not (tmp_path / "ran").exists()


def test_a_layer_that_does_not_pool_is_refused():
    with pytest.raises(pc_adv.InputError, match=r"Dense maps \(1, 16, 12\) to \(1, 16, 3\)"):
        small_classifier(pooling=keras.layers.Dense(3))
