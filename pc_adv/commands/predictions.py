"""The `predict` command of either package, given a way to read a file."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import typer

import pc_adv
from pc_adv.commands import display, runner
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import log, progress_bar

_COLUMNS = {"up": "Vertical axis", "range": "Pixel range"}
# From a file to each way in which it may be meant: an input, and further JSON keys.
Reader = Callable[[str], list[tuple[np.ndarray, dict[str, Any]]]]
# From the files, and the logits of each one's ways, to the position of the way that is taken.
Chooser = Callable[[Sequence[str], Sequence[np.ndarray]], list[int]]


def classify_files(
    victim: "pc_adv.Victim", files: Sequence[str], read: Reader, as_json: bool, choose: Chooser | None = None
) -> None:
    """Print each file's class.

    Unreadable files are reported after the others' answers, and make the exit status 2.
    """
    answers, logits, problems = [], [], []
    with progress_bar("Classifying", len(files)) as update:
        for file in files:
            try:
                ways = read(file)
            except InputError as error:
                problems.append(str(error))
            else:
                scores = victim.scores(np.stack([example for example, _ in ways]))
                rows = zip(victim.passes.outputs.as_probabilities(scores), ways, strict=True)
                answers.append([_answer(victim, file, probabilities) | details for probabilities, (_, details) in rows])
                logits.append(np.asarray(victim.passes.outputs.as_logits(scores)))
            update(advance=1)
    taken = choose([ways[0]["file"] for ways in answers], logits) if choose and answers else [0] * len(answers)
    predictions = [ways[position] for ways, position in zip(answers, taken, strict=True)]

    if predictions and as_json:
        display.print_json({"predictions": predictions})
    elif predictions:
        extra = {key: title for key, title in _COLUMNS.items() if key in predictions[0]}
        cells = (
            [row["file"], row["name"], row["label"], f"{row['probability']:.1%}", *map(row.get, extra)]
            for row in predictions
        )
        display.print_table(["File", "Class", "Label", "Probability", *extra.values()], cells)
        if victim.spec.outputs == "lengths":
            display.print_line(display.LENGTHS_NOTE)
    for problem in problems:
        log.info(f"Error: {problem}")
    if problems:
        raise typer.Exit(runner.BAD_INPUT)


def _answer(victim: "pc_adv.Victim", file: str, probabilities: np.ndarray) -> dict[str, Any]:
    label = int(probabilities.argmax())
    name = victim.spec.class_names[label] if victim.spec.class_names else str(label)
    return {"file": file, "label": label, "name": name, "probability": float(probabilities[label])}
