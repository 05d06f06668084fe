"""Table 4 of the DeepSym paper: Table 3's PointNets under three white-box and three black-box attacks."""

from functools import partial
from typing import Any

from pc_adv.attacks.base import Attack
from pc_adv.attacks.estimation import NES, SPSA
from pc_adv.attacks.pgd import BIM, FGSM, MIM
from pc_adv.attacks.random_search import Evolution
from pc_adv.experiments import published
from pc_adv.experiments.cells import Bench, Cell, figure_in, method_notes, outcome_of, poolings_in, title_of
from pc_adv.experiments.store import Design, StoredModel
from pc_adv.experiments.study import Job, Study, precision_note
from pc_adv.experiments.tables import Table, percent
from pc_adv.pooling.registry import POOLINGS
from pc_adv.results.records import Records

# Test clouds, steps, queries of SPSA and NES, and queries of evolution, where the paper has 2,000 generations of 32.
BUDGETS = {"smoke": (4, 2, 40, 40), "cpu": (100, 200, 500, 500), "paper": (None, 200, 2000, 64_000)}
_TITLES = {"fgsm": "FGSM", "bim": "BIM", "mim": "MIM", "spsa": "SPSA", "nes": "NES", "evolution": "Evolution"}


def measure(job: Job) -> Records:
    bench, (clouds, steps, queries, bred) = Bench(job, "main"), BUDGETS[job.budget]
    sample = bench.test.sample(job.limit or clouds, job.seed)
    attacks: dict[Attack, int] = {FGSM(): 1, BIM(steps=steps): steps, MIM(steps=steps): steps}
    attacks |= {SPSA(queries=queries): queries, NES(queries=queries): queries, Evolution(queries=bred): bred}

    def attacked(attack: Attack, model: StoredModel) -> dict[str, Any]:
        result = model.attacked(sample, attack, job.seed)
        return outcome_of(result) | {"unattacked": result.clean_accuracy}

    cells = [
        Cell(Design(pooling, seed=job.seed), attack.name, passes * len(sample), partial(attacked, attack))
        for pooling in bench.poolings(tuple(POOLINGS))
        for attack, passes in attacks.items()
    ]
    return bench.measure(cells, clouds=sample.describe(), attacks={own.name: own.describe() for own in attacks})


def tables(records: Records) -> list[Table]:
    def row(pooling: str) -> list[str]:
        ours = (percent(figure_in(records, f"{pooling}/{name}", "robust_accuracy")) for name in _TITLES)
        theirs = map(published.cell, published.TABLE_4.get(pooling, (None,) * len(_TITLES)))
        pairs = (text for pair in zip(ours, theirs, strict=True) for text in pair)
        return [title_of(pooling), percent(figure_in(records, f"{pooling}/fgsm", "unattacked")), *pairs]

    attacks, count = records.settings["attacks"], records.settings["clouds"]["examples"]
    notes = [
        f"{count:,} test clouds at radius 0.05. BIM and MIM take {attacks['bim']['steps']} steps, SPSA and NES "
        f"{attacks['spsa']['queries']:,} queries, and evolution {attacks['evolution']['queries']:,}.",
        precision_note(count),
        *method_notes(records),
        "The paper trains for 250 epochs at 1,024 points with PGD-7, and allows 2,000 queries or generations.",
    ]
    header = ["Pooling", "Clean", *(text for title in _TITLES.values() for text in (title, "Paper"))]
    rows = list(map(row, poolings_in(records, tuple(POOLINGS))))
    return [Table("table4", "Table 4: PointNet's accuracy in % under other attacks", header, rows, notes)]


STUDIES = {"table4": Study(measure, tables)}
