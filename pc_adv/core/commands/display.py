"""Results on standard output, for people or as JSON."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from pc_adv.core.checkpoints import shipped_cards
from pc_adv.core.terminal import printable

_UNWRAPPED = 10_000  # In a pipe or a log, no cell is ever folded.
LENGTHS_NOTE = "A CapsuleNet's probabilities are a softmax of lengths below 1, so even a sure answer gets a small one."


def _console() -> Console:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED
    return console


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))


def print_line(text: str) -> None:
    _console().print(printable(text), soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A short table whose cells are plain text, whatever they hold."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    _console().print(table)


def print_accuracies(summaries: dict[str, dict[str, Any]]) -> None:
    """One row for each model, from result summaries that share their data and attack."""
    first = next(iter(summaries.values()))
    settings = first["settings"]
    kinds = [kind for kind in ("clean", "robust") if f"{kind}_accuracy" in first]
    print_table(
        ["Model", *(f"{kind.capitalize()} accuracy (95% interval)" for kind in kinds)],
        ([name, *(_accuracy(summary, kind) for kind in kinds)] for name, summary in summaries.items()),
    )
    attacked = first.get("robust_examples", first["examples"])
    sample = "" if attacked == first["examples"] else f", and attacked on {attacked:,} of them"
    print_line(f"Measured on {first['examples']:,} examples of {settings['data']['name']}{sample}.")
    if attack := settings["attack"]:
        print_line(
            f"Attack: {attack['name'].upper()}-{attack['steps']} on the {attack['loss']}, "
            f"{describe_threat(settings['threat'])}. A stronger attack may find more."
        )


def _accuracy(summary: dict[str, Any], kind: str) -> str:
    low, high = summary[f"{kind}_interval"]
    return f"{summary[f'{kind}_accuracy']:.1%} ({low:.1%} to {high:.1%})"


def describe_threat(threat: dict[str, Any]) -> str:
    return f"{'L-infinity' if threat['norm'] == 'inf' else 'L2'} radius {threat['epsilon']:.4g}"


def print_export(folder: Path, input_name: str, as_json: bool) -> None:
    """Where an export was written, and how it is called."""
    if as_json:
        print_json({"path": str(folder), "version": int(folder.name)})
    else:
        print_line(f"Wrote {folder}. serving_default takes {input_name}, and returns scores, probabilities and label.")


def print_models(domain: str, as_json: bool) -> None:
    """The shipped checkpoints of one domain, from their cards."""
    cards = shipped_cards(domain)
    if as_json:
        print_json({"models": [{"name": name, **card} for name, card in cards.items()]})
    elif not cards:
        print_line(f"No checkpoint for {domain} ships with this release.")
    else:
        print_table(["Name", "Data", "Clean", "PGD-200"], (_card_row(name, card) for name, card in cards.items()))
        for terms in dict.fromkeys(card["terms"] for card in cards.values()):
            print_line(terms)


def _card_row(name: str, card: dict[str, Any]) -> list[str]:
    clean = f"{card['clean_accuracy']:.1%} of {card['clean_examples']:,}"
    robust = f"{card['pgd_accuracy']:.1%} of {card['pgd_examples']:,}, {describe_threat(card['pgd_threat'])}"
    return [name, card["data"]["name"], clean, robust]
