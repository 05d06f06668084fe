"""`capsnet-gtsrb evaluate`, `capsnet-gtsrb audit` and `capsnet-gtsrb merge`."""

from typing import TYPE_CHECKING, Annotated

import typer

from capsnet_gtsrb.cli.options import DATA_HELP, parse_amount
from pc_adv.core.commands import options, runner

if TYPE_CHECKING:
    from pc_adv.core.examples import Examples
    from pc_adv.core.victims import Victim

Data = Annotated[str, typer.Option(help=DATA_HELP + " Its test split is used, or all of it if it has none.")]
Norm = Annotated[str, typer.Option(help="inf or 2.")]
Epsilon = Annotated[
    str | None, typer.Option(metavar="NUMBER", help="The radius, in the model's units. By default 8/255 of its range.")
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
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Measure clean accuracy, and accuracy under one attack."""
    radius = parse_amount("--epsilon", epsilon)
    runner.start_backend()
    import capsnet_gtsrb._api  # noqa: F401
    from capsnet_gtsrb.domain import SIGNS
    from capsnet_gtsrb.training.recipes import usual_ball
    from capsnet_gtsrb.viewing import bounded
    from pc_adv.core import evaluation
    from pc_adv.core.commands import evaluations

    settings = {"steps": steps, "step_size": step_size, "loss": loss, "restarts": restarts, "targets": targets}
    chosen = evaluations.choose_attack(SIGNS, attack, **settings, draws=draws, queries=queries)
    victim = bounded(options.open_victim(model, imports, outputs, classes, bounds)).searching_in(precision.lower())
    threat = usual_ball(victim, norm.lower(), radius) if chosen else None
    examples = _load(model, victim, data).sample(limit, seed)
    result = evaluation.evaluate(
        victim, examples, chosen, threat, seed=seed, batch_size=batch_size, out=out, overwrite=overwrite, shard=shard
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
    classes: options.Classes = None,
    as_json: options.Json = False,
) -> None:
    """Find the worst case over many attacks, check whether to believe it, and write a report.

    If it is stopped, the same command resumes it.
    """
    radius = parse_amount("--epsilon", epsilon)
    runner.start_backend()
    import capsnet_gtsrb._api  # noqa: F401
    from capsnet_gtsrb.domain import SIGNS
    from capsnet_gtsrb.training.recipes import usual_ball
    from capsnet_gtsrb.viewing import bounded
    from pc_adv.core.auditing.run import run_audit
    from pc_adv.core.commands import evaluations

    out = evaluations.audit_folder(model, out, shard, min_robust)
    victim = bounded(options.open_victim(model, imports, outputs, classes, bounds)).searching_in(precision.lower())
    threat = usual_ball(victim, norm.lower(), radius)
    found = run_audit(
        SIGNS,
        victim,
        _load(model, victim, data).sample(limit, seed),
        threat,
        quick=quick,
        seed=seed,
        batch_size=batch_size,
        out=out,
        overwrite=overwrite,
        shard=shard,
        command=context.obj,
    )
    evaluations.report_audit(SIGNS, found, out, shard, min_robust, allow_weak, as_json)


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


def _load(model: str, victim: "Victim", data: str) -> "Examples":
    """The data with the model's image size, range and labels."""
    from capsnet_gtsrb.data.datasets import load_data
    from capsnet_gtsrb.viewing import image_shape
    from pc_adv.core.commands.evaluations import warn_of_training_data

    examples = load_data(data, shape=image_shape(victim), bounds=victim.bounds).relabelled(victim.class_names)
    warn_of_training_data(model, examples)
    return examples
