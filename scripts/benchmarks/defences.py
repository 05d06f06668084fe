"""What a gradient through DUP-Net costs."""

import math
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

import pc_adv
from benchmarks.measuring import PRODUCT_FLOPS, best_seconds, large_products, peak_gigabytes
from pc_adv.attacks.access import Access
from pc_adv.backend import environment
from pc_adv.commands import display
from pc_adv.dupnet.outlier_removal import remove_outliers
from pc_adv.pointnet.neighbours import ball_query, farthest_point_sample, gather


def dupnet_flops(model: Any, *, skipping_empty_slots: np.ndarray | None = None) -> int:
    """The operations in a gradient's matrix products: the original's or, given clouds, the fewest that they allow.

    That fewest leaves out the empty slots of each ball, and takes each level's first layer once for each point.
    """

    def size(layer: Any) -> int:
        return sum(math.prod(weight.shape) for weight in layer.weights if weight.ndim == 2)

    upsampler, classifier, points = model.upsampler, model.classifier, model.points
    dense = points * (sum(map(size, upsampler.branches)) + upsampler.ratio * size(upsampler.hidden_layer))
    dense += sum((points >> depth) * size(layer) for depth, layer in enumerate(upsampler.reductions, 1))
    finer = skipping_empty_slots
    if finer is not None:
        finer = remove_outliers(tf.constant(finer), model.neighbours, model.alpha)
        sampled = gather(finer, farthest_point_sample(finer, points))
    for depth, level in enumerate(upsampler.levels):
        if finer is None:
            dense += (points >> depth) * level.neighbours * size(level)
            continue
        slots = ball_query(finer, sampled[:, : points >> depth], level.radius, level.neighbours).numpy()
        pairs, first = ((slots != slots[..., :1]).sum(axis=-1) + 1).sum(axis=1).mean(), size(level.mlp.blocks[0])
        dense, finer = dense + finer.shape[1] * first + pairs * (size(level) - first), sampled[:, : points >> depth]
    mlps = (classifier.input_transform.mlp, classifier.early, classifier.feature_transform.mlp, classifier.late)
    pooled = 3 * 128 * 1024  # These go backward through the selected points alone.
    return int(2 * (2 * dense + upsampler.ratio * points * (2 * sum(map(size, mlps)) - pooled)))


def dupnet(data: str = "shapes", batch_size: int = 32, rounds: int = 6) -> None:
    """Time a gradient step through the shipped DUP-Net beside its matrix products alone, and take the peak memory."""
    victim = pc_adv.load_victim("dupnet")
    clouds = pc_adv.load_data(data).sample(batch_size).inputs()
    step = partial(Access(victim).gradient, clouds, victim.predictions(clouds))
    seconds, *products = best_seconds([step, *large_products()], rounds)
    ours, peak, rate = 1000 * seconds / len(clouds), peak_gigabytes(), PRODUCT_FLOPS / min(products)
    counts = {"The original's": dupnet_flops(victim.model)}
    counts["Without empty slots"] = dupnet_flops(victim.model, skipping_empty_slots=clouds)
    floors = {name: (count / 1e9, 1000 * count / rate) for name, count in counts.items()}
    rows = [[name, *(f"{figure:.1f}" for figure in (*floor, ours, ours / floor[1]))] for name, floor in floors.items()]
    display.print_table(["Products", "GFLOP", "Floor", "Ours", "Ours / floor"], rows)
    display.print_line(f"Milliseconds for each cloud at batch {len(clouds)}. Peak resident memory: {peak:.1f} GB.")
    display.print_line(f"Best of {rounds} rounds on {environment.hardware()}, at {rate / 1e9:.0f} GFLOP/s.")
