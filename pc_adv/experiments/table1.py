"""Table 1 and Figures 8 and 9 of the DeepSym paper: DUP-Net against attackers who know more and more of it."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pc_adv.attacks.pgd import PGD
from pc_adv.clouds.attacks.carlini_wagner import CarliniWagner, Targeted
from pc_adv.clouds.fitting import stored_for
from pc_adv.clouds.loading import load_model
from pc_adv.clouds.pictures import Row, attack_figure
from pc_adv.data.examples import Examples, class_positions
from pc_adv.dupnet import DUPNet
from pc_adv.experiments import study
from pc_adv.experiments.job import Job
from pc_adv.experiments.study import Columns, column
from pc_adv.experiments.tables import Table, beside_paper, paired, percent
from pc_adv.results.records import Records
from pc_adv.support.errors import InputError
from pc_adv.threats.balls import LinfBall
from pc_adv.victims.victim import Victim

_CLASSES = "bottle toilet table monitor vase bed bookshelf airplane sofa chair".split()  # Those of Xiang et al.
_OBJECTS_A_CLASS = 25
_VICTIMS = {"bare": "PointNet", "punet": "PU-Net", "dupnet": "DUP-Net"}
_PAPER_CLEAN = (88.3, 87.5, 86.3)
_PAPER_CW = {"bare": (0.0, 23.9, 84.5), "punet": (2.3, 0.0, 74.7), "dupnet": (1.1, 0.8, 0.0)}
_PAPER_DISTANCES = {"bare": 0.77, "punet": 0.71, "dupnet": 1.62}
_PAPER_PGD = {0.01: (7.1, 5.9, 5.4), 0.025: (3.5, 2.8, 2.1), 0.05: (1.3, 1.0, 0.8), 0.075: (0.0, 0.0, 0.0)}


@dataclass(frozen=True)
class Budget:
    """How many pairs C&W attacks, and how many test clouds PGD does. None is all.

    Attributes:
        retry: A longer search for the pairs on which `cw` failed.
    """

    pairs: int | None
    cw: CarliniWagner
    clouds: int | None
    pgd: PGD
    retry: CarliniWagner | None = None

    def towards(self, victim: Victim, clouds: np.ndarray, targets: np.ndarray) -> Targeted:
        found = self.cw.towards(victim, clouds, targets)
        if self.retry and len(failed := np.flatnonzero(~found.success)):
            for own, later in zip(found, self.retry.towards(victim, clouds[failed], targets[failed]), strict=True):
                own[failed] = later
        return found


BUDGETS = {
    "smoke": Budget(2, CarliniWagner(steps=2, rounds=1), 2, PGD(steps=2), CarliniWagner(steps=2, rounds=1)),
    # So few rounds cannot search far, so lambda starts where it worked on validation clouds.
    "cpu": Budget(
        50,
        CarliniWagner(steps=100, rounds=2, first_lambda=3.0, highest_lambda=17.0),
        64,
        PGD(),
        CarliniWagner(rounds=2, first_lambda=1.5, highest_lambda=4.5),
    ),
    "paper": Budget(None, CarliniWagner(), None, PGD()),
}


def choose_pairs(test: Examples, count: int | None, seed: int) -> tuple[Examples, np.ndarray]:
    """Clouds and their targets: the first 25 of each of ten classes, each towards the nine others, or a sample of that.

    Data that lacks one of the paper's ten classes gives its own first ten.
    """
    present = np.unique(test.labels)
    classes = class_positions(_CLASSES, test.class_names or ())
    classes = classes if np.isin(classes, present).all() else present[: len(_CLASSES)]
    if len(classes) < 2:
        raise InputError(f"{test.name} has only one class, so there is no target to aim at.")
    objects = np.concatenate([np.flatnonzero(test.labels == label)[:_OBJECTS_A_CLASS] for label in classes])
    pairs = np.array([(row, target) for row in objects for target in classes if target != test.labels[row]])
    rows, targets = pairs[Examples(pairs, test.labels[pairs[:, 0]]).sample(count, seed).indices].T
    return test.subset(rows), targets


def measure(job: Job) -> Records:
    job.refuse_training_flags()
    budget, model = BUDGETS[job.budget], load_model(job.model or "dupnet")
    if not (isinstance(model, DUPNet) and model.neighbours and model.upsampler is not None):
        raise InputError(f"{job.model} is not a classifier behind the whole of DUP-Net. Make one with pc-adv defend.")
    bare = model.undefended
    victims = {"bare": bare, "punet": Victim(DUPNet(bare, model.upsampler, neighbours=0)), "dupnet": Victim(model)}
    test = stored_for(victims["dupnet"], job.data or "modelnet40").relabelled(victims["dupnet"].spec.class_names)
    sources, targets = choose_pairs(test, job.limit or budget.pairs, job.seed)
    sample = test.sample(job.limit or budget.clouds, job.seed)
    settings: dict[str, Any] = {
        "model": victims["dupnet"].describe() | {"neighbours": model.neighbours, "alpha": model.alpha},
        "class_names": test.class_names,
        "pairs": sources.describe(),
        "clouds": sample.describe(),
        "cw": budget.cw.describe(),
        "retry": budget.retry and budget.retry.describe(),
        "pgd": budget.pgd.describe(),
    }
    records = job.open_records(settings)

    def passes(name: str) -> int:
        clouds = sum(study.left(records, f"pgd/{name}/{epsilon}", len(sample)) for epsilon in _PAPER_PGD)
        pairs = study.left(records, f"cw/{name}", len(sources))
        return budget.cw.rounds * budget.cw.steps * pairs + budget.pgd.steps * clouds

    study.announce_time(job, ((victim, passes(name)) for name, victim in victims.items()), sample)

    def judged(clouds: np.ndarray) -> Columns:
        return {name: victim.predictions(clouds) for name, victim in victims.items()}

    def clean(examples: Examples, batch: slice) -> Columns:
        return judged(examples.inputs(batch)) | {"labels": examples.labels[batch], "clouds": examples.inputs(batch)}

    def attacked(name: str, batch: slice) -> Columns:
        found = budget.towards(victims[name], sources.inputs(batch), targets[batch])
        outcome = {"targets": targets[batch], "success": found.success, "clouds": found.adversarial}
        return judged(found.adversarial) | outcome | {"distances": found.distances.astype(float).round(4)}

    def restored(name: str, batch: slice) -> Columns:
        defended: Any = victims[name].model
        clouds = study.stored_clouds(records, f"cw/{name}", np.arange(len(sources))[batch])
        return {"clouds": victims[name].passes.run_compiled("restored", defended.restored, clouds)}

    study.measure_in_batches(records, "clean/pairs", sources, partial(clean, sources))
    study.measure_in_batches(records, "clean/clouds", sample, partial(clean, sample))
    for name, victim in victims.items():
        study.measure_in_batches(records, f"cw/{name}", sources, partial(attacked, name))
        if name != "bare":
            study.measure_in_batches(records, f"restored/{name}", sources, partial(restored, name))
        for epsilon in _PAPER_PGD:
            study.attack_in_batches(records, f"pgd/{name}/{epsilon}", victim, sample, budget.pgd, LinfBall(epsilon))
    return records


def tables(records: Records) -> list[Table]:
    settings = records.settings
    study.require_finished(records, f"pgd/dupnet/{max(_PAPER_PGD)}", settings["clouds"]["examples"])
    of_pairs, of_clouds = (column(records, f"clean/{kind}", "labels") for kind in ("pairs", "clouds"))

    def row(title: str, answers: list[np.ndarray], labels: np.ndarray, paper: tuple[float | None, ...]) -> list[str]:
        return [title, *beside_paper((percent(np.mean(own == labels)) for own in answers), paper)]

    def judged(key: str) -> list[np.ndarray]:
        return [column(records, key, name) for name in _VICTIMS]

    rows = [row("None, on the pairs", judged("clean/pairs"), of_pairs, (None,) * 3)]
    for name, title in _VICTIMS.items():
        rows.append(row(f"C&W on {title}", judged(f"cw/{name}"), of_pairs, _PAPER_CW[name]))
    rows.append(row("None, on the test clouds", judged("clean/clouds"), of_clouds, _PAPER_CLEAN))
    for epsilon, paper in _PAPER_PGD.items():
        answers = [column(records, f"pgd/{name}/{epsilon}", "predictions") for name in _VICTIMS]
        rows.append(row(f"PGD-{settings['pgd']['steps']} on each, radius {epsilon}", answers, of_clouds, paper))
    retry = settings["retry"] and "; a pair that fails gets {rounds} more of {steps}".format(**settings["retry"])
    notes = [
        "PU-Net is the upsampler before the classifier, and DUP-Net adds outlier removal.",
        "C&W on DUP-Net is the adaptive attack.",
        f"C&W: {len(of_pairs):,} pairs of a cloud and a target, {settings['cw']['rounds']} rounds of "
        f"{settings['cw']['steps']} steps{retry or ''}. A failure counts as the clean cloud.",
        f"PGD: {len(of_clouds):,} test clouds of {settings['clouds']['name']}.",
        study.precision_note(len(of_pairs)),
        study.budget_note(records),
    ]
    header = ["Attack", *paired(_VICTIMS.values())]
    return [Table("table1", "Table 1: accuracy in % under attacks on DUP-Net", header, rows, notes), _outcomes(records)]


def _outcomes(records: Records) -> Table:
    labels, rows = column(records, "clean/pairs", "labels"), []
    for name, title in _VICTIMS.items():
        success, distances, answers = (column(records, f"cw/{name}", key) for key in ("success", "distances", "dupnet"))
        counts = f"{success.sum():,} of {len(success):,}", f"{np.sum(success & (answers == labels)):,}"
        mean = f"{distances[success].mean():.2f}" if success.any() else ""
        rows.append([f"C&W on {title}", *counts, mean, f"{_PAPER_DISTANCES[name]:.2f}"])
    header = ["Attack", "Reached the target", "Of those, right again behind DUP-Net", "Mean L2 distance", "Paper"]
    return Table("table1-distances", "Table 1: what C&W found", header, rows, ["The mean is over the successes."])


def figures(records: Records) -> dict[str, Figure]:
    shown, clean = study.shown_clouds(records, "clean/pairs", "dupnet")
    clouds = partial(study.stored_clouds, records, positions=shown)

    def figure(name: str) -> Figure:
        answers, restored = column(records, f"cw/{name}", name)[shown], clouds(f"restored/{name}")
        upsampled = Row(f"Upsampled to\n{restored.shape[1]:,} points", restored, answers, upsampled=True)
        rows = [Row("Attacked", clouds(f"cw/{name}"), answers), upsampled]
        return attack_figure(clean, rows, f"Targeted C&W through {_VICTIMS[name]}")

    return {"figure8.png": figure("punet"), "figure9.png": figure("dupnet")}
