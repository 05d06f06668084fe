"""What an audit is asked for: one threat, or a profile of several."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from pc_adv.attacks.running import require_applicable
from pc_adv.auditing.domains import Domain
from pc_adv.auditing.one_threat import audit_one, name_of
from pc_adv.auditing.outcome import Audit
from pc_adv.auditing.profile_report import write_profile
from pc_adv.auditing.profiles import Profile, is_finished, measure_each, needs_profile
from pc_adv.data.examples import Examples
from pc_adv.evaluation.readings import settled
from pc_adv.evaluation.run import evaluate
from pc_adv.results.result import (
    AUDIT_FILE,
    REPORT_FILE,
    RESULT_FILE,
    Result,
)
from pc_adv.results.result_folders import ResultFolder
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import log
from pc_adv.threats.balls import NormBall
from pc_adv.threats.base import Threat
from pc_adv.victims.victim import Victim

_GATE = ("min_robust", "min_clean", "min_certified", "allow_weak")


def run_audit(
    domain: Domain, victim: Victim, examples: Examples, threat: Threat | Sequence[Threat], **options: Any
) -> Audit:
    """What each package's `audit` does. Several threats, or corruptions, give a `Profile`."""
    threats = list(threat) if isinstance(threat, list | tuple) else [cast(Threat, threat)]
    if not threats or not all(isinstance(own, Threat) for own in threats):
        raise InputError(f"Expected a threat, such as pc_adv.LinfBall(0.05), or a list of them, not {threat!r}.")
    if isinstance(options.get("suite"), str):
        options["suite"] = domain.suite(options["suite"])
    gate = {name: options.pop(name) for name in _GATE if name in options}
    if needs_profile(threats):
        return _profile(domain, victim, examples, threats, gate, **options)
    return audit_one(domain, victim, examples, threats[0], gate, **options)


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
        require_applicable(victim, threat, examples)
    needs_proof = {"min_certified": 0.0} if "min_certified" in _given(gate) else {}

    def measure(threat: Threat, path: Path | None) -> Audit | Result:
        log.info(f"Threat {threats.index(threat) + 1} of {len(threats)}: {threat}.")
        if threat.is_worst_case:
            own: dict[str, Any] = {"out": path, "overwrite": overwrite, "reuse": True} | options
            # A ball's further rows would only repeat other threats of the profile, under weaker attacks.
            within = replace(domain, other_threats=lambda *_: {}) if isinstance(threat, NormBall) else domain
            return replace(audit_one(within, victim, examples, threat, needs_proof, **own), gate=None)
        sizes = {"seed": options.get("seed", 0), "batch_size": options.get("batch_size") or domain.batch_size}
        return evaluate(victim, examples, None, threat, out=path, overwrite=overwrite or is_finished(path), **sizes)

    profile = cast(Profile, measure_each(threats, folder.path if folder else None, measure).judged(**gate))
    if folder:
        suite, name = options.get("suite"), options.get("name") or name_of(victim)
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
