import numpy as np
import pytest

import capsnet_gtsrb
import pc_adv
from pc_adv import PGD, Examples, Goal, LinfBall, Victim, cli, run_attack
from pc_adv.attacks import APGD, CarliniWagner, Patches
from tests.helpers import linear_model, normal

# On one number, class 1 wins above 0.2, class 2 above 0.6, and class 3 below -2.
MODEL = np.array([[[0.0, 1.0, 3.0, -1.0]]]), np.array([0.0, -0.2, -1.4, -2.0])
CLEAN, LABELS = np.zeros((2, 1, 1), "float32"), np.zeros(2, int)


@pytest.mark.parametrize(
    ("attack", "threat"),
    [
        (PGD(steps=20, random_start=False), LinfBall(1)),
        (APGD(steps=10, loss="dlr", targets=9), LinfBall(1)),
        (Patches(queries=20), LinfBall(1)),
        (CarliniWagner(steps=100, rounds=1, first_lambda=0.1), pc_adv.L2Ball(1)),
    ],
    ids=lambda own: own.name,
)
def test_an_attack_passes_other_wrong_classes_and_returns_nothing_if_it_misses(attack, threat):
    victim = Victim(linear_model(*MODEL))
    reached, missed = (run_attack(attack, victim, threat, CLEAN, LABELS, goal=Goal(target)) for target in (2, 3))
    assert (reached.success.tolist(), reached.predictions.tolist()) == ([True, True], [2, 2])
    assert (missed.success.tolist(), missed.predictions.tolist(), missed.distances.max()) == ([False] * 2, [0, 0], 0)


def test_an_example_of_the_target_class_is_no_success():
    outcome = run_attack(PGD(steps=1), Victim(linear_model(*MODEL)), LinfBall(1), CLEAN, LABELS, goal=Goal(0))
    assert not outcome.success.any()
    assert not outcome.queries.any()


def test_a_targeted_audit_is_weak_evidence():
    model, suite = linear_model(np.tile(MODEL[0] / 3, (1, 3, 1)), MODEL[1]), pc_adv.Suite("short", 1, [PGD(steps=20)])
    examples = Examples(np.tile(CLEAN, 3), LABELS, class_names=list("abcd"))
    found = pc_adv.audit(model, examples, LinfBall(0.5), suite=suite, goal=Goal("C"))
    assert (found.robust_accuracy, found.result.settings["goal"]) == (1, {"target": 2, "words": "c"})
    assert "targeted" in found.objections(0)[0]


def test_the_command_says_what_the_goal_was(run_command, trained_run):
    flags = [trained_run.folder, *"--data shapes --limit 16 --steps 20 --epsilon 0.3 --target second --out out".split()]
    assert "had to reach the second likeliest class" in run_command(cli.main, "evaluate", *flags).out
    assert pc_adv.Result.load("out").robust_accuracy < 0.5
    assert "flatter" in run_command(cli.main, "record", trained_run.folder, "out", status=2).err


@pytest.mark.parametrize("goal", [None, Goal("fifth")])
def test_capsattack_is_an_attack_that_keeps_to_the_ball(goal):
    victim = Victim(linear_model(normal(6, 6, 3, 6) / 10), bounds=(0, 1))
    images = np.random.default_rng(0).integers(60, 200, (4, 6, 6, 3)).astype("uint8")
    attack, clean = capsnet_gtsrb.CapsAttack(max_iterations=60), images / np.float32(255)
    outcome = run_attack(attack, victim, LinfBall(60 / 255), clean, victim.predictions(clean), goal=goal)
    levels = (outcome.adversarial - clean) * 255
    assert outcome.success.all()
    np.testing.assert_allclose(levels, levels.round(), atol=1e-3)
    assert 0 < np.abs(levels).max() < 60.001
    if goal:
        free = run_attack(attack, victim, LinfBall(1), clean, victim.predictions(clean), goal=goal)
        last = attack.run(victim, images[0], "fifth").iterates[-1]
        np.testing.assert_allclose(free.adversarial[0], last.image / 255, atol=1e-6)
        assert free.queries[0] == last.queries
