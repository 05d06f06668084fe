"""How long an experiment will take, from a few timed gradients on this machine."""

import time

import numpy as np

from pc_adv.attacks.access import Access
from pc_adv.support.terminal import log
from pc_adv.victims.victim import Victim

UPDATE_PASSES = 2.2  # A training update costs about this many gradients of the input.
_CLOUDS = 8


class EstimateOnly(Exception):
    """Ends an experiment after its estimate, which it carries in seconds."""


def seconds_per_pass(victim: Victim, clouds: np.ndarray) -> float:
    """For the gradient of one cloud. The first call, which compiles, is not counted."""
    clouds = clouds[:_CLOUDS]
    labels = np.zeros(len(clouds), np.int32)
    Access(victim).gradient(clouds, labels)
    started = time.perf_counter()
    Access(victim).gradient(clouds, labels)
    return (time.perf_counter() - started) / len(clouds)


def announce(seconds: float, *, stop: bool) -> None:
    hours = seconds / 3600
    length = (
        f"{hours / 24:,.0f} days" if hours > 72 else f"{hours:.1f} hours" if hours > 1 else f"{60 * hours:.0f} minutes"
    )
    log.info(f"What is left takes up to about {length} here. An attack ends sooner on the clouds that fall.")
    if stop:
        raise EstimateOnly(seconds)
