"""Results on standard output, for people or as JSON."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TextIO

from rich import box
from rich.console import Console
from rich.table import Table

from pc_adv.commands.messages import with_flags
from pc_adv.results.descriptions import describe_accuracy, describe_attack, describe_difference, remarks_on
from pc_adv.support.terminal import printable

_UNWRAPPED = 10_000  # In a pipe or a log, no cell is ever folded.
LENGTHS_NOTE = "A CapsuleNet's probabilities are a softmax of lengths below 1, so even a sure answer gets a small one."


_results: ContextVar[TextIO | None] = ContextVar("results", default=None)


@contextmanager
def results_only() -> Iterator[None]:
    """Keep standard output for this module. What a user's own code prints goes to standard error."""
    token = _results.set(sys.stdout)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        _results.reset(token)


def _console() -> Console:
    console = Console(file=_results.get(), markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _UNWRAPPED
    return console


def print_json(content: dict[str, Any]) -> None:
    print(json.dumps(content, indent=2, allow_nan=False), file=_results.get())


def print_line(text: str) -> None:
    _console().print(printable(text), soft_wrap=True)


def print_either(as_json: bool, content: dict[str, Any], in_words: str) -> None:
    if as_json:
        print_json(content)
    else:
        print_line(in_words)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A short table whose cells are plain text, whatever they hold."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    _console().print(table)


def print_accuracies(summaries: dict[str, dict[str, Any]]) -> None:
    """One row for each model, from result summaries that share their data and attack."""
    first = next(iter(summaries.values()))
    settings = first["settings"]
    kinds = [kind for kind in ("clean", "certified", "robust") if f"{kind}_accuracy" in first]
    print_table(
        ["Model", *(f"{kind.capitalize()} accuracy (95% interval)" for kind in kinds)],
        ([name, *(_accuracy(summary, kind) for kind in kinds)] for name, summary in summaries.items()),
    )
    attacked = first.get("robust_examples", first["examples"])
    sample = "" if attacked == first["examples"] else f", and attacked on {attacked:,} of them"
    print_line(f"Measured on {first['examples']:,} examples of {settings['data']['name']}{sample}.")
    if attack := settings["attack"]:
        threat = settings["threat"]["words"]
        print_line(f"Attack: {describe_attack(attack)}, {threat}. A stronger attack may find more.")
    if "certified_accuracy" in first and attacked == first["examples"]:
        proven, holding = (round(attacked * first[f"{kind}_accuracy"]) for kind in ("certified", "robust"))
        print_line(f"Proven: {proven:,}. Wrong or broken: {attacked - holding:,}. Undecided: {holding - proven:,}.")
    for remark in remarks_on(first):
        print_line(remark)


def print_run(folder: Path, summary: dict[str, Any], as_json: bool) -> None:
    """The figures of a model that a command has stored in `folder`."""
    if as_json:
        print_json({**summary, "run": str(folder)})
    else:
        print_accuracies({str(folder): summary})


def _accuracy(summary: dict[str, Any], kind: str) -> str:
    return describe_accuracy(summary[f"{kind}_accuracy"], summary[f"{kind}_interval"])


def print_audit(summary: dict[str, Any]) -> None:
    """Accuracy after each attack and under the other threats, the warnings, and the verdict."""
    rows = [["None", "", _accuracy(summary, "clean")]]
    rows += [
        [row["attack"], f"{row['broke']:,} of {row['attacked']:,}", _accuracy(row, "robust")]
        for row in summary["stages"]
    ]
    print_table(["Attack", "Broke", "Accuracy (95% interval)"], rows)
    for reason, count in Counter(row["reason"] for row in summary["settings"]["suite"]["skipped"]).items():
        print_line(with_flags(f"{count} of the suite's attacks did not run. {reason}"))
    for row in summary["other_threats"]:
        print_line(f"With {row['threat']} instead: at most {_accuracy(row, 'robust')}.")
    _print_warnings(summary)
    settings, is_weak = summary["settings"], any(warning["weakens_result"] for warning in summary["warnings"])
    print_line("")
    for remark in remarks_on(summary):
        print_line(remark)
    if "certified_accuracy" in summary:
        print_line(f"{_accuracy(summary, 'certified')} are proven to hold, and were not attacked.")
    print_line(
        f"At most {_accuracy(summary, 'robust')} of {summary['examples']:,} examples of {settings['data']['name']} "
        f"hold at {settings['threat']['words']}. That is {'weak evidence' if is_weak else 'no guarantee'}."
    )


def _print_warnings(summary: dict[str, Any]) -> None:
    for warning in summary["warnings"]:
        print_line("")
        print_line(with_flags("Warning, {code}: {message} {evidence} {remedy}".format(**warning)))


def print_profile(summary: dict[str, Any]) -> None:
    """A row for each threat, with worst and average cases in columns of their own."""

    def cells(row: dict[str, Any]) -> list[str]:
        proven, figure = (
            f"{row['certified_accuracy']:.1%}" if "certified_accuracy" in row else "",
            _accuracy(row, "robust"),
        )
        return [row["words"], proven, *((figure, "") if row["is_worst_case"] else ("", figure))]

    rows = summary["threats"]
    print_table(["Threat", "Proven", "Worst case, at most", "Average case"], map(cells, rows))
    for row in rows:
        for other in row.get("other_threats", ()):
            print_line(f"With {other['threat']} instead: {_accuracy(other, 'robust')}.")
        if "corruptions" in row:
            print_line("")
            header = [
                "Corruption",
                "Average case",
                *(f"Level {own + 1}" for own in range(len(row["corruptions"][0]["levels"]))),
            ]
            print_table(
                header,
                ([own["name"], *map("{:.1%}".format, [own["accuracy"], *own["levels"]])] for own in row["corruptions"]),
            )
        if "mce" in row:
            print_line(f"Its errors are about {row['mce']:.2f} times the published baseline's (mCE).")
    _print_warnings(summary)
    print_line("")
    for remark in remarks_on(summary):
        print_line(remark)
    sample = f"{summary['examples']:,} examples of {summary['settings']['data']['name']}"
    print_line(f"Of {sample}, {_accuracy(summary, 'clean')} are right without any change.")
    if summary["is_worst_case"]:
        print_line(f"At most {_accuracy(summary, 'robust')} survive each of the worst-case threats.")


def print_comparison(comparison: dict[str, Any]) -> None:
    """The models by letters, since their names may be long, and each pair's difference."""
    letters = {row["name"]: chr(ord("A") + number) for number, row in enumerate(comparison["models"])}

    def cells(pair: dict[str, Any]) -> list[str]:
        first, second, p_value = letters[pair["first"]], letters[pair["second"]], pair["adjusted_p_value"]
        verdict = f"{first if pair['difference'] > 0 else second} is ahead" if p_value < 0.05 else "No clear difference"
        return [f"{first} minus {second}", *map(describe_difference, (pair["clean"], pair)), f"{p_value:.2g}", verdict]

    models = comparison["models"]
    rows = ([letters[row["name"]], row["name"], _accuracy(row, "clean"), _accuracy(row, "robust")] for row in models)
    print_table(["", "Model", "Clean accuracy (95% interval)", "Robust accuracy (95% interval)"], rows)
    print_line("")
    header = ["Points", "Clean (95% interval)", "Robust (95% interval)", "p", "Under attack"]
    print_table(header, map(cells, comparison["pairs"]))
    for is_worst, title in ((True, "Worst case, at most"), (False, "Average case")):
        columns = [[own for own in row.get("threats", ()) if own["is_worst_case"] == is_worst] for row in models]
        if columns[0]:
            print_line("")
            by_threat = (
                [own[0]["words"], *(_accuracy(one, "robust") for one in own)] for own in zip(*columns, strict=True)
            )
            print_table([title, *letters.values()], by_threat)
    print_line(f"All were audited on the same {models[0]['examples']:,} examples, at {models[0]['threat']}.")
    for letter, row in zip(letters.values(), models, strict=True):
        if row["weaknesses"]:
            print_line(f"The audit of {letter} is weak evidence ({', '.join(row['weaknesses'])}), and may flatter it.")
        print_line(f"Report on {letter}: {row['report']}")
