"""`capsnet-gtsrb train`."""

from typing import Annotated

import typer

from capsnet_gtsrb.cli.options import DATA_HELP, parse_radius
from pc_adv.core.commands import display, options, runner
from pc_adv.core.errors import InputError


def train(
    data: Annotated[str, typer.Option(help=DATA_HELP)] = "gtsrb",
    model: Annotated[str | None, typer.Option(help="capsnet (the default), lenet or vgg.")] = None,
    routing: Annotated[
        int | None,
        typer.Option(min=1, max=100, help="The CapsuleNet's iterations: 3 by default; 1 is Kumar's released network."),
    ] = None,
    start: options.Start = None,
    recipe: Annotated[
        str | None, typer.Option(help="fast (the default), paper, tune (with --from), or a run's settings.json.")
    ] = None,
    epochs: options.Epochs = None,
    epsilon: Annotated[
        str | None, typer.Option(metavar="NUMBER", help="Train adversarially with this radius, such as 8/255.")
    ] = None,
    norm: options.TrainingNorm = None,
    steps: options.TrainingSteps = None,
    step_size: options.TrainingStepSize = None,
    batch_size: options.TrainingBatchSize = None,
    learning_rate: options.LearningRate = None,
    precision: options.TrainingPrecision = None,
    seed: options.TrainingSeed = None,
    limit: options.Limit = None,
    out: options.RunFolder = None,
    overwrite: options.Overwrite = False,
    imports: options.Imports = None,
    outputs: options.Outputs = None,
    bounds: options.Bounds = None,
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Train a classifier, and measure it on the test set.

    If it is stopped, the same command resumes it from its last epoch.
    """
    radius = parse_radius(epsilon)
    changes = options.given(epochs=epochs, epsilon=radius and radius.amount, norm=norm and norm.lower())
    changes |= options.given(
        steps=steps, step_size=step_size, batch_size=batch_size, learning_rate=learning_rate, seed=seed
    )
    changes |= options.given(precision=precision and precision.lower())
    described = {"import": imports or None, "outputs": outputs, "bounds": bounds, "classes": classes}
    options.check_start(start, {"model": model, "routing": routing}, described)
    recipe = recipe or ("tune" if start else "fast")
    runner.start_backend()
    import capsnet_gtsrb._api as api
    from capsnet_gtsrb.training.recipes import RECIPES, usual_ball
    from capsnet_gtsrb.training.run import build_model, kind_of
    from capsnet_gtsrb.viewing import bounded, image_shape
    from pc_adv.core import backend
    from pc_adv.core.cards import summary_of
    from pc_adv.core.training.settings import read_settings, require_recipe_kept, require_start

    devices = backend.distribution_scope()
    settings = read_settings(recipe, RECIPES["capsnet"])
    require_start(settings, start, recipe)
    require_recipe_kept(recipe, out)
    if start:
        with devices:
            victim = bounded(options.open_victim(start, imports, outputs, classes, bounds))
        if radius or recipe == "tune":
            changes["epsilon"] = usual_ball(
                victim, epsilon=radius.in_units_of(victim.bounds or (0, 1)) if radius else None
            ).epsilon
        resolved = api.get_recipe(kind_of(victim.model) or "vgg", recipe, **changes)
        training, test = api.load_splits(data, shape=image_shape(victim), bounds=victim.bounds)
    else:
        stored = settings.get("model", {})
        kind = (model or stored.get("kind") or "capsnet").lower()
        resolved = api.get_recipe(kind, recipe, **changes)
        if routing and kind != "capsnet":
            raise InputError(f"--routing is for the CapsuleNet, and {kind} has no capsules.")
        shaping = (stored.get("options", {}) if stored.get("kind") == kind else {}) | options.given(routing=routing)
        training, test = api.load_splits(data)
        with devices:
            victim = bounded(build_model(kind, training.classes, resolved, **shaping))
    run = api.train(victim, training, test, resolved, out=out, limit=limit, overwrite=overwrite, tune=bool(start))
    display.print_run(run.folder, summary_of(run.card, run.result), as_json)
