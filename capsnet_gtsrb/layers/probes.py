"""The CapsuleNet's answers to many one-value changes of an image, computing only what each change reaches.

A changed value reaches at most 9 by 9 features, and through them about a fifth of the primary capsules. The others
keep the clean image's votes. Routing itself runs in full for every probe, so the lengths are those of the plain pass,
up to rounding.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import cast

import keras
import numpy as np
from keras import ops
from threadpoolctl import threadpool_limits

from capsnet_gtsrb.layers.capsules import ClassCapsules, PrimaryCapsules, lengths, squash
from pc_adv.support import processor

_PROBES_A_PIECE = 150
_CELLS_A_BLOCK = 5  # Their agreements then stay in cache.


@dataclass(frozen=True)
class _CleanPass:
    """The unchanged image's activations. A cell is one position of the primary capsules' grid.

    Attributes:
        features: The first convolution before its ReLU, `[height, width, filters]`.
        grid: The second before its ReLU, `[rows, columns, types * size]`.
        capsules: `[cells, size, types, 1]`.
        votes: `[classes, cells * types, units]`.
    """

    image: np.ndarray
    features: np.ndarray
    grid: np.ndarray
    capsules: np.ndarray
    votes: np.ndarray


class CapsuleProbes:
    """A NumPy copy of these layers' present weights, arranged for probing."""

    def __init__(self, convolution: keras.layers.Conv2D, primary: PrimaryCapsules, classes: ClassCapsules) -> None:
        processor.keep_freed_memory()
        self.first_kernel, self.first_bias = convolution.get_weights()
        self.second_kernel, self.second_bias = primary.convolution.get_weights()
        self.stride, self.types, self.size = primary.convolution.strides[0], primary.types, primary.units
        self.iterations = classes.iterations
        transforms = np.asarray(classes.transforms.value)
        by_cell = transforms.reshape(*transforms.shape[:3], -1, self.types)
        # `[cells, classes, units, size * types]`
        self.transforms = np.moveaxis(by_cell, 3, 0).reshape(-1, classes.classes, classes.units, self.size * self.types)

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
        features = ops.conv(image[None], self.first_kernel) + self.first_bias
        grid = np.asarray(ops.conv(ops.relu(features), self.second_kernel, self.stride))[0] + self.second_bias
        capsules = self._capsules(grid.reshape(len(self.transforms), -1)).transpose(2, 0, 1)
        transforms = self.transforms.reshape(*self.transforms.shape[:3], self.size, self.types)
        votes = np.einsum("pcust,pst->pcut", transforms, capsules).transpose(1, 0, 3, 2)
        votes = votes.reshape(len(votes), -1, votes.shape[-1])
        return _CleanPass(image, np.asarray(features)[0], grid, capsules[..., None], votes)

    def _capsules(self, cells: np.ndarray) -> np.ndarray:
        """From `[n, types * size]` before the ReLU to squashed capsules, `[size, types, n]`."""
        return np.ascontiguousarray(np.asarray(squash(np.maximum(cells, 0).reshape(-1, self.types, self.size))).T)

    def _grid_changes(self, clean: _CleanPass, positions: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
        """What each probe adds to the grid, `[cells, probes, types * size]`, and which cells it reaches."""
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
        changes = np.zeros((height * width, len(positions), depth), np.float32)
        reached = np.zeros(changes.shape[:2], bool)
        for tap_y, tap_x in np.ndindex(self.second_kernel.shape[:2]):
            (row, off_row), (column, off_column) = divmod(y - tap_y, self.stride), divmod(x - tap_x, self.stride)
            used = (off_row == 0) & (off_column == 0) & (row >= 0) & (row < height) & (column >= 0) & (column < width)
            places = (row * width + column)[used], probe[used]
            changes[places] += feature_changes[used] @ self.second_kernel[tap_y, tap_x]
            reached[places] = True
        return changes, reached

    def _lengths(self, clean: _CleanPass, positions: np.ndarray, values: np.ndarray) -> np.ndarray:
        changes, reached = self._grid_changes(clean, positions, values)
        grid = clean.grid.reshape(len(reached), -1)
        cells = [(cell, np.flatnonzero(reached[cell])) for cell in np.flatnonzero(reached.any(axis=1))]
        changed = [(cell, probes, self._capsules(grid[cell] + changes[cell, probes])) for cell, probes in cells]

        sums = np.tile(clean.votes.sum(axis=1), (len(positions), 1, 1))
        for cell, probes, capsules in changed:
            matrix = self.transforms[cell].reshape(-1, self.size * self.types)
            differences = (capsules - clean.capsules[cell]).reshape(-1, len(probes))
            sums[probes] += (differences.T @ matrix.T).reshape(-1, *sums.shape[1:])
        outputs = np.asarray(squash(sums))
        total = np.zeros_like(outputs)
        for _ in range(self.iterations - 1):
            total += outputs
            sums = self._route_unreached(clean.votes, reached, total)
            for cell, probes, capsules in changed:
                sums[probes] += _route_cell(self.transforms[cell], capsules, total[probes])
            outputs = np.asarray(squash(sums))
        return np.asarray(lengths(outputs))

    def _route_unreached(self, votes: np.ndarray, reached: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """The weighted sum, `[probes, classes, units]`, of the clean votes that each probe leaves as they are."""
        counted = np.repeat(~reached, self.types, axis=0)
        by_class = np.ascontiguousarray(outputs.transpose(1, 2, 0))
        sums = np.zeros_like(by_class)
        for start in range(0, len(counted), _CELLS_A_BLOCK * self.types):
            block = slice(start, start + _CELLS_A_BLOCK * self.types)
            sums += votes[:, block].transpose(0, 2, 1) @ _couplings(votes[:, block] @ by_class, counted[block])
        return np.ascontiguousarray(sums.transpose(2, 0, 1))


def _route_cell(transforms: np.ndarray, capsules: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """One cell's weighted votes, `[probes, classes, units]`, for its capsules `[size, types, probes]`."""
    matrices = transforms.transpose(0, 2, 1)
    projected = matrices @ outputs.transpose(1, 2, 0)
    by_type = projected.reshape(-1, *capsules.shape)
    couplings = _couplings(np.einsum("cstp,stp->ctp", by_type, capsules))
    np.multiply(couplings[:, None], capsules, out=by_type)  # Reuses `projected`, which is still in cache.
    return cast(np.ndarray, (projected.transpose(0, 2, 1) @ matrices).transpose(1, 0, 2))


def _couplings(agreements: np.ndarray, counted: np.ndarray | bool = True) -> np.ndarray:
    """The softmax over the first axis times its length, in place, and zero where not `counted`."""
    agreements -= agreements.max(axis=0)
    np.exp(agreements, out=agreements)
    agreements *= counted * (len(agreements) / agreements.sum(axis=0))
    return agreements
