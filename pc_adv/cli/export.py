"""`pc-adv export`."""

from pathlib import Path
from typing import Annotated

import typer

from pc_adv.core.commands import display, options, runner


def export(
    model: options.Model,
    out: Annotated[Path, typer.Option(metavar="BASE", help="The folder of versions. The next free one is written.")],
    imports: options.Imports = None,
    outputs: options.Outputs = None,
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Write a SavedModel for TF Serving."""
    runner.start_tensorflow()
    import pc_adv._api as api

    folder = api.export(options.open_victim(model, imports, outputs, classes), out)
    if as_json:
        display.print_json({"path": str(folder), "version": int(folder.name)})
    else:
        display.print_line(
            f"Wrote {folder}. serving_default takes points, and returns scores, probabilities and label."
        )
