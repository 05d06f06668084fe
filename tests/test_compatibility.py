"""What earlier releases offered and stored. These lists and the files in `stored` only ever grow."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import capsnet_gtsrb
import pc_adv
import pc_adv.attacks
import pc_adv.dupnet
import pc_adv.gvg
import pc_adv.pointnet
import pc_adv.pooling
from pc_adv import cli
from pc_adv.results.checkpoints import read_card

STORED = Path(__file__).parent / "stored" / "1"
RELEASED = {
    pc_adv: "PGD Examples InputError L2Ball LinfBall PointCloudClassifier Result Victim evaluate export get_recipe "
    "load_data load_model load_splits load_victim read_cloud run_attack train Audit audit "
    "Adapter Attack Defence Goal Objective Spec Stage Suite Task Threat TrainingStep get_suite",
    pc_adv.attacks: "APGD BIM FGSM MIM NES SPSA AddPoints AddedPoints DropPoints DroppedPoints Evolution Patches SimBA "
    "CarliniWagner RandomSearch",
    pc_adv.dupnet: "DUPNet PUNet import_punet",
    pc_adv.gvg: "GatherPGD GvGPointNet2",
    pc_adv.pointnet: "PointNet PointNet2 import_pointnet",
    pc_adv.pooling: "AttentionPooling DeepSymPooling FSPooling GatedAttentionPooling MaxPooling MedianPooling "
    "PMAPooling SoftPooling SumPooling",
    capsnet_gtsrb: "CapsAttack CapsuleNet LeNet VGGNet export get_recipe import_ameen load_data load_model "
    "load_splits load_victim read_image train Square audit get_suite",
}


@pytest.mark.parametrize("package", RELEASED, ids=lambda package: package.__name__)
def test_the_public_names(package):
    assert sorted(package.__all__) == sorted(RELEASED[package].split())
    assert all(getattr(package, name).__doc__ for name in package.__all__)


@pytest.mark.parametrize("name", json.loads((STORED / "scores.json").read_text()))
def test_a_stored_model_gives_its_scores(name):
    is_sign = name == "capsnet"
    victim = (capsnet_gtsrb if is_sign else pc_adv).load_victim(STORED / f"{name}.keras")
    inputs = np.sin(np.arange(3072)).reshape(1, 32, 32, 3) ** 2 if is_sign else np.load(STORED / "data.npz")["data"][:1]
    np.testing.assert_allclose(victim.scores(inputs), json.loads((STORED / "scores.json").read_text())[name], atol=1e-4)


def test_a_finished_run_opens_whole():
    card, result = read_card(STORED / "finished"), pc_adv.Result.load(STORED / "finished")
    assert (result.robust_accuracy, len(result.distances)) == (card["pgd_accuracy"], card["pgd_examples"])
    assert pc_adv.load_victim(STORED / "finished").describe()["sha256"] == card["model"]["sha256"]
    assert pc_adv.get_recipe(STORED / "finished").epochs == 2
    assert capsnet_gtsrb.get_recipe("capsnet", STORED / "capsnet-settings.json").update == "muon"


def test_an_unfinished_run_resumes_to_the_finished_one(run_command):
    shutil.copytree(STORED / "unfinished", "run")
    printed = run_command(cli.main, "train", "--data", STORED / "data.npz", "--recipe", "run", "--out", "run")
    assert "after epoch 1 of 2" in printed.err
    kernels = (pc_adv.load_model(run).output_layer.kernel for run in ("run", STORED / "finished"))
    np.testing.assert_allclose(*kernels, atol=2e-3)


def test_a_stored_audit_opens_and_its_shards_merge_over_it(run_command):
    stored = pc_adv.Audit.load(shutil.copytree(STORED / "audit", "out"))
    assert (stored.summary()["passed"], stored.summary()["nan_examples"]) == (None, 0)
    run_command(cli.main, "merge", STORED / "audit-shards", "--out", "out", "--overwrite")
    merged = pc_adv.Audit.load("out")
    assert (merged.stages, merged.curve, merged.warnings) == (stored.stages, stored.curve, stored.warnings)


def test_a_stored_shard_of_an_evaluation_joins_a_new_one(run_command):
    shutil.copytree(STORED / "evaluation-shard", "out")
    flags = [STORED / "max.keras", "--data", STORED / "four.npz", "--steps", 2, "--batch-size", 2, "--epsilon", 0.05]
    assert "1 of 1 batches" in run_command(cli.main, "evaluate", *flags, "--shard", "1/2", "--out", "out").err
    run_command(cli.main, "evaluate", *flags, "--shard", "2/2", "--out", "out")
    assert json.loads(run_command(cli.main, "merge", "out", "--json").out)["examples"] == 4
