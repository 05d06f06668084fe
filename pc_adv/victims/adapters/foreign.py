"""What the models of other frameworks have in common."""

from dataclasses import replace

import numpy as np

from pc_adv.victims.adapter import Adapter


class Foreign(Adapter):
    """It runs on NumPy arrays, and need not say what it takes."""

    may_be_channels_first = True

    def prepare(self, inputs: np.ndarray) -> None:
        """Find out whether it is built for one number of points. It may ignore further ones without an error."""
        if inputs.ndim == 3 and not all(self.spec.shape or [None]):
            self.scores(inputs[:2])
            axis = 1 + int(np.argmax(inputs.shape[1:]))
            try:
                for count in (inputs.shape[axis] - 1, inputs.shape[axis] + 1):
                    self.scores(inputs[:2].take(np.arange(count), axis, mode="wrap"))
            except Exception:
                self.spec = replace(self.spec, shape=inputs.shape[1:])
