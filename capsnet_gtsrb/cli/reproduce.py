"""`capsnet-gtsrb reproduce`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from capsnet_gtsrb.cli.options import DATA_HELP, PAPER_MODELS, Models, PerChannel, Window, open_victims
from pc_adv.commands import display, options, runner
from pc_adv.results.formats import write_json
from pc_adv.results.out_folders import experiment_folder
from pc_adv.results.records import RECORDS_FILE
from pc_adv.support.errors import require_choice

_OVERSAMPLING = 3  # Enough to be left with the wanted number of images that every model gets right.
_ROWS = {
    "success": ("Success", ".0%"),
    "success_within_d_max": ("Success within D_MAX", ".0%"),
    "median_distance": ("Median D at success", ".0f"),
    "median_queries": ("Median queries at success", ",.0f"),
    "median_distance_per_iteration": ("Median D per iteration", ".1f"),
}


def reproduce(
    *,
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="capsattack, or black-box to compare it with Square and SimBA.")
    ],
    data: Annotated[str, typer.Option(help=DATA_HELP)] = "gtsrb",
    budget: Annotated[
        str,
        typer.Option(help="smoke (2 images, 1 iteration), cpu (86 images; 20 for black-box), or paper (86, longer)."),
    ] = "cpu",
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
    from capsnet_gtsrb.experiments import black_box
    from capsnet_gtsrb.experiments import capsattack as study
    from capsnet_gtsrb.experiments.samples import load_for_each
    from capsnet_gtsrb.figures.studies import draw_attack_study
    from pc_adv.backend.environment import announce_device

    require_choice("--budget", budget, study.BUDGETS)
    usual_limit, attack = study.BUDGETS[budget]
    if name == "black-box":
        usual_limit, iterations = black_box.BUDGETS[budget]
        attack = replace(attack, until_d_max=False, max_iterations=iterations)
    attack = replace(attack, per_channel=per_channel, window=window)
    count, out = limit or usual_limit, out or Path("runs", f"{name}-{budget}")
    stored, picture = out / "summary.json", out / "capsattack.png"
    files = experiment_folder(out, stored.name, "{}.png")
    files.check(out / RECORDS_FILE, stored, *([picture] if name == "capsattack" else []))
    victims = open_victims(models or PAPER_MODELS, described)
    samples = study.right_for_all(victims, load_for_each(victims, data, _OVERSAMPLING * count, seed), count, seed)
    announce_device()
    if name == "black-box":
        with files.writing():
            compared = black_box.compare_attacks(victims, samples, attack, target, seed, out, overwrite)
            comparison = {"models": compared, "queries": black_box.query_budget(attack)}
            write_json(stored, comparison)
        _print_comparison(comparison, as_json)
        return

    with files.writing():
        attacks = study.attack_all(victims, samples, attack, target, out, overwrite)
        summaries = {model: study.summarise(own, attack.d_max) for model, own in attacks.items()}
        comparisons = study.compare(attacks)
        summary = {"models": summaries, "comparisons": comparisons}
        write_json(stored, summary)
        draw_attack_study(picture, attacks, attack.d_max)
    if as_json:
        display.print_json(summary | {"picture": str(picture)})
        return
    _print_summaries(summaries)
    for pair in comparisons:
        (first, second), (ahead, behind) = pair["models"], pair["fooled_at_smaller_d"]
        counts = f"{first} on {ahead} images, {second} on {behind}"
        display.print_line(f"Fooled at the smaller D: {counts} (sign test, p = {pair['p_value']:.2g}).")
    examples = len(next(iter(attacks.values())))
    display.print_line(
        f"Images: {examples}. Iteration limit: {attack.max_iterations}. Intervals: 95%. Saved {picture}."
    )


def _print_comparison(summary: dict[str, Any], as_json: bool) -> None:
    if as_json:
        display.print_json(summary)
        return
    styles = {"median_queries": ",.0f", "median_distance": ".0f", "median_l2": ".2f", "median_linf": ".3f"}
    rows = [
        [model, title, _cell({"value": own["success"], "interval": own["success_interval"]}, ".0%")]
        + ["" if own[key] is None else format(own[key], style) for key, style in styles.items()]
        for model, attacks in summary["models"].items()
        for title, own in attacks.items()
    ]
    display.print_table(["Model", "Attack", "Success", "Queries", "D", "L2", "L-infinity"], rows)
    display.print_line(f"Medians over the successes, with at most {summary['queries']:,} queries an image.")


def _print_summaries(summaries: dict[str, dict[str, Any]]) -> None:
    rows = [[title, *(_cell(own[key], style) for own in summaries.values())] for key, (title, style) in _ROWS.items()]
    for channel in next(iter(summaries.values()))["survival"]:
        rows.append(
            [
                f"Successes that survive {channel}",
                *(_cell(own["survival"][channel], ".0%") for own in summaries.values()),
            ]
        )
    display.print_table(["", *summaries], rows)


def _cell(figure: dict[str, Any], style: str) -> str:
    value, low, high = (
        "?" if number is None else format(number, style) for number in (figure["value"], *figure["interval"])
    )
    return "not reached" if figure["value"] is None else f"{value} ({low} to {high})"
