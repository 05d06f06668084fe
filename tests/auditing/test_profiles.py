"""Several threats at once, through the commands."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import capsnet_gtsrb
import pc_adv
from pc_adv import Examples, LinfBall, Victim, cli
from pc_adv.commands.options import Ball, Size, ThreatFlags
from pc_adv.results.result import Result
from tests.helpers import linear_model, normal, small_classifier


@pytest.fixture
def clouds(trained_run, shapes):
    sample = shapes[1].sample(12)
    np.savez("data.npz", data=sample.inputs(), label=sample.labels)
    return [trained_run.folder, "--data", "data.npz"]


def read(*threats, epsilon=None):
    return ThreatFlags(program=cli.main.__self__, threat=list(threats), epsilon=epsilon).read()


def test_threats_are_read_as_people_type_them():
    assert read(" Add : 5", "ROTATION:30#tilt=2", "add:5") == [pc_adv.StrayPoints(5), pc_adv.Rotation(30, tilt=2)]
    everything = read("all", "drop:7", epsilon="0.02")
    assert everything[0] == Ball("inf", Size(0.02, False))
    assert [own.name for own in everything[1:]] == ["add", "rotation", "occlusion", "lidar", "corruptions", "drop"]
    assert everything[-1].count == 7


@pytest.mark.parametrize(
    ("threats", "message"),
    [
        (["sticker"], "must be linf, linf:SIZE, l2:SIZE, add, drop"),
        (["add:2.5"], "whole number"),
        (["rotation:400"], "less than or equal to 180"),
        (["corruptions:3"], "take no size"),
    ],
)
def test_a_wrong_threat_is_refused(threats, message):
    with pytest.raises(pc_adv.InputError, match=message):
        read(*threats)


def test_a_profile_keeps_the_worst_of_each_example_and_sets_the_average_apart(run_command, clouds):
    flags = [
        "--threat",
        "rotation:40",
        "--threat",
        "corruptions",
        "--threat",
        "occlusion:0.3",
        "--out",
        "out",
        "--json",
    ]
    found = json.loads(run_command(cli.main, "audit", *clouds, *flags, "--quick", "--min-robust", 0.99, status=1).out)
    parts = [Result.load(Path("out", row["folder"])) for row in found["threats"]]
    holds = [own.adversarial_predictions == own.labels for own in parts[::2]]
    assert found["robust_accuracy"] == np.mean(holds[0] & holds[1]) < found["clean_accuracy"]
    assert [(row["name"], row["is_worst_case"]) for row in found["threats"]] == [
        ("rotation", True),
        ("corruptions", False),
        ("occlusion", True),
    ]
    mean = np.mean(parts[1].corrupted_predictions == parts[1].labels[:, None, None])
    assert [row["robust_accuracy"] for row in found["threats"]] == [holds[0].mean(), mean, holds[1].mean()]
    assert [row["epsilon"] for row in found["threats"][0]["curve"]] == [0, 10, 20, 40, 80, 160]
    assert not found["warnings"]
    assert pc_adv.Profile.load("out").summary()["threats"] == found["threats"]
    page = Path("out/report.html").read_text()
    assert page.count("<img") == 6
    assert "Physical threats are simulated" in page
    assert "already holds a result" in run_command(cli.main, "audit", *clouds, *flags, "--quick", status=2).err


def test_evaluate_gives_each_threat_its_own_attack(run_command, clouds):
    flags = ["--threat", "drop:8", "--threat", "add:4", "--threat", "lidar", "--steps", 2, "--out", "out", "--json"]
    found = json.loads(run_command(cli.main, "evaluate", *clouds, *flags).out)
    attacks = [Result.load(Path("out", row["folder"])).settings["attack"]["name"] for row in found["threats"]]
    assert attacks == ["drop", "guided-pgd", "guided-pgd"]
    assert found["robust_accuracy"] <= min(row["robust_accuracy"] for row in found["threats"]) < found["clean_accuracy"]


def test_corruptions_alone_are_no_worst_case(run_command, clouds):
    printed = run_command(cli.main, "evaluate", *clouds, "--threat", "corruptions").out
    assert "add-local" in printed
    assert "survive" not in printed
    for command in (["audit", "--min-robust", 0.1], ["compare", "pointnet"]):
        assert "worst" in run_command(cli.main, *command, *clouds, "--threat", "corruptions", status=2).err


def test_an_examples_corruptions_do_not_depend_on_its_batch(trained_run, shapes):
    problem = pc_adv.load_victim(trained_run.folder), shapes[1].sample(4), None, pc_adv.CloudCorruptions()
    first, second = (pc_adv.evaluate(*problem, batch_size=size) for size in (4, 3))
    np.testing.assert_array_equal(first.corrupted_predictions, second.corrupted_predictions)
    summary = replace(first, settings=first.settings | {"baseline": dict.fromkeys(problem[3].kinds, 0.75)}).summary()
    assert 0 < summary["mce"] == pytest.approx(4 * (1 - summary["mean_accuracy"]))


def test_a_model_with_scores_alone_meets_every_threat_to_signs():
    kernel, images = normal(8, 8, 3, 3), np.random.default_rng(0).uniform(0, 255, (3, 8, 8, 3)).astype("float32")
    victim = Victim(lambda batch: np.tensordot(np.asarray(batch) / 255 - 0.5, kernel, 3), bounds=(0, 255))
    threats = [
        capsnet_gtsrb.Sticker(16),
        capsnet_gtsrb.Shadow(),
        capsnet_gtsrb.Affine(),
        capsnet_gtsrb.SignCorruptions(),
    ]
    found = capsnet_gtsrb.audit(victim, Examples(images, victim.predictions(images)), threats, quick=True, out="out")
    rows = found.summary()["threats"]
    assert (found.clean_accuracy, found.robust_accuracy, rows[0]["robust_accuracy"]) == (1, 0, 0)
    assert ["query-only" in row["weaknesses"] for row in rows[:3]] == [True, False, False]
    assert np.load("out/1-sticker/adversarial.npy").max() == 255


def test_a_resumed_comparison_does_not_keep_the_audit_of_other_code():
    kernel, clouds = normal(5, 3, 2), normal(8, 5, 3)
    examples = Examples(clouds, Victim(linear_model(kernel)).predictions(clouds))
    suite = pc_adv.Suite("short", 1, [pc_adv.attacks.RandomSearch(queries=4)])

    def stored(activation):
        found = pc_adv.audit(
            linear_model(kernel, None, activation), examples, LinfBall(0.01), suite=suite, out="out", reuse=True
        )
        return found.clean_accuracy, Path("out/report.html").stat().st_mtime_ns

    first, again, other = stored(None), stored(None), stored(lambda scores: -scores)
    assert first == again
    assert (first[0], other[0]) == (1, 0)


@pytest.mark.slow
def test_training_meets_every_kind_of_threat_in_one_batch(shapes):
    more = (pc_adv.StrayPoints(4), pc_adv.attacks.DroppedPoints(4), pc_adv.Rotation(), pc_adv.CloudCorruptions())
    seen = {}

    class Watched(pc_adv.Objective):
        def loss(self, step):
            seen[step.threat.name] = step.adversarial.shape[1]
            return step.loss(step.adversarial)

    recipe = pc_adv.get_recipe("tune", epochs=1, steps=2, more_threats=more, objective=Watched())
    model = small_classifier(shapes[0].classes, points=64)
    run = pc_adv.train(model, shapes[0].sample(80), shapes[1].sample(1), recipe)
    assert seen == {"linf": 64, "add": 68, "drop": 60, "rotation": 64, "corruptions": 64}
    assert run.card["recipe"]["more_threats"][1] == "drop#count=4"
    assert np.isfinite(run.history[0]["loss"])


def test_balance_draws_rare_classes_more_often():
    labels, random = np.repeat([0, 1], [900, 100]), np.random.default_rng(0)
    for balance, share in ((0.0, 0.1), (0.5, 0.25), (1.0, 0.5)):
        drawn = pc_adv.get_recipe(balance=balance).drawn_for_epoch(labels, random)
        assert (len(drawn), labels[drawn].mean()) == pytest.approx((1000, share), abs=0.02)


def test_a_card_takes_every_figure_of_a_profile(run_command, trained_run, shapes):
    shutil.copytree(trained_run.folder, "run")
    threats = [pc_adv.Rotation(10), pc_adv.CloudCorruptions()]
    rows = pc_adv.audit(pc_adv.load_victim("run"), shapes[1].sample(4), threats, quick=True, out="out").summary()[
        "threats"
    ]
    added = json.loads(run_command(cli.main, "record", "run", "out", "--json").out)["measurements"][-2:]
    assert [(own["suite"], own["accuracy"]) for own in added] == [
        (suite, row["robust_accuracy"]) for suite, row in zip(["quick", "average"], rows, strict=True)
    ]
