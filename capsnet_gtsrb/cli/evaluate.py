"""`capsnet-gtsrb evaluate`, `capsnet-gtsrb audit` and `capsnet-gtsrb merge`."""

from typing import TYPE_CHECKING, Annotated

import typer

from capsnet_gtsrb.cli.options import DATA_HELP, Radius, parse_radius
from pc_adv.core.commands import options, runner

if TYPE_CHECKING:
    from pc_adv.core.examples import Examples
    from pc_adv.core.threats import NormBall
    from pc_adv.core.victims import Victim

Data = Annotated[str, typer.Option(help=DATA_HELP + " Its test split is used, or all of it if it has none.")]
Norm = Annotated[str, typer.Option(help="inf or 2.")]
Epsilon = Annotated[
    str | None,
    typer.Option(
        metavar="NUMBER",
        help="The radius: N/255 is N grey levels, and a number is in the data's units. 8/255 by default.",
    ),
]
DataRange = Annotated[
    tuple[float, float] | None,
    typer.Option(
        metavar="LOW HIGH", help="The values of black and white in an array file. By default they are found out."
    ),
]
Bgr = Annotated[
    bool | None,
    typer.Option(
        "--bgr/--rgb", show_default=False, help="The order of colours for the model. By default the one that suits it."
    ),
]


def evaluate(
    model: options.Model,
    data: Data,
    attack: Annotated[str, typer.Option(help=options.attacks_help("square. For capsules: vote"))] = "pgd",
    norm: Norm = "inf",
    epsilon: Epsilon = None,
    steps: options.Steps = None,
    step_size: options.StepSize = None,
    loss: options.Loss = None,
    restarts: options.Restarts = None,
    targets: options.Targets = None,
    draws: options.Draws = None,
    queries: options.Queries = None,
    limit: options.Limit = None,
    batch_size: options.BatchSize = 64,
    precision: options.Precision = "float32",
    seed: options.Seed = 0,
    out: options.ResultFolder = None,
    overwrite: options.Overwrite = False,
    shard: options.Shard = None,
    imports: options.Imports = None,
    outputs: options.Outputs = None,
    bounds: options.Bounds = None,
    data_range: DataRange = None,
    bgr: Bgr = None,
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Measure clean accuracy, and accuracy under one attack."""
    radius = parse_radius(epsilon)
    runner.start_backend()
    import capsnet_gtsrb._api  # noqa: F401
    from capsnet_gtsrb.domain import SIGNS
    from pc_adv.core import evaluation
    from pc_adv.core.commands import evaluations

    settings = {"steps": steps, "step_size": step_size, "loss": loss, "restarts": restarts, "targets": targets}
    chosen = evaluations.choose_attack(SIGNS, attack, **settings, draws=draws, queries=queries)
    victim = options.open_victim(model, imports, outputs, classes, bounds).searching_in(precision.lower())
    victim, examples = _load(model, victim, data, bounds, data_range, bgr)
    threat = _ball(victim, examples, norm, radius) if chosen else None
    examples = examples.sample(limit, seed)
    result = evaluation.evaluate(
        victim,
        examples,
        chosen,
        threat,
        seed=seed,
        batch_size=batch_size,
        out=out,
        overwrite=overwrite,
        shard=shard,
        fallbacks=SIGNS.fallbacks,
    )
    evaluations.report_evaluation(SIGNS, model, result, examples.inputs, examples.class_names, out, shard, as_json)


def audit(
    context: typer.Context,
    model: options.Model,
    data: Data,
    norm: Norm = "inf",
    epsilon: Epsilon = None,
    limit: options.Limit = None,
    quick: options.Quick = False,
    min_robust: options.MinRobust = None,
    allow_weak: options.AllowWeak = False,
    batch_size: options.BatchSize = 64,
    precision: options.Precision = "float32",
    seed: options.Seed = 0,
    out: options.AuditFolder = None,
    overwrite: options.Overwrite = False,
    shard: options.Shard = None,
    imports: options.Imports = None,
    outputs: options.Outputs = None,
    bounds: options.Bounds = None,
    data_range: DataRange = None,
    bgr: Bgr = None,
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Find the worst case over many attacks, check whether to believe it, and write a report.

    If it is stopped, the same command resumes it.
    """
    radius = parse_radius(epsilon)
    runner.start_backend()
    import capsnet_gtsrb._api  # noqa: F401
    from capsnet_gtsrb.domain import SIGNS
    from pc_adv.core.auditing.run import run_audit
    from pc_adv.core.commands import evaluations

    out = evaluations.audit_folder(model, out, shard, min_robust)
    victim = options.open_victim(model, imports, outputs, classes, bounds).searching_in(precision.lower())
    victim, examples = _load(model, victim, data, bounds, data_range, bgr)
    threat = _ball(victim, examples, norm, radius)
    found = run_audit(
        SIGNS,
        victim,
        examples.sample(limit, seed),
        threat,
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
    evaluations.report_audit(SIGNS, found, out, shard, as_json)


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
    from capsnet_gtsrb.domain import SIGNS
    from pc_adv.core.commands import evaluations

    evaluations.merge(SIGNS, folders, out, overwrite, min_robust, allow_weak, as_json)


def _load(
    model: str,
    victim: "Victim",
    data: str,
    bounds: tuple[float, float] | None,
    data_range: tuple[float, float] | None,
    bgr: bool | None,
) -> tuple["Victim", "Examples"]:
    """The data as the model takes it. It is refused if no reading is clearly right, unless the user has chosen one."""
    from capsnet_gtsrb.fitting import load_for
    from pc_adv.core.commands.evaluations import without_training_data
    from pc_adv.core.environment import announce_device

    insist = bounds is None and data_range is None and bgr is None
    victim, examples = load_for(victim, data, data_range=data_range, bgr=bgr, insist=insist)
    examples = without_training_data(model, examples)
    announce_device()
    return victim, examples


def _ball(victim: "Victim", examples: "Examples", norm: str, radius: Radius | None) -> "NormBall":
    from capsnet_gtsrb.training.recipes import usual_ball

    epsilon = radius.in_units_of(examples.reading["bounds"], examples.reading["data_range"]) if radius else None
    return usual_ball(victim, norm.lower(), epsilon)
