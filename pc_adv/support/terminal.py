"""The log and progress bars. Neither uses standard output, which holds only results."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, emoji=False, highlight=False)
log = logging.getLogger("pc_adv")  # Progress is INFO. What was done to a user's data is a WARNING.


def printable(text: object) -> str:
    """`text` with control characters spelt out, so that a name from a file cannot steer the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def counted(count: int, noun: str) -> str:
    """Such as "1 epoch" and "1,024 points"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _spell_out_controls(record: logging.LogRecord) -> bool:
    record.msg = printable(record.msg)
    return True


log.addFilter(_spell_out_controls)


@contextmanager
def progress_bar(description: str, total: int | None, done: int = 0) -> Iterator[Callable[..., None]]:
    """A bar with the time remaining, shown on a terminal only. It yields `update(advance=..., total=...)`."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,
        speed_estimate_period=300,
        disable=not console.is_terminal,
    )
    with bar:
        task = bar.add_task(printable(description), total=total, completed=done)
        yield lambda **changes: bar.update(task, **changes)


@contextmanager
def quiet() -> Iterator[None]:
    """Drop a library's chatter: its warnings, its log, and what it writes straight to the process's two streams."""
    streams, level = {number: os.dup(number) for number in (1, 2)}, logging.root.manager.disable
    logging.disable(logging.ERROR)
    _flush()
    try:
        with Path(os.devnull).open("w") as nowhere, warnings.catch_warnings(action="ignore"):
            for number in streams:
                os.dup2(nowhere.fileno(), number)
            yield
    finally:
        _flush()
        logging.disable(level)
        for number, original in streams.items():
            os.dup2(original, number)
            os.close(original)


def _flush() -> None:
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        stream.flush()
