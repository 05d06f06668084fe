"""The adapter interface."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from pc_adv.victims.abilities import Abilities
from pc_adv.victims.spec import Spec


class Adapter(ABC):
    """Runs the models of one framework or file format.

    A subclass has `accepts`, `load` and `scores`. For gradient attacks it also has a method
    `gradient(inputs, weights)`, which returns the gradient of `sum(scores(inputs) * weights)` by the inputs.

    Attributes:
        model: The framework's own object.
        spec: What the model takes and gives, as far as the adapter knows.
        may_be_channels_first: Whether that is usual in the framework, so that a trial should find it out.
        options: The settings that may follow a `#` in a model's name, each with the function that reads its text.
    """

    options: ClassVar[Mapping[str, Callable[[str], Any]]] = {}
    may_be_channels_first: ClassVar[bool] = False
    model: Any = None
    spec = Spec()

    def __init__(self, model: Any) -> None:
        self.model = model

    @classmethod
    @abstractmethod
    def accepts(cls, source: str) -> bool:
        """Whether this path or name is of the adapter's kind."""

    @classmethod
    @abstractmethod
    def load(cls, source: str) -> Self:
        """The model that an accepted `source` names, in inference mode. Any `options` come as keyword arguments."""

    @abstractmethod
    def scores(self, inputs: np.ndarray) -> Any:
        """`[batch, classes]` for a float32 batch. Each example's must not depend on the others."""

    def fed(self, inputs: Any) -> Any:
        """A batch as the `model` itself gets it."""
        return inputs

    @property
    def innermost(self) -> "Adapter":
        """The adapter that runs the `model` on `fed` inputs."""
        return self

    def abilities(self) -> Abilities:
        """What the model can do beside giving scores."""
        return Abilities(gradient=callable(getattr(self, "gradient", None)))

    def prepare(self, inputs: np.ndarray) -> None:  # noqa: B027
        """Called with the first batch, before `scores`. The `abilities` may change with it."""

    def describe(self) -> dict[str, Any]:
        """What a result records of the model: at least `sha256`, a hash of its present weights or None."""
        return {"sha256": None}


def parse_switch(text: str) -> bool:
    """An option that is on or off. Its name alone means on."""
    return {"": True, "yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}[text.lower()]


def weights_hash(weights: Any) -> str:
    """Of a list of variables or arrays."""
    digest = hashlib.sha256()
    for weight in weights:
        digest.update(np.ascontiguousarray(weight).tobytes())
    return digest.hexdigest()
