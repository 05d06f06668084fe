"""From a photo as people have it to the 8-bit image that a model sees."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from capsnet_gtsrb.data.depths import upright_in_eight_bits
from pc_adv.support.errors import InputError, first_line
from pc_adv.support.files import staged

SIGN_SHAPE = (32, 32, 3)
MAX_PIXELS = 100_000_000
# Pillow knows more, but some of those start other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "PPM", "BMP", "GIF", "TIFF")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".ppm", ".pgm", ".pnm", ".bmp", ".gif", ".tif", ".tiff")

Box = tuple[int, int, int, int]


def read_image(path: str | Path, shape: tuple[int, ...] = SIGN_SHAPE, *, crop: Box | None = None) -> np.ndarray:
    """A JPEG, PNG, WebP, PPM, BMP, GIF or TIFF file as uint8 `[height, width, channels]`.

    The picture is turned upright by its EXIF tag, laid on white where it is transparent, cropped, and stretched
    to `shape`, as GTSRB's images are. Of an animation, the first frame is used.

    Args:
        shape: Its last entry is 3 for RGB or 1 for grey.
        crop: Left, top, right and bottom, in pixels of the upright picture.
    """
    try:
        picture = _upright(Path(path))
        if crop is not None:
            _check_crop(crop, picture.size)
            picture = picture.crop(crop)
        return from_picture(_as_rgb(picture), shape)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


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


def _upright(path: Path) -> Image.Image:
    if not path.is_file():
        raise InputError("it is a folder. Name the files in it." if path.is_dir() else "there is no such file.")
    if path.stat().st_size == 0:
        raise InputError("it is empty.")
    too_large = f"it is over the limit of {MAX_PIXELS // 10**6} megapixels. Crop or shrink it first."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Pillow warns of odd metadata, and of sizes below our own limit.
            with Image.open(path, formats=_FORMATS) as picture:
                if picture.width * picture.height > MAX_PIXELS:
                    raise InputError(too_large)
                return upright_in_eight_bits(picture)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(too_large) from error
    except UnidentifiedImageError as error:
        raise InputError(f"it is damaged, or not one of {', '.join(_FORMATS)}. Save it as JPEG or PNG.") from error
    except Exception as error:  # The decoders raise whatever a damaged file happens to trigger.
        raise InputError(f"it cannot be decoded ({first_line(error)}). It may be damaged or cut off.") from error


def _check_crop(crop: Box, size: tuple[int, int]) -> None:
    left, top, right, bottom = crop
    if not (0 <= left < right <= size[0] and 0 <= top < bottom <= size[1]):
        raise InputError(
            f"the crop {left},{top},{right},{bottom} is no box within its {size[0]} by {size[1]} pixels. "
            "Give `crop` as LEFT,TOP,RIGHT,BOTTOM."
        )


def _as_rgb(picture: Image.Image) -> Image.Image:
    if picture.mode == "La":  # Pillow converts this to nothing else.
        picture = picture.convert("LA")
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    return picture.convert("RGB")
