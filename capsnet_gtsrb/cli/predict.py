"""`capsnet-gtsrb predict`."""

from typing import Annotated, Any

import typer

from capsnet_gtsrb.cli.options import Crop, parse_crop
from pc_adv.commands import options, runner
from pc_adv.commands.predictions import classify_files


def predict(
    *,
    model: options.Model,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="JPEG, PNG, WebP, PPM, BMP, GIF or TIFF.")],
    crop: Crop = None,
    described: options.ModelFlags,
    as_json: options.Json = False,
) -> None:
    """Classify pictures of signs, each resized to the model's input.

    A file that cannot be read is reported, the others are still classified, and the exit status is 2.
    """
    box = parse_crop(crop)
    runner.start_backend()
    from capsnet_gtsrb.data.images import read_image, to_inputs
    from capsnet_gtsrb.viewing import image_shape

    victim = described.open(model)
    shape = image_shape(victim)
    # Without labels a range cannot be tried out, so one that is only assumed is shown.
    assumed = {} if victim.spec.bounds else {"range": "0 to 1"}

    def read(file: str) -> list[tuple[Any, dict[str, Any]]]:
        return [(to_inputs(read_image(file, shape, crop=box), victim.spec.bounds), assumed)]

    classify_files(victim, files, read, as_json)
