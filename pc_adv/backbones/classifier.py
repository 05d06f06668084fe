"""Point layers, a pooling and a head: the paper's general form of a point-cloud classifier."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras

from pc_adv.backbones.base import CloudClassifier
from pc_adv.backbones.point_layers import DeepSetsLayer, DSSLayer, PointNetLayer
from pc_adv.backend import Tensor
from pc_adv.backend.pieces import examples_in_cache
from pc_adv.backend.smoothing import temperature_at
from pc_adv.pooling.base import Pooling
from pc_adv.pooling.dense_block import DenseBlock
from pc_adv.pooling.feature_map import FastPooling
from pc_adv.pooling.ranks import sorting_by_numpy
from pc_adv.pooling.registry import describe_pooling, make_pooling
from pc_adv.support.errors import InputError, require_choice
from pc_adv.victims.abilities import SurrogatePath, has_fast_path


@dataclass(frozen=True)
class Backbone:
    """One column of Table 6."""

    layer: type[PointNetLayer]
    widths: tuple[int, ...]
    activation: str
    head_widths: tuple[int, ...]
    head_activation: str


BACKBONES = {
    "pointnet": Backbone(PointNetLayer, (64, 64, 128, 1024), "relu", (512, 256), "relu"),
    "deepsets": Backbone(DeepSetsLayer, (256, 256), "elu", (256,), "tanh"),
    "dss": Backbone(DSSLayer, (64, 256, 256), "relu", (256,), "relu"),
}


@keras.saving.register_keras_serializable("pc_adv")
class PointCloudClassifier(CloudClassifier):
    """Logits `[batch, classes]` for clouds `[batch, points, 3]` of any size.

    >>> PointCloudClassifier(40, backbone="pointnet", pooling="max")(keras.ops.zeros((2, 100, 3))).shape
    TensorShape([2, 40])

    Args:
        classes: Their number, or their names.
        backbone: "pointnet", "deepsets" or "dss", as in Table 6: no T-Nets and no dropout.
        pooling: A built-in name, "module:Class", or any Keras layer from `[batch, points, channels]`
            to `[batch, features]`.
        points: The cloud size that the model is meant for. It sizes a pooling given by name, and
            evaluation and prediction use this many points.
        widths: The point layers' widths, in place of the backbone's.
        head_widths: The head's hidden widths, in place of the backbone's.
    """

    def __init__(
        self,
        classes: int | Sequence[str],
        *,
        backbone: str = "pointnet",
        pooling: str | keras.layers.Layer = "deepsym",
        points: int = 1024,
        widths: Sequence[int] | None = None,
        head_widths: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(classes, points=points, **kwargs)
        require_choice("backbone", backbone, BACKBONES)
        design = BACKBONES[backbone]
        self.backbone = backbone
        self.widths = tuple(widths or design.widths)
        self.head_widths = tuple(design.head_widths if head_widths is None else head_widths)

        pooling = make_pooling(pooling, points) if isinstance(pooling, str) else pooling
        channels = getattr(pooling, "input_channels", None) or self.widths[-1]
        last_activation = design.activation if getattr(pooling, "activated_input", True) else None
        self.point_layers = [design.layer(width, design.activation) for width in self.widths[:-1]]
        self.point_layers.append(design.layer(channels, last_activation))
        self.pooling = pooling
        self.head = [DenseBlock(width, design.head_activation) for width in self.head_widths]
        self.output_layer = keras.layers.Dense(self.class_count)
        self.build((None, points, 3))

    def build(self, input_shape: tuple[int | None, ...]) -> None:
        if self.built:
            return
        hidden = keras.ops.zeros((1, self.points, 3))
        for layer in self.point_layers:
            hidden = layer(hidden)
        pooled = self.pooling(hidden)
        if len(pooled.shape) != 2:
            raise InputError(
                f"A pooling must map [batch, points, channels] to [batch, features], but "
                f"{type(self.pooling).__name__} maps {tuple(hidden.shape)} to {tuple(pooled.shape)}."
            )
        for layer in (*self.head, self.output_layer):
            pooled = layer(pooled)

    def call(self, points: Tensor, training: bool = False) -> Tensor:
        return self._head_on(self.global_features(points, training), training)

    def _head_on(self, hidden: Tensor, training: bool) -> Tensor:
        for layer in self.head:
            hidden = layer(hidden, training=training)
        return self.output_layer(hidden)

    def global_features(self, points: Tensor, training: bool = False) -> Tensor:
        """The pooling's output, `[batch, features]`."""
        return self.pooling(self.before_maximum(points, training), training=training)

    def exact_path(self, points: Tensor) -> Tensor:
        """`call` at inference, bit for bit."""
        with sorting_by_numpy():
            return self(points, training=False)

    def fast_path(self, shape: Sequence[int], *, training: bool) -> Callable[[Tensor], Tensor]:
        """`call` with batch normalisation folded, and the widest layer left to the pooling's own fast path."""
        return self._path_through(self._fast_pooling(shape[0], training), shape, training)

    @property
    def has_maximum(self) -> bool:
        """Whether it pools features that each point has of its own by their maximum."""
        return self.backbone == "pointnet" and self._fast_pooling_is("is_fused")

    def before_maximum(self, points: Tensor, training: bool = False) -> Tensor:
        """What the pooling takes, `[batch, points, channels]`."""
        for layer in self.point_layers:
            points = layer(points, training=training)
        return points

    def after_maximum(self, maxima: Tensor, shape: Sequence[int]) -> Tensor:
        return self._head_on(maxima, training=False)

    def surrogate_paths(self) -> dict[str, SurrogatePath]:
        """A smooth backward pass, if the pooling selects or sorts points."""

        def smooth(shape: Sequence[int]) -> Callable[..., Tensor]:
            pool = self._fast_pooling(shape[0], training=False)
            return self._path_through(
                lambda features, progress: pool(replace(features, temperature=temperature_at(progress))), shape, False
            )

        return {"smooth": smooth} if self._fast_pooling_is("ranks_points") else {}

    @property
    def trains_smoothly(self) -> bool:
        """Whether the smooth pass is worth its cost in training. A sort spreads the gradient already."""
        return self._fast_pooling_is("selects_points")

    def _fast_pooling_is(self, quality: str) -> bool:
        return has_fast_path(self.pooling) and getattr(self.pooling, quality, getattr(Pooling, quality))

    def _path_through(self, pool: Callable[..., Tensor], shape: Sequence[int], training: bool) -> Callable[..., Tensor]:
        *early, last = (layer.deferred(training=training) for layer in self.point_layers)
        head = [block.fast_path(training=training) for block in self.head]

        def forward(hidden: Tensor, *for_pooling: Tensor) -> Tensor:
            for layer in early:
                hidden = layer(hidden).by_point()
            hidden = pool(last(hidden), *for_pooling)
            for block in head:
                hidden = block(hidden)
            return self.output_layer(hidden)

        return forward

    def piece_size(self, shape: Sequence[int], *, fast: bool = False) -> int | None:
        """As many clouds as keep the widest feature map in a processor's cache.

        A fused pooling takes the last map in smaller pieces of its own. The layers around it then get larger ones,
        so that the head reads its weights once for several clouds.
        """
        layers = self.point_layers[:-1] if fast and self._fast_pooling_is("is_fused") else self.point_layers
        widest = max(layer.units for layer in layers or self.point_layers)
        return examples_in_cache(shape[0] * widest)

    def _fast_pooling(self, points: int, training: bool) -> FastPooling:
        if has_fast_path(self.pooling):
            return self.pooling.fast_path(points, training=training)  # type: ignore[no-any-return]
        return lambda features: self.pooling(features.by_point(), training=training)

    def architecture(self) -> dict[str, Any]:
        pooling, options = describe_pooling(self.pooling)
        sizes = {"widths": list(self.widths), "head_widths": list(self.head_widths)}
        return {"backbone": self.backbone, "pooling": pooling, "pooling_options": options, **sizes}

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "backbone": self.backbone,
            "pooling": keras.saving.serialize_keras_object(self.pooling),
            "widths": list(self.widths),
            "head_widths": list(self.head_widths),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "PointCloudClassifier":
        # Always through Keras: a name here could be "module:Class", and a stored file must not import code.
        pooling = keras.layers.deserialize(config["pooling"])
        if not isinstance(pooling, keras.layers.Layer):
            raise InputError("The stored model's pooling is not a layer.")
        return cls(**{**config, "pooling": pooling})
