"""An audit as one HTML file that needs nothing else."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from pc_adv.auditing.domains import Domain
from pc_adv.auditing.outcome import Audit
from pc_adv.results.descriptions import answer_name, describe_accuracy, describe_attack, remarks_on
from pc_adv.results.fonts import fit_fonts
from pc_adv.results.pictures import FOOLED, HELD
from pc_adv.support.files import staged
from pc_adv.support.terminal import printable
from pc_adv.threats.base import Threat

_ENOUGH_TO_RANK = 20  # Examples of a class. With fewer, its 95% interval may span more than 45 points.


def write_report(path: Path, audit: Audit, domain: Domain, examples: Figure, notes: dict[str, Any]) -> None:
    """`notes` are the plan's."""
    figures = {"curve_figure": audit.curve and _curve_figure(audit), "examples_figure": examples}
    texts = {"words": notes["meaning"], "command": notes["command"], "name": notes.get("name", "a model")}
    texts |= {"untested": domain.untested, "no_proof": notes.get("no_proof") or ""}
    ranked = [row for row in audit.classes if row["examples"] >= _ENOUGH_TO_RANK]
    confusions = _confusions(audit, domain, notes["class_names"])
    tables = {"ranked": ranked, "enough": _ENOUGH_TO_RANK, "confusions": confusions}
    write_page(path, "report.html", audit.summary() | figures | texts | tables)


def meaning_of(threat: Threat) -> str:
    """The first paragraph of its docstring. A dataclass that has none gets its signature for one."""
    text = " ".join((type(threat).__doc__ or "").partition("\n\n")[0].replace("`", "").split())
    return "" if text.startswith(f"{type(threat).__name__}(") else text


def write_page(path: Path, template: str, summary: dict[str, Any]) -> None:
    page = rendered(template, **summary, remarks=remarks_on(summary), date=date.today().isoformat())
    with staged(path) as temporary:
        temporary.write_text(page, encoding="utf-8")


def rendered(template: str, /, **values: Any) -> str:
    """Every name is escaped, and the page's own policy forbids other scripts and all requests."""
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("pc_adv.auditing", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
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
    return pages.get_template(template).render(values)


def _confusions(audit: Audit, domain: Domain, class_names: Sequence[str] | None) -> list[dict[str, Any]]:
    """What the attacks turned rightly classified examples into: the commonest of each hazard, and then of the rest."""
    result, rows = audit.result, list[dict[str, Any]]()
    right = result.clean_predictions == result.labels
    pairs = np.stack([result.labels, np.asarray(result.adversarial_predictions)], axis=1)[right]
    for (label, answer), count in Counter((own, other) for own, other in pairs.tolist() if own != other).items():
        truth, taken = answer_name(label, class_names), answer_name(answer, class_names)
        counts = {"examples": count, "of": int(np.sum(pairs[:, 0] == label))}
        rows.append({"truth": truth, "answer": taken, "hazard": domain.hazard(truth, taken), **counts})
    rows.sort(key=lambda row: (-row["examples"], row["of"], row["truth"]))
    kinds = [[row for row in rows if row["hazard"] == words] for words in (*domain.hazards, None)]
    grave = [row for kind in kinds[:-1] for row in kind[:4]]
    return grave + kinds[-1][: max(2, 10 - len(grave))]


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
    field = audit.result.settings["curve"].get("graded_by", "epsilon")
    epsilon = audit.result.settings["threat"][field]
    axes.plot(epsilon, audit.robust_accuracy, "D", color=FOOLED, markersize=8, clip_on=False, label="As audited")
    axes.set(xlabel=f"Size of the threat ({field})", xlim=(0, radii[-1]), ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    return figure


def _data_url(figure: Figure) -> str:
    content = io.BytesIO()
    fit_fonts(figure)
    figure.savefig(content, format="png", dpi=130)
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"
