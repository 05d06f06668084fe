"""What an attack did to a few images, and CapsAttack on one, after the paper's Figures 6 to 10."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from capsnet_gtsrb.attacks.capsattack import Trace
from capsnet_gtsrb.attacks.verdict import milestones
from capsnet_gtsrb.figures import panels
from pc_adv.auditing.domains import Panel
from pc_adv.data.examples import Examples
from pc_adv.results.descriptions import answer_name
from pc_adv.results.pictures import CLEAN, FOOLED, HELD, attack_title, class_caption, save_figure

_BAR_CLASSES = 5


def attack_figure(examples: Examples, images: np.ndarray, answers: np.ndarray, settings: dict[str, Any]) -> Figure:
    """Each clean image, the attacked one under the model's answer, and their difference."""
    figure = Figure(figsize=(max(2 * len(examples) + 0.4, 7), 6.8), layout="constrained")
    figure.suptitle(attack_title(settings), parse_math=False)
    grid = figure.subplots(3, len(examples), squeeze=False)
    columns = zip(grid.T, examples.inputs(), examples.labels, images, answers, strict=True)
    for column, clean, label, attacked, answer in columns:
        truth, given = (class_caption(own, answer_name(own, examples.class_names)) for own in (label, answer))
        caption = f"{'still' if answer == label else 'fooled:'} {given}"
        clean, attacked = _as_seen(clean, settings), _as_seen(attacked, settings)
        panels.show_image(column[0], clean, panels.plain(truth, 22), CLEAN)
        panels.show_image(column[1], attacked, panels.plain(caption, 22), HELD if answer == label else FOOLED)
        panels.show_image(column[2], panels.magnified_change(clean, attacked))
    for axes, title in zip(grid[:, 0], ("Clean", "Attacked", "Difference, magnified"), strict=True):
        axes.set_ylabel(title)
    return figure


def gallery(shown: Sequence[Panel], settings: dict[str, Any]) -> Figure:
    """One row of images."""
    figure = Figure(figsize=(1.3 * max(len(shown), 6), 1.9), layout="constrained")
    for axes, panel in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        panels.show_image(axes, _as_seen(panel.shown, settings), panels.plain(panel.caption, 16), panel.colour)
        axes.title.set_fontsize(9)
    return figure


def _as_seen(image: np.ndarray, settings: dict[str, Any]) -> np.ndarray:
    low, high = settings["model"]["bounds"]
    shares = np.clip((image - low) / (high - low), 0, 1)
    return np.asarray(shares[..., ::-1] if settings.get("reading", {}).get("bgr") else shares)


def draw_attack(path: Path, trace: Trace, report: dict[str, Any], class_names: Sequence[str] | None) -> None:
    """The clean and adversarial image and their difference, probabilities along the way, and GAP and D."""
    d_max, clean, final = report["settings"]["attack"]["d_max"], trace.iterates[0], trace.iterates[-1]
    figure = Figure(figsize=(12.5, 7.6), layout="constrained")
    outcome = "succeeded" if report["success"] else "failed"
    cost = f"{report['iterations']} iterations, {report['queries']:,} queries"
    figure.suptitle(panels.plain(f"CapsAttack on {report['model']} {outcome}: {cost}", 120))
    top, bottom = figure.subfigures(2, squeeze=False)[:, 0]
    original, adversarial, difference = top.subplots(1, 3)
    before, after = (class_caption(report[f"{at}_label"], report[f"{at}_name"]) for at in ("original", "final"))
    panels.show_image(original, clean.image, "Clean\n" + panels.plain(before, 44, 1), CLEAN)
    colour = HELD if report["final_label"] == report["original_label"] else FOOLED
    panels.show_image(adversarial, final.image, "Adversarial\n" + panels.plain(after, 44, 1), colour)
    size = f"{report['l0']} values, by up to {round(255 * report['linf'])}/255; D {report['distance']:.0f}"
    panels.show_image(difference, panels.magnified_change(clean.image, final.image), f"Difference, magnified\n{size}")
    bars, gaps, distances = bottom.subplots(1, 3, width_ratios=(1.2, 1, 1))
    _draw_probabilities(bars, trace, d_max, class_names)
    _draw_progress(gaps, distances, [trace], d_max)
    save_figure(figure, path)


def draw_comparison(path: Path, traces: dict[str, Trace], d_max: float) -> None:
    """GAP and D by iteration for several models."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle("CapsAttack on one image. An attack succeeds where its GAP passes 0.")
    gaps, distances = figure.subplots(1, 2)
    _draw_progress(gaps, distances, list(traces.values()), d_max)
    # A CapsuleNet's GAP spans a few hundredths, and a CNN's all of -1 to 1.
    gaps.set_yscale("symlog", linthresh=0.01)
    gaps.yaxis.set_major_formatter("{x:g}")
    panels.model_legend(distances, traces)
    save_figure(figure, path)


def _draw_probabilities(axes: Axes, trace: Trace, d_max: float, class_names: Sequence[str] | None) -> None:
    reached, final = milestones(trace, d_max), trace.iterates[-1]
    fooled, at_d_max = reached["first_misclassification"], reached["at_d_max"]
    moments = {"Start": trace.iterates[0], "First misclassification": fooled, "At D_MAX": at_d_max}
    shown = {title: iterate for title, iterate in moments.items() if iterate}
    if all(iterate is not final for iterate in shown.values()):
        shown["End"] = final
    highest = np.max([iterate.probabilities for iterate in shown.values()], axis=0)
    labels = list(dict.fromkeys([trace.iterates[0].label, trace.target, *np.argsort(-highest)]))[:_BAR_CLASSES]
    height = 0.8 / len(shown)
    for number, (title, iterate) in enumerate(shown.items()):
        positions = np.arange(len(labels)) - 0.4 + (number + 0.5) * height
        legend = f"{title} (iteration {iterate.iteration})" if iterate.iteration else title
        axes.barh(positions, iterate.probabilities[labels], height, color=panels.model_colour(number), label=legend)
    captions = {label: class_caption(label, answer_name(label, class_names)) for label in labels}
    names = [("Target: " if label == trace.target else "") + caption for label, caption in captions.items()]
    axes.set_yticks(range(len(labels)), [panels.plain(name) for name in names], fontsize=9)
    axes.set(xlabel="Probability", ylim=(len(labels) - 0.5, -0.5))
    axes.legend(frameon=False, fontsize=8, loc="lower left", bbox_to_anchor=(0, 1))


def _draw_progress(gaps: Axes, distances: Axes, traces: Sequence[Trace], d_max: float) -> None:
    for number, trace in enumerate(traces):
        style: dict[str, Any] = {"color": panels.model_colour(number), "marker": "."}
        gaps.plot([iterate.gap for iterate in trace.iterates], **style)
        distances.plot([iterate.distance for iterate in trace.iterates], **style)
    gaps.axhline(0, color="grey", linestyle=":", linewidth=1)
    panels.mark_d_max(distances, d_max, vertical=False)
    for axes, title in ((gaps, "GAP"), (distances, "D")):
        axes.set(xlabel="Iteration", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
