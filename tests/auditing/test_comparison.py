"""Paired differences, and the command that finds them."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest

import pc_adv
from pc_adv import cli
from pc_adv.auditing.comparison import paired
from tests.helpers import linear_model, normal

SHORT = pc_adv.Suite("short", 1, [pc_adv.PGD(steps=10)])
KERNEL, CLOUDS = normal(4, 3, 3), normal(60, 4, 3, seed=1)
LABELS = (CLOUDS.reshape(60, -1) @ KERNEL.reshape(12, 3)).argmax(axis=1)


@pytest.mark.parametrize("shares", [(0.5, 0.2, 0.05, 0.25), (0.95, 0.03, 0, 0.02), (0.1, 0.4, 0.4, 0.1)])
def test_the_interval_covers_the_true_difference_and_the_test_is_exact(shares):
    covered = []
    for kinds in np.random.default_rng(0).choice(4, (1000, 50), p=shares):
        own = paired(kinds <= 1, kinds % 2 == 0)
        covered.append(own["interval"][0] <= shares[1] - shares[2] <= own["interval"][1])
    assert np.mean(covered) > 0.93
    assert own["p_value"] == pytest.approx(binomtest(np.sum(kinds == 1), max(1, np.isin(kinds, (1, 2)).sum())).pvalue)


def test_equal_outcomes_show_no_difference():
    own = paired(np.arange(9) < 5, np.arange(9) < 5)
    assert (own["difference"], own["p_value"], own["interval"][0] < 0 < own["interval"][1]) == (0, 1, True)


def test_audits_of_other_examples_or_threats_do_not_pair_up():
    victim, examples = pc_adv.Victim(linear_model(KERNEL)), pc_adv.Examples(CLOUDS, LABELS)
    first, wider, others = (
        pc_adv.audit(victim, examples.sample(8, seed), pc_adv.LinfBall(radius), suite=SHORT)
        for seed, radius in ((0, 0.1), (0, 0.2), (1, 0.1))
    )
    for second, message in ((wider, "other threats"), (others, "other examples")):
        with pytest.raises(pc_adv.InputError, match=message):
            pc_adv.compare({"a": first, "b": second})


@pytest.mark.slow
def test_the_command_pairs_models_that_number_their_classes_otherwise_and_resumes(run_command):
    for name, order in {"a": [0, 1, 2], "b": [1, 2, 0]}.items():
        linear_model(KERNEL[..., order]).save(f"{name}.keras")
    linear_model(KERNEL + 0.7 * normal(4, 3, 3, seed=2)).save("c.keras")
    np.savez("data.npz", data=CLOUDS, label=LABELS, classes=["z", "x", "y"])  # b's order is the alphabet's.
    command = ["compare", "a.keras", "b.keras", "c.keras", "--data", "data.npz", "--limit", 40, "--no-rescale"]
    command += ["--suite", "tests.auditing.test_comparison:SHORT"]
    found = json.loads(run_command(cli.main, *command, "--json").out)
    same, worse, _ = found["pairs"]
    assert (same["first"], same["second"], same["difference"], same["p_value"]) == ("a.keras", "b.keras", 0, 1)
    assert worse["difference"] == pytest.approx(
        found["models"][0]["robust_accuracy"] - found["models"][2]["robust_accuracy"]
    )
    assert worse["adjusted_p_value"] == pytest.approx(3 * worse["p_value"])
    assert "already exists" in run_command(cli.main, *command, "--out", "runs/compare", status=2).err

    Path("runs/compare/comparison.json").unlink()
    written = (report := Path(found["models"][0]["report"])).stat().st_mtime_ns
    printed = run_command(cli.main, *command).out
    assert report.stat().st_mtime_ns == written
    assert "No clear difference" in printed
    assert "weak evidence (weak-suite" in printed
