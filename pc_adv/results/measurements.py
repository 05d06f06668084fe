"""The figures on a model's card."""

from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

ROTATED = ", rotated"  # Ends the name of test data that was turned at random.
PREFIXES = {"": "", ROTATED: "rotated_"}  # Of a card's flat keys, by how the test data's name ends.
PAPER_ATTACK, PROOF, AVERAGE = "PGD-200", "proof", "average"
# By the suite's name, and whether it has a version.
_HEADLINES = {
    (None, False): "clean",
    (PAPER_ATTACK, False): "pgd",
    ("standard", True): "audit",
    (PROOF, False): "certified",
}


class Measurement(BaseModel):
    """One accuracy, and how it was measured.

    Attributes:
        threat: Its description. None for clean accuracy.
        suite: The audit's suite, the one attack that was run, "proof" for a lower bound, or "average" for the mean
            under corruptions. None for clean accuracy.
        version: The suite's.
        sample: The test data's `name`, its number of `examples` and, where known, their `sha256`.
        interval: The exact 95% interval.
        attacker: "adaptive", if the model has a defence.
        warnings: The codes of an audit's warnings.
    """

    threat: dict[str, Any] | None = None
    suite: str | None = None
    version: int | None = None
    sample: dict[str, Any]
    accuracy: float
    interval: list[float]
    attacker: str | None = None
    warnings: list[str] = []

    def measures_as(self, other: "Measurement") -> bool:
        """Whether both answer one question, perhaps on different samples."""
        first, second = ((own.threat, own.suite, own.version, own.sample["name"]) for own in (self, other))
        return first == second


def card_figures(measurements: Iterable[Measurement]) -> dict[str, Any]:
    """The list, and before it the headline figures under flat keys such as `pgd_accuracy` or `rotated_clean_examples`.

    Those are for the first threat in the list, and for the latest version of the standard suite.
    """
    listed, figures = list(measurements), dict[str, Any]()
    threat = next((own.threat for own in listed if own.threat), None)
    for own in sorted(listed, key=lambda own: own.version or 0):
        if (kind := _HEADLINES.get((own.suite, bool(own.version)))) and own.threat in (None, threat):
            kind = PREFIXES[ROTATED] * own.sample["name"].endswith(ROTATED) + kind
            values = {"accuracy": own.accuracy, "examples": own.sample["examples"], "interval": own.interval}
            values |= {"warnings": own.warnings, "version": own.version} if own.version else {}
            values |= {"threat": threat} if kind == "pgd" else {}
            values |= {"attacker": own.attacker} if own.attacker else {}
            figures |= {f"{kind}_{name}": value for name, value in values.items()}
    return figures | {"measurements": [own.model_dump() for own in listed]}


def headline(card: dict[str, Any], kind: str) -> str:
    """The card's "clean", "pgd", "audit" or "certified" figure with its sample's size; empty if it has none."""
    return f"{card[f'{kind}_accuracy']:.1%} of {card[f'{kind}_examples']:,}" if f"{kind}_accuracy" in card else ""
