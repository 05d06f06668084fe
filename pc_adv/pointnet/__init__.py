"""The official PointNet and PointNet++ (Qi et al., 2017), in stock operations."""

from pc_adv.pointnet.importers import import_pointnet
from pc_adv.pointnet.pointnet2_cls_ssg import PointNet2
from pc_adv.pointnet.pointnet_cls import PointNet

__all__ = ["PointNet", "PointNet2", "import_pointnet"]
