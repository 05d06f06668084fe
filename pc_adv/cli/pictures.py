"""Pictures of clean and adversarial clouds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pc_adv.core.commands.display import describe_threat
from pc_adv.core.examples import Examples
from pc_adv.core.files import staged
from pc_adv.core.results import ADVERSARIAL_FILE, Result
from pc_adv.core.terminal import printable

PICTURE_FILE = "clouds.png"
COLUMNS = 6
_CLEAN, _HELD, _FOOLED = "#4d4d4d", "#0072b2", "#d55e00"  # Told apart with colour blindness too.
_TURN, _TILT = np.radians(35), np.radians(20)


@dataclass(frozen=True)
class Row:
    """Attacked clouds, `[columns, points, 3]`, and the labels that a model gave them."""

    title: str
    clouds: np.ndarray
    predictions: np.ndarray


def one_of_each_class(labels: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Positions to show: each class's first eligible example, with no regard to how the attack went."""
    positions = np.flatnonzero(eligible) if eligible.any() else np.arange(len(labels))
    return np.sort(positions[np.unique(labels[positions], return_index=True)[1]])[:COLUMNS]


def draw_stored_attack(folder: Path, examples: Examples, result: Result) -> None:
    """Draw a few of the adversarial clouds that an evaluation stored in `folder`."""
    assert result.adversarial_predictions is not None
    shown = one_of_each_class(result.labels, result.clean_predictions == result.labels)
    clouds = np.load(folder / ADVERSARIAL_FILE, mmap_mode="r")[shown]
    row = Row("Attacked", clouds, result.adversarial_predictions[shown])
    draw_attack(folder / PICTURE_FILE, examples.subset(shown), [row], result)


def draw_attack(path: Path, clean: Examples, attacked: Sequence[Row], result: Result) -> None:
    """A row of clean clouds under their true classes, and below it each attacked row under the model's answers."""
    rows = [Row("Clean", clean.inputs(), clean.labels), *attacked]
    figure = Figure(figsize=(max(1.9 * len(clean) + 0.6, 7), 2.1 * len(rows) + 0.5), layout="constrained")
    attack, threat = result.settings["attack"], describe_threat(result.settings["threat"])
    title = f"{printable(clean.name)} under {attack['name'].upper()}-{attack['steps']}, {threat}"
    figure.suptitle(title, parse_math=False)
    grid = figure.subplots(len(rows), len(clean), squeeze=False)
    for row, panels in zip(rows, grid, strict=True):
        panels[0].set_ylabel(row.title, fontsize=10)
        for column, axes in enumerate(panels):
            label = row.predictions[column]
            name = printable(clean.class_names[label] if clean.class_names else f"class {label}")[:24]
            held = label == clean.labels[column]
            colour = _CLEAN if row is rows[0] else _HELD if held else _FOOLED
            caption = name if row is rows[0] else f"still {name}" if held else f"fooled: {name}"
            axes.set_title(caption, color=colour, fontsize=10, parse_math=False)
            x, y, nearness = _view(row.clouds[column], rows[0].clouds[column])
            axes.scatter(x, y, s=min(8, 2500 / len(x)) * (1 + 0.6 * nearness.clip(-1, 1)), color=colour, linewidths=0)
            axes.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), xticks=[], yticks=[], aspect="equal", frame_on=False)
    with staged(path) as temporary:
        figure.savefig(temporary, dpi=110)


def _view(cloud: np.ndarray, clean: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Screen coordinates and nearness, seen from a little above, in the frame that fits the clean cloud."""
    centre = clean[:, :3].mean(axis=0)
    x, y, z = ((cloud[:, :3] - centre) / (np.linalg.norm(clean[:, :3] - centre, axis=1).max() or 1)).T
    across, depth = x * np.cos(_TURN) - z * np.sin(_TURN), x * np.sin(_TURN) + z * np.cos(_TURN)
    return across, y * np.cos(_TILT) - depth * np.sin(_TILT), y * np.sin(_TILT) + depth * np.cos(_TILT)
