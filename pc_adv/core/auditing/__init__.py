"""The worst case over many attacks, with checks on whether to believe it."""
