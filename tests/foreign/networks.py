"""Small PyTorch modules, written as their users would."""

from pathlib import Path

import numpy as np
import torch
from torch import nn

from pc_adv import Examples
from tests.helpers import normal

CLOUDS = normal(6, 16, 3) / 2
THEIRS = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, classes, width=12):
        super().__init__()
        print("Building")
        self.points = nn.Sequential(nn.Conv1d(3, width, 1), nn.BatchNorm1d(width), nn.ReLU())
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(width, classes))

    def forward(self, clouds):
        print("Running")
        features = self.points(clouds)
        return self.head(features.max(2)[0].squeeze()).log_softmax(-1), features

def build():
    return Net(4)

instance = build()
"""


def write_theirs(classes=4):
    """`theirs.py` and a module of its class."""
    Path("theirs.py").write_text(THEIRS)
    exec(THEIRS, names := {"__name__": "theirs"})
    torch.manual_seed(1)
    return names["Net"](classes)


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


def pointnet(pooling=None, *last, first=()):
    torch.manual_seed(0)
    pooling = pooling or nn.Sequential(nn.AdaptiveMaxPool1d(1), nn.Flatten())
    return nn.Sequential(*first, nn.Conv1d(3, 12, 1), nn.BatchNorm1d(12), nn.ReLU(), pooling, nn.Linear(12, 4), *last)


def answers(module, clouds=CLOUDS):
    returned = module.eval()(torch.tensor(clouds).mT)
    return (returned[0] if isinstance(returned, tuple) else returned).detach().numpy()


def labelled_by(victim, inputs):
    return Examples(inputs, victim.predictions(inputs))


def boxes(count, classes=2, seed=0):
    """Clouds that are longer along the axis of their class."""
    random, labels = np.random.default_rng(seed), np.arange(count) % classes
    return (random.uniform(-0.4, 0.4, (count, 16, 3)) * (1 + np.eye(3)[labels])[:, None]).astype("float32"), labels
