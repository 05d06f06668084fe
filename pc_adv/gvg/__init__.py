"""GvG-PointNet++ (Dong et al., CVPR 2020) as the DeepSym paper's section 3.2 gives it, and the attacks on its mask."""

from pc_adv.gvg.attack import GatherPGD
from pc_adv.gvg.model import GvGPointNet2

__all__ = ["GatherPGD", "GvGPointNet2"]
