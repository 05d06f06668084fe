"""DUP-Net around any classifier, and the attacks that know a defence or ignore it."""

import json
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops

import pc_adv
from pc_adv import PGD, Examples, InputError, L2Ball, LinfBall, Victim, cli, run_attack
from pc_adv.attacks import BIM, SPSA, CarliniWagner
from pc_adv.attacks.access import Access
from pc_adv.attacks.running import adaptive_attacks, make_task
from pc_adv.clouds.training import upsampler
from pc_adv.dupnet import DUPNet, PUNet
from pc_adv.gvg import GatherPGD
from pc_adv.gvg.attack import attacks_on_the_mask
from pc_adv.results.checkpoints import read_card
from pc_adv.results.descriptions import describe_attack
from pc_adv.victims.abilities import DefenceSpec
from tests.helpers import linear_model, normal, planned_attacks

KERNEL = normal(4, 3, 3)


def test_cw_nears_the_closed_form_distance_to_each_target():
    victim = Victim(linear_model(np.eye(12, 3).reshape(4, 3, 3) * 20, np.array([4.0, 0, -4])))
    found = CarliniWagner(steps=150, rounds=4).towards(victim, np.zeros((3, 4, 3)), np.array([1, 2, 0]))
    assert found.success.all()
    assert victim.predictions(found.adversarial).tolist() == [1, 2, 0]
    # Class 1 must pass class 0 alone. Class 2 meets both others where its own value is 0.2 and theirs -0.2 and 0.
    nearest = np.array([0.2 / np.sqrt(2), 0.2 * np.sqrt(2), 0])
    assert (nearest <= found.distances).all()
    assert (found.distances <= 1.1 * nearest).all()


def test_cw_lowers_lambda_until_it_succeeds_and_returns_a_failure_unchanged():
    victim, clouds = Victim(linear_model(KERNEL, np.array([1.0, 0, -900]))), np.zeros((2, 4, 3), "float32")
    assert np.linalg.norm(KERNEL[..., 1] - KERNEL[..., 0]) < 5  # So a lambda of 10 or 5 outweighs the hinge.
    assert not CarliniWagner(steps=60, rounds=2).towards(victim, clouds, np.array([1, 2])).success.any()
    found = CarliniWagner(steps=60, rounds=3).towards(victim, clouds, np.array([1, 2]))
    assert (found.success.tolist(), found.distances[1], found.queries.tolist()) == ([True, False], 0, [180, 180])


def test_cw_as_an_ordinary_attack_keeps_to_its_ball_and_leaves_normals():
    victim, clouds = Victim(linear_model(normal(4, 5, 3) * 9)), normal(6, 4, 5) / 20
    attack, labels = CarliniWagner(steps=40, rounds=1), victim.predictions(clouds)
    outcome = run_attack(attack, victim, L2Ball(0.05, channels=3), clouds, labels)
    assert 0 < outcome.success.sum() < 6
    assert outcome.distances.max() <= 0.05001
    assert (outcome.adversarial[..., 3:] == clouds[..., 3:]).all()
    with pytest.raises(InputError, match="needs L2Ball"):
        run_attack(attack, victim, LinfBall(0.1), clouds, labels)


def reach(clouds):
    """Class 1 if any point has an x above 1."""
    largest = ops.max(clouds[:, :, 0], axis=1)
    return ops.stack([1 - largest, largest - 1], axis=1)


def test_only_the_attacker_who_knows_of_outlier_removal_gets_past_it():
    # The outlier is the point that the bare classifier looks at. The cluster behind it is what the defended one sees.
    clouds = normal(4, 16, 3) / 100 + np.float32([0.8, 0, 0])
    clouds[:, 0] = 0.9, 5, 0
    victim, examples = Victim(DUPNet(reach, None)), Examples(clouds, np.zeros(4, int))
    adaptive, oblivious = (
        pc_adv.evaluate(own, examples, BIM(steps=40, step_size=0.1), LinfBall(0.3))
        for own in (victim, victim.oblivious())
    )
    assert (adaptive.robust_accuracy, oblivious.robust_accuracy) == (0, 1)
    assert [own.settings["model"]["attacker"] for own in (adaptive, oblivious)] == ["adaptive", "oblivious"]
    with pytest.raises(InputError, match="declares none"):
        Victim(reach).oblivious()
    with pytest.raises(InputError, match="only be saved around a Keras model"):
        victim.model.save("defended.keras")


@pytest.mark.slow
def test_a_users_model_keeps_its_size_bounds_and_declarations_behind_the_defence(run_command):
    linear_model(normal(24, 3, 2), activation="softmax").save("theirs.keras")
    np.savez("data.npz", data=normal(6, 24, 3).clip(-1, 1), label=[0, 1] * 3)
    flags = "--data data.npz --outputs probabilities --bounds -1 1 --attack-limit 2 --out run".split()
    printed = run_command(cli.main, "defend", "theirs.keras", *flags).out
    assert "The attacker was adaptive: it knew of DUP-Net." in printed
    victim, card = pc_adv.load_victim("run"), read_card("run")
    assert (victim.spec.outputs, tuple(victim.spec.bounds), victim.spec.points) == ("probabilities", (-1, 1), 24)
    assert (card["clean_examples"], card["pgd_examples"], card["model"]["sha256"]) == (
        6,
        2,
        victim.describe()["sha256"],
    )
    assert card["model"]["classifier"]["sha256"] == pc_adv.load_victim("theirs.keras").describe()["sha256"]
    restored = victim.model.restored(normal(1, 50, 3)).numpy()
    assert (restored.shape, np.abs(restored).max()) == ((1, 24, 3), 1)
    assert "holds a finished run" in run_command(cli.main, "defend", "theirs.keras", *flags, status=2).err


def test_an_oblivious_audit_is_weak_evidence(run_command, trained_run):
    DUPNet(pc_adv.load_model(trained_run.folder), None).save("defended.keras")
    flags = "--data shapes --limit 2 --epsilon 2 --quick --oblivious --json --out audit".split()
    report = json.loads(run_command(cli.main, "audit", "defended.keras", *flags).out)
    assert {warning["code"]: warning["weakens_result"] for warning in report["warnings"]}["oblivious"]
    assert "but not its defence" in Path(report["report"]).read_text(encoding="utf-8")


def test_what_cannot_stand_behind_or_inside_the_defence():
    with pytest.raises(InputError, match="takes 6 columns"):
        DUPNet(linear_model(normal(4, 6, 2)), None)
    with pytest.raises(InputError, match="must be a PU-Net"):
        DUPNet(linear_model(KERNEL), linear_model(KERNEL))


class Gate(keras.Model):
    """A toy GvG on one point. Class 1 wins as x rises, but only while the mask passes, which needs y to offset x."""

    def gather_path(self, shape, training):
        def forward(points):
            x, y = points[:, 0, 0], points[:, 0, 1]
            miss = x + y + 0.01
            seen = x * ops.cast(ops.abs(miss) < 0.08, "float32")
            return ops.stack([0.5 - seen, seen - 0.5], axis=1), miss[:, None, None] * ops.ones((1, 1, 3)) / 384

        return forward

    def call(self, points):
        return self.gather_path(None, False)(points)[0]

    def piece_size(self, shape, fast):
        return None

    def defence(self):
        return DefenceSpec(name="a gate", adaptive_attacks=attacks_on_the_mask)


def test_evaluate_gets_through_a_mask_that_stops_the_cross_entropy():
    victim, examples = Victim(Gate()), Examples(np.zeros((2, 1, 3)), np.zeros(2, int))
    adaptive, oblivious = (
        pc_adv.evaluate(own, examples, BIM(steps=60, step_size=0.02), LinfBall(1))
        for own in (victim, victim.oblivious())
    )
    assert (adaptive.robust_accuracy, oblivious.robust_accuracy) == (0, 1)
    assert describe_attack(adaptive.settings["attack"]).endswith(
        "; then PGD-60 on the gather loss; then PGD-60 on Equation 6, 10 values of beta"
    )
    assert "then" not in oblivious.settings["attack"]
    assert adaptive_attacks(SPSA(), victim) == []


def test_the_gather_loss_is_climbed_and_beta_follows_it():
    victim, clean, labels = Victim(Gate()), np.zeros((2, 1, 3), "float32"), np.zeros(2, "int32")
    gradient = GatherPGD(objective="gather")._gradient_function(Access(victim), None, (1, 3))(
        ops.array(clean), labels, np.ones(2)
    )[1]
    np.testing.assert_allclose(gradient[:, 0], [[1, 1, 0]] * 2, atol=1e-6)
    betas, both = (
        GatherPGD(rounds=2, betas=(0.01, 100))._aims(make_task(victim, LinfBall(1), clean, labels)[0]),
        np.arange(2),
    )
    np.testing.assert_allclose(betas(0, both, clean), [1, 1])
    np.testing.assert_allclose(betas(1, both, np.float32([[[0.5, 0, 0]], [[-0.01, 0, 0]]])), [10, 0.1], rtol=1e-5)
    assert betas(2, both, clean) is None
    with pytest.raises(InputError, match="no gather vectors"):
        run_attack(GatherPGD(), Victim(reach), LinfBall(1), clean, labels)


def test_the_audit_of_gvg_aims_at_the_mask_unless_oblivious():
    victim = pc_adv.load_victim("gvg")
    for own, expected in ((victim, ["gather", "adv"] * 3), (victim.oblivious(), [])):
        stages = planned_attacks(own, surrogates=())
        assert [stage.objective for stage in stages if isinstance(stage, GatherPGD)] == expected
    assert adaptive_attacks(PGD(), victim) == [GatherPGD(objective="gather", step_size=0.1), GatherPGD(step_size=0.1)]
    assert {PGD(), *adaptive_attacks(PGD(), victim)} <= set(planned_attacks(victim, surrogates=()))


def test_a_new_upsampler_starts_near_copies_of_its_input():
    model, clouds = PUNet(), normal(1, 30, 3) / 3
    upsampler.start_as_identity(model)
    moves = model(clouds).numpy().reshape(2, 30, 3) - clouds
    assert 0 < np.abs(moves[0] - moves[1]).max() < 0.1
    assert np.abs(moves).max() < 0.1


@pytest.mark.slow
def test_training_the_upsampler_lowers_its_loss_and_resumes(run_command, tmp_path):
    np.savez("data.npz", data=pc_adv.load_data("shapes", points=64).inputs(slice(40)) / 4, label=[0, 1] * 20)
    command = "train-upsampler --data data.npz --patch-points 32 --epochs 3 --batch-size 4 --out run --json".split()
    card = json.loads(run_command(cli.main, *command).out)
    losses = [row["loss"] for row in json.loads((tmp_path / "run/history.json").read_text())["epochs"]]
    assert losses[-1] < losses[0]
    assert "not on PU-Net's own data" in card["note"]
    (tmp_path / "run/card.json").unlink()
    again = run_command(cli.main, *command)
    assert "after epoch 3 of 3" in again.err
    assert json.loads(again.out)["model"] == card["model"]
