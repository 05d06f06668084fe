"""Clocks and memory gauges."""

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

Job = Callable[[], Any]
_SETTLING = 0.2  # Seconds. After a product, NumPy's threads keep spinning, and would slow the next job.


def timed(job: Job) -> tuple[Any, float]:
    """The job's result and its seconds."""
    started = time.perf_counter()
    return job(), time.perf_counter() - started


def best_seconds(jobs: Sequence[Job], rounds: int) -> list[float]:
    """Each job's shortest time, which leaves out compiling. They take turns, so a busy moment hits them all."""

    def seconds_of(job: Job) -> float:
        time.sleep(_SETTLING)
        return timed(job)[1]

    return list(np.min([list(map(seconds_of, jobs)) for _ in range(rounds)], axis=0))


def peak_gigabytes() -> float:
    """This process's peak resident memory."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def each_in_a_process(function: Callable[[Any], Any], arguments: Iterable[Any]) -> list[Any]:
    """One after the other, so that each has its own peak of memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as processes:
        return list(processes.map(function, arguments))
