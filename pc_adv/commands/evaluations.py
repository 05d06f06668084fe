"""The `evaluate`, `certify` and `merge` commands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pc_adv
from pc_adv.commands import display, options, runner
from pc_adv.commands.audits import ATTACKS_HELP, Gate, report_audit, shard_note
from pc_adv.commands.problems import Case, Problem
from pc_adv.commands.program import Program
from pc_adv.results.result import ADVERSARIAL_FILE, RESULT_FILE, CleanRows, Result
from pc_adv.support.errors import InputError

if TYPE_CHECKING:
    from pc_adv.auditing.domains import Domain

Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Store the results and a picture, and resume.")]
_OWN = " By default the attack's own."


@dataclass(frozen=True, kw_only=True)
class AttackSettings:
    steps: Annotated[int | None, typer.Option(min=1, help="Gradient steps." + _OWN + " PGD takes 200.")] = None
    step_size: Annotated[float | None, typer.Option(help="As a share of epsilon." + _OWN)] = None
    loss: Annotated[str | None, typer.Option(help="cross-entropy, scaled-cross-entropy, margin or dlr." + _OWN)] = None
    restarts: Annotated[int | None, typer.Option(min=1, help="Runs from different random starts.")] = None
    targets: Annotated[int | None, typer.Option(min=0, help="Aim a run at each of this many likely classes.")] = None
    draws: Annotated[int | None, typer.Option(min=1, help="Passes to average a random model's gradient over.")] = None
    queries: Annotated[int | None, typer.Option(min=1, help="A score-based attack's budget an example." + _OWN)] = None


def evaluate(
    *,
    program: Program,
    model: options.Model,
    problem: Problem,
    attack: Annotated[
        str | None,
        typer.Option(help=ATTACKS_HELP + " Or none, for clean accuracy alone. By default pgd, or the threat's own."),
    ] = None,
    settings: AttackSettings,
    out: Out = None,
    as_json: options.Json = False,
) -> None:
    """Measure clean accuracy, and accuracy under one attack on each threat."""
    runner.start_backend()
    domain, changes = (
        program.domain,
        options.given(**vars(settings) | {"loss": settings.loss and settings.loss.lower()}),
    )
    is_clean = (attack or "").lower() == "none"
    chosen = domain.attack(attack, **changes) if attack and not is_clean else None
    ((name, case),) = problem.load([model], chosen).items()

    def measure(threat: "pc_adv.Threat", **where: Any) -> Result:
        own = None if is_clean else _attack_on(domain, threat, case, chosen, changes)
        shared: dict[str, Any] = problem.arguments | where | {"fallbacks": domain.fallbacks(threat)}
        shared |= {} if threat.is_worst_case else {"goal": None}
        return pc_adv.evaluate(
            case.victim, case.examples, own, threat if own or not threat.is_worst_case else None, **shared
        )

    threats = ([own for own in case.threats if not own.is_worst_case] or case.threats[:1]) if is_clean else case.threats
    _measure_and_report(program, name, case._replace(threats=threats), measure, problem, out, as_json)


def certify(
    *, program: Program, model: options.Model, problem: Problem, out: Out = None, as_json: options.Json = False
) -> None:
    """Prove that nothing within the threat changes an answer, and briefly attack the examples that are not proven."""
    runner.start_backend()
    ((name, case),) = problem.load([model]).items()

    def measure(threat: "pc_adv.Threat", **where: Any) -> Result:
        own = None if threat.is_continuous else _attack_on(program.domain, threat, case, None, {})
        return pc_adv.certify(case.victim, case.examples, threat, own, **problem.arguments | where)

    _measure_and_report(program, name, case, measure, problem, out, as_json)


def _attack_on(
    domain: "Domain", threat: "pc_adv.Threat", case: Case, chosen: "pc_adv.Attack | None", changes: dict[str, Any]
) -> "pc_adv.Attack | None":
    """The chosen one, or else the threat's usual one. Among several threats that takes the settings which it has."""
    if not threat.is_worst_case:
        return chosen if len(case.threats) == 1 else None
    name = domain.usual_attack(threat, case.victim)
    own = {key: value for key, value in changes.items() if len(case.threats) == 1 or hasattr(domain.attack(name), key)}
    return chosen or domain.attack(name, **own)


def _measure_and_report(
    program: Program,
    name: str,
    case: Case,
    measure: Callable[..., Result],
    problem: Problem,
    out: Path | None,
    as_json: bool,
) -> None:
    from pc_adv.auditing.profiles import is_finished, measure_each, needs_profile
    from pc_adv.results.result_folders import ResultFolder

    rows, names = case.examples.inputs, case.examples.class_names
    if not needs_profile(case.threats):
        _report(program, name, measure(case.threats[0], out=out), rows, names, out, problem.shard, as_json)
        return
    if problem.shard:
        raise InputError("Only one worst-case threat can be sharded at a time. Leave out --shard.")
    if folder := out and ResultFolder(out):
        folder.refuse_taken(RESULT_FILE, overwrite=problem.overwrite)

    def measure_part(threat: "pc_adv.Threat", path: Path | None) -> Result:
        result = measure(threat, out=path, overwrite=problem.overwrite or is_finished(path))
        _draw(program, result, rows, names, path)
        return result

    profile = measure_each(case.threats, out, measure_part)
    if folder:
        folder.clear()
        with folder.writing():
            profile.result.save(folder.path)
    if as_json:
        display.print_json(profile.summary())
    else:
        display.print_profile(profile.summary())
        display.print_line(f"Stored in {out}." if out else "Each threat got one attack. An audit may find more.")


def merge(
    *,
    program: Program,
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="The --out of the sharded commands.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default the first DIR.")] = None,
    overwrite: options.Overwrite = False,
    gate: Gate,
    as_json: options.Json = False,
) -> None:
    """Join the shards of an evaluation or an audit."""
    runner.start_backend()
    from pc_adv.auditing.one_threat import audit_files, audit_of
    from pc_adv.evaluation.batches import result_of
    from pc_adv.results.parts import Shard, gather_shards
    from pc_adv.results.result_folders import ResultFolder

    parts = gather_shards(folders)
    out = out or (folders[0].parent if Shard.of_folder(folders[0]) else folders[0])
    if len(parts.settings["data"]["shape"]) != len(program.example_shape):
        raise InputError(f"These shards are not of {program.name}. Merge them with the command that made them.")
    folder, clean_rows = ResultFolder(out), partial(parts.rows, "clean_inputs")
    if parts.plan.job == "audit":
        folder.refuse_taken(*audit_files(parts.settings["other_threats"]), overwrite=overwrite)
        report_audit(program, audit_of(program.domain, parts, folder, clean_rows, **vars(gate)), out, None, as_json)
        return
    if gate.is_set:
        raise InputError("--min-robust and the like judge audits, and these are not an audit's shards.")
    folder.refuse_taken(RESULT_FILE, *([ADVERSARIAL_FILE] if parts.settings["attack"] else []), overwrite=overwrite)
    result, names = result_of(parts, folder), parts.plan.notes["class_names"]
    _report(program, str(out), result, clean_rows, names, out, None, as_json)


def _report(
    program: Program,
    title: str,
    result: Result,
    clean_rows: CleanRows,
    class_names: Sequence[str] | None,
    out: Path | None,
    shard: str | None,
    as_json: bool,
) -> None:
    """Print the result, and draw its attack if it was stored whole."""
    _draw(program, result, clean_rows, class_names, None if shard else out)
    if as_json:
        display.print_json(result.summary() | options.given(shard=shard))
        return
    display.print_accuracies({title: result.summary()})
    if out:
        display.print_line(shard_note(program, out, shard) if shard else f"Stored in {out}.")


def _draw(
    program: Program, result: Result, clean_rows: CleanRows, class_names: Sequence[str] | None, out: Path | None
) -> None:
    from pc_adv.results.pictures import save_figure
    from pc_adv.results.result_folders import ResultFolder

    if out and result.settings["attack"]:
        folder, figure = ResultFolder(out), program.domain.stored_figure(out, result, clean_rows, class_names)
        with folder.writing():
            save_figure(figure, folder.free_name(f"{program.kind}.png"))
