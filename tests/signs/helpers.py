import numpy as np

from capsnet_gtsrb.data.images import write_image
from pc_adv import Victim
from tests.helpers import linear_model, normal


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def linear_victim(shape=(6, 5, 3), classes=6, scale=1.0, **kwargs):
    kernel = normal(*shape, classes, seed=3) * scale
    return Victim(linear_model(kernel - kernel.mean(axis=(0, 1, 2))), **kwargs)


def stripes(count, seed=0):
    """Synthetic 32 by 32 images of three classes: level stripes, upright stripes and a chequerboard."""
    rows, columns = np.indices((32, 32)) // 8 % 2
    patterns, labels = np.stack([rows, columns, rows ^ columns]), np.arange(count) % 3
    return (patterns[labels, ..., None] * 150 + noise(count, 32, 32, 3, seed=seed) // 3).astype(np.uint8), labels


def write_class_folders(root, count, names=("level", "upright", "chequered")):
    for number, (image, label) in enumerate(zip(*stripes(count), strict=True)):
        write_image(root / names[label] / f"{number}.png", image)
    return root
