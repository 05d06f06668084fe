"""The `evaluate`, `audit` and `merge` commands."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import pc_adv
from pc_adv.commands import display, options, runner
from pc_adv.commands.problems import Problem
from pc_adv.commands.program import Program
from pc_adv.results.result import ADVERSARIAL_FILE, REPORT_FILE, RESULT_FILE, CleanRows, Result
from pc_adv.support.errors import InputError
from pc_adv.support.files import numbered_names
from pc_adv.support.terminal import log

_OWN = " By default the attack's own."
ATTACKS_HELP = (
    "With gradients: pgd, fgsm, bim, mim, apgd, apgd-t, annealed, smooth, straight-through. With scores only: spsa, "
    "nes, evolution, simba, random. For clouds: patches, cw (in L2), drop, add. For images: square, capsattack, vote. "
    "Your own: module:Class."
)


@dataclass(frozen=True, kw_only=True)
class AttackSettings:
    steps: Annotated[int | None, typer.Option(min=1, help="Gradient steps." + _OWN + " PGD takes 200.")] = None
    step_size: Annotated[float | None, typer.Option(help="As a share of epsilon." + _OWN)] = None
    loss: Annotated[str | None, typer.Option(help="cross-entropy, scaled-cross-entropy, margin or dlr." + _OWN)] = None
    restarts: Annotated[int | None, typer.Option(min=1, help="Runs from different random starts.")] = None
    targets: Annotated[int | None, typer.Option(min=0, help="Aim a run at each of this many likely classes.")] = None
    draws: Annotated[int | None, typer.Option(min=1, help="Passes to average a random model's gradient over.")] = None
    queries: Annotated[int | None, typer.Option(min=1, help="A score-based attack's budget an example." + _OWN)] = None


@dataclass(frozen=True, kw_only=True)
class Gate:
    min_robust: Annotated[
        float | None,
        typer.Option(
            metavar="FRACTION",
            help="End with status 1 unless the 95% interval lies at or above this, and no warning weakens the result.",
        ),
    ] = None
    allow_weak: Annotated[bool, typer.Option("--allow-weak", help="Let --min-robust pass despite warnings.")] = False

    def __post_init__(self) -> None:
        if self.min_robust is not None and not 0 <= self.min_robust <= 1:
            raise InputError(f"--min-robust is a fraction from 0 to 1, such as 0.4 for 40%, not {self.min_robust:g}.")


def evaluate(
    *,
    program: Program,
    problem: Problem,
    attack: Annotated[str, typer.Option(help=ATTACKS_HELP + " Or none, for clean accuracy alone.")] = "pgd",
    settings: AttackSettings,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Store results, adversarial inputs and a picture, and resume.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Measure clean accuracy, and accuracy under one attack."""
    runner.start_backend()
    changes = options.given(**vars(settings) | {"loss": settings.loss and settings.loss.lower()})
    chosen = None if attack.lower() == "none" else program.domain.attack(attack, **changes)
    victim, examples, threat, shared = problem.load(chosen)
    shared |= {"out": out, "fallbacks": program.domain.fallbacks(threat)}
    result = pc_adv.evaluate(victim, examples, chosen, threat if chosen else None, **shared)
    _report(program, problem.model, result, examples.inputs, examples.class_names, out, problem.shard, as_json)


def audit(
    *,
    context: typer.Context,
    program: Program,
    problem: Problem,
    quick: Annotated[bool, typer.Option("--quick", help="Fewer and shorter attacks: --suite quick.")] = False,
    suite: Annotated[str | None, typer.Option(help="standard (the default), quick, or yours as module:name.")] = None,
    attack: Annotated[list[str] | None, typer.Option(help="Run this one too, after the suite. " + ATTACKS_HELP)] = None,
    gate: Gate,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="For the report. By default one under runs.")] = None,
    as_json: options.Json = False,
) -> None:
    """Find the worst case over many attacks, check whether to believe it, and write a report.

    If it is stopped, the same command resumes it.
    """
    if problem.shard and gate.min_robust is not None:
        raise InputError("--min-robust judges a whole audit. Give it to merge, not to a shard.")
    if quick and suite:
        raise InputError("--quick chooses a suite, and so does --suite. Give only one.")
    runner.start_backend()
    from pc_adv.auditing.run import run_audit
    from pc_adv.support.plugins import import_object

    name = suite or ("quick" if quick else "standard")
    chosen = import_object(name) if ":" in name else program.domain.suite(name.lower())
    if not isinstance(chosen, pc_adv.Suite):
        raise InputError(f"{name} is not a pc_adv.Suite.")
    chosen = chosen.followed_by(*map(program.domain.attack, attack or ()))
    out = out or (None if problem.shard else _free_audit_folder(problem.model))
    victim, examples, threat, shared = problem.load()
    shared |= {"suite": chosen, "out": out, "command": context.obj, **vars(gate)}
    found = run_audit(program.domain, victim, examples, threat, **shared)
    _report_audit(program, found, out, problem.shard, as_json)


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
    from pc_adv.auditing.run import audit_files, audit_of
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
        _report_audit(program, audit_of(program.domain, parts, folder, clean_rows, **vars(gate)), out, None, as_json)
        return
    if gate.min_robust is not None:
        raise InputError("--min-robust judges audits, and these are shards of evaluate.")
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
    from pc_adv.results.pictures import save_figure
    from pc_adv.results.result_folders import ResultFolder

    if out and not shard and result.settings["attack"]:
        folder, figure = ResultFolder(out), program.domain.stored_figure(out, result, clean_rows, class_names)
        with folder.writing():
            save_figure(figure, folder.free_name(f"{program.kind}.png"))
    if as_json:
        display.print_json(result.summary() | options.given(shard=shard))
        return
    display.print_accuracies({title: result.summary()})
    if out:
        display.print_line(_shard_note(program, out, shard) if shard else f"Stored in {out}.")


def _report_audit(program: Program, found: "pc_adv.Audit", out: Path | None, shard: str | None, as_json: bool) -> None:
    """Print a stored audit, and end with exit status 1 if it has failed its gate."""
    assert out is not None
    if as_json:
        display.print_json(found.summary() | ({"shard": shard} if shard else {"report": str(out / REPORT_FILE)}))
    else:
        display.print_audit(found.summary())
        display.print_line(_shard_note(program, out, shard) if shard else f"Report: {out / REPORT_FILE}")
    if objections := found.gate and found.gate["objections"]:
        log.error(f"--min-robust is not met: {'; '.join(objections)}.")
        raise typer.Exit(runner.NOT_ROBUST)


def _free_audit_folder(model: str) -> Path:
    """The model's first folder under `runs` that holds no finished audit."""
    stem = re.sub(r"[^\w-]+", "-", Path(model.partition("#")[0]).name.removesuffix(".keras")).strip("-")[:60]
    folders = numbered_names(Path("runs", f"audit-{stem or 'model'}"))
    return next(folder for folder in folders if not (folder / REPORT_FILE).exists())


def _shard_note(program: Program, out: Path, shard: str) -> str:
    return f"That is shard {shard} alone. When all are done, run {program.name} merge on {out}."
