"""An audit as one HTML file that needs nothing else."""

import base64
import io
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pc_adv.auditing.outcome import Audit
from pc_adv.results.descriptions import describe_accuracy, describe_attack, remarks_on
from pc_adv.results.fonts import fit_fonts
from pc_adv.results.pictures import FOOLED, HELD
from pc_adv.support.files import staged
from pc_adv.support.terminal import printable


def write_report(path: Path, audit: Audit, threat_in_words: str, examples: Figure, command: str | None) -> None:
    """Every name is escaped, and the page's own policy forbids scripts and requests."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("pc_adv.auditing", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "percent": "{:.1%}".format,
        "count": "{:,}".format,
        "robust": lambda row: describe_accuracy(row["robust_accuracy"], row["robust_interval"]),
        "attack": describe_attack,
        "source": _data_url,
    }
    figures = {"curve_figure": audit.curve and _curve_figure(audit), "examples_figure": examples}
    texts = {"words": threat_in_words, "command": command, "remarks": remarks_on(audit.summary())}
    page = pages.get_template("report.html").render(audit.summary() | figures | texts)
    with staged(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def _curve_figure(audit: Audit) -> Figure:
    # The unbounded radius would squeeze the rest into the corner.
    rows = [row for row in audit.curve if row["epsilon"] != audit.result.settings["curve"]["unbounded_radius"]]
    radii, accuracies, intervals = (
        np.array([row[key] for row in rows]) for key in ("epsilon", "robust_accuracy", "robust_interval")
    )
    figure = Figure(figsize=(7.5, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(radii, *intervals.T, color=HELD, alpha=0.15, linewidth=0, label="95% interval")
    axes.plot(radii, accuracies, "o-", color=HELD, clip_on=False, label="Accuracy under attack")
    epsilon = audit.result.settings["threat"]["epsilon"]
    axes.plot(epsilon, audit.robust_accuracy, "D", color=FOOLED, markersize=8, clip_on=False, label="As audited")
    axes.set(xlabel="Size of the threat (epsilon)", xlim=(0, radii[-1]), ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def _data_url(figure: Figure) -> str:
    content = io.BytesIO()
    fit_fonts(figure)
    figure.savefig(content, format="png", dpi=130)
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
