"""Rows and numbers from the text of a mesh or cloud format."""

import re
from collections.abc import Iterator

import numpy as np

from pc_adv.support.errors import InputError

_BLOCK = re.compile(rb".{1,1000000}\S*", re.DOTALL)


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
    blocks = (np.fromiter(_parse(block[0].split()), np.float64) for block in _BLOCK.finditer(text))
    return np.concatenate([np.empty(0), *blocks])


def _parse(words: list[bytes]) -> Iterator[float]:
    for word in words:
        try:
            yield float(word)
        except ValueError:
            cause = "it is cut off, or " if word in (b"-", b"+") or word.endswith((b"e", b"e-", b"e+")) else ""
            raise InputError(
                f"{cause}it has {word[:40].decode(errors='replace')!r} where a number belongs. "
                "This format takes plain numbers with a decimal point, and spaces between them."
            ) from None
