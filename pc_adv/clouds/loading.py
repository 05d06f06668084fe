"""The loaders, once Keras knows our networks for clouds."""

from pc_adv import dupnet, gvg  # noqa: F401
from pc_adv.backbones import box_net, classifier  # noqa: F401
from pc_adv.victims.adapters.keras_models import load_model
from pc_adv.victims.loading import load_victim

__all__ = ["load_model", "load_victim"]
