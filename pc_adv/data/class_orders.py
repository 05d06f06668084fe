"""The ways in which a data set's labels may stand for a model's outputs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pc_adv.data.examples import Examples, class_positions
from pc_adv.support.errors import InputError

BY_NAME = "classes matched by name"


class ClassOrder(NamedTuple):
    """`outputs` has the model's output for each label, and `names` a name for each output, if any are known."""

    words: str
    outputs: np.ndarray
    names: Sequence[str] | None = None


def class_orders(examples: Examples, classes: int, model_names: Sequence[str] | None) -> list[ClassOrder]:
    """The plausible orders that differ on these examples, the likeliest first. There is always one."""
    used, distinct = np.unique(examples.labels), dict[bytes, ClassOrder]()
    for order in _candidates(examples, classes, model_names):
        if order.outputs[used].min() >= 0 and order.outputs[used].max() < classes:
            distinct.setdefault(order.outputs[used].tobytes(), order._replace(names=model_names or order.names))
    if distinct:
        return list(distinct.values())
    examples.relabelled(model_names)  # It has the better message for a name that the model does not know.
    if labels := _named_labels(examples):
        raise InputError(
            f"{examples.name} has {len(labels)} classes and the model {classes} outputs, so it is unknown which is "
            "which. Give each output's name, in order, as `class_names`."
        )
    raise InputError(
        f"The labels run from {used[0]} to {used[-1]}, but the model's classes are 0 to {classes - 1}. "
        "Use data with the model's classes."
    )


def _named_labels(examples: Examples) -> Mapping[str, int]:
    return examples.folders or {name: label for label, name in enumerate(examples.class_names or ())}


def _candidates(examples: Examples, classes: int, model_names: Sequence[str] | None) -> Iterator[ClassOrder]:
    labels, stored = _named_labels(examples), np.arange(examples.labels.max() + 1)
    names, own_names = list(labels), examples.class_names

    def placed(words: str, outputs: Sequence[int] | np.ndarray, named: Sequence[str] | None = None) -> ClassOrder:
        by_label = dict(zip(labels.values(), outputs, strict=True))
        return ClassOrder(words, np.array([by_label.get(label, -1) for label in stored], np.int64), named)

    def listed(words: str, order: Sequence[str]) -> ClassOrder:
        return placed(words, class_positions(names, order), order)

    if model_names and names:
        matches = [listed(BY_NAME, model_names)]
        matches += [ClassOrder(BY_NAME, class_positions(own_names, model_names))] if own_names else []
        if complete := [order for order in matches if order.outputs[examples.labels].min() >= 0]:
            yield complete[0]
            return
    if not names:
        yield ClassOrder("labels as stored", stored)
        yield ClassOrder("labels counted from 1", stored - 1)
        return
    if is_numbered := all(map(str.isdecimal, names)):
        numbers = np.array([min(int(name), classes + 1) for name in names])
        is_named = own_names and list(own_names) != sorted(own_names) and len(own_names) == classes
        yield placed("classes by their numbers", numbers, own_names if is_named else None)
        yield placed("classes by their numbers, counted from 1", numbers - 1)
    if model_names and not is_numbered:
        return
    # A list that is not alphabetical is someone's own order. In an alphabetical one a missing class shifts the rest.
    if not is_numbered and not examples.folders and (names != sorted(names) or len(names) == classes):
        yield listed("classes in the data's order", names)
    for present in (names, [name for name in names if labels[name] >= 0]):
        if len(present) == classes:
            yield listed("classes in alphabetical order", sorted(present))
            yield listed("classes in alphabetical order, whatever their case", sorted(present, key=str.casefold))
            yield listed("classes in alphabetical order, with 2 before 10", sorted(present, key=_natural))
    for title, order in examples.usual_orders.items():
        if len(order) == classes:
            yield listed(f"classes in {title}'s order", order)


def _natural(name: str) -> list[str | int]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())]
