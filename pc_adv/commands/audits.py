"""The `audit` and `compare` commands."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

import pc_adv
from pc_adv.commands import display, options, runner
from pc_adv.commands.problems import Problem
from pc_adv.commands.program import Program
from pc_adv.results.formats import write_json
from pc_adv.results.out_folders import OutFolder
from pc_adv.results.result import REPORT_FILE
from pc_adv.support.errors import InputError
from pc_adv.support.files import numbered_names, refuse_to_replace
from pc_adv.support.terminal import log

ATTACKS_HELP = (
    "With gradients: pgd, fgsm, bim, mim, apgd, apgd-t, annealed, smooth, straight-through. With scores only: spsa, "
    "nes, evolution, simba, random. For physical threats: guided-pgd, guided. For clouds: patches, cw (in L2), drop, "
    "drop-patches, add. For images: square, capsattack, vote, lasting. Your own: module:Class."
)
COMPARISON_FILE = "comparison.json"
_GATE = "End with status 1 unless the {} accuracy's 95% interval lies at or above this"
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="For the report. By default one under runs.")]


@dataclass(frozen=True, kw_only=True)
class Gate:
    min_robust: Annotated[
        float | None, typer.Option(metavar="FRACTION", help=_GATE.format("robust") + ", and no warning weakens it.")
    ] = None
    min_clean: Annotated[float | None, typer.Option(metavar="FRACTION", help=_GATE.format("clean") + ".")] = None
    min_certified: Annotated[float | None, typer.Option(metavar="FRACTION", help=_GATE.format("proven") + ".")] = None
    allow_weak: Annotated[bool, typer.Option("--allow-weak", help="Let --min-robust pass despite warnings.")] = False

    def __post_init__(self) -> None:
        for kind, least in self._asked.items():
            if not 0 <= least <= 1:
                raise InputError(f"--min-{kind} is a fraction from 0 to 1, such as 0.4 for 40%, not {least:g}.")

    @property
    def is_set(self) -> bool:
        return bool(self._asked)

    @property
    def _asked(self) -> dict[str, float]:
        return options.given(robust=self.min_robust, clean=self.min_clean, certified=self.min_certified)


@dataclass(frozen=True, kw_only=True)
class AuditFlags:
    program: Program
    quick: Annotated[bool, typer.Option("--quick", help="Fewer and shorter attacks: --suite quick.")] = False
    suite: Annotated[
        str | None, typer.Option(help="standard (the default), quick, exhaustive, or yours as module:name.")
    ] = None
    attack: Annotated[list[str] | None, typer.Option(help="Run this one too, after the suite. " + ATTACKS_HELP)] = None
    surrogate: Annotated[
        list[str] | None,
        typer.Option(metavar="MODEL", help="Try what fools this one too. By default shipped ones, if need be."),
    ] = None
    gate: Gate

    def __post_init__(self) -> None:
        if self.quick and self.suite:
            raise InputError("--quick chooses a suite, and so does --suite. Give only one.")

    def arguments(self) -> dict[str, Any]:
        """Those of `run_audit`."""
        from pc_adv.support.plugins import import_object

        domain, name = self.program.domain, self.suite or ("quick" if self.quick else "standard")
        chosen = import_object(name) if ":" in name else domain.suite(name.lower())
        if not isinstance(chosen, pc_adv.Suite):
            raise InputError(f"{name} is not a pc_adv.Suite.")
        surrogates = {own: domain.load_victim(own) for own in self.surrogate or ()}
        chosen = chosen.followed_by(*map(domain.attack, self.attack or ()))
        return {"suite": chosen, "surrogates": surrogates, **vars(self.gate)}


def audit(
    *,
    context: typer.Context,
    model: options.Model,
    problem: Problem,
    flags: AuditFlags,
    out: Out = None,
    as_json: options.Json = False,
) -> None:
    """Find the worst case over many attacks, check whether to believe it, and write a report.

    If it is stopped, the same command resumes it.
    """
    if problem.shard and flags.gate.is_set:
        raise InputError("--min-robust and the like judge a whole audit. Give them to merge, not to a shard.")
    runner.start_backend()
    from pc_adv.auditing.run import run_audit

    arguments = _arguments(flags, problem, context)
    out = out or (None if problem.shard else _first_unfinished(f"audit-{stem_of(model)}", REPORT_FILE))
    ((name, case),) = problem.load([model]).items()
    found = run_audit(flags.program.domain, *case, name=name, out=out, **arguments)
    report_audit(flags.program, found, out, problem.shard, as_json)


def compare(
    *,
    context: typer.Context,
    models: Annotated[list[str], typer.Argument(metavar="MODEL MODEL...", help=options.MODEL_HELP)],
    problem: Problem,
    flags: AuditFlags,
    out: Out = None,
    as_json: options.Json = False,
) -> None:
    """Audit models on the same examples, and test whether they differ.

    If it is stopped, the same command resumes it.
    """
    if len(models) < 2 or (len(set(models)) < len(models) and not problem.described.weights):
        raise InputError("Give at least two models, and each only once.")
    if problem.shard:
        raise InputError("A comparison cannot be sharded. Leave out --shard.")
    files = OutFolder(out or _first_unfinished("compare", COMPARISON_FILE))
    files.check(file := files.path / COMPARISON_FILE)
    refuse_to_replace([file], problem.overwrite)
    runner.start_backend()
    from pc_adv.auditing.run import run_audit

    arguments, audits, reports = _arguments(flags, problem, context), {}, []
    for number, (name, case) in enumerate(problem.load(models).items(), 1):
        if not any(threat.is_worst_case for threat in case.threats):
            raise InputError("A comparison needs a worst-case threat. Give one beside the corruptions.")
        log.info(f"Auditing {name}.")
        folder = files.path / f"{number}-{stem_of(name)}"
        audits[name] = run_audit(flags.program.domain, *case, name=name, out=folder, reuse=True, **arguments)
        reports.append(str(folder / REPORT_FILE))
    comparison = pc_adv.compare(audits)
    for row, report in zip(comparison["models"], reports, strict=True):
        row["report"] = report
    with files.writing():
        write_json(file, comparison)
    if as_json:
        display.print_json(comparison)
    else:
        display.print_comparison(comparison)
    _enforce(audits)


def _arguments(flags: AuditFlags, problem: Problem, context: typer.Context) -> dict[str, Any]:
    """Those of `run_audit`, which chooses its own batch size."""
    return flags.arguments() | problem.arguments | {"command": context.obj, "batch_size": problem.batch_size}


def report_audit(program: Program, found: "pc_adv.Audit", out: Path | None, shard: str | None, as_json: bool) -> None:
    """Print a stored audit, and end with exit status 1 if it has failed its gate."""
    assert out is not None
    if as_json:
        display.print_json(found.summary() | ({"shard": shard} if shard else {"report": str(out / REPORT_FILE)}))
    else:
        summary = found.summary()
        (display.print_profile if "threats" in summary else display.print_audit)(summary)
        display.print_line(shard_note(program, out, shard) if shard else f"Report: {out / REPORT_FILE}")
    _enforce({"The model": found})


def shard_note(program: Program, out: Path, shard: str) -> str:
    return f"That is shard {shard} alone. When all are done, run {program.name} merge on {out}."


def _enforce(audits: dict[str, "pc_adv.Audit"]) -> None:
    failed = {name: own.gate["objections"] for name, own in audits.items() if own.gate and own.gate["objections"]}
    for name, objections in failed.items():
        log.error(f"{name} fails the gate: {'; '.join(objections)}.")
    if failed:
        raise typer.Exit(runner.NOT_ROBUST)


def stem_of(model: str) -> str:
    """A model's name as part of a folder's."""
    name = Path(model.partition("#")[0]).name.removesuffix(".keras")
    return re.sub(r"[^\w-]+", "-", name).strip("-")[:60] or "model"


def _first_unfinished(name: str, last_file: str) -> Path:
    return next(folder for folder in numbered_names(Path("runs", name)) if not (folder / last_file).exists())
