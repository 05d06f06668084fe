"""The `evaluate`, `audit` and `merge` commands of either package, given its domain."""

import re
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import typer

from pc_adv.core.attacks.apgd import APGD
from pc_adv.core.attacks.base import Attack
from pc_adv.core.attacks.estimation import NES, SPSA
from pc_adv.core.attacks.pgd import ANNEALED, BIM, FGSM, MIM, PGD
from pc_adv.core.attacks.random_search import Evolution, SimBA
from pc_adv.core.auditing.outcome import Audit
from pc_adv.core.auditing.run import audit_files, audit_of
from pc_adv.core.checkpoints import read_card
from pc_adv.core.commands import display, options, runner
from pc_adv.core.domains import CleanRows, Domain
from pc_adv.core.errors import InputError, require_choice
from pc_adv.core.evaluation import result_of
from pc_adv.core.examples import Examples
from pc_adv.core.files import numbered_names
from pc_adv.core.parts import Shard, gather_shards
from pc_adv.core.pictures import save_figure
from pc_adv.core.result_folders import ResultFolder
from pc_adv.core.results import ADVERSARIAL_FILE, REPORT_FILE, RESULT_FILE, Result
from pc_adv.core.sources import TEST_FRACTION
from pc_adv.core.terminal import tell

ATTACKS: dict[str, Attack] = {
    "pgd": PGD(),
    "fgsm": FGSM(),
    "bim": BIM(),
    "mim": MIM(),
    "apgd": APGD(),
    "apgd-t": APGD(loss="dlr", targets=9),
    "annealed": ANNEALED,
    "smooth": replace(ANNEALED, surrogate="smooth"),
    "straight-through": replace(ANNEALED, straight_through=True),
    "spsa": SPSA(),
    "nes": NES(),
    "evolution": Evolution(),
    "simba": SimBA(),
}


def choose_attack(domain: Domain, name: str, **flags: Any) -> Attack | None:
    """The attack of that name, with the settings whose flags are not None."""
    attacks, name, changes = {**ATTACKS, **domain.attacks}, name.lower(), options.given(**flags)
    require_choice("--attack", name, (*attacks, "none"))
    if name == "none":
        return None
    if foreign := sorted(changes.keys() - {field.name for field in fields(attacks[name])}):
        raise InputError(f"--{foreign[0].replace('_', '-')} is not a setting of --attack {name}. Leave it out.")
    return replace(attacks[name], **{key: value.lower() if key == "loss" else value for key, value in changes.items()})


def without_training_data(model: str, examples: Examples) -> Examples:
    """The held-out part, if the model was trained on the rest of this undivided data. Otherwise all of it."""
    trained_on = (read_card(model) or {}).get("data", {})
    if trained_on.get("name") != examples.name or not len(examples) / 2 <= trained_on.get("examples", 0) < len(
        examples
    ):
        return examples
    # Another point count or frame changes the hash, so the name and the size have to tell.
    test = examples.held_out_as_stored(TEST_FRACTION)
    if len(examples) - len(test) != trained_on["examples"]:
        return examples
    tell(
        f"The model was trained on {len(examples) - len(test):,} of these {len(examples):,} examples. "
        "Those are left out."
    )
    return test


def report_evaluation(
    domain: Domain,
    title: str,
    result: Result,
    clean_rows: CleanRows,
    class_names: Sequence[str] | None,
    out: Path | None,
    shard: str | None,
    as_json: bool,
) -> None:
    """Print the result, and draw its attack if it was stored whole."""
    if out and not shard and result.settings["attack"]:
        folder = ResultFolder(out)
        with folder.writing():
            save_figure(
                domain.stored_figure(out, result, clean_rows, class_names), folder.free_name(domain.picture_file)
            )
    if as_json:
        display.print_json(result.summary() | options.given(shard=shard))
        return
    display.print_accuracies({title: result.summary()})
    if out:
        display.print_line(_shard_note(domain, out, shard) if shard else f"Stored in {out}.")


def audit_folder(model: str, out: Path | None, shard: str | None, min_robust: float | None) -> Path | None:
    """`out`, or else the model's first folder under `runs` that holds no finished audit."""
    if shard and min_robust is not None:
        raise InputError("--min-robust judges a whole audit. Give it to merge, not to a shard.")
    if out or shard:
        return out
    stem = re.sub(r"[^\w-]+", "-", Path(model.partition("#")[0]).name.removesuffix(".keras")).strip("-")[:60]
    folders = numbered_names(Path("runs", f"audit-{stem or 'model'}"))
    return next(folder for folder in folders if not (folder / REPORT_FILE).exists())


def report_audit(domain: Domain, audit: Audit, out: Path | None, shard: str | None, as_json: bool) -> None:
    """Print a stored audit, and end with exit status 1 if it has failed its gate."""
    assert out is not None
    if as_json:
        display.print_json(audit.summary() | ({"shard": shard} if shard else {"report": str(out / REPORT_FILE)}))
    else:
        display.print_audit(audit.summary())
        display.print_line(_shard_note(domain, out, shard) if shard else f"Report: {out / REPORT_FILE}")
    if objections := audit.gate and audit.gate["objections"]:
        tell(f"--min-robust is not met: {'; '.join(objections)}.")
        raise typer.Exit(runner.NOT_ROBUST)


def merge(
    domain: Domain,
    folders: Sequence[Path],
    out: Path | None,
    overwrite: bool,
    min_robust: float | None,
    allow_weak: bool,
    as_json: bool,
) -> None:
    """Store and print what the unsharded command would have."""
    parts = gather_shards(folders)
    out = out or (folders[0].parent if Shard.of_folder(folders[0]) else folders[0])
    if len(parts.settings["data"]["shape"]) != domain.rank:
        raise InputError(f"These shards are not of {domain.command}. Merge them with the command that made them.")
    if min_robust is not None and parts.plan["job"] != "audit":
        raise InputError("--min-robust judges audits, and these are shards of evaluate.")
    folder, clean_rows = ResultFolder(out), partial(parts.rows, "clean_inputs")
    if parts.plan["job"] == "audit":
        folder.refuse_taken(*audit_files(parts.settings["other_threats"]), overwrite=overwrite)
        report_audit(domain, audit_of(domain, parts, folder, clean_rows, min_robust, allow_weak), out, None, as_json)
    else:
        folder.refuse_taken(RESULT_FILE, *([ADVERSARIAL_FILE] if parts.settings["attack"] else []), overwrite=overwrite)
        class_names = parts.plan["notes"]["class_names"]
        report_evaluation(domain, str(out), result_of(parts, folder), clean_rows, class_names, out, None, as_json)


def _shard_note(domain: Domain, out: Path, shard: str) -> str:
    return f"That is shard {shard} alone. When all are done, run {domain.command} merge on {out}."
