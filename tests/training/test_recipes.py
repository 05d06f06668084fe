from pathlib import Path

import keras
import numpy as np
import pytest

import capsnet_gtsrb
from capsnet_gtsrb.data.classes import GTSRB_CLASSES, WIDE_SIGNS
from pc_adv import Examples, InputError, LinfBall, Victim, get_recipe
from pc_adv.results.checkpoints import shipped_folders
from pc_adv.results.formats import write_json
from pc_adv.training.objectives import OBJECTIVES, Lenient, TrainingStep
from tests.helpers import linear_model, normal


def test_the_paper_recipe_is_pointnets_schedule_with_pgd_7():
    recipe = get_recipe("paper")
    assert (recipe.epochs, recipe.batch_size, recipe.epsilon, recipe.rotate) == (250, 32, 0.05, True)
    assert (recipe.attack().steps, recipe.attack().relative_step, recipe.is_attacked(0)) == (7, 1 / 7, True)
    assert recipe.epoch_shape(0, (1024, 3)) == (1024, 3)
    optimizer = recipe.optimizer(steps_per_epoch=300)
    assert (optimizer.epsilon, optimizer.weight_decay) == (1e-8, None)
    for step, rate, momentum in [(0, 1e-3, 0.5), (6249, 1e-3, 0.5), (6250, 7e-4, 0.75), (10**6, 1e-5, 0.99)]:
        optimizer.iterations.assign(step)
        assert (float(optimizer.learning_rate), float(recipe.norm_momentum(step))) == pytest.approx((rate, momentum))


@pytest.mark.parametrize(
    ("name", "steps", "share"), [("paper", 1, 1), ("paper", 20, 0.1), ("fast", 1, 1.5), ("fast", 50, 0.1)]
)
def test_changing_the_steps_keeps_the_ball_within_reach(name, steps, share):
    assert get_recipe(name, steps=steps).attack().relative_step == pytest.approx(share)


def test_the_cosine_schedule_warms_up_and_ends_at_zero():
    recipe = get_recipe(epochs=10, learning_rate=0.01, update="adam")
    optimizer = recipe.optimizer(steps_per_epoch=20)
    for step, rate in [(0, 0), (5, 0.005), (10, 0.01), (105, 0.005), (200, 0)]:
        optimizer.iterations.assign(step)
        assert float(optimizer.learning_rate) == pytest.approx(rate, abs=1e-7)


def kernel_after_a_step(gradient, **changes):
    """Of the identity, at a learning rate of 0.01."""
    kernel = keras.Variable(np.eye(4, dtype="float32"), name="kernel")
    get_recipe(schedule="constant", learning_rate=0.01, **changes).optimizer(1).apply([gradient], [kernel])
    return kernel.numpy()


@pytest.mark.parametrize("update", ["adam", "muon"])
def test_weight_decay_means_the_same_to_both_optimisers(update):
    kernel = kernel_after_a_step(keras.ops.zeros((4, 4)), update=update, weight_decay=0.5)
    np.testing.assert_allclose(kernel, 0.995 * np.eye(4), atol=1e-6)


def test_muon_moves_weak_and_strong_directions_alike():
    gradient = keras.ops.array(np.diag([1, 1, 0.05, 0.05]), "float32")
    moved = np.eye(4) - kernel_after_a_step(gradient, weight_decay=0.0)
    np.testing.assert_allclose(moved, 15 * 0.01 * np.eye(4), rtol=0.35, atol=1e-6)


def test_a_run_that_names_no_optimiser_is_repeated_with_adam_and_the_exact_gradient():
    recipe = get_recipe(shipped_folders()["pointnet-max-at"] / "card.json")
    assert (recipe.name, recipe.update, recipe.smooth, recipe.weight_decay) == ("fast", "adam", False, 0.05)


@pytest.mark.parametrize("epochs", [1, 2, 30])
def test_however_short_a_run_it_ends_attacked_and_at_full_size(epochs):
    recipe = get_recipe(epochs=epochs)
    assert recipe.is_attacked(epochs - 1)
    assert recipe.epoch_shape(epochs - 1, (1024, 3)) == (1024, 3)
    assert not get_recipe("plain", epochs=epochs).is_attacked(epochs - 1)


def test_coarse_epochs_see_fresh_subsets_of_the_real_points():
    clouds, random, recipe = normal(2, 400, 3), np.random.default_rng(0), get_recipe(coarse_points=100)
    first, second = (recipe.augment(clouds, 0, 0, random) for _ in range(2))
    assert len({*map(tuple, first[1])} & {*map(tuple, clouds[1])}) == first.shape[1] == 100
    assert not np.array_equal(first, second)


def test_rotation_is_about_the_vertical_and_jitter_is_clipped():
    clouds, random = np.tile(normal(1, 50, 3), (400, 1, 1)), np.random.default_rng(0)
    turned = get_recipe("paper", jitter=0.0).augment(clouds, 0, 0, random)
    np.testing.assert_array_equal(turned[..., 1], clouds[..., 1])
    np.testing.assert_allclose(turned[0] @ turned[0].T, clouds[0] @ clouds[0].T, atol=1e-4)
    assert np.abs(turned[..., [0, 2]].mean(axis=0)).max() < 0.35  # All angles, so they cancel.
    noise = get_recipe("paper", rotate=False).augment(clouds, 0, 0, random) - clouds
    assert noise.std() == pytest.approx(0.01, rel=0.02)
    assert np.abs(noise).max() <= 0.05


@pytest.mark.parametrize(
    ("source", "changes", "message"),
    [
        ("quick", {}, "one of fast, paper, plain"),
        ("fast", {"epochs": 0}, "epochs"),
        ("fast", {"epsilon": float("nan")}, "epsilon"),
        ("fast", {"norm": "1"}, "`norm` must be 'inf' or '2'"),
        ("fast", {"update": "sgd"}, "`update` must be 'adam' or 'muon'"),
        ("fast", {"smooth": "no"}, "`smooth` must be a valid boolean"),
        ("fast", {"sprint": 1}, "`sprint` must be a valid boolean"),
        ("fast", {"epoch": 3}, "'epoch'"),
    ],
)
def test_bad_settings_are_named(source, changes, message):
    with pytest.raises(InputError, match=message):
        get_recipe(source, **changes)


def test_a_recipes_lengths_follow_the_size_of_the_clouds(shapes):
    paper, few = get_recipe("paper"), shapes[0].sample(8)
    assert paper.sized_for(few) == paper
    in_millimetres = paper.sized_for(Examples(few.inputs() * 500, few.labels))
    assert (in_millimetres.epsilon, in_millimetres.jitter) == (25, 5)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_stored_recipe_keeps_its_objective(name):
    recipe = get_recipe(objective=name)
    write_json(Path("settings.json"), {"recipe": recipe.describe()})
    assert get_recipe("settings.json") == recipe


def test_the_lenient_loss_levels_off_under_attack_and_not_on_clean_examples():
    model, labels = linear_model(np.array([[1.0, 0.0]])), np.zeros(5, "int32")
    (victim := Victim(model)).scores(clean := np.float32([[-50], [9], [9], [9], [0]]))
    step = TrainingStep(victim, model, clean, np.float32([[0], [50], [-50], [0], [0]]), labels, LinfBall(1), 1.0)
    attacked = np.array([2 - 2**0.5, 0, 2, 2 - 2**0.5, 2 - 2**0.5])
    expected = 0.2 * (50 + np.log(2)) / 2 + 0.8 * attacked
    np.testing.assert_allclose(Lenient(give_up=0.5, clean_weight=0.2).loss(step), expected, rtol=1e-5)
    np.testing.assert_array_equal(step.scores[:, 0], step.adversarial[:, 0])


def test_stickers_go_on_wide_signs_if_the_data_has_any():
    recipe, images, positions = capsnet_gtsrb.get_recipe("compact", "robust"), normal(43, 2, 2, 3), np.arange(40)
    for names in (GTSRB_CLASSES, None):
        drawn = recipe.drawn_for_step(
            positions, Examples(images, np.arange(43), class_names=names), np.random.default_rng(0)
        )
        np.testing.assert_array_equal(drawn[::2], positions[::2])
        assert {GTSRB_CLASSES[own] for own in drawn[1::2]} <= set(WIDE_SIGNS) if names else all(drawn == positions)
