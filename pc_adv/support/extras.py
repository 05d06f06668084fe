"""Optional packages, which only other people's model formats need."""

import sys
from importlib.util import find_spec

from pc_adv.support.errors import InputError

EXTRAS = {
    "torch": ("torch", "safetensors"),
    "onnx": ("onnx", "onnxruntime", "tf2onnx", "torch"),
    "tflite": ("ai_edge_litert", "onnx", "tf2onnx", "torch"),
    "h5": ("tf_keras",),
}


def require_extra(extra: str, job: str, *modules: str) -> None:
    """Refuse a job if these modules of that extra, or by default any of them, are not installed."""
    if missing := [name for name in modules or EXTRAS[extra] if not find_spec(name)]:
        raise InputError(f'{job} needs {missing[0]}, which is not installed. Run: pip install "pc-adv[{extra}]"')


def is_torch_module(value: object) -> bool:
    """Without importing PyTorch: whoever has a module has done that."""
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))
