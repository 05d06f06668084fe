import keras
import numpy as np
import pytest
import tensorflow as tf

import pc_adv
from pc_adv.results.formats import read_json, write_json
from pc_adv.victims.adapters.layout import DESCRIPTION_FILE
from tests.helpers import linear_model, normal, small_classifier


def test_versions_count_up_and_the_highest_is_loaded(tmp_path):
    (tmp_path / "base" / "9").mkdir(parents=True)
    models = [small_classifier(names) for names in (["a", "b"], ["c", "d"])]
    assert [pc_adv.export(model, "base").name for model in models] == ["10", "11"]
    assert sorted(path.name for path in (tmp_path / "base").iterdir()) == ["10", "11", "9"]
    assert pc_adv.load_victim("base").spec.class_names == ("c", "d")
    assert pc_adv.load_victim("base/10").spec.class_names == ("a", "b")
    with pytest.raises(pc_adv.InputError, match="one version of an export"):
        pc_adv.export(models[0], "base/10")


def test_an_export_is_attacked_like_the_model(trained_run, shapes):
    pc_adv.export(pc_adv.load_model(trained_run.folder), "base")
    original, exported = (
        pc_adv.evaluate(pc_adv.load_victim(model), shapes[1].sample(48), pc_adv.PGD(steps=5), pc_adv.LinfBall(0.1))
        for model in (trained_run.folder, "base")
    )
    assert exported.robust_accuracy < exported.clean_accuracy
    np.testing.assert_array_equal(exported.adversarial_predictions, original.adversarial_predictions)
    assert exported.settings["model"] == original.settings["model"]


def test_declared_probabilities_are_not_softened_twice():
    model, clouds = linear_model(normal(5, 3, 4), None, "softmax"), normal(2, 5, 3)
    folder = pc_adv.export(pc_adv.Victim(model, outputs="probabilities"), "base")
    served = tf.saved_model.load(str(folder)).signatures["serving_default"](points=clouds)
    np.testing.assert_allclose(served["probabilities"], model(clouds), atol=1e-6)
    assert pc_adv.load_victim("base").spec.outputs == "probabilities"


@pytest.mark.parametrize(("classes", "head"), [(4, "softmax"), (1, "sigmoid")])
def test_an_undeclared_head_is_not_exported_as_logits(classes, head):
    model, clouds = linear_model(normal(5, 3, classes), None, head), normal(2, 5, 3)
    served = tf.saved_model.load(str(pc_adv.export(model, "base"))).signatures["serving_default"](points=clouds)
    np.testing.assert_allclose(served["probabilities"][:, -classes:], model(clouds), atol=1e-6)
    np.testing.assert_allclose(np.sum(served["probabilities"], axis=1), 1, atol=1e-6)


def test_an_export_of_gvg_is_not_attacked_as_if_it_were_adaptively():
    folder = pc_adv.export(linear_model(normal(5, 3, 4)), "base")
    path = folder / DESCRIPTION_FILE
    write_json(path, read_json(path) | {"defence": "GvG"})
    victim, job = (
        pc_adv.load_victim("base"),
        (pc_adv.Examples(normal(2, 5, 3), np.arange(2)), pc_adv.PGD(steps=1), pc_adv.LinfBall(0.1)),
    )
    with pytest.raises(pc_adv.InputError, match="`oblivious`"):
        pc_adv.evaluate(victim, *job)
    assert pc_adv.evaluate(victim.oblivious(), *job).settings["model"]["attacker"] == "oblivious"


def test_a_stored_lambda_is_not_run():
    keras.Sequential([keras.Input((4, 3)), keras.layers.Lambda(lambda x: x[:, 0])]).save("lambda.keras")
    with pytest.raises(pc_adv.InputError, match="Lambda"):
        pc_adv.load_model("lambda.keras")
