"""Figures 14 and 15 of the DeepSym paper: t-SNE of PointNet's global features and of its logits."""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.spatial.distance import cdist
from sklearn.manifold import TSNE

from pc_adv.attacks.pgd import PGD
from pc_adv.data.examples import Examples
from pc_adv.experiments.cells import COLOURS, MARKERS, Bench, Cell, captioned, method_notes, poolings_in, title_of
from pc_adv.experiments.job import Job
from pc_adv.experiments.store import StoredModel
from pc_adv.experiments.study import without_stopping
from pc_adv.experiments.tables import Table, percent
from pc_adv.results.records import Records
from pc_adv.support.errors import InputError
from pc_adv.support.terminal import printable
from pc_adv.victims.victim import Victim

BUDGETS = {"smoke": ("main", 16), "cpu": ("main", 500), "paper": ("pgd20", None)}  # The regime, and clouds a panel.
_POOLINGS = ("max", "fspool", "softpool", "deepsym")
_SETS = {"training": "Training", "test": "Test", "attacked": "Test, attacked"}
_SPACES = {"features": ("figure14", "Figure 14: global features"), "logits": ("figure15", "Figure 15: logits")}
_PERPLEXITY = 30


def neighbour_agreement(vectors: np.ndarray, labels: np.ndarray) -> float:
    """The share of the vectors whose nearest other has the same label."""
    distances = cdist(vectors, vectors) + np.diag(np.full(len(vectors), np.inf))
    return float(np.mean(labels[distances.argmin(axis=1)] == labels))


def measure(job: Job) -> Records:
    way, clouds = BUDGETS[job.budget]
    bench, attack = Bench(job, way, _POOLINGS), PGD()
    training, test = bench.training.sample(job.limit or clouds, job.seed), bench.sample(clouds)
    if min(len(training), len(test)) < 4:
        raise InputError("t-SNE needs at least 4 clouds. Raise `limit`.")
    shown = np.sort(np.argsort(-np.bincount(bench.test.labels), kind="stable")[: len(COLOURS)])
    sets = {"training": training, "test": test, "attacked": test}

    def embedded(name: str, model: StoredModel) -> dict[str, Any]:
        labels, cell = sets[name].labels, {}
        spaces = _vectors(model.victim, sets[name], attack if name == "attacked" else None, job.seed)
        for space, vectors in zip(_SPACES, spaces, strict=True):
            tsne = TSNE(perplexity=min(_PERPLEXITY, (len(labels) - 1) / 3), init="random", random_state=job.seed)
            places = tsne.fit_transform(vectors)[np.isin(labels, shown)].astype(float).round(1)
            cell[space] = {"places": places.tolist(), "agreement": neighbour_agreement(vectors, labels)}
        return cell

    passes = {"training": len(training), "test": len(test), "attacked": len(test) * attack.steps}
    names = bench.test.class_names
    return bench.measure(
        [Cell(name, passes[name], partial(embedded, name)) for name in sets],
        clouds={name: own.describe() for name, own in sets.items()},
        labels={name: own.labels[np.isin(own.labels, shown)].tolist() for name, own in sets.items()},
        shown=[[label, names[label] if names else f"class {label}"] for label in shown.tolist()],
    )


def _vectors(victim: Victim, examples: Examples, attack: PGD | None, seed: int) -> list[np.ndarray]:
    """Features and logits. The attack takes all its steps, as the paper's does, and does not stop at the boundary."""
    model: Any = victim.model
    clouds = without_stopping(attack.last_iterate, victim, examples, seed) if attack else examples.inputs()
    spaces = partial(victim.passes.run_compiled, "features", model.global_features), victim.scores
    return [np.concatenate([space(clouds[batch]) for batch in examples.batches(32)]) for space in spaces]


def _measured_poolings(records: Records) -> list[str]:
    return [name for name in poolings_in(records, _POOLINGS) if all(f"{name}/{own}" in records for own in _SETS)]


def _notes(records: Records) -> list[str]:
    training, test = (records.settings["clouds"][name]["examples"] for name in ("training", "test"))
    return [
        f"PointNet on {training:,} training and {test:,} test clouds. The attack is PGD-200 at radius 0.05.",
        *method_notes(records),
        "The paper trains these for 250 epochs at 1,024 points with PGD-20.",
    ]


def tables(records: Records) -> list[Table]:
    columns = [(space, name) for space in _SPACES for name in _SETS]
    rows = [
        [title_of(pooling), *(percent(records[f"{pooling}/{name}"][space]["agreement"]) for space, name in columns)]
        for pooling in _measured_poolings(records)
    ]
    header = ["Pooling", *(f"{space.capitalize()}: {name}" for space, name in columns)]
    title = "Figures 14 and 15, before t-SNE: clouds in % whose nearest neighbour has their class"
    return [Table("figure14", title, header, rows, _notes(records))]


def figures(records: Records) -> dict[str, Figure]:
    poolings, settings = _measured_poolings(records), records.settings
    notes = ["Each panel is its own t-SNE of all classes, and shows the commonest.", *_notes(records)]

    def draw(space: str, title: str) -> Figure:
        figure = captioned(title, notes, 9, 0.8 + 2.3 * len(poolings))
        grid = figure.subplots(len(poolings), len(_SETS), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
        for pooling, panels in zip(poolings, grid, strict=True):
            panels[0].set_ylabel(printable(title_of(pooling)), parse_math=False)
            for name, axes in zip(_SETS, panels, strict=True):
                places = np.reshape(records[f"{pooling}/{name}"][space]["places"], (-1, 2))
                size = min(16, 5000 / max(1, len(places)))
                for (label, _), colour, marker in zip(settings["shown"], COLOURS, MARKERS, strict=False):
                    own = places[np.equal(settings["labels"][name], label)]
                    axes.scatter(*own.T, s=size, color=colour, marker=marker, linewidths=0)
        for heading, axes in zip(_SETS.values(), grid[0], strict=True):
            axes.set_title(heading, fontsize=10)
        names = [printable(name)[:24] for _, name in settings["shown"]]
        legend = figure.legend(grid[0, 0].collections, names, loc="outside right center", frameon=False, markerscale=2)
        for text in legend.get_texts():
            text.set_parse_math(False)
        return figure

    return {f"{file}.png": draw(space, title) for space, (file, title) in _SPACES.items() if poolings}
