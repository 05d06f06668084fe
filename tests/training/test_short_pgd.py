import keras
import numpy as np

from pc_adv import PGD, LinfBall, Victim, get_recipe
from pc_adv.attacks.access import Access
from pc_adv.attacks.losses import log_odds
from pc_adv.attacks.pgd import ShortPGD
from pc_adv.attacks.running import example_seeds
from pc_adv.training.trainer import ClassifierTrainer
from tests.helpers import disturb, few_examples, linear_model, normal, small_classifier


def change_by(attack, victim, clouds):
    labels, seeds = np.zeros(len(clouds), "int32"), example_seeds(0, np.arange(len(clouds)))
    arrays = map(keras.ops.convert_to_tensor, (clouds, labels, seeds))
    return keras.ops.convert_to_numpy(attack.last_iterate(Access(victim), LinfBall(0.1), *arrays)) - clouds


def test_it_starts_from_the_clean_input_and_its_steps_shrink():
    kernel = normal(8, 3, 2)
    attack = get_recipe("sprint", step_size=0.2).attack()
    change = change_by(attack, Victim(linear_model(kernel)), normal(1, 8, 3, seed=1))
    distance = 0.1 * 0.2 * (1 + 0.75 + 0.25)
    np.testing.assert_allclose(change[0], distance * np.sign(kernel[..., 1] - kernel[..., 0]), atol=1e-6)


def test_its_smooth_pass_spreads_the_gradient_over_more_points_than_the_usual_one():
    victim, zeros = Victim(disturb(small_classifier(points=200))), keras.ops.zeros(4, "int32")
    arrays = keras.ops.convert_to_tensor(normal(4, 200, 3)), zeros, zeros - 1, keras.ops.ones(4) / 2

    def points_reached(kind):
        lengths = np.linalg.norm(
            kind(surrogate="smooth")._gradient_function(Access(victim), log_odds, (200, 3))(*arrays)[1], axis=-1
        )
        return np.sum(lengths > 1e-3 * lengths.max(axis=1, keepdims=True))

    assert points_reached(ShortPGD) > points_reached(PGD)


def test_the_sprint_recipe_trains_with_it_through_the_smooth_pass():
    trainer = ClassifierTrainer(Victim(small_classifier()), get_recipe("sprint"), *[few_examples()] * 2)
    assert trainer.attack == ShortPGD(steps=3, step_size=1.25, surrogate="smooth")
