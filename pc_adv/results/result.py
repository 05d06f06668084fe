"""An evaluation's per-example outcomes, with what is needed to repeat it."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from pc_adv.results.formats import read_json, write_json
from pc_adv.results.intervals import interval_of, mean_interval
from pc_adv.support.errors import InputError

RESULT_FILE = "result.json"
ADVERSARIAL_FILE, CERTIFIED_FILE = "adversarial.npy", "certified.npy"
AUDIT_FILE, REPORT_FILE = "audit.json", "report.html"
NO_ANSWER = -1  # The prediction for NaN or infinite scores. It is never right.
CleanRows = Callable[[np.ndarray], np.ndarray]  # From ascending positions in a result to those clean inputs.


@dataclass(frozen=True, kw_only=True)
class Result:
    """Every array has one entry for each example. The last six are None if they were not measured.

    Attributes:
        settings: The model's and the data's hashes, the threat, the attack, the seed, versions and hardware.
        seconds: How long the evaluation took.
        indices: The examples' positions in their data set.
        rounded_predictions: For images, the labels of the adversarial ones after rounding to 8 bits.
        corrupted_predictions: `[examples, kinds, levels]`, under corruptions.
        certified: Whether it is proven that nothing within the threat changes the right answer.
    """

    settings: dict[str, Any]
    seconds: float
    indices: np.ndarray
    labels: np.ndarray
    clean_predictions: np.ndarray
    adversarial_predictions: np.ndarray | None = None
    distances: np.ndarray | None = None
    queries: np.ndarray | None = None
    rounded_predictions: np.ndarray | None = None
    certified: np.ndarray | None = None
    corrupted_predictions: np.ndarray | None = None

    @property
    def clean_accuracy(self) -> float:
        return float(np.mean(self.clean_predictions == self.labels))

    @property
    def robust_accuracy(self) -> float | None:
        """The share of all examples that is right both before and after the attack."""
        if self.adversarial_predictions is None:
            return None
        return float(np.mean(self.adversarial_predictions == self.labels))

    @property
    def certified_accuracy(self) -> float | None:
        """The share of all examples that is proven. The true robust accuracy is at least this."""
        return None if self.certified is None else float(np.mean(self.certified))

    def summary(self) -> dict[str, Any]:
        """The accuracies with their 95% intervals, and the settings."""
        count = len(self.labels)
        summary: dict[str, Any] = {"examples": count}
        rounded = None if self.rounded_predictions is None else float(np.mean(self.rounded_predictions == self.labels))
        kinds = {kind: getattr(self, f"{kind}_accuracy") for kind in ("clean", "robust", "certified")}
        for kind, accuracy in (kinds | {"rounded": rounded}).items():
            if accuracy is not None:
                summary[f"{kind}_accuracy"] = accuracy
                summary[f"{kind}_interval"] = interval_of(accuracy, count)
        answers = self.clean_predictions if self.adversarial_predictions is None else self.adversarial_predictions
        summary["nan_examples"] = int(np.sum(answers == NO_ANSWER))
        return {**summary, **self._corruptions(), "seconds": self.seconds, "settings": self.settings}

    def _corruptions(self) -> dict[str, Any]:
        """The mean accuracy, each kind's and, where there is a baseline, the mean ratio of errors to that one's."""
        if self.corrupted_predictions is None:
            return {}
        is_right, kinds = self.corrupted_predictions == self.labels[:, None, None], self.settings["threat"]["kinds"]
        by_kind = dict(zip(kinds, is_right.mean(axis=0), strict=True))
        rows = [{"name": name, "accuracy": float(own.mean()), "levels": own.tolist()} for name, own in by_kind.items()]
        figures = {"mean_accuracy": float(is_right.mean()), "mean_interval": mean_interval(is_right.mean(axis=(1, 2)))}
        if baseline := self.settings.get("baseline"):
            figures["mce"] = float(np.mean([(1 - own.mean()) / (1 - baseline[name]) for name, own in by_kind.items()]))
        return figures | {"corruptions": rows}

    def save(self, folder: str | Path) -> None:
        """Write `result.json` into `folder`."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        per_example = {name: value.tolist() for name, value in values.items() if isinstance(value, np.ndarray)}
        write_json(Path(folder) / RESULT_FILE, {**self.summary(), "per_example": per_example}, indent=None)

    @classmethod
    def load(cls, folder: str | Path) -> "Result":
        """Read what `save` wrote."""
        path = Path(folder) / RESULT_FILE
        stored = read_json(path)
        try:
            arrays = {name: np.asarray(values) for name, values in stored["per_example"].items()}
            return cls(settings=stored["settings"], seconds=stored["seconds"], **arrays)
        except (KeyError, TypeError) as error:
            raise InputError(f"{path} is not a whole evaluation result: {error}.") from error
