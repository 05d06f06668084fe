"""Traffic-sign classifiers and attacks on them, built on `pc_adv.core`."""

__all__: list[str] = []
