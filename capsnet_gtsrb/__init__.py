"""Classifiers of traffic signs, and attacks on them.

The public interface is the names in `__all__`. Victims, threats, general attacks and `evaluate` are those of `pc_adv`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
