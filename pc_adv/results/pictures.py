"""What all pictures of attacks share."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pc_adv.results.fonts import can_draw, fit_fonts
from pc_adv.support.files import staged
from pc_adv.support.terminal import printable

COLUMNS = 6
CLEAN, HELD, FOOLED = "#4d4d4d", "#0072b2", "#d55e00"  # Told apart with colour blindness too.


def one_of_each_class(labels: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Positions to show: each class's first eligible example, with no regard to how the attack went."""
    positions = np.flatnonzero(eligible) if eligible.any() else np.arange(len(labels))
    return np.sort(positions[np.unique(labels[positions], return_index=True)[1]])[:COLUMNS]


def attack_title(settings: dict[str, Any]) -> str:
    """The data, the attack and the threat, in one line."""
    attack = settings["attack"]["title"] if "attack" in settings else "the audit's attacks"
    return printable(f"{settings['data']['name']} under {attack}, {settings['threat']['words']}")


def save_figure(figure: Figure, path: Path, metadata: dict[str, str] | None = None) -> None:
    fit_fonts(figure)
    with staged(path) as temporary:
        figure.savefig(temporary, dpi=110, metadata=metadata)


def class_caption(label: int, name: str) -> str:
    """A class's name, or its number if no font has that script."""
    return name if can_draw(printable(name)) else f"class {label}"
