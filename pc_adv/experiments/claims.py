"""The DeepSym paper's claims about poolings, over several training seeds and under the full audit as well."""

from collections.abc import Sequence
from functools import partial
from typing import Any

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
from pc_adv.results.pictures import FOOLED, HELD
from pc_adv.results.records import Records
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import printable

BUDGETS = {"smoke": (2, 2), "cpu": (3, 150), "paper": (3, None)}  # Seeds, and test clouds for each.
_FIXED, _SORTING = ("max", "sum", "median"), ("fspool", "softpool", "deepsym")
_POOLINGS = (*_FIXED, *_SORTING)
_ATTACKS = {"pgd": "PGD-200", "audit": "Audit"}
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

    def attacked(sample: Examples, model: StoredModel) -> dict[str, Any]:
        pgd, audit = model.attacked(sample, PGD(), job.seed), model.audited(sample, job.seed, quick)
        holds = (np.asarray(own.adversarial_predictions == own.labels, int).tolist() for own in (pgd, audit.result))
        return {
            "holds": dict(zip(_ATTACKS, holds, strict=True)),
            "stages": [[stage["attack"], stage["broke"]] for stage in audit.stages],
            "warnings": [finding.code for finding in audit.warnings],
            "seconds": pgd.seconds + audit.result.seconds,
        }

    cells = [Cell(str(n), 2500 * len(own), partial(attacked, own), repeat=n) for n, own in enumerate(samples)]
    return bench.measure(cells, clouds=[sample.describe() for sample in samples], quick=quick, suite_version=VERSION)


def margin_of_error(values: np.ndarray) -> float:
    """Half the width of Student's 95% interval for the mean of independent values."""
    return float(student.ppf(0.975, values.size - 1) * values.std(ddof=1) / np.sqrt(values.size))


def difference_cells(differences: np.ndarray) -> list[str]:
    """From paired differences `[seeds, clouds]`: their mean, and its margins over the clouds and over the seeds."""
    margins = margin_of_error(differences), margin_of_error(differences.mean(axis=1))
    return [f"{round(100 * differences.mean(), 1) + 0.0:+.1f}", " / ".join(map(percent, margins))]


def _cells(records: Records) -> dict[str, list[dict[str, Any]]]:
    """Those of each pooling that has all its seeds."""
    seeds = range(len(records.settings["clouds"]))
    keys = {name: [f"{name}/{seed}" for seed in seeds] for name in poolings_in(records, _POOLINGS)}
    return {name: [records[key] for key in own] for name, own in keys.items() if all(key in records for key in own)}


def _holds(cells: Sequence[dict[str, Any]], attack: str) -> np.ndarray:
    return np.array([cell["holds"][attack] for cell in cells], float)


def _notes(records: Records) -> list[str]:
    clouds = records.settings["clouds"]
    return [
        f"PointNet, {len(clouds)} training seeds. Clean on {records.settings['test']['examples']:,} test clouds. "
        f"Each seed is attacked at radius 0.05 on its own {clouds[0]['examples']:,}, the same for all poolings.",
        f"The audit is version {records.settings['suite_version']} of the "
        f"{'quick' if records.settings['quick'] else 'standard'} suite.",
        *method_notes(records),
    ]


def tables(records: Records) -> list[Table]:
    return [_accuracies(records), _differences(records), _masking(records)]


def _accuracies(records: Records) -> Table:
    def spread(by_seed: np.ndarray) -> str:
        return f"{percent(by_seed.mean())} ({percent(by_seed.min())} to {percent(by_seed.max())})"

    rows = []
    for name, cells in _cells(records).items():
        pgd, audit = (spread(_holds(cells, attack).mean(axis=1)) for attack in _ATTACKS)
        clean = spread(np.array([cell["clean_accuracy"] for cell in cells]))
        rows.append([title_of(name), *beside_paper((clean, pgd), published.FIGURE_6A.get(name, (None, None))), audit])
    notes = [*_notes(records), "The paper's figures are Figure 6(a)'s, after 250 epochs at 1,024 points."]
    header = ["Pooling", "Clean", "Paper", "PGD-200", "Paper", "Audit"]
    return Table("claims", "Accuracy in %: the mean and the range over the seeds", header, rows, notes)


def _differences(records: Records) -> Table:
    cells, rows = _cells(records), []
    own_poolings = [name for name in cells if name not in _POOLINGS]
    contrasts = [*_CONTRASTS, *((f"{name} minus DeepSym", (name,), ("deepsym",)) for name in own_poolings)]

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
    header = ["Difference", *paired(_ATTACKS.values(), _MARGINS)]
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
    for (attack, title), shift, colour in zip(_ATTACKS.items(), (-0.2, 0.2), (HELD, FOOLED), strict=True):
        places = np.arange(len(cells)) + shift
        by_seed = [100 * _holds(own, attack).mean(axis=1) for own in cells.values()]
        axes.bar(places, [own.mean() for own in by_seed], 0.4, color=colour, label=title)
        axes.plot(places, by_seed, "o", color="black", markerfacecolor="white", markersize=4)
    axes.set_xticks(range(len(cells)), [printable(title_of(name)) for name in cells], parse_math=False)
    axes.set(ylabel="Accuracy in %")
    figure.legend(loc="outside right center", frameon=False)
    return {"claims.png": figure}
