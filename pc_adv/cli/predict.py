"""`pc-adv predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pc_adv.core.commands import options, runner
from pc_adv.core.commands.predictions import classify_files
from pc_adv.core.terminal import tell

if TYPE_CHECKING:
    import numpy as np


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
    runner.start_backend()
    import pc_adv._api as api
    from pc_adv.core.errors import require_choice
    from pc_adv.data.datasets import PAPER_POINTS
    from pc_adv.data.geometry import UP_AXES
    from pc_adv.fitting import cloud_shape

    axis = (up or "y").lower()
    require_choice("--up", axis, UP_AXES)
    victim = options.open_victim(model, imports, outputs, classes)
    fixed_points, _ = cloud_shape(victim)
    count = points or fixed_points or victim.points or PAPER_POINTS

    def read(file: str) -> tuple["np.ndarray", dict[str, Any]]:
        cloud = api.read_cloud(file, count, up=axis, seed=seed, fill=fixed_points is not None)
        if up is None and Path(file).suffix.lower() == ".off":
            tell(f"{file}: Y is taken as the vertical axis. ModelNet's OFF meshes need --up z.")
        if cloud.dropped:
            tell(f"{file}: dropped {cloud.dropped:,} NaN or infinite points.")
        return cloud.points, {"points": len(cloud.points), "dropped_points": cloud.dropped}

    classify_files(victim, files, read, as_json)
