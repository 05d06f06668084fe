"""The `models` and `record` commands."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

import typer

from pc_adv.commands import display, options, runner
from pc_adv.commands.program import Program
from pc_adv.results.checkpoints import CARD_FILE, locate, read_card, shipped_cards
from pc_adv.results.formats import write_json
from pc_adv.results.measurements import PREFIXES, headline
from pc_adv.support.errors import InputError


def models(program: Program, as_json: options.Json = False) -> None:
    """List the checkpoints that ship with this program."""

    def rows(name: str, card: dict[str, Any]) -> Iterator[list[str]]:
        threat = card.get("pgd_threat", {}).get("words", "")
        for suffix, prefix in PREFIXES.items():
            clean, *attacked = (headline(card, prefix + kind) for kind in ("clean", "pgd", "audit", "certified"))
            if clean or not prefix:
                yield [name, card["data"]["name"] + suffix, clean or "Not a classifier", *attacked, threat]

    cards = shipped_cards(program.kind)
    if as_json:
        display.print_json({"models": [{"name": name, **card} for name, card in cards.items()]})
        return
    header = ["Name", "Data", "Clean", "PGD-200", "Audit", "Proven", "Threat"]
    display.print_table(header, chain.from_iterable(map(rows, cards, cards.values())))
    for terms in dict.fromkeys(card["terms"] for card in cards.values()):
        display.print_line(terms)


def record(
    model: Annotated[str, typer.Argument(metavar="RUN", help="A finished run's folder.")],
    results: Annotated[list[Path], typer.Argument(metavar="RESULT...", help="The --out of its audits or evaluations.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a figure of as many examples.")] = False,
    as_json: options.Json = False,
) -> None:
    """Put later measurements of a model on its card."""
    card, path = read_card(model), locate(model) / CARD_FILE
    if card is None:
        raise InputError(f"{model} has no {CARD_FILE}. Give the folder of a finished run.")
    runner.start_backend()
    from pc_adv.training.cards import with_result

    for folder in results:
        card = with_result(card, folder, overwrite=overwrite)
    write_json(path, card)
    display.print_either(as_json, card, f"Recorded in {path}.")
