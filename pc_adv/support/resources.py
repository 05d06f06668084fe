"""Running out of disk or memory, which every library reports in its own way."""

import errno
import os
import re

from pc_adv.support import processor
from pc_adv.support.errors import InputError, ServerError

# h5py and TensorFlow only quote the system's words, and NumPy counts what it could write.
_NO_ROOM = re.compile(
    "|".join([*map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)), r"^\d+ requested and \d+ written"])
)
_NO_MEMORY = re.compile(r"OOM when allocating|RESOURCE_EXHAUSTED")
_FLOAT_BYTES = 4


def shortage(error: BaseException) -> str | None:
    """The message for an error that a full disk or too little memory caused, and None for any other."""
    # A refusal of our own knows its cure, unless it only passes on the system's words. A server's are not the user's.
    causes = [] if isinstance(error, ServerError) else [error] if isinstance(error, InputError) else _causes(error)
    if any(_NO_ROOM.search(str(cause)) for cause in causes):
        path = next((cause.filename for cause in causes if isinstance(cause, OSError) and cause.filename), None)
        return (
            f"The disk is full{f', so {path} was not written' if path else ''}. Free some space, and repeat the "
            "command. Without `overwrite`, it goes on from what it has stored."
        )
    if any(isinstance(cause, MemoryError) or _NO_MEMORY.search(str(cause)) for cause in causes):
        return "There is not enough memory for this. Lower `batch_size` or `points`, or use a smaller model."
    return None


def _causes(error: BaseException | None) -> list[BaseException]:
    return [] if error is None else [error, *_causes(error.__cause__ or error.__context__)]


def require_memory(floats: int, what: str, settings: str) -> None:
    """Refuse at once a size of which one array alone would not fit in memory."""
    needed, present = _FLOAT_BYTES * floats, processor.memory_bytes()
    if needed > present:
        raise InputError(
            f"{what} would take at least {needed // 10**9:,} GB of memory, and there are {present // 10**9:,}. "
            f"Lower {settings}."
        )
