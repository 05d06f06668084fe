"""`capsnet-gtsrb export` and `capsnet-gtsrb import-tf1`."""

from pathlib import Path
from typing import Annotated

import typer

from pc_adv.core.commands import display, exports, options, runner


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
    out: options.KerasFile,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Convert a TensorFlow 1 checkpoint of Ameen's LeNet or VGGNet."""
    options.check_keras_file(out, overwrite)
    runner.start_backend(tensorflow_only=True)
    import capsnet_gtsrb._api as api
    from pc_adv.core.keras_files import save_exactly

    model = api.import_ameen(checkpoint)
    save_exactly(model, out)
    display.print_written(out, model.kind, f"a {type(model).__name__}", as_json)
