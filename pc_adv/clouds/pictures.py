"""Pictures of clean and adversarial clouds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pc_adv.auditing.domains import Panel
from pc_adv.data.examples import Examples
from pc_adv.results.descriptions import answer_name
from pc_adv.results.pictures import CLEAN, FOOLED, HELD, class_caption
from pc_adv.support.terminal import printable

PICTURE_FILE = "clouds.png"
_TURN, _TILT = np.radians(35), np.radians(20)


@dataclass(frozen=True)
class Row:
    """Attacked clouds, `[columns, points, 3]`, and the labels that a model gave them.

    Points that the clean cloud does not have are marked as added, unless the clouds are `upsampled`.
    """

    title: str
    clouds: np.ndarray
    predictions: np.ndarray
    upsampled: bool = False


def attack_figure(clean: Examples, attacked: Sequence[Row], title: str) -> Figure:
    """A row of clean clouds under their true classes, and below it each attacked row under the model's answers."""
    rows = [Row("Clean", clean.inputs(), clean.labels), *attacked]
    figure = Figure(figsize=(max(1.9 * len(clean) + 0.6, 7), 2.1 * len(rows) + 0.5), layout="constrained")
    figure.suptitle(title, parse_math=False)
    grid = figure.subplots(len(rows), len(clean), squeeze=False)
    for row, panels in zip(rows, grid, strict=True):
        panels[0].set_ylabel(row.title, fontsize=10)
        for column, axes in enumerate(panels):
            label = row.predictions[column]
            name = printable(class_caption(label, answer_name(label, clean.class_names)))[:24]
            held = label == clean.labels[column]
            colour = CLEAN if row is rows[0] else HELD if held else FOOLED
            caption = name if row is rows[0] else f"still {name}" if held else f"fooled: {name}"
            _draw(axes, Panel(rows[0].clouds[column], row.clouds[column], caption, colour), marks=not row.upsampled)
    return figure


def gallery(panels: Sequence[Panel], settings: dict[str, Any]) -> Figure:
    """One row of clouds."""
    figure = Figure(figsize=(1.3 * max(len(panels), 6), 1.7), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        _draw(axes, panel._replace(caption=printable(panel.caption)[:20]), marks=panel.colour != CLEAN, scale=0.5)
    return figure


def _draw(axes: Axes, panel: Panel, *, marks: bool, scale: float = 1.0) -> None:
    axes.set_title(panel.caption, color=panel.colour, fontsize=8 + 2 * scale, parse_math=False)
    x, y, nearness = _view(panel.shown, panel.clean)
    sizes = scale * min(8, 2500 / len(x)) * (1 + 0.6 * nearness.clip(-1, 1))
    axes.scatter(x, y, s=sizes, color=panel.colour, linewidths=0)
    if marks:
        _mark_count_change(axes, panel.shown, panel.clean)
    axes.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), xticks=[], yticks=[], aspect="equal", frame_on=False)


def _mark_count_change(axes: Axes, cloud: np.ndarray, clean: np.ndarray) -> None:
    """A cross for each point that was dropped or added."""
    changed = np.concatenate([clean[np.isnan(cloud[: len(clean), 0])], cloud[len(clean) :]])
    axes.scatter(*_view(changed, clean)[:2], s=12, color="black", marker="x", linewidths=0.6)


def _view(cloud: np.ndarray, clean: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Screen coordinates and nearness, seen from a little above, in the frame that fits the clean cloud."""
    centre = clean[:, :3].mean(axis=0)
    x, y, z = ((cloud[:, :3] - centre) / (np.linalg.norm(clean[:, :3] - centre, axis=1).max() or 1)).T
    across, depth = x * np.cos(_TURN) - z * np.sin(_TURN), x * np.sin(_TURN) + z * np.cos(_TURN)
    return across, y * np.cos(_TILT) - depth * np.sin(_TILT), y * np.sin(_TILT) + depth * np.cos(_TILT)
