"""From a photo as people have it to the 8-bit image that a model sees."""

import re
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageFile, ImageOps, TiffImagePlugin, UnidentifiedImageError

from pc_adv.data.sources import decoding
from pc_adv.support.errors import InputError
from pc_adv.support.files import staged

SIGN_SHAPE = (32, 32, 3)
MAX_PIXELS = 100_000_000
# Pillow knows more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "PPM", "BMP", "GIF", "TIFF")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".ppm", ".pgm", ".pnm", ".bmp", ".gif", ".tif", ".tiff")
_SIGNED, _FLOAT = 2, 3  # Values of TIFF's tags, as are the next.
_WHITE_IS_ZERO, _SEPARATE_PLANES = 0, 2

Box = tuple[int, int, int, int]


def read_image(path: str | Path, shape: tuple[int, ...] = SIGN_SHAPE, *, crop: Box | None = None) -> np.ndarray:
    """A JPEG, PNG, WebP, PPM, BMP, GIF or TIFF file as uint8 `[height, width, channels]`.

    The picture is turned upright by its EXIF tag, laid on white where it is transparent, cropped, and stretched
    to `shape`, as GTSRB's images are. Of an animation, the first frame is used.

    Args:
        shape: Its last entry is 3 for RGB or 1 for grey.
        crop: Left, top, right and bottom, in pixels of the upright picture.
    """
    with decoding(Path(path)):
        picture = _upright(path)
        return from_picture(_as_rgb(picture if crop is None else _cropped(picture, crop)), shape)


def from_picture(picture: Image.Image, shape: tuple[int, ...]) -> np.ndarray:
    """An 8-bit picture, resized bilinearly to `shape`. One that has that shape keeps every value."""
    resized = picture.resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
    return np.array(resized.convert("L" if shape[2] == 1 else "RGB")).reshape(shape)


def to_picture(image: np.ndarray) -> Image.Image:
    """The Pillow image of a uint8 `[height, width, channels]` array."""
    return Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)


def write_image(path: Path, image: np.ndarray) -> None:
    """Save a uint8 image as PNG, which keeps every value."""
    with staged(path) as temporary:
        to_picture(image).save(temporary, "PNG")


def to_inputs(images: np.ndarray, bounds: tuple[float, float] | None = None) -> np.ndarray:
    """8-bit images as float32, with black and white at a model's bounds, or at 0 and 1."""
    low, high = bounds or (0, 1)
    return np.asarray(np.linspace(low, high, 256, dtype=np.float32)[images])


def to_levels(inputs: np.ndarray) -> np.ndarray:
    """Images in [0, 1] as the nearest 8-bit ones."""
    if inputs.min() < -1e-3 or inputs.max() > 1 + 1e-3:
        raise InputError(f"The images range from {inputs.min():g} to {inputs.max():g}. Rescale them to 0 to 1.")
    return np.asarray(np.rint(inputs * 255), np.uint8)


def _upright(path: str | Path) -> Image.Image:
    too_large = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels. Crop or shrink it first."
    try:
        # Pillow warns of odd metadata, and of sizes below our own limit.
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise InputError(too_large)
            return _upright_in_eight_bits(picture)
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except UnidentifiedImageError as error:
        raise InputError(f"it is damaged, or not one of {', '.join(_FORMATS)}. Save it as JPEG or PNG.") from error


def _upright_in_eight_bits(opened: ImageFile.ImageFile) -> Image.Image:
    """A file that is open and not yet loaded, turned by its EXIF tag, with black at 0 and white at 255.

    Pillow's own conversion would clip or misread a picture that is not stored in 8 bits.
    """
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


def _cropped(picture: Image.Image, crop: Box) -> Image.Image:
    left, top, right, bottom = crop
    if not (0 <= left < right <= picture.width and 0 <= top < bottom <= picture.height):
        raise InputError(
            f"the crop {left},{top},{right},{bottom} is no box within its {picture.width} by {picture.height} pixels. "
            "`crop` takes left, top, right and bottom."
        )
    return picture.crop(crop)


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode == "La":  # Pillow converts this to nothing else.
        picture = picture.convert("LA")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")
