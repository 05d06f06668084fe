"""`capsnet-gtsrb export` and `capsnet-gtsrb import-tf1`."""

from pathlib import Path
from typing import Annotated

import typer

from pc_adv.core.commands import display, exports, options, runner
from pc_adv.core.errors import InputError
from pc_adv.core.files import refuse_to_replace, staged


def export(
    model: options.KerasModel,
    out: options.Base,
    imports: options.Imports = None,
    outputs: options.Outputs = None,
    bounds: options.Bounds = None,
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Write a SavedModel for TF Serving."""
    runner.start_backend(tensorflow_only=True)
    import capsnet_gtsrb._api as api

    folder = api.export(options.open_victim(model, imports, outputs, classes, bounds), out)
    exports.print_export(folder, as_json)


def import_tf1(
    checkpoint: Annotated[Path, typer.Argument(help="Its prefix, its .index file, or its folder.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .keras file to write.")],
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Convert a TensorFlow 1 checkpoint of Ameen's LeNet or VGGNet."""
    if out.suffix != ".keras" or out.is_dir():
        raise InputError(f"--out must name a file that ends in .keras, not {out}.")
    refuse_to_replace([out], overwrite)
    runner.start_backend(tensorflow_only=True)
    import capsnet_gtsrb._api as api

    model = api.import_ameen(checkpoint)
    with staged(out) as temporary:
        model.save(temporary)
    if as_json:
        display.print_json({"path": str(out), "model": model.kind})
    else:
        display.print_line(f"Wrote {out}, a {type(model).__name__}.")
