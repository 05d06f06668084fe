"""`pc-adv profile`."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from pc_adv.cli.sizes import check_batch
from pc_adv.commands import display, options, runner
from pc_adv.results.formats import write_json
from pc_adv.results.out_folders import OutFolder, own_json
from pc_adv.support.files import new_run_folder, refuse_to_replace

PROFILE_FILE = "profile.json"
_USUAL_POINTS = 1024
_MODEL = "A Keras model or a SavedModel. By default, every pooling."


def profile(
    *,
    model: Annotated[str | None, typer.Argument(metavar="[MODEL]", help=_MODEL)] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Clouds at a time.")] = 8,
    points: Annotated[int | None, typer.Option(min=2, help="Points a cloud. By default the model's own.")] = None,
    steps: Annotated[int, typer.Option(min=1, help="Batches to trace, after a warm-up.")] = 20,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="For the traces. By default under runs.")] = None,
    overwrite: options.Overwrite = False,
    described: options.ModelFlags,
    as_json: options.Json = False,
) -> None:
    """Read inference time and memory from the TF profiler: the DeepSym paper's Table 5."""
    check_batch(batch_size, points or _USUAL_POINTS, "--batch-size or --points")
    out = out or new_run_folder("profile")
    files = OutFolder(out, implied=own_json(out, PROFILE_FILE))
    files.check(out / PROFILE_FILE)
    refuse_to_replace([out / PROFILE_FILE], overwrite)
    os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"  # The only CPU allocator that reports to the profiler.
    runner.start_backend(tensorflow_only=True)
    from pc_adv.backend import environment
    from pc_adv.experiments import overhead

    victim = described.open(model) if model else None
    out.mkdir(parents=True, exist_ok=True)
    request = (batch_size, points, steps, out)
    rows = [overhead.model_row(victim, *request)] if victim else overhead.table_rows(*request)
    summary = {"rows": rows, "batch_size": batch_size, "steps": steps, "device": environment.hardware()}
    files.claim(out / PROFILE_FILE)
    write_json(out / PROFILE_FILE, summary | {"versions": environment.versions()})
    if as_json:
        display.print_json(summary | {"trace": str(out)})
        return
    _print_rows(model, rows)
    display.print_line(
        f"Times are for one cloud of {rows[0]['points']:,} points in a batch of {batch_size}: the median of {steps} "
        f"batches on {summary['device']}.{'' if model else ' The paper used an RTX 2080, and counts all its memory.'}"
    )
    display.print_line(f"The traces are in {out}. TensorBoard shows them, given its profile plugin.")


def _print_rows(model: str | None, rows: list[dict[str, Any]]) -> None:
    columns = {"ms": ("inference_ms", ".2f"), "Parameters": ("parameters", ","), "MB": ("memory_mb", ",.0f")}
    header, table = ["Model" if model else "Pooling"], [[model or row["pooling"]] for row in rows]
    for title, (key, style) in columns.items():
        header += [title] if model else [title, "Paper"]
        for cells, row in zip(table, rows, strict=True):
            figures = [row[key]] if model else [row[key], row["paper"][key]]
            cells += ["not traced" if figure is None else format(figure, style) for figure in figures]
    for cells, row in zip(table, rows, strict=True):
        cells.append(", ".join(f"{one['name']} {one['share']:.0%}" for one in row["operations"][:3]))
    display.print_table([*header, "Costliest operations"], table)
