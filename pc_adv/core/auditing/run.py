"""An audit from start to finish."""

from dataclasses import asdict
from functools import partial
from pathlib import Path

from pc_adv.core.auditing.cascade import plan_cascade
from pc_adv.core.auditing.findings import Evidence
from pc_adv.core.auditing.inspection import Inspection, inspect
from pc_adv.core.auditing.outcome import Audit, summarise
from pc_adv.core.auditing.report import write_report
from pc_adv.core.domains import CleanRows, Domain
from pc_adv.core.errors import InputError, require_number
from pc_adv.core.evaluation import refuse_finished, result_of
from pc_adv.core.examples import Examples
from pc_adv.core.parts import Parts, Shard, make_plan, measured
from pc_adv.core.results import REPORT_FILE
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
) -> Audit:
    """What each package's `audit` does. `command` is for the report to quote."""
    if not isinstance(threat, NormBall):
        raise InputError(f"An audit needs a norm ball as its threat, not {threat!r}.")
    require_number("epsilon", threat.epsilon, positive=True)
    folder, share = None if out is None else Path(out), Shard.parse(shard) if shard else None
    refuse_finished(folder, overwrite)
    examples = examples.relabelled(victim.class_names)
    victim, inspection = inspect(victim, examples, threat.channels)
    cascade = plan_cascade(domain, victim, inspection, threat, examples.shape, quick)
    settings = {**cascade.describe(), "quick": quick, "seed": seed}
    plan = make_plan("audit", victim, examples, settings, batch_size, inspection=asdict(inspection), command=command)
    measure = partial(cascade.measure, victim, inspection, seed)
    with measured(plan, examples, measure, "Auditing", folder, share, overwrite) as parts:
        return audit_of(domain, parts, None if share else folder, examples.inputs)


def audit_of(domain: Domain, parts: Parts, folder: Path | None, clean_rows: CleanRows) -> Audit:
    """The parts' audit. Given a folder, it is stored there with its report and adversarial inputs."""
    notes, result = parts.plan["notes"], result_of(parts, folder)
    seen = Evidence(Inspection(**notes["inspection"]), result.settings, parts.columns(), domain.usual_mistakes)
    audit = summarise(result, seen, notes["class_names"])
    if folder:
        audit.save(folder)
        (folder / domain.picture_file).unlink(missing_ok=True)  # It showed a result that this one replaced.
        for name in result.settings["other_threats"]:
            parts.write_inputs(f"adversarial_inputs_{name}", folder / f"adversarial-{name}.npy")
        examples = domain.stored_figure(folder, result, clean_rows, notes["class_names"])
        write_report(folder / REPORT_FILE, audit, domain.explain(result.settings), examples, notes["command"])
    return audit
