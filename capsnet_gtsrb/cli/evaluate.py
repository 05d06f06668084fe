"""`capsnet-gtsrb evaluate`."""

from typing import Annotated

import typer

from capsnet_gtsrb.cli.options import DATA_HELP, parse_amount
from pc_adv.core.commands import options, runner


def evaluate(
    model: options.Model,
    data: Annotated[str, typer.Option(help=DATA_HELP + " Its test split is used, or all of it if it has none.")],
    attack: options.AttackName = "pgd",
    norm: Annotated[str, typer.Option(help="inf or 2.")] = "inf",
    epsilon: Annotated[
        str | None,
        typer.Option(metavar="NUMBER", help="The radius, in the model's units. By default 8/255 of its range."),
    ] = None,
    steps: options.Steps = 200,
    step_size: options.StepSize = None,
    loss: options.Loss = "cross-entropy",
    limit: options.Limit = None,
    batch_size: options.BatchSize = 64,
    seed: options.Seed = 0,
    out: options.ResultFolder = None,
    overwrite: options.Overwrite = False,
    imports: options.Imports = None,
    outputs: options.Outputs = None,
    bounds: options.Bounds = None,
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Measure clean accuracy, and accuracy under a white-box attack."""
    radius = parse_amount("--epsilon", epsilon)
    runner.start_backend()
    import capsnet_gtsrb._api as api
    from capsnet_gtsrb.figures.evaluation import PICTURE_FILE, draw_stored_attack
    from capsnet_gtsrb.training.recipes import USUAL_EPSILON
    from capsnet_gtsrb.viewing import image_shape
    from pc_adv.core import evaluation
    from pc_adv.core.commands import evaluations
    from pc_adv.core.threats import norm_ball

    pgd = evaluations.choose_attack(attack, steps, step_size, loss)
    victim = options.open_victim(model, imports, outputs, classes, bounds)
    low, high = victim.bounds = victim.bounds or (0.0, 1.0)
    threat = norm_ball(norm.lower(), USUAL_EPSILON * (high - low) if radius is None else radius) if pgd else None
    examples = api.load_data(data, shape=image_shape(victim), bounds=victim.bounds).relabelled(victim.class_names)
    evaluations.warn_of_training_data(model, examples)
    examples = examples.sample(limit, seed)

    result = evaluation.evaluate(
        victim, examples, pgd, threat, seed=seed, batch_size=batch_size, out=out, overwrite=overwrite
    )
    picture = out and out / PICTURE_FILE
    evaluations.report(model, result, picture, lambda path: draw_stored_attack(path, examples, result), as_json)
