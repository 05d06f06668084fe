"""ONNX and TFLite files. Their own runtimes give the scores, and a twin in PyTorch gives the gradient."""

import json
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pc_adv.backend.host_passes import Choose, in_batches
from pc_adv.support import processor
from pc_adv.support.errors import InputError, first_line
from pc_adv.support.extras import require_extra
from pc_adv.support.files import file_hash
from pc_adv.support.terminal import quiet
from pc_adv.victims.abilities import Abilities
from pc_adv.victims.adapters.foreign import Foreign
from pc_adv.victims.spec import Spec
from pc_adv.victims.twins import Twin, onnx_twin

DESCRIPTION_KEY = "pc_adv"  # Under it, one of our exports stores what it takes and gives, as JSON.
OPSET = 18


class _Port(NamedTuple):
    """An input or an output. A quantised one holds `value / scale + zero`."""

    name: str
    shape: Sequence[int | None]
    dtype: Any
    scale: float = 0.0
    zero: int = 0


class _Deployed(Foreign):
    """A graph with one input."""

    format: ClassVar[str]
    runtime: ClassVar[str]

    def __init__(self, path: Path) -> None:
        require_extra(self.format.lower(), str(path), self.runtime)
        self.model, self._path = self, path
        try:
            with quiet():
                inputs, self._outputs, stored = self._open()
        except Exception as error:
            raise InputError(f"Cannot load {path}: {first_line(error)}.") from error
        if len(inputs) != 1:
            names = ", ".join(own.name for own in inputs) or "nothing"
            raise InputError(f"{path} must take one array, but takes {names}. Wrap it in a module:function.")
        self._input, described = inputs[0], dict[str, Any]()
        with suppress(ValueError, LookupError, TypeError):  # Someone else's file has its own description, or none.
            described = dict(json.loads(stored)[DESCRIPTION_KEY])
        known: dict[str, Any] = {name: described.get(name) for name in ("points", "bounds", "outputs", "class_names")}
        if self._input.dtype == np.uint8 and not self._input.scale:
            known["bounds"] = (0.0, 255.0)
        self._batch, self.spec = [*self._input.shape, None][0], Spec(shape=tuple(self._input.shape[1:]), **known)
        self.described = described
        self._sha256, self._source = file_hash(path), described.get("sha256")

    @classmethod
    def accepts(cls, source: str) -> bool:
        return Path(source).is_file() and Path(source).suffix.lower() == f".{cls.format.lower()}"

    @classmethod
    def load(cls, source: str) -> Self:
        return cls(Path(source))

    @abstractmethod
    def _open(self) -> tuple[list[_Port], list[_Port], str]:
        """The inputs, the outputs and the file's description."""

    @abstractmethod
    def _run(self, inputs: np.ndarray) -> list[np.ndarray]:
        """The outputs, for a batch of the size and the type that the file takes."""

    @abstractmethod
    def _graph(self) -> Any:
        """In ONNX."""

    def scores(self, inputs: np.ndarray) -> Any:
        def run(batch: np.ndarray) -> Any:
            pairs = zip(self._outputs, self._run(batch), strict=True)
            named = {
                port.name: (own.astype(np.float32) - port.zero) * port.scale if port.scale else own
                for port, own in pairs
                if isinstance(own, np.ndarray) and own.ndim and (port.scale or own.dtype.kind == "f")
            }
            return named.popitem()[1] if len(self._outputs) == len(named) == 1 else named

        values, dtype = self._levels(inputs), self._input.dtype
        if np.issubdtype(dtype, np.integer):
            values = values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return self._in_batches(run, values.astype(dtype))

    def abilities(self) -> Abilities:
        return Abilities(gradient=True, twin=self._twin)

    def describe(self) -> dict[str, Any]:
        return {"sha256": self._sha256, "format": self.format} | (
            {"exported_from": self._source} if self._source else {}
        )

    def _in_batches(self, run: Any, values: np.ndarray) -> Any:
        return in_batches(run, values, self._batch)

    def _levels(self, inputs: Any) -> Any:
        return inputs / self._input.scale + self._input.zero if self._input.scale else inputs

    def _twin(self, inputs: np.ndarray, choose: Choose) -> Twin:
        require_extra(self.format.lower(), "Its gradient")
        twin = onnx_twin(self._graph(), [own.name for own in self._outputs], self._batch, self._levels(inputs), choose)
        is_quantised = twin.is_quantised or np.issubdtype(self._input.dtype, np.integer)
        return twin._replace(forward=lambda batch: twin.forward(self._levels(batch)), is_quantised=is_quantised)


class OnnxModel(_Deployed):
    """ONNX Runtime runs it, on the CPU."""

    format, runtime = "ONNX", "onnxruntime"

    def _open(self) -> tuple[list[_Port], list[_Port], str]:
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.log_severity_level, settings.intra_op_num_threads = 4, processor.core_count()
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")  # The gradient needs those cores.
        self._session = onnxruntime.InferenceSession(self._path, settings, ["CPUExecutionProvider"])

        def port(own: Any) -> _Port:
            dtype = own.type.removeprefix("tensor(").removesuffix(")")
            shape = [size if isinstance(size, int) and size > 0 else None for size in own.shape or ()]
            return _Port(own.name, shape, "float32" if dtype == "float" else dtype)

        inputs = [own._replace(dtype=np.dtype(own.dtype)) for own in map(port, self._session.get_inputs())]
        return inputs, list(map(port, self._session.get_outputs())), self._session.get_modelmeta().description

    def _run(self, inputs: np.ndarray) -> list[np.ndarray]:
        return list(self._session.run(None, {self._input.name: inputs}))

    def _graph(self) -> Any:
        import onnx

        return onnx.load(self._path).graph


class TFLiteModel(_Deployed):
    """LiteRT runs it, at the batch size that the file stores."""

    format, runtime = "TFLite", "ai_edge_litert"

    def _open(self) -> tuple[list[_Port], list[_Port], str]:
        from ai_edge_litert import schema_py_generated as schema
        from ai_edge_litert.interpreter import Interpreter

        content = self._path.read_bytes()
        self._interpreter = own = Interpreter(model_content=content)
        own.allocate_tensors()
        self._into, self._out_of = own.get_input_details(), own.get_output_details()
        # A signature has the names that the model's author gave.
        runners = map(own.get_signature_runner, list(own.get_signature_list())[:1])
        names = {port["index"]: name for runner in runners for name, port in runner.get_output_details().items()}

        def port(details: dict[str, Any]) -> _Port:
            shape = [size if size > 0 else None for size in details["shape_signature"].tolist()]
            return _Port(
                names.get(details["index"], details["name"]), shape, details["dtype"], *details["quantization"]
            )

        stored = schema.Model.GetRootAs(content).Description() or b""
        return list(map(port, self._into)), list(map(port, self._out_of)), stored.decode(errors="replace")

    def _in_batches(self, run: Any, values: np.ndarray) -> Any:
        return in_batches(run, values, self._batch or 1)  # Each new size would be prepared anew.

    def _run(self, inputs: np.ndarray) -> list[np.ndarray]:
        own, index = self._interpreter, self._into[0]["index"]
        if inputs.shape != tuple(self._into[0]["shape"]):
            own.resize_tensor_input(index, inputs.shape, strict=True)
            own.allocate_tensors()
            self._into = own.get_input_details()
        own.set_tensor(index, inputs)
        own.invoke()
        return [own.get_tensor(details["index"]) for details in self._out_of]

    def _graph(self) -> Any:
        with quiet():
            import tf2onnx

            return tf2onnx.convert.from_tflite(str(self._path), opset=OPSET)[0].graph
