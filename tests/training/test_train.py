import json

import keras
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import pc_adv
from pc_adv import InputError, get_recipe, train
from pc_adv.attacks.access import Access
from pc_adv.attacks.running import example_seeds
from pc_adv.pooling.registry import POOLINGS
from pc_adv.training.trainer import ClassifierTrainer
from tests.helpers import disturb, few_examples, normal, small_classifier

# A clean coarse epoch, an attacked coarse one, and two at full size.
STAGED = get_recipe(epochs=4, clean_share=0.25, coarse_points=24, coarse_share=0.5, steps=1, learning_rate=0.01)
SHORT = get_recipe(epochs=1, steps=1)


@pytest.fixture
def data(shapes):
    return shapes[0].sample(100), shapes[1].sample(8)


def fresh_model(**kwargs):
    keras.utils.set_random_seed(0)
    return small_classifier(8, points=64, **kwargs)


class Killed(Exception):
    pass


class KillInEpoch(keras.callbacks.Callback):
    def __init__(self, epoch):
        super().__init__()
        self.fatal = epoch

    def on_epoch_begin(self, epoch, logs=None):
        self.epoch = epoch + 1

    def on_train_batch_end(self, batch, logs=None):
        if (self.epoch, batch) == (self.fatal, 1):
            raise Killed


def test_it_learns_and_the_card_is_measured_on_the_stored_weights(trained_run, shapes):
    card, victim = trained_run.card, pc_adv.load_victim(trained_run.folder)
    again = pc_adv.evaluate(victim, shapes[1].sample(64), pc_adv.PGD(steps=200), pc_adv.LinfBall(0.05))
    assert (card["clean_accuracy"], card["pgd_accuracy"]) == (again.clean_accuracy, again.robust_accuracy)
    assert card["model"]["sha256"] == victim.describe()["sha256"]
    assert (card["clean_examples"], card["data"]["validation_examples"]) == (64, 64)
    assert card["clean_accuracy"] > 0.8
    assert json.loads((trained_run.folder / "card.json").read_text()) == {"format_version": 2, **card}
    assert str(trained_run.folder.parent) not in json.dumps(card)


def test_adversarial_training_is_more_robust_than_plain(trained_run, shapes):
    keras.utils.set_random_seed(0)
    model = small_classifier(shapes[0].classes, points=64, widths=(16, 48), head_widths=(32,))
    plain = train(model, *shapes, get_recipe(trained_run.folder, epsilon=0.0), limit=64)
    assert plain.card["clean_accuracy"] > 0.8
    assert plain.card["pgd_accuracy"] < trained_run.card["pgd_accuracy"] - 0.05


def test_tensorboard_has_every_epoch(trained_run):
    for writer, tag in (("train", "epoch_loss"), ("validation", "epoch_robust_accuracy")):
        events = EventAccumulator(str(trained_run.folder / "logs" / writer)).Reload()
        assert [event.step for event in events.Tensors(tag)] == list(range(5))


@pytest.mark.parametrize("pooling", POOLINGS)
def test_a_step_is_an_attack_and_then_one_plain_keras_update(pooling):
    keras.utils.set_random_seed(1)  # Seed 0 leaves two features one rounding step apart, which either sort may swap.
    recipe = get_recipe("paper", steps=2)
    model = disturb(small_classifier(pooling=pooling))
    start, clouds, labels = model.get_weights(), normal(6, 16, 3), np.arange(6, dtype="int32") % 4
    seeds = example_seeds(0, np.arange(6))
    trainer = ClassifierTrainer(pc_adv.Victim(model), recipe, *[few_examples()] * 2)
    trainer.compile(keras.optimizers.SGD(0.1), jit_compile=False)
    trainer.make_train_function()
    trainer.train_function(iter([(clouds, labels, seeds)]))
    ours = model.get_weights()
    assert model.head[0].norm.momentum == 0.9

    model.set_weights(start)
    plain = pc_adv.Victim(model, fast=False)
    adversarial = recipe.attack().last_iterate(
        Access(plain), recipe.threat_for((16, 3)), keras.ops.array(clouds), labels, seeds
    )
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.5
    model.compile(
        keras.optimizers.SGD(0.1), keras.losses.SparseCategoricalCrossentropy(from_logits=True), run_eagerly=True
    )
    model.train_on_batch(adversarial, labels)
    for found, expected in zip(ours, model.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=2e-4)


@pytest.mark.parametrize(
    ("recipe", "pooling", "surrogate"), [("fast", "max", "smooth"), ("fast", "fspool", None), ("paper", "max", None)]
)
def test_the_training_attack_is_smooth_if_recipe_and_pooling_allow(recipe, pooling, surrogate):
    victim = pc_adv.Victim(small_classifier(pooling=pooling))
    assert ClassifierTrainer(victim, get_recipe(recipe), *[few_examples()] * 2).attack.surrogate == surrogate


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(data, tmp_path):
    unbroken = train(fresh_model(), *data, STAGED, out="unbroken")
    with pytest.raises(Killed):
        train(fresh_model(), *data, STAGED, callbacks=[KillInEpoch(3)])
    folder = tmp_path / "runs" / "pointnet-max-fast"
    with pytest.raises(InputError, match="has not finished"):
        pc_adv.load_model(folder)
    with pytest.raises(InputError, match=r"recipe\.epochs was 4 and is now 5"):
        train(fresh_model(), *data, get_recipe(folder, epochs=5), out=folder)
    with pytest.raises(InputError, match=r"data\.examples was 100 and is now 90"):
        train(fresh_model(), data[0].sample(90), data[1], STAGED, out=folder)

    seen = []
    watch = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: seen.append(epoch + 1))
    resumed = train(disturb(fresh_model()), *data, STAGED, callbacks=[watch])
    assert (seen, resumed.folder.resolve()) == ([3, 4], folder)
    assert [row["loss"] for row in resumed.history] == pytest.approx(
        [row["loss"] for row in unbroken.history], abs=1e-5
    )
    for found, expected in zip(
        *(pc_adv.load_model(run.folder).get_weights() for run in (resumed, unbroken)), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=1e-3)
    merits = {row["epoch"]: row["val_accuracy"] + row["val_robust_accuracy"] for row in resumed.history[2:]}
    assert merits[resumed.card["kept_epoch"]] == max(merits.values())


def test_the_best_validation_epoch_is_kept_and_not_the_last(shapes):
    model = fresh_model()

    def ruin(epoch, logs):
        if epoch == 2:
            model.output_layer.bias.assign(np.eye(8)[0] * 1000)

    recipe = get_recipe("plain", epochs=3, coarse_share=0.0, learning_rate=0.01)
    run = train(model, *shapes, recipe, limit=32, callbacks=[keras.callbacks.LambdaCallback(on_epoch_begin=ruin)])
    assert run.history[2]["val_accuracy"] == 1 / 8
    assert run.card["kept_epoch"] < 3
    assert run.card["clean_accuracy"] > 0.3


@pytest.mark.slow
def test_keras_callbacks_work_across_stages(data, tmp_path):
    callbacks = [
        keras.callbacks.CSVLogger("log.csv"),
        keras.callbacks.ModelCheckpoint("best.keras", monitor="val_robust_accuracy", mode="max", save_best_only=True),
        keras.callbacks.EarlyStopping(monitor="val_accuracy", mode="max", min_delta=2, patience=2),
    ]
    run = train(fresh_model(), *data, STAGED, callbacks=callbacks)
    assert len(run.history) == 3 == len((tmp_path / "log.csv").read_text().splitlines()) - 1
    assert isinstance(pc_adv.load_model("best.keras"), pc_adv.PointCloudClassifier)


def test_a_model_without_a_fast_path_trains(shapes):
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((None, 3)),
            layers.Dense(32),
            layers.BatchNormalization(),
            layers.ReLU(),
            layers.GlobalMaxPooling1D(),
            layers.Dropout(0.1),
            layers.Dense(8),
        ]
    )
    run = train(model, *shapes, get_recipe(epochs=3, learning_rate=0.02), limit=32)
    assert run.card["clean_accuracy"] > 0.4
    assert pc_adv.load_victim(run.folder).describe()["sha256"] == run.card["model"]["sha256"]


def test_nothing_is_replaced_without_being_asked(data, tmp_path):
    (tmp_path / "mine" / "logs").mkdir(parents=True)
    with pytest.raises(InputError, match="is not a run"):
        train(fresh_model(), *data, SHORT, out="mine", overwrite=True)
    plain = get_recipe("plain", epochs=1)
    first = train(fresh_model(), *data, plain, attack_limit=1)
    with pytest.raises(InputError, match=r"finished run.*`overwrite`"):
        train(fresh_model(), *data, plain, out=first.folder)
    assert train(fresh_model(), *data, plain, attack_limit=1).folder.name == "pointnet-max-plain-2"
    (first.folder / "notes.txt").write_text("mine")
    second = train(fresh_model(), *data, get_recipe("plain", epochs=2), out=first.folder, overwrite=True)
    assert (len(second.history), (first.folder / "notes.txt").read_text()) == (2, "mine")


def test_what_would_fail_at_the_end_fails_at_the_start(data, tmp_path):
    with pytest.raises(InputError, match="classes are 0 to 3"):
        train(small_classifier(4), *data, SHORT)
    with pytest.raises(InputError, match="only one class"):
        train(fresh_model(), data[0].subset(np.flatnonzero(data[0].labels == 0)), data[1], SHORT)
    assert not (tmp_path / "runs").exists()


def test_divergence_is_reported(data):
    with pytest.raises(InputError, match="diverged in epoch 1"):
        train(fresh_model(), *data, get_recipe("plain", epochs=1, learning_rate=1e30))


def test_a_model_of_a_fixed_size_trains_on_all_its_points(data):
    model = keras.Sequential([keras.Input((64, 3)), keras.layers.Flatten(), keras.layers.Dense(8)])
    recipe = get_recipe("plain", epochs=2, coarse_points=24, coarse_share=0.5)
    assert train(model, *data, recipe, limit=2).card["recipe"]["coarse_share"] == 0
