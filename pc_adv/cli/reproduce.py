"""`pc-adv reproduce`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from pc_adv.cli.options import DATA_HELP
from pc_adv.cli.sizes import USUAL_BATCH, check_batch
from pc_adv.commands import display, options, runner
from pc_adv.results.out_folders import experiment_folder
from pc_adv.support.errors import InputError, require_choice

NAMES = "table1 table2 table3 table4 table7 figure3 figure4 figure6 figure6a figure6b figure7 figure12 figure13".split()
NAMES += ["figure14", "figure15", "claims"]
PARTS = {"figure6": ("figure6a", "figure6b"), "figure15": ("figure14",)}
_OUTPUTS = ("{}*.md", "{}*.csv", "{}*.tex", "{}.png", "figure*.png", "clouds/**/*.npy")


def reproduce(
    name: Annotated[str, typer.Argument(metavar="NAME", help=f"{', '.join(NAMES)}.")],
    budget: Annotated[
        str, typer.Option(help="smoke (a check that it runs), cpu (hours on 2 cores) or paper (its settings).")
    ] = "cpu",
    data: Annotated[str | None, typer.Option(help=DATA_HELP + " By default the paper's.")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="MODEL", help="For table1 and table2: your own DUP-Net or GvG to attack.")
    ] = None,
    pooling: Annotated[
        list[str] | None, typer.Option(help="Measure only this pooling, which may be a module:Class. Repeatable.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Of training. By default the budget's.")] = None,
    points: Annotated[int | None, typer.Option(min=2, help="Points a cloud. By default the budget's.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Clouds to attack. By default the budget's.")] = None,
    seed: options.Seed = 0,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default runs/NAME-BUDGET.")] = None,
    model_store: Annotated[
        Path, typer.Option(metavar="DIR", help="Where experiments keep the trained models that they share.")
    ] = Path("runs", "models"),
    estimate: Annotated[bool, typer.Option("--estimate", help="Only say how long it would take.")] = False,
    redraw: Annotated[bool, typer.Option("--redraw", help="Only draw from the stored records. Needs no data.")] = False,
    overwrite: options.Overwrite = False,
    imports: options.Imports = None,
    as_json: options.Json = False,
) -> None:
    """Measure one of the DeepSym paper's tables or figures, or check its claims.

    If it is stopped, the same command resumes it.
    """
    name, budget = name.lower(), budget.lower()
    require_choice("NAME", name, NAMES)
    require_choice("--budget", budget, ("smoke", "cpu", "paper"))
    if estimate + redraw + overwrite > 1:
        raise InputError("Give only one of --estimate, --redraw and --overwrite.")
    check_batch(USUAL_BATCH, points)
    runner.start_backend()
    from pc_adv.backend.environment import announce_device
    from pc_adv.experiments import catalogue
    from pc_adv.experiments.study import Job
    from pc_adv.support.plugins import import_module

    for module in imports or ():
        import_module(module)
    poolings = tuple(dict.fromkeys(own if ":" in own else own.lower() for own in pooling or ()))
    job = Job(name=name, budget=budget, data=data, out=Path(), store=model_store, model=model, poolings=poolings)
    job = replace(job, epochs=epochs, points=points, limit=limit, seed=seed, overwrite=overwrite, estimate=estimate)
    parts = PARTS.get(name, (name,))
    jobs = [
        replace(job, name=part, out=out / part if out and len(parts) > 1 else out or Path("runs", f"{part}-{budget}"))
        for part in parts
    ]
    if estimate:
        seconds = sum(map(catalogue.estimate, jobs))
        if as_json:
            display.print_json({"seconds": round(seconds)})
        return
    if not redraw:
        announce_device()
    drawn = []
    for own in jobs:
        with experiment_folder(own.out, *_OUTPUTS).writing("clouds"):
            drawn.append(catalogue.redraw(own) if redraw else catalogue.run(own))
    tables, figures = ([item for part in kind for item in part] for kind in zip(*drawn, strict=True))
    if as_json:
        display.print_json({"tables": list(map(asdict, tables)), "figures": list(map(str, figures))})
        return
    for table in tables:
        display.print_line(table.title)
        display.print_table(table.header, table.rows)
        for note in (*table.notes, ""):
            display.print_line(note)
    folders = " and ".join(str(own.out) for own in jobs)
    display.print_line(f"The tables (Markdown, CSV, LaTeX), the figures and the records are in {folders}.")
