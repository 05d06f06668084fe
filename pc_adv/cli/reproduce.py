"""`pc-adv reproduce`."""

from dataclasses import asdict, replace
from itertools import chain

from pc_adv.cli.sizes import USUAL_BATCH, check_batch
from pc_adv.commands import display, options, runner
from pc_adv.experiments.job import NAMES, Job
from pc_adv.support.errors import InputError, require_choice


def reproduce(job: Job, imports: options.Imports = None, as_json: options.Json = False) -> None:
    """Measure one of the DeepSym paper's tables or figures, or check its claims.

    If it is stopped, the same command resumes it.
    """
    job = replace(job, name=job.name.lower(), budget=job.budget.lower())
    require_choice("NAME", job.name, NAMES)
    require_choice("--budget", job.budget, ("smoke", "cpu", "paper"))
    if job.estimate + job.redraw + job.overwrite > 1:
        raise InputError("Give only one of --estimate, --redraw and --overwrite.")
    check_batch(USUAL_BATCH, job.points)
    runner.start_backend()
    from pc_adv.backend.environment import announce_device
    from pc_adv.experiments import catalogue
    from pc_adv.support.plugins import import_module

    for module in imports or ():
        import_module(module)
    if job.estimate:
        seconds = sum(map(catalogue.estimate, job.parts()))
        if as_json:
            display.print_json({"seconds": round(seconds)})
        return
    if not job.redraw:
        announce_device()
    tables, figures = (list(chain(*kind)) for kind in zip(*map(catalogue.run, job.parts()), strict=True))
    if as_json:
        display.print_json({"tables": list(map(asdict, tables)), "figures": list(map(str, figures))})
        return
    for table in tables:
        display.print_line(table.title)
        display.print_table(table.header, table.rows)
        for note in (*table.notes, ""):
            display.print_line(note)
    folders = " and ".join(str(part.folder) for part in job.parts())
    display.print_line(f"The tables (Markdown, CSV, LaTeX), the figures and the records are in {folders}.")
