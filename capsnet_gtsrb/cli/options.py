"""Flags that several sign commands have."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pc_adv.core.commands import options
from pc_adv.core.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from pc_adv.core.victims import Victim

DATA_HELP = (
    "gtsrb (downloaded once); a folder in its official or Kaggle layout, with Udacity's pickles or with one "
    "subfolder for each class; or an .h5 or .npz file with data and label."
)
PAPER_MODELS = ("capsnet", "vgg", "lenet")

Crop = Annotated[
    str | None, typer.Option(metavar="LEFT,TOP,RIGHT,BOTTOM", help="The sign's box, in pixels of the upright photo.")
]
Photo = Annotated[
    Path | None,
    typer.Option("--image", metavar="FILE", help="JPEG, PNG, WebP, PPM, BMP, GIF or TIFF. By default a drawn sign."),
]
Models = Annotated[
    list[str] | None,
    typer.Option("--model", metavar="MODEL", help=options.MODEL_HELP + " Repeat it to compare."),
]
PerChannel = Annotated[bool, typer.Option("--per-channel", help="Change V values in each channel.")]
Window = Annotated[
    int | None, typer.Option(help="Take deviations from a square of this odd side. By default the whole image.")
]


def parse_amount(flag: str, text: str | None) -> float | None:
    """A number that may be written as a fraction, such as 8/255."""
    try:
        return None if text is None else float(Fraction(text.replace(" ", "")))
    except (ValueError, ZeroDivisionError, OverflowError) as error:
        raise InputError(f"{flag} must be a number such as 0.03 or a fraction such as 8/255, not {text!r}.") from error


@dataclass(frozen=True)
class Radius:
    """An `--epsilon`. One written over 255 counts grey levels, whatever the range of values."""

    amount: float
    counts_levels: bool

    def in_units_of(self, bounds: Sequence[float], data_range: Sequence[float] | None = None) -> float:
        """For a model with these bounds. A plain number is in the units of the data, where those are others."""
        model_span, data_span = (high - low for low, high in (bounds, data_range or bounds))
        return self.amount * (model_span / (1 if self.counts_levels else data_span))


def parse_radius(text: str | None) -> Radius | None:
    amount = parse_amount("--epsilon", text)
    return None if amount is None else Radius(amount, re.search(r"/\s*255\s*$", str(text)) is not None)


def parse_crop(text: str | None) -> tuple[int, int, int, int] | None:
    """The box that `--crop` gives."""
    if text is None:
        return None
    box = re.fullmatch(r"[\s(\[]*(-?\d+)[\s,;]+(-?\d+)[\s,;]+(-?\d+)[\s,;]+(-?\d+)[\s)\]]*", text)
    if box is None:
        raise InputError(f"--crop must be four whole numbers of pixels, LEFT,TOP,RIGHT,BOTTOM, not {text!r}.")
    return int(box[1]), int(box[2]), int(box[3]), int(box[4])


def open_victims(
    models: Sequence[str],
    imports: list[str] | None,
    outputs: str | None,
    classes: Path | None,
    bounds: tuple[float, float] | None,
) -> dict[str, "Victim"]:
    """Each `--model`'s victim. The flags that describe a model leave the shipped ones as they are."""
    import capsnet_gtsrb._api  # noqa: F401
    from pc_adv.core.checkpoints import shipped_folders

    described = (imports, outputs, classes, bounds)
    return {
        model: options.open_victim(model, *((None, None, None, None) if model in shipped_folders() else described))
        for model in dict.fromkeys(models)
    }


def photo_or_drawing(image: Path | None, crop: str | None, shape: tuple[int, ...]) -> "np.ndarray":
    """The 8-bit image that `--image` and `--crop` mean."""
    from capsnet_gtsrb.data.drawn import draw_speed_limit
    from capsnet_gtsrb.data.images import read_image

    if image is None and crop is not None:
        raise InputError("--crop needs an --image to cut the sign from.")
    return draw_speed_limit(shape) if image is None else read_image(image, shape, crop=parse_crop(crop))
