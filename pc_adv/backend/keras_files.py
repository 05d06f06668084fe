"""Writing and reading `.keras` files."""

import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import h5py
import keras
import numpy as np

from pc_adv.support.errors import InputError, first_line
from pc_adv.support.files import staged
from pc_adv.support.plugins import register_functions

CONFIG_MEMBER, _WEIGHTS_MEMBER = "config.json", "model.weights.h5"
_HUGE_KERNEL = 1 << 24
_sources: WeakKeyDictionary[keras.Model, Path] = WeakKeyDictionary()


def save_exactly(model: keras.Model, path: Path) -> None:
    """Save an ordinary `.keras` file, which is compact only if that changes no weight."""
    if all(values.size < _HUGE_KERNEL and np.array_equal(_narrowed(values), values) for values in model.get_weights()):
        save_compact(model, path)
        return
    with staged(path) as temporary:
        model.save(temporary)


def save_compact(model: keras.Model, path: Path) -> None:
    """Save an ordinary `.keras` file with its kernels in 16 bits. Keras widens them again on loading.

    Vectors (biases, batch-norm statistics) keep 32 bits, as does a kernel that 16 would distort. So does whatever is
    not trained, since it may be a table of positions or a data set's mean.
    A huge kernel is also rounded to a grid and deflated by HDF5, which leaves it under 8 bits a value.
    """
    with staged(path) as temporary:
        model.save(temporary)
        with zipfile.ZipFile(temporary) as archive:
            members = {name: archive.read(name) for name in archive.namelist()}
        constants = {own.numpy().tobytes() for own in model.non_trainable_weights}
        members[_WEIGHTS_MEMBER] = _with_half_kernels(members[_WEIGHTS_MEMBER], constants)
        with zipfile.ZipFile(temporary, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)


def _with_half_kernels(weights: bytes, constants: set[bytes]) -> bytes:
    buffer = io.BytesIO()
    with h5py.File(io.BytesIO(weights)) as source, h5py.File(buffer, "w") as target:

        def copy(name: str, item: h5py.Group | h5py.Dataset) -> None:
            if isinstance(item, h5py.Group):
                copied = target.require_group(name)
            elif item[()].tobytes() in constants:
                copied = target.create_dataset(name, data=item[()])
            elif item.size >= _HUGE_KERNEL and item.dtype == np.float32:
                values = _narrowed(_on_grid(item[()]))
                copied = target.create_dataset(name, data=values, compression="gzip", shuffle=True)
            else:
                copied = target.create_dataset(name, data=_narrowed(item[()]))
            copied.attrs.update(item.attrs)

        source.visititems(copy)
    return buffer.getvalue()


def _on_grid(values: np.ndarray) -> np.ndarray:
    """Multiples of a power of two near an eighth of the values' spread. The error is at most 5% of that spread."""
    step = np.float32(2 ** np.round(np.log2(max(values.std(), 1e-30) / 8)))
    return np.asarray(np.round(values / step) * step)


def _narrowed(values: np.ndarray) -> np.ndarray:
    is_kernel = values.ndim >= 2 and values.dtype == np.float32 and values.size > 0
    fits = is_kernel and 1e-3 < np.abs(values).max() < np.finfo(np.float16).max
    return values.astype(np.float16) if fits else values


def load_keras_file(path: Path) -> keras.Model:
    """Load a `.keras` file, an unzipped one or an `.h5` file in Keras's safe mode, which runs no code from it."""
    if not (path.is_dir() or zipfile.is_zipfile(path) or is_h5_file(path)):
        raise InputError(f"{path} is not a whole .keras file. Save it again with model.save('NAME.keras').")
    try:
        register_functions(_own_functions(path))
        model = keras.saving.load_model(path, compile=False, safe_mode=True)
    except InputError:
        raise
    except Exception as error:
        unknown = re.findall(r"Could not locate (?:class|function) '(\w+)'", str(error))
        stored_by = re.findall(r"'module': '(pc_adv|capsnet_gtsrb)\.[\w.]+', 'class_name': '(\w+)'", str(error))
        if unknown and (package := {name: package for package, name in stored_by}.get(unknown[-1])):
            raise InputError(f"{path} is a {unknown[-1]}. Open it with {package.replace('_', '-')}.") from error
        if unknown:
            raise InputError(
                f"{path} uses {unknown[-1]}, which Keras does not know. Name the module that defines it with `import`."
            ) from error
        raise InputError(f"Cannot load {path}: {first_line(error)}.") from error
    _sources[model] = path.resolve()
    return model


def _own_functions(path: Path) -> list[str]:
    """The names of the functions in a model's file that are not Keras's."""
    names = []

    def note(entry: dict[str, Any]) -> None:
        if entry.get("class_name") == "function" and str(entry.get("module")).partition(".")[0] != "keras":
            names.append(str(entry.get("config")))

    if is_h5_file(path):
        with h5py.File(path) as file:
            if "model_config" not in file.attrs:
                raise InputError(f"{path} holds no model, at most its weights. Build it in a module:function.")
            json.loads(file.attrs["model_config"], object_hook=note)
    else:
        json.loads(((path if path.is_dir() else zipfile.Path(path)) / CONFIG_MEMBER).read_bytes(), object_hook=note)
    return names


def is_h5_file(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5") and bool(h5py.is_hdf5(path))


def source_file(model: object) -> Path | None:
    """The file that a model was loaded from, if it was."""
    return _sources.get(model) if isinstance(model, keras.Model) else None
