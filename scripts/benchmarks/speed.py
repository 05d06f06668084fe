"""What attacks, training and inference cost."""

import math
import os
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import keras
import numpy as np
import tensorflow as tf
import typer

import capsnet_gtsrb
import pc_adv
from benchmarks import peers
from benchmarks.measuring import Job, best_seconds, each_in_a_process, peak_gigabytes, timed
from capsnet_gtsrb.data.drawn import draw_speed_limit
from capsnet_gtsrb.data.images import to_inputs
from pc_adv.attacks.access import Access
from pc_adv.attacks.running import example_seeds, make_task
from pc_adv.backend import environment
from pc_adv.commands import display
from pc_adv.dupnet.outlier_removal import remove_outliers
from pc_adv.experiments import overhead
from pc_adv.pointnet.neighbours import ball_query, farthest_point_sample, gather
from pc_adv.pooling import AttentionPooling, DeepSymPooling, MaxPooling, MedianPooling, PMAPooling
from pc_adv.pooling.registry import POOLINGS
from pc_adv.support import processor
from pc_adv.support.terminal import log
from pc_adv.training.trainer import ClassifierTrainer

_SIDE = 1536
_HARMLESS = pc_adv.LinfBall(1e-7)  # Nothing is fooled, so no example leaves our batch early.
_MODELS = [*(f"pointnet/{pooling}" for pooling in POOLINGS), "deepsets/max", "dss/max"]
_SIGN_MODELS, _SIGN_BATCH = ("lenet", "vgg", "capsnet"), 64
Models = Annotated[list[str] | None, typer.Option("--model", help="BACKBONE/POOLING. By default, a choice of them.")]


def _seconds_and_rate(jobs: list[Job], rounds: int) -> tuple[list[float], float]:
    """Each job's best time, and a floor's FLOP/s: those of a large product in NumPy or TensorFlow, the faster."""
    square = np.ones((_SIDE, _SIDE), "float32")
    products = [partial(np.matmul, square, square), partial(tf.matmul, *[tf.constant(square)] * 2)]
    seconds = best_seconds([*jobs, *products], rounds)
    return seconds[:-2], 2 * _SIDE**3 / min(seconds[-2:])


def _matrix_weights(layer: Any) -> int:
    return sum(math.prod(weight.shape) for weight in layer.weights if weight.ndim == 2)


def _untrained(name: str, points: int) -> pc_adv.PointCloudClassifier:
    keras.utils.set_random_seed(0)
    backbone, _, pooling = name.partition("/")
    model = pc_adv.PointCloudClassifier(40, backbone=backbone, pooling=pooling, points=points)
    model.output_layer.bias.assign(5 * np.eye(40)[0])  # Near-ties would let rounding end an attack early.
    return model


def _our_steps(victim: pc_adv.Victim, clouds: np.ndarray, steps: int) -> Job:
    """A job of that many gradient passes, compiled. Our attack takes one more than its steps, for the last iterate."""
    task = make_task(victim, _HARMLESS, clouds, victim.predictions(clouds))[0]
    (job := partial(pc_adv.PGD(steps=steps - 1).search, task))()
    if task.queries.min() < steps:
        raise RuntimeError("An example left the batch early, which would flatter our time.")
    return job


def _update(model: pc_adv.PointCloudClassifier, clouds: np.ndarray) -> Job:
    """A job of one training step without its attack."""
    examples = pc_adv.Examples(clouds, labels := np.zeros(len(clouds), np.int32))
    trainer = ClassifierTrainer(pc_adv.Victim(model), pc_adv.get_recipe("plain", coarse_share=0), examples, examples)
    return partial(trainer.train_on_batch, clouds, labels, example_seeds(0, labels))


def step_flops(model: pc_adv.PointCloudClassifier) -> int:
    """The operations in the large matrix products that a gradient needs, forward and backward, for one cloud."""
    pooling = model.pooling
    sizes = [model.points * math.prod(layer.dense.kernel.shape) for layer in model.point_layers]
    channels, inside = model.point_layers[-1].units, _matrix_weights(pooling)
    if isinstance(pooling, AttentionPooling):
        sizes.append(model.points * inside)
    elif isinstance(pooling, DeepSymPooling):
        sizes.append(channels * inside)
    elif isinstance(pooling, PMAPooling):
        sizes.append(model.points * channels * pooling.heads * 2)
    # These go backward through the selected points alone.
    skipped = sizes[-1] if isinstance(pooling, MaxPooling | MedianPooling) else 0
    return int(2 * (2 * sum(sizes) - skipped))


def speed(models: Models = None, points: int = 1024, batch_size: int = 16, steps: int = 10, rounds: int = 3) -> None:
    """Time a PGD step beside Foolbox's, ART's and its matrix products alone, and time a training update."""
    clouds = pc_adv.load_data("shapes", points=points).inputs(slice(batch_size))
    rows, lower = [], "bfloat16" if processor.has_bfloat16() else "float32"
    for name in models or _MODELS:
        victim = pc_adv.Victim(model := _untrained(name, points))
        arguments = (victim, clouds, victim.predictions(clouds), _HARMLESS.epsilon, steps)
        jobs: list[Job] = [_our_steps(victim, clouds, steps), partial(peers.foolbox_pgd, *arguments)]
        jobs += [partial(peers.art_pgd, *arguments), _our_steps(victim.searching_in(lower), clouds, steps)]
        (*attacks, update), rate = _seconds_and_rate([*jobs, _update(_untrained(name, points), clouds)], rounds)
        ours, foolbox, art, halved = (1000 * seconds / steps / len(clouds) for seconds in attacks)
        floor, update = 1000 * step_flops(model) / rate, 1000 * update / len(clouds)
        figures = (ours, foolbox, art, floor, foolbox / ours, ours / floor, halved, update, rate / 1e9)
        rows.append([name, *(f"{figure:.1f}" for figure in figures)])
        log.info(" ".join(rows[-1]))
    header = ["Model", "Ours", "Foolbox", "ART", "Floor", "Foolbox / ours", "Ours / floor"]
    display.print_table([*header, lower if lower == "bfloat16" else "Ours again", "Update", "GFLOP/s"], rows)
    display.print_line(f"Milliseconds a step for each cloud: {points} points, batch {len(clouds)}, {steps} steps.")
    display.print_line(f"Best of {rounds} rounds on {environment.hardware()}; {peers.VERSIONS}.")


def sign_speed(data: Annotated[str, typer.Option()], steps: int = 10, rounds: int = 3) -> None:
    """Time a PGD step on the shipped sign models beside Foolbox's."""
    images, rows = capsnet_gtsrb.load_data(data).sample(_SIGN_BATCH).inputs(), []
    for name in _SIGN_MODELS:
        victim = capsnet_gtsrb.load_victim(name)
        foolbox = partial(peers.foolbox_pgd, victim, images, victim.predictions(images), _HARMLESS.epsilon, steps)
        seconds = best_seconds([_our_steps(victim, images, steps), foolbox], rounds)
        ours, theirs = (1000 * own / steps / len(images) for own in seconds)
        rows.append([name, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.1f}"])
    display.print_table(["Model", "Ours", "Foolbox", "Foolbox / ours"], rows)
    display.print_line(f"Milliseconds a step for each image: batch {len(images)}, {steps} steps.")
    display.print_line(f"Best of {rounds} rounds on {environment.hardware()}; {peers.VERSIONS}.")


def _cost_at(name: str, points: int) -> tuple[float, float]:
    clouds, victim = pc_adv.load_data("shapes", points=points).inputs(slice(8)), pc_adv.Victim(_untrained(name, 1024))
    before = peak_gigabytes()
    (seconds,) = best_seconds([_our_steps(victim, clouds, 3)], 3)
    return 1000 * seconds / 3 / len(clouds), 1000 * (peak_gigabytes() - before)


def scaling(models: Models = None) -> None:
    """A PGD step's time and memory from 1,024 to 10,240 points, at batch 8."""
    sizes, rows = (1024, 4096, 10_240), []
    for name in models or ("pointnet/max", "pointnet/sum", "pointnet/deepsym"):
        costs = each_in_a_process(partial(_cost_at, name), sizes)
        rows.append([name, *(f"{ms:.1f} ms, {mb:.0f} MB" for ms, mb in costs)])
    display.print_table(["Model", *(f"{size:,} points" for size in sizes)], rows)
    display.print_line(f"A step's time for each cloud, and the rise in peak resident memory: {environment.hardware()}.")


def _training_peak(backbone: str, points: int, pooling: str) -> float:
    shapes = pc_adv.load_data("shapes", points=points)
    recipe = pc_adv.get_recipe("paper", epochs=1, steps=2, validation_fraction=0.2)
    model = pc_adv.PointCloudClassifier(8, backbone=backbone, pooling=pooling, points=points)
    with tempfile.TemporaryDirectory() as folder:
        pc_adv.train(model, shapes.sample(160), shapes, recipe, out=folder, limit=1)  # Four batches of exactly 32.
    return peak_gigabytes()


def memory(backbone: str = "pointnet", points: int = 1024) -> None:
    """Peak memory of adversarial training at batch 32, each pooling in a process of its own."""
    peaks = each_in_a_process(partial(_training_peak, backbone, points), POOLINGS)
    rows = [[pooling, f"{peak:.1f}"] for pooling, peak in zip(POOLINGS, peaks, strict=True)]
    display.print_table(["Pooling", "Peak resident GB"], rows)


def capsattack(model: str = "capsnet", rounds: int = 3) -> None:
    """Time a CapsAttack iteration beside its 600 forward passes at several batch sizes."""
    victim, image = capsnet_gtsrb.load_victim(model), draw_speed_limit()
    inputs, iterations = to_inputs(np.stack([image] * 600)), 3
    attack = capsnet_gtsrb.CapsAttack(max_iterations=iterations, until_d_max=True)

    def forward(batch_size: int) -> None:
        for start in range(0, len(inputs), batch_size):
            victim.scores(inputs[start : start + batch_size])

    if len(attack.run(victim, image).iterates) <= iterations:
        raise RuntimeError("The attack ended early, which would flatter our time.")
    peak, sizes = peak_gigabytes(), (50, 100, 600)  # Before the larger batches raise it.
    whole, *plain = best_seconds([partial(attack.run, victim, image), *(partial(forward, n) for n in sizes)], rounds)
    jobs = {f"One of {iterations} iterations, with its share of the set-up": whole / iterations}
    jobs |= {f"600 passes at batch {size}": seconds for size, seconds in zip(sizes, plain, strict=True)}
    rows = [[job, f"{seconds:.2f}", f"{min(plain) / seconds:.2f}"] for job, seconds in jobs.items()]
    display.print_table(["Job", "Seconds", "Speed over the fastest 600 passes"], rows)
    display.print_line(f"The attack peaks at {peak:.1f} GB. Best of {rounds} rounds on {environment.hardware()}.")


def _profiler_and_stopwatch(steps: int) -> list[list[str]]:
    rows = []
    for pooling in overhead.PAPER:
        victim = pc_adv.Victim(_untrained(f"pointnet/{pooling}", 1024))
        with tempfile.TemporaryDirectory() as folder:
            traced = overhead.model_row(victim, 8, None, steps, Path(folder))["batch_ms"]
        plain, clouds = overhead.as_served(victim, 8, None)
        watched = 1000 * statistics.median([timed(partial(plain.scores, clouds))[1] for _ in range(steps + 3)][3:])
        rows.append([pooling, f"{traced:.1f}", f"{watched:.1f}", f"{traced / watched - 1:+.0%}"])
    return rows


def stopwatch(steps: int = 20) -> None:
    """The profiler's time for a batch of 8, beside a stopwatch's with the profiler off."""
    os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "true"  # As `pc-adv profile` has it. It takes a new process.
    (rows,) = each_in_a_process(_profiler_and_stopwatch, [steps])
    display.print_table(["Pooling", "Profiler ms", "Stopwatch ms", "Difference"], rows)


def dupnet_flops(model: Any, *, skipping_empty_slots: np.ndarray | None = None) -> int:
    """The operations in a gradient's matrix products: the original's or, given clouds, the fewest that they allow.

    That fewest leaves out the empty slots of each ball, and takes each level's first layer once for each point.
    """
    upsampler, classifier, points, size = model.upsampler, model.classifier, model.points, _matrix_weights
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
    (seconds,), rate = _seconds_and_rate([step], rounds)
    ours, peak = 1000 * seconds / len(clouds), peak_gigabytes()
    counts = {"The original's": dupnet_flops(victim.model)}
    counts["Without empty slots"] = dupnet_flops(victim.model, skipping_empty_slots=clouds)
    floors = {name: (count / 1e9, 1000 * count / rate) for name, count in counts.items()}
    rows = [[name, *(f"{figure:.1f}" for figure in (*floor, ours, ours / floor[1]))] for name, floor in floors.items()]
    display.print_table(["Products", "GFLOP", "Floor", "Ours", "Ours / floor"], rows)
    display.print_line(f"Milliseconds for each cloud at batch {len(clouds)}. Peak resident memory: {peak:.1f} GB.")
    display.print_line(f"Best of {rounds} rounds on {environment.hardware()}, at {rate / 1e9:.0f} GFLOP/s.")
