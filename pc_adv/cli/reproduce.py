"""`pc-adv reproduce`."""

import importlib
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from pc_adv.cli.options import DATA_HELP
from pc_adv.core.commands import display, options, runner
from pc_adv.core.errors import require_choice

STUDIES = ("table1", "table2")


def reproduce(
    name: Annotated[str, typer.Argument(metavar="NAME", help="table1 (DUP-Net) or table2 (GvG-PointNet++).")],
    budget: Annotated[
        str, typer.Option(help="smoke (a check that it runs), cpu (fewer clouds and steps) or paper (its settings).")
    ] = "cpu",
    data: Annotated[str | None, typer.Option(help=DATA_HELP + " By default the paper's.")] = None,
    model: Annotated[str | None, typer.Option(metavar="MODEL", help="Your own DUP-Net or GvG to attack.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Clouds to attack. By default the budget's.")] = None,
    seed: options.Seed = 0,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default runs/NAME-BUDGET.")] = None,
    overwrite: options.Overwrite = False,
    imports: options.Imports = None,
    as_json: options.Json = False,
) -> None:
    """Measure one of the DeepSym paper's tables, and draw its figures.

    If it is stopped, the same command resumes it.
    """
    name, budget = name.lower(), budget.lower()
    require_choice("NAME", name, STUDIES)
    require_choice("--budget", budget, ("smoke", "cpu", "paper"))
    runner.start_backend()
    import pc_adv._api  # noqa: F401
    from pc_adv.core.pictures import save_figure
    from pc_adv.core.plugins import import_module
    from pc_adv.experiments.study import Job, Study

    for module in imports or ():
        import_module(module)
    study: Study = importlib.import_module(f"pc_adv.experiments.{name}").STUDY
    out = out or Path("runs", f"{name}-{budget}")
    job = Job(budget=budget, data=data, out=out, model=model, limit=limit, seed=seed, overwrite=overwrite)
    records = study.measure(job)
    sheets, figures = study.sheets(records), study.figures(records)
    for sheet in sheets:
        sheet.save(out)
    for file, figure in figures.items():
        save_figure(figure, out / file)
    if as_json:
        display.print_json({"tables": list(map(asdict, sheets)), "figures": [str(out / file) for file in figures]})
        return
    for sheet in sheets:
        display.print_line(sheet.title)
        display.print_table(sheet.header, sheet.rows)
        for note in (*sheet.notes, ""):
            display.print_line(note)
    display.print_line(f"The tables (Markdown, CSV, LaTeX), the figures and the records are in {out}.")
