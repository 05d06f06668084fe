"""The `train` command."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

import pc_adv
from pc_adv.commands import display, options, runner
from pc_adv.commands.options import Ball, ModelFlags, Size, ThreatFlags
from pc_adv.commands.program import Program
from pc_adv.results.checkpoints import CARD_FILE, SETTINGS_FILE
from pc_adv.support.errors import InputError

FROM_RECIPE = " By default the recipe's."


@dataclass(frozen=True, kw_only=True)
class RecipeChanges:
    objective: Annotated[
        str | None, typer.Option(help="adversarial, trades, lenient, certified, features, plain or module:Class.")
    ] = None
    epochs: Annotated[int | None, typer.Option(min=1, help="Passes over the data." + FROM_RECIPE)] = None
    steps: Annotated[int | None, typer.Option(min=1, help="The training attack's steps." + FROM_RECIPE)] = None
    step_size: Annotated[float | None, typer.Option(help="Their length, as a share of epsilon." + FROM_RECIPE)] = None
    batch_size: Annotated[int | None, typer.Option(min=2, help="Examples a step." + FROM_RECIPE)] = None
    learning_rate: Annotated[float | None, typer.Option(help="Its highest value." + FROM_RECIPE)] = None
    precision: Annotated[str | None, typer.Option(help="The attack's: float32 or bfloat16." + FROM_RECIPE)] = None
    seed: Annotated[int | None, typer.Option(min=0, help="Seed for all random numbers." + FROM_RECIPE)] = None


class Request(NamedTuple):
    """What the shared flags of `train` amount to.

    Attributes:
        recipe: A name, or a run's settings, whose content is then `stored`.
        changes: To the recipe, but for the ball's `size`.
        start: The model to fine-tune.
        run: `limit`, `out` and `overwrite`.
    """

    recipe: str
    stored: dict[str, Any]
    changes: dict[str, Any]
    size: Size | None
    start: "pc_adv.Victim | None"
    run: dict[str, Any]
    as_json: bool


@dataclass(frozen=True, kw_only=True)
class TrainingFlags(ABC):
    """A program's flags for its training data and a new model."""

    @abstractmethod
    def check(self, batch_size: int | None, has_start: bool) -> dict[str, Any]:
        """Refuse what is wrong before anything is loaded. Returns the flags that shape a new model."""

    @abstractmethod
    def recipes(self) -> Collection[str]:
        """The names of the program's recipes."""

    @abstractmethod
    def prepare(self, request: Request) -> dict[str, Any] | None:
        """The arguments of the package's `train` that the request lacks. None if it has been served otherwise."""


def train(
    *,
    program: Program,
    own: TrainingFlags,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="MODEL", help="Fine-tune this Keras model or PyTorch module."),
    ] = None,
    recipe: Annotated[
        str | None,
        typer.Option(
            help="fast (the default), paper, certified, tune (the default with --from) or a run's "
            "settings.json. For clouds also long, plain, growing, sprint, sharpen, sensor and rotated. "
            "For signs also robust."
        ),
    ] = None,
    threat_flags: ThreatFlags,
    changed: RecipeChanges,
    limit: options.Limit = None,
    out: options.RunFolder = None,
    overwrite: options.Overwrite = False,
    described: ModelFlags,
    as_json: options.Json = False,
) -> None:
    """Train a classifier, and attack it on the test set.

    If it is stopped, the same command resumes it from its last epoch.
    """
    for_start = vars(described) | {"program": None, "imports": None, "import": described.imports or None}
    for_start["weights"] = described.weights or None
    for_new_model = own.check(changed.batch_size, bool(start))
    if stray := next(iter(options.given(**for_new_model if start else for_start)), None):
        reason = "shapes a new model, and --from has its own" if start else "describes the model of --from"
        raise InputError(f"--{stray.replace('_', '-')} {reason}. Leave it out.")
    recipe = recipe or ("tune" if start else "fast")
    if out and Path(recipe).resolve() == (out / CARD_FILE).resolve():  # A run that starts there deletes the card.
        raise InputError(
            f"{recipe} is an input of this command, which would replace it. "
            f"Choose another --out, or give --recipe {out / SETTINGS_FILE}."
        )
    runner.start_backend()
    from pc_adv import backend
    from pc_adv.training.cards import summary_of
    from pc_adv.training.settings import read_settings

    scope = backend.distribution_scope() if start else nullcontext()  # Before any other operation.
    stored, threats = read_settings(recipe, own.recipes()), threat_flags.read()
    balls, others = (
        [own for own in threats if isinstance(own, Ball)],
        [own for own in threats if not isinstance(own, Ball)],
    )
    if len(balls) > 1:
        raise InputError("Training takes one norm ball, beside any other threats.")
    norm, size = balls[0] if balls else (None, None)
    if "from" in stored.get("model", {}) and not start:
        raise InputError(f"{recipe} fine-tuned a model, of which it stores only the hash. Name that model with --from.")
    with scope:
        victim = described.open(start) if start else None
    changes = options.given(**vars(changed) | {"precision": changed.precision and changed.precision.lower()})
    changes |= options.given(norm=norm)
    if threat_flags.threat:
        changes |= {"threat": None if balls else others.pop(0), "more_threats": tuple(others)}
    where = {"limit": limit, "out": out, "overwrite": overwrite}
    request = Request(recipe, stored, changes, size, victim, where, as_json)
    if arguments := own.prepare(request):
        run = program.api.train(**arguments, **request.run, tune=bool(start))
        display.print_run(run.folder, summary_of(run.card, run.result), as_json)
