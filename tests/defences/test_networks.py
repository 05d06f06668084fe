"""PointNet, PointNet++, PU-Net and GvG, and the importers of their originals' weights."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import pc_adv
from pc_adv import InputError, cli
from pc_adv.backend.tf1_checkpoints import Checkpoint, check_shapes
from pc_adv.clouds.training.architecture import choose_architecture
from pc_adv.dupnet import PUNet, import_punet
from pc_adv.dupnet.importers import layer_names
from pc_adv.gvg import GvGPointNet2
from pc_adv.gvg.gather_vectors import gather_loss, mask
from pc_adv.pointnet import PointNet, PointNet2, import_pointnet
from pc_adv.pointnet.importers import variable_names
from pc_adv.pointnet.set_abstraction import SetAbstraction
from pc_adv.pointnet.transform_nets import orthogonality_penalty
from pc_adv.training.cards import trainable_parameters
from tests.defences import plain_numpy
from tests.helpers import disturb, normal, outputs_and_gradients

CLOUDS = normal(2, 48, 3) / 6


def save_tf1(prefix, arrays):
    tensors = [np.float32(values) for values in arrays.values()]
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=list(arrays), shape_and_slices=[""] * len(arrays), tensors=tensors)


def assert_same_with_gradients(plain, quick, inputs, weights=()):
    (expected, gradients), (found, own) = (outputs_and_gradients(path, inputs, weights) for path in (plain, quick))
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    for gradient, other in zip(gradients, own, strict=True):
        assert gradient.any()
        np.testing.assert_allclose(other, gradient, atol=2e-3 * np.abs(gradient).max())


def test_the_originals_parameter_counts():
    models = PointNet(40), PointNet2(40), GvGPointNet2(40), PUNet(2), PUNet(4)
    assert list(map(trainable_parameters, models)) == [3_480_049, 1_475_688, 1_475_688 + 579_203, 615_395, 814_307]


@pytest.mark.parametrize("name", ["pointnet", "gvg", "dupnet"])
def test_a_trained_models_fast_path_has_its_scores_and_gradients(name):
    model, clouds = pc_adv.load_model(name), pc_adv.load_data("shapes", points=200).inputs(slice(2))
    assert_same_with_gradients(model, model.fast_path((200, 3), training=False), clouds)
    path = model.surrogate_paths()["smooth"]((200, 3))
    exact, (gradient,) = outputs_and_gradients(model.fast_path((200, 3), training=False), clouds)
    smooth, (other,) = outputs_and_gradients(lambda points: path(points, tf.zeros(2)), clouds)
    np.testing.assert_allclose(smooth, exact, atol=1e-3)
    assert not np.allclose(other, gradient, atol=0.01 * np.abs(gradient).max())


def test_pointnet2_is_the_originals_three_levels():
    model = disturb(PointNet2(5))
    centres, features = plain_numpy.abstraction(
        CLOUDS[0], CLOUDS[0, :, :0], 512, 0.2, 32, lambda groups: model.layer1.mlp(groups).numpy()
    )
    local = plain_numpy.abstraction(centres, features, 128, 0.4, 64, lambda groups: model.layer2.mlp(groups).numpy())
    expected = model.head(np.max(model.layer3(np.hstack(local)), axis=0, keepdims=True))
    np.testing.assert_allclose(model(CLOUDS[:1]), expected, atol=1e-4)
    np.testing.assert_allclose(model.fast_path((48, 3), training=False)(CLOUDS[:1]), expected, atol=1e-4)


@pytest.mark.parametrize("xla", "01")
def test_a_level_trains_as_its_plain_form_but_for_the_sampled_statistics(monkeypatch, xla):
    monkeypatch.setenv("PC_ADV_XLA", xla)
    monkeypatch.setattr("pc_adv.pointnet.set_abstraction._SAMPLE_STRIDE", 1)
    level, features = disturb(SetAbstraction(0.2, 6, 4, (5, 6, 7))), tf.constant(normal(2, 48, 4))
    paths = partial(level, training=True), level.fast_path(training=True)
    plain, quick = (lambda points, path=path: path(points, features, points[:, :9]) for path in paths)
    assert_same_with_gradients(plain, quick, CLOUDS, [block.dense.kernel for block in level.mlp.blocks])


@pytest.mark.parametrize("widths", [(5, 7), (70, 6, 9, 130)])
def test_a_level_in_an_attack_is_its_plain_form_at_any_widths_and_passes_nan_on(widths):
    level, features = disturb(SetAbstraction(0.3, 6, 4, widths)), tf.Variable(normal(2, 48, 4))
    paths = level, level.fast_path(training=False)
    plain, quick = (lambda points, path=path: path(points, features, points[:, :9]) for path in paths)
    assert_same_with_gradients(plain, quick, CLOUDS, [features])
    features[0, 0, 0].assign(np.nan)
    assert np.isnan(quick(tf.constant(CLOUDS))[:, 0]).all(axis=1).tolist() == [True, False]


def test_in_training_the_upsamplers_quick_pass_has_the_gradients_of_all_its_weights():
    model = pc_adv.load_model("punet")
    assert_same_with_gradients(model, model.quick_pass(training=True), CLOUDS, model.trainable_weights)


def test_the_penalty_is_each_examples_own_and_zero_on_rotations():
    matrices = np.float32([np.eye(2), [[0.6, -0.8], [0.8, 0.6]], 2 * np.eye(2)])
    np.testing.assert_allclose(orthogonality_penalty(matrices), [0, 0, 9], atol=1e-6)


def test_pointnets_loss_adds_the_penalty_that_the_original_gives_a_batch_of_32():
    model, labels = PointNet(3), np.array([0, 2])
    model.feature_transform.head.output_layer.bias.assign(np.eye(64).ravel())  # So the transform is twice the identity.
    logits, loss = model.scores_and_loss(tf.constant(CLOUDS), labels)
    entropy = np.mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
    assert float(loss - entropy) == pytest.approx(0.001 * 32 * 64 * 9 / 2, rel=1e-4)


def test_the_mask_and_the_gather_loss():
    indicated = np.float32([[[0.04, 0.04, -0.04], [0.05, 0.05, 0.05]]])
    assert float(gather_loss(indicated)[0]) == pytest.approx(64 * (0.12 + 0.15))
    soft, (gradient,) = outputs_and_gradients(partial(mask, radius=0.08, soft=True), indicated)
    assert soft.tolist() == mask(indicated, 0.08).numpy().tolist() == [[[1], [0]]]
    assert gradient.all()


@pytest.mark.parametrize(("mask_at", "sees_centres"), [("features", True), ("maximum", False)])
def test_what_gvg_still_sees_of_masked_features(mask_at, sees_centres):
    model = disturb(GvGPointNet2(3, mask_at=mask_at))
    model.gather_vectors.output_layer.bias.assign([9.0, 9, 9])
    before = model(CLOUDS).numpy()
    model.layer2.mlp.blocks[-1].norm.beta.assign(np.ones(256))
    np.testing.assert_array_equal(model(CLOUDS), before)
    assert (np.ptp(before, axis=0).max() > 1e-6) == sees_centres


def test_a_published_network_has_no_other_pooling():
    assert choose_architecture({"backbone": "pointnet", "pooling": "sum"}, "GvG", None) == {"backbone": "gvg"}
    with pytest.raises(InputError, match="pointnet2 always pools by the maximum"):
        choose_architecture({}, "pointnet2", "deepsym")


def test_pointnets_names_are_those_of_a_real_checkpoint(original_weights, run_command):
    index = original_weights / "indexes" / "pointnet.ckpt.index"
    shapes, names = Checkpoint(index).shapes, variable_names(PointNet(40))
    check_shapes(names, shapes, "It differs")
    assert {name for name in shapes if "Adam" not in name and "/" in name} == set(names)
    with pytest.raises(InputError, match=r"\.data file .* is missing"):
        import_pointnet(index)

    random = np.random.default_rng(0)
    arrays = {
        name: random.normal(0, np.prod(shapes[name][:-1]) ** -0.5, shapes[name])
        / (9 if "transform_" in name[12:] else 1)
        for name in names
    }
    arrays |= {name: 1 + np.abs(values) for name, values in arrays.items() if "Squeeze_1" in name}
    save_tf1("theirs/model.ckpt", arrays)
    run_command(cli.main, "import", "PointNet", "theirs", "--out", "ours.keras")
    expected = [plain_numpy.official_pointnet(arrays, cloud) for cloud in CLOUDS]
    np.testing.assert_allclose(pc_adv.load_model("ours.keras")(CLOUDS), expected, atol=1e-3)
    assert (
        "already exists" in run_command(cli.main, "import", "pointnet", "theirs", "--out", "ours.keras", status=2).err
    )


def test_if_defenses_punet_upsamples_in_our_layers(original_weights, modelnet10):
    path, whole = original_weights / "punet" / "pu-in_1024-up_4.npz", pc_adv.load_data(modelnet10).inputs(slice(1))
    model, clouds = import_punet(path, ratio=4), whole[:, :256] + normal(1, 256, 3) / 1000
    expected = plain_numpy.ported_punet(dict(np.load(path)), clouds[0], 4)
    np.testing.assert_allclose(model(clouds)[0], expected, atol=1e-4)
    gaps = np.linalg.norm(model(whole)[0].numpy()[:, None] - whole, axis=-1).min(axis=1)
    assert gaps.mean() < 0.05
    with pytest.raises(InputError, match=r"ratio 5 or more: it has no FC_Modules\.4"):
        import_punet(path, ratio=5)


def test_a_tensorflow_punet_gives_its_first_branches(run_command):
    theirs = disturb(PUNet(3))
    arrays = {f"generator/{scope}/conv2d/bias": layer.bias.numpy() for layer, scope, _ in layer_names(theirs)}
    arrays |= {
        f"generator/{scope}/conv2d/kernel": layer.kernel.numpy()[None, None] for layer, scope, _ in layer_names(theirs)
    }
    # Level 4 is interpolated first in the original, and level 2 last.
    assert [arrays[f"generator/fa_layer{n}/conv_0/conv2d/kernel"].shape[2] for n in (1, 2, 3)] == [512, 256, 128]
    save_tf1("model-120", arrays)
    run_command(cli.main, "import", "punet", "model-120.index", "--out", "ours.keras")
    np.testing.assert_allclose(pc_adv.load_model("ours.keras")(CLOUDS), theirs(CLOUDS)[:, :96], atol=1e-5)
    with pytest.raises(InputError, match="not the official PointNet"):
        import_pointnet("model-120")


@pytest.mark.parametrize(("name", "message"), [("a.PTH", "is a pickle"), ("a.npz", "Cannot read"), ("a", "not exist")])
def test_what_the_importer_refuses(tmp_path, name, message):
    (tmp_path / name).write_text("<html>")
    with pytest.raises(InputError, match=message):
        import_punet(name)
