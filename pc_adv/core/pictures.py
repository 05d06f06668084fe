"""What all pictures of attacks share."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from pc_adv.core.commands.display import describe_threat
from pc_adv.core.files import staged
from pc_adv.core.results import Result
from pc_adv.core.terminal import printable

COLUMNS = 6
CLEAN, HELD, FOOLED = "#4d4d4d", "#0072b2", "#d55e00"  # Told apart with colour blindness too.


def one_of_each_class(labels: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Positions to show: each class's first eligible example, with no regard to how the attack went."""
    positions = np.flatnonzero(eligible) if eligible.any() else np.arange(len(labels))
    return np.sort(positions[np.unique(labels[positions], return_index=True)[1]])[:COLUMNS]


def attack_title(result: Result) -> str:
    """The data, the attack and the threat, in one line."""
    data, attack, threat = (result.settings[key] for key in ("data", "attack", "threat"))
    return f"{printable(data['name'])} under {attack['name'].upper()}-{attack['steps']}, {describe_threat(threat)}"


def save_figure(figure: Figure, path: Path) -> None:
    with staged(path) as temporary:
        figure.savefig(temporary, dpi=110)
