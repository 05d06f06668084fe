"""A glTF file's JSON and the arrays that it points to."""

import base64
import json
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np

from pc_adv.clouds.files.limits import MAX_BYTES, MAX_POINTS, check_count, check_whole
from pc_adv.support.errors import InputError

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
_COMPRESSIONS = ("draco", "meshopt", "spz")


class Document:
    """A `.gltf` or `.glb` file. Its buffers are embedded, or are files in its folder; nothing else is opened."""

    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        text, self._embedded = _glb_chunks(content) if content.startswith(b"glTF") else (content, b"")
        try:
            self.tree: dict[str, Any] = json.loads(text)
        except ValueError as error:
            raise InputError("it is neither GLB nor whole JSON. It may be cut off.") from error
        if not str(self.tree.get("asset", {}).get("version")).startswith("2."):
            raise InputError("it is not glTF version 2. Export it as that.")
        for extension in self.tree.get("extensionsRequired", []):
            if any(name in extension for name in _COMPRESSIONS):
                raise InputError(f"it is compressed with {extension[:60]}. Export it without compression.")
        self._folder = path.parent.resolve()
        self._buffers: dict[int, bytes] = {}

    def count(self, accessor: int) -> int:
        """How many rows an accessor declares."""
        return int(self.tree["accessors"][accessor]["count"])

    def array(self, accessor: int) -> np.ndarray:
        """An accessor's values, float64 `[rows, components]`."""
        described = self.tree["accessors"][accessor]
        count, width, component = described["count"], _WIDTHS[described["type"]], described["componentType"]
        if count > 3 * MAX_POINTS:
            check_count(count, "values in one array")
        if "bufferView" in described:
            values = self._view(described, count, width, component).astype(np.float64)
        else:
            values = np.zeros((count, width))
        if sparse := described.get("sparse"):
            rows = self._view(sparse["indices"], sparse["count"], 1, sparse["indices"]["componentType"])
            values[rows[:, 0]] = self._view(sparse["values"], sparse["count"], width, component)
        if described.get("normalized"):
            values = np.maximum(values / np.iinfo(_COMPONENTS[component]).max, -1)
        return values

    def _view(self, place: dict[str, Any], count: int, width: int, component: int) -> np.ndarray:
        view, kind = self.tree["bufferViews"][place["bufferView"]], np.dtype(_COMPONENTS[component])
        data = memoryview(self._buffer(view["buffer"]))[view.get("byteOffset", 0) :][: view["byteLength"]]
        start, stride = place.get("byteOffset", 0), view.get("byteStride") or width * kind.itemsize
        check_whole(len(data), start + (count - 1) * stride + width * kind.itemsize, "bytes in an array")
        return np.ndarray((count, width), kind, data, start, (stride, kind.itemsize))

    def _buffer(self, number: int) -> bytes:
        if number not in self._buffers:
            uri = self.tree["buffers"][number].get("uri")
            self._buffers[number] = self._embedded if uri is None else self._load(uri)
        return self._buffers[number]

    def _load(self, uri: str) -> bytes:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        relative = Path(unquote(uri))
        # Judged by its spelling first, since Windows goes to the network even to resolve \\host\share.
        is_local = not urlsplit(uri).scheme and not relative.anchor
        if not (is_local and (self._folder / relative).resolve().is_relative_to(self._folder)):
            raise InputError(f"its data is at {uri[:80]!r}, outside its folder, and is not opened. Export it as GLB.")
        path = self._folder / relative
        if not path.is_file():
            raise InputError(f"its data is in {uri[:80]!r}, which is missing. Copy that file with it.")
        if path.stat().st_size + sum(map(len, self._buffers.values())) > MAX_BYTES:
            raise InputError(f"its data is over the limit of {MAX_BYTES / 1e9:g} GB. Thin it out first.")
        return path.read_bytes()


def _glb_chunks(content: bytes) -> tuple[bytes, bytes]:
    """The JSON and the binary chunk."""
    check_whole(len(content), 20, "header bytes")
    length, text_length = struct.unpack_from("<II", content, 8)
    check_whole(len(content), length, "bytes")
    text_end = 20 + text_length
    return content[20:text_end], content[text_end + 8 : length]
