import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

import pc_adv
from pc_adv import PGD, InputError, LinfBall, cli
from pc_adv.auditing.findings import Finding
from pc_adv.clouds.fitting import rotated
from pc_adv.results.checkpoints import read_card
from pc_adv.results.formats import read_json, write_json
from pc_adv.training.cards import with_result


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
    assert card["measurements"][:2] == trained_run.card["measurements"]
    assert card["pgd_accuracy"] == trained_run.card["pgd_accuracy"]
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
        ("model", {"defence_settings": {}}, "another defence"),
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


@pytest.mark.parametrize(
    ("part", "change", "suite"),
    [("threat", LinfBall(0.01), "PGD-200"), ("attack", PGD(step_size=1e-4), "PGD-200 on the cross-entropy")],
)
def test_another_threat_or_attack_is_listed_and_leaves_the_headline_alone(trained_run, tmp_path, part, change, suite):
    result = read_json(trained_run.folder / "result.json")
    result["settings"][part] = change.describe()
    result["per_example"]["adversarial_predictions"] = result["per_example"]["labels"]
    write_json(tmp_path / "result.json", result)
    card = with_result(trained_run.card, tmp_path, overwrite=False)
    *earlier, added = card.pop("measurements")
    assert card | {"measurements": earlier} == trained_run.card
    assert (added["threat"], added["suite"], added["accuracy"]) == (result["settings"]["threat"], suite, 1)


@pytest.mark.parametrize(("name", "version"), [("standard", 2), ("quick", 2), ("PGD-200", 1)])
def test_only_the_standard_suite_gives_a_card_its_audited_figure(trained_run, tmp_path, name, version):
    tables = dict.fromkeys(("stages", "curve", "other_threats", "classes"), ())
    settings = trained_run.result.settings | {"suite": {"name": name, "version": version}}
    result = replace(trained_run.result, settings=settings, adversarial_predictions=trained_run.result.labels)
    pc_adv.Audit(result=result, warnings=[Finding("code", "", "", "")], **tables).save(tmp_path)
    card = with_result(trained_run.card, tmp_path, overwrite=False)
    assert [card["measurements"][-1][key] for key in ("suite", "version", "warnings")] == [name, version, ["code"]]
    assert card.get("audit_accuracy") == (1 if name == "standard" else None)
    assert card["pgd_accuracy"] == trained_run.card["pgd_accuracy"]
