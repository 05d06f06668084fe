"""A synthetic sign, for trying the attack without a photo."""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from capsnet_gtsrb.data.images import SIGN_SHAPE, from_picture

_SIDE = 256


def draw_speed_limit(shape: tuple[int, ...] = SIGN_SHAPE, limit: int = 30) -> np.ndarray:
    """A speed limit on a pole before a dark hedge, as uint8 of `shape`, framed as GTSRB's signs are."""
    # Equation 1 favours values near the image's mean. A mid-grey hedge would draw the attack away from the sign.
    blotches = np.random.default_rng(0).normal((35, 50, 30), 10, (8, 8, 3)).clip(0, 255).astype(np.uint8)
    picture = Image.fromarray(blotches).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(picture)
    pen.rectangle((120, 200, 136, _SIDE), fill=(120, 120, 125))
    pen.ellipse((30, 30, 226, 226), fill=(215, 210, 205), outline=(175, 45, 40), width=24)
    ink = (35, 32, 35)
    pen.text((128, 128), str(limit), ink, ImageFont.load_default(100), anchor="mm", stroke_width=2, stroke_fill=ink)
    return from_picture(picture.filter(ImageFilter.GaussianBlur(2)), shape)
