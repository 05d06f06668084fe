"""The threats to signs by name, each at its usual size."""

from capsnet_gtsrb.threats.affine import Affine
from capsnet_gtsrb.threats.corruptions import SignCorruptions
from capsnet_gtsrb.threats.shadow import Shadow
from capsnet_gtsrb.threats.sticker import Sticker
from pc_adv.threats.base import Threat

THREATS: dict[str, Threat] = {own.name: own for own in (Sticker(), Shadow(), Affine(), SignCorruptions())}
