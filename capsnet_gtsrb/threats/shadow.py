"""A shadow on the sign (Zhong et al., CVPR 2022)."""

from dataclasses import dataclass, field

import numpy as np

from capsnet_gtsrb.threats.pixels import SIGN_RADIUS, PixelThreat, pixel_places
from pc_adv.support.settings import PositiveShare
from pc_adv.threats.guided import SweptThreat, strength

# From linear sRGB to CIE XYZ, with each row over the D65 white's.
_TO_XYZ = np.array([[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]])
_TO_XYZ = (_TO_XYZ / _TO_XYZ.sum(axis=1, keepdims=True)).astype(np.float32)
_KNEE, _BLACK = 6 / 29, 4 / 29  # Of CIELAB's curve.


def darkened(colours: np.ndarray, factor: np.ndarray | float) -> np.ndarray:
    """sRGB from 0 to 1, with CIELAB's lightness multiplied by `factor`, and its a and b kept."""
    xyz = np.where(colours > 0.04045, ((colours + 0.055) / 1.055) ** 2.4, colours / 12.92) @ _TO_XYZ.T
    curved = np.where(xyz > _KNEE**3, np.cbrt(xyz), xyz / (3 * _KNEE**2) + _BLACK)
    curved = curved + (factor - 1) * (curved[..., 1:2] - _BLACK)  # a and b are differences between these three.
    xyz = np.where(curved > _KNEE, curved * curved * curved, 3 * _KNEE**2 * (curved - _BLACK))
    linear = np.clip(xyz @ np.linalg.inv(_TO_XYZ).T, 0, 1)
    return np.asarray(np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear))


@dataclass(frozen=True)
class Shadow(PixelThreat, SweptThreat):
    """A triangle of shade may fall anywhere on the sign, which is taken to be the disc in the middle of the image.

    Its corners may lie up to half a side outside the image, and its edge is one pixel soft.

    Args:
        epsilon: The share of the lightness that it may take away. The paper's shadow leaves 0.43.
    """

    name, dimensions, size_title = "shadow", 7, "share of the lightness"

    epsilon: PositiveShare = field(default=0.57)

    def changed(self, clean: np.ndarray, shares: np.ndarray) -> np.ndarray:
        places, corners = pixel_places(*clean.shape[1:3]), shares[:, :6].reshape(-1, 3, 2)
        edges = np.roll(corners, -1, axis=1) - corners
        normals = edges[..., ::-1] * (1, -1) / np.maximum(np.linalg.norm(edges, axis=2, keepdims=True), 1e-9)
        inward = np.sign(np.sum(normals[:, 0] * (corners[:, 2] - corners[:, 0]), axis=1))[:, None, None]
        depths = (
            np.einsum("hwc,bec->bhwe", places, inward * normals) - np.sum(inward * normals * corners, 2)[:, None, None]
        )
        depth = np.minimum(depths.min(axis=3), SIGN_RADIUS - np.linalg.norm(places, axis=2))
        cover = (np.clip(0.5 + depth * max(clean.shape[1:3]), 0, 1) * np.abs(inward))[..., None]
        factor = (1 - self.epsilon * strength(shares[:, 6])).astype(np.float32)[:, None, None, None]
        return np.asarray(
            clean + cover * (self.as_inputs(darkened(self.as_rgb(clean), factor), clean.shape[3]) - clean)
        )

    def guessed(self, start: np.ndarray, number: int, random: np.random.Generator) -> np.ndarray:
        return np.asarray(self.epsilon * np.append(random.uniform(-1, 1, 6) * random.choice((0.5, 1)), 1))

    def __str__(self) -> str:
        return f"a shadow that takes up to {self.epsilon:.0%} of the lightness"
