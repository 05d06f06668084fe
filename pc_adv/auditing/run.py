"""An audit from start to finish."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from pc_adv.attacks.goals import Goal
from pc_adv.attacks.running import make_task
from pc_adv.auditing.cascade import Cascade
from pc_adv.auditing.domains import Domain
from pc_adv.auditing.findings import Evidence
from pc_adv.auditing.outcome import Audit, summarise
from pc_adv.auditing.profile_report import write_profile
from pc_adv.auditing.profiles import Profile, is_finished, measure_each, needs_profile
from pc_adv.auditing.report import meaning_of, write_report
from pc_adv.auditing.suites import Suite
from pc_adv.auditing.surrogates import surrogates_for
from pc_adv.data.examples import Examples
from pc_adv.evaluation.batches import make_plan, measured, result_of
from pc_adv.evaluation.inspection import Inspection, inspect
from pc_adv.evaluation.readings import settled
from pc_adv.evaluation.run import evaluate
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
    Result,
)
from pc_adv.results.result_folders import PLAN_FILE, ResultFolder, other_threat_file
from pc_adv.support.errors import InputError, require_number
from pc_adv.support.terminal import log
from pc_adv.threats.balls import NORMS, NormBall
from pc_adv.threats.base import Threat
from pc_adv.threats.guided import SweptThreat
from pc_adv.victims.victim import AnyModel, Victim

_GATE = ("min_robust", "min_clean", "min_certified", "allow_weak")


def run_audit(
    domain: Domain, victim: Victim, examples: Examples, threat: Threat | Sequence[Threat], **options: Any
) -> Audit:
    """What each package's `audit` does. Several threats, or corruptions, give a `Profile`."""
    threats = list(threat) if isinstance(threat, list | tuple) else [cast(Threat, threat)]
    if not threats or not all(isinstance(own, Threat) for own in threats):
        raise InputError(f"Expected a threat, such as pc_adv.LinfBall(0.05), or a list of them, not {threat!r}.")
    gate = {name: options.pop(name) for name in _GATE if name in options}
    if needs_profile(threats):
        return _profile(domain, victim, examples, threats, gate, **options)
    return _audit(domain, victim, examples, threats[0], gate, **options)


def _profile(
    domain: Domain,
    victim: Victim,
    examples: Examples,
    threats: list[Threat],
    gate: dict[str, Any],
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    reuse: bool = False,
    **options: Any,
) -> Audit:
    """Each threat has its own audit in a subfolder, where a finished one is kept if the run is resumed."""
    if options.get("shard"):
        raise InputError("Several threats cannot be sharded together. Audit each on its own.")
    if not any(own.is_worst_case for own in threats) and {"min_robust", "min_certified"} & _given(gate):
        raise InputError("`min_robust` and `min_certified` judge a worst case. Give such a threat too.")
    if folder := None if out is None else ResultFolder(out):
        folder.refuse_taken(RESULT_FILE, AUDIT_FILE, REPORT_FILE, overwrite=overwrite or reuse)
    victim, examples = settled(victim, examples)
    threats = [own.fitted_to(victim, examples) for own in threats]
    for threat in threats:  # One that cannot be applied is refused now, and not after the others.
        make_task(victim, threat, examples.inputs(slice(1)), examples.labels[:1])[0].start()
    needs_proof = {"min_certified": 0.0} if "min_certified" in _given(gate) else {}

    def measure(threat: Threat, path: Path | None) -> Audit | Result:
        log.info(f"Threat {threats.index(threat) + 1} of {len(threats)}: {threat}.")
        if threat.is_worst_case:
            own = {"out": path, "overwrite": overwrite, "reuse": True} | options
            # A ball's further rows would only repeat other threats of the profile, under weaker attacks.
            within = replace(domain, other_threats=lambda *_: {}) if isinstance(threat, NormBall) else domain
            return replace(_audit(within, victim, examples, threat, needs_proof, **own), gate=None)
        sizes = {"seed": options.get("seed", 0), "batch_size": options.get("batch_size") or domain.batch_size}
        return evaluate(victim, examples, None, threat, out=path, overwrite=overwrite or is_finished(path), **sizes)

    profile = cast(Profile, measure_each(threats, folder and folder.path, measure).judged(**gate))
    if folder:
        suite, name = options.get("suite"), options.get("name") or _name_of(victim)
        notes = {
            "name": name,
            "command": options.get("command"),
            "quick": suite.is_quick if suite else options.get("quick"),
        }
        folder.clear()
        with folder.writing():
            profile.save(folder.path)
            write_profile(folder.path, profile, domain, victim, examples, threats, **notes)
    return profile


def _given(gate: dict[str, Any]) -> set[str]:
    return {name for name, value in gate.items() if value is not None}


def _name_of(victim: Victim) -> str:
    return str(getattr(victim.model, "__name__", type(victim.model).__name__))


def _audit(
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
) -> Audit:
    """Under one threat.

    Args:
        gate: As for `Audit.judged`.
        name: The model's. It and the `command` are for the report to quote.
        reuse: Take a finished audit in `out` for this one, if it has the same settings and the same model.
    """
    if quick and suite:
        raise InputError("`quick` chooses a suite, and so does `suite`. Give only one.")
    folder, share = None if out is None else ResultFolder(out), Shard.parse(shard) if shard else None
    victim, examples = settled(victim, examples)
    threat = threat.fitted_to(victim, examples)
    batch_size = domain.batch_size if batch_size is None else batch_size
    sample = make_task(victim, threat, examples.inputs(slice(2)), examples.labels[:2], goal)[0]
    if threat.is_continuous:
        require_number("`epsilon`", threat.epsilon, positive=True)
    seen = inspect(victim, examples, threat, batch_size)
    are_needed = seen.is_doubtful and threat.is_continuous and not isinstance(threat, SweptThreat)
    sources = surrogates_for(domain, victim, examples, surrogates or {}, are_needed=are_needed)
    cascade = Cascade(domain, suite or domain.suite("quick" if quick else "standard"), victim, seen, sample, sources)
    settings = cascade.describe() | {"seed": seed} | ({"goal": goal.describe(victim)} if goal else {})
    notes = {"inspection": asdict(seen), "command": command, "meaning": meaning_of(threat)}
    notes["no_proof"] = cascade.no_proof
    if cascade.no_proof and gate.get("min_certified") is not None:
        raise InputError(f"`min_certified` asks for a proof. {cascade.no_proof}")
    notes["name"] = name or _name_of(victim)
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
