"""A PyTorch module, in memory or as a TorchScript or `.pt2` file. Importing this does not load PyTorch."""

from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from pc_adv.backend.host_passes import in_batches
from pc_adv.support.extras import require_extra
from pc_adv.support.files import file_hash
from pc_adv.victims.abilities import Abilities
from pc_adv.victims.adapter import parse_switch
from pc_adv.victims.adapters.foreign import Foreign
from pc_adv.victims.spec import Spec
from pc_adv.victims.twins import torch_twin

_FIXED_BATCHES = (1, 2, 4, 8, 16, 32, 64)  # Tracing, or a careless reshape, ties a module to one batch size.


class TorchModule(Foreign):
    """It always runs in eval mode, and is left in the mode that it was found in.

    Args:
        shape: That of a batch, where a file declares it. Otherwise the first call shows any fixed batch size.
    """

    options: ClassVar = {"trust": parse_switch}

    def __init__(self, model: Any, shape: tuple[int | None, ...] | None = None, file: Path | None = None) -> None:
        self.model, self._file = model, file
        self._batches: tuple[int | None, ...] = shape[:1] if shape else (None, *_FIXED_BATCHES)
        declared = {"bounds": "input_bounds", "outputs": "output_kind", "class_names": "class_names"}
        facts: dict[str, Any] = {key: getattr(model, own, None) for key, own in declared.items()}
        self.spec = Spec(shape=shape and shape[1:], **facts)

    @classmethod
    def accepts(cls, source: str) -> bool:
        suffixes = (".pt", ".pt2", ".pth", ".ts", ".jit", ".torchscript", ".ckpt", ".safetensors", ".tar")
        return Path(source).is_file() and Path(source).suffix.lower() in suffixes

    @classmethod
    def load(cls, source: str, trust: bool = False) -> Self:
        require_extra("torch", source, "torch")
        from pc_adv.backend.torch_files import load_file

        return cls(*load_file(Path(source), trust=trust), Path(source))

    def scores(self, inputs: np.ndarray) -> Any:
        from pc_adv.backend.torch_passes import outputs_of

        run, errors = partial(outputs_of, self.model), []
        for batch in self._batches:
            try:
                if len(self._batches) > 1 and not batch:
                    in_batches(run, np.resize(inputs, (3, *inputs.shape[1:])), None)  # No fixed size is 3.
                outputs = in_batches(run, inputs, batch)
            except Exception as error:
                errors.append(error)
            else:
                self._batches = (batch,)
                return outputs
        raise errors[0]

    @property
    def batch(self) -> int | None:
        """The one batch size that it takes, or None for any. It is known after the first call."""
        return self._batches[0]

    def abilities(self) -> Abilities:
        return Abilities(gradient=True, twin=lambda *first: torch_twin(self.model, self.batch, *first))

    def describe(self) -> dict[str, Any]:
        from pc_adv.backend.torch_passes import state_hash

        own = state_hash(self.model.state_dict()) or (self._file and file_hash(self._file))
        return {"sha256": own, "format": "PyTorch"}
