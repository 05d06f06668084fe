"""Finding the input and the scores in a signature, ours or someone else's, on disk or on a server."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from pc_adv.support.errors import InputError
from pc_adv.victims.adapter import Adapter
from pc_adv.victims.adapters.layout import DEFAULT_SIGNATURE
from pc_adv.victims.outputs import SCORE_NAMES
from pc_adv.victims.spec import Spec


@dataclass(frozen=True)
class TensorInfo:
    """A signature's tensor. `shape` has None for an open axis, and is None if even the rank is open."""

    shape: tuple[int | None, ...] | None
    is_float: bool


def choose_signature(where: str, names: Collection[str], wanted: str | None) -> str:
    """The wanted signature, or else the default one, or else the only one."""
    names = [name for name in names if not name.startswith("__")]
    chosen = wanted or (names[0] if len(names) == 1 else DEFAULT_SIGNATURE)
    if chosen not in names:
        raise InputError(f"{where} has no signature {chosen!r}. Add #signature=NAME, with one of: {', '.join(names)}.")
    return chosen


class ServedModel(Adapter):
    """What a signature says of its model.

    Args:
        where: The model's folder or address, for messages.
        output: The name of the scores, if the user gave it.
        description: What one of our exports stores of itself.
    """

    options: ClassVar[Mapping[str, Any]] = {"signature": str, "output": str}

    def __init__(
        self,
        where: str,
        inputs: Mapping[str, TensorInfo],
        outputs: Mapping[str, TensorInfo],
        output: str | None,
        description: dict[str, Any],
    ) -> None:
        if len(inputs) != 1 or not next(iter(inputs.values())).is_float:
            raise InputError(
                f"{where} must take one array of floats, but takes {', '.join(inputs) or 'nothing'}. "
                "Choose another signature with #signature=NAME, or wrap it in a module:function."
            )
        ((self.input_name, tensor),) = inputs.items()
        self.fixed_batch = tensor.shape[0] if tensor.shape else None
        self.output_name = _choose_output(where, outputs, output)
        self.spec = Spec(
            shape=tensor.shape and tensor.shape[1:],
            outputs="probabilities" if self.output_name == "probabilities" else description.get("outputs"),
            **{name: description[name] for name in ("points", "bounds", "class_names") if name in description},
        )


def _choose_output(where: str, outputs: Mapping[str, TensorInfo], wanted: str | None) -> str:
    shapes = {name: tensor.shape for name, tensor in outputs.items() if tensor.is_float}
    fitting = [name for name, shape in shapes.items() if shape is None or len(shape) in (1, 2)]
    if not wanted:  # One number an example scores two classes, but beside wider outputs it is more likely a confidence.
        fitting = [own for own in fitting if (shape := shapes[own]) is None or shape[1:] not in ((), (1,))] or fitting
    choices = (wanted,) if wanted else fitting if len(fitting) == 1 else SCORE_NAMES
    chosen = next((name for name in choices if name in fitting), None)
    if not fitting:
        raise InputError(f"{where} returns no scores, [batch, classes], but only {', '.join(outputs)}.")
    if chosen is None:
        raise InputError(
            f"It is unclear which output of {where} holds the scores. "
            f"Add #output=NAME to it, with one of: {', '.join(sorted(fitting))}."
        )
    return chosen
