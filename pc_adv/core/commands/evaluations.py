"""The `evaluate` command of either package, given its examples and a way to draw them."""

from collections.abc import Callable
from pathlib import Path

from pc_adv.core.attacks.pgd import PGD
from pc_adv.core.checkpoints import read_card
from pc_adv.core.commands import display
from pc_adv.core.errors import require_choice
from pc_adv.core.examples import Examples
from pc_adv.core.results import Result
from pc_adv.core.sources import TEST_FRACTION
from pc_adv.core.terminal import tell


def choose_attack(name: str, steps: int, step_size: float | None, loss: str) -> PGD | None:
    """The attack that the flags describe."""
    require_choice("--attack", name.lower(), ("pgd", "none"))
    return PGD(steps=steps, step_size=step_size, loss=loss.lower()) if name.lower() == "pgd" else None


def warn_of_training_data(model: str, examples: Examples) -> None:
    """Data without splits is evaluated whole, which flatters a model that was trained on most of it."""
    trained_on = (read_card(model) or {}).get("data", {})
    if trained_on.get("name") == examples.name and trained_on["examples"] < len(examples):
        share = examples.split(TEST_FRACTION)[0].describe()
        if share["sha256"] == trained_on["sha256"]:
            tell(
                f"Warning: the model was trained on {share['examples']:,} of these {len(examples):,} examples. "
                "Its card has the figures for the others."
            )


def report(model: str, result: Result, picture: Path | None, draw: Callable[[Path], None], as_json: bool) -> None:
    """Print the result. If it was stored, `draw` its attack as `picture`, in the same folder."""
    if picture and result.settings["attack"]:
        draw(picture)
    elif picture:
        picture.unlink(missing_ok=True)  # It showed the result that this one replaced.
    if as_json:
        display.print_json(result.summary())
    else:
        display.print_accuracies({model: result.summary()})
        if picture:
            display.print_line(f"Stored in {picture.parent}.")
