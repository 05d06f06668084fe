"""A run's state after its last whole epoch, in one file so that its parts always agree."""

import json
import zipfile
from dataclasses import dataclass, field
from pathlib import Path

import keras
import numpy as np

from pc_adv.core.errors import InputError, first_line
from pc_adv.core.files import FORMAT_VERSION, staged


@dataclass
class TrainingState:
    """What a run needs to go on.

    Attributes:
        history: One row of metrics for each finished epoch.
        kept_epoch: The epoch, counted from 1, whose weights the run will end with.
        kept_weights: Those weights, in full precision.
    """

    history: list[dict[str, float]] = field(default_factory=list)
    kept_epoch: int | None = None
    kept_weights: list[np.ndarray] = field(default_factory=list)

    def save(self, path: Path, trainer: keras.Model) -> None:
        """Store this, and the trainer's weights, random generators and optimiser."""
        progress = {"format_version": FORMAT_VERSION, "history": self.history, "kept_epoch": self.kept_epoch}
        arrays = {f"variable_{number}": variable.numpy() for number, variable in enumerate(_variables(trainer))}
        arrays |= {f"kept_{number}": weight for number, weight in enumerate(self.kept_weights)}
        with staged(path) as temporary:
            np.savez(temporary, progress=json.dumps(progress), **arrays)

    @classmethod
    def restore(cls, path: Path, trainer: keras.Model) -> "TrainingState":
        """Read what `save` stored, and put the trainer back as it was."""
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                progress = json.loads(str(stored["progress"]))
                for number, variable in enumerate(_variables(trainer)):
                    variable.assign(stored[f"variable_{number}"])
                kept_count = sum(name.startswith("kept_") for name in stored.files)
                kept_weights = [stored[f"kept_{number}"] for number in range(kept_count)]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(
                f"Cannot resume from {path}: {first_line(error)}. Start again with --overwrite."
            ) from error
        return cls(progress["history"], progress["kept_epoch"], kept_weights)


def _variables(trainer: keras.Model) -> list[keras.Variable]:
    return [*trainer.classifier.variables, *trainer.optimizer.variables]
