"""Flags that several sign commands have."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import pc_adv
from pc_adv.commands import options
from pc_adv.commands.problems import DataFlags
from pc_adv.support.errors import InputError

DATA_HELP = (
    "gtsrb (downloaded once); a folder in its official or Kaggle layout, with Udacity's pickles or with one "
    "subfolder for each class; or an .h5 or .npz file with data and label."
)
PAPER_MODELS = ("capsnet", "vgg", "lenet")

Crop = Annotated[str | None, typer.Option(metavar="LEFT,TOP,RIGHT,BOTTOM", help="The sign's box in the upright photo.")]
Photo = Annotated[
    Path | None,
    typer.Option("--image", metavar="FILE", help="JPEG, PNG, WebP, PPM, BMP, GIF or TIFF. By default a drawn sign."),
]
Models = Annotated[
    list[str] | None,
    typer.Option("--model", metavar="MODEL", help=options.MODEL_HELP + " Repeat it to compare."),
]
PerChannel = Annotated[bool, typer.Option("--per-channel", help="Change V values in each channel.")]
Window = Annotated[int | None, typer.Option(help="The odd side of a square for deviations. By default the image.")]


@dataclass(frozen=True, kw_only=True)
class SignData(DataFlags):
    data: Annotated[str, typer.Option(help=DATA_HELP + " Its test split is used, or all of it if it has none.")]
    data_range: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="Black and white in an array file. By default they are found out."),
    ] = None
    bgr: Annotated[
        bool | None,
        typer.Option("--bgr/--rgb", show_default=False, help="The model's order of colours. By default what suits it."),
    ] = None

    def load(self, victim: "pc_adv.Victim", described: options.ModelFlags) -> tuple["pc_adv.Victim", "pc_adv.Examples"]:
        from capsnet_gtsrb.fitting import load_for

        insist = not options.given(bounds=described.bounds, data_range=self.data_range, bgr=self.bgr)
        return load_for(victim, self.data, data_range=self.data_range, bgr=self.bgr, insist=insist)

    def as_stored(self) -> "pc_adv.Examples":
        from capsnet_gtsrb.data.datasets import load_data

        return load_data(self.data)

    def ball(
        self, victim: "pc_adv.Victim", examples: "pc_adv.Examples", norm: str, size: options.Size | None
    ) -> "pc_adv.Threat":
        from capsnet_gtsrb.training.recipes import usual_ball

        reading = examples.reading
        return usual_ball(victim, norm, size.in_units_of(reading["bounds"], reading["data_range"]) if size else None)


def parse_crop(text: str | None) -> tuple[int, int, int, int] | None:
    """The box that `--crop` gives."""
    if text is None:
        return None
    box = re.fullmatch(r"[\s(\[]*(-?\d+)[\s,;]+(-?\d+)[\s,;]+(-?\d+)[\s,;]+(-?\d+)[\s)\]]*", text)
    if box is None:
        raise InputError(f"--crop must be four whole numbers of pixels, LEFT,TOP,RIGHT,BOTTOM, not {text!r}.")
    return int(box[1]), int(box[2]), int(box[3]), int(box[4])


def photo_or_drawing(image: Path | None, crop: str | None, shape: tuple[int, ...]) -> np.ndarray:
    """The 8-bit image that `--image` and `--crop` mean."""
    from capsnet_gtsrb.data.drawn import draw_speed_limit
    from capsnet_gtsrb.data.images import read_image

    if image is None and crop is not None:
        raise InputError("--crop needs an --image to cut the sign from.")
    return draw_speed_limit(shape) if image is None else read_image(image, shape, crop=parse_crop(crop))
