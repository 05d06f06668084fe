"""The loaders, once Keras knows our networks for signs."""

from capsnet_gtsrb.models import capsnet, compact_net, contrast_net, convnets  # noqa: F401
from pc_adv.victims.adapters.keras_models import load_model
from pc_adv.victims.loading import load_victim

__all__ = ["load_model", "load_victim"]
