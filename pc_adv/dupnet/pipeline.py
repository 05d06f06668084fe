"""The defence and its classifier as one model, through which an attack is the adaptive one (section 3.1)."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras

from pc_adv.backbones.inputs import cloud_shape, synthetic_clouds, usual_points
from pc_adv.backend import Tensor
from pc_adv.backend.pieces import examples_in_cache
from pc_adv.dupnet.generator import PUNet
from pc_adv.dupnet.outlier_removal import remove_outliers
from pc_adv.pointnet.neighbours import farthest_point_sample, gather
from pc_adv.support.errors import InputError, require_count, require_number
from pc_adv.victims.abilities import DefenceSpec, SurrogatePath
from pc_adv.victims.victim import Victim, as_victim


@keras.saving.register_keras_serializable("pc_adv")
class DUPNet(keras.Model):
    """`classifier(upsampler(inliers))` on clouds `[batch, points, 3]` of any size in the unit sphere.

    A classifier that takes a fixed number of points gets a farthest-point sample of that size.

    Args:
        classifier: A Keras model, a function or a `Victim` of either. Only around a Keras model can this be saved.
        upsampler: None leaves outlier removal alone.
        neighbours: Equation 2's k. 0 keeps every point, which leaves the upsampler alone.
        alpha: Equation 2's alpha.

    Attributes:
        undefended: The classifier as a victim.
    """

    def __init__(
        self,
        classifier: Victim | Callable[..., Tensor],
        upsampler: PUNet | None,
        *,
        neighbours: int = 2,
        alpha: float = 1.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        require_count("neighbours", neighbours, minimum=0)
        require_number("alpha", alpha)
        if not (isinstance(upsampler, PUNet) or (upsampler is None and neighbours)):
            raise InputError(f"DUP-Net's upsampler must be a PU-Net, such as punet, not a {type(upsampler).__name__}.")
        bare = self.undefended = as_victim(classifier)
        if (columns := cloud_shape(bare)[1]) > 3:
            raise InputError(f"The classifier takes {columns} columns a point, but DUP-Net gives only coordinates.")
        if not bare.abilities.training:
            bare.scores(synthetic_clouds(bare, 2, self.points))
        if not bare.abilities.gradient:
            raise InputError("DUP-Net needs a classifier that has a gradient.")
        self.classifier: Any = bare.model
        self.upsampler, self.neighbours, self.alpha = upsampler, neighbours, alpha
        # A model that has not run yet is only assumed to give logits.
        self.output_kind = bare.spec.outputs if bare.spec.classes else bare.passes.outputs.declared
        self.input_bounds, self.class_names = bare.spec.bounds, bare.spec.class_names
        self.has_foreign_layers = not bare.abilities.is_ours
        self.input_spec = keras.layers.InputSpec(ndim=3, axes={-1: 3})
        self.built = True

    @property
    def input_shape(self) -> tuple[None, None, int]:
        return None, None, 3

    @property
    def points(self) -> int:
        """The cloud size that evaluation and prediction use."""
        return usual_points(self.undefended)

    @property
    def _fixed_points(self) -> int | None:
        return cloud_shape(self.undefended)[0]

    def restored(self, points: Tensor) -> Tensor:
        """The clouds that the classifier is given."""
        return self._restored(self.upsampler, False, points)

    def call(self, points: Tensor, training: bool = False) -> Tensor:
        return self._classify(self.restored(points), training)

    def fast_path(self, shape: Sequence[int], *, training: bool) -> Callable[[Tensor], Tensor]:
        """The fast paths of the parts that have one."""
        if not (fast := self.undefended.abilities.fast_path):
            return self._before(partial(self._classify, training=training), training)
        return self._before(fast.fast_path(self._restored_shape(shape), training=training), training)

    def surrogate_paths(self) -> dict[str, SurrogatePath]:
        """The classifier's."""

        def behind_defence(path: SurrogatePath, shape: Sequence[int]) -> Callable[..., Tensor]:
            return self._before(path(self._restored_shape(shape)))

        return {name: partial(behind_defence, path) for name, path in self.undefended.abilities.surrogates.items()}

    def piece_size(self, shape: Sequence[int], *, fast: bool = False) -> int | None:
        """One cloud fills a processor's cache, but the plain pass shares its sampling loop among several."""
        return examples_in_cache(shape[0] * (1024 if fast else 256))

    def defence(self) -> DefenceSpec:
        """An oblivious attacker attacks the bare classifier, as DUP-Net's authors did."""
        name = "outlier removal" if self.upsampler is None else "DUP-Net" if self.neighbours else "PU-Net"
        return DefenceSpec(name=name, undefended=self.undefended)

    def _classify(self, restored: Tensor, training: bool) -> Tensor:
        return self.classifier(restored, training=True) if training else self.undefended.passes.forward(restored)

    def _before(self, classify: Callable[..., Tensor], training: bool = False) -> Callable[..., Tensor]:
        upsample = None if self.upsampler is None else self.upsampler.quick_pass(training=training)
        return lambda points, *more: classify(self._restored(upsample, True, points), *more)

    def _restored(self, upsample: Callable[[Tensor], Tensor] | None, fast: bool, points: Tensor) -> Tensor:
        if self.neighbours:
            points = remove_outliers(points, self.neighbours, self.alpha, fast=fast)
        if upsample is not None:
            points = upsample(points)
        if self._fixed_points and self._fixed_points != points.shape[1]:
            points = gather(points, farthest_point_sample(points, self._fixed_points, fast=fast))
        return self.undefended.spec.clip(points)

    def _restored_shape(self, shape: Sequence[int]) -> tuple[int, int]:
        return self._fixed_points or shape[0] * (1 if self.upsampler is None else self.upsampler.ratio), 3

    def get_config(self) -> dict[str, Any]:
        if not self.undefended.abilities.training:
            raise InputError("DUP-Net can only be saved around a Keras model. Around another, build it in Python.")
        return {
            "name": self.name,
            "classifier": keras.saving.serialize_keras_object(self.classifier),
            "declared": {"outputs": self.output_kind, "bounds": self.input_bounds, "class_names": self.class_names},
            "upsampler": keras.saving.serialize_keras_object(self.upsampler),
            "neighbours": self.neighbours,
            "alpha": self.alpha,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "DUPNet":
        settings = {name: keras.saving.deserialize_keras_object(value) for name, value in config.items()}
        return cls(Victim(settings.pop("classifier"), **settings.pop("declared")), **settings)
