"""Figures of the affine study and of CapsAttack over many images."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from capsnet_gtsrb.experiments.capsattack import Attacks, cost_of_success, growth_of_d
from capsnet_gtsrb.figures import panels
from pc_adv.results.intervals import interval
from pc_adv.results.pictures import FOOLED, HELD, class_caption, save_figure

_AMOUNTS = {"rotation": "Rotation, degrees anticlockwise", "shift": "Shift, pixels right and down", "zoom": "Zoom"}


def draw_views(path: Path, views: dict[str, np.ndarray], answers: dict[str, list[dict[str, Any]]]) -> None:
    """The paper's Figure 4: each transform of one image, above each model's answer."""
    figure = Figure(figsize=(2.7 * len(views) + 1, 3.1 + 0.6 * len(answers)), layout="constrained")
    grid = figure.subplots(1 + len(answers), len(views), height_ratios=[4.5] + [1] * len(answers), squeeze=False)
    for axes, (title, image) in zip(grid[0], views.items(), strict=True):
        panels.show_image(axes, image, title.capitalize())
    for row, (model, own) in zip(grid[1:], answers.items(), strict=True):
        row[0].set_ylabel(panels.plain(model[-36:], 18), rotation=0, ha="right", va="center")
        for axes, answer in zip(row, own, strict=True):
            held = answer["label"] == own[0]["label"]
            name = class_caption(answer["label"], answer["name"])
            caption = f"{panels.plain(name, 32, 1)}\n{answer['probability']:.1%}{'' if held else ', changed'}"
            axes.text(0.5, 0.5, caption, color=HELD if held else FOOLED, ha="center", va="center", fontsize=9)
            axes.set(xticks=[], yticks=[], frame_on=False)
    save_figure(figure, path)


def draw_accuracy_curves(path: Path, rows: list[dict[str, Any]]) -> None:
    """Accuracy against the amount of each transform."""
    figure = Figure(figsize=(12, 4), layout="constrained")
    figure.suptitle(f"Accuracy on {rows[0]['examples']:,} test images, with 95% intervals")
    grid = figure.subplots(1, len(_AMOUNTS), sharey=True)
    models = list(dict.fromkeys(row["model"] for row in rows))
    for axes, (kind, title) in zip(grid, _AMOUNTS.items(), strict=True):
        for number, model in enumerate(models):
            own = [row for row in rows if (row["model"], row["transform"]) == (model, kind)]
            amounts, colour = [row["amount"] for row in own], panels.model_colour(number)
            axes.plot(amounts, [row["accuracy"] for row in own], color=colour, marker=".")
            axes.fill_between(amounts, *np.transpose([row["interval"] for row in own]), color=colour, alpha=0.2, lw=0)
        axes.set(xlabel=title, xticks=amounts, ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    panels.model_legend(grid[0], models)
    save_figure(figure, path)


def draw_attack_study(path: Path, attacks: dict[str, Attacks], d_max: float) -> None:
    """Success against D and against queries, and how fast D grows."""
    figure = Figure(figsize=(13, 4.2), layout="constrained")
    count = len(next(iter(attacks.values())))
    figure.suptitle(f"CapsAttack on the same {count} test images. Bands on success are 95% intervals.")
    by_distance, by_queries, growth = figure.subplots(1, 3)
    for axes, measure, title in ((by_distance, "distance", "D"), (by_queries, "queries", "Queries")):
        ends = [one["history"][-1][measure] for own in attacks.values() for one in own]
        # D has a long tail of nearly flat images, which would squeeze the rest into a corner.
        right = max(ends) if measure == "queries" else max(1.1 * d_max, float(np.quantile(ends, 0.95)))
        for number, own in enumerate(attacks.values()):
            _draw_success(axes, cost_of_success(own, measure), right, panels.model_colour(number))
        axes.set(xlabel=title, ylabel="Attacks that have succeeded", xlim=(0, right), ylim=(0, 1.02))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    panels.model_legend(by_queries, attacks)
    panels.mark_d_max(by_distance, d_max, vertical=True)
    names = [panels.plain(name[-28:], 14) for name in attacks]
    growth.boxplot(list(map(growth_of_d, attacks.values())), tick_labels=names, medianprops={"color": "black"})
    growth.set(ylabel="D per iteration, by image", ylim=(0, None))
    save_figure(figure, path)


def _draw_success(axes: Axes, costs: np.ndarray, right: float, colour: str) -> None:
    steps = np.unique([0, *costs[costs <= right], right])
    successes = [int(np.sum(costs <= step)) for step in steps]
    axes.step(steps, np.divide(successes, len(costs)), where="post", color=colour)
    low, high = np.transpose([interval(count, len(costs)) for count in successes])
    axes.fill_between(steps, low, high, step="post", color=colour, alpha=0.15, lw=0)
