"""A sticker that works in several views: expectation over transformation (Athalye et al., 2018), as in RP2."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from keras import ops

from capsnet_gtsrb.threats.sticker import Sticker
from pc_adv.attacks.access import Access
from pc_adv.attacks.guided import GuidedPGD
from pc_adv.attacks.losses import Loss, margin
from pc_adv.backend import Tensor, Tensors


@dataclass(frozen=True, kw_only=True)
class LastingSticker(GuidedPGD):
    """Each step follows the sum of all views' gradients, and a run ends only when every view is fooled."""

    name, title, threats = "lasting", "PGD-{steps} over five views", Sticker

    def _gradient_function(self, access: Access, loss: Loss, shape: Sequence[int]) -> Callable[..., Tensors]:
        low, high = access.victim.spec.bounds or (0.0, 1.0)
        views = Sticker(lasting=True, bounds=(low, high)).views()
        functions = [GuidedPGD._gradient_function(self, Access(access.victim, view), loss, shape) for view in views]

        def over_views(inputs: Tensor, classes: Tensor, *more: Tensor) -> Tensors:
            logits, gradients = map(ops.stack, zip(*(own(inputs, classes, *more) for own in functions), strict=True))
            leads = ops.stack([margin(own, classes) for own in ops.unstack(logits)])
            return ops.take_along_axis(logits, ops.argmin(leads, axis=0)[None, :, None], axis=0)[0], ops.sum(
                gradients, 0
            )

        return over_views
