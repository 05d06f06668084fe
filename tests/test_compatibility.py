"""What earlier releases offered and stored. These lists and the files in `stored` only ever grow.

Commit 02f5dab wrote `stored/1/02f5dab` by way of `stored/write.py`. The files beside it are of the same format.
"""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import capsnet_gtsrb
import pc_adv
import pc_adv.attacks
import pc_adv.dupnet
import pc_adv.gvg
import pc_adv.pointnet
import pc_adv.pooling
from pc_adv import cli
from pc_adv.results.checkpoints import read_card
from pc_adv.results.formats import FORMAT_VERSION, read_json
from tests.stored.write import COMMANDS, PROGRAMS, described

STORED = Path(__file__).parent / "stored" / "1"
WRITTEN = STORED / "02f5dab"
JSON_FILES = sorted(set(STORED.rglob("*.json")) - {STORED / "scores.json"})
RESULTS = [path.parent for path in JSON_FILES if path.name == "result.json"]
CARDS = [path for path in JSON_FILES if path.name == "card.json" or path.parent.name == "cards"]
RELEASED = {
    pc_adv: "PGD Examples InputError L2Ball LinfBall PointCloudClassifier Result Victim evaluate export get_recipe "
    "Reach "
    "load_data load_model load_splits load_victim read_cloud run_attack train Audit audit "
    "Adapter Attack Defence Goal Objective Spec Stage Suite Task Threat TrainingStep get_suite "
    "certify compare BoxNet CloudCorruptions Lidar Occlusion Profile Rotation StrayPoints",
    pc_adv.attacks: "APGD BIM FGSM MIM NES SPSA AddPoints AddedPoints DropPoints DroppedPoints Evolution Patches SimBA "
    "CarliniWagner RandomSearch DropPatches GuidedPGD GuidedSearch",
    pc_adv.dupnet: "DUPNet PUNet import_punet",
    pc_adv.gvg: "GatherPGD GvGPointNet2",
    pc_adv.pointnet: "PointNet PointNet2 import_pointnet",
    pc_adv.pooling: "AttentionPooling DeepSymPooling FSPooling GatedAttentionPooling MaxPooling MedianPooling "
    "PMAPooling SoftPooling SumPooling BoxPooling",
    capsnet_gtsrb: "CapsAttack CapsuleNet LeNet VGGNet export get_recipe import_ameen load_data load_model "
    "load_splits load_victim read_image train Square audit get_suite Affine ContrastNet Shadow SignCorruptions Sticker "
    "CompactNet",
}


def name_of(path):
    return path.relative_to(STORED).as_posix()


def raw(path):
    content = json.loads(path.read_text())
    del content["format_version"]
    return content


def leaves(node, path=""):
    if not (node and isinstance(node, dict | list)):
        return {path: node}
    items = node.items() if isinstance(node, dict) else enumerate(node)
    return {own: leaf for key, value in items for own, leaf in leaves(value, f"{path}/{key}").items()}


def renamed(path):
    """Where a value of format 1 is now."""
    path = re.sub(r"(threat|dropped|added)/kind$", r"\1/name", path).replace("/vast_radius", "/unbounded_radius")
    return re.sub(r"^/iterates/(\d+)", lambda found: f"/cells/{int(found[1]) + 1}", path)


def assert_holds_all(found, stored, *, but="$^", tolerance=0):
    """Every value of `stored` is in `found`, except those whose path matches `but`."""
    # No attack has a `target_rank` any more. Where one was set, it stays.
    kept = {path: leaf for path, leaf in leaves(stored).items() if not (path.endswith("/target_rank") and leaf is None)}
    wanted = {renamed(path): leaf for path, leaf in kept.items() if not re.search(but, path)}
    found = leaves(json.loads(json.dumps(found)))
    assert wanted
    for path, leaf in wanted.items():
        expected = pytest.approx(leaf, rel=tolerance, abs=tolerance) if isinstance(leaf, float) else leaf
        assert found.get(path, "missing") == expected, path


@pytest.fixture
def released(run_command):
    """Copies the release's files here. Then it runs a line, or repeats the one that wrote a folder."""
    shutil.copytree(WRITTEN, ".", dirs_exist_ok=True)

    def run(line, *flags, status=0):
        program, *arguments = (f"{COMMANDS[line][0]} --out {line}" if line in COMMANDS else line).split()
        return run_command(PROGRAMS[program], *arguments, *flags, status=status)

    return run


@pytest.mark.parametrize("package", RELEASED, ids=lambda package: package.__name__)
def test_the_public_names(package):
    assert sorted(package.__all__) == sorted(RELEASED[package].split())
    assert all(getattr(package, name).__doc__ for name in package.__all__)


@pytest.mark.parametrize("name", json.loads((STORED / "scores.json").read_text()))
def test_a_stored_model_gives_its_scores(name):
    is_sign = name == "capsnet"
    victim = (capsnet_gtsrb if is_sign else pc_adv).load_victim(STORED / f"{name}.keras")
    inputs = np.sin(np.arange(3072)).reshape(1, 32, 32, 3) ** 2 if is_sign else np.load(STORED / "data.npz")["data"][:1]
    np.testing.assert_allclose(victim.scores(inputs), json.loads((STORED / "scores.json").read_text())[name], atol=1e-4)


def test_a_finished_run_opens_whole():
    card, result = read_card(STORED / "finished"), pc_adv.Result.load(STORED / "finished")
    assert (result.robust_accuracy, len(result.distances)) == (card["pgd_accuracy"], card["pgd_examples"])
    assert pc_adv.load_victim(STORED / "finished").describe()["sha256"] == card["model"]["sha256"]
    assert pc_adv.get_recipe(STORED / "finished").epochs == 2
    assert capsnet_gtsrb.get_recipe("capsnet", STORED / "capsnet-settings.json").update == "muon"


def test_an_unfinished_run_resumes_to_the_finished_one(run_command):
    shutil.copytree(STORED / "unfinished", "run")
    printed = run_command(cli.main, "train", "--data", STORED / "data.npz", "--recipe", "run", "--out", "run")
    assert "after epoch 1 of 2" in printed.err
    kernels = (pc_adv.load_model(run).output_layer.kernel for run in ("run", STORED / "finished"))
    np.testing.assert_allclose(*kernels, atol=2e-3)


def test_a_stored_audit_opens_and_its_shards_merge_over_it(run_command):
    stored = pc_adv.Audit.load(shutil.copytree(STORED / "audit", "out"))
    assert (stored.summary()["passed"], stored.summary()["nan_examples"]) == (None, 0)
    run_command(cli.main, "merge", STORED / "audit-shards", "--out", "out", "--overwrite")
    merged = pc_adv.Audit.load("out")
    assert (merged.stages, merged.curve, merged.warnings) == (stored.stages, stored.curve, stored.warnings)


def test_a_stored_shard_of_an_evaluation_joins_a_new_one(run_command):
    shutil.copytree(STORED / "evaluation-shard", "out")
    flags = [STORED / "max.keras", "--data", STORED / "four.npz", "--steps", 2, "--batch-size", 2, "--epsilon", 0.05]
    assert "1 of 1 steps" in run_command(cli.main, "evaluate", *flags, "--shard", "1/2", "--out", "out").err
    run_command(cli.main, "evaluate", *flags, "--shard", "2/2", "--out", "out")
    assert json.loads(run_command(cli.main, "merge", "out", "--json").out)["examples"] == 4


@pytest.mark.parametrize("path", JSON_FILES, ids=name_of)
def test_every_stored_value_is_read(path):
    assert_holds_all(read_json(path), raw(path))


@pytest.mark.parametrize("folder", RESULTS, ids=name_of)
def test_a_result_or_an_audit_opens_whole_and_is_saved_whole(folder):
    is_audit = (folder / "audit.json").exists()
    (pc_adv.Audit if is_audit else pc_adv.Result).load(folder).save("again")
    for name in ("result.json", "audit.json")[: 1 + is_audit]:
        assert_holds_all(raw(Path("again", name)), raw(folder / name), tolerance=1e-12)


@pytest.mark.parametrize("name", ["pgd", "drop", "patches", "audit", "square", "signs-audit"])
def test_stored_adversarial_inputs_get_their_stored_labels(name):
    is_sign, result = name in ("square", "signs-audit"), pc_adv.Result.load(WRITTEN / name)
    victim = capsnet_gtsrb.load_victim(WRITTEN / "signs.keras") if is_sign else pc_adv.load_victim(WRITTEN / "run")
    clouds = np.load(WRITTEN / name / "adversarial.npy")
    answers = [victim.predictions(own[None, ~np.isnan(own).reshape(len(own), -1).any(axis=1)])[0] for own in clouds]
    assert answers == result.adversarial_predictions.tolist()
    assert victim.describe()["sha256"] == result.settings["model"]["sha256"]


def test_stored_attacks_and_threats_read_as_they_are_described_now():
    now = described()
    now["Square"]["first_share"] = 0.3  # Its default then.
    assert read_json(WRITTEN / "described.json") == now


@pytest.mark.parametrize("path", CARDS, ids=name_of)
def test_a_card_gains_a_measurement_for_each_figure(path):
    old, card, expected = raw(path), read_json(path), []
    for prefix, kind in re.findall(r"\b(rotated_)?(clean|pgd|audit)_accuracy", " ".join(old)):
        suite = {"clean": (None, None), "pgd": ("PGD-200", None), "audit": ("standard", 1)}[kind]
        sample = {"name": old["data"]["test"]["name"] + (prefix and ", rotated")}
        figures = {name: old.get(f"{prefix}{kind}_{name}") for name in ("accuracy", "examples", "warnings", "interval")}
        (own,) = (
            m
            for m in card["measurements"]
            if (m["suite"], m["version"], m["sample"]["name"]) == (*suite, sample["name"])
        )
        assert (own["accuracy"], own["sample"]["examples"]) == (figures["accuracy"], figures["examples"])
        assert own["interval"] == pytest.approx(figures["interval"] or own["interval"])
        assert own["warnings"] == (figures["warnings"] or [])
        assert (own["threat"], own["attacker"]) == (
            (card["pgd_threat"], old.get("pgd_attacker")) if suite[0] else (None, None)
        )
        expected.append(own)
    assert len(card["measurements"]) == len(expected)


@pytest.mark.parametrize("path", [path for path in CARDS if "schedule" in raw(path)["recipe"]], ids=name_of)
def test_a_cards_recipe_can_be_trained_again(path):
    old = raw(path)
    recipe = pc_adv.get_recipe(path) if old["domain"] == "clouds" else capsnet_gtsrb.get_recipe("vgg", path)
    assert_holds_all(recipe.describe(), old["recipe"])
    assert recipe.describe() == read_json(path)["recipe"]


def test_old_results_are_recorded_as_the_release_recorded_them(released):
    card = json.loads(released("pc-adv record run pgd audit rotated --json").out)
    assert_holds_all(raw(Path("run/card.json")), raw(Path("recorded/card.json")), tolerance=1e-12)
    new, upgraded = (
        {f"{own['suite']} on {own['sample']['name']}": own for own in one["measurements"]}
        for one in (card, read_card("recorded"))
    )
    assert new.keys() == upgraded.keys()
    assert_holds_all(new, upgraded, tolerance=1e-12)
    assert "has that figure" in released("pc-adv record recorded audit", status=2).err


@pytest.mark.parametrize("path", [path for path in CARDS if "pgd_accuracy" in raw(path)], ids=name_of)
def test_a_card_keeps_its_figures_when_another_is_recorded(released, path):
    old, result = raw(path), json.loads(Path("drop/result.json").read_text())
    result["settings"]["model"]["sha256"] = old["model"]["sha256"]
    result["settings"]["data"] |= {name: old["data"]["test"][name] for name in ("name", "shape")}
    Path("drop/result.json").write_text(json.dumps(result))
    shutil.copy(path, "run/card.json")
    released("pc-adv record run drop")
    assert_holds_all(card := raw(Path("run/card.json")), old, tolerance=1e-12)
    assert (card["measurements"][-1]["threat"]["name"], card["measurements"][-1]["accuracy"]) == (
        "drop",
        result["robust_accuracy"],
    )


ELSEWHERE = "seconds|/versions/|/hardware"  # What differs when the same work is done again.


@pytest.mark.parametrize("name", ["pgd", "drop", "patches", "square"])
def test_an_unfinished_evaluation_resumes_to_the_finished_one(released, name):
    flags = ["--attack", "square#first_share=0.3"] if name == "square" else []
    if flags:  # Its default has changed, and batches of two different attacks must not be joined.
        assert "first_share was 0.3" in released("unfinished-square", status=2).err
    assert "1 of 2" in released(f"unfinished-{name}", *flags).err
    assert_holds_all(
        raw(Path(f"unfinished-{name}/result.json")), raw(Path(name, "result.json")), but=ELSEWHERE, tolerance=1e-5
    )


@pytest.mark.parametrize("name", ["run", "punet"])
def test_unfinished_training_resumes_to_the_finished_run(released, name):
    assert "after epoch 1 of 2" in released(f"unfinished-{name}").err
    for file in ("history.json", "card.json"):
        found, stored = (raw(Path(folder, file)) for folder in (f"unfinished-{name}", name))
        # Sign steps blow up a change of rounding: oneDNN alone moves this epoch's loss by 0.05.
        unsteady, varying = "/epochs/1/(accuracy|loss)" if name == "run" else "$^", f"{ELSEWHERE}|/model/sha256|/note"
        assert_holds_all(found, stored, but=f"{varying}|{unsteady}", tolerance=2e-3)
        assert_holds_all(found, stored, but=varying, tolerance=0.12)


def test_an_unfinished_capsattack_resumes_to_the_finished_one(released):
    assert "after iteration 1" in released("unfinished-attack").err
    found, stored = (raw(Path(folder, "attack.json")) for folder in ("unfinished-attack", "attack"))
    assert_holds_all(found, stored, but=ELSEWHERE, tolerance=1e-4)


@pytest.mark.parametrize(("program", "name"), [("pc-adv", "audit"), ("capsnet-gtsrb", "signs-audit")])
def test_shards_merge_over_the_whole_audit_into_the_same(released, program, name):
    released(f"{program} merge {name}-shards --out {name} --overwrite")
    for file in ("audit.json", "result.json"):
        assert_holds_all(raw(Path(name, file)), raw(WRITTEN / name / file), but="seconds", tolerance=1e-12)
    for stored in (WRITTEN / name).glob("*.npy"):
        np.testing.assert_array_equal(np.load(Path(name, stored.name)), np.load(stored))


def test_shards_of_an_earlier_suite_are_not_mixed_with_new_ones(released):
    assert "other settings" in released("audit-shards", status=2).err


@pytest.mark.parametrize("name", ["table3", "capsattack", "black-box", "affine"])
def test_an_experiment_reports_its_stored_cells_and_measures_nothing(released, monkeypatch, name):
    stored, written = raw(WRITTEN / name / "records.json")["cells"], []
    monkeypatch.setattr("pc_adv.results.records.write_json", lambda _, content, **__: written.extend(content["cells"]))
    released(name)
    assert set(written) <= {"environment", *stored}
    if name == "table3":
        assert Path("table3/table3.csv").read_text() == (WRITTEN / "table3/table3.csv").read_text()
    else:
        assert_holds_all(raw(Path(name, "summary.json")), raw(WRITTEN / name / "summary.json"), tolerance=1e-9)


@pytest.mark.parametrize("name", ["run", "clean", "drop", "square", "attack", "affine"])
def test_overwrite_replaces_a_stored_folder_but_for_the_users_files(released, name):
    Path(name, "notes.png").write_text("mine")
    before = {path: path.stat().st_ino for path in Path(name).iterdir()}
    shutil.copytree(name, "kept", copy_function=os.link)  # So that no new file gets an old one's number.
    released(name, "--overwrite", *(["--epsilon", 0] if name == "run" else []))
    assert [path.name for path, number in before.items() if path.stat().st_ino == number] == ["notes.png"]


def test_a_stored_description_of_an_export_is_used(released):
    released("pc-adv export run --out base")
    stored = json.loads(Path("pc_adv.json").read_text())
    assert_holds_all(raw(path := Path("base/1/assets.extra/pc_adv.json")), raw(Path("pc_adv.json")))
    path.write_text(json.dumps(stored | {"class_names": list("xyz")}))
    victim = pc_adv.load_victim("base")
    assert (list(victim.spec.class_names), victim.spec.points) == (list("xyz"), stored["points"])


@pytest.mark.parametrize(
    ("file", "load"),
    [
        ("recorded/card.json", read_card),
        ("drop/result.json", pc_adv.Result.load),
        ("run/settings.json", pc_adv.get_recipe),
    ]
    + [(f"audit/{name}.json", pc_adv.Audit.load) for name in ("audit", "result")],
)
def test_damage_is_a_message_and_a_newer_format_is_refused(released, file, load):
    path, whole, refused = Path(file), Path(file).read_text(), 0
    for key in dict.fromkeys(re.findall(r'"(\w+)":', whole)):
        for damaged in (f'"lost_{key}":', f'"{key}": null, "lost_{key}":'):
            path.write_text(whole.replace(f'"{key}":', damaged))
            try:
                load(path.parent)
            except pc_adv.InputError as error:
                refused += str(path.parent) in str(error)
    assert refused > 4
    newer = whole.replace('"format_version": 1', f'"format_version": {FORMAT_VERSION + 1}')
    for text, message in ((whole[:-9], "Cannot read .* as JSON"), (newer, "newer than this release reads")):
        path.write_text(text)
        with pytest.raises(pc_adv.InputError, match=message):
            load(path.parent)
