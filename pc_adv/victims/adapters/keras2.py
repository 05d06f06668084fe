"""A Keras 2 `.h5` file that Keras 3 cannot rebuild, which is any with a TensorFlow operation for a layer."""

import json
import re
from pathlib import Path
from typing import Any

import h5py

from pc_adv import backend
from pc_adv.support.errors import InputError, first_line
from pc_adv.support.extras import require_extra
from pc_adv.victims.abilities import Abilities
from pc_adv.victims.adapters.functions import Function

# Such a layer calls whichever TensorFlow function its file names. These only compute.
_COMPUTING = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|image|__operators__)\.\w+|cast|clip_by_value|concat|convert_to_tensor|einsum"
    r"|expand_dims|eye|fill|gather(_nd)?|identity|norm|(ones|zeros)(_like)?|pad|range|repeat|reshape|reverse|shape"
    r"|slice|sort|argsort|split|squeeze|stack|stop_gradient|tensordot|tile|transpose|unstack|where)"
)
_HOLDING_CODE = ("Lambda", "TensorFlowOpLayer", "InstanceMethod", "InstanceProperty", "ClassMethod", "__lambda__")


class Keras2Model(Function):
    """It can be attacked, but not trained or exported."""

    gradient = None

    @classmethod
    def needed_by(cls, path: Path) -> bool:
        """Whether Keras 2 wrote it."""
        with h5py.File(path) as file:
            return str(file.attrs.get("keras_version", "")).removeprefix("b'").startswith(("1.", "2."))

    @classmethod
    def opened(cls, path: Path, *, trust: bool) -> "Keras2Model":
        """Keras 2 has no safe mode for these files, so one with code is refused unless it is trusted."""

        def refuse_code(entry: dict[str, Any]) -> Any:
            kind, function = entry.get("class_name"), entry.get("function")
            if kind in _HOLDING_CODE or str(entry.get("module") or "keras").partition(".")[0] not in (
                "keras",
                "tf_keras",
            ):
                function = kind
            if function and not _COMPUTING.fullmatch(str(function)) and not trust:
                raise InputError(f"{path} has a layer that may run code. If you trust the file, add #trust=yes.")
            return entry

        with h5py.File(path) as file:
            json.loads(file.attrs["model_config"], object_hook=refuse_code)
        backend.require_tensorflow(str(path))
        require_extra("h5", str(path))
        import tf_keras

        try:
            return cls(tf_keras.models.load_model(path, compile=False))
        except Exception as error:
            raise InputError(f"Cannot load {path}: {first_line(error)}.") from error

    def scores(self, inputs: Any) -> Any:
        return self.model(inputs, training=False)

    def abilities(self) -> Abilities:
        return Abilities(compiles=True, gradient=True)
