"""`capsnet-gtsrb import-tf1`."""

from pathlib import Path
from typing import Annotated

import typer

import capsnet_gtsrb
from pc_adv.commands import display, options, runner


def import_tf1(
    checkpoint: Annotated[Path, typer.Argument(help="Its prefix, its .index file, or its folder.")],
    out: options.KerasFile,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Convert a TensorFlow 1 checkpoint of Ameen's LeNet or VGGNet."""
    options.check_keras_file(out, overwrite)
    runner.start_backend(tensorflow_only=True)
    from pc_adv.backend.keras_files import save_exactly

    model = capsnet_gtsrb.import_ameen(checkpoint)
    save_exactly(model, out)
    display.print_either(as_json, {"path": str(out), "model": model.kind}, f"Wrote {out}, a {type(model).__name__}.")
