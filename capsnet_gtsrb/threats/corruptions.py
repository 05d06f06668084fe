"""Bad optics, weather and light.

Blur, motion, noise, fog and JPEG have the levels of CIFAR-10-C (Hendrycks and Dietterich, ICLR 2019), whose images are
32 pixels wide too. Rain, night and glare are ours. Each function takes RGB from 0 to 1, a level from 1 to 5 and a
generator.
"""

import io
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image
from scipy import ndimage

from capsnet_gtsrb.threats.pixels import USUAL_SIDE, PixelThreat, pixel_places
from pc_adv.threats.corruptions import Corruptions


def blur(image: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """A Gaussian of 0.4 to 1 pixel."""
    deviation = (0.4, 0.6, 0.7, 0.8, 1.0)[level - 1] * _pixel(image)
    return np.asarray(ndimage.gaussian_filter(image, (deviation, deviation, 0), mode="nearest"))


def motion(image: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """A trail to one side, within 45 degrees of the level, that fades as a Gaussian of 1 to 2.5 pixels."""
    return _trailed(image, (1.0, 1.5, 2.0, 2.0, 2.5)[level - 1] * _pixel(image), random.uniform(-45, 45))


def noise(image: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """Normal, of 0.04 to 0.1."""
    return random.normal(image, (0.04, 0.06, 0.08, 0.09, 0.1)[level - 1])


def fog(image: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """A fractal cloud is added, and the sum is scaled back to the image's brightest value."""
    density, decay = ((0.2, 3), (0.5, 3), (0.75, 2.5), (1.0, 2), (1.5, 1.75))[level - 1]
    cloud = _plasma(1 << (max(image.shape[:2]) - 1).bit_length(), decay, random)[: image.shape[0], : image.shape[1]]
    return np.asarray((image + density * cloud[..., None]) * image.max() / (image.max() + density))


def rain(image: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """Pale streaks within 20 degrees of the vertical, which start at 1% to 5% of the pixels, under a duller light."""
    drops = (random.random((*image.shape[:2], 1)) < 0.01 * level / _pixel(image)).astype(np.float32)
    cover = np.clip(2 * _trailed(drops, 2.5 * _pixel(image), random.uniform(70, 110)), 0, 0.8)
    return np.asarray((1 - cover) * image * (1 - 0.04 * level) + cover * image.max())


def night(image: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """Values fall to between 0.6 and 0.15 of themselves, with the shot noise of 500 photons for white."""
    return np.asarray(random.poisson(500 * (0.6, 0.45, 0.33, 0.23, 0.15)[level - 1] * image) / 500)


def glare(image: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """A white spot on the sign: a Gaussian of 0.14 to 0.3 sides, whose peak adds 0.3 to 1.1."""
    distances = np.square(pixel_places(*image.shape[:2]) - random.uniform(-0.3, 0.3, 2)).sum(axis=2, keepdims=True)
    return np.asarray(image + (0.1 + 0.2 * level) * np.exp(-distances / (2 * (0.1 + 0.04 * level) ** 2)))


def jpeg(image: np.ndarray, level: int, random: Generator) -> np.ndarray:
    """A quality of 80 to 40."""
    content, quality = io.BytesIO(), (80, 65, 58, 50, 40)[level - 1]
    Image.fromarray(np.rint(255 * image).astype(np.uint8)).save(content, "JPEG", quality=quality)
    return np.asarray(np.asarray(Image.open(content)) / 255)


def _pixel(image: np.ndarray) -> float:
    return float(max(image.shape[:2]) / USUAL_SIDE)


def _trailed(image: np.ndarray, deviation: float, degrees: float) -> np.ndarray:
    steps, (height, width) = np.arange(int(4 * deviation) + 1), image.shape[:2]
    down, right = (np.rint(steps * part(np.radians(degrees))).astype(int)[:, None] for part in (np.sin, np.cos))
    rows, columns = np.clip(np.arange(height) + down, 0, height - 1), np.clip(np.arange(width) + right, 0, width - 1)
    weights = np.exp(-np.square(steps / deviation) / 2)
    return np.asarray(np.tensordot(weights / weights.sum(), image[rows[:, :, None], columns[:, None]], 1))


def _plasma(side: int, decay: float, random: Generator) -> np.ndarray:
    """The diamond-square fractal on a torus, from 0 to 1. Each halving divides the noise by `decay` squared."""
    heights, roughness = np.zeros((1, 1)), 1.0

    def between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.asarray((first + second) / 4 + random.uniform(-roughness, roughness, first.shape))

    while len(heights) < side:
        along, below = heights + np.roll(heights, -1, 1), heights + np.roll(heights, -1, 0)
        finer = np.empty((2 * len(heights),) * 2)
        finer[::2, ::2], finer[1::2, 1::2] = heights, (middles := between(along, np.roll(along, -1, 0)))
        finer[::2, 1::2] = between(along, middles + np.roll(middles, 1, 0))
        finer[1::2, ::2] = between(below, middles + np.roll(middles, 1, 1))
        heights, roughness = finer, roughness / decay**2
    return np.asarray((heights - heights.min()) / (np.ptp(heights) or 1))


_KINDS = {own.__name__: own for own in (blur, motion, noise, fog, rain, night, glare, jpeg)}


@dataclass(frozen=True)
class SignCorruptions(PixelThreat, Corruptions):
    """Blur, motion, noise, fog, rain, night, glare and JPEG, each rounded to 8 bits as a camera would store it."""

    name, kinds = "corruptions", tuple(_KINDS)

    def corrupted(
        self, example: np.ndarray, kind: str, level: int, random: Generator, *, keep_shape: bool = False
    ) -> np.ndarray:
        return self.as_inputs(np.rint(255 * _KINDS[kind](self.as_rgb(example), level, random)) / 255, example.shape[-1])
