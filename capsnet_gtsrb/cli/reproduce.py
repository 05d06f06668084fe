"""`capsnet-gtsrb reproduce`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from capsnet_gtsrb.cli.options import DATA_HELP, PAPER_MODELS, Models, PerChannel, Window
from pc_adv.commands import display, options, runner
from pc_adv.results.formats import write_json
from pc_adv.results.out_folders import experiment_folder
from pc_adv.results.records import RECORDS_FILE
from pc_adv.support.errors import require_choice

_NAMES = "capsattack, or black-box to compare it with Square and SimBA."
_BUDGETS = "smoke (2 images, 1 iteration), cpu (86 images; 20 for black-box), or paper (86, longer)."
_ROWS = {
    "success": ("Success", ".0%"),
    "success_within_d_max": ("Success within D_MAX", ".0%"),
    "median_distance": ("Median D at success", ".0f"),
    "median_queries": ("Median queries at success", ",.0f"),
    "median_distance_per_iteration": ("Median D per iteration", ".1f"),
}


def reproduce(
    *,
    name: Annotated[str, typer.Argument(metavar="NAME", help=_NAMES)],
    data: Annotated[str, typer.Option(help=DATA_HELP)] = "gtsrb",
    budget: Annotated[str, typer.Option(help=_BUDGETS)] = "cpu",
    limit: Annotated[int | None, typer.Option(min=1, help="Images to attack. By default the budget's.")] = None,
    target: Annotated[str, typer.Option(help="second or fifth most probable class.")] = "second",
    per_channel: PerChannel = False,
    window: Window = None,
    seed: options.Seed = 0,
    models: Models = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="By default runs/NAME-BUDGET.")] = None,
    overwrite: options.Overwrite = False,
    described: options.ModelFlags,
    as_json: options.Json = False,
) -> None:
    """Run CapsAttack on the same test images for several models. By default, all three shipped ones.

    If it is stopped, the same command resumes it.
    """
    name, budget, target = name.lower(), budget.lower(), target.lower()
    require_choice("NAME", name, ("capsattack", "black-box"))
    require_choice("--target", target, ("second", "fifth"))
    runner.start_backend()
    from capsnet_gtsrb.experiments import black_box, capsattack
    from capsnet_gtsrb.experiments.samples import Trial
    from capsnet_gtsrb.figures.studies import draw_attack_study
    from pc_adv.backend.environment import announce_device

    require_choice("--budget", budget, capsattack.BUDGETS)
    usual_limit, attack = (black_box.BUDGETS if name == "black-box" else capsattack.BUDGETS)[budget]
    attack, out = replace(attack, per_channel=per_channel, window=window), out or Path("runs", f"{name}-{budget}")
    stored, picture = out / "summary.json", out / "capsattack.png"
    files = experiment_folder(out, stored.name, "{}.png")
    files.check(out / RECORDS_FILE, stored, *([picture] if name == "capsattack" else []))
    victims = described.open_each(models or PAPER_MODELS)
    trial = Trial(victims, capsattack.right_for_all(victims, data, limit or usual_limit, seed), out, overwrite)
    announce_device()
    with files.writing():
        if name == "black-box":
            write_json(stored, summary := black_box.compare_attacks(trial, attack, target, seed))
        else:
            attacks = capsattack.attack_all(trial, attack, target)
            summaries = {model: capsattack.summarise(own, attack.d_max) for model, own in attacks.items()}
            write_json(stored, summary := {"models": summaries, "comparisons": capsattack.compare(attacks)})
            draw_attack_study(picture, attacks, attack.d_max)
    if as_json:
        display.print_json(summary if name == "black-box" else summary | {"picture": str(picture)})
    elif name == "black-box":
        _print_comparison(summary)
    else:
        _print_study(summary)
        counts = f"Images: {len(next(iter(attacks.values())))}. Iteration limit: {attack.max_iterations}."
        display.print_line(f"{counts} Intervals: 95%. Saved {picture}.")


def _print_comparison(summary: dict[str, Any]) -> None:
    styles = {"median_queries": ",.0f", "median_distance": ".0f", "median_l2": ".2f", "median_linf": ".3f"}
    rows = [
        [model, title, _cell(".0%", own["success"], own["success_interval"])]
        + ["" if own[key] is None else format(own[key], style) for key, style in styles.items()]
        for model, attacks in summary["models"].items()
        for title, own in attacks.items()
    ]
    display.print_table(["Model", "Attack", "Success", "Queries", "D", "L2", "L-infinity"], rows)
    display.print_line(f"Medians over the successes, with at most {summary['queries']:,} queries an image.")


def _print_study(summary: dict[str, Any]) -> None:
    models = summary["models"]
    rows = [[title, *(_cell(style, **own[key]) for own in models.values())] for key, (title, style) in _ROWS.items()]
    for channel in next(iter(models.values()))["survival"]:
        cells = (_cell(".0%", **own["survival"][channel]) for own in models.values())
        rows.append([f"Successes that survive {channel}", *cells])
    display.print_table(["", *models], rows)
    for model, own in models.items():
        for channel, row in own["widening"].items():
            counts = "{before} of {examples} at their first success, and {after} with a wider gap (p = {p_value:.2g})"
            display.print_line(f"On {model}, these survive {channel}: {counts.format(**row)}.")
    for pair in summary["comparisons"]:
        (first, second), (ahead, behind) = pair["models"], pair["fooled_at_smaller_d"]
        counts = f"{first} on {ahead} images, {second} on {behind}"
        display.print_line(f"Fooled at the smaller D: {counts} (sign test, p = {pair['p_value']:.2g}).")


def _cell(style: str, value: float | None, interval: list[float | None]) -> str:
    low, high = ("?" if end is None else format(end, style) for end in interval)
    return "not reached" if value is None else f"{value:{style}} ({low} to {high})"
