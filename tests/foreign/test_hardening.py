"""Fine-tuning a PyTorch module, and comparing it with its old self."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import pc_adv
from pc_adv import Examples, cli
from pc_adv.training.heads import with_head_for
from tests.foreign.networks import CLOUDS, answers, boxes, pointnet, write_theirs
from tests.training.test_train import Killed, KillInEpoch


@pytest.mark.parametrize(
    ("classes", "objective"), [pytest.param(2, "adversarial", marks=pytest.mark.slow), (3, "trades")]
)
def test_a_few_hundred_examples_give_a_state_dict_that_its_class_loads(run_command, classes, objective):
    torch.save((module := write_theirs(classes)).state_dict(), "before.pth")
    clouds, labels = boxes(300, classes)
    np.savez("boxes.npz", data=clouds, label=labels)
    flags = ["--data", "boxes.npz", "--up", "y", "--epsilon", 0.03, "--json"]
    tuning = [
        "--objective",
        objective,
        "--learning-rate",
        0.05,
        "--steps",
        2,
        "--out",
        "run",
        "--weights",
        "before.pth",
    ]
    model = f"theirs:Net({classes})"
    printed = run_command(cli.main, "train", "--from", model, *flags, *tuning)
    assert json.loads(printed.out)["robust_accuracy"] > 0.7
    assert "Running" in printed.err
    module.load_state_dict(torch.load("run/model.pt", weights_only=True))
    np.testing.assert_allclose(pc_adv.load_victim("run").scores(CLOUDS), answers(module), atol=1e-5)
    assert pc_adv.get_recipe("run").objective.name == objective
    if classes == 3:
        return
    Path("short.py").write_text("import pc_adv\nsuite = pc_adv.Suite('short', 1, [pc_adv.PGD(steps=5)])")
    models = ["run", model, "--weights", "before.pth", "--suite", "short:suite", "--out", "both", "--min-clean", 0.7]
    found = json.loads(run_command(cli.main, "compare", *models, *flags, status=1).out)
    assert [(row["examples"], row["passed"]) for row in found["models"]] == [(60, True), (60, False)]
    assert found["pairs"][0]["interval"][0] > 0.1
    run_command(cli.main, "record", "run", "both/1-run")


def test_one_step_is_the_step_of_pytorchs_own_adam():
    (clouds, labels), ours, theirs = boxes(20), pointnet(), pointnet()
    for module in (ours, theirs):
        module[0].bias.requires_grad_(False)
    recipe = pc_adv.get_recipe("tune", epsilon=0, epochs=1, schedule="constant", weight_decay=0.0)
    examples = Examples(clouds, labels, class_names=list("abcd"))
    pc_adv.train(ours, examples, examples.sample(2), recipe, threat=pc_adv.LinfBall(9))
    fitted, optimizer = examples.split(recipe.validation_fraction)[0], torch.optim.Adam(theirs.parameters(), 1e-3)
    torch.nn.functional.cross_entropy(theirs(torch.tensor(fitted.inputs()).mT), torch.tensor(fitted.labels)).backward()
    optimizer.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), atol=2e-5, rtol=0)
    assert ours.training


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one():
    examples = Examples(*boxes(40, 3), class_names=list("abcd"))
    arguments = (examples, examples.sample(2), replace(pc_adv.get_recipe("fast", steps=1), epochs=2, batch_size=16))
    whole, killed, resumed = (pointnet(None, torch.nn.Dropout(0.2)) for _ in range(3))
    pc_adv.train(whole, *arguments, out="whole")
    with pytest.raises(Killed):
        pc_adv.train(killed, *arguments, out="run", callbacks=[KillInEpoch(2)])
    pc_adv.train(resumed, *arguments, out="run")
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict())


def test_a_new_head_keeps_the_classes_that_stay_and_leaves_the_module():
    old = pc_adv.Victim(module := pointnet(), class_names="abcd")
    new = with_head_for(old, Examples(CLOUDS[:3], np.arange(3), class_names=list("dxb")))
    np.testing.assert_allclose(new.scores(CLOUDS)[:, [0, 2]], answers(module)[:, [3, 1]], atol=1e-6)
    assert new.model[-1].out_features == 3
