"""What the experiments' figures share."""

import textwrap
from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from pc_adv.experiments.cells import title_of
from pc_adv.support.terminal import printable

# Paul Tol's muted scheme, which is told apart with colour blindness too, and a grey.
COLOURS = ("#332288", "#88ccee", "#44aa99", "#117733", "#999933", "#ddcc77", "#cc6677", "#882255", "#aa4499", "#777777")
MARKERS = "os^vDP<X*h"


def captioned(title: str, notes: Sequence[str], width: float, height: float) -> Figure:
    """An empty figure with its method written below it, so that it can travel alone."""
    lines = textwrap.wrap(printable(" ".join(notes)), int(16 * width))
    figure = Figure(figsize=(width, height + 0.15 * len(lines)), layout="constrained")
    figure.suptitle(title, parse_math=False)
    figure.supxlabel("\n".join(lines), fontsize=8, x=0.01, ha="left", parse_math=False)
    return figure


def curves(
    title: str,
    notes: Sequence[str],
    along: Sequence[float],
    lines: Mapping[str, Sequence[float]],
    labels: tuple[str, str],
    scale: str = "linear",
) -> Figure:
    """A line for each pooling. `labels` are the axes'."""
    figure = captioned(title, notes, 8, 4.4)
    axes = figure.subplots()
    for number, (pooling, values) in enumerate(lines.items()):
        style = {"color": COLOURS[number % len(COLOURS)], "marker": MARKERS[number % len(MARKERS)]}
        axes.plot(along, values, label=printable(title_of(pooling)), markevery=max(1, len(along) // 10), **style)  # type: ignore[arg-type]
    axes.set(xlabel=labels[0], ylabel=labels[1], xscale=scale, ylim=(0, None))
    if len(along) <= 10:
        axes.set_xticks(along, [f"{value:g}" for value in along])
        axes.minorticks_off()
    axes.grid(alpha=0.3)
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return figure
