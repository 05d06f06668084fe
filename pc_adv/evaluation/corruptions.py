"""A model's answers under every kind and level of corruption."""

from itertools import product

import numpy as np

from pc_adv.attacks.running import classify, example_seeds
from pc_adv.data.examples import Examples
from pc_adv.results.parts import Arrays
from pc_adv.threats.corruptions import LEVELS, Corruptions
from pc_adv.victims.victim import Victim


def corrupted_predictions(victim: Victim, threat: Corruptions, seed: int, batch: Examples) -> Arrays:
    """With the clean ones. They are `[batch, kinds, levels]`, and each example's draws follow its own seed."""
    inputs, randoms = batch.inputs(), list(map(np.random.default_rng, example_seeds(seed, batch.indices)))
    clean, answers = classify(victim, inputs, batch.labels), []
    for kind, level in product(threat.kinds, range(1, LEVELS + 1)):
        changed = [threat.corrupted(own, kind, level, random) for own, random in zip(inputs, randoms, strict=True)]
        answers.append(victim.predictions(victim.spec.clip(np.stack(changed))))
    return {"clean_predictions": clean, "corrupted_predictions": np.stack(answers, 1).reshape(len(batch), -1, LEVELS)}
