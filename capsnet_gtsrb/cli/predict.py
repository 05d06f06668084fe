"""`capsnet-gtsrb predict`."""

from typing import Annotated

import typer

from capsnet_gtsrb.cli.options import Crop, parse_crop
from pc_adv.core.commands import options, runner
from pc_adv.core.commands.predictions import classify_files


def predict(
    model: options.Model,
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="JPEG, PNG, WebP, PPM, BMP, GIF or TIFF.")],
    crop: Crop = None,
    imports: options.Imports = None,
    outputs: options.Outputs = None,
    bounds: options.Bounds = None,
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Classify pictures of signs, each resized to the model's input.

    A file that cannot be read is reported, the others are still classified, and the exit status is 2.
    """
    box = parse_crop(crop)
    runner.start_backend()
    import capsnet_gtsrb._api as api
    from capsnet_gtsrb.data.images import to_inputs
    from capsnet_gtsrb.viewing import image_shape

    victim = options.open_victim(model, imports, outputs, classes, bounds)
    shape = image_shape(victim)
    # Without labels a range cannot be tried out, so one that is only assumed is shown.
    assumed = {} if victim.bounds else {"range": "0 to 1"}
    classify_files(
        victim,
        files,
        lambda file: [(to_inputs(api.read_image(file, shape, crop=box), victim.bounds), assumed)],
        as_json,
    )
