import json
import shutil

import numpy as np
import pytest

import pc_adv
from pc_adv import PGD, InputError, LinfBall, cli
from pc_adv.core.auditing.findings import Finding
from pc_adv.core.cards import with_result
from pc_adv.core.checkpoints import read_card
from pc_adv.core.files import read_json, write_json
from pc_adv.fitting import rotated


def test_rotating_keeps_heights_and_radii_and_turns_each_cloud_its_own_way(shapes):
    before, after = shapes[1].inputs(), rotated(shapes[1], 0).inputs()
    turns = (after[..., 0] + 1j * after[..., 2]) / (before[..., 0] + 1j * before[..., 2])
    np.testing.assert_array_equal(after[..., 1], before[..., 1])
    np.testing.assert_allclose(turns / turns[:, :1], 1, atol=1e-3)
    np.testing.assert_allclose(abs(turns), 1, atol=1e-3)
    assert abs(turns[:, 0].mean()) < 0.2


def test_a_card_takes_rotated_figures_once(run_command, trained_run):
    shutil.copytree(trained_run.folder, "run")
    printed = run_command(cli.main, *"evaluate run --data shapes --rotate --limit 8 --out turned --json".split())
    run_command(cli.main, "record", "run", "turned")
    result, card = json.loads(printed.out), read_card("run")
    assert card.items() >= trained_run.card.items()
    assert [card[f"rotated_{name}"] for name in ("clean_accuracy", "pgd_accuracy", "pgd_examples")] == [
        result["clean_accuracy"],
        result["robust_accuracy"],
        8,
    ]
    assert "--overwrite" in run_command(cli.main, "record", "run", "turned", status=2).err


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("model", {"sha256": "0"}, "other weights"),
        ("model", {"attacker": "oblivious"}, "flatter"),
        ("data", {"shape": [32, 3]}, "of shape"),
        ("threat", LinfBall(0.01).describe(), "threat"),
        ("attack", PGD(steps=10).describe(), "not the paper's PGD-200"),
    ],
)
def test_what_a_card_refuses(trained_run, tmp_path, part, change, message):
    result = read_json(trained_run.folder / "result.json")
    write_json(tmp_path / "result.json", result)
    assert with_result(trained_run.card, tmp_path, overwrite=True) == trained_run.card
    result["settings"][part] |= change
    write_json(tmp_path / "result.json", result)
    with pytest.raises(InputError, match=message):
        with_result(trained_run.card, tmp_path, overwrite=True)


def test_a_card_takes_an_audit_with_its_warnings(trained_run, tmp_path):
    tables = dict.fromkeys(("stages", "curve", "other_threats", "classes"), ())
    pc_adv.Audit(result=trained_run.result, warnings=[Finding("code", "", "", "")], **tables).save(tmp_path)
    card = with_result(trained_run.card, tmp_path, overwrite=False)
    assert (card["audit_accuracy"], card["audit_warnings"]) == (trained_run.result.robust_accuracy, ["code"])
