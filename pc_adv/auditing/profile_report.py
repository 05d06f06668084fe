"""A profile as one HTML page, which links to each threat's own report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pc_adv.auditing.domains import Domain, Panel
from pc_adv.auditing.profiles import Profile, result_in
from pc_adv.auditing.report import meaning_of, write_page
from pc_adv.data.examples import Examples
from pc_adv.results.descriptions import answer_name
from pc_adv.results.pictures import CLEAN, FOOLED, HELD, class_caption, one_of_each_class
from pc_adv.results.result import ADVERSARIAL_FILE, REPORT_FILE, Result
from pc_adv.threats.base import Threat
from pc_adv.threats.corruptions import LEVELS, Corruptions
from pc_adv.victims.victim import Victim

_PAIRS = 3


def write_profile(
    folder: Path,
    profile: Profile,
    domain: Domain,
    victim: Victim,
    examples: Examples,
    threats: Sequence[Threat],
    **notes: Any,
) -> None:
    """`notes` are the model's `name` and the `command`."""
    summary, names = profile.summary(), victim.spec.class_names or examples.class_names
    for row, threat, part in zip(summary["threats"], threats, profile.parts.values(), strict=True):
        result = result_in(part)
        if isinstance(threat, Corruptions):
            panels, row["graph"] = _corrupted(threat, examples, result), _levels_figure(row)
        else:
            panels = _fooled(np.load(folder / row["folder"] / ADVERSARIAL_FILE, mmap_mode="r"), examples, result, names)
            row["graph"] = row["curve"] and _severity_figure(row, threat, result)
        row["picture"], row["report"] = domain.gallery(panels, result.settings), f"{row['folder']}/{REPORT_FILE}"
        row["meaning"] = domain.explain(result.settings) if "norm" in result.settings["threat"] else meaning_of(threat)
    write_page(folder / REPORT_FILE, "profile.html", summary | notes)


def _fooled(attacked: np.ndarray, examples: Examples, result: Result, names: Sequence[str] | None) -> list[Panel]:
    """The first few that the threat broke, each beside its clean self."""
    answers, panels = np.asarray(result.adversarial_predictions), []
    is_broken = (result.clean_predictions == result.labels) & (answers != result.labels)
    for position in one_of_each_class(result.labels, is_broken)[:_PAIRS]:
        clean, label, answer = examples.inputs(np.array([position]))[0], result.labels[position], answers[position]
        truth, given = (class_caption(own, answer_name(own, names)) for own in (label, answer))
        caption, colour = (f"still {given}", HELD) if answer == label else (f"fooled: {given}", FOOLED)
        panels += [Panel(clean, clean, truth, CLEAN), Panel(clean, np.array(attacked[position]), caption, colour)]
    return panels


def _corrupted(threat: Corruptions, examples: Examples, result: Result) -> list[Panel]:
    """The example whose middle has the widest spread of values among the first few, since changes show best on it."""
    clean, random = max(examples.inputs(slice(16)), key=_spread), np.random.default_rng(0)
    return [Panel(clean, threat.corrupted(clean, kind, LEVELS, random), kind, CLEAN) for kind in threat.kinds]


def _spread(example: np.ndarray) -> float:
    return float(example[tuple(slice(side // 3, side - side // 3) for side in example.shape[:-1])].std())


def _axes(label: str, width: float) -> tuple[Figure, Any]:
    figure = Figure(figsize=(width, 2.1), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=label, ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _severity_figure(row: dict[str, Any], threat: Threat, result: Result) -> Figure:
    points = [own for own in row["curve"] if own["epsilon"] != result.settings["curve"]["unbounded_radius"]]
    sizes, accuracies, intervals = (
        np.array([own[key] for own in points]) for key in ("epsilon", "robust_accuracy", "robust_interval")
    )
    figure, axes = _axes(threat.size_title, 2.8)
    axes.fill_between(sizes, *intervals.T, color=HELD, alpha=0.15, linewidth=0)
    axes.plot(sizes, accuracies, "o-", color=HELD, markersize=4, clip_on=False)
    axes.plot(threat.amount, row["robust_accuracy"], "D", color=FOOLED, clip_on=False)
    axes.set_xlim(0, sizes[-1])
    return figure


def _levels_figure(row: dict[str, Any]) -> Figure:
    figure, axes = _axes("level", 5.6)
    for kind, marker in zip(row["corruptions"], "osv^D<>P*X" * len(row["corruptions"]), strict=False):
        axes.plot(range(1, LEVELS + 1), kind["levels"], marker=marker, markersize=4, label=kind["name"], clip_on=False)
    axes.set_xticks(range(1, LEVELS + 1))
    figure.legend(frameon=False, loc="outside right center", fontsize=9)
    return figure
