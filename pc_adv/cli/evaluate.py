"""`pc-adv evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pc_adv.cli.options import DATA_HELP, FolderUp, Variant
from pc_adv.core.checkpoints import read_card
from pc_adv.core.commands import display, options, runner
from pc_adv.core.errors import require_choice
from pc_adv.core.terminal import tell

if TYPE_CHECKING:
    from pc_adv.core.examples import Examples


def evaluate(
    model: options.Model,
    data: Annotated[str, typer.Option(help=DATA_HELP + " Its test split is used, or all of it if it has none.")],
    attack: Annotated[str, typer.Option(help="pgd, or none for clean accuracy alone.")] = "pgd",
    norm: Annotated[str, typer.Option(help="inf, or 2 for the length of the whole cloud's change.")] = "inf",
    epsilon: Annotated[float, typer.Option(min=0, help="The radius, in the data's own units.")] = 0.05,
    steps: Annotated[int, typer.Option(min=1, help="Gradient steps.")] = 200,
    step_size: Annotated[
        float | None, typer.Option(help="As a share of epsilon. By default 1/10, or 1/steps below 10 steps.")
    ] = None,
    loss: Annotated[str, typer.Option(help="cross-entropy or margin.")] = "cross-entropy",
    limit: options.Limit = None,
    points: Annotated[
        int | None, typer.Option(min=2, help="Points a cloud. By default the model's own; all, for a lone file.")
    ] = None,
    up: FolderUp = None,
    variant: Variant = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Examples at a time.")] = 32,
    seed: options.Seed = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Store per-example results, adversarial clouds and a picture.")
    ] = None,
    overwrite: options.Overwrite = False,
    imports: options.Imports = None,
    outputs: options.Outputs = None,
    bounds: options.Bounds = None,
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Measure clean accuracy, and accuracy under attack."""
    require_choice("--attack", attack.lower(), ("pgd", "none"))
    runner.start_tensorflow()
    import pc_adv._api as api
    from pc_adv.cli.pictures import PICTURE_FILE, draw_stored_attack
    from pc_adv.core.threats import norm_ball
    from pc_adv.serving import cloud_shape

    pgd = api.PGD(steps=steps, step_size=step_size, loss=loss.lower()) if attack.lower() == "pgd" else None
    victim = options.open_victim(model, imports, outputs, classes, bounds)
    fixed_points, columns = cloud_shape(victim)
    threat = norm_ball(norm.lower(), epsilon, channels=3 if columns > 3 else None) if pgd else None
    own_points = None if Path(data).is_file() else getattr(victim.model, "points", None)
    examples = api.load_data(data, points=points or fixed_points or own_points, up=up and up.lower(), variant=variant)
    if points and examples.shape[0] < points:
        tell(f"{data} has only {examples.shape[0]:,} points a cloud, so that many are used.")
    examples = examples.cropped(slice(None), slice(columns)).relabelled(victim.class_names)
    _warn_of_training_data(model, examples)
    examples = examples.sample(limit, seed)

    result = api.evaluate(victim, examples, pgd, threat, seed=seed, batch_size=batch_size, out=out, overwrite=overwrite)
    if out and pgd:
        draw_stored_attack(out, examples, result)
    elif out and overwrite:
        (out / PICTURE_FILE).unlink(missing_ok=True)
    if as_json:
        display.print_json(result.summary())
    else:
        display.print_accuracies({model: result.summary()})
        if out:
            display.print_line(f"Stored in {out}.")


def _warn_of_training_data(model: str, examples: "Examples") -> None:
    """Data without splits is evaluated whole, which flatters a model that was trained on most of it."""
    from pc_adv.data.datasets import TEST_FRACTION

    trained_on = (read_card(model) or {}).get("data", {})
    if trained_on.get("name") == examples.name and trained_on["examples"] < len(examples):
        share = examples.split(TEST_FRACTION)[0].describe()
        if share["sha256"] == trained_on["sha256"]:
            tell(
                f"Warning: the model was trained on {share['examples']:,} of these {len(examples):,} examples. "
                "Its card has the figures for the others."
            )
