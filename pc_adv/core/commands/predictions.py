"""The `predict` command of either package, given a way to read a file."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import typer

from pc_adv.core.commands import display, runner
from pc_adv.core.errors import InputError
from pc_adv.core.terminal import progress_bar, tell

if TYPE_CHECKING:
    import numpy as np

    from pc_adv.core.victims import Victim

Reader = Callable[[str], tuple["np.ndarray", dict[str, Any]]]


def classify_files(victim: "Victim", files: Sequence[str], read: Reader, as_json: bool) -> None:
    """Print each file's class. `read` gives its input and any further JSON keys.

    Unreadable files are reported after the others' answers, and make the exit status 2.
    """
    predictions, problems = [], []
    with progress_bar("Classifying", len(files)) as update:
        for file in files:
            try:
                example, details = read(file)
            except InputError as error:
                problems.append(str(error))
            else:
                (probabilities,) = victim.probabilities(example[None])
                label = int(probabilities.argmax())
                name = victim.class_names[label] if victim.class_names else str(label)
                answer = {"file": file, "label": label, "name": name, "probability": float(probabilities[label])}
                predictions.append(answer | details)
            update(advance=1)

    if predictions and as_json:
        display.print_json({"predictions": predictions})
    elif predictions:
        rows = ([row["file"], row["name"], row["label"], f"{row['probability']:.1%}"] for row in predictions)
        display.print_table(["File", "Class", "Label", "Probability"], rows)
        if victim.outputs == "lengths":
            display.print_line(display.LENGTHS_NOTE)
    for problem in problems:
        tell(f"Error: {problem}")
    if problems:
        raise typer.Exit(runner.BAD_INPUT)
