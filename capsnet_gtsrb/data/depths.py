"""Pictures that are not stored in 8 bits. Pillow's own conversion would clip or misread them."""

import re

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin

from pc_adv.support.errors import InputError

_SIGNED, _FLOAT = 2, 3
_WHITE_IS_ZERO, _SEPARATE_PLANES = 0, 2


def upright_in_eight_bits(opened: ImageFile.ImageFile) -> Image.Image:
    """A file that is open and not yet loaded, turned by its EXIF tag, with black at 0 and white at 255."""
    white, is_inverted = _white(opened)
    picture = ImageOps.exif_transpose(opened)
    if white == 255:
        return picture
    values = np.asarray(picture)
    is_grey = picture.mode.startswith(("I", "F"))
    if is_grey and not (values.min() >= 0 and values.max() <= white):
        raise InputError(f"its values lie outside 0 to {white}, so black and white are unclear. Save it in 8 bits.")
    # Of deep colour, Pillow keeps the high byte.
    levels = np.rint(values * np.float32(255 / white)).astype(np.uint8) if is_grey else values[..., :3]
    if white == 65535 and levels.max() <= 16 and (values.any() or not is_grey):
        raise InputError("it has 16 bits but uses at most 12, so its white is unclear. Save it in 8 bits.")
    if not is_grey:
        return picture
    grey = Image.fromarray(255 - levels if is_inverted else levels)
    if "transparency" in picture.info:
        grey.putalpha(Image.fromarray(values != picture.info["transparency"]))
    return grey


def _white(opened: ImageFile.ImageFile) -> tuple[int, bool]:
    """The largest value that the file's samples stand for, and whether that one is black."""
    if not isinstance(opened, TiffImagePlugin.TiffImageFile):
        is_deep = opened.mode.startswith("I") or any(re.search(";16B", str(tile.args)) for tile in opened.tile)
        return 1 if opened.mode == "F" else 65535 if is_deep else 255, False
    tags = opened.tag_v2
    bits, kind = tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))[0], tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0]
    if kind == _SIGNED or (kind != _FLOAT and bits > 16):
        raise InputError(
            f"it holds {'signed ' * (kind == _SIGNED)}{bits}-bit integers, which have no agreed black and white. "
            "Save it in 8 bits."
        )
    if bits > 8 and len(opened.getbands()) > 1 and tags.get(TiffImagePlugin.PLANAR_CONFIGURATION) == _SEPARATE_PLANES:
        raise InputError(f"it holds {bits}-bit colours in separate planes, which are not read. Save it in 8 bits.")
    white = 1 if kind == _FLOAT else 2 ** max(bits, 8) - 1
    return white, tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION) == _WHITE_IS_ZERO
