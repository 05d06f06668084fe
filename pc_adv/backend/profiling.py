"""A model's inference time and memory, read from the TF profiler's trace."""

import statistics
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.tsl.profiler.protobuf import xplane_pb2

_STEP, _WARM_UP_STEPS, _LISTED_OPERATIONS = "inference", 3, 5
_PICOSECONDS_A_MILLISECOND = 1e9


@dataclass(frozen=True)
class Profile:
    """One model's cost for one batch.

    Attributes:
        inference_ms: The median over the traced steps.
        memory_mb: The weights, and the most that the step allocates beside them. None if the allocator is not traced.
        operations: The costliest kinds, each with its `name` and its `share` of all operations' time.
    """

    inference_ms: float
    memory_mb: float | None
    operations: list[dict[str, Any]]


class _Event(NamedTuple):
    name: str
    operation: str
    duration: int
    stats: dict[str, Any]


def profile(forward: Callable[[], Any], weights: Sequence[Any], steps: int, folder: Path) -> Profile:
    """Trace a forward pass into `folder`, where TensorBoard finds it. Warm-up is not traced."""
    for _ in range(_WARM_UP_STEPS):
        forward()
    with tf.profiler.experimental.Profile(str(folder)):
        for step in range(steps):
            with tf.profiler.experimental.Trace(_STEP, step_num=step, _r=1):
                forward()
    newest = max(folder.glob("plugins/profile/*/*.xplane.pb"), key=lambda path: path.stat().st_mtime)
    return read_trace(xplane_pb2.XSpace.FromString(newest.read_bytes()), sum(own.numpy().nbytes for own in weights))


def read_trace(trace: Any, weight_bytes: int) -> Profile:
    """The figures in an `XSpace` message."""
    events = [event for plane in trace.planes if plane.name == "/host:CPU" for event in _events(plane)]
    kernels = [event for plane in trace.planes if plane.name.startswith("/device:") for event in _events(plane)]
    times: Counter[str] = Counter()
    for event in kernels or events:
        # On a GPU a kernel names its operation as "node:Kind". The host only launches them.
        kind = str(event.stats.get("tf_op", "")).rpartition(":")[2] if kernels else event.operation
        if kind:
            times[kind.removeprefix("_MklNative").removeprefix("_Mkl").removeprefix("_")] += event.duration

    in_use: dict[str, list[int]] = {}
    for event in events:
        if event.name in ("MemoryAllocation", "MemoryDeallocation"):
            in_use.setdefault(event.stats["allocator_name"], []).append(event.stats["bytes_allocated"])
    # What stays allocated throughout may belong to another model, so only the rise counts.
    rise = max((max(sizes) - min(sizes) for sizes in in_use.values()), default=None)
    return Profile(
        statistics.median(event.duration for event in events if event.name == _STEP) / _PICOSECONDS_A_MILLISECOND,
        None if rise is None else (weight_bytes + rise) / 1e6,
        [{"name": name, "share": time / times.total()} for name, time in times.most_common(_LISTED_OPERATIONS)],
    )


def _events(plane: Any) -> Iterator[_Event]:
    def value(stat: Any) -> Any:
        kind = stat.WhichOneof("value")
        return plane.stat_metadata[stat.ref_value].name if kind == "ref_value" else kind and getattr(stat, kind)

    for line in plane.lines:
        for event in line.events:
            metadata = plane.event_metadata[event.metadata_id]
            stats = {plane.stat_metadata[stat.metadata_id].name: value(stat) for stat in event.stats}
            yield _Event(metadata.name, metadata.display_name, event.duration_ps, stats)
