"""Table 2 and Figures 2 and 10 of the DeepSym paper: GvG-PointNet++ under PGD on three losses."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pc_adv.attacks.pgd import PGD
from pc_adv.clouds.fitting import stored_for
from pc_adv.clouds.loading import load_victim
from pc_adv.clouds.pictures import Row, attack_figure
from pc_adv.experiments import study
from pc_adv.experiments.job import Job
from pc_adv.experiments.study import Columns, column
from pc_adv.experiments.tables import Table, beside_paper, paired, percent
from pc_adv.gvg import GatherPGD, GvGPointNet2
from pc_adv.gvg.attack import indicated_centres
from pc_adv.results.records import Records
from pc_adv.support.errors import InputError
from pc_adv.threats.balls import L2Ball, LinfBall

_LOSSES = {"xent": "Cross-entropy", "adv": "Equation 6", "gather": "Gather loss"}
# In %, by the norm and its epsilon or delta, in the order of `_LOSSES`.
_PAPER = {
    ("inf", 0.01): (30.6, 20.1, 17.9),
    ("inf", 0.025): (21.4, 12.6, 8.1),
    ("inf", 0.05): (5.4, 2.2, 0.0),
    ("inf", 0.075): (1.8, 0.0, 0.0),
    ("2", 0.08): (25.2, 7.5, 8.5),
    ("2", 0.16): (16.9, 4.4, 4.1),
    ("2", 0.32): (15.4, 2.1, 2.7),
}


@dataclass(frozen=True)
class Budget:
    """Test clouds (None is all), PGD's steps in each norm, and values of beta."""

    clouds: int | None
    linf_steps: int
    l2_steps: int
    rounds: int


BUDGETS = {"smoke": Budget(2, 2, 2, 2), "cpu": Budget(64, 100, 50, 4), "paper": Budget(None, 200, 50, 10)}


def _attacks(budget: Budget, norm: str) -> dict[str, PGD]:
    """In L2 they start from the clean cloud. A random start in so large a ball would destroy it unaided."""
    settings: dict[str, Any] = {"steps": budget.linf_steps}
    if norm == "2":
        settings = {"steps": budget.l2_steps, "step_size": 1 / budget.l2_steps, "random_start": False}
    adaptive = {name: GatherPGD(objective=name, rounds=budget.rounds, **settings) for name in ("adv", "gather")}
    return {"xent": PGD(**settings), **adaptive}


def measure(job: Job) -> Records:
    job.refuse_training_flags()
    budget, victim = BUDGETS[job.budget], load_victim(job.model or "gvg")
    model = victim.model
    if not isinstance(model, GvGPointNet2):
        raise InputError(f"{job.model} is not a GvG-PointNet++. Train one with `backbone='gvg'`.")
    test = stored_for(victim, job.data or "modelnet40").relabelled(victim.spec.class_names)
    sample = test.sample(job.limit or budget.clouds, job.seed)
    attacks = {norm: _attacks(budget, norm) for norm in ("inf", "2")}
    settings = {
        "model": victim.describe() | {"radius": model.radius, "mask_at": model.mask_at},
        "class_names": sample.class_names,
        "clouds": sample.describe(),
        "attacks": {norm: {loss: attack.describe() for loss, attack in own.items()} for norm, own in attacks.items()},
    }
    records = job.open_records(settings)
    passes = 0
    for (norm, size), loss in product(_PAPER, _LOSSES):
        steps = attacks[norm][loss].steps * (budget.rounds if loss == "adv" else 1)
        passes += steps * study.left(records, f"{norm}/{size}/{loss}", len(sample))
    study.announce_time(job, [(victim, passes)], sample)

    def kept(clouds: np.ndarray) -> Columns:
        return {"kept": (np.linalg.norm(indicated_centres(victim, clouds), axis=-1) < model.radius).sum(axis=1)}

    def clean(batch: slice) -> Columns:
        clouds, labels = sample.inputs(batch), sample.labels[batch]
        return {"labels": labels, "predictions": victim.predictions(clouds), "clouds": clouds} | kept(clouds)

    def kept_after(key: str, batch: slice) -> Columns:
        return kept(study.stored_clouds(records, key, np.arange(len(sample))[batch]))

    study.measure_in_batches(records, "clean", sample, clean)
    for norm, size in _PAPER:
        threat = LinfBall(size) if norm == "inf" else L2Ball(size * math.sqrt(math.prod(sample.shape)))
        for loss, attack in attacks[norm].items():
            key = f"{norm}/{size}/{loss}"
            study.attack_in_batches(records, key, victim, sample, attack, threat)
            study.measure_in_batches(records, f"kept/{key}", sample, partial(kept_after, key))
    return records


def tables(records: Records) -> list[Table]:
    study.require_finished(records, "kept/2/0.32/gather", records.settings["clouds"]["examples"])
    labels, attacks, rows, masks = column(records, "clean", "labels"), records.settings["attacks"], [], []
    for (norm, size), paper in _PAPER.items():
        holds = [column(records, f"{norm}/{size}/{loss}", "predictions") == labels for loss in _LOSSES]
        cells = beside_paper((percent(own.mean()) for own in holds), paper)
        rows.append([_threat_title(norm, size), *cells, percent(np.all(holds, axis=0).mean())])
        kept = (column(records, f"kept/{norm}/{size}/{loss}", "kept").mean() for loss in _LOSSES)
        masks.append([_threat_title(norm, size), *(f"{count:.1f}" for count in kept)])
    notes = [
        f"{len(labels):,} test clouds of {records.settings['clouds']['name']}, of which "
        f"{percent(np.mean(column(records, 'clean', 'predictions') == labels))}% are right unattacked.",
        f"PGD takes {attacks['inf']['xent']['steps']} steps in L-infinity and {attacks['2']['xent']['steps']} in L2, "
        f"and Equation 6 tries up to {attacks['inf']['adv']['rounds']} values of beta.",
        "The L2 radius is delta times the root of the number of coordinates.",
        "The last column is each cloud's worst case.",
        study.precision_note(len(labels)),
        study.budget_note(records),
    ]
    header = ["Threat", *paired(_LOSSES.values()), "All three"]
    clean = [f"The mean for a clean cloud is {column(records, 'clean', 'kept').mean():.1f}."]
    return [
        Table("table2", "Table 2: accuracy in % under PGD on GvG-PointNet++", header, rows, notes),
        Table("table2-mask", "Of 128 features, how many pass the mask", ["Threat", *_LOSSES.values()], masks, clean),
    ]


def _threat_title(norm: str, size: float) -> str:
    return f"L-infinity {size}" if norm == "inf" else f"L2, delta {size}"


def figures(records: Records) -> dict[str, Figure]:
    shown, clean = study.shown_clouds(records, "clean", "predictions")
    clouds = partial(study.stored_clouds, records, positions=shown)

    def figure(*threats: tuple[str, float]) -> Figure:
        keys = {_threat_title(norm, size): f"{norm}/{size}/adv" for norm, size in threats}
        rows = [Row(title, clouds(key), column(records, key, "predictions")[shown]) for title, key in keys.items()]
        return attack_figure(clean, rows, "Adaptive PGD on GvG-PointNet++ (Equation 6)")

    in_linf = [threat for threat in _PAPER if threat[0] == "inf"]
    return {"figure2.png": figure(("inf", 0.05), ("2", 0.16)), "figure10.png": figure(*in_linf)}
