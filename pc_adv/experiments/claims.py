"""The DeepSym paper's claims about poolings, over several training seeds and under the full audit as well."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import t as student

from pc_adv.attacks.pgd import PGD
from pc_adv.auditing.suites import VERSION
from pc_adv.data.examples import Examples
from pc_adv.experiments import published
from pc_adv.experiments.cells import Bench, Cell, captioned, method_notes, poolings_in, title_of
from pc_adv.experiments.job import Job
from pc_adv.experiments.store import StoredModel
from pc_adv.experiments.tables import Table, beside_paper, paired, percent
from pc_adv.results.checkpoints import shipped_records
from pc_adv.results.journal import first_difference
from pc_adv.results.pictures import FOOLED, HELD
from pc_adv.results.records import Records
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import printable

BUDGETS = {"smoke": (2, 2), "cpu": (3, 150), "paper": (3, None)}  # Seeds, and test clouds for each.
_FIXED, _SORTING = ("max", "sum", "median"), ("fspool", "softpool", "deepsym")
_POOLINGS = (*_FIXED, *_SORTING)
ATTACKS = {"pgd": "PGD-200", "audit": "Audit"}
AUDIT_PASSES = 1200  # For a cloud under both, in the estimate.
Cells = dict[str, list[dict[str, Any]]]
_MARGINS = "± over clouds / seeds"
_CONTRASTS = [
    ("Sorting minus fixed", _SORTING, _FIXED),
    *((f"DeepSym minus {title_of(other)}", ("deepsym",), (other,)) for other in (*_FIXED, "fspool", "softpool")),
    *((f"{title_of(own)} minus {title_of(other)}", (own,), (other,)) for own in _SORTING[:2] for other in _FIXED[:2]),
]


def disjoint_samples(test: Examples, count: int, size: int | None, seed: int) -> list[Examples]:
    """`count` samples of up to `size` clouds that share none, each with the classes in proportion."""
    pool = test.sample(size and size * count, seed)
    if len(pool) < 2 * count:
        raise InputError(f"Each of {count} seeds needs two test clouds of its own, and there are {len(pool)}.")
    order = np.argsort(pool.labels, kind="stable")[: len(pool) // count * count]
    return [pool.subset(np.sort(order[start::count])) for start in range(count)]


def measure(job: Job) -> Records:
    bench, (seeds, clouds) = Bench(job, "pgd1", _POOLINGS), BUDGETS[job.budget]
    samples, quick = disjoint_samples(bench.test, seeds, job.limit or clouds, job.seed), job.budget == "smoke"
    attacked = (partial(outcomes_of, own, job.seed, quick) for own in samples)
    cells = [Cell(str(n), AUDIT_PASSES * len(samples[n]), own, repeat=n) for n, own in enumerate(attacked)]
    return bench.measure(cells, clouds=[sample.describe() for sample in samples], quick=quick, suite_version=VERSION)


def outcomes_of(sample: Examples, seed: int, quick: bool, model: StoredModel) -> dict[str, Any]:
    """Which clouds hold under each of the `ATTACKS`, and what the audit saw."""
    pgd, audit = model.attacked(sample, PGD(), seed), model.audited(sample, seed, quick)
    holds = (np.asarray(own.adversarial_predictions == own.labels, int).tolist() for own in (pgd, audit.result))
    return {
        "holds": dict(zip(ATTACKS, holds, strict=True)),
        "stages": [[stage["attack"], stage["broke"]] for stage in audit.stages],
        "warnings": [finding.code for finding in audit.warnings],
        "seconds": pgd.seconds + audit.result.seconds,
    }


def audit_note(records: Records) -> str:
    suite = "quick" if records.settings["quick"] else "standard"
    return f"The audit is version {records.settings['suite_version']} of the {suite} suite."


def margin_of_error(values: np.ndarray) -> float:
    """Half the width of Student's 95% interval for the mean of independent values."""
    return float(student.ppf(0.975, values.size - 1) * values.std(ddof=1) / np.sqrt(values.size))


def difference_cells(differences: np.ndarray) -> list[str]:
    """From paired differences `[seeds, clouds]`: their mean, and its margins over the clouds and over the seeds."""
    margins = margin_of_error(differences), margin_of_error(differences.mean(axis=1))
    return [f"{round(100 * differences.mean(), 1) + 0.0:+.1f}", " / ".join(map(percent, margins))]


def _measured(records: Records) -> Cells:
    """Those of each pooling that has all its seeds."""
    seeds = range(len(records.settings["clouds"]))
    keys = {name: [f"{name}/{seed}" for seed in seeds] for name in poolings_in(records, _POOLINGS)}
    return {name: [records[key] for key in own] for name, own in keys.items() if all(key in records for key in own)}


class _Shipped(NamedTuple):
    """The project's own rows for the poolings that a run has not measured.

    Attributes:
        pair_up: Whether they met the very same clouds.
    """

    cells: Cells
    pair_up: bool
    notes: list[str]

    @classmethod
    def beside(cls, records: Records) -> "_Shipped":
        ours = Records.read(shipped_records() / "claims")
        cells = {name: own for name, own in _measured(ours).items() if name not in _measured(records)}
        if not cells:
            return cls({}, False, [])
        names, cure = ", ".join(map(title_of, cells)), "Name no pooling to measure them too."
        if difference := first_difference(*(_without_hashes(own.settings) for own in (ours, records))):
            return cls({}, False, [f"The stored rows of {names} are left out, since {difference}. {cure}"])
        if first_difference(ours.settings, records.settings):
            return cls(cells, False, [f"{names}: stored rows, on another copy of the data, so not paired. {cure}"])
        return cls(cells, True, [f"{names}: rows that are stored with pc-adv, at the same budget on the same clouds."])


def _without_hashes(settings: dict[str, Any]) -> dict[str, Any]:
    """Another copy of a data set may also have a few more examples."""
    kept = {key: value for key, value in settings.items() if key not in ("training", "test", "clouds")}
    data = {key: settings["test"][key] for key in ("name", "shape")}
    return kept | {"data": data, "clouds": [own["examples"] for own in settings["clouds"]]}


def _cells(records: Records, *, to_pair: bool = False) -> Cells:
    shipped = _Shipped.beside(records)
    cells = _measured(records) | (shipped.cells if shipped.pair_up or not to_pair else {})
    return {name: cells[name] for name in dict.fromkeys([*_POOLINGS, *cells]) if name in cells}


def _holds(cells: Sequence[dict[str, Any]], attack: str) -> np.ndarray:
    return np.array([cell["holds"][attack] for cell in cells], float)


def _notes(records: Records) -> list[str]:
    clouds = records.settings["clouds"]
    return [
        f"PointNet, {len(clouds)} training seeds. Clean on {records.settings['test']['examples']:,} test clouds. "
        f"Each seed is attacked at radius 0.05 on its own {clouds[0]['examples']:,}, the same for all poolings.",
        audit_note(records),
        *method_notes(records),
        *_Shipped.beside(records).notes,
    ]


def tables(records: Records) -> list[Table]:
    return [_accuracies(records), _differences(records), _masking(records)]


def _accuracies(records: Records) -> Table:
    def spread(by_seed: np.ndarray) -> str:
        return f"{percent(by_seed.mean())} ({percent(by_seed.min())} to {percent(by_seed.max())})"

    rows = []
    for name, cells in _cells(records).items():
        pgd, audit = (spread(_holds(cells, attack).mean(axis=1)) for attack in ATTACKS)
        clean = spread(np.array([cell["clean_accuracy"] for cell in cells]))
        rows.append([title_of(name), *beside_paper((clean, pgd), published.FIGURE_6A.get(name, (None, None))), audit])
    notes = [*_notes(records), "The paper's figures are Figure 6(a)'s, after 250 epochs at 1,024 points."]
    header = ["Pooling", "Clean", "Paper", "PGD-200", "Paper", "Audit"]
    return Table("claims", "Accuracy in %: the mean and the range over the seeds", header, rows, notes)


def _differences(records: Records) -> Table:
    cells, rows = _cells(records, to_pair=True), []
    others = product([name for name in cells if name not in _POOLINGS], _POOLINGS)
    contrasts = [
        *_CONTRASTS,
        *((f"{title_of(own)} minus {title_of(other)}", (own,), (other,)) for own, other in others),
    ]

    def lead(ahead: Sequence[str], behind: Sequence[str], attack: str) -> list[str]:
        first, second = (np.mean([_holds(cells[name], attack) for name in side], axis=0) for side in (ahead, behind))
        return difference_cells(first - second)

    for title, ahead, behind in contrasts:
        if {*ahead, *behind} <= cells.keys():
            rows.append([title, *lead(ahead, behind, "pgd"), *lead(ahead, behind, "audit")])
    notes = [
        "Each figure under ± is half a 95% interval. The first, over the clouds, is for these very models.",
        "The second, over the seeds, is for training them anew. Neither is corrected for the number of comparisons.",
        "Sorting is the mean of FSPool, SoftPool and DeepSym, and fixed that of MAX, SUM and MEDIAN.",
    ]
    header = ["Difference", *paired(ATTACKS.values(), _MARGINS)]
    return Table("claims-differences", "Paired differences in points", header, rows, notes)


def _masking(records: Records) -> Table:
    def broken(cells: Sequence[dict[str, Any]], by: str) -> str:
        counts = [count for cell in cells for attack, count in cell["stages"] if by in attack]
        return str(sum(counts)) if counts else ""

    rows = []
    for name, cells in _cells(records).items():
        codes = [code for cell in cells for code in cell["warnings"]]
        warnings = ", ".join(f"{code} ({codes.count(code)})" for code in dict.fromkeys(codes)) or "None"
        missed = difference_cells(_holds(cells, "pgd") - _holds(cells, "audit"))
        rows.append([title_of(name), *missed, broken(cells, "smooth"), broken(cells, "queries"), warnings])
    header = ["Pooling", "PGD-200 minus audit", _MARGINS, "Broken by the smooth pass", "By queries", "Warnings (seeds)"]
    note = "The smooth pass follows 10 exact steps, and the queries come last. A blank means that no such attack ran."
    return Table("claims-masking", "What PGD-200 misses", header, rows, [note])


def figures(records: Records) -> dict[str, Figure]:
    cells = _cells(records)
    figure = captioned("PGD-200 and the audit", ["Dots are seeds.", *_notes(records)], 8, 4)
    axes = figure.subplots()
    for (attack, title), shift, colour in zip(ATTACKS.items(), (-0.2, 0.2), (HELD, FOOLED), strict=True):
        places = np.arange(len(cells)) + shift
        by_seed = [100 * _holds(own, attack).mean(axis=1) for own in cells.values()]
        axes.bar(places, [own.mean() for own in by_seed], 0.4, color=colour, label=title)
        axes.plot(places, by_seed, "o", color="black", markerfacecolor="white", markersize=4)
    axes.set_xticks(range(len(cells)), [printable(title_of(name)) for name in cells], parse_math=False)
    axes.set(ylabel="Accuracy in %")
    figure.legend(loc="outside right center", frameon=False)
    return {"claims.png": figure}
