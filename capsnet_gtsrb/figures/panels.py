"""Pieces that several figures have."""

import textwrap
from collections.abc import Iterable

import numpy as np
from matplotlib.axes import Axes

from pc_adv.results.fonts import drawable
from pc_adv.support.terminal import printable

MODEL_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def plain(text: str, width: int = 26, lines: int = 2) -> str:
    """A user's name, wrapped, and safe from being read as mathematics."""
    wrapped = textwrap.fill(drawable(printable(text)), width, max_lines=lines, placeholder="...")
    return wrapped.replace("$", r"\$")


def show_image(axes: Axes, image: np.ndarray, title: str = "", colour: str = "black") -> None:
    """An image, uint8 or in [0, 1], with every pixel a sharp square."""
    axes.imshow(np.broadcast_to(image, (*image.shape[:2], 3)), interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize=10, color=colour)


def magnified_change(clean: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """The difference around mid-grey, stretched so that the largest change is black or white."""
    change = changed.astype(np.float32) - clean
    return np.asarray(0.5 + 0.5 * change / (np.abs(change).max() or 1))


def model_colour(number: int) -> str:
    return MODEL_COLOURS[number % len(MODEL_COLOURS)]


def model_legend(axes: Axes, names: Iterable[str]) -> None:
    """Name the first lines of `axes`, which are the models' in order."""
    labels = [plain(name[-40:], 40, 1) for name in names]
    axes.legend(axes.lines[: len(labels)], labels, frameon=False, fontsize=9)


def mark_d_max(axes: Axes, d_max: float, *, vertical: bool) -> None:
    (axes.axvline if vertical else axes.axhline)(d_max, color="grey", linestyle=":", linewidth=1)
    frame = axes.get_xaxis_transform() if vertical else axes.get_yaxis_transform()
    x, y, side = (d_max, 0.02, "bottom") if vertical else (0.98, d_max, "top")
    axes.text(x, y, "D_MAX ", transform=frame, color="grey", fontsize=8, ha="right", va=side)
