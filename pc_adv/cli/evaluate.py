"""`pc-adv evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from pc_adv.cli.options import DATA_HELP, FolderUp, Variant
from pc_adv.core.commands import options, runner
from pc_adv.core.terminal import tell


def evaluate(
    model: options.Model,
    data: Annotated[str, typer.Option(help=DATA_HELP + " Its test split is used, or all of it if it has none.")],
    attack: options.AttackName = "pgd",
    norm: Annotated[str, typer.Option(help="inf, or 2 for the length of the whole cloud's change.")] = "inf",
    epsilon: Annotated[float, typer.Option(min=0, help="The radius, in the data's own units.")] = 0.05,
    steps: options.Steps = 200,
    step_size: options.StepSize = None,
    loss: options.Loss = "cross-entropy",
    limit: options.Limit = None,
    points: Annotated[
        int | None, typer.Option(min=2, help="Points a cloud. By default the model's own; all, for a lone file.")
    ] = None,
    up: FolderUp = None,
    variant: Variant = None,
    batch_size: options.BatchSize = 32,
    seed: options.Seed = 0,
    out: options.ResultFolder = None,
    overwrite: options.Overwrite = False,
    imports: options.Imports = None,
    outputs: options.Outputs = None,
    bounds: options.Bounds = None,
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Measure clean accuracy, and accuracy under attack."""
    runner.start_backend()
    import pc_adv._api as api
    from pc_adv.cli.pictures import PICTURE_FILE, draw_stored_attack
    from pc_adv.core.commands import evaluations
    from pc_adv.core.threats import norm_ball
    from pc_adv.fitting import cloud_shape

    pgd = evaluations.choose_attack(attack, steps, step_size, loss)
    victim = options.open_victim(model, imports, outputs, classes, bounds)
    fixed_points, columns = cloud_shape(victim)
    threat = norm_ball(norm.lower(), epsilon, channels=3 if columns > 3 else None) if pgd else None
    own_points = None if Path(data).is_file() else getattr(victim.model, "points", None)
    examples = api.load_data(data, points=points or fixed_points or own_points, up=up and up.lower(), variant=variant)
    if points and examples.shape[0] < points:
        tell(f"{data} has only {examples.shape[0]:,} points a cloud, so that many are used.")
    examples = examples.cropped(slice(None), slice(columns)).relabelled(victim.class_names)
    evaluations.warn_of_training_data(model, examples)
    examples = examples.sample(limit, seed)

    result = api.evaluate(victim, examples, pgd, threat, seed=seed, batch_size=batch_size, out=out, overwrite=overwrite)
    picture = out and out / PICTURE_FILE
    evaluations.report(model, result, picture, lambda path: draw_stored_attack(path, examples, result), as_json)
