"""One model's record on one board: each example's outcome, and the figures that follow from those."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from pc_adv.auditing.suites import VERSION
from pc_adv.results.checkpoints import read_card, shipped_folders
from pc_adv.results.formats import parsed, read_json, write_json
from pc_adv.results.intervals import interval, mean_interval
from pc_adv.results.measurements import PAPER_ATTACK, ROTATED

SAMPLE, PROFILED = 500, 100  # Test examples, and those among them that meet the other threats.
Bits = Annotated[str, Field(pattern=r"^[01]+$")]  # One for each example.
Share = Annotated[float, Field(ge=0, le=1)]


class Board(NamedTuple):
    """The rules for one data set.

    Attributes:
        radius: Of the L-infinity ball, for inputs in the unit ball or from 0 to 1.
        size: What an input's size counts.
        threats: The names of the others, which make up a profile.
    """

    radius: float
    words: str
    size: str
    threats: tuple[str, ...]


_MOVED = Board(
    0.05,
    "each coordinate may move by 0.05 of the cloud's radius",
    "Points",
    ("add", "drop", "rotation", "occlusion", "lidar", "corruptions"),
)
BOARDS = dict.fromkeys(("ModelNet40", f"ModelNet40{ROTATED}", "ModelNet10"), _MOVED)
BOARDS["GTSRB"] = Board(
    8 / 255, "each colour value may change by 8 of 255 levels", "Pixels", ("sticker", "shadow", "affine", "corruptions")
)


def to_bits(flags: np.ndarray) -> str:
    return "".join("01"[own] for own in np.asarray(flags, bool).tolist())


def to_flags(bits: str) -> np.ndarray:
    return np.array([own == "1" for own in bits])


def suite_title(name: str, version: int = VERSION) -> str:
    return f"{name} suite, version {version}"


def slug(name: str) -> str:
    """A board's or a model's name as that of a file."""
    return re.sub(r"[\W_]+", "-", name.casefold()).strip("-")[:80]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Figure(_Part):
    accuracy: Share
    interval: tuple[Share, Share]

    @classmethod
    def of(cls, flags: np.ndarray) -> Self:
        return cls(accuracy=float(flags.mean()), interval=interval(int(flags.sum()), len(flags)))

    def is_close_to(self, other: "Figure") -> bool:
        return np.allclose([self.accuracy, *self.interval], [other.accuracy, *other.interval], rtol=0, atol=1e-6)


class Sample(_Part):
    """The board's examples in one copy of its data.

    Attributes:
        sha256: Of their inputs and labels as stored, whatever a model makes of them.
        profiled: Which of them meet the other threats.
    """

    sha256: str
    indices: list[int]
    labels: list[int]
    profiled: Bits


class Trial(_Part):
    """An attack or an audit within the board's ball.

    Attributes:
        holds: The examples that are right before and after it.
        on_survivors: Whether it met only the examples that the trials before it had left.
        weaknesses: The codes of an audit's warnings for which the true figure may be far lower.
        method: Its settings, seed, seconds, versions and hardware.
    """

    title: Annotated[str, Field(min_length=1)]
    holds: Bits
    on_survivors: bool = False
    weaknesses: list[str] = []
    method: dict[str, Any]


class ThreatTrial(_Part):
    """Another threat, on the profiled examples.

    Attributes:
        suite: None for an average case.
        right: In how many of its `tries` each example was right. A worst case is one try.
        skipped: Why the threat does not apply to this model. Then `right` is empty.
    """

    name: str
    words: str
    suite: str | None = None
    right: list[Annotated[int, Field(ge=0)]] = []
    tries: Annotated[int, Field(ge=1)] = 1
    weaknesses: list[str] = []
    skipped: str | None = None
    method: dict[str, Any] = {}

    @property
    def figure(self) -> Figure:
        shares = np.array(self.right) / self.tries
        if self.tries == 1:
            return Figure.of(shares)
        return Figure.model_validate({"accuracy": shares.mean(), "interval": mean_interval(shares)})


class Reported(_Part):
    """What someone has published. It is shown apart, and never ranked."""

    source: str
    clean_accuracy: Share | None = None
    robust_accuracy: Share | None = None


class Record(_Part):
    """A row of the leaderboard.

    Attributes:
        model: As a result describes it, with its weights' `sha256`.
        shape: One input's, as the model takes it.
        reading: How the data was matched to the model.
        radius: That of the ball which was attacked, in the board's units.
        certified: None if the model cannot be bounded.
        figures: What `worked_out` gave when the record was written.
    """

    board: str
    name: Annotated[str, Field(pattern=r"[^\W_]")]
    about: str = ""
    credit: str = ""
    reported: Reported | None = None
    figures: dict[str, Figure] = {}
    model: dict[str, Any]
    shape: list[int]
    reading: str
    radius: float
    sample: Sample
    clean: Bits
    certified: Bits | None = None
    trials: list[Trial] = []
    profile: list[ThreatTrial] = []

    @classmethod
    def load(cls, path: Path) -> Self:
        return parsed(cls, read_json(path), path)

    def save(self, folder: Path) -> Path:
        """Write it with its figures, as `BOARD/NAME.json`."""
        self.figures = self.worked_out()
        write_json(path := self.path_in(folder), self.model_dump(mode="json"), indent=None)
        return path

    def path_in(self, folder: Path) -> Path:
        return folder / slug(self.board) / f"{slug(self.name)}.json"

    @property
    def key(self) -> tuple[str, str, str]:
        """No two rows share it."""
        return self.board, self.sample.sha256, slug(self.name)

    @property
    def holds(self) -> np.ndarray:
        """The examples that no known attack has broken."""
        return np.asarray(np.all([to_flags(own) for own in (self.clean, *(one.holds for one in self.trials))], axis=0))

    @property
    def weaknesses(self) -> list[str]:
        """Those of its audit by the present suite."""
        return audit.weaknesses if (audit := self.trial(suite_title("standard"))) else []

    def trial(self, title: str) -> Trial | None:
        """The one of that title that met all the examples."""
        return next((own for own in self.trials if own.title == title and not own.on_survivors), None)

    def threat_trial(self, name: str) -> ThreatTrial | None:
        """The one under that threat, unless an older suite ran it."""
        current = (None, suite_title("quick"))
        return next((own for own in self.profile if own.name == name and own.suite in current), None)

    def worked_out(self) -> dict[str, Figure]:
        """As far as measured: "clean", "robust" (the best known), "certified", "audit", "pgd" and each threat."""
        flags = {"clean": to_flags(self.clean)} | ({"robust": self.holds} if self.trials else {})
        flags |= {"certified": to_flags(self.certified)} if self.certified else {}
        named = {"audit": self.trial(suite_title("standard")), "pgd": self.trial(PAPER_ATTACK)}
        flags |= {name: to_flags(own.holds) for name, own in named.items() if own}
        threats = {own.name: own.figure for own in self.profile if own.right}
        return {name: Figure.of(own) for name, own in flags.items()} | threats

    def missing(self) -> list[str]:
        """What must be measured before it is ranked."""
        wanted = [suite_title("standard"), *[PAPER_ATTACK] * ("query-only" not in self.weaknesses)]
        trials = [title for title in wanted if not self.trial(title)]
        return trials + [name for name in BOARDS[self.board].threats if not self.threat_trial(name)]

    def faults(self) -> list[str]:
        """How it breaks its board's rules, or contradicts itself."""
        return [*self._faults_of_form()] or [*self._contradictions()]

    def _faults_of_form(self) -> Iterator[str]:
        if self.board not in BOARDS:
            yield f"there is no board {self.board}"
        elif not np.isclose(self.radius, BOARDS[self.board].radius, rtol=1e-4):
            yield f"its radius is {self.radius:.4g}, and the board's is {BOARDS[self.board].radius:.4g}"
        if self.model.get("attacker") == "oblivious":
            yield "its attacker ignored the model's defence"
        card = read_card(name) if (name := slug(self.name)) in shipped_folders() else None
        if card and card["model"]["sha256"] != self.model.get("sha256"):
            yield "it has the name of a shipped model, but other weights"
        sample = self.sample
        columns = [set(sample.indices), sample.indices, sample.labels, sample.profiled, self.clean]
        columns += [self.certified or self.clean, *(own.holds for own in self.trials)]
        if {*map(len, columns)} != {SAMPLE}:
            yield f"it does not have one outcome for each of {SAMPLE} different examples"
        if {sample.profiled.count("1"), *(len(own.right) for own in self.profile if not own.skipped)} != {PROFILED}:
            yield f"its profile does not have one outcome for each of {PROFILED} examples"
        if any(max(own.right, default=0) > own.tries for own in self.profile):
            yield "an example in its profile is right more often than it was tried"

    def _contradictions(self) -> Iterator[str]:
        clean = to_flags(self.clean)
        for trial in self.trials:
            if (to_flags(trial.holds) & ~clean).any():
                yield f"an example that is wrong without any attack holds under {trial.title}"
        for own in self.profile:
            if own.suite and own.right and np.any(own.right > clean[to_flags(self.sample.profiled)]):
                yield f"an example that is wrong without any attack holds under {own.name}"
        if self.certified and (count := np.sum(to_flags(self.certified) & ~self.holds)):
            yield f"{count} of its proven examples are wrong or broken, so the proof is unsound"
        for name, figure in self.worked_out().items():
            if name not in self.figures or not figure.is_close_to(self.figures[name]):
                yield f"its {name} figure is not what its outcomes give: {figure.accuracy:.1%} and its interval"
