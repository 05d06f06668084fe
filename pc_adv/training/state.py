"""A run's state after its last whole epoch, in one file so that its parts always agree."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import keras
import numpy as np

from pc_adv.results.formats import FORMAT_VERSION
from pc_adv.support.errors import InputError, first_line
from pc_adv.support.files import staged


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

    @property
    def seconds(self) -> int:
        return round(sum(row["seconds"] for row in self.history))

    def save(self, path: Path, variables: Sequence[keras.Variable]) -> None:
        """Store this, and the variables of the model, its random generators and its optimiser."""
        progress = {"format_version": FORMAT_VERSION, "history": self.history, "kept_epoch": self.kept_epoch}
        arrays = {f"variable_{number}": variable.numpy() for number, variable in enumerate(variables)}
        arrays |= {f"kept_{number}": weight for number, weight in enumerate(self.kept_weights)}
        with staged(path) as temporary:
            np.savez(temporary, progress=json.dumps(progress), **arrays)

    @classmethod
    def restore(cls, path: Path, variables: Sequence[keras.Variable]) -> "TrainingState":
        """Read what `save` stored, and put the variables back as they were."""
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
                progress = json.loads(str(stored["progress"]))
                for number, variable in enumerate(variables):
                    variable.assign(stored[f"variable_{number}"])
                kept_count = sum(name.startswith("kept_") for name in stored.files)
                kept_weights = [stored[f"kept_{number}"] for number in range(kept_count)]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise InputError(f"Cannot resume from {path}: {first_line(error)}. Start anew with `overwrite`.") from error
        return cls(progress["history"], progress["kept_epoch"], kept_weights)
