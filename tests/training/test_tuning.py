import json
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import layers

import capsnet_gtsrb
import capsnet_gtsrb.cli
import pc_adv
from pc_adv import Examples, InputError, Victim, cli
from pc_adv.results.checkpoints import read_card
from pc_adv.training.heads import with_head_for
from tests.helpers import disturb, normal, small_classifier
from tests.signs.helpers import noise, write_class_folders


class Subclassed(keras.Model):
    def __init__(self, num_classes=4, width=4, **kwargs):
        super().__init__(**kwargs)
        self.hidden, self.last = layers.Dense(width, "tanh"), layers.Dense(num_classes)

    def call(self, clouds):
        return self.last(keras.ops.max(self.hidden(clouds), axis=1))


def functional(columns=3, activation=None):
    clouds = keras.Input((16, columns))
    pooled = layers.GlobalMaxPooling1D()(layers.BatchNormalization()(layers.Conv1D(4, 1)(clouds)))
    return keras.Model(clouds, keras.Sequential([layers.Dense(4, "tanh"), layers.Dense(4, activation)])(pooled))


MODELS = {
    "ours": lambda: small_classifier(list("abcd"), widths=(4, 4)),
    "functional": functional,
    "subclassed": Subclassed,
    "capsules": lambda: capsnet_gtsrb.CapsuleNet(list("abcd"), filters=4, capsule_types=1, routing=1),
}


@pytest.mark.parametrize("names", ["DxB", "dxby"])
@pytest.mark.parametrize("kind", MODELS)
def test_a_new_head_keeps_the_scores_of_the_classes_that_stay(kind, names):
    inputs = noise(3, 32, 32, 3) / np.float32(255) if kind == "capsules" else normal(3, 16, 3)
    model = MODELS[kind]()
    model(inputs)
    old = Victim(disturb(model), class_names="abcd")
    new = with_head_for(old, Examples(inputs, np.arange(3), class_names=list(names)), seed=1)
    assert (new.spec.class_names, new.spec.outputs) == (tuple(names), old.spec.outputs)
    np.testing.assert_allclose(new.scores(inputs)[:, [0, 2]], old.scores(inputs)[:, [3, 1]], atol=1e-5)
    assert not np.isclose(new.scores(inputs)[0, 1], old.scores(inputs)[0]).any()


def test_the_same_classes_in_another_order_keep_the_head():
    victim = Victim(MODELS["ours"]())
    assert (
        with_head_for(victim, Examples(normal(2, 16, 3), np.arange(2), class_names=list("DCBA"))).model is victim.model
    )


def test_a_head_that_cannot_be_found_is_refused():
    model = keras.Sequential([keras.Input((16, 3)), layers.GlobalMaxPooling1D()])
    with pytest.raises(InputError, match="Replace its last layer by one with 2 outputs"):
        with_head_for(Victim(model), Examples(normal(2, 16, 3), np.arange(2)))


def test_hardening_someone_elses_model_with_normals_and_a_softmax(run_command, shapes):
    few = shapes[0].sample(80)
    clouds = np.concatenate([few.inputs()[:, :16], normal(80, 16, 3)], axis=-1)
    np.savez("theirs.npz", data=clouds, label=few.labels, classes=few.class_names)
    functional(6, "softmax").save("theirs.keras")
    before = Path("theirs.keras").read_bytes()
    flags = ["train", "--data", "theirs.npz", "--epochs", 1, "--limit", 4, "--json"]
    start = ["--from", "theirs.keras", "--outputs", "probabilities"]
    summary = json.loads(run_command(cli.main, *flags, *start, "--out", "run").out)
    card, victim = read_card("run"), pc_adv.load_victim("run")
    assert (card["recipe"]["name"], summary["settings"]["threat"]["channels"]) == ("tune", 3)
    assert card["model"]["from"] == pc_adv.load_victim("theirs.keras").describe()["sha256"]
    assert (victim.spec.outputs, victim.spec.class_names) == ("probabilities", few.class_names)
    assert Path("theirs.keras").read_bytes() == before
    assert "Name that model with --from" in run_command(cli.main, *flags, "--recipe", "run", status=2).err


@pytest.mark.slow
def test_hardening_a_grey_image_model_with_its_own_size_and_range(run_command, tmp_path):
    steps = [keras.Input((8, 8, 1)), layers.Rescaling(1 / 255), layers.Flatten(), layers.Dense(3)]
    keras.Sequential(steps).save("theirs.keras")
    flags = ["--data", write_class_folders(tmp_path / "data", 60), "--from", "theirs.keras", "--bounds", 0, 255]
    flags += ["--learning-rate", 0.05, "--batch-size", 8, "--out", "run", "--json"]
    summary = json.loads(run_command(capsnet_gtsrb.cli.main, "train", *flags).out)
    assert (summary["clean_accuracy"], summary["settings"]["threat"]["epsilon"]) == (1, 8)
    assert summary["robust_accuracy"] >= 0.75
    audited = run_command(
        capsnet_gtsrb.cli.main, "audit", "run", "--data", "data", "--quick", "--limit", 6, "--out", "out"
    )
    assert "L-infinity radius 8" in audited.out
    assert "8 of 255 levels" in Path("out/report.html").read_text()
    flags += ["--recipe", "robust", "--epochs", 1, "--steps", 1, "--limit", 2, "--overwrite"]
    assert json.loads(run_command(capsnet_gtsrb.cli.main, "train", *flags).out)["settings"]["threat"]["epsilon"] == 8
