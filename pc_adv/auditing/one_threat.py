"""An audit under one threat, from start to finish."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from pc_adv.attacks.goals import Goal
from pc_adv.attacks.running import make_task
from pc_adv.auditing.cascade import Cascade
from pc_adv.auditing.domains import Domain
from pc_adv.auditing.findings import Evidence
from pc_adv.auditing.outcome import Audit, summarise
from pc_adv.auditing.report import meaning_of, write_report
from pc_adv.auditing.suites import Suite
from pc_adv.auditing.surrogates import surrogates_for
from pc_adv.data.examples import Examples
from pc_adv.evaluation.batches import make_plan, measured, result_of
from pc_adv.evaluation.inspection import Inspection, inspect
from pc_adv.evaluation.readings import settled
from pc_adv.results.formats import parsed, read_json, write_json
from pc_adv.results.journal import first_difference
from pc_adv.results.parts import Parts, Plan, Shard
from pc_adv.results.result import (
    ADVERSARIAL_FILE,
    AUDIT_FILE,
    CERTIFIED_FILE,
    REPORT_FILE,
    RESULT_FILE,
    CleanRows,
)
from pc_adv.results.result_folders import PLAN_FILE, ResultFolder, other_threat_file
from pc_adv.support.errors import InputError, require_number
from pc_adv.threats.balls import NORMS
from pc_adv.threats.base import Threat
from pc_adv.threats.guided import SweptThreat
from pc_adv.victims.victim import AnyModel, Victim

_LARGER_BATCH = 4


def name_of(victim: Victim) -> str:
    return str(getattr(victim.model, "__name__", type(victim.model).__name__))


def audit_one(
    domain: Domain,
    victim: Victim,
    examples: Examples,
    threat: Threat,
    gate: dict[str, Any],
    *,
    batch_size: int | None = None,
    quick: bool = False,
    suite: Suite | None = None,
    goal: Goal | None = None,
    seed: int = 0,
    out: str | Path | None = None,
    overwrite: bool = False,
    shard: str | None = None,
    surrogates: Mapping[str, AnyModel] | None = None,
    name: str | None = None,
    command: str | None = None,
    reuse: bool = False,
    brief: bool = False,
) -> Audit:
    """Settle the reading, check the model, prove, attack the rest, record and report.

    Args:
        gate: As for `Audit.judged`.
        name: The model's. It and the `command` are for the report to quote.
        reuse: Take a finished audit in `out` for this one, if it has the same settings and the same model.
        brief: As for `Cascade`.
    """
    if quick and suite:
        raise InputError("`quick` chooses a suite, and so does `suite`. Give only one.")
    folder, share = None if out is None else ResultFolder(out), Shard.parse(shard) if shard else None
    victim, examples = settled(victim, examples)
    threat = threat.fitted_to(victim, examples)
    sample = make_task(victim, threat, examples.inputs(slice(2)), examples.labels[:2], goal)[0]
    if threat.is_continuous:
        require_number("`epsilon`", threat.epsilon, positive=True)
    seen = inspect(victim, examples, threat, batch_size or domain.batch_size)
    are_needed = seen.is_doubtful and threat.is_continuous and not isinstance(threat, SweptThreat)
    sources = surrogates_for(domain, victim, examples, surrogates or {}, are_needed=are_needed)
    suite = suite or domain.suite("quick" if quick else "standard")
    cascade = Cascade(domain, suite, victim, seen, sample, sources, brief)
    settings = cascade.describe() | {"seed": seed} | ({"goal": goal.describe(victim)} if goal else {})
    notes = {"inspection": asdict(seen), "command": command, "meaning": meaning_of(threat)}
    notes["no_proof"] = cascade.no_proof
    if cascade.no_proof and gate.get("min_certified") is not None:
        raise InputError(f"`min_certified` asks for a proof. {cascade.no_proof}")
    notes["name"] = name or name_of(victim)
    if batch_size is None:
        batch_size = _usual_batch_size(domain, cascade, examples, share)
    plan = make_plan("audit", victim, examples, settings, batch_size, **notes)
    if folder and reuse and not overwrite and (folder.path / REPORT_FILE).exists():
        stored = Audit.load(folder.path)
        overwrite = not first_difference({key: stored.result.settings.get(key) for key in plan.settings}, plan.settings)
        if overwrite and plan.settings["model"]["sha256"] and _measured_alike(folder.path / PLAN_FILE, plan):
            return stored.judged(**gate)
    if folder:
        folder.refuse_taken(*audit_files(cascade.other_threats), overwrite=overwrite)
    with measured(plan, examples, partial(cascade.measure, goal, seed), folder, share, overwrite) as parts:
        audit = audit_of(domain, parts, None if share else folder, examples.inputs, **gate)
        if folder and reuse:
            with folder.writing():
                write_json(folder.path / PLAN_FILE, plan.model_dump())
        return audit


def _usual_batch_size(domain: Domain, cascade: Cascade, examples: Examples, share: Shard | None) -> int:
    """The long attacks meet only a few examples of a batch, so it is larger if the model's memory allows that."""
    larger = _LARGER_BATCH * domain.batch_size
    runs_in_pieces = cascade.victim.passes.piece_size(examples.shape, fast=True) is not None
    suits_shards = not share or share.count <= math.ceil(len(examples) / larger)
    return larger if cascade.skips and runs_in_pieces and suits_shards else domain.batch_size


def _measured_alike(file: Path, plan: Plan) -> bool:
    """The same weights may have sat in other code, which shows in the layers or the scores."""
    return file.exists() and not parsed(Plan, read_json(file), file).difference(plan)


def audit_files(other_threats: Iterable[str]) -> list[str]:
    """What an audit writes."""
    usual = [RESULT_FILE, ADVERSARIAL_FILE, CERTIFIED_FILE, AUDIT_FILE, REPORT_FILE]
    return [*usual, *map(other_threat_file, other_threats)]


def audit_of(domain: Domain, parts: Parts, folder: ResultFolder | None, clean_rows: CleanRows, **gate: Any) -> Audit:
    """The parts' audit. Given a folder, it is stored there with its verdict, report and adversarial inputs."""
    notes, result = parts.plan.notes, result_of(parts, folder)
    settings, inspection = result.settings, parsed(Inspection, notes["inspection"], parts.paths[0].parent)
    seen = Evidence(inspection, settings, parts.columns(), domain.usual_mistakes)
    audit = summarise(result, seen, notes["class_names"]).judged(**gate)
    if folder:
        with folder.writing():
            audit.save(folder.path)
            for name in settings["other_threats"]:
                parts.write_inputs(f"adversarial_inputs_{name}", folder.path / other_threat_file(name))
            examples = domain.stored_figure(folder.path, result, clean_rows, notes["class_names"])
            words = domain.explain(settings) if settings["threat"].get("norm") in NORMS else notes["meaning"]
            write_report(folder.path / REPORT_FILE, audit, domain, examples, notes | {"meaning": words})
    return audit
