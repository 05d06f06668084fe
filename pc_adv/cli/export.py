"""`pc-adv export`."""

from pc_adv.core.commands import exports, options, runner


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
    import pc_adv._api as api

    folder = api.export(options.open_victim(model, imports, outputs, classes, bounds), out)
    exports.print_export(folder, as_json)
