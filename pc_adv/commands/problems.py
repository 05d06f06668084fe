"""The flags that say what `evaluate` and `audit` measure: the model, the data, the threat and the goal."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

import pc_adv
from pc_adv.commands import options
from pc_adv.commands.options import Ball, ModelFlags, Size, ThreatFlags
from pc_adv.results.checkpoints import WEIGHTS_FILE, read_card
from pc_adv.support.terminal import log


@dataclass(frozen=True, kw_only=True)
class DataFlags(ABC):
    """A program's flags for its test data."""

    @abstractmethod
    def load(self, victim: "pc_adv.Victim", described: ModelFlags) -> tuple["pc_adv.Victim", "pc_adv.Examples"]:
        """The data as the model takes it. It is refused if no reading is clearly right and the user has chosen none."""

    @abstractmethod
    def as_stored(self) -> "pc_adv.Examples":
        """The test examples, whatever a model makes of them."""

    @abstractmethod
    def ball(
        self, victim: "pc_adv.Victim", examples: "pc_adv.Examples", norm: str, size: Size | None
    ) -> "pc_adv.Threat":
        """The ball of that size, or of the usual one."""

    def varied(self, victim: "pc_adv.Victim", examples: "pc_adv.Examples", seed: int) -> "pc_adv.Examples":
        """The examples after any change that comes before the attack."""
        return examples

    def threat_for(
        self, attack: "pc_adv.Attack | None", threat: "pc_adv.Threat", examples: "pc_adv.Examples"
    ) -> "pc_adv.Threat":
        """The chosen threat, unless the attack brings its own."""
        return threat


class Case(NamedTuple):
    victim: "pc_adv.Victim"
    examples: "pc_adv.Examples"
    threats: list["pc_adv.Threat"]


@dataclass(frozen=True, kw_only=True)
class Problem:
    test_data: DataFlags
    threat_flags: ThreatFlags
    target: Annotated[
        str | None,
        typer.Option(metavar="CLASS", help="Only this class is a success: a number, a name, second or fifth."),
    ] = None
    defence: options.Defence = None
    oblivious: Annotated[
        bool, typer.Option("--oblivious", help="Attack as if the model had no defence. It flatters the defence.")
    ] = False
    limit: options.Limit = None
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="By default 32 clouds or 64 images. An audit may take more.")
    ] = None
    precision: Annotated[
        str, typer.Option(help="float32, or bfloat16 for a quicker search. Success is always judged in float32.")
    ] = "float32"
    seed: options.Seed = 0
    overwrite: options.Overwrite = False
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Do only this share of the work, and leave it in --out for merge.")
    ] = None
    described: ModelFlags

    def load(self, models: Sequence[str], attack: "pc_adv.Attack | None" = None) -> dict[str, Case]:
        """Each model's case by its name. All have the same examples, and none that one of them was trained on."""
        from pc_adv.backend.environment import announce_device
        from pc_adv.support.plugins import build_plugin

        asked = self.threat_flags.read()
        defence, cases = self.defence and build_plugin(self.defence, pc_adv.Defence), {}
        for name, victim in self.described.open_each(models, spare_shipped=False).items():
            victim = victim.searching_in(self.precision.lower())
            if self.oblivious and not defence:
                victim = victim.oblivious()
            victim, examples = self.test_data.load(victim, self.described)
            if defence:  # Only now, when the model's bounds are known.
                victim = defence.around(victim).oblivious() if self.oblivious else defence.around(victim)
            examples = without_training_data(_card_holder(name), examples)
            ball = partial(self.test_data.ball, victim, examples)
            threats = [ball(own.norm or "inf", own.size) if isinstance(own, Ball) else own for own in asked]
            cases[name] = Case(victim, examples, [self.test_data.threat_for(attack, own, examples) for own in threats])
        announce_device()
        common, positions = reduce(np.intersect1d, (case.examples.indices for case in cases.values())), None
        for name, case in cases.items():
            examples = case.examples.subset(np.flatnonzero(np.isin(case.examples.indices, common)))
            if positions is None:
                positions = examples.positions_of_sample(self.limit or len(examples), self.seed)
            examples = self.test_data.varied(case.victim, examples, self.seed)
            cases[name] = case._replace(examples=examples.subset(positions))
        return cases

    @property
    def arguments(self) -> dict[str, Any]:
        """The others that `evaluate` and `audit` share."""
        same = {name: getattr(self, name) for name in ("seed", "overwrite", "shard")}
        goal = None if self.target is None else pc_adv.Goal(self.target)
        return same | {"batch_size": self.batch_size or self.described.program.domain.batch_size, "goal": goal}


def _card_holder(model: str) -> str:
    """The run folder that a module's weights come from, or else the model itself."""
    if not (weights := re.search(r"[#,&]\s*weights=([^#,&]+)", model)):
        return model if Path(model).exists() else model.partition("#")[0]
    return weights[1].removesuffix(WEIGHTS_FILE) or "."


def without_training_data(model: str, examples: "pc_adv.Examples") -> "pc_adv.Examples":
    """The held-out part, if the model was trained on the rest of this undivided data. Otherwise all of it."""
    from pc_adv.data.sources import TEST_FRACTION

    trained_on, count = (read_card(model) or {}).get("data", {}), len(examples)
    if trained_on.get("name") != examples.name or not count / 2 <= trained_on.get("examples", 0) < count:
        return examples
    # Another point count or frame changes the hash, so the name and the size have to tell.
    test = examples.held_out_as_stored(TEST_FRACTION)
    if count - len(test) != trained_on["examples"]:
        return examples
    log.warning(f"The model was trained on {count - len(test):,} of these {count:,} examples. Those are left out.")
    return test
