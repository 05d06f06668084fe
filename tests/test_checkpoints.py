import json

import numpy as np
import pytest

import capsnet_gtsrb
import pc_adv
from pc_adv.results.checkpoints import read_card, shipped_cards, shipped_folders
from tests.helpers import SCRIPTS, process


@pytest.fixture(scope="module")
def pointnet():
    return pc_adv.load_victim("pointnet-max-at")


@pytest.mark.parametrize("name", shipped_folders())
def test_a_card_belongs_to_its_weights(name):
    package = capsnet_gtsrb if read_card(name)["domain"] == "signs" else pc_adv
    assert package.load_victim(name).describe()["sha256"] == read_card(name)["model"]["sha256"]


def test_dupnet_is_made_of_the_shipped_parts():
    model = pc_adv.load_model("dupnet")
    for name, part in (("pointnet", model.classifier), ("punet", model.upsampler)):
        assert pc_adv.Victim(part).describe()["sha256"] == read_card(name)["model"]["sha256"]


def test_the_model_that_robust_was_tuned_from_is_shipped():
    assert read_card("robust")["model"]["from"] == read_card("pointnet-narrow-at")["model"]["sha256"]


def test_the_checkpoints_fit_their_size_limits():
    sizes = [path.stat().st_size for folder in shipped_folders().values() for path in folder.iterdir()]
    assert max(sizes) <= 45e6
    assert sum(sizes) <= 100e6


@pytest.mark.parametrize(
    "name", [pytest.param("pointnet-max-at", marks=pytest.mark.slow), "pointnet-narrow-at", "robust"]
)
def test_a_hardened_pointnet_scores_what_its_card_says(name, modelnet40):
    card, test = read_card(name), pc_adv.load_data(modelnet40)
    if test.describe() != card["data"]["test"]:
        pytest.skip("the card was measured on another copy of ModelNet40")
    result = pc_adv.evaluate(pc_adv.load_victim(name), test)
    assert result.clean_accuracy == pytest.approx(card["clean_accuracy"], abs=1e-3)


@pytest.mark.parametrize(
    "name", ["pointnet", "pointnet-deepsym-at", pytest.param("dupnet", marks=pytest.mark.slow), "gvg"]
)
def test_a_published_network_agrees_with_its_card_on_a_sample(name, modelnet40):
    result = pc_adv.evaluate(pc_adv.load_victim(name), pc_adv.load_data(modelnet40).sample(40))
    low, high = result.summary()["clean_interval"]
    assert low < read_card(name)["clean_accuracy"] < high


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("off_modelnet40/bed_0001.off", "bed"),
        ("off_modelnet40/bathtub_0001.off", "bathtub"),
        ("npy/chair_0890.npy", "chair"),
    ],
)
def test_pointnet_knows_modelnets_own_files(pointnet, sample_clouds, file, name):
    cloud = pc_adv.read_cloud(sample_clouds / file, up="z")
    assert pointnet.spec.class_names[np.argmax(pointnet.scores(cloud.points[None]))] == name


@pytest.mark.parametrize("name", shipped_cards("signs"))
def test_a_sign_model_agrees_with_its_card_on_a_sample(name, gtsrb_test):
    result = pc_adv.evaluate(capsnet_gtsrb.load_victim(name), gtsrb_test.sample(200), batch_size=100)
    low, high = result.summary()["clean_interval"]
    assert low - 0.01 < read_card(name)["clean_accuracy"] < high + 0.01


@pytest.mark.slow
def test_the_attack_script_needs_no_arguments():
    finished = process(SCRIPTS / "capsattack.py", "--max-iterations", 8, "--json")
    assert finished.returncode == 0, finished.stderr
    report = json.loads(finished.stdout)
    assert (report["model"], report["original_name"], report["success"]) == ("capsnet", "Speed limit (30km/h)", True)
    assert report["queries"] == 1 + 601 * report["iterations"]
