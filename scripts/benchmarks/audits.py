"""How strong the audit is, whether a disguise fools it, and whether it can break a proof."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import keras
import numpy as np
import typer
from keras import ops

import capsnet_gtsrb
import pc_adv
from benchmarks import peers
from benchmarks.measuring import Job, each_in_a_process, peak_gigabytes, timed
from capsnet_gtsrb.domain import SIGNS
from pc_adv.attacks.losses import margin
from pc_adv.attacks.running import attack_in_turn, make_task
from pc_adv.auditing.cascade import Cascade
from pc_adv.backbones.inputs import usual_points
from pc_adv.backend import environment
from pc_adv.certification.proofs import LEAST_MARGIN, proven_margins
from pc_adv.clouds.domain import CLOUDS
from pc_adv.commands import display
from pc_adv.evaluation.inspection import inspect
from pc_adv.results.checkpoints import read_card
from pc_adv.results.descriptions import describe_attack
from pc_adv.results.parts import Shard
from pc_adv.support.terminal import log

Data = Annotated[str, typer.Option()]
_DISGUISES: dict[str, Callable[[keras.Model, Any], Any]] = {
    "none": lambda model, inputs: model(inputs),
    "scaled": lambda model, inputs: 1000 * model(inputs),
    "softmax": lambda model, inputs: ops.softmax(model(inputs)),
    "rounded": lambda model, inputs: model(ops.round(100 * inputs) / 100),
    "noisy": lambda model, inputs: model(inputs + keras.random.normal(ops.shape(inputs), stddev=0.01)),
}


def problem(model: str, data: str, limit: int | None) -> tuple[Any, pc_adv.Victim, pc_adv.Examples, pc_adv.LinfBall]:
    """A model's package, victim, test sample and usual threat."""
    is_sign = (read_card(model) or {}).get("domain") == "signs"
    package: Any = capsnet_gtsrb if is_sign else pc_adv
    victim = package.load_victim(model)
    size = {} if is_sign else {"points": usual_points(victim)}
    examples = package.load_data(data, **size).relabelled(victim.spec.class_names)
    return package, victim, examples.sample(limit), pc_adv.LinfBall(8 / 255 if is_sign else 0.05)


def strength(model: str, data: Data, limit: int = 100, out: Path | None = None) -> None:
    """Attack the same examples with both audits, our PGD-200, Foolbox's PGD-200 and ART's APGD-100."""
    package, victim, examples, threat = problem(model, data, limit)
    is_right = pc_adv.evaluate(victim, examples).clean_predictions == examples.labels

    def holding(result: pc_adv.Result) -> np.ndarray:
        return np.asarray(result.adversarial_predictions == examples.labels)

    def with_peer(attack: Callable[..., np.ndarray], steps: int) -> np.ndarray:
        keras.utils.set_random_seed(0)
        holds: np.ndarray = is_right.copy()
        for rows in np.array_split(np.flatnonzero(is_right), -(-is_right.sum() // (8 if package is pc_adv else 64))):
            found = attack(victim, examples.inputs(rows), examples.labels[rows], threat.epsilon, steps)
            task = make_task(victim, threat, examples.inputs(rows), examples.labels[rows])[0]
            holds[rows] = victim.predictions(task.project(found)) == task.labels
        return holds

    # Each of ours gets a new victim, so that its time includes compiling.
    jobs: dict[str, Job] = {
        "Audit": lambda: holding(package.audit(victim.model, examples, threat, out=out).result),
        "Quick audit": lambda: holding(package.audit(victim.model, examples, threat, quick=True).result),
        "Our PGD-200": lambda: holding(pc_adv.evaluate(pc_adv.Victim(victim.model), examples, pc_adv.PGD(), threat)),
        "Foolbox's PGD-200": partial(with_peer, peers.foolbox_pgd, 200),
        "ART's APGD-100": partial(with_peer, peers.art_apgd, 100),
    }
    outcomes = {}
    for name, job in jobs.items():
        outcomes[name] = timed(job)
        log.info(f"{name}: {outcomes[name][0].sum()} hold, {outcomes[name][1]:.0f} s")
    rows = [
        [name, f"{holds.mean():.1%}", np.sum(outcomes["Audit"][0] & ~holds), f"{seconds:.0f}"]
        for name, (holds, seconds) in outcomes.items()
    ]
    display.print_table(["Attack", "Robust accuracy", "Broke what the audit left", "Seconds"], rows)
    display.print_line(f"{len(examples)} examples, {is_right.mean():.1%} right when clean.")
    display.print_line(f"{environment.hardware()}; {peers.VERSIONS}.")


def proofs(model: str, data: Data, epsilon: float = 0.05, limit: int = 500, times: int = 5, shard: str = "1/1") -> None:
    """Run the standard audit's attacks, at `times` their budget, on the test examples with the narrowest proofs."""
    package, victim, examples, _ = problem(model, data, None)
    threat, share = pc_adv.LinfBall(epsilon), Shard.parse(shard)
    batches = examples.batches(256)
    margins = np.concatenate(
        [proven_margins(victim, threat, examples.inputs(own), examples.labels[own]) for own in batches]
    )
    rows = np.argsort(margins)[np.sum(margins <= LEAST_MARGIN) :][:limit][share.number - 1 :: share.count]
    task = make_task(victim, threat, examples.inputs(rows), examples.labels[rows], indices=rows)[0]
    domain, seen = SIGNS if package is capsnet_gtsrb else CLOUDS, inspect(victim, examples, threat, 32)
    log.info(f"{len(rows)} examples are proven by margins from {margins[rows].min():.2g} to {margins[rows].max():.2g}.")
    table = []
    for stage in Cascade(domain, domain.suite("standard"), victim, seen, task.rows(np.arange(2))).stages:
        budget = "steps" if stage.attack.needs_gradient else "queries"
        attack = replace(stage.attack, **{budget: times * getattr(stage.attack, budget)})
        outcome, seconds = timed(partial(attack_in_turn, [attack], victim, task, task.labels))
        slack = -np.asarray(margin(victim.logits(outcome.adversarial), task.labels)) - margins[rows]
        table.append(
            [describe_attack(attack.describe()), outcome.success.sum(), f"{slack.min():.3f}", f"{seconds:.0f}"]
        )
        log.info(" | ".join(map(str, table[-1])))
    display.print_table(["Attack", "Broke", "Least margin left above the proven one", "Seconds"], table)
    display.print_line(environment.hardware())


def disguises(model: str, data: Data, limit: int = 50, only: list[str] | None = None) -> None:
    """A quick audit of a model as a bare function, plain and behind four disguises, or `only` some."""
    package, victim, examples, threat = problem(model, data, limit)
    rows = []
    for name in only or _DISGUISES:
        keras.utils.set_random_seed(0)
        found = package.audit(partial(_DISGUISES[name], victim.model), examples, threat, quick=True)
        codes = ", ".join(warning.code for warning in found.warnings)
        rows.append([name, f"{found.clean_accuracy:.1%}", f"{found.robust_accuracy:.1%}", codes])
        log.info(" | ".join(rows[-1]))
    display.print_table(["Disguise", "Clean", "Audited", "Warnings"], rows)


def _audit_peak(model: str, data: str, limit: int) -> list[str]:
    package, victim, examples, threat = problem(model, data, limit)
    with tempfile.TemporaryDirectory() as folder:
        found = package.audit(victim, examples, threat, quick=True, out=folder)
        stored = sum(path.stat().st_size for path in Path(folder).iterdir())
    costs = (f"{size:.0f}" for size in (found.result.seconds, 1000 * peak_gigabytes(), stored / 1e6))
    return [f"{len(examples):,}", f"{found.robust_accuracy:.1%}", *costs]


def audit_memory(model: str, data: Data, limit: int = 250) -> None:
    """Time and peak memory of a quick audit of that many examples, and of ten times as many."""
    rows = each_in_a_process(partial(_audit_peak, model, data), (limit, 10 * limit))
    display.print_table(["Examples", "Audited", "Seconds", "Peak resident MB", "MB on disk"], rows)
