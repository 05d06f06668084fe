"""The nine symmetric functions of the DeepSym paper and box pooling, each a Keras layer.

Each maps `[batch, points, channels]` to `[batch, features]`, ignores the order of the points and takes any
number of them.
"""

from pc_adv.pooling.attention import AttentionPooling, GatedAttentionPooling, PMAPooling
from pc_adv.pooling.boxes import BoxPooling
from pc_adv.pooling.deepsym import DeepSymPooling
from pc_adv.pooling.fixed import MaxPooling, MedianPooling, SumPooling
from pc_adv.pooling.fspool import FSPooling
from pc_adv.pooling.softpool import SoftPooling

__all__ = [
    "AttentionPooling",
    "BoxPooling",
    "DeepSymPooling",
    "FSPooling",
    "GatedAttentionPooling",
    "MaxPooling",
    "MedianPooling",
    "PMAPooling",
    "SoftPooling",
    "SumPooling",
]
