"""Our PGD beside Foolbox's, for speed and for strength, the memory that training takes, and CapsAttack's cost.

Run it on an idle machine. It needs the `dev` extra.
"""

import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Annotated, Any

import typer

from pc_adv.core.commands import display, runner

runner.start_backend()

import foolbox  # noqa: E402
import keras  # noqa: E402
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402

import capsnet_gtsrb  # noqa: E402
import pc_adv  # noqa: E402
from capsnet_gtsrb.data.drawn import draw_speed_limit  # noqa: E402
from capsnet_gtsrb.data.images import to_inputs  # noqa: E402
from pc_adv.core import environment  # noqa: E402
from pc_adv.core.attacks.base import example_seeds  # noqa: E402
from pc_adv.core.dense_block import DenseBlock  # noqa: E402
from pc_adv.core.threats import NormBall, norm_ball  # noqa: E402
from pc_adv.pooling import DeepSymPooling, MaxPooling  # noqa: E402
from pc_adv.pooling.registry import POOLINGS  # noqa: E402

tf.get_logger().setLevel("ERROR")  # Foolbox calls a deprecated function.
app = runner.make_app(__doc__)
_NO_BOUNDS = (-1000.0, 1000.0)  # Foolbox needs some. No cloud comes near these.
_HARMLESS_EPSILON = 1e-7  # Nothing is fooled, so no example leaves our batch early.


def stock_model(model: pc_adv.PointCloudClassifier) -> foolbox.TensorFlowModel:
    """The same PointNet and weights in stock layers, as Foolbox's users would write it."""
    is_plain_deepsym = isinstance(model.pooling, DeepSymPooling) and not model.pooling.remap
    if model.backbone != "pointnet" or not (is_plain_deepsym or isinstance(model.pooling, MaxPooling)):
        raise pc_adv.InputError("The stock model is written for PointNet with max or deepsym pooling.")

    def copy(source: keras.Layer, target: keras.Layer, hidden: Any) -> Any:
        hidden = target(hidden)
        target.set_weights(source.get_weights())
        return hidden

    def dense_blocks(blocks: list[DenseBlock], hidden: Any) -> Any:
        for block in blocks:
            hidden = copy(block.dense, keras.layers.Dense(block.units), hidden)
            hidden = copy(block.norm, keras.layers.BatchNormalization(), hidden)
            hidden = keras.layers.ReLU()(hidden) if block.activation else hidden
        return hidden

    points = keras.Input((model.points, 3))
    hidden = dense_blocks(list(model.point_layers), points)
    if is_plain_deepsym:
        sort = keras.layers.Lambda(lambda x: tf.math.top_k(tf.transpose(x, (0, 2, 1)), model.points).values)
        hidden = keras.layers.Flatten()(dense_blocks(model.pooling.blocks, sort(hidden)))
    else:
        hidden = keras.layers.GlobalMaxPooling1D()(hidden)
    logits = copy(model.output_layer, keras.layers.Dense(model.class_count), dense_blocks(model.head, hidden))
    stock = keras.Model(points, logits)

    probe = np.random.default_rng(0).uniform(-1, 1, (2, model.points, 3)).astype("float32")
    np.testing.assert_allclose(stock(probe), model(probe), rtol=1e-3, atol=1e-4)
    return foolbox.TensorFlowModel(stock, bounds=_NO_BOUNDS)


def median_seconds(jobs: list[Callable[[], Any]], rounds: int) -> list[float]:
    """The jobs take turns, so that a busy moment hits them all. The first round compiles and is left out."""
    times: list[list[float]] = [[] for _ in jobs]
    for _ in range(rounds + 1):
        for job, record in zip(jobs, times, strict=True):
            started = time.perf_counter()
            job()
            record.append(time.perf_counter() - started)
    return [statistics.median(record[1:]) for record in times]


@app.command()
def speed(points: int = 1024, batch_size: int = 16, steps: int = 10, rounds: int = 3) -> None:
    """Time one PGD step on PointNet with MAX and with DeepSym, in float32."""
    clouds = pc_adv.load_data("shapes", points=points).inputs(slice(batch_size))
    seeds, threat = example_seeds(0, np.arange(len(clouds))), pc_adv.LinfBall(_HARMLESS_EPSILON)
    rows = []
    for pooling in ("max", "deepsym"):
        keras.utils.set_random_seed(0)
        model = pc_adv.PointCloudClassifier(40, pooling=pooling, points=points)
        victims = [pc_adv.Victim(model), pc_adv.Victim(model, fast=False)]
        labels = victims[0].scores(clouds).argmax(axis=-1).astype("int32")
        ours = [partial(pc_adv.PGD(steps=steps).search, victim, threat, clouds, labels, seeds) for victim in victims]
        if ours[0]().queries.min() <= steps:
            raise RuntimeError("An example left the batch early, which would flatter our time.")
        peer = foolbox.attacks.LinfPGD(steps=steps, rel_stepsize=0.1)
        theirs = partial(peer.run, stock_model(model), tf.constant(clouds), tf.constant(labels), epsilon=threat.epsilon)
        seconds = median_seconds([*ours, theirs], rounds)
        milliseconds = [f"{1000 * value / steps / len(clouds):.1f}" for value in seconds]
        rows.append([pooling, *milliseconds, f"{seconds[2] / seconds[0]:.1f}x"])
    display.print_table(["Pooling", "Ours", "Ours, plain path", "Foolbox", "Speed-up"], rows)
    display.print_line(f"Milliseconds a step for each cloud: {points} points, batch {len(clouds)}, PGD-{steps}.")
    display.print_line(f"Median of {rounds} rounds on {environment.hardware()}; Foolbox {foolbox.__version__}.")


def foolbox_pgd(attack: pc_adv.PGD, threat: NormBall, start: Any) -> foolbox.Attack:
    """Foolbox's PGD with our settings, from our random start, so that luck is not compared."""
    peer_class = foolbox.attacks.LinfPGD if threat.norm == "inf" else foolbox.attacks.L2PGD
    peer = peer_class(steps=attack.steps, rel_stepsize=attack.relative_step)
    peer.get_random_start = lambda clean, epsilon: type(clean)(start)
    return peer


@app.command()
def strength(
    model: str,
    data: Annotated[str, typer.Option()],
    limit: int = 100,
    steps: int = 200,
    norm: str = "inf",
    epsilon: float = 0.05,
) -> None:
    """Attack the same clouds with our PGD and with Foolbox's."""
    classifier = pc_adv.load_model(model)
    victim, stock = pc_adv.Victim(classifier), stock_model(classifier)
    examples = pc_adv.load_data(data, points=classifier.points).relabelled(victim.class_names).sample(limit)
    attack, threat = pc_adv.PGD(steps=steps), norm_ball(norm, epsilon)
    result = pc_adv.evaluate(victim, examples, attack, threat)
    held_ours = examples.labels == result.adversarial_predictions

    started = time.perf_counter()
    held_theirs = result.clean_predictions == examples.labels
    for positions in np.array_split(np.flatnonzero(held_theirs), -(-len(examples) // 8)):
        if len(positions):
            clouds, labels = tf.constant(examples.inputs(positions)), tf.constant(examples.labels[positions])
            start = threat.random_start(clouds, example_seeds(0, examples.indices[positions]))
            _, _, fooled = foolbox_pgd(attack, threat, start)(stock, clouds, labels, epsilons=epsilon)
            held_theirs[positions] = ~fooled.numpy()
    rows = [
        ["Ours", f"{held_ours.mean():.1%}", np.sum(held_theirs & ~held_ours), f"{result.seconds:.0f}"],
        [
            "Foolbox",
            f"{held_theirs.mean():.1%}",
            np.sum(held_ours & ~held_theirs),
            f"{time.perf_counter() - started:.0f}",
        ],
    ]
    display.print_table(["PGD", "Robust accuracy", "Fooled by it alone", "Seconds"], rows)
    display.print_line(
        f"{len(examples)} clouds, {result.clean_accuracy:.1%} right when clean; {environment.hardware()}."
    )


def training_peak_gigabytes(backbone: str, pooling: str, points: int) -> float:
    """This process's peak resident memory after a short run with the paper's batch size."""
    shapes = pc_adv.load_data("shapes", points=points)
    recipe = pc_adv.get_recipe("paper", epochs=1, steps=2, validation_fraction=0.2)
    model = pc_adv.PointCloudClassifier(8, backbone=backbone, pooling=pooling, points=points)
    with tempfile.TemporaryDirectory() as folder:
        pc_adv.train(model, shapes.sample(160), shapes, recipe, out=folder, limit=1)  # Four batches of exactly 32.
    return peak_gigabytes()


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


@app.command()
def memory(backbone: str = "pointnet", points: int = 1024) -> None:
    """Peak memory of adversarial training at batch 32, each pooling in a process of its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        peaks = processes.map(partial(training_peak_gigabytes, backbone, points=points), POOLINGS)
        rows = [[pooling, f"{peak:.1f}"] for pooling, peak in zip(POOLINGS, peaks, strict=True)]
    display.print_table(["Pooling", "Peak resident GB"], rows)


@app.command()
def capsattack(model: str = "capsnet", rounds: int = 2) -> None:
    """Time one CapsAttack iteration beside 600 forward passes at several batch sizes, and give its peak memory."""
    victim, image = capsnet_gtsrb.load_victim(model), draw_speed_limit()
    attack = capsnet_gtsrb.CapsAttack(max_iterations=1)  # So its time also holds the attack's whole set-up.
    jobs: dict[str, Callable[[], Any]] = {
        "One iteration": partial(attack.run, victim, image),
        "One iteration, plain path": partial(attack.run, pc_adv.Victim(victim.model, fast=False), image),
    }
    for job in jobs.values():
        job()
    peak = peak_gigabytes()  # Before the larger batches below raise it.
    inputs = to_inputs(np.stack([image] * 600))

    def forward(batch_size: int) -> None:
        for start in range(0, len(inputs), batch_size):
            victim.scores(inputs[start : start + batch_size])

    jobs |= {f"600 passes at batch {size}": partial(forward, size) for size in (50, 100, 600)}
    seconds = median_seconds(list(jobs.values()), rounds)
    rows = [[job, f"{own:.2f}", f"{own / min(seconds[2:]):.2f}"] for job, own in zip(jobs, seconds, strict=True)]
    display.print_table(["Job", "Seconds", "Over the fastest 600 passes"], rows)
    display.print_line(f"The attacks peak at {peak:.1f} GB. Median of {rounds} rounds on {environment.hardware()}.")


if __name__ == "__main__":
    runner.run(app, "benchmark.py", None)
