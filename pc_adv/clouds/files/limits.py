"""The largest cloud file that is read. Each reader refuses more as soon as it can tell."""

from pc_adv.support.errors import InputError

MAX_POINTS = 20_000_000
MAX_BYTES = 2_000_000_000


def check_count(count: int, what: str = "points") -> None:
    """Refuse a file that holds or declares too much."""
    if count > MAX_POINTS:
        raise InputError(f"it has {count:,} {what}, over the limit of {MAX_POINTS:,}. Thin it out first.")


def check_whole(found: int, declared: int, what: str) -> None:
    """Refuse a file that ends before its header says it should."""
    if found < declared:
        raise InputError(f"it is cut off: it declares {declared:,} {what} but has {found:,}. Copy or export it again.")
