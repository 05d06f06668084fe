"""`pc-adv evaluate`, `pc-adv audit` and `pc-adv merge`."""

from typing import Annotated

import typer

from pc_adv.cli.options import Points, Rescale, TestData, TestUp, Variant, load_for_model
from pc_adv.core.commands import options, runner
from pc_adv.core.errors import InputError

Norm = Annotated[str, typer.Option(help="inf, or 2 for the length of the whole cloud's change.")]
Rotate = Annotated[bool, typer.Option("--rotate", help="First turn each cloud about the vertical, at random.")]
Epsilon = Annotated[
    float | None,
    typer.Option(min=0, help="The radius, in the data's units. By default 0.05 of the typical cloud's radius."),
]


def evaluate(
    model: options.Model,
    data: TestData,
    attack: Annotated[
        str, typer.Option(help=options.attacks_help("patches. With --norm 2: cw. Other threats: drop, add"))
    ] = "pgd",
    norm: Norm = "inf",
    epsilon: Epsilon = None,
    steps: options.Steps = None,
    step_size: options.StepSize = None,
    loss: options.Loss = None,
    restarts: options.Restarts = None,
    targets: options.Targets = None,
    draws: options.Draws = None,
    queries: options.Queries = None,
    oblivious: options.Oblivious = False,
    count: Annotated[int | None, typer.Option(min=1, help="Points to drop or add. By default a twentieth.")] = None,
    limit: options.Limit = None,
    points: Points = None,
    rotate: Rotate = False,
    up: TestUp = None,
    rescale: Rescale = None,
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
    from pc_adv.fitting import coordinate_ball, radius_for, rotated

    settings = {"steps": steps, "step_size": step_size, "loss": loss, "restarts": restarts, "targets": targets}
    chosen = evaluations.choose_attack(CLOUDS, attack, **settings, draws=draws, queries=queries)
    if count and attack.lower() not in ("drop", "add"):
        raise InputError("--count is for --attack drop and --attack add.")
    victim = options.open_victim(model, imports, outputs, classes, bounds).searching_in(precision.lower())
    victim = victim.oblivious() if oblivious else victim
    victim, examples = load_for_model(model, victim, data, points, up, variant, rescale)
    epsilon = radius_for(examples, epsilon)
    examples = (rotated(examples, seed) if rotate else examples).sample(limit, seed)
    ball, count = coordinate_ball(norm.lower(), epsilon, examples.shape[1]), count or usual_count(examples.shape[0])
    threats: dict[str, Threat] = {"drop": DroppedPoints(count), "add": AddedPoints(count, epsilon)}
    threat = threats.get(attack.lower(), ball) if chosen else None
    result = api.evaluate(
        victim,
        examples,
        chosen,
        threat,
        seed=seed,
        batch_size=batch_size,
        out=out,
        overwrite=overwrite,
        shard=shard,
        fallbacks=CLOUDS.fallbacks,
    )
    evaluations.report_evaluation(CLOUDS, model, result, examples.inputs, examples.class_names, out, shard, as_json)


def audit(
    context: typer.Context,
    model: options.Model,
    data: TestData,
    norm: Norm = "inf",
    epsilon: Epsilon = None,
    limit: options.Limit = None,
    quick: options.Quick = False,
    oblivious: options.Oblivious = False,
    min_robust: options.MinRobust = None,
    allow_weak: options.AllowWeak = False,
    points: Points = None,
    rotate: Rotate = False,
    up: TestUp = None,
    rescale: Rescale = None,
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
    from pc_adv.fitting import coordinate_ball, radius_for, rotated

    out = evaluations.audit_folder(model, out, shard, min_robust)
    victim = options.open_victim(model, imports, outputs, classes, bounds).searching_in(precision.lower())
    victim = victim.oblivious() if oblivious else victim
    victim, examples = load_for_model(model, victim, data, points, up, variant, rescale)
    epsilon = radius_for(examples, epsilon)
    examples = (rotated(examples, seed) if rotate else examples).sample(limit, seed)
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
        min_robust=min_robust,
        allow_weak=allow_weak,
    )
    evaluations.report_audit(CLOUDS, found, out, shard, as_json)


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
