"""DUP-Net (Zhou et al., ICCV 2019): outlier removal and PU-Net in front of any classifier."""

from pc_adv.dupnet.generator import PUNet
from pc_adv.dupnet.importers import import_punet
from pc_adv.dupnet.pipeline import DUPNet

__all__ = ["DUPNet", "PUNet", "import_punet"]
