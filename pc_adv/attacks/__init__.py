"""Searches for adversarial examples. The modules here serve any kind of input.

The package's names are a catalogue, which also lists the attacks and threats in `pc_adv.clouds.attacks`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(
    "pc_adv",
    submod_attrs={
        "attacks.apgd": ["APGD"],
        "attacks.estimation": ["NES", "SPSA"],
        "attacks.guided": ["GuidedPGD", "GuidedSearch"],
        "attacks.pgd": ["BIM", "FGSM", "MIM"],
        "attacks.random_search": ["Evolution", "RandomSearch", "SimBA"],
        "clouds.attacks.carlini_wagner": ["CarliniWagner"],
        "clouds.attacks.patches": ["Patches"],
        "clouds.attacks.point_count": ["AddPoints", "DropPatches", "DropPoints"],
        "clouds.threats.point_count": ["AddedPoints", "DroppedPoints"],
    },
)
