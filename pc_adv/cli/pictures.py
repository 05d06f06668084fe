"""Pictures of clean and adversarial clouds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pc_adv.core.examples import Examples
from pc_adv.core.pictures import CLEAN, FOOLED, HELD, attack_title, one_of_each_class, save_figure
from pc_adv.core.results import ADVERSARIAL_FILE, Result
from pc_adv.core.terminal import printable

PICTURE_FILE = "clouds.png"
_TURN, _TILT = np.radians(35), np.radians(20)


@dataclass(frozen=True)
class Row:
    """Attacked clouds, `[columns, points, 3]`, and the labels that a model gave them."""

    title: str
    clouds: np.ndarray
    predictions: np.ndarray


def draw_stored_attack(path: Path, examples: Examples, result: Result) -> None:
    """Draw a few of the adversarial clouds that an evaluation stored beside `path`."""
    assert result.adversarial_predictions is not None
    shown = one_of_each_class(result.labels, result.clean_predictions == result.labels)
    clouds = np.load(path.parent / ADVERSARIAL_FILE, mmap_mode="r")[shown]
    row = Row("Attacked", clouds, result.adversarial_predictions[shown])
    draw_attack(path, examples.subset(shown), [row], result)


def draw_attack(path: Path, clean: Examples, attacked: Sequence[Row], result: Result) -> None:
    """A row of clean clouds under their true classes, and below it each attacked row under the model's answers."""
    rows = [Row("Clean", clean.inputs(), clean.labels), *attacked]
    figure = Figure(figsize=(max(1.9 * len(clean) + 0.6, 7), 2.1 * len(rows) + 0.5), layout="constrained")
    figure.suptitle(attack_title(result), parse_math=False)
    grid = figure.subplots(len(rows), len(clean), squeeze=False)
    for row, panels in zip(rows, grid, strict=True):
        panels[0].set_ylabel(row.title, fontsize=10)
        for column, axes in enumerate(panels):
            label = row.predictions[column]
            name = printable(clean.class_names[label] if clean.class_names else f"class {label}")[:24]
            held = label == clean.labels[column]
            colour = CLEAN if row is rows[0] else HELD if held else FOOLED
            caption = name if row is rows[0] else f"still {name}" if held else f"fooled: {name}"
            axes.set_title(caption, color=colour, fontsize=10, parse_math=False)
            x, y, nearness = _view(row.clouds[column], rows[0].clouds[column])
            axes.scatter(x, y, s=min(8, 2500 / len(x)) * (1 + 0.6 * nearness.clip(-1, 1)), color=colour, linewidths=0)
            axes.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), xticks=[], yticks=[], aspect="equal", frame_on=False)
    save_figure(figure, path)


def _view(cloud: np.ndarray, clean: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Screen coordinates and nearness, seen from a little above, in the frame that fits the clean cloud."""
    centre = clean[:, :3].mean(axis=0)
    x, y, z = ((cloud[:, :3] - centre) / (np.linalg.norm(clean[:, :3] - centre, axis=1).max() or 1)).T
    across, depth = x * np.cos(_TURN) - z * np.sin(_TURN), x * np.sin(_TURN) + z * np.cos(_TURN)
    return across, y * np.cos(_TILT) - depth * np.sin(_TILT), y * np.sin(_TILT) + depth * np.cos(_TILT)
