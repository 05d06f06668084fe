"""What the readers share: the limits on a file, the rows and numbers of its text, and its named fields."""

import re
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from pc_adv.support.errors import InputError

# Each reader refuses more as soon as it can tell.
MAX_POINTS = 20_000_000
MAX_BYTES = 2_000_000_000
_BLOCK = re.compile(rb".{1,1000000}\S*", re.DOTALL)


def check_count(count: int, what: str = "points") -> None:
    """Refuse a file that holds or declares too much."""
    if count > MAX_POINTS:
        raise InputError(f"it has {count:,} {what}, over the limit of {MAX_POINTS:,}. Thin it out first.")


def check_whole(found: int, declared: int, what: str) -> None:
    """Refuse a file that ends before its header says it should."""
    if found < declared:
        raise InputError(f"it is cut off: it declares {declared:,} {what} but has {found:,}. Copy or export it again.")


def bytes_of(path: Path) -> bytes:
    """The file's bytes, less a byte-order mark."""
    return path.read_bytes().removeprefix(b"\xef\xbb\xbf")


def without_comments(text: bytes) -> bytes:
    """The text less what follows a # on each line, and less the mark that DOS put at a file's end."""
    return re.sub(rb"#[^\r\n]*", b"", text).rstrip(b"\x1a")


def text_rows(text: bytes) -> list[bytes]:
    """The lines that hold more than a comment."""
    if b"\0" in text[:100]:
        raise InputError("it is not UTF-8 or ASCII text. Save it as that.")
    return [row for line in without_comments(text).splitlines() if (row := line.strip())]


def to_numbers(text: bytes) -> np.ndarray:
    """All the numbers between the text's spaces and line ends, as float64."""
    words = chain.from_iterable(block[0].split() for block in _BLOCK.finditer(text))
    return np.fromiter(map(_number, words), np.float64)


def _number(word: bytes) -> float:
    try:
        return float(word)
    except ValueError:
        cause = "it is cut off, or " if word in (b"-", b"+") or word.endswith((b"e", b"e-", b"e+")) else ""
        raise InputError(
            f"{cause}it has {word[:40].decode(errors='replace')!r} where a number belongs. "
            "This format takes plain numbers with a decimal point, and spaces between them."
        ) from None


def xyz_first(fields: Sequence[tuple[str, np.ndarray]]) -> np.ndarray:
    """float64 `[points, columns]`: the fields x, y and z, then the other numeric ones in their order."""
    names = [name.lower() for name, _ in fields]
    if not {"x", "y", "z"} <= set(names):
        raise InputError(f"it needs the fields x, y and z, but has: {' '.join(name for name, _ in fields) or 'none'}.")
    axes = [names.index(axis) for axis in "xyz"]
    others = [place for place, (_, values) in enumerate(fields) if place not in axes and values.dtype.kind in "fiub"]
    return np.column_stack([np.asarray(fields[place][1], np.float64) for place in (*axes, *others)])
