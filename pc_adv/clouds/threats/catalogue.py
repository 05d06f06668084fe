"""The threats to clouds by name, each at its usual size."""

from pc_adv.clouds.threats.corruptions import CloudCorruptions
from pc_adv.clouds.threats.lidar import Lidar
from pc_adv.clouds.threats.occlusion import Occlusion
from pc_adv.clouds.threats.point_count import DroppedPoints
from pc_adv.clouds.threats.rotation import Rotation
from pc_adv.clouds.threats.stray import StrayPoints
from pc_adv.threats.base import Threat

_ALL = (StrayPoints(20), DroppedPoints(50), Rotation(), Occlusion(), Lidar(), CloudCorruptions())
THREATS: dict[str, Threat] = {own.name: own for own in _ALL}
