"""Arguments and flags that mean the same in every command."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pc_adv.core.errors import InputError
from pc_adv.core.files import read_names, refuse_to_replace

if TYPE_CHECKING:
    from pc_adv.core.victims import Victim

_FOREIGN = "For someone else's model: "

MODEL_HELP = (
    "A shipped name, a run folder, a .keras file, a SavedModel or its base, a TF Serving URL or module:function."
)


def _check_fraction(value: float | None) -> float | None:
    if value is not None and not 0 <= value <= 1:
        raise InputError(f"--min-robust is a fraction from 0 to 1, such as 0.4 for 40%, not {value:g}.")
    return value


def attacks_help(own: str) -> str:
    """The choices of `--attack`, ending in a domain's `own`."""
    return (
        "With gradients: pgd, fgsm, bim, mim, apgd, apgd-t, annealed, smooth, straight-through. "
        f"With scores only: spsa, nes, evolution, simba, {own}. Or none, for clean accuracy alone."
    )


Model = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)]
KerasModel = Annotated[str, typer.Argument(metavar="MODEL", help="A shipped name, a run folder or a .keras file.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else on standard output.")]
Seed = Annotated[int, typer.Option(min=0, help="Seed for every random draw.")]
Limit = Annotated[int | None, typer.Option(min=1, help="Test on a seeded sample of this size, across all classes.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what an earlier command left in --out.")]
Imports = Annotated[
    list[str] | None, typer.Option("--import", metavar="MODULE", help=_FOREIGN + "a module that defines its layers.")
]
Outputs = Annotated[
    str | None, typer.Option(help=_FOREIGN + "logits, probabilities, sigmoids or lengths. By default it is found out.")
]
Bounds = Annotated[
    tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help=_FOREIGN + "the range of legal input values.")
]
Classes = Annotated[Path | None, typer.Option(metavar="FILE", help=_FOREIGN + "its class names, one a line.")]

_FROM_ATTACK = " By default the attack's own."
Steps = Annotated[int | None, typer.Option(min=1, help="Gradient steps." + _FROM_ATTACK + " PGD takes 200.")]
StepSize = Annotated[
    float | None, typer.Option(help="As a share of epsilon." + _FROM_ATTACK + " PGD's is 1/10, or 1/steps below 10.")
]
Loss = Annotated[str | None, typer.Option(help="cross-entropy, scaled-cross-entropy, margin or dlr." + _FROM_ATTACK)]
Restarts = Annotated[int | None, typer.Option(min=1, help="Runs from different random starts.")]
Targets = Annotated[int | None, typer.Option(min=0, help="Aim a run at each of this many likeliest wrong classes.")]
Draws = Annotated[int | None, typer.Option(min=1, help="Passes to average a gradient over. 8 for a random model.")]
Queries = Annotated[int | None, typer.Option(min=1, help="A score-based attack's budget an example." + _FROM_ATTACK)]
Shard = Annotated[
    str | None, typer.Option(metavar="I/N", help="Do only this share of the work, and leave it in --out for merge.")
]
Oblivious = Annotated[
    bool, typer.Option("--oblivious", help="Attack a defended model as if it had no defence. It flatters the defence.")
]
AttackLimit = Annotated[int | None, typer.Option(min=1, help="Attack only a seeded sample of the test examples.")]
Quick = Annotated[bool, typer.Option("--quick", help="Fewer and shorter attacks.")]
MinRobust = Annotated[
    float | None,
    typer.Option(
        metavar="FRACTION",
        callback=_check_fraction,
        help="End with status 1 unless the 95% interval lies at or above this, and no warning weakens the result.",
    ),
]
AllowWeak = Annotated[bool, typer.Option("--allow-weak", help="Let --min-robust pass in spite of such warnings.")]
AuditFolder = Annotated[
    Path | None, typer.Option("--out", metavar="DIR", help="For the report and its data. By default one under runs.")
]
ShardFolders = Annotated[list[Path], typer.Argument(metavar="DIR...", help="The --out of the sharded commands.")]
MergedFolder = Annotated[Path | None, typer.Option("--out", metavar="DIR", help="By default the first DIR.")]
Precision = Annotated[
    str, typer.Option(help="float32, or bfloat16 for a quicker search. Success is always judged in float32.")
]
BatchSize = Annotated[int, typer.Option(min=1, help="Examples at a time.")]
ResultFolder = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="Store results, adversarial inputs and a picture, and resume from it."),
]
KerasFile = Annotated[Path, typer.Option("--out", metavar="FILE", help="The .keras file to write.")]
Base = Annotated[
    Path, typer.Option("--out", metavar="BASE", help="The folder of versions. The next free one is written.")
]

FROM_RECIPE = " By default the recipe's."
Epochs = Annotated[int | None, typer.Option(min=1, help="Passes over the data." + FROM_RECIPE)]
TrainingNorm = Annotated[str | None, typer.Option(help="inf or 2." + FROM_RECIPE)]
TrainingSteps = Annotated[int | None, typer.Option(min=1, help="The training attack's steps." + FROM_RECIPE)]
TrainingStepSize = Annotated[float | None, typer.Option(help="Their length, as a share of epsilon." + FROM_RECIPE)]
TrainingBatchSize = Annotated[int | None, typer.Option(min=2, help="Examples a step." + FROM_RECIPE)]
LearningRate = Annotated[float | None, typer.Option(help="Its highest value." + FROM_RECIPE)]
TrainingPrecision = Annotated[str | None, typer.Option(help="The attack's: float32 or bfloat16." + FROM_RECIPE)]
Start = Annotated[
    str | None,
    typer.Option(
        "--from", metavar="MODEL", help="Fine-tune this Keras model, with a new head if the data has other classes."
    ),
]
TrainingSeed = Annotated[int | None, typer.Option(min=0, help="Seed for every random draw." + FROM_RECIPE)]
RunFolder = Annotated[
    Path | None, typer.Option("--out", metavar="RUN", help="The run's folder. By default a new one under runs.")
]


def given(**flags: Any) -> dict[str, Any]:
    """The flags that the user set."""
    return {name: value for name, value in flags.items() if value is not None}


def check_start(start: str | None, for_new_model: dict[str, Any], for_start: dict[str, Any]) -> None:
    """Refuse flags that shape a new model beside `--from`, and flags that describe its model without it."""
    if stray := next(iter(given(**for_new_model if start else for_start)), None):
        reason = "shapes a new model, and --from has its own" if start else "describes the model of --from"
        raise InputError(f"--{stray.replace('_', '-')} {reason}. Leave it out.")


def check_keras_file(out: Path, overwrite: bool) -> None:
    """Refuse, before any work, an `--out` that a model cannot or must not be saved as."""
    if out.suffix != ".keras" or out.is_dir():
        raise InputError(f"--out must name a file that ends in .keras, not {out}.")
    refuse_to_replace([out], overwrite)


def open_victim(
    model: str,
    imports: list[str] | None,
    outputs: str | None,
    classes: Path | None,
    bounds: tuple[float, float] | None = None,
) -> "Victim":
    """The victim that MODEL and the flags describing it mean."""
    from pc_adv.core.loading import load_victim
    from pc_adv.core.plugins import import_module

    for module in imports or ():
        import_module(module)
    class_names = read_names(classes) if classes else None
    return load_victim(model, outputs=outputs and outputs.lower(), bounds=bounds, class_names=class_names)
