"""Measuring what a record lacks. It is stored after each step, so a killed run goes on from there."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pc_adv.attacks.base import Attack
from pc_adv.attacks.pgd import PGD
from pc_adv.attacks.running import require_applicable
from pc_adv.auditing.domains import Domain
from pc_adv.auditing.leaderboard import records
from pc_adv.auditing.leaderboard.records import BOARDS, Record, Sample, ThreatTrial, Trial, suite_title, to_bits
from pc_adv.auditing.one_threat import audit_one
from pc_adv.auditing.outcome import Audit, load_finished
from pc_adv.auditing.profiles import is_finished, result_in
from pc_adv.data.examples import Examples
from pc_adv.evaluation.readings import settled
from pc_adv.evaluation.run import attack_name, evaluate
from pc_adv.results.descriptions import describe_attack
from pc_adv.results.journal import first_difference, settings_digest
from pc_adv.results.measurements import PAPER_ATTACK
from pc_adv.results.result import Result
from pc_adv.support.errors import InputError, ServerError
from pc_adv.support.terminal import log
from pc_adv.threats.base import Threat
from pc_adv.victims.victim import Victim


def sample_of(test: Examples) -> Sample:
    """From a test set as it is stored, since a model's own order of the classes would change the draw."""
    if len(test) < records.SAMPLE:
        raise InputError(f"A row needs {records.SAMPLE} test examples, and this {test.name} has {len(test):,}.")
    chosen = test.sample(records.SAMPLE)
    profiled = to_bits(np.isin(chosen.indices, chosen.sample(records.PROFILED).indices))
    listed: dict[str, Any] = {"indices": chosen.indices.tolist(), "labels": chosen.labels.tolist()}
    return Sample(sha256=chosen.describe()["sha256"], profiled=profiled, **listed)


@dataclass(frozen=True)
class Entrant:
    """A model with the board's sample as it takes that.

    Attributes:
        work: The folder for the audits' reports and adversarial inputs, and to resume from.
    """

    domain: Domain
    victim: Victim
    examples: Examples
    ball: Threat
    record: Record
    work: Path
    overwrite: bool

    @classmethod
    def of(
        cls, domain: Domain, victim: Victim, test: Examples, ball: Threat, sample: Sample, name: str, **where: Any
    ) -> "Entrant":
        """With a new record, which has the clean outcomes alone."""
        victim, test = settled(victim, test)
        examples = test.subset(np.flatnonzero(np.isin(test.indices, sample.indices)))
        if len(examples) != len(sample.indices):
            raise InputError(f"The model was trained on some of the board's examples. Give {test.name}'s own splits.")
        ball, (low, high) = ball.fitted_to(victim, examples), examples.reading.get("bounds", (0, 1))
        clean = evaluate(victim, examples, batch_size=domain.batch_size).clean_predictions == examples.labels
        record = Record(
            board=test.name,
            name=name,
            model={key: own for key, own in victim.describe().items() if key != "address"},  # Records get published.
            shape=list(examples.shape),
            reading=", ".join(filter(None, map(examples.reading.get, ("words", "class_order")))),
            radius=ball.epsilon / (high - low),
            sample=sample,
            clean=to_bits(clean),
        )
        record.figures = record.worked_out()
        if faults := record.faults():
            raise InputError(f"{name} cannot be ranked: {faults[0]}.")
        return cls(domain, victim, examples, ball, record, **where)

    def difference_from(self, stored: Record) -> str | None:
        """Why that record is not of this model on this sample. The same weights in other code give other answers."""
        kept = {"model", "shape", "reading", "sample"}
        if difference := first_difference(*(own.model_dump(include=kept) for own in (stored, self.record))):
            return difference[:200]
        return self._other_answers(records.to_flags(stored.clean))

    def go_on_from(self, stored: Record) -> None:
        """Take over that record of this model. With `overwrite` only its text stays, and its further attacks."""
        kept = vars(stored.model_copy(deep=True))
        if self.overwrite:
            kept = {key: kept[key] for key in ("about", "credit", "reported")}
            usual, clean = (suite_title("standard"), PAPER_ATTACK), records.to_flags(self.record.clean)
            kept["trials"] = [
                own.model_copy(update={"holds": to_bits(clean & records.to_flags(own.holds))})
                for own in stored.trials
                if own.on_survivors or own.title not in usual
            ]
        vars(self.record).update(kept)

    def take(self, folder: Path) -> None:
        """Count a finished audit or evaluation of this model on the board's sample."""
        found = load_finished(folder)
        result, data = result_in(found), self.examples.describe()
        ours = {"model": self.record.model, "data": data, "threat": self.ball.describe(), "goal": None}
        reason = first_difference({key: result.settings.get(key) for key in ours}, ours)
        reason = reason or self._other_answers(result.clean_predictions == result.labels)
        if reason or not self.record.model["sha256"]:
            reason = reason or "the model has no hash of its weights"
            raise InputError(f"{folder} cannot count for this row: {reason}. Leave it out, to measure anew.")
        suite, seed = result.settings.get("suite"), result.settings["seed"]
        title = suite_title(suite["name"], suite["version"]) if suite else attack_name(result.settings["attack"])
        self._count(f"{title}, seed {seed}" if seed else title, found)

    def complete(self, folder: Path, attacks: Sequence[Attack] = ()) -> None:
        """Measure what the record lacks, and then run these attacks on the examples that are left."""
        record = self.record
        while step := next(iter(record.missing()), None):
            log.info(f"{record.name} on {record.board}: {step}.")
            if step == PAPER_ATTACK:  # It keeps that title if `evaluate` adapts it to the model.
                self._count(step, self._evaluated(self.examples, PGD(), self.ball, "pgd"))
            elif step in BOARDS[record.board].threats:
                record.profile = [*(own for own in record.profile if own.name != step), self._under(step)]
            else:
                self._count(step, self._audited(self.examples, self.ball, "standard"))
            record.save(folder)
        for attack in attacks:
            self._try_on_survivors(attack)
            record.save(folder)

    def _try_on_survivors(self, attack: Attack) -> None:
        record, asked, rows = self.record, attack.describe(), np.flatnonzero(self.record.holds)
        if not (len(rows) and all(first_difference(own.method.get("asked", {}), asked) for own in record.trials)):
            return
        log.info(f"{record.name} on {record.board}: {describe_attack(asked)}, on {len(rows)} examples.")
        folder = f"attack-{settings_digest(asked, rows.tolist())}"
        result = self._evaluated(self.examples.subset(rows), attack, self.ball, folder)
        holds = np.isin(np.arange(len(record.clean)), rows[result.adversarial_predictions == result.labels])
        title, method = describe_attack(result.settings["attack"]), _method(result) | {"asked": asked}
        record.trials.append(Trial(title=title, holds=to_bits(holds), on_survivors=True, method=method))

    def _count(self, title: str, found: Audit | Result) -> None:
        result, record, clean = result_in(found), self.record, records.to_flags(self.record.clean)
        holds = to_bits(clean & (result.adversarial_predictions == result.labels))
        weaknesses = found.weaknesses if isinstance(found, Audit) else []
        if not any((own.title, own.holds, own.on_survivors) == (title, holds, False) for own in record.trials):
            record.trials.append(Trial(title=title, holds=holds, weaknesses=weaknesses, method=_method(result)))
        if result.certified is not None:
            record.certified = to_bits(result.certified)

    def _under(self, name: str) -> ThreatTrial:
        rows = np.flatnonzero(records.to_flags(self.record.sample.profiled))
        threat, examples = self.domain.threats[name], self.examples.subset(rows)
        try:
            threat = threat.fitted_to(self.victim, examples)
            require_applicable(self.victim, threat, examples)
        except ServerError:
            raise
        except InputError as error:
            return ThreatTrial(name=name, words=str(threat), skipped=str(error))
        named: dict[str, Any] = {"name": name, "words": str(threat)}
        if not threat.is_worst_case:
            result = self._evaluated(examples, None, threat, name)
            right = np.reshape(result.corrupted_predictions == result.labels[:, None, None], (len(rows), -1))
            return ThreatTrial(**named, right=right.sum(axis=1).tolist(), tries=right.shape[1], method=_method(result))
        audit = self._audited(examples, threat, "quick")
        holds = records.to_flags(self.record.clean)[rows] & (audit.result.adversarial_predictions == examples.labels)
        named |= {"suite": suite_title("quick"), "weaknesses": audit.weaknesses, "method": _method(audit.result)}
        return ThreatTrial(**named, right=holds.astype(int).tolist())

    def _audited(self, examples: Examples, threat: Threat, suite: str) -> Audit:
        out = self.work / f"{threat.name}-{records.slug(suite_title(suite))}"
        options: dict[str, Any] = {"suite": self.domain.suite(suite), "name": self.record.name, "out": out}
        options["overwrite"] = self.overwrite
        return audit_one(self.domain, self.victim, examples, threat, {}, reuse=True, brief=True, **options)

    def _evaluated(self, examples: Examples, attack: Attack | None, threat: Threat, name: str) -> Result:
        options: dict[str, Any] = {"out": (out := self.work / name), "overwrite": self.overwrite or is_finished(out)}
        options |= {"batch_size": self.domain.batch_size, "fallbacks": self.domain.fallbacks(threat)}
        return evaluate(self.victim, examples, attack, threat, **options)

    def _other_answers(self, clean: np.ndarray) -> str | None:
        """Rounding may tip an example that lies on a boundary, and a random model's vote a few."""
        changed = int(np.sum(clean != records.to_flags(self.record.clean)))
        allowed = len(clean) // (10 if self.victim.abilities.is_random else 250)
        return f"its clean answers differ on {changed} examples" if changed > allowed else None


def _method(result: Result) -> dict[str, Any]:
    kept = {key: result.settings[key] for key in ("attack", "seed", "versions", "hardware") if key in result.settings}
    return kept | {"seconds": result.seconds}
