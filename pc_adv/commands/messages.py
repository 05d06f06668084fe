"""The library's log on standard error, with each setting that it names shown as the command's flag."""

import ast
import logging
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pc_adv.support.terminal import console, log

_FLAGS = {"class_names": "--classes"}  # Where a flag is not its setting's name.
_known: set[str] = set()


def with_flags(text: str) -> str:
    """`batch_size` becomes --batch-size, `up='z'` becomes --up z, and `rotate=False` becomes --no-rotate."""

    def flag(found: re.Match[str]) -> str:
        name = _FLAGS.get(found[1], f"--{found[1].replace('_', '-')}")
        try:
            value = ast.literal_eval(found[2] or "True")
        except (ValueError, SyntaxError):
            return found[0]
        if name not in _known or isinstance(value, bool):
            return found[0] if name not in _known else name if value else name.replace("--", "--no-")
        words = shlex.join(map(str, value if isinstance(value, tuple) else [value]))
        return f"{name}{'=' if isinstance(value, str) and value.startswith('-') else ' '}{words}"

    return re.sub(r"`(\w+)(?:=([^`]+))?`", flag, text)


class _Terminal(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        console.print(with_flags(record.getMessage()), soft_wrap=True)


@contextmanager
def shown(flags: Iterable[str]) -> Iterator[None]:
    """While a program that has these flags runs, its user sees progress and warnings."""
    handler, level, propagates = _Terminal(), log.level, log.propagate
    _known.update(flags)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = propagates
