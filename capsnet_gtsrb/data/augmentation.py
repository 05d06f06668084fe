"""Random changes to training batches, `[batch, height, width, 3 or 1]` in [0, 1]."""

from functools import partial

import numpy as np

from capsnet_gtsrb.data.transforms import affine

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


def _within(random: np.random.Generator, count: int, limit: float, *shape: int) -> np.ndarray:
    return random.uniform(-limit, limit, (count, *shape)).astype(np.float32)


def posed(images: np.ndarray, random: np.random.Generator, share: float = 1.0) -> np.ndarray:
    """Turn by up to 10 degrees, shift by 2 pixels, zoom by 12% and shear by 0.1, or by that share of each."""
    degrees, right, down, zoom, shear = (share * _within(random, len(images), own) for own in (10, 2, 2, 0.12, 0.1))
    return affine(images, degrees=degrees, right=right, down=down, zoom=np.exp(zoom), shear=shear)


def mild(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Ours: small changes of pose, contrast, exposure and colour. No flips, which turn some signs into others."""
    moved, within = posed(images, random), partial(_within, random, len(images))
    mean = moved.mean(axis=(1, 2, 3), keepdims=True)
    contrasted = mean + (moved - mean) * np.exp(within(0.4, 1, 1, 1))
    return np.asarray(np.clip(contrasted * np.exp(within(0.5, 1, 1, 1) + within(0.1, 1, 1, images.shape[-1])), 0, 1))


def relit(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Give most images the black level and the contrast that another of the batch has in its middle.

    GTSRB shows each physical sign in one light, by which a model could otherwise know it.
    """
    height, width = images.shape[1:3]
    middles = images[:, height // 4 : height - height // 4, width // 4 : width - width // 4].mean(axis=-1)
    black, white = np.percentile(middles, [5, 95], axis=(1, 2)).astype(np.float32).reshape(2, -1, 1, 1, 1)
    own, contrast = np.arange(len(images)), white - black + 1 / 255
    others = np.where(random.random(len(own)) < 0.8, random.permutation(own), own)
    gain = np.minimum(contrast[others] / contrast, 1.5)  # More would show a dark image's noise.
    return np.asarray(np.clip(black[others] + (images - black) * gain, 0, 1))


def restaged(images: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Put each sign into another image's surroundings and light, and change its pose and its colours a little.

    Under attack a model otherwise learns each physical sign by heart, and does far worse on new ones.
    """
    rows, columns = (np.linspace(-0.5, 0.5, side, dtype=np.float32) for side in images.shape[1:3])
    radii = random.uniform(0.38, 0.52, (len(images), 1, 1)).astype(np.float32)
    inside = np.clip(0.5 + 12 * (radii - np.hypot(rows[:, None], columns)), 0, 1)[..., None]
    corner = [np.arange(side) // 4 for side in images.shape[1:3]]  # Enlarged, and so free of the other sign's rim.
    others = images[np.ix_(random.permutation(len(images)), *corner)]
    level, other_level = (own.mean(axis=(1, 2, 3), keepdims=True) + 1 / 255 for own in (images, others))
    staged = inside * images + (1 - inside) * others * (level / other_level)
    within = partial(_within, random, len(images))
    gains = np.exp(within(0.25, 1, 1, 1) + within(0.1, 1, 1, images.shape[3]))
    return posed(np.clip(gains * relit(staged, random), 0, 1), random, share=0.9)


def kumar(images: np.ndarray, step: int, random: np.random.Generator) -> np.ndarray:
    """Kumar's: large changes of pose, flips, brightness and contrast, on a share of the batches that decays.

    His shear of 0.2 is read as radians, and the images are not rounded to 8 bits between the steps.
    """
    if random.random() >= 0.99 * 0.9 ** (1 + step // 1000):
        return images
    count, height, width, _ = images.shape
    limits = np.c_[[20, 0.2 * width, 0.2 * height, 0.2]]
    degrees, right, down, shear = random.uniform(-1, 1, (4, count)) * limits
    moved = affine(images, degrees=degrees, right=right, down=down, shear=np.tan(shear))
    flipped = np.where(random.random((count, 1, 1, 1)) < 0.5, moved[:, :, ::-1], moved)
    brightness, contrast = random.uniform(0.6, 1.5, (2, count, 1, 1, 1)).astype(np.float32)
    lit = np.clip(flipped * brightness, 0, 1)
    grey = (lit * _LUMA).sum(axis=-1).mean(axis=(1, 2)).reshape(-1, 1, 1, 1)
    return np.asarray(np.clip(grey + (lit - grey) * contrast, 0, 1))
