"""`pc-adv reproduce`, and the forms in which its tables are written."""

import csv
import io
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from keras import ops

import pc_adv
from pc_adv import cli
from pc_adv.attacks import CarliniWagner
from pc_adv.dupnet import DUPNet
from pc_adv.experiments import study, table1
from pc_adv.experiments.tables import Table
from pc_adv.results.records import Records
from pc_adv.victims.passes import Passes
from tests.helpers import linear_model, normal


def test_the_papers_pairs(modelnet40):
    test = pc_adv.load_data(modelnet40)
    sources, targets = table1.choose_pairs(test, None, 0)
    assert len(set(zip(sources.indices, targets, strict=True))) == 2250
    assert set(targets) == set(sources.labels) == {5, 35, 33, 22, 37, 2, 4, 0, 30, 8}
    assert (targets != sources.labels).all()
    assert set(Counter(table1.choose_pairs(test, 50, 0)[0].labels).values()) == {5}


def test_only_the_pairs_that_failed_get_the_longer_search():
    victim, clouds = (
        pc_adv.Victim(linear_model(np.eye(12, 3).reshape(4, 3, 3) * 20, np.array([4.0, 3, -8]))),
        np.zeros((2, 4, 3)),
    )
    short, targets = CarliniWagner(steps=10, rounds=1), np.array([1, 2])
    assert table1.Budget(2, short, 2, None).towards(victim, clouds, targets).success.tolist() == [True, False]
    found = table1.Budget(2, short, 2, None, CarliniWagner(steps=200, rounds=1)).towards(victim, clouds, targets)
    assert (victim.predictions(found.adversarial).tolist(), found.queries.tolist()) == ([1, 2], [10, 200])


@pytest.mark.slow
def test_table_1_runs_and_then_resumes_without_attacking(run_command, trained_run, monkeypatch):
    DUPNet(pc_adv.load_model(trained_run.folder), pc_adv.load_model("punet")).save("own.keras")
    command = "reproduce Table1 --budget smoke --data shapes --model own.keras --out out --json".split()
    first = json.loads(run_command(cli.main, *command).out)
    rows = list(csv.reader(io.StringIO(Path("out/table1.csv").read_text())))
    assert rows[0][-2:] == ["DUP-Net", "Paper"]
    assert [row[-1] for row in rows[1:]] == ["", "84.5", "74.7", "0.0", "86.3", "5.4", "2.1", "0.8", "0.0"]
    assert [Path(figure).stat().st_size > 9000 for figure in first["figures"]] == [True, True]
    clean, attacked = (
        study.stored_clouds(Records.read(Path("out")), key, [0, 1]) for key in ("clean/clouds", "pgd/dupnet/0.025")
    )
    assert 0.02 < np.abs(attacked - clean).max() < 0.02501

    monkeypatch.delattr(Passes, "run_compiled")
    assert json.loads(run_command(cli.main, *command).out) == first
    assert "other settings" in run_command(cli.main, *command, "--seed", 1, status=2).err


@pytest.mark.slow
def test_table_2_runs_on_a_gvg_that_our_command_trained(run_command, monkeypatch):
    # The two set abstractions have their own tests. Compiling them for each of this table's attacks takes minutes.
    monkeypatch.setattr(
        "pc_adv.pointnet.pointnet2_cls_ssg._two_levels",
        lambda points, *_: (points[:, :4], ops.matmul(points[:, :4], normal(3, 256))),
    )
    monkeypatch.setattr("pc_adv.pointnet.pointnet2_cls_ssg.farthest_point_sample", lambda *_, **__: None)
    np.savez("data.npz", data=pc_adv.load_data("shapes", points=32).inputs(slice(10)), label=[0, 1] * 5)
    flags = "--backbone gvg --recipe growing --epochs 1 --points 32".split()
    run_command(cli.main, "train", "--data", "data.npz", *flags, "--out", "run", "--attack-limit", 1)
    command = "reproduce table2 --budget smoke --data data.npz --model run --out out --json".split()
    table = json.loads(run_command(cli.main, *command).out)["tables"][0]
    assert table["rows"][2][0::2] == ["L-infinity 0.05", "5.4", "2.2", "0.0"]
    assert all(float(row[7]) <= min(map(float, row[1:7:2])) for row in table["rows"])
    assert {path.name for path in Path("out").glob("*.png")} == {"figure2.png", "figure10.png"}


@pytest.mark.parametrize(("name", "message"), [("table1", "pc-adv defend"), ("table2", "--backbone gvg")])
def test_a_table_refuses_another_kind_of_model(run_command, trained_run, name, message):
    assert message in run_command(cli.main, "reproduce", name, "--model", trained_run.folder, status=2).err


def test_cells_stay_text():
    table = Table("name", "C&W", ["a|b", "=1+1"], [["<i>x_y</i>\n50%", "-0.5"]])
    assert table.markdown() == "**C&W**\n\n| a\\|b | =1+1 |\n|---|---|\n| \\<i\\>x\\_y\\</i\\> 50% | -0.5 |\n"
    assert list(csv.reader(io.StringIO(table.csv()))) == [["a|b", "'=1+1"], ["<i>x_y</i>\n50%", "-0.5"]]
    assert r"\caption{C\&W.}" in table.latex()
    assert r"\textless{}i\textgreater{}x\_y\textless{}/i\textgreater{} 50\% & -0.5 \\" in table.latex()
