"""What an attacker wants the model to answer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pc_adv.results.descriptions import answer_name
from pc_adv.support.errors import InputError
from pc_adv.victims.victim import Victim

RANKS = {"second": 1, "fifth": 4}


@dataclass(frozen=True)
class Goal:
    """One chosen class, where by default any wrong class will do. An attack that misses it returns the clean input.

    Args:
        target: A class's number, its name or an unambiguous part of that. Or "second" or "fifth": the class that has
            this rank on each clean input.
    """

    target: str | int

    def among(self, scores: np.ndarray, class_names: Sequence[str] | None) -> np.ndarray:
        """Each example's target, given its clean scores, `[batch, classes]`."""
        rank, classes = RANKS.get(str(self.target).strip().lower()), scores.shape[1]
        if rank is None:
            return np.full(len(scores), find_class(self.target, class_names, classes), np.int32)
        if rank >= classes:
            raise InputError(f"The model has only {classes} classes, so there is no {self.target}. Choose another.")
        return np.argsort(-scores, axis=1, kind="stable")[:, rank].astype(np.int32)

    def describe(self, victim: Victim) -> dict[str, Any]:
        """As a result stores it, for a victim that has run."""
        spec, text = victim.spec, str(self.target).strip().lower()
        label = int(self.among(np.zeros((1, spec.classes)), spec.class_names)[0])
        if text in RANKS:
            return {"target": text, "words": f"the {text} likeliest class"}
        return {"target": label, "words": answer_name(label, spec.class_names)}


def find_class(wanted: str | int, names: Sequence[str] | None, count: int) -> int:
    """The label that a number, a name or an unambiguous part of a name means, in any letter case.

    >>> names = ["Speed limit (120km/h)", "Speed limit (20km/h)", "No passing", "End of no passing"]
    >>> [find_class(wanted, names, 4) for wanted in ("3", "20 km/h", "NO PASSING", "end")]
    [3, 1, 2, 3]
    """
    text = str(wanted).strip()
    if re.fullmatch(r"-?\d+", text):
        if not 0 <= int(text) < count:
            raise InputError(f"The target {text} is not a class: the model's are 0 to {count - 1}.")
        return int(text)
    words, spelt = _words(text), [_words(name) for name in names or ()]
    matches = [label for label, name in enumerate(spelt) if name == words]
    matches = matches or [label for label, name in enumerate(spelt) if words.strip() and words in name]
    if len(matches) == 1:
        return matches[0]
    if matches:
        listed = "; ".join(f"{label}: {answer_name(label, names)}" for label in matches)
        raise InputError(f"The target {text!r} fits several classes ({listed}). Give one's number.")
    raise InputError(f"No class is called {text!r}. A target is second, fifth, a number below {count} or a class name.")


def _words(name: str) -> str:
    """The name's words and numbers with a space on both sides of each, so that "20" is no part of "120"."""
    return " ".join(["", *re.findall(r"\d+|[^\W\d_]+", name.casefold()), ""])
