"""The experiments that train their own models."""

import csv
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from scipy.stats import ttest_rel

import pc_adv
from pc_adv import PGD, Examples, LinfBall, Victim, cli
from pc_adv.experiments import catalogue, claims, embeddings, store, sweeps
from pc_adv.experiments.job import NAMES, PARTS
from pc_adv.experiments.regimes import REGIMES
from pc_adv.results.checkpoints import shipped_records
from pc_adv.results.formats import read_json, write_json
from pc_adv.results.records import Records
from tests.helpers import linear_model, normal


def rows_of(path):
    return list(csv.reader(Path(path).read_text().splitlines()))


def test_the_command_offers_every_study():
    assert {part for name in NAMES for part in PARTS.get(name, [name])} == set(catalogue.STUDIES)


def test_the_paper_budget_has_the_papers_settings():
    found = {
        way: (own.data, own.recipe.epsilon, own.recipe.steps, own.recipe.attack().relative_step, own.recipe.rotate)
        for way, own in REGIMES["paper"].items()
    }
    assert found == {
        "main": ("modelnet40", 0.05, 7, 1 / 7, True),
        "plain": ("modelnet40", 0, 7, 1 / 7, True),
        "upright": ("modelnet40", 0.05, 7, 1 / 7, False),
        "pgd20": ("modelnet40", 0.05, 20, 0.1, True),
        "pgd1": ("modelnet10", 0.05, 1, 1, True),
        "scanned": ("scanobjectnn", 0.05, 1, 1, True),
        "scaled": ("modelnet10", 0.05, 1, 1, True),
    }
    assert {(own.points, own.recipe.epochs, own.examples) for own in REGIMES["paper"].values()} == {(1024, 250, None)}


def test_a_model_that_an_earlier_release_stored_is_looked_for_under_the_same_name():
    examples = Examples(np.zeros((2, 4, 3), "float32"), np.arange(2))
    model = store.StoredModel(Path(), REGIMES["paper"]["main"], examples, examples, "max", "pointnet", 0)
    assert model.folder.name == "pointnet-max-26566893ee"


@pytest.mark.slow
def test_the_experiments_share_one_model_resume_and_redraw(run_command, monkeypatch):
    def reproduce(name, *flags, status=0):
        return run_command(cli.main, "reproduce", name, "--budget", "smoke", "--json", *flags, status=status)

    assert json.loads(reproduce("table3", "--estimate").out)["seconds"] >= 0
    assert not Path("runs/models").exists()
    first = json.loads(reproduce("table3").out)
    (folder,) = Path("runs/models").iterdir()
    sample = pc_adv.load_data("shapes", points=32).sample(8)
    accuracy = pc_adv.evaluate(pc_adv.load_victim(folder), sample, PGD(), LinfBall(0.05)).robust_accuracy
    header, maximum, *_, deepsym = rows_of("runs/table3-smoke/table3.csv")
    assert header == ["Pooling", "PointNet", "Paper", "DeepSets", "Paper", "DSS", "Paper"]
    assert maximum == ["MAX", f"{100 * accuracy:.1f}", "16.1", "", "21.8", "", "21.5"]
    assert deepsym == ["DeepSym", "", "33.6", "", "26.9", "", "31.4"]
    assert "synthetic shapes at 32 points, 1 epoch with rotation, PGD-1" in " ".join(first["tables"][1]["notes"])

    monkeypatch.delattr(store, "train")
    for name in ("table4", "figure12", "figure13", "figure15"):
        assert all(Path(figure).stat().st_size > 9000 for figure in json.loads(reproduce(name).out)["figures"])
    assert all(rows_of("runs/table4-smoke/table4.csv")[1])
    monkeypatch.delattr(store, "evaluate")
    for name in ("figure3", "figure6a", "table7"):
        reproduce(name)
    assert rows_of("runs/figure6a-smoke/figure6a.csv")[1][2:] == ["", maximum[1], "27.3"]

    shutil.rmtree("runs/models")
    assert json.loads(reproduce("table3").out) == first
    assert json.loads(reproduce("table3", "--redraw", "--data", "nowhere").out) == first
    assert "other settings" in reproduce("table3", "--epochs", 2, status=2).err
    assert "nothing measured for table4" in reproduce("table4", "--redraw", "--out", "runs/table3-smoke", status=2).err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("table3 --model pointnet", "train their own"),
        ("table1 --pooling max", "trains nothing"),
        ("table3 --pooling maxx", "pooling must be one of"),
        ("table7", "signed agreement"),
    ],
)
def test_what_an_experiment_refuses_before_it_starts(run_command, command, message):
    assert message in run_command(cli.main, "reproduce", *command.split(), status=2).err
    assert not Path("runs").exists()


class Linear:
    """Stands in for a stored model. Each step of PGD raises its wrong logit by 0.1 * 0.05 * 60 = 0.3."""

    victim = Victim(linear_model(np.stack([np.zeros((4, 3)), np.full((4, 3), 5.0)], axis=-1), np.array([1.5, 0])))


def test_the_loss_curve_climbs_at_the_known_rate_to_the_known_top():
    examples = Examples(np.zeros((5, 4, 3)), np.zeros(5, int))
    values = sweeps.losses_by_step(Linear, examples, range(25), 0)["values"]
    assert (np.diff(values[:10]) > 0).all()
    np.testing.assert_allclose(values[20:], np.logaddexp(0, 0.05 * 60 - 1.5), atol=1e-3)


def test_one_long_run_gives_the_accuracy_of_every_shorter_one():
    examples, ball = Examples(normal(60, 4, 3) / 30, np.zeros(60, int)), LinfBall(0.05)
    results = {
        steps: pc_adv.evaluate(Linear.victim, examples, PGD(steps=steps, step_size=0.1), ball) for steps in (2, 5, 20)
    }
    expected = [100 * result.robust_accuracy for result in results.values()]
    assert expected[0] > expected[1] > expected[2]
    assert sweeps.holding_after(results[20], list(results)) == pytest.approx(expected)


def test_a_vector_is_not_its_own_neighbour():
    assert embeddings.neighbour_agreement(np.array([[0.0], [1], [3], [9]]), np.array([0, 0, 1, 1])) == 0.75


def test_each_seed_has_its_own_clouds(shapes):
    samples = claims.disjoint_samples(shapes[1], 3, 16, 0)
    assert len({index for sample in samples for index in sample.indices}) == 48
    assert all((np.bincount(sample.labels) == 2).all() for sample in samples)


def test_the_margins_are_those_of_a_paired_t_test():
    first, second = normal(2, 3, 40) > 0
    margins = (
        np.ptp(ttest_rel(*pair).confidence_interval()) / 2
        for pair in ((1.0 * first.ravel(), 1.0 * second.ravel()), (first.mean(axis=1), second.mean(axis=1)))
    )
    expected = [f"{100 * (first.mean() - second.mean()):+.1f}", " / ".join(f"{100 * own:.1f}" for own in margins)]
    assert claims.difference_cells(1.0 * first - second) == expected


def claims_with(change):
    """A run that has only a pooling of its own, which did exactly as the stored MAX."""
    stored = read_json(shipped_records() / "claims/records.json")
    stored["cells"] = {key.replace("max", "my:Pool"): own for key, own in stored["cells"].items() if "max/" in key}
    change(stored["settings"])
    write_json(Path("records.json"), stored)
    return claims.tables(Records.read(Path()))


def test_a_researchers_pooling_stands_beside_the_stored_rows_and_pairs_with_them():
    accuracies, differences, _ = claims_with(lambda _: None)
    rows, pairs = ({row[0]: row[1:] for row in table.rows} for table in (accuracies, differences))
    assert list(rows) == ["MAX", "SUM", "MEDIAN", "FSPool", "SoftPool", "DeepSym", "my:Pool"]
    assert pairs["my:Pool minus MAX"][::2] == ["+0.0", "+0.0"]
    assert [-float(own) for own in pairs["my:Pool minus DeepSym"][::2]] == list(
        map(float, pairs["DeepSym minus MAX"][::2])
    )


@pytest.mark.parametrize(
    ("change", "rows", "note"),
    [
        (lambda own: own["clouds"][0].update(sha256="other"), 7, "another copy of the data"),
        (lambda own: own["recipe"].update(epochs=2), 1, "recipe.epochs was 24 and is now 2"),
        (lambda own: own.update(suite_version=99), 1, "suite_version"),
    ],
)
def test_stored_rows_pair_only_on_the_same_clouds_and_show_only_at_the_same_budget(change, rows, note):
    accuracies, differences, _ = claims_with(change)
    assert (len(accuracies.rows), differences.rows) == (rows, [])
    assert note in " ".join(accuracies.notes)


def test_the_full_length_run_of_max_is_figure_6as_own_and_the_short_runs_differ_only_in_length():
    short, full = REGIMES["cpu"]["scaled"], REGIMES["paper"]["pgd1"]
    assert replace(short, recipe=replace(short.recipe, epochs=250, schedule="staircase")) == full
    for share in (0.1, 0.3, 0.5, 0.7, 0.99):
        steps = [(own.recipe, round(share * own.recipe.epochs * 117)) for own in (short, full)]
        rates = [float(recipe.rate_schedule(117)(step)) for recipe, step in steps]
        momenta = [float(recipe.norm_momentum(step)) for recipe, step in steps]
        assert rates == pytest.approx([1e-3 * 0.7 ** int(share * 250 * 117 * 32 / 200_000)] * 2)
        assert momenta[0] == momenta[1]


@pytest.mark.slow
def test_the_lead_runs_with_max_at_two_lengths(run_command):
    run_command(cli.main, *"reproduce lead --budget smoke --pooling max --pooling deepsym --out out".split())
    assert [row[:2] for row in rows_of("out/lead-differences.csv")[1:]] == [
        ["DeepSym, 2 epochs", "MAX, 2 epochs"],
        ["DeepSym, 2 epochs", "MAX, 1 epoch"],
        ["MAX, 1 epoch", "MAX, 2 epochs"],
    ]


def test_pgds_last_step_is_judged_whatever_happened_before(tmp_path):
    clouds = np.zeros((3, 1, 3), np.float32)
    clouds[:, 0, 0] = 0.04, 0.06, 1.0

    def scores(points):  # Class 1 wins below 0, and in a groove that PGD crosses on its way down from 1.
        heights = points[:, 0, 0]
        groove = 2 * tf.cast((heights > 0.955) & (heights < 0.97), "float32")
        return tf.stack([heights - groove, 0 * heights], axis=1)

    model, examples = object.__new__(store.StoredModel), pc_adv.Examples(clouds, np.zeros(3, int))
    model.folder, model.victim = tmp_path, pc_adv.Victim(scores, outputs="logits")
    assert model.held_at_last_step(examples, 0)[0].tolist() == [False, True, True]
    assert model.attacked(examples, pc_adv.PGD(), 0).adversarial_predictions.tolist() == [1, 0, 1]
    assert model.held_at_last_step(examples.subset(np.array([1])), 0) == ([True], 0)


@pytest.mark.slow
def test_the_claims_run_and_the_audit_is_judged_on_the_clouds_of_pgd(run_command):
    run_command(cli.main, *"reproduce claims --budget smoke --pooling sum --out out".split())
    records = Records.read(Path("out"))
    assert list(records) == ["sum/0", "sum/1"]
    assert records["sum/0"]["model"] != records["sum/1"]["model"]
    for folder in Path("runs/models").iterdir():
        pgd, audit = (pc_adv.Result.load(next(folder.glob(f"{kind}-*"))) for kind in ("pgd", "audit"))
        assert pgd.settings["data"] == audit.settings["data"]
