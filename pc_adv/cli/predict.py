"""`pc-adv predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pc_adv.core.commands import display, options, runner
from pc_adv.core.errors import InputError
from pc_adv.core.terminal import progress_bar, tell

if TYPE_CHECKING:
    from pc_adv.core.victims import Victim
    from pc_adv.data.cloud_files import Cloud


def predict(
    model: options.Model,
    files: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="OFF, PLY, PCD, OBJ, STL, XYZ, TXT, CSV or NPY files.")
    ],
    up: Annotated[
        str | None,
        typer.Option(metavar="AXIS", help="The files' vertical axis: y (the default), z or x, or -y and so on."),
    ] = None,
    points: Annotated[int | None, typer.Option(min=2, help="Points to sample. By default the model's own.")] = None,
    seed: options.Seed = 0,
    imports: options.Imports = None,
    outputs: options.Outputs = None,
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Classify clouds and meshes, after centring, scaling and resampling them.

    A file that cannot be read is reported, the others are still classified, and the exit status is 2.
    """
    runner.start_tensorflow()
    import pc_adv._api as api
    from pc_adv.core.errors import require_choice
    from pc_adv.data.datasets import PAPER_POINTS
    from pc_adv.data.geometry import UP_AXES
    from pc_adv.serving import cloud_shape

    axis = (up or "y").lower()
    require_choice("--up", axis, UP_AXES)
    victim = options.open_victim(model, imports, outputs, classes)
    fixed_points, _ = cloud_shape(victim)
    count = points or fixed_points or getattr(victim.model, "points", None) or PAPER_POINTS
    predictions, problems = [], []
    with progress_bar("Classifying", len(files)) as update:
        for file in files:
            try:
                cloud = api.read_cloud(file, count, up=axis, seed=seed, fill=fixed_points is not None)
            except InputError as error:
                problems.append(str(error))
            else:
                predictions.append({"file": file, **_classify(victim, cloud)})
            update(advance=1)

    if predictions:
        _report(predictions, as_json)
        if up is None and any(Path(row["file"]).suffix.lower() == ".off" for row in predictions):
            tell("Y was taken as the vertical axis. ModelNet's OFF meshes need --up z.")
    for problem in problems:
        tell(f"Error: {problem}")
    if problems:
        raise typer.Exit(runner.BAD_INPUT)


def _classify(victim: "Victim", cloud: "Cloud") -> dict[str, Any]:
    (probabilities,) = victim.probabilities(cloud.points[None])
    label = int(probabilities.argmax())
    return {
        "label": label,
        "name": victim.class_names[label] if victim.class_names else str(label),
        "probability": float(probabilities[label]),
        "points": len(cloud.points),
        "dropped_points": cloud.dropped,
    }


def _report(predictions: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        display.print_json({"predictions": predictions})
    else:
        rows = ([row["file"], row["name"], row["label"], f"{row['probability']:.1%}"] for row in predictions)
        display.print_table(["File", "Class", "Label", "Probability"], rows)
    for row in predictions:
        if row["dropped_points"]:
            tell(f"{row['file']}: dropped {row['dropped_points']:,} NaN or infinite points.")
