"""Each file in `examples`, through the commands."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import pytest

import pc_adv
from examples.threat import Tilt
from pc_adv import cli
from pc_adv.results.checkpoints import read_card
from tests.helpers import normal

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
CLASSES = {"threat": "Tilt", "attack": "ManyStarts", "objective": "LogitPairing", "defence": "Noise"}


@pytest.fixture
def run(run_command):
    def run(line, *more, status=0):
        printed = run_command(cli.main, *line.split(), *more, "--json", status=status)
        return printed.err if status else json.loads(printed.out)

    return run


@pytest.mark.parametrize("name", [*CLASSES, "adapter"])
def test_it_is_short_and_uses_only_public_names(name):
    text = (EXAMPLES / f"{name}.py").read_text()
    nodes = list(ast.walk(ast.parse(text)))
    imported = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    imported += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    used = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "pc_adv"}
    assert len(text.splitlines()) < 60
    assert [module for module in imported if module.startswith("pc_adv")] == ["pc_adv"]
    assert used <= set(pc_adv.__all__)


@pytest.mark.parametrize("name", CLASSES)
def test_it_passes_its_check(run, name):
    assert run(f"check examples.{name}:{CLASSES[name]}") == {"checked": f"examples.{name}:{CLASSES[name]}"}


@pytest.mark.slow
def test_the_threat_gets_a_full_audit_and_its_own_words(run, trained_run, shapes):
    found = run("audit --data shapes --limit 12 --threat examples.threat:Tilt:25 --out out", trained_run.folder)
    settings, report = found["settings"], re.sub(r"base64,[^\"]*|<style>[^<]*", "", Path("out/report.html").read_text())
    assert settings["threat"] == {"name": "tilt", "epsilon": 25, "words": "a tilt of up to 25 degrees"}
    assert (settings["suite"]["name"], settings["suite"]["skipped"]) == ("standard", [])
    assert {"random", "pgd", "apgd"} == {attack["name"] for attack in settings["attacks"]}
    assert [row["epsilon"] for row in found["curve"]] == [0, 6.25, 12.5, 25, 50, 100]
    assert "<strong>A tilt of up to 25 degrees.</strong>" in report
    assert "may pitch and roll, each by up to epsilon degrees" in report
    assert not any(word in report for word in ("L2", "L-infinity", "radius"))

    examples, victim, result = shapes[1].sample(12), pc_adv.load_victim(trained_run.folder), pc_adv.Result.load("out")
    clean, angles = examples.inputs(), np.linspace(-25, 25, 11, dtype="float32")
    grid = (np.tile([pitch, roll], (12, 1)) for pitch in angles for roll in angles)
    holds = np.all([victim.predictions(Tilt().apply(clean, own)) == examples.labels for own in grid], axis=0)
    assert 0 < holds.mean() < found["clean_accuracy"]
    assert not (result.adversarial_predictions == result.labels)[~holds].any()
    assert result.distances.max() <= 25
    turned = np.load("out/adversarial.npy")
    np.testing.assert_allclose(*(np.linalg.norm(own, axis=-1) for own in (turned, clean)), atol=1e-5)


def test_the_attack_and_the_defence(run, trained_run):
    flags = "--data shapes --limit 24 --epsilon 0.2 --attack examples.attack:ManyStarts#starts=2"
    bare = run(f"evaluate {flags}", trained_run.folder)
    assert bare["settings"]["attack"] == {"name": "many-starts", "starts": 2, "title": "One step from 2 starts"}
    defended = run(f"evaluate {flags} --defence examples.defence:Noise", trained_run.folder)
    described = {name: defended["settings"]["model"][name] for name in ("defence", "attacker", "is_random")}
    assert described == {"defence": "Gaussian noise", "attacker": "adaptive", "is_random": True}
    assert all(found["robust_accuracy"] < found["clean_accuracy"] - 0.2 for found in (bare, defended))


def test_the_adapter_gets_a_white_box_audit_with_the_attack_added(run):
    weights = {"kernel": normal(3, 16), "bias": normal(16), "head": normal(16, 3, seed=1), "head_bias": np.zeros(3)}
    clouds = normal(24, 16, 3) * np.abs(normal(24, 1, 3, seed=2)) / 2
    pooled = np.maximum(clouds @ weights["kernel"] + weights["bias"], 0).max(axis=1) @ weights["head"]
    weights["head_bias"] = -pooled.mean(axis=0)
    np.savez("weights.npz", **weights)
    np.savez("clouds.npz", data=clouds, label=(pooled + weights["head_bias"]).argmax(axis=1))
    run("check examples.adapter:NumpyPointNet --model weights.npz")
    flags = "--adapter examples.adapter:NumpyPointNet --data clouds.npz"
    found = run(f"audit weights.npz {flags} --epsilon 0.05 --quick --attack examples.attack:ManyStarts")
    assert 0 < found["robust_accuracy"] < found["clean_accuracy"] == 1
    assert (found["warnings"], found["settings"]["suite"]["name"]) == ([], "quick+many-starts")
    assert found["stages"][-1]["attack"] == "One step from 10 starts"
    assert "does not accept clouds.h5" in run(f"evaluate clouds.h5 {flags}", status=2)


def test_training_with_the_objective_against_the_threat(run):
    flags = "--data shapes --points 16 --pooling sum --widths 16 --head-widths 16 --epochs 2 --limit 16 --steps 1"
    plugged = "--objective examples.objective:LogitPairing#weight=0.1 --threat examples.threat:Tilt:5"
    found, card = run(f"train {flags} {plugged} --learning-rate 0.01 --out run"), read_card("run")
    assert found["clean_accuracy"] > 0.3
    assert card["recipe"]["objective"] == "examples.objective:LogitPairing#weight=0.1"
    assert card["recipe"]["threat"] == "examples.threat:Tilt#epsilon=5.0"
    assert card["measurements"][1]["threat"]["words"] == "a tilt of up to 5 degrees"
    refusal = run("train --data shapes --recipe run", status=2)
    assert "never imports code" in refusal
    assert "--objective 'examples.objective:LogitPairing#weight=0.1'" in refusal
