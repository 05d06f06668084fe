"""`pc-adv evaluate`, `pc-adv audit` and `pc-adv merge`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pc_adv.cli.options import DATA_HELP, FolderUp, Variant
from pc_adv.core.commands import options, runner
from pc_adv.core.errors import InputError
from pc_adv.core.terminal import tell

if TYPE_CHECKING:
    from pc_adv.core.examples import Examples
    from pc_adv.core.victims import Victim

Data = Annotated[str, typer.Option(help=DATA_HELP + " Its test split is used, or all of it if it has none.")]
Norm = Annotated[str, typer.Option(help="inf, or 2 for the length of the whole cloud's change.")]
Epsilon = Annotated[float, typer.Option(min=0, help="The radius, in the data's own units.")]
Points = Annotated[
    int | None, typer.Option(min=2, help="Points a cloud. By default the model's own; all, for a lone file.")
]


def evaluate(
    model: options.Model,
    data: Data,
    attack: Annotated[str, typer.Option(help=options.attacks_help("patches. Other threats: drop, add"))] = "pgd",
    norm: Norm = "inf",
    epsilon: Epsilon = 0.05,
    steps: options.Steps = None,
    step_size: options.StepSize = None,
    loss: options.Loss = None,
    restarts: options.Restarts = None,
    targets: options.Targets = None,
    draws: options.Draws = None,
    queries: options.Queries = None,
    count: Annotated[int | None, typer.Option(min=1, help="Points to drop or add. By default a twentieth.")] = None,
    limit: options.Limit = None,
    points: Points = None,
    up: FolderUp = None,
    variant: Variant = None,
    batch_size: options.BatchSize = 32,
    precision: options.Precision = "float32",
    seed: options.Seed = 0,
    out: options.ResultFolder = None,
    overwrite: options.Overwrite = False,
    shard: options.Shard = None,
    imports: options.Imports = None,
    outputs: options.Outputs = None,
    bounds: options.Bounds = None,
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Measure clean accuracy, and accuracy under one attack."""
    runner.start_backend()
    import pc_adv._api as api
    from pc_adv.attacks import AddedPoints, DroppedPoints
    from pc_adv.core.commands import evaluations
    from pc_adv.core.threats import Threat
    from pc_adv.domain import CLOUDS, usual_count
    from pc_adv.fitting import coordinate_ball

    settings = {"steps": steps, "step_size": step_size, "loss": loss, "restarts": restarts, "targets": targets}
    chosen = evaluations.choose_attack(CLOUDS, attack, **settings, draws=draws, queries=queries)
    if count and attack.lower() not in ("drop", "add"):
        raise InputError("--count is for --attack drop and --attack add.")
    victim = options.open_victim(model, imports, outputs, classes, bounds).searching_in(precision.lower())
    examples = _load(model, victim, data, points, up, variant).sample(limit, seed)
    ball, count = coordinate_ball(norm.lower(), epsilon, examples.shape[1]), count or usual_count(examples.shape[0])
    threats: dict[str, Threat] = {"drop": DroppedPoints(count), "add": AddedPoints(count, epsilon)}
    threat = threats.get(attack.lower(), ball) if chosen else None
    result = api.evaluate(
        victim, examples, chosen, threat, seed=seed, batch_size=batch_size, out=out, overwrite=overwrite, shard=shard
    )
    evaluations.report_evaluation(CLOUDS, model, result, examples.inputs, examples.class_names, out, shard, as_json)


def audit(
    context: typer.Context,
    model: options.Model,
    data: Data,
    norm: Norm = "inf",
    epsilon: Epsilon = 0.05,
    limit: options.Limit = None,
    quick: options.Quick = False,
    min_robust: options.MinRobust = None,
    allow_weak: options.AllowWeak = False,
    points: Points = None,
    up: FolderUp = None,
    variant: Variant = None,
    batch_size: options.BatchSize = 32,
    precision: options.Precision = "float32",
    seed: options.Seed = 0,
    out: options.AuditFolder = None,
    overwrite: options.Overwrite = False,
    shard: options.Shard = None,
    imports: options.Imports = None,
    outputs: options.Outputs = None,
    bounds: options.Bounds = None,
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Find the worst case over many attacks, check whether to believe it, and write a report.

    If it is stopped, the same command resumes it.
    """
    runner.start_backend()
    import pc_adv._api  # noqa: F401
    from pc_adv.core.auditing.run import run_audit
    from pc_adv.core.commands import evaluations
    from pc_adv.domain import CLOUDS
    from pc_adv.fitting import coordinate_ball

    out = evaluations.audit_folder(model, out, shard, min_robust)
    victim = options.open_victim(model, imports, outputs, classes, bounds).searching_in(precision.lower())
    examples = _load(model, victim, data, points, up, variant).sample(limit, seed)
    found = run_audit(
        CLOUDS,
        victim,
        examples,
        coordinate_ball(norm.lower(), epsilon, examples.shape[1]),
        quick=quick,
        seed=seed,
        batch_size=batch_size,
        out=out,
        overwrite=overwrite,
        shard=shard,
        command=context.obj,
    )
    evaluations.report_audit(CLOUDS, found, out, shard, min_robust, allow_weak, as_json)


def merge(
    folders: options.ShardFolders,
    out: options.MergedFolder = None,
    overwrite: options.Overwrite = False,
    min_robust: options.MinRobust = None,
    allow_weak: options.AllowWeak = False,
    as_json: options.Json = False,
) -> None:
    """Join the shards of an evaluation or an audit."""
    runner.start_backend()
    from pc_adv.core.commands import evaluations
    from pc_adv.domain import CLOUDS

    evaluations.merge(CLOUDS, folders, out, overwrite, min_robust, allow_weak, as_json)


def _load(
    model: str, victim: "Victim", data: str, points: int | None, up: str | None, variant: str | None
) -> "Examples":
    """The data with the model's point count, columns and labels."""
    from pc_adv.core.commands.evaluations import warn_of_training_data
    from pc_adv.data.datasets import load_data
    from pc_adv.fitting import cloud_shape

    fixed_points, columns = cloud_shape(victim)
    own_points = None if Path(data).is_file() else victim.points
    examples = load_data(data, points=points or fixed_points or own_points, up=up and up.lower(), variant=variant)
    if points and examples.shape[0] < points:
        tell(f"{data} has only {examples.shape[0]:,} points a cloud, so that many are used.")
    # A function does not say what it takes, so it is given every column that the user stored.
    examples = examples.cropped(slice(None), slice(columns if victim.input_shape else None))
    examples = examples.relabelled(victim.class_names)
    warn_of_training_data(model, examples)
    return examples
