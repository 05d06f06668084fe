import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf

import capsnet_gtsrb
import pc_adv
from capsnet_gtsrb import CapsuleNet, ContrastNet, LeNet, VGGNet, import_ameen
from capsnet_gtsrb.data.augmentation import restaged
from capsnet_gtsrb.data.images import to_inputs
from capsnet_gtsrb.layers.equalisation import LocalEqualisation
from capsnet_gtsrb.layers.exposure import Exposure
from capsnet_gtsrb.models.ameen import match_variables
from capsnet_gtsrb.training.run import MODELS
from pc_adv.backend.tf1_checkpoints import Checkpoint
from pc_adv.training.cards import trainable_parameters
from tests.helpers import outputs_and_gradients, process
from tests.signs.helpers import noise


def test_parameter_counts_are_those_of_the_original_code():
    capsnet = CapsuleNet()
    assert trainable_parameters(capsnet) == 36_942_399
    assert trainable_parameters(capsnet) - trainable_parameters(capsnet.decoder) == 36_926_720
    assert (trainable_parameters(LeNet()), trainable_parameters(VGGNet())) == (64_511, 570_763)


@pytest.mark.parametrize("radius", [30, 3])
def test_equalisation_equals_its_definition_exactly(radius):
    images = np.stack([noise(32, 32, 3), noise(32, 32, 3, seed=1) // 40, np.full((32, 32, 3), 255, np.uint8)])
    rows, columns = np.indices((32, 32))
    expected = np.empty((3, 32, 32))
    for number, row, column in np.ndindex(expected.shape):
        grey = (images[number].astype(int) @ [9798, 19235, 3735] + 16384) >> 15
        window = grey[(rows - row) ** 2 + (columns - column) ** 2 <= radius**2]
        expected[number, row, column] = 255 * np.sum(window <= grey[row, column]) // len(window)
    found = LocalEqualisation(radius)(to_inputs(images) + 0.4 / 255)
    np.testing.assert_array_equal(found[..., 0], expected.astype("float32") / np.float32(255))


@pytest.mark.parametrize("kind", MODELS)
def test_a_model_is_saved_exported_and_differentiated_through_its_preprocessing(kind):
    model = MODELS[kind](list("abc"), **({"filters": 4, "capsule_types": 1} if kind == "capsnet" else {}))
    images = to_inputs(np.concatenate([noise(6, 32, 32, 3), np.zeros((1, 32, 32, 3), np.uint8)]))
    scores, (gradient,) = outputs_and_gradients(model, images)
    assert np.isfinite(gradient).all()
    assert np.abs(gradient[0]).max() > 0

    model.save("model.keras")
    for source in ("model.keras", capsnet_gtsrb.export(model, "base")):
        victim = capsnet_gtsrb.load_victim(source)
        assert (victim.spec.outputs, victim.spec.bounds, victim.spec.class_names) == (
            model.output_kind,
            (0, 1),
            tuple("abc"),
        )
        np.testing.assert_allclose(victim.scores(images), scores, atol=1e-4)
        np.testing.assert_allclose(victim.scores(images[2:3]), scores[2:3], atol=1e-4)
    served = tf.saved_model.load("base/1").signatures["serving_default"](image=tf.constant(images))
    np.testing.assert_allclose(served["probabilities"], keras.ops.softmax(scores), atol=1e-4)


def test_a_contrast_is_a_step_in_the_difference_of_two_nearby_values():
    model, images = ContrastNet(3, pairs=500), to_inputs(noise(4, 32, 32, 3) // 4)
    places, thresholds = model.contrasts.get_weights()
    first, second = images.reshape(4, -1)[:, places.astype(int)].transpose(1, 0, 2)
    np.testing.assert_allclose(model.contrasts(images), (2 * (first - second) / thresholds - 2).clip(0, 1), atol=1e-5)
    rows, columns, colours = np.diff(np.unravel_index(places.astype(int), (32, 32, 3)), axis=1)[:, 0]
    assert np.hypot(rows, columns).max() < 7.5
    assert not np.any(rows[colours != 0] | columns[colours != 0])


def test_the_smooth_pass_of_contrasts_keeps_the_scores_and_has_a_gradient_on_a_blank_image():
    model, blank = ContrastNet(3, pairs=500), np.full((2, 32, 32, 3), 0.5, "float32")
    smooth = model.surrogate_paths()["smooth"](blank.shape[1:])
    scores, (gradient,) = outputs_and_gradients(model, blank)
    assert not np.any(gradient)
    with tf.GradientTape() as tape:
        tape.watch(images := tf.constant(blank))
        found = smooth(images, tf.constant([0.0, 0.5]))
    np.testing.assert_array_equal(found, scores)
    assert np.count_nonzero(tape.gradient(found, images)[0]) > 500


def test_the_other_command_names_the_right_one():
    LeNet().save("lenet.keras")
    finished = process("-m", "pc_adv", "predict", "lenet.keras", "chair.off")
    assert (finished.returncode, finished.stderr) == (2, "Error: lenet.keras is a LeNet. Open it with capsnet-gtsrb.\n")


def test_ameens_lenet_scores_its_known_accuracy_through_our_layers(original_weights, gtsrb_test):
    victim = pc_adv.Victim(import_ameen(original_weights / "lenet"))
    assert len(gtsrb_test) == 12_630
    assert pc_adv.evaluate(victim, gtsrb_test, batch_size=256).clean_accuracy == pytest.approx(0.917, abs=0.002)


def test_ameens_vggnet_is_found_behind_the_lenet_in_its_index(original_weights):
    index = original_weights / "indexes/VGGNet.index"
    model, names = match_variables(Checkpoint(index))
    assert (type(model), names[0], names[-1]) == (VGGNet, "Variable_10", "Variable_27")
    with pytest.raises(pc_adv.InputError, match=r"\.data file .* is missing"):
        import_ameen(index)
    with pytest.raises(pc_adv.InputError, match="does not have the variables"):
        import_ameen(original_weights / "indexes/pointnet.ckpt")


def test_a_checkpoint_in_ameens_naming_gives_back_its_model(tmp_path):
    model, images = VGGNet(), to_inputs(noise(2, 32, 32, 3))
    weights = LeNet().get_weights() + model.get_weights()
    names = ["Variable", *(f"Variable_{number}" for number in range(1, len(weights)))]
    tf.raw_ops.SaveV2(prefix="v/VGGNet", tensor_names=names, shape_and_slices=[""] * len(names), tensors=weights)
    np.testing.assert_array_equal(import_ameen("v/VGGNet.data-00000-of-00001")(images), model(images))

    shutil.copytree("v", "cut")
    for name, message in (("VGGNet.data-00000-of-00001", "cut off"), ("VGGNet.index", "Cannot read")):
        (tmp_path / "cut" / name).write_bytes((tmp_path / "v" / name).read_bytes()[:300])
        with pytest.raises(pc_adv.InputError, match=message):
            import_ameen("cut")


def test_a_white_sticker_leaves_a_dark_sign_its_contrast_and_has_a_gradient():
    dark = to_inputs(noise(1, 32, 32, 3) // 8)
    np.testing.assert_allclose(Exposure()(dark + 0.3), Exposure()(dark), atol=1e-4)
    covered = dark.copy()
    covered[:, 12:20, 12:20] = 1
    corrected, (gradient,) = outputs_and_gradients(Exposure(), covered)
    assert np.std(corrected[:, :12]) > 0.9 * np.std(Exposure()(dark)[:, :12]) > 0.3
    assert np.all(gradient)


def test_restaging_keeps_the_sign_and_swaps_its_surroundings():
    images = np.zeros((16, 32, 32, 3), "float32")
    images[::2, ..., 0] = images[1::2, ..., 2] = 0.5
    staged = restaged(images, np.random.default_rng(0))
    middles, corners = (staged[:, place, place].argmax(axis=-1) for place in (16, 0))
    assert list(middles) == [0, 2] * 8 != list(corners)
