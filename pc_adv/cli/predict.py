"""`pc-adv predict`."""

from typing import Annotated, Any

import typer

import pc_adv
from pc_adv.commands import options, runner
from pc_adv.commands.predictions import classify_files
from pc_adv.support.terminal import log

_FILES = "OFF, PLY, OBJ, STL, glTF, PCD, LAS, LAZ, BIN, NPY or text tables."
_UP = "The files' vertical axis: y, z, x, -y and so on. By default y, or z if the model is surer."


def predict(
    *,
    model: options.Model,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help=_FILES)],
    up: Annotated[str | None, typer.Option(metavar="AXIS", help=_UP)] = None,
    rescale: Annotated[bool, typer.Option(help="Centre each cloud, and scale it to a radius of 1.")] = True,
    points: Annotated[int | None, typer.Option(min=2, help="Points to sample. By default the model's own.")] = None,
    sampling: Annotated[str | None, typer.Option(help="first (random points) or farthest. By default a run's.")] = None,
    seed: options.Seed = 0,
    described: options.ModelFlags,
    as_json: options.Json = False,
) -> None:
    """Classify clouds and meshes, after centring, scaling and resampling them.

    A file that cannot be read is reported, the others are still classified, and the exit status is 2.
    """
    runner.start_backend()
    from pc_adv.backbones.inputs import cloud_shape, usual_points
    from pc_adv.clouds.data.datasets import points_to_read
    from pc_adv.clouds.data.frames import farthest_points
    from pc_adv.clouds.fitting import columns_taken
    from pc_adv.clouds.geometry import UP_AXES, turned
    from pc_adv.clouds.upright import AXES, expects_y_up, likeliest_axes
    from pc_adv.support.errors import require_choice

    require_choice("--up", (up or "y").lower(), UP_AXES)
    victim = described.open(model)
    axes = (up.lower(),) if up else AXES if expects_y_up(victim) else ("y",)
    fixed_points, _ = cloud_shape(victim)
    count = points or usual_points(victim)
    drawn = points_to_read(count, (sampling or victim.spec.sampling or "first").lower()) or count
    request: dict[str, Any] = {"seed": seed, "fill": fixed_points is not None, "columns": columns_taken(victim) or 3}

    def read(file: str) -> list[tuple[Any, dict[str, Any]]]:
        cloud = pc_adv.read_cloud(file, drawn, **request)
        if cloud.dropped:
            log.info(f"{file}: dropped {cloud.dropped:,} NaN or infinite points.")
        if cloud.size and cloud.size < count:
            repeated = ", so they are repeated" if fixed_points else ""
            log.info(f"{file}: it has only {cloud.size:,} of the {count:,} points wanted{repeated}.")
        shown = cloud.points if rescale else cloud.sample(drawn, **request)
        shown = farthest_points(shown[None], count)[0] if len(shown) > count else shown
        details = {"points": len(shown), "dropped_points": cloud.dropped}
        return [(turned(shown, axis), details | {"up": axis}) for axis in axes]

    classify_files(victim, files, read, as_json, likeliest_axes if len(axes) > 1 else None)
