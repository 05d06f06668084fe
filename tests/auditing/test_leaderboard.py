import json
import re
import shutil
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest

import pc_adv
from capsnet_gtsrb import cli as signs_cli
from pc_adv import cli
from pc_adv.attacks.pgd import ANNEALED
from pc_adv.auditing.leaderboard import measuring, records, standings
from pc_adv.auditing.leaderboard.page import page_of
from pc_adv.auditing.leaderboard.records import Record, Trial, suite_title, to_flags
from pc_adv.auditing.leaderboard.tables import main_grid
from pc_adv.auditing.suites import VERSION, Suite
from pc_adv.clouds.data.published import MODELNET10_CLASSES
from pc_adv.results.checkpoints import shipped_cards
from pc_adv.results.formats import read_json, write_json

SHIPPED = standings.read_records([standings.shipped_folder()])
ROBUST = next(file for file, own in SHIPPED.items() if (own.name, own.board) == ("robust", "ModelNet40"))
HEIGHTS = np.linspace(0.011, 0.391, 20)


def edited(change, name="mine"):
    stored = read_json(ROBUST) | {"name": name}
    change(stored)
    write_json(path := Path("own", f"{name}.json"), stored)
    return path


def flipped(bits, where):
    place = int(np.argmax(where))
    return bits[:place] + "10"[int(bits[place])] + bits[place + 1 :]


def test_every_shipped_classifier_has_a_finished_row_on_its_boards_one_sample():
    boards = standings.standings(SHIPPED.values())
    assert len({own.board for own in boards}) == len(boards)
    classifiers = {
        name for kind in ("clouds", "signs") for name, card in shipped_cards(kind).items() if card.get("clean_accuracy")
    }
    assert classifiers <= {record.name for own in boards for record in own.ranked}


def test_no_shipped_audit_is_above_pgd_on_the_same_examples():
    for record in SHIPPED.values():
        figures = record.worked_out()
        assert figures["robust"].accuracy <= figures["audit"].accuracy <= figures["pgd"].accuracy, record.name


def test_models_lists_the_audit_of_each_row_whose_ball_is_on_its_card(run_command):
    lines = [line for main in (cli.main, signs_cli.main) for line in run_command(main, "models").out.splitlines()]
    rows = {tuple(cells[:2]): cells for cells in (re.split(r"\s{2,}", line.strip()) for line in lines)}
    alike = [own for own in SHIPPED.values() if f"radius {own.radius:.4g}" in rows.get((own.name, own.board), [""])[-1]]
    assert {"robust-rotated", "vgg"} < {own.name for own in alike}
    for record in alike:
        assert f"{record.worked_out()['audit'].accuracy:.1%} of 500" in rows[record.name, record.board], record.name


def test_a_row_shows_how_many_points_its_model_takes():
    grid = main_grid(standings.standings(SHIPPED.values())[0])
    points = {row[0]: row[grid.header.index("Points")] for row in grid.texts()}
    assert (points["robust"], points["3dcertify-ibp"]) == ("1,024", "64")


def _revive(stored):
    trial = stored["trials"][0]
    trial["holds"] = flipped(trial["holds"], ~to_flags(stored["clean"]))


def _prove_a_broken_one(stored):
    stored["certified"] = flipped(
        stored["certified"], to_flags(stored["clean"]) & ~to_flags(stored["trials"][0]["holds"])
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda own: own["figures"]["robust"].update(accuracy=0.9), "robust figure is not"),
        (lambda own: own["figures"]["clean"].update(interval=[0.83, 0.84]), "clean figure is not"),
        (lambda own: own["figures"].pop("drop"), "drop figure is not"),
        (lambda own: own.update(radius=0.04), "radius is 0.04"),
        (lambda own: own.update(board="Shapes"), "no board"),
        (lambda own: own.update(clean=own["clean"][:100]), "each of 500"),
        (lambda own: own.update(clean="yes"), "not whole: clean"),
        (lambda own: own["profile"][0]["right"].pop(), "each of 100"),
        (lambda own: own["sample"]["indices"].__setitem__(0, 10**6), "not those of"),
        (lambda own: own["model"].update(attacker="oblivious"), "ignored the model's defence"),
        (lambda own: own.update(name="VGG"), "name of a shipped model"),
        (
            lambda own: own["trials"][0].update(title=suite_title("standard", 1)),
            f"lacks: standard suite, version {VERSION}",
        ),
        (_revive, "wrong without any attack holds"),
        (_prove_a_broken_one, "proof is unsound"),
    ],
)
def test_check_names_what_is_wrong_with_a_record(run_command, change, message):
    assert message in run_command(cli.main, "leaderboard", "check", edited(change), status=2).err


def test_check_passes_an_honest_record_and_refuses_an_empty_folder(run_command):
    printed = run_command(cli.main, "leaderboard", "check", edited(lambda _: None).parent, "--json").out
    assert json.loads(printed)["records"] == len(SHIPPED) + 1
    Path("empty").mkdir()
    assert "holds no leaderboard records" in run_command(cli.main, "leaderboard", "check", "empty", status=2).err


def test_an_attack_in_either_record_of_a_model_lowers_its_figure():
    usual, attacked = Record.load(ROBUST), Record.load(ROBUST)
    holds = flipped(records.to_bits(usual.holds), usual.holds)
    attacked.trials.append(Trial(title="Mine", holds=holds, on_survivors=True, method={}))
    for order in ([usual, attacked], [attacked, usual]):
        ((row,),) = (own.ranked for own in standings.standings(order))
        assert row.holds.sum() == usual.holds.sum() - 1
    attacked.model["sha256"] = "other"
    with pytest.raises(pc_adv.InputError, match="Two different models"):
        standings.standings([usual, attacked])


def test_weak_evidence_never_leads_and_another_copy_of_the_data_stands_apart():
    sound, weak, elsewhere = (Record.load(ROBUST).model_copy(update={"name": name}) for name in ("a", "b", "c"))
    for trial in weak.trials:
        trial.holds, trial.weaknesses = weak.clean, ["query-only"]
    elsewhere.sample.sha256 = "f" * 64
    boards = standings.standings([weak, elsewhere, sound])
    assert [(own.title, [row.name for row in own.ranked]) for own in boards] == [
        ("ModelNet40", ["a", "b"]),
        ("ModelNet40, another copy of the data (ffffffff)", ["c"]),
    ]


def test_a_users_text_stays_text_on_the_page():
    record, text = Record.load(ROBUST), '"><img src=x><script>1</script>'
    record.name = record.about = record.credit = record.reading = record.trials[1].title = record.profile[0].words = (
        text
    )
    record.trials.append(Record.load(ROBUST).trials[1])
    record.reported = records.Reported(source=text, clean_accuracy=0.5)
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(page_of(standings.standings([record])))
    assert (tags.count("script"), tags.count("img"), tags.count("table")) == (1, 0, 3)


def test_build_spares_a_page_of_the_users(run_command):
    Path("site").mkdir()
    Path("site/index.html").write_text("mine")
    run_command(cli.main, "leaderboard", "build", "--out", "site", status=2)
    assert Path("site/index.html").read_text() == "mine"
    for _ in range(2):
        run_command(cli.main, "leaderboard", "build")
    assert "<td>robust</td>" in Path("runs/leaderboard/index.html").read_text()


@dataclass(frozen=True, kw_only=True)
class Idle(pc_adv.Attack):
    name, title, threats = "idle", "Idle", pc_adv.Threat

    def search(self, task):
        return task.start()


def save_model(path, classes=(0, 1)):
    """It answers with the first class if a cloud's mean height is above 0, so a shift of the height breaks it."""
    model = keras.Sequential([keras.Input((64, 3)), keras.layers.GlobalAveragePooling1D(), keras.layers.Dense(10)])
    kernel, bias = np.zeros((3, 10)), np.full(10, -99.0)
    kernel[1, list(classes)], bias[list(classes)] = (9, -9), 0
    model.set_weights([kernel, bias])
    model.save(path)


@pytest.fixture
def board(monkeypatch, run_command):
    """Synthetic rings at known heights, under ModelNet10's name. The suites do nothing."""
    angles, labels = np.linspace(0, 2 * np.pi, 64, endpoint=False), np.arange(20) % 2
    clouds = np.tile(np.stack([np.cos(angles), 0 * angles, np.sin(angles)], axis=-1), (20, 1, 1))
    clouds[..., 1] = (HEIGHTS * (1 - 2 * labels))[:, None]
    Path("data").mkdir()
    with h5py.File("data/test.h5", "w") as file:
        file["data"], file["label"] = clouds, labels
    Path("data/test_files.txt").write_text("test.h5")
    Path("data/shape_names.txt").write_text("\n".join(MODELNET10_CLASSES))
    save_model("mine.keras")
    monkeypatch.setattr(records, "SAMPLE", 12)
    monkeypatch.setattr(records, "PROFILED", 4)
    monkeypatch.setitem(
        records.BOARDS, "ModelNet10", records.BOARDS["ModelNet10"]._replace(threats=("drop", "corruptions"))
    )
    monkeypatch.setattr(standings, "shipped_folder", lambda: Path("shipped"))
    monkeypatch.setattr("pc_adv.auditing.domains.built_in_suite", lambda name, *_: Suite(name, VERSION, [Idle()]))
    monkeypatch.setattr(measuring, "PGD", lambda: pc_adv.PGD(step_size=1e-6, random_start=False))

    def add(*flags, model="mine.keras", status=0):
        flags = ("--data", "data", "--up", "y", "--no-rescale", "--json", *flags)
        printed = run_command(cli.main, "leaderboard", "add", model, *flags, status=status)
        return printed.err if status else json.loads(printed.out)

    return add


def test_a_model_joins_resumes_and_meets_a_stronger_attack(board, run_command, monkeypatch):
    with monkeypatch.context() as killed:
        killed.delattr(measuring.Entrant, "_under")
        with pytest.raises(AttributeError):
            board("--about", "Rings")
    assert "lacks: drop; corruptions" in run_command(cli.main, "leaderboard", "check", status=2).err
    first = board()
    record = Record.load(Path(first["record"]))
    assert (first["examples"], first["robust_accuracy"], record.about, len(record.trials)) == (12, 1, "Rings", 2)
    assert [row["name"] for row in first["threats"]] == ["drop", "corruptions"]
    assert not re.search(r"mine\.keras|/data|tmp", Path(first["record"]).read_text())

    shutil.move("runs/leaderboard", "shipped")
    holding = (HEIGHTS[record.sample.indices] > 0.05).mean()
    assert 0 < holding < 1
    with monkeypatch.context() as finished:
        finished.delattr(measuring, "audit_one")
        for _ in range(2):
            assert board("--attack", "fgsm")["robust_accuracy"] == holding
    assert board("--overwrite")["robust_accuracy"] == holding
    assert len(Record.load(Path(first["record"])).trials) == 3
    run_command(cli.main, "leaderboard", "check")

    save_model("swapped.keras", classes=(1, 0))
    assert "another model" in board(
        "--name", "Mine", "--classes", "data/shape_names.txt", model="swapped.keras", status=2
    )


def test_a_finished_result_counts_only_if_it_is_of_this_model_sample_and_ball(board, monkeypatch):
    monkeypatch.setattr(measuring.Entrant, "complete", lambda *_: None)
    victim, test = pc_adv.load_victim("mine.keras"), pc_adv.load_data("data", up="y", rescale=False)
    for name, count, radius in (("same", 12, 0.05), ("fewer", 10, 0.05), ("larger", 12, 0.1)):
        pc_adv.evaluate(victim, test.sample(count), ANNEALED, pc_adv.LinfBall(radius), out=name)
    assert "data.examples was 10" in board("--result", "fewer", status=2)
    assert "threat.epsilon was 0.1" in board("--result", "larger", status=2)
    assert board("--result", "same")["robust_accuracy"] == pc_adv.Result.load("same").robust_accuracy < 1


def test_measuring_anew_keeps_what_other_attacks_broke_even_if_an_answer_has_tipped(board, monkeypatch):
    monkeypatch.setattr("pc_adv.auditing.cascade.proven", lambda _, __, inputs, ___: np.zeros(len(inputs), bool))
    victim, test = pc_adv.load_victim("mine.keras"), pc_adv.load_data("data", up="y", rescale=False)
    pc_adv.evaluate(victim, test.sample(12), ANNEALED, pc_adv.LinfBall(0.05), out="theirs")
    stored = Record.load(Path(board("--result", "theirs")["record"]))
    tipped, evaluate = np.flatnonzero(stored.holds)[0], measuring.evaluate

    def tipping(*arguments, **options):
        result = evaluate(*arguments, **options)
        result.clean_predictions[tipped] = 9
        return result

    monkeypatch.setattr(measuring, "evaluate", tipping)
    monkeypatch.setattr(measuring.Entrant, "_other_answers", lambda *_: None)
    assert board("--overwrite")["robust_accuracy"] == pytest.approx((stored.holds.sum() - 1) / 12)


def test_the_sample_does_not_follow_a_models_order_of_the_classes(board, monkeypatch):
    monkeypatch.setattr(measuring.Entrant, "complete", lambda *_: None)
    Path("order.txt").write_text("\n".join(reversed(MODELNET10_CLASSES)))
    save_model("reversed.keras", classes=(9, 8))
    rows = [board(), board("--classes", "order.txt", model="reversed.keras")]
    first, second = (Record.load(Path(own["record"])) for own in rows)
    assert (first.sample, first.clean) == (second.sample, "1" * 12) == (second.sample, second.clean)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rotate"], "no board for ModelNet10, rotated"),
        (["--name", "robust"], "name of a shipped model"),
        (["--name", "../"], "needs a letter"),
        (["--reported-clean", "0.9"], "Give both"),
        (["--reported-clean", "90", "--reported-by", "me"], "fraction"),
    ],
)
def test_what_add_refuses_before_it_starts(board, flags, message):
    assert message in board(*flags, status=2)
    assert not Path("runs").exists()
