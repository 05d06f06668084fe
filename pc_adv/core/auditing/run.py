"""An audit from start to finish."""

from collections.abc import Iterable
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path

from pc_adv.core.auditing.cascade import plan_cascade
from pc_adv.core.auditing.findings import Evidence
from pc_adv.core.auditing.outcome import Audit, summarise
from pc_adv.core.auditing.report import write_report
from pc_adv.core.domains import CleanRows, Domain
from pc_adv.core.errors import InputError, require_number
from pc_adv.core.evaluation import result_of
from pc_adv.core.examples import Examples
from pc_adv.core.inspection import Inspection, inspect
from pc_adv.core.parts import Parts, Shard, make_plan, measured
from pc_adv.core.readings import settled
from pc_adv.core.result_folders import ResultFolder, other_threat_file
from pc_adv.core.results import ADVERSARIAL_FILE, AUDIT_FILE, REPORT_FILE, RESULT_FILE
from pc_adv.core.threats import NormBall
from pc_adv.core.victims import Victim


def run_audit(
    domain: Domain,
    victim: Victim,
    examples: Examples,
    threat: NormBall,
    *,
    quick: bool,
    seed: int,
    batch_size: int,
    out: str | Path | None,
    overwrite: bool,
    shard: str | None,
    command: str | None = None,
    min_robust: float | None = None,
    allow_weak: bool = False,
) -> Audit:
    """What each package's `audit` does. `command` is for the report to quote."""
    if not isinstance(threat, NormBall):
        raise InputError(f"An audit needs a norm ball as its threat, not {threat!r}.")
    require_number("epsilon", threat.epsilon, positive=True)
    folder, share = None if out is None else ResultFolder(out), Shard.parse(shard) if shard else None
    victim, examples = settled(victim, examples)
    inspection = inspect(victim, examples, threat.channels, batch_size)
    cascade = plan_cascade(domain, victim, inspection, threat, examples.shape, quick)
    if folder:
        folder.refuse_taken(*audit_files(cascade.other_threats), overwrite=overwrite)
    settings = {**cascade.describe(), "quick": quick, "seed": seed}
    plan = make_plan("audit", victim, examples, settings, batch_size, inspection=asdict(inspection), command=command)
    measure = partial(cascade.measure, victim, inspection, seed)
    with measured(plan, examples, measure, "Auditing", folder.path if folder else None, share, overwrite) as parts:
        return audit_of(domain, parts, None if share else folder, examples.inputs, min_robust, allow_weak)


def audit_files(other_threats: Iterable[str]) -> list[str]:
    """What an audit writes."""
    return [RESULT_FILE, ADVERSARIAL_FILE, AUDIT_FILE, REPORT_FILE, *map(other_threat_file, other_threats)]


def audit_of(
    domain: Domain,
    parts: Parts,
    folder: ResultFolder | None,
    clean_rows: CleanRows,
    min_robust: float | None,
    allow_weak: bool,
) -> Audit:
    """The parts' audit. Given a folder, it is stored there with its verdict, report and adversarial inputs."""
    notes, result = parts.plan["notes"], result_of(parts, folder)
    known = {
        field.name: notes["inspection"][field.name] for field in fields(Inspection) if field.name in notes["inspection"]
    }
    seen = Evidence(Inspection(**known), result.settings, parts.columns(), domain.usual_mistakes)
    audit = summarise(result, seen, notes["class_names"]).judged(min_robust, allow_weak=allow_weak)
    if folder:
        with folder.writing():
            audit.save(folder.path)
            for name in result.settings["other_threats"]:
                parts.write_inputs(f"adversarial_inputs_{name}", folder.path / other_threat_file(name))
            examples = domain.stored_figure(folder.path, result, clean_rows, notes["class_names"])
            write_report(folder.path / REPORT_FILE, audit, domain.explain(result.settings), examples, notes["command"])
    return audit
