"""The CapsuleNet's answers to many one-value changes of an image, computing only what each change reaches.

A changed value reaches at most 9 by 9 features, and through them about a fifth of the primary capsules. The others
keep the clean image's votes. Routing itself runs in full for every probe, so the lengths are those of the plain pass,
up to rounding.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

from capsnet_gtsrb.layers.capsules import SQUASH_OFFSET, ClassCapsules, PrimaryCapsules, lengths, squash
from capsnet_gtsrb.layers.fast_capsules import by_input
from pc_adv.backend.frozen import in_panels
from pc_adv.support import processor

_PROBES_A_PIECE = 60
_CELLS_A_BLOCK = 5  # Their agreements then stay in cache.


@dataclass(frozen=True)
class _CleanPass:
    """The unchanged image's activations. A cell is one position of the primary capsules' grid.

    Attributes:
        features: The first convolution before its ReLU, `[height, width, filters]`.
        grid: The second before its ReLU, `[rows, columns, types * size]`.
        votes: `[classes, cells * types, units]`.
    """

    image: np.ndarray
    features: np.ndarray
    grid: np.ndarray
    votes: np.ndarray


class CapsuleProbes:
    """A NumPy copy of these layers' present weights, arranged for probing."""

    def __init__(self, convolution: keras.layers.Conv2D, primary: PrimaryCapsules, classes: ClassCapsules) -> None:
        processor.keep_freed_memory()
        self.first_kernel, self.first_bias = convolution.get_weights()
        self.second_kernel, self.second_bias = primary.convolution.get_weights()
        self.taps = {
            tap: np.asarray(in_panels(self.second_kernel[tap])) for tap in np.ndindex(self.second_kernel.shape[:2])
        }
        self.stride, self.types, self.size = primary.convolution.strides[0], primary.types, primary.units
        self.classes, self.iterations = classes.classes, classes.iterations
        # `[inputs, size + 1, units * classes]`, for what `_capsules` gives.
        self.weights = by_input(np.asarray(classes.transforms.value), spare=1)
        self.weights[:, -1] = self.weights[:, :-1].sum(axis=1)

    def __call__(self, image: np.ndarray, positions: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The lengths, `[probes, classes]`, with each position of the flattened image set to its value in turn."""
        # Neighbours reach the same cells, and so share the reading of their weights.
        order = np.argsort(positions, kind="stable")
        pieces = np.array_split(order, -(-len(order) // _PROBES_A_PIECE))
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(processor.core_count()) as threads:
            on_piece = partial(self._lengths, self._clean_pass(image))
            answers = list(threads.map(lambda piece: on_piece(positions[piece], values[piece]), pieces))
        return np.concatenate(answers)[np.argsort(order)]

    def _clean_pass(self, image: np.ndarray) -> _CleanPass:
        features = _convolved(image, self.first_kernel, 1) + self.first_bias
        grid = _convolved(np.maximum(features, 0), self.second_kernel, self.stride) + self.second_bias
        votes = self._capsules(grid).reshape(len(self.weights), 1, -1) @ self.weights
        votes = np.ascontiguousarray(votes.reshape(len(votes), -1, self.classes).transpose(2, 0, 1))
        return _CleanPass(image, features, grid, votes)

    def _capsules(self, cells: np.ndarray) -> np.ndarray:
        """`squash` of the cells after their ReLU, `[cells, types, size + 1]`.

        What it adds to all of a capsule's entries stands apart in the last one, so that the ReLU's zeros stay zeros.
        """
        entries = np.maximum(cells, 0).reshape(-1, self.types, self.size)
        norms = np.linalg.norm(entries + SQUASH_OFFSET, axis=-1, keepdims=True)
        capsules = np.concatenate([entries, np.full_like(norms, SQUASH_OFFSET)], axis=-1)
        return np.asarray(capsules * (norms / (1 + norms**2)))

    def _grid_changes(self, clean: _CleanPass, positions: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
        """What each probe adds to the grid, `[probes, cells, types * size]`, and which cells it reaches."""
        from pc_adv.backend.product_kernels import multiply

        rows, columns, channels = np.unravel_index(positions, clean.image.shape)
        down, across = (
            own[:, None] - np.arange(side) for own, side in zip((rows, columns), clean.features.shape, strict=False)
        )
        in_rows, in_columns = ((offset >= 0) & (offset < len(self.first_kernel)) for offset in (down, across))
        probe, y, x = np.nonzero(in_rows[:, :, None] & in_columns[:, None])
        steps = (values - clean.image.ravel()[positions])[probe, None]
        before = clean.features[y, x]
        after = before + steps * self.first_kernel[down[probe, y], across[probe, x], channels[probe]]
        feature_changes = np.maximum(after, 0) - np.maximum(before, 0)

        height, width, depth = clean.grid.shape
        changes = np.zeros((len(positions), height * width, depth), np.float32)
        reached = np.zeros(changes.shape[:2], bool)
        for (tap_y, tap_x), panels in self.taps.items():
            (row, off_row), (column, off_column) = divmod(y - tap_y, self.stride), divmod(x - tap_x, self.stride)
            used = (off_row == 0) & (off_column == 0) & (row >= 0) & (row < height) & (column >= 0) & (column < width)
            places = probe[used], (row * width + column)[used]
            changes[places] += multiply(feature_changes[used], panels, depth)
            reached[places] = True
        return changes, reached

    def _lengths(self, clean: _CleanPass, positions: np.ndarray, values: np.ndarray) -> np.ndarray:
        from capsnet_gtsrb.layers.capsule_kernels import weighted_sums

        changes, reached = self._grid_changes(clean, positions, values)
        changed = np.zeros((*reached.shape, self.types, self.size + 1), np.float32)
        cells = clean.grid.reshape(reached.shape[1], -1)[reached.nonzero()[1]]
        changed[reached] = self._capsules(cells + changes[reached])
        changed = changed.reshape(len(positions), *self.weights.shape[:2])
        kept = np.repeat(~reached.T, self.types, axis=0)

        total = np.zeros((len(positions), self.classes, clean.votes.shape[2]), np.float32)
        sums = (kept.T.astype(np.float32) @ clean.votes).swapaxes(0, 1)
        for number in range(self.iterations):
            sums = self._route_kept(clean.votes, kept, total) if number else sums
            outputs = np.asarray(squash(sums + weighted_sums(changed, self.weights, total)))
            total += outputs
        return np.asarray(lengths(outputs))

    def _route_kept(self, votes: np.ndarray, kept: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """The weighted sum, `[probes, classes, units]`, of the clean votes that each probe leaves as they are."""
        by_class = np.ascontiguousarray(outputs.transpose(1, 2, 0))
        sums = np.zeros_like(by_class)
        for start in range(0, len(kept), _CELLS_A_BLOCK * self.types):
            block = slice(start, start + _CELLS_A_BLOCK * self.types)
            sums += votes[:, block].transpose(0, 2, 1) @ _couplings(votes[:, block] @ by_class, kept[block])
        return sums.transpose(2, 0, 1)


def _convolved(image: np.ndarray, kernel: np.ndarray, stride: int) -> np.ndarray:
    """In NumPy, since oneDNN can take seconds to convolve a single image."""
    patches = sliding_window_view(image, kernel.shape[:3])[::stride, ::stride, 0]
    return np.tensordot(patches, kernel, 3)


def _couplings(agreements: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """The softmax over the first axis times its length, in place, and zero where not `counted`."""
    agreements -= agreements.max(axis=0)
    np.exp(agreements, out=agreements)
    agreements *= counted * (len(agreements) / agreements.sum(axis=0))
    return agreements
