"""Which way up a file's shape is, when there is no label to tell."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.special import expit, logit

from pc_adv.clouds.data.published import CLASS_ORDERS
from pc_adv.clouds.files.reading import FORMAT_UP
from pc_adv.victims.victim import Victim

AXES = ("y", "z")
# Log-odds for Z before the model is asked. CAD formats are mostly Z-up, and some others say what they are.
_BY_FORMAT = {".off": 0.5, ".stl": 0.5} | {suffix: 2.0 if up == "z" else -2.0 for suffix, up in FORMAT_UP.items()}


def expects_y_up(victim: Victim) -> bool:
    """Whether it is one of our models of a published data set. Nothing is known of any other."""
    return bool(victim.spec.points) and list(victim.spec.class_names or ()) in CLASS_ORDERS.values()


def likeliest_axes(files: Sequence[str], logits: Sequence[np.ndarray]) -> list[int]:
    """For each file, a position in `AXES`, given its logits under each of them, `[axes, classes]`.

    A model is surer of an upright shape. On training clouds, the gain in its top logit's lead is about the log-odds
    for that axis. Files of one type probably share an axis, so the share of Z among them is estimated as a prior.
    """
    suffixes = np.array([Path(file).suffix.lower() for file in files])
    leads = np.array([rows.max(axis=1) - rows.mean(axis=1) for rows in logits])
    odds = leads[:, 1] - leads[:, 0] + [_BY_FORMAT.get(suffix, 0.0) for suffix in suffixes]
    for alike in (suffixes == suffix for suffix in set(suffixes)):
        for_z = expit(odds[alike])
        for _ in range(100):
            prior = logit((for_z.sum() - for_z + 1) / (len(for_z) + 1))  # From the others alone, and even with none.
            for_z = expit(odds[alike] + prior)
        odds[alike] += prior
    return [int(value > 0) for value in odds]
