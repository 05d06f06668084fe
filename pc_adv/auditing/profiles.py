"""One model under several threats: a row for each, and the share of the examples that survives them all."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pc_adv.auditing.outcome import Audit, load_finished
from pc_adv.results.result import RESULT_FILE, Result
from pc_adv.threats.base import Threat


@dataclass(frozen=True, kw_only=True)
class Profile(Audit):
    """Its figures are for an attacker who picks the worst of the worst-case threats for each example, one at a time.

    Attributes:
        parts: Each threat's own audit or result, by the name of its folder.
    """

    parts: dict[str, Audit | Result]

    @property
    def has_worst_case(self) -> bool:
        return self.result.adversarial_predictions is not None

    @property
    def robust_accuracy(self) -> float:
        return float(self.summary()["robust_accuracy"])

    @classmethod
    def load(cls, folder: str | Path) -> "Profile":
        """Read what an audit wrote there, with its parts."""
        whole = Audit.load(folder)
        parts = {name: load_finished(Path(folder, name)) for name in whole.result.settings.get("parts", ())}
        return cls(**vars(whole), parts=parts)

    def summary(self) -> dict[str, Any]:
        """An audit's, with a row for each of the `threats`. With only an average-case one, the figure is its mean."""
        rows = [_row(folder, part) for folder, part in self.parts.items()]
        figures = {} if self.has_worst_case else {key: rows[0][key] for key in ("robust_accuracy", "robust_interval")}
        return super().summary() | figures | {"is_worst_case": self.has_worst_case, "threats": rows}


def needs_profile(threats: Sequence[Threat]) -> bool:
    return len(threats) != 1 or not threats[0].is_worst_case


def measure_each(
    threats: Sequence[Threat], out: Path | None, measure: Callable[[Threat, Path | None], Audit | Result]
) -> Profile:
    """Run `measure` on each threat, with a subfolder of `out` for it."""
    named = {f"{number}-{threat.name}": threat for number, threat in enumerate(threats, 1)}
    parts = {name: measure(threat, out and out / name) for name, threat in named.items()}
    warnings = [
        replace(finding, evidence=f"Under {named[name]}: {finding.evidence}")
        for name, part in parts.items()
        for finding in (part.warnings if isinstance(part, Audit) else ())
    ]
    result = _worst_of([result_in(part) for part in parts.values()])
    result.settings["parts"] = list(parts)
    return Profile(result=result, parts=parts, warnings=warnings, stages=[], curve=[], other_threats=[], classes=[])


def result_in(part: Audit | Result) -> Result:
    return part.result if isinstance(part, Audit) else part


def is_finished(folder: Path | None) -> bool:
    return folder is not None and (folder / RESULT_FILE).exists()


def _worst_of(results: list[Result]) -> Result:
    attacked = [own for own in results if own.adversarial_predictions is not None]
    first, threats = results[0], [own.settings["threat"] for own in attacked or results]
    kept = ("model", "data", "seed", "goal", "reading", "versions", "hardware")
    settings = {key: value for key, value in (attacked or results)[0].settings.items() if key in kept}
    words = "; or ".join(own["words"] for own in threats)
    settings |= {"threat": {"name": "several", "threats": threats, "words": words}, "attack": None}
    same: dict[str, Any] = {name: getattr(first, name) for name in ("indices", "labels", "clean_predictions")}
    if attacked:
        answers = np.stack([np.asarray(own.adversarial_predictions) for own in attacked])
        same["adversarial_predictions"] = answers[(answers != first.labels).argmax(axis=0), np.arange(answers.shape[1])]
        if all(own.certified is not None for own in attacked):
            same["certified"] = np.all([np.asarray(own.certified) for own in attacked], axis=0)
    return Result(settings=settings, seconds=round(sum(own.seconds for own in results), 1), **same)


def _row(folder: str, part: Audit | Result) -> dict[str, Any]:
    summary = part.summary()
    threat, is_worst_case = summary["settings"]["threat"], "robust_accuracy" in summary
    row = {"name": threat["name"], "words": threat["words"], "is_worst_case": is_worst_case, "folder": folder}
    row |= {
        f"robust_{key}": summary[f"{'robust' if is_worst_case else 'mean'}_{key}"] for key in ("accuracy", "interval")
    }
    more = ("certified_accuracy", "certified_interval", "curve", "other_threats", "corruptions", "mce", "seconds")
    weaknesses = {"weaknesses": part.weaknesses} if isinstance(part, Audit) else {}
    return row | {key: summary[key] for key in more if key in summary} | weaknesses
