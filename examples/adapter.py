"""An adapter for a model format of one's own: a small PointNet as four arrays in an `.npz` file, run in NumPy.

pc-adv check examples.adapter:NumpyPointNet --model weights.npz
pc-adv audit weights.npz --adapter examples.adapter:NumpyPointNet --data your_clouds/
"""

from typing import Self

import numpy as np

import pc_adv


class NumpyPointNet(pc_adv.Adapter):
    """`max(relu(points @ kernel + bias)) @ head + head_bias`, with the maximum over the points."""

    spec = pc_adv.Spec(shape=(None, 3), outputs="logits")

    @classmethod
    def accepts(cls, source: str) -> bool:
        return source.lower().endswith(".npz")

    @classmethod
    def load(cls, source: str) -> Self:
        with np.load(source, allow_pickle=False) as arrays:
            return cls(dict(arrays))

    def scores(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(self._features(inputs).max(axis=1) @ self.model["head"] + self.model["head_bias"])

    def gradient(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """That of `sum(scores * weights)`. Without this method, only score-based attacks would run."""
        features = self._features(inputs)
        is_chosen = (features == features.max(axis=1, keepdims=True)) & (features > 0)
        return np.asarray((is_chosen * (weights @ self.model["head"].T)[:, None]) @ self.model["kernel"].T)

    def _features(self, inputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.maximum(inputs @ self.model["kernel"] + self.model["bias"], 0))
