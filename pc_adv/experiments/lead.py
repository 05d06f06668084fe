"""Figure 6(a) at the paper's own size: does DeepSym lead, and is that lead real under the audit?"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pc_adv.attacks.pgd import PGD
from pc_adv.auditing.comparison import paired as paired_test
from pc_adv.auditing.suites import VERSION
from pc_adv.data.examples import Examples
from pc_adv.experiments import published
from pc_adv.experiments.cells import Bench, Cell, captioned, method_notes, poolings_in, title_of
from pc_adv.experiments.claims import AUDIT_PASSES, audit_note, outcomes_of
from pc_adv.experiments.job import Job
from pc_adv.experiments.regimes import REGIMES
from pc_adv.experiments.store import StoredModel
from pc_adv.experiments.tables import Table, beside_paper, percent
from pc_adv.results.descriptions import describe_difference
from pc_adv.results.intervals import interval_of
from pc_adv.results.pictures import CLEAN, FOOLED, HELD
from pc_adv.results.records import Records
from pc_adv.support.terminal import counted, printable

_CLOUDS = {"smoke": 4, "cpu": 500, "paper": None}
_POOLINGS = ("max", "softpool", "deepsym")
_SAME, _FULL = "same", "full"  # Trained as long as the others, and as long as in the paper.
_ATTACKS = {"last": "PGD-200, last step", "pgd": "PGD-200, any step", "audit": "Audit"}
_ATTACK_COLUMNS = (_ATTACKS["last"], "Paper", _ATTACKS["pgd"], _ATTACKS["audit"])
_LAST_STEP = "Last step judges only where PGD ends. Any step is what evaluate reports: one wrong answer is enough."
_CURVES = {"loss": "Training loss", "val_accuracy": "Validation, clean", "val_robust_accuracy": "Validation, PGD-10"}


def measure(job: Job) -> Records:
    bench, quick = Bench(job, "scaled", _POOLINGS), job.budget == "smoke"
    sample = bench.sample(_CLOUDS[job.budget])
    cells = [Cell(_SAME, (AUDIT_PASSES + PGD().steps) * len(sample), partial(_measured, sample, job.seed, quick))]
    full = replace(REGIMES["smoke" if quick else "paper"]["pgd1"].recipe, seed=job.seed)
    if full.epochs != bench.regime.recipe.epochs:
        cells.append(replace(cells[0], name=_FULL, recipe=full, only="max"))
    return bench.measure(cells, clouds=sample.describe(), quick=quick, suite_version=VERSION)


def _measured(sample: Examples, seed: int, quick: bool, model: StoredModel) -> dict[str, Any]:
    history = model.history()
    curves = {name: [round(row[name], 4) for row in history] for name in _CURVES}
    cell, (holds, seconds) = outcomes_of(sample, seed, quick, model), model.held_at_last_step(sample, seed)
    cell["holds"]["last"] = holds.astype(int).tolist()
    return cell | {"curves": curves, "seconds": cell["seconds"] + seconds}


def _runs(records: Records) -> dict[tuple[str, str], dict[str, Any]]:
    """By pooling and length."""
    wanted = [(name, length) for length in (_SAME, _FULL) for name in poolings_in(records, _POOLINGS)]
    return {run: records[key] for run in wanted if (key := "/".join(run)) in records}


def _title(run: tuple[str, str], cell: Mapping[str, Any]) -> str:
    return f"{title_of(run[0])}, {counted(len(cell['curves']['loss']), 'epoch')}"


def _notes(records: Records) -> list[str]:
    tested, attacked = (records.settings[name]["examples"] for name in ("test", "clouds"))
    method = (
        f"PointNet, one training seed. Clean on {tested:,} test clouds, and attacked at radius 0.05 on {attacked:,}."
    )
    return [method, audit_note(records), *method_notes(records)]


def tables(records: Records) -> list[Table]:
    def with_interval(holds: list[int]) -> str:
        low, high = interval_of(share := float(np.mean(holds)), len(holds))
        return f"{percent(share)} ({percent(low)} to {percent(high)})"

    rows = []
    for run, cell in _runs(records).items():
        last, *stronger = (with_interval(cell["holds"][attack]) for attack in _ATTACKS)
        beside = beside_paper((percent(cell["clean_accuracy"]), last), published.FIGURE_6A.get(run[0], (None, None)))
        rows.append([_title(run, cell), *beside, *stronger, ", ".join(cell["warnings"]) or "None"])
    header = ["Pooling", "Clean", "Paper", *_ATTACK_COLUMNS, "Its warnings"]
    notes = [*_notes(records), "The paper trains for 250 epochs.", _LAST_STEP]
    accuracies = Table("lead", "Figure 6(a) at full size: accuracy in %", header, rows, notes)
    return [own for own in (accuracies, _differences(records)) if own.rows]


def _differences(records: Records) -> Table:
    runs, rows = _runs(records), []
    pairs = [(("deepsym", _SAME), run) for run in runs if run[0] != "deepsym"]
    pairs += [(("softpool", _SAME), run) for run in runs if run[0] == "max"]
    pairs += [(("max", _FULL), ("max", _SAME))]
    for ahead, behind in (pair for pair in pairs if set(pair) <= runs.keys()):
        holds = [[np.array(runs[own]["holds"][attack], bool) for own in (ahead, behind)] for attack in _ATTACKS]
        last, *stronger = (describe_difference(paired_test(*own)) for own in holds)
        theirs = [published.FIGURE_6A.get(own[0], (None, None))[1] for own in (ahead, behind)]
        claimed = theirs[0] - theirs[1] if theirs[0] and theirs[1] and ahead[0] != behind[0] else None
        names = [_title(own, runs[own]) for own in (ahead, behind)]
        rows.append([*names, last, "" if claimed is None else f"{claimed:+.1f}", *stronger])
    note = "Brackets hold paired 95% intervals over the clouds, for these very models and not for training anew."
    header = ["First", "Second", *_ATTACK_COLUMNS]
    return Table("lead-differences", "The first minus the second, in points", header, rows, [note])


def figures(records: Records) -> dict[str, Figure]:
    notes = ["The validation clouds are held out of the training set. Nothing was chosen on them.", *_notes(records)]
    figure = captioned("Learning curves", notes, 10, 3.8)
    for (name, title), axes in zip(_CURVES.items(), figure.subplots(1, len(_CURVES)), strict=True):
        for (run, cell), colour in zip(_runs(records).items(), cycle((HELD, "#009e73", FOOLED, CLEAN))):
            values = np.array(cell["curves"][name]) * (1 if name == "loss" else 100)
            shares = 100 * np.arange(1, len(values) + 1) / len(values)
            axes.plot(
                shares,
                values,
                ".-" if len(values) < 9 else "-",
                color=colour,
                linewidth=1,
                label=printable(_title(run, cell)),
            )
        axes.set(
            title=title, xlabel="Share of the run in %", ylabel="Cross-entropy" if name == "loss" else "Accuracy in %"
        )
        axes.grid(alpha=0.3)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return {"lead.png": figure}
