"""The attacks on clouds beside `pc_adv.PGD`. Those that come from `pc_adv.core` serve images too."""

from pc_adv.attacks.carlini_wagner import CarliniWagner
from pc_adv.attacks.patches import Patches
from pc_adv.attacks.point_count import AddedPoints, AddPoints, DroppedPoints, DropPoints
from pc_adv.core.attacks.apgd import APGD
from pc_adv.core.attacks.estimation import NES, SPSA
from pc_adv.core.attacks.pgd import BIM, FGSM, MIM
from pc_adv.core.attacks.random_search import Evolution, SimBA

__all__ = [
    "APGD",
    "BIM",
    "FGSM",
    "MIM",
    "NES",
    "SPSA",
    "AddPoints",
    "AddedPoints",
    "CarliniWagner",
    "DropPoints",
    "DroppedPoints",
    "Evolution",
    "Patches",
    "SimBA",
]
