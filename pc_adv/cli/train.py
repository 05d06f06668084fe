"""`pc-adv train`."""

import json
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from pc_adv.cli.options import DATA_HELP, FolderUp, Variant
from pc_adv.cli.sizes import USUAL_BATCH, check_batch, check_widths
from pc_adv.core.commands import display, options, runner
from pc_adv.core.errors import InputError


def train(
    data: Annotated[str | None, typer.Option(help=DATA_HELP + " Without it, a demo runs on synthetic shapes.")] = None,
    backbone: Annotated[
        str | None,
        typer.Option(
            help="pointnet (the default), deepsets or dss, with any pooling; or pointnet-tnet, pointnet2 or gvg."
        ),
    ] = None,
    pooling: Annotated[
        str | None,
        typer.Option(
            help="deepsym (the default), max, sum, median, att, att-gate, pma, fspool, softpool or module:Class."
        ),
    ] = None,
    pooling_options: Annotated[
        str | None, typer.Option(metavar="JSON", help="""The pooling's arguments, such as '{"widths": [128, 16]}'.""")
    ] = None,
    start: options.Start = None,
    recipe: Annotated[
        str | None,
        typer.Option(
            help="fast (the default), long, paper, plain or growing; tune or sprint, with --from; "
            "or a run's settings.json."
        ),
    ] = None,
    epochs: options.Epochs = None,
    points: Annotated[
        int | None, typer.Option(min=2, help="Points a cloud. By default 1024; all, for a lone file.")
    ] = None,
    epsilon: Annotated[
        float | None,
        typer.Option(
            min=0, help="The attack's radius; 0 trains plainly. By default the recipe's, scaled to the clouds."
        ),
    ] = None,
    norm: options.TrainingNorm = None,
    steps: options.TrainingSteps = None,
    step_size: options.TrainingStepSize = None,
    rotate: Annotated[
        bool | None, typer.Option("--rotate/--no-rotate", help="Turn clouds about the vertical." + options.FROM_RECIPE)
    ] = None,
    batch_size: options.TrainingBatchSize = None,
    learning_rate: options.LearningRate = None,
    precision: options.TrainingPrecision = None,
    seed: options.TrainingSeed = None,
    limit: options.Limit = None,
    attack_limit: options.AttackLimit = None,
    up: FolderUp = None,
    variant: Variant = None,
    out: options.RunFolder = None,
    overwrite: options.Overwrite = False,
    imports: options.Imports = None,
    outputs: options.Outputs = None,
    bounds: options.Bounds = None,
    classes: options.Classes = None,
    as_json: options.Json = False,
    widths: Annotated[
        str | None, typer.Option(metavar="N,N", help="The point layers' widths, in place of the backbone's.")
    ] = None,
    head_widths: Annotated[str | None, typer.Option(metavar="N,N", help="The same for the head.")] = None,
) -> None:
    """Train a classifier, adversarially by default, and attack it on the test set.

    If it is stopped, the same command resumes it from its last epoch.
    """
    given_options = _parse_options(pooling_options)
    described = {"import": imports or None, "outputs": outputs, "bounds": bounds, "classes": classes}
    typed_sizes = options.given(widths=widths, head_widths=head_widths)
    sizes = {name: _parse_widths(name, text) for name, text in typed_sizes.items()}
    options.check_start(
        start, {"backbone": backbone, "pooling": pooling, "pooling_options": pooling_options, **sizes}, described
    )
    check_batch(min(batch_size or USUAL_BATCH, USUAL_BATCH), points)
    check_widths([width for own in sizes.values() for width in own])
    if start and data is None:
        raise InputError("--from needs --data to train on.")
    recipe = recipe or ("tune" if start else "fast")
    runner.start_backend()
    import pc_adv._api as api
    from pc_adv.cli import demo
    from pc_adv.core import backend
    from pc_adv.core.cards import summary_of
    from pc_adv.core.training.settings import read_settings, require_recipe_kept, require_start
    from pc_adv.fitting import cloud_shape
    from pc_adv.training.architecture import build_classifier, choose_architecture
    from pc_adv.training.recipes import RECIPES

    devices = nullcontext() if data is None else backend.distribution_scope()
    changes = options.given(
        epochs=epochs, epsilon=epsilon, norm=norm and norm.lower(), steps=steps, step_size=step_size
    )
    changes |= options.given(rotate=rotate, batch_size=batch_size, learning_rate=learning_rate, seed=seed)
    changes |= options.given(precision=precision and precision.lower())
    stored = read_settings(recipe, RECIPES)
    is_demo = data is None
    if is_demo and stored:
        raise InputError(f"Repeating {recipe} needs its --data too. A run stores its data's name and hash, not a path.")
    defaults = demo.RECIPE_CHANGES if is_demo else {}
    resolved = api.get_recipe(recipe, **defaults | changes)
    require_start(stored, start, recipe)
    require_recipe_kept(recipe, out)
    usual_points = demo.POINTS if is_demo else stored["data"]["shape"][0] if "data" in stored else None
    if start:
        with devices:
            model = options.open_victim(start, imports, outputs, classes, bounds)
        fixed_points, columns = cloud_shape(model)
        usual_points = fixed_points or usual_points or (None if Path(str(data)).is_file() else model.points)
    else:
        usual = demo.ARCHITECTURE if is_demo else stored.get("model", {})
        architecture = choose_architecture(usual, backbone, pooling, given_options, **sizes)
        build_classifier(architecture, classes=2, points=2, seed=0)  # A wrong name should not wait for a download.
        columns = 3

    splits = api.load_splits(
        data or "shapes", points=points or usual_points, up=up and up.lower(), variant=variant, columns=columns
    )
    training, test = (examples.cropped(slice(None), slice(columns)) for examples in splits)
    if points and training.shape[0] < points:
        raise InputError(f"--points is {points}, but {data} has only {training.shape[0]} a cloud. Lower it.")
    if epsilon is None and not stored:
        resolved = resolved.sized_for(training)

    if is_demo:
        demo.run_demo(architecture, training, test.sample(limit, resolved.seed), resolved, out, overwrite, as_json)
        return
    if not start:
        with devices:
            model = api.Victim(build_classifier(architecture, training.classes, training.shape[0], resolved.seed))
    run = api.train(
        model,
        training,
        test,
        resolved,
        out=out,
        limit=limit,
        attack_limit=attack_limit,
        overwrite=overwrite,
        tune=bool(start),
    )
    display.print_run(run.folder, summary_of(run.card, run.result), as_json)


def _parse_widths(name: str, text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and int(word) for word in words):
        raise InputError(f"--{name.replace('_', '-')} takes whole numbers above 0, such as 64,128, not {text!r}.")
    return [int(word) for word in words]


def _parse_options(text: str | None) -> dict[str, Any]:
    try:
        parsed = json.loads(text or "{}")
    except ValueError:
        parsed = None
    if not isinstance(parsed, dict):
        raise InputError(f"""--pooling-options must be a JSON object, such as '{{"remap": true}}', not {text}.""")
    return parsed
