"""A finished audit."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pc_adv.attacks.running import MISCLASSIFIED
from pc_adv.auditing.findings import Evidence, Finding, findings_of
from pc_adv.results.descriptions import answer_name, describe_attack
from pc_adv.results.formats import parsed, read_json, write_json
from pc_adv.results.intervals import interval
from pc_adv.results.result import AUDIT_FILE, Result
from pc_adv.support.errors import require_number

Rows = list[dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class _Tables:
    warnings: list[Finding]
    stages: Rows
    curve: Rows
    other_threats: Rows
    classes: Rows
    gate: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Audit(_Tables):
    """The worst case for each example over a suite of attacks: an upper bound on robustness, not a guarantee.

    Attributes:
        result: Each example's outcome, and the settings.
        warnings: Each has a `code`, `message`, `evidence`, `remedy` and `weakens_result`.
        stages: For each attack in turn, how many examples it broke and the accuracy after it.
        curve: Accuracy against the threat's radius; empty if it has none.
        other_threats: Accuracy under threats other than the ball. They do not count towards `robust_accuracy`.
        classes: Each class's accuracies and what it most often turns into, the weakest first.
        gate: What `judged` was asked, and its `objections`.
    """

    result: Result

    @property
    def clean_accuracy(self) -> float:
        return self.result.clean_accuracy

    @property
    def robust_accuracy(self) -> float:
        return float(self.result.summary()["robust_accuracy"])

    @property
    def certified_accuracy(self) -> float | None:
        """The share that is proven, and so a lower bound. None if the model or the threat cannot be bounded."""
        return self.result.certified_accuracy

    def objections(
        self,
        min_robust: float | None = None,
        *,
        min_clean: float | None = None,
        min_certified: float | None = None,
        allow_weak: bool = False,
    ) -> list[str]:
        """Why the model is not shown to reach these accuracies; empty if it is. An interval's lower end is judged."""
        summary, reasons = self.result.summary(), []
        for kind, least in (("robust", min_robust), ("clean", min_clean), ("certified", min_certified)):
            require_number(f"`min_{kind}`", least or 0)
            if (low := summary.get(f"{kind}_interval", [0.0])[0]) < (least or 0):
                reasons.append(f"the {kind} accuracy's 95% interval starts at {low:.2%}, below {least:.2%}")
        if min_robust is not None and not allow_weak and self.weaknesses:
            reasons.append(f"the evidence is weak ({', '.join(self.weaknesses)}), and `allow_weak` was not given")
        return reasons

    def judged(
        self,
        min_robust: float | None = None,
        *,
        min_clean: float | None = None,
        min_certified: float | None = None,
        allow_weak: bool = False,
    ) -> "Audit":
        """This audit with the verdict on these accuracies, if any is given."""
        asked: dict[str, Any] = {"min_robust": min_robust, "min_clean": min_clean, "min_certified": min_certified}
        is_asked, asked = any(own is not None for own in asked.values()), asked | {"allow_weak": allow_weak}
        return replace(self, gate=asked | {"objections": self.objections(**asked)}) if is_asked else self

    @property
    def weaknesses(self) -> list[str]:
        """The codes of the warnings for which the true robust accuracy may be far lower."""
        return [finding.code for finding in self.warnings if finding.weakens_result]

    def summary(self) -> dict[str, Any]:
        """What `audit.json` holds."""
        tables = {field.name: getattr(self, field.name) for field in fields(_Tables)}
        passed = self.gate and not self.gate["objections"]
        return {**self.result.summary(), **tables, "warnings": list(map(asdict, self.warnings)), "passed": passed}

    def save(self, folder: str | Path) -> None:
        """Write `audit.json` and `result.json` into `folder`."""
        self.result.save(folder)
        write_json(Path(folder) / AUDIT_FILE, self.summary())

    @classmethod
    def load(cls, folder: str | Path) -> "Audit":
        """Read what `save` wrote."""
        path = Path(folder) / AUDIT_FILE
        return cls(result=Result.load(folder), **vars(parsed(_Tables, read_json(path), path)))


def load_finished(folder: Path) -> Audit | Result:
    """What an audit or an evaluation wrote there."""
    return (Audit if (folder / AUDIT_FILE).exists() else Result).load(folder)


def summarise(result: Result, seen: Evidence, class_names: Sequence[str] | None) -> Audit:
    """The tables and warnings that these per-example outcomes amount to."""
    settings, columns = seen.settings, seen.columns
    stages, holds = [], columns["broken_by"] != MISCLASSIFIED
    proven = int(np.sum(columns.get("certified", 0)))
    for number, (attack, stage) in enumerate(zip(settings["attacks"], settings["suite"]["stages"], strict=True)):
        broken = columns["broken_by"] == number
        attacked = columns["tried"][:, number].sum() if "reach" in stage else holds.sum() - proven
        counts = {"attacked": int(attacked), "broke": int(broken.sum())}
        holds = holds & ~broken
        seconds = round(float(columns["stage_seconds"][:, number].sum()), 1)
        title = f"{stage['name']}: {describe_attack(attack)}" if stage["name"] else describe_attack(attack)
        stages.append({"attack": title, **counts, **_accuracy(holds), "seconds": seconds})
    radii = [*filter(None, [*settings["curve"]["radii"], settings["curve"]["unbounded_radius"]])]
    others = [
        {"name": name, "threat": row["threat"]["words"]}
        | {"attack": "; then ".join(map(describe_attack, [row["attack"], *row.get("then", ())]))}
        | _accuracy(columns[f"predictions_{name}"] == result.labels)
        for name, row in settings["other_threats"].items()
    ]
    return Audit(
        result=result,
        warnings=findings_of(seen),
        stages=stages,
        curve=[{"epsilon": radius, **_accuracy(columns["broken_at"] > radius)} for radius in radii and [0.0, *radii]],
        other_threats=others,
        classes=_classes(result, class_names),
    )


def _accuracy(holds: np.ndarray) -> dict[str, Any]:
    return {"robust_accuracy": float(holds.mean()), "robust_interval": list(interval(int(holds.sum()), len(holds)))}


def _classes(result: Result, class_names: Sequence[str] | None) -> Rows:
    assert result.adversarial_predictions is not None

    name = partial(answer_name, class_names=class_names)
    rows: Rows = []
    for label in np.unique(result.labels).tolist():
        own = result.labels == label
        clean, attacked = result.clean_predictions[own], result.adversarial_predictions[own]
        others, counts = np.unique(attacked[(clean == label) & (attacked != label)], return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:3]
        turns_into = [{"name": name(others[i]), "examples": int(counts[i])} for i in commonest]
        accuracies = {"clean_accuracy": float(np.mean(clean == label)), **_accuracy(attacked == label)}
        row = {"label": label, "name": name(label), "examples": len(clean)}
        rows.append(row | accuracies | {"turns_into": turns_into})
    # By the interval's upper end, so that one unlucky example does not make its class the weakest.
    return sorted(rows, key=lambda row: row["robust_interval"][1])
