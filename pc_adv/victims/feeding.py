"""What happens to an input on its way into someone else's model: normalising it, and putting its channels first."""

from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any, Self

import keras
import numpy as np
from keras import ops
from pydantic import Field

from pc_adv.backend import Tensor
from pc_adv.backend.host_passes import Choose
from pc_adv.support.errors import InputError, first_line
from pc_adv.support.settings import Count, Positive, Settings
from pc_adv.victims.abilities import Abilities
from pc_adv.victims.adapter import Adapter
from pc_adv.victims.spec import Spec
from pc_adv.victims.twins import MakeTwin, Twin


@dataclass(frozen=True, kw_only=True)
class Feed(Settings):
    """What a model's file cannot say. Attacks and radii stay in the units of the data, whose channels come last.

    Attributes:
        channels_first: Whether it takes `[batch, 3, points]` or `[batch, 3, height, width]`. None is found out.
        mean: Taken off each value first. One number, or one for each channel.
        std: What the result is divided by.
        size: An image's side, its height and width, or those and its channels.
    """

    channels_first: bool | None = None
    mean: tuple[Annotated[float, Field(allow_inf_nan=False)], ...] | None = None
    std: tuple[Positive, ...] | None = None
    size: Annotated[tuple[Count, ...], Field(max_length=3)] | None = None

    def __post_init__(self) -> None:
        for name in ("mean", "std", "size"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, tuple(np.ravel(value).tolist()) or None)
        super().__post_init__()

    def around(self, adapter: Adapter) -> Adapter:
        """The adapter with these steps before it, or itself if it needs none."""
        shape, feed = adapter.spec.shape, self
        if self.channels_first is None:
            seen = _shows_channels_first(shape)
            feed = replace(self, channels_first=seen if adapter.may_be_channels_first else bool(seen))
        return adapter if feed == Feed(channels_first=False) else Fed(adapter, feed)


def _shows_channels_first(shape: tuple[int | None, ...] | None) -> bool | None:
    """From one example's declared shape. None if that says nothing."""
    if not shape or not (shape[0] or shape[-1]):
        return None
    usual = range(3, 10) if len(shape) == 2 else (1, 3) if len(shape) == 3 else ()
    return shape[0] in usual and shape[-1] not in usual


class Fed(Adapter):
    """Another adapter behind a `Feed`."""

    def __init__(self, inner: Adapter, feed: Feed) -> None:
        self.model, self.inner, self.feed = inner.model, inner, feed
        if inner.abilities().is_ours or inner.abilities().defence:
            raise InputError("This model takes its inputs as they are. Leave out `mean`, `std`, `size` and the like.")
        if getattr(inner, "gradient", None):
            self.gradient = self._gradient
        self.spec  # noqa: B018  It refuses a size that the model contradicts.

    @classmethod
    def accepts(cls, source: str) -> bool:
        return False

    @classmethod
    def load(cls, source: str) -> Self:
        raise InputError("Load the model, and put a feed around it.")

    @property
    def spec(self) -> Spec:  # type: ignore[override]
        own, size = self.inner.spec, self.feed.size
        shape = (*own.shape[1:], own.shape[0]) if own.shape and self.feed.channels_first else own.shape
        if size:
            wanted = (size[0], size[min(1, len(size) - 1)], size[2] if size[2:] else shape and shape[-1])
            if shape and (len(shape) != 3 or any(a not in (None, b) for a, b in zip(shape, wanted, strict=True))):
                raise InputError(f"The model takes examples of shape {shape}. Leave out `size`.")
            shape = wanted  # type: ignore[assignment]
        return replace(own, shape=shape)

    @property
    def innermost(self) -> Adapter:
        return self.inner

    def fed(self, inputs: Tensor) -> Tensor:
        """A batch as the model gets it, as arrays or as tensors."""
        for name, values in (("mean", self.feed.mean), ("std", self.feed.std)):
            if values and len(values) not in (1, inputs.shape[-1]):
                raise InputError(
                    f"`{name}` has {len(values)} numbers, but the inputs have {inputs.shape[-1]} channels."
                )
        if self.feed.mean or self.feed.std:
            inputs = (inputs - np.array(self.feed.mean or 0, np.float32)) / np.array(self.feed.std or 1, np.float32)
        return _channels_to_front(inputs) if self.feed.channels_first else inputs

    def prepare(self, inputs: np.ndarray) -> None:
        self._settle(inputs)
        self.inner.prepare(self.fed(inputs))

    def scores(self, inputs: Tensor) -> Any:
        self._settle(inputs)
        return self.inner.scores(self.fed(inputs))

    def abilities(self) -> Abilities:
        own = self.inner.abilities()
        return Abilities(compiles=own.compiles, gradient=own.gradient, twin=own.twin and self._twin_of(own.twin))

    def describe(self) -> dict[str, Any]:
        told = {name: value for name, value in asdict(self.feed).items() if value is not None}
        return self.inner.describe() | {"feed": {name: np.array(value).tolist() for name, value in told.items()}}

    def _twin_of(self, make: MakeTwin) -> MakeTwin:
        def made(inputs: np.ndarray, choose: Choose) -> Twin:
            twin = make(self.fed(inputs), choose)
            return twin._replace(forward=lambda batch: twin.forward(self.fed(batch)))

        return made

    def _gradient(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        inner: Any = self.inner
        gradient = np.asarray(inner.gradient(self.fed(inputs), weights))
        gradient = np.moveaxis(gradient, 1, -1) if self.feed.channels_first else gradient
        return np.asarray(gradient / np.array(self.feed.std or 1))

    def _settle(self, inputs: np.ndarray) -> None:
        """Try both orders of the axes. A model that answers differently to them must be told which it means."""
        if self.feed.channels_first is not None:
            return
        taken, failures, plain = {}, [], self.fed(inputs[:2])
        for first, batch in {False: plain, True: _channels_to_front(plain)}.items():
            try:
                taken[first] = keras.tree.flatten(self.inner.scores(batch))
            except Exception as error:
                failures.append(f"on shape {batch.shape} with '{first_line(error)}'")
        if not taken:
            told = "`points`" if inputs.ndim == 3 else "`size`"
            raise InputError(f"The model fails {', and '.join(failures)}. If it needs another size, give {told}.")
        if len(taken) > 1 and not all(map(_agree, *taken.values())):
            raise InputError("The model runs either way. Say `channels_first=True` or `channels_first=False`.")
        self.feed = replace(self.feed, channels_first=next(iter(taken)))


def _agree(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-4, atol=1e-5)


def _channels_to_front(inputs: Tensor) -> Tensor:
    axes = (0, len(inputs.shape) - 1, *range(1, len(inputs.shape) - 1))
    return (
        np.ascontiguousarray(inputs.transpose(axes)) if isinstance(inputs, np.ndarray) else ops.transpose(inputs, axes)
    )
