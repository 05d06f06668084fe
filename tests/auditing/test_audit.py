import json
from dataclasses import replace
from functools import partial
from html.parser import HTMLParser
from pathlib import Path

import keras
import numpy as np
import pytest
from keras import ops

import pc_adv
from pc_adv import PGD, Audit, Examples, LinfBall, Suite, Victim, cli
from pc_adv.attacks import DroppedPoints
from pc_adv.auditing.domains import ATTACKS
from tests.helpers import disturb, linear_model, normal, planned_attacks, small_classifier

KERNEL = normal(4, 3, 2)
SLOPE = KERNEL[..., 1] - KERNEL[..., 0]
INPUTS = normal(60, 4, 3, seed=1)
SIGNED = (INPUTS * SLOPE).sum(axis=(1, 2))
EXAMPLES, THREAT = Examples(INPUTS, (SIGNED > 0).astype(int)), LinfBall(0.2)


def truly_robust(epsilon=THREAT.epsilon):
    return np.mean(np.abs(SIGNED) > epsilon * np.abs(SLOPE).sum())


def logits(clouds):
    return ops.einsum("bpc,pck->bk", clouds, KERNEL)


def audit(function, examples=EXAMPLES, **options):
    """As a model of a fixed size, which is given no added points."""
    function.input_shape = (None, 4, 3)
    return pc_adv.audit(function, examples, THREAT, quick=True, batch_size=64, **options)


def codes(found):
    return {warning.code for warning in found.warnings}


def test_a_linear_model_gets_its_exact_robustness_at_every_radius():
    found = audit(partial(logits))
    assert (found.robust_accuracy, found.warnings) == (truly_robust(), [])
    assert [row["epsilon"] for row in found.curve[:6]] == pytest.approx([0, 0.05, 0.1, 0.2, 0.4, 0.8])
    assert [row["robust_accuracy"] for row in found.curve] == [truly_robust(row["epsilon"]) for row in found.curve]
    shares_left = 1 - THREAT.epsilon * np.abs(SLOPE).sum() / np.abs(SIGNED)
    assert [row["attacked"] for row in found.stages[:2]] == [60, np.sum((shares_left > 0) & (shares_left < 0.25))]
    assert [row["name"] for row in found.other_threats] == ["drop"]
    assert found.objections(0.1) == []
    assert "interval starts at" in found.objections(found.robust_accuracy - 0.01)[0]
    assert pc_adv.evaluate(Victim(logits), EXAMPLES, PGD(), THREAT).robust_accuracy == found.robust_accuracy


def test_the_further_figures_get_the_whole_drop_attacks_and_the_smooth_pass():
    victim, clouds = Victim(disturb(small_classifier(points=40))), normal(12, 40, 3)
    examples, short = Examples(clouds, victim.predictions(clouds)), Suite("quick+short", 1, [PGD(steps=1)])
    found = pc_adv.audit(victim, examples, THREAT, suite=short)
    rows = found.other_threats
    own = pc_adv.audit(victim, examples, DroppedPoints(2), quick=True)
    assert rows[0]["attack"].split("; then ") == [stage["attack"] for stage in own.stages]
    assert rows[0]["robust_accuracy"] == own.robust_accuracy < 1
    assert "smooth" in rows[1]["attack"]
    assert found.result.settings["curve"]["attack"]["surrogate"] == "smooth"


def planned(classes, quick, pooling="max"):
    return planned_attacks(Victim(small_classifier(classes, pooling)), "quick" if quick else "standard")


def test_the_full_audit_contains_the_quick_one_the_papers_attack_and_the_targeted_smooth_one():
    targeted_smooth = replace(ATTACKS["smooth"], loss="margin", targets=3)
    assert {*planned(10, quick=True), PGD(), targeted_smooth} < set(planned(10, quick=False))


@pytest.mark.parametrize(("classes", "most_targets"), [(2, 0), (3, 2)])
def test_the_stages_are_those_that_few_classes_allow(classes, most_targets):
    stages = planned(classes, quick=False, pooling="sum")
    assert max(getattr(stage, "targets", 0) for stage in stages) == most_targets
    assert "dlr" not in {stage.loss for stage in stages}


def noisy(clouds):
    return logits(clouds + keras.random.normal(ops.shape(clouds), stddev=0.05))


def misleading(clouds):
    return 2 * ops.stop_gradient(logits(clouds)) - logits(clouds)


DISGUISES = {
    "saturated-logits": lambda x: 1000 * logits(x),
    "zero-gradients": lambda x: logits(ops.round(x * 100) / 100),
    "randomised": noisy,
    "black-box-stronger": misleading,
    "query-only": lambda x: np.einsum("bpc,pck->bk", np.asarray(x), KERNEL),
}


@pytest.mark.parametrize("code", DISGUISES)
def test_a_disguise_is_named_and_gains_nothing(code):
    found = audit(DISGUISES[code])
    assert codes(found) == {code}
    assert truly_robust() - 0.1 < found.robust_accuracy <= truly_robust() + 0.02
    is_dealt_with = code == "saturated-logits"
    assert (found.objections(0.1) == []) == is_dealt_with
    assert found.objections(0.1, allow_weak=True) == []


@pytest.mark.slow
def test_a_gradient_that_nothing_revives_leaves_the_score_based_attacks():
    found = audit(lambda x: logits(ops.stop_gradient(x)))
    assert codes(found) == {"zero-gradients", "query-only"}
    assert found.robust_accuracy == truly_robust()


def test_gradients_that_are_not_finite():
    assert "non-finite-gradients" in codes(audit(lambda x: logits(x) + ops.sqrt(x[:, :1, 0] * 0)))


def test_a_model_that_ignores_its_input():
    found = audit(lambda x: 0 * logits(x) + np.array([5, 0], "float32"), Examples(INPUTS[:6], np.arange(6) % 2))
    assert {"large-radius-survivors", "chance-accuracy", "zero-gradients"} <= codes(found)


def ripples(clouds):
    """Short runs bounce about, and only small steps settle on the narrow peak."""
    distance = ops.abs(clouds[:, :1, 0] - 0.0731)
    return ops.concatenate([0 * distance, 2e-5 - distance], axis=1)


def test_a_long_attack_that_still_helps():
    found = audit(partial(ripples), Examples(np.zeros((60, 4, 3)), np.zeros(60, int)))
    assert "not-converged" in codes(found)


def annealed(steps):
    return replace(ATTACKS["annealed"], steps=steps)


@pytest.mark.parametrize(
    ("first", "last", "warns"),
    [
        (annealed(10), ATTACKS["fgsm"], True),
        (annealed(10), annealed(5), True),
        (ATTACKS["bim"], ATTACKS["fgsm"], False),
    ],
)
def test_the_longest_run_of_a_kind_that_still_helps_is_noticed_behind_an_attack_that_does_not(first, last, warns):
    suite = Suite("quick+", 1, [first, annealed(100), last])
    found = pc_adv.audit(ripples, Examples(np.zeros((60, 4, 3)), np.zeros(60, int)), THREAT, suite=suite, brief=True)
    assert [row["broke"] > 5 for row in found.stages] == [False, True, False]
    assert ("not-converged" in codes(found)) == warns


def test_a_function_that_brings_its_gradient_is_audited_white_box():
    def scores(batch):
        return np.einsum("bpc,pck->bk", batch, KERNEL)

    scores.gradient = lambda batch, weights: np.einsum("bk,pck->bpc", weights, KERNEL)
    found = audit(scores)
    assert (found.robust_accuracy, found.warnings) == (truly_robust(), [])


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_command_its_files_and_its_exit_status(run_command, trained_run, shapes):
    flags = ["audit", trained_run.folder, "--data", "shapes", "--limit", 24, "--quick", "--json"]
    printed = run_command(cli.main, *flags, "--min-robust", 0.99, status=1)
    summary, out = json.loads(printed.out), Path("runs", f"audit-{trained_run.folder.name}")
    assert (summary["passed"], summary["report"]) == (False, str(out / "report.html"))
    assert "fails the gate" in printed.err
    assert json.loads((out / "audit.json").read_text())["passed"] is False
    stored, victim = Audit.load(out), pc_adv.load_victim(trained_run.folder)
    assert stored.summary().items() <= summary.items()
    assert 0 < stored.robust_accuracy < stored.clean_accuracy
    usual = pc_adv.evaluate(victim, shapes[1].sample(24), PGD(), LinfBall(0.05))
    assert stored.robust_accuracy <= usual.robust_accuracy

    clouds = np.load(out / "adversarial.npy")
    np.testing.assert_array_equal(victim.predictions(clouds), stored.result.adversarial_predictions)
    assert np.abs(clouds - shapes[1].inputs(stored.result.indices)).max() <= 0.05 + 1e-6
    assert [np.load(out / f"adversarial-{name}.npy").shape[1] for name in ("drop", "add")] == [64, 67]
    assert not (out / "parts").exists()
    page = Page(out / "report.html")
    for expected in (
        f"{stored.robust_accuracy:.1%}",
        "upper bound",
        victim.describe()["sha256"],
        "--min-robust 0.99",
        "99.0% under attack",
        "3 points dropped",
    ):
        assert expected in page.text
    assert "already holds a result" in run_command(cli.main, *flags, "--out", out, status=2).err


def test_a_sharded_audit_of_someone_elses_model_and_names_that_stay_text(run_command):
    name = "<script>alert(1)</script>{{7*7}}$x^$"
    linear_model(KERNEL).save("theirs.keras")
    np.savez("theirs.npz", data=INPUTS, label=EXAMPLES.labels, classes=[name, "b & c"])
    flags = ["audit", "theirs.keras", "--data", "theirs.npz", "--epsilon", 0.2, "--quick", "--batch-size", 25]
    run_command(cli.main, *flags, "--out", "whole", "--min-robust", 0.1)
    run_command(cli.main, *flags, "--shard", "0/2", "--out", "here")
    assert "missing or unfinished: 1/2" in run_command(cli.main, "merge", "here", status=2).err
    run_command(cli.main, *flags, "--shard", "1/2", "--out", "there")
    run_command(cli.main, "merge", "here", "there", "--out", "merged", "--min-robust", 0.9, status=1)

    whole, merged = Audit.load("whole"), Audit.load("merged")
    assert (merged.curve, merged.classes, merged.other_threats) == (whole.curve, whole.classes, whole.other_threats)
    assert Path("merged/adversarial.npy").read_bytes() == Path("whole/adversarial.npy").read_bytes()
    page = Page("merged/report.html")
    assert name in page.text
    assert "script" not in page.tags
    assert [link[:22] for link in page.links] == ["data:image/png;base64,"] * 2
