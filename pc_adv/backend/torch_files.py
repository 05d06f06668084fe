"""PyTorch's files. Each of its formats can hold code, and none is run unless the user says so."""

import argparse
import io
import json
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from pc_adv.backend.host_passes import Choose, named_outputs
from pc_adv.backend.torch_passes import as_input, in_mode
from pc_adv.support.errors import InputError, first_line
from pc_adv.support.extras import require_extra

# What training scripts store beside their weights: an accuracy from NumPy, and their arguments.
_scalar = np.float32(0).__reduce__()[0]
_HARMLESS: list[Any] = [_scalar, (_scalar, "numpy.core.multiarray.scalar"), np.dtype, argparse.Namespace]
_HARMLESS += [type(np.dtype(code)) for code in "?ilqfd"]
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")  # Of DataParallel and torch.compile.
_ON_FILES = re.compile(r"\b(from_file|save|_print)\b")
_PROGRAM_MEMBERS = re.compile(
    r"archive_\w+|byteorder|\.data/\w+|extra/.*|models/\w+\.json|data/sample_inputs/\w+\.pt"
    r"|data/(weights|constants)/((weight|tensor)_\d+|\w+_config\.json)"
)
_SIZE_WORDS = "Symbol|Integer|Add|Mul|Pow|(Python)?Mod|(Floor|Clean|IntTrue)Div|(Trunc|Floor|Ceil)ToInt|Max|Min"
_SIZE_WORDS += "|Equality|Unequality|(Strict)?(Less|Greater)Than"
_OPERATORS = r"_operator\.(getitem|add|sub|mul|floordiv|mod|eq|ne|[lg][et])"
_BLOCKS = r"torch\.sym_\w+|torch\.ops\.higher_order\.(cond|wrap_with_set_grad_enabled|wrap_with_autocast)"
_CONTAINERS = r"builtins\.(tuple|list|dict)|collections\.OrderedDict"
# PyTorch evaluates a program's texts, or writes them into Python source. Each must be made of these pieces alone.
_PROGRAM_TEXTS = {
    "target": rf"\A(torch\.ops\.aten\.(?!__(?!and_|or_))\w+\.(?!_)\w+|{_BLOCKS}|{_OPERATORS})\Z",
    "expr_str": rf"({_SIZE_WORDS})\(|'?[su]\d+'?|\b\w+=(True|False)|[-\d,) ]",
    "in_spec": rf'[\[\]{{}}:, \d]|null|"(type|context|children_spec|null|\[\]|{_CONTAINERS})"',
    "out_spec": rf'[\[\]{{}}:, \d]|null|"(\w+|{_CONTAINERS}|\[(\\"|[\w, ])*\])"',
    "as_string": r"[\w.,> -]",
}
_UNREAD = ("metadata", "torch_version", "guards_code")


def load_weights(module: Any, path: Path, key: str | None = None) -> None:
    """Load the one state dict in a file that fits the module. It may lie in another dict, under `key` if several do."""
    wanted = {_WRAPPERS.sub("", name): name for name in module.state_dict()}
    found = {place: state for place, state in _state_dicts(_read(path)) if key in (None, place)}
    if not found:
        raise InputError(f"{path} holds no state dict{f' under {key}' if key else ''}. Save module.state_dict().")
    fitting = {place: own for place, state in found.items() if (own := _renamed(state, wanted))}
    if len(fitting) > 1:
        raise InputError(f"{path} has weights under {' and '.join(fitting)}. Add #key=NAME to the model, to choose.")
    if not fitting:
        names = {_WRAPPERS.sub("", name) for name in max(found.values(), key=len)}
        lacking, spare = sorted(wanted.keys() - names), sorted(names - wanted.keys())
        fault = f"it lacks {lacking[0]}" if lacking else f"the module has no {spare[0]}"
        raise InputError(f"{path} holds another model's weights: {fault}. Check the class and its arguments.")
    try:
        module.load_state_dict(next(iter(fitting.values())), strict=False)
    except RuntimeError as error:
        fault = first_line(RuntimeError(str(error).partition("\n")[2]))
        raise InputError(f"{path} does not fit the module: {fault}. Check the class's arguments.") from error


def _read(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"The weights {path} do not exist.")
    try:
        if path.suffix.lower() == ".safetensors":
            require_extra("torch", "A .safetensors file")
            from safetensors.torch import load_file

            return load_file(path)
        with torch.serialization.safe_globals(_HARMLESS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:
        named = re.search(r"GLOBAL ([\w.]+)", str(error))
        cause = f"it holds a {named[1]}, and loading that could run code" if named else "it is no whole state dict"
        raise InputError(f"Cannot read {path}: {cause}. Save module.state_dict() alone.") from error


def _state_dicts(stored: Any, place: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(stored, Mapping) and len(place) < 200:  # A dict may hold itself.
        if tensors := {str(name): value for name, value in stored.items() if torch.is_tensor(value)}:
            yield place, tensors
        for name, value in stored.items():
            yield from _state_dicts(value, f"{place}.{name}".removeprefix("."))


def _renamed(state: dict[str, Any], wanted: dict[str, str]) -> dict[str, Any] | None:
    """Under the module's names, if it has all of them and no others, after any prefix such as Lightning's `model.`."""
    plain = {_WRAPPERS.sub("", name): value for name, value in state.items()}
    needed = {name for name in wanted if not name.endswith("num_batches_tracked")}  # Old files have no such counts.
    for prefix in ("", *{name.partition(".")[0] + "." for name in plain}):
        own = {name.removeprefix(prefix): value for name, value in plain.items() if name.startswith(prefix)}
        rivals = [name for name in plain if not name.startswith(prefix) and name.partition(".")[2] in needed]
        if needed <= own.keys() <= wanted.keys() and not rivals:
            return {wanted[name]: value for name, value in own.items()}
    return None


def load_file(path: Path, *, trust: bool) -> tuple[Any, tuple[int | None, ...] | None]:
    """The module in a TorchScript or `.pt2` file, and its input's shape if the file has that."""
    members = []
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            members = [name.partition("/")[2] for name in archive.namelist()]
    is_script = "constants.pkl" in members
    if not (is_script or "archive_format" in members or path.suffix.lower() == ".pt2"):
        raise InputError(
            f"{path} is no TorchScript or exported program. If it holds weights, name their class as module:Class, "
            "and give the file as `weights`. A pickled module is never loaded, since that would run its code."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            if not trust and (risk := next(_script_risks(archive) if is_script else _program_risks(archive), None)):
                raise InputError(f"{path} holds {risk[:100]}, which may run code. If you trust it, add #trust=yes.")
        return _load_script(path, trust) if is_script else _load_program(path)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Cannot load {path}: {first_line(error)}.") from error


def _load_script(path: Path, trust: bool) -> tuple[Any, None]:
    module = torch.jit.load(path, map_location="cpu")
    if not trust and (found := re.search("aten::" + _ON_FILES.pattern, str(module.inlined_graph))):
        raise InputError(f"{path} calls {found[0]}, which uses files. If you trust it, add #trust=yes.")
    return module, None


def _load_program(path: Path) -> tuple[Any, tuple[int | None, ...]]:
    with path.open("rb") as file:
        program = torch.export.load(file)
    if len(names := program.graph_signature.user_inputs) != 1:
        raise InputError(f"{path} takes {len(names)} inputs. Export a module that takes only the batch.")
    (example,) = (node.meta["val"] for node in program.graph.nodes if node.name == names[0])
    program._guards_code = []  # That is Python source from the file.
    module, order = program.module(), example.dim_order()
    # Its views are only valid for inputs that lie in memory as the example did, which may have been transposed.
    module.register_forward_pre_hook(lambda _, own: own[0].permute(order).contiguous().permute(*np.argsort(order)))
    return module, tuple(size if isinstance(size, int) else None for size in example.shape)


def _script_risks(archive: zipfile.ZipFile) -> Iterator[str]:
    """Only such a method runs while the file is loaded. What `forward` calls is checked afterwards."""
    code = (archive.read(member) for member in archive.infolist() if member.filename.lower().endswith(".py"))
    return ("a method __setstate__" for text in code if b"__setstate__" in text)


def _program_risks(archive: zipfile.ZipFile) -> Iterator[str]:
    for member in archive.infolist():
        if not _PROGRAM_MEMBERS.fullmatch(name := member.filename.partition("/")[2]):
            yield name
        elif name.endswith(".json") and not name.startswith("extra/"):
            yield from _text_risks(json.loads(archive.read(member)))
        elif name.startswith("data/sample_inputs/") and member.file_size:
            try:
                torch.load(io.BytesIO(archive.read(member)), weights_only=True)
            except Exception:
                yield f"pickled objects in {name}"


def _text_risks(node: Any, key: str = "") -> Iterator[str]:
    if key == "use_pickle" and node:
        yield "a pickled object"
    elif isinstance(node, str):
        if re.sub(_PROGRAM_TEXTS.get(key, r"[\w.-]"), "", node) or (key == "target" and _ON_FILES.search(node)):
            yield f"the {key or 'name'} {node}"
    elif isinstance(node, list):
        for item in node:
            yield from _text_risks(item, key)
    elif isinstance(node, dict):
        for name, value in node.items():
            yield from _text_risks(name)
            yield from () if name in _UNREAD and key != "config" else _text_risks(value, name)


def as_onnx(module: Any, example: np.ndarray, choose: Choose, opset: int) -> Any:
    """The ONNX model of the module's chosen output."""

    class Scores(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, inputs: Any) -> Any:
            return choose(named_outputs(self.module(inputs)))

    names = {"input_names": ["inputs"], "output_names": ["scores"]}
    with in_mode(scores := Scores(), training=False):
        program = torch.onnx.export(_exported(scores, example), opset_version=opset, verbose=False, **names)
    for node in (model := program.model_proto).graph.node:
        del node.metadata_props[:]  # They have this machine's paths.
    return model


def _exported(module: Any, example: np.ndarray) -> Any:
    """Each axis but the short one of the channels stays open, if the module's code allows that."""
    axes = {axis: torch.export.Dim.AUTO for axis, size in enumerate(example.shape) if axis == 0 or size > 9}
    return torch.export.export(module, (as_input(module, 0 * example),), dynamic_shapes=(axes,))


def save_program(module: Any, example: np.ndarray, file: IO[bytes]) -> None:
    """The module as a `.pt2` file that needs no class."""
    with in_mode(module, training=False):
        program = _exported(module, example)
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It has this machine's paths.
    torch.export.save(program, file)
