"""`pc-adv export`."""

from pc_adv.core.commands import display, options, runner


def export(
    model: options.Model,
    out: options.Base,
    imports: options.Imports = None,
    outputs: options.Outputs = None,
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Write a SavedModel for TF Serving."""
    runner.start_backend()
    import pc_adv._api as api

    folder = api.export(options.open_victim(model, imports, outputs, classes), out)
    display.print_export(folder, "points", as_json)
