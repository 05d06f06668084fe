"""`pc-adv record`."""

from pathlib import Path
from typing import Annotated

import typer

from pc_adv.core.checkpoints import CARD_FILE, locate, read_card
from pc_adv.core.commands import display, options, runner
from pc_adv.core.errors import InputError
from pc_adv.core.files import write_json


def record(
    model: Annotated[str, typer.Argument(metavar="RUN", help="A finished run's folder.")],
    results: Annotated[
        list[Path], typer.Argument(metavar="RESULT...", help="The --out folders of its full audit or its PGD-200.")
    ],
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace a figure of as many examples or more.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Put later measurements of a model on its card."""
    card, path = read_card(model), locate(model) / CARD_FILE
    if card is None:
        raise InputError(f"{model} has no {CARD_FILE}. Give the folder of a finished run.")
    runner.start_backend()
    from pc_adv.core.cards import with_result

    for folder in results:
        card = with_result(card, folder, overwrite=overwrite)
    write_json(path, card)
    if as_json:
        display.print_json(card)
    else:
        display.print_line(f"Recorded in {path}.")
