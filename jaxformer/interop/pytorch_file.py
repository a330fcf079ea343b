"""Reads the files of `torch.save` without PyTorch, and without running code from them.

Such a file is a pickle that refers to raw storages. They are members of a zip archive or, before
PyTorch 1.6, follow the pickle.
"""

import pickle
import struct
import zipfile
from collections import OrderedDict
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from jaxformer.saved_model.mapping import map_file
from jaxformer.saved_model.weights import Weights

_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    "DoubleStorage": np.dtype(np.float64),
    "FloatStorage": np.dtype(np.float32),
    "HalfStorage": np.dtype(np.float16),
    "BFloat16Storage": np.dtype(ml_dtypes.bfloat16),
}


class _TensorView(NamedTuple):
    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _TensorUnpickler(pickle.Unpickler):
    """Imports nothing: a pickle can build only containers and descriptions of tensors."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.dtypes: dict[str, np.dtype] = {}
        """The type of each storage, by key."""

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda *arguments: _TensorView(*arguments[:4])
            case "torch._utils", "_rebuild_parameter":
                return lambda tensor, *_: tensor
            case "torch", _ if name in _STORAGE_DTYPES:
                return name
        raise pickle.UnpicklingError(f"it refers to {module + '.' + name!r}")

    def persistent_load(self, pid: Any) -> str:
        _, storage_type, key, _, _, *view = pid
        if any(view):
            raise pickle.UnpicklingError("it has a storage view, from before PyTorch 1.0")
        self.dtypes[key] = _STORAGE_DTYPES[storage_type]
        return key


def map_pytorch_file(path: Path) -> Weights:
    """Returns read-only views of the tensors in `path`. An invalid file raises any `Exception`."""
    content = map_file(path)
    read = _read_archive if content[:2].tobytes() == b"PK" else _read_legacy
    views, storages = read(path, content)
    tensors = {}
    for name, view in views.items():
        storage = storages[view.storage_key]
        offset, *strides = (storage.itemsize * count for count in (view.offset, *view.strides))
        # NumPy verifies that the view lies within the buffer.
        tensors[name] = np.ndarray(
            view.shape, storage.dtype, storage.view(np.uint8), offset, strides
        )
    return tensors


def _read_archive(path: Path, content: np.ndarray) -> tuple[dict[str, _TensorView], Weights]:
    with zipfile.ZipFile(path) as archive:
        root = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{root}/data.pkl") as file:
            unpickler = _TensorUnpickler(file)
            views = unpickler.load()
        storages = {}
        for key, dtype in unpickler.dtypes.items():
            member = archive.getinfo(f"{root}/data/{key}")
            if member.compress_type != zipfile.ZIP_STORED:
                raise ValueError("its tensors are compressed")
            # A local header has 30 bytes, and ends with the lengths of two fields that follow it.
            lengths = struct.unpack_from("<HH", content.data, member.header_offset + 26)
            start = member.header_offset + 30 + sum(lengths)
            storages[key] = content[start : start + member.file_size].view(dtype)
    return views, storages


def _read_legacy(path: Path, content: np.ndarray) -> tuple[dict[str, _TensorView], Weights]:
    with path.open("rb") as file:
        magic_number, _version, _platform = (_TensorUnpickler(file).load() for _ in range(3))
        if magic_number != _LEGACY_MAGIC_NUMBER:
            raise ValueError("it is not a PyTorch file")
        unpickler = _TensorUnpickler(file)
        views, keys = unpickler.load(), _TensorUnpickler(file).load()
        position = file.tell()
    storages = {}
    for key in keys:  # Each storage is its element count, then its elements.
        (count,) = struct.unpack_from("<Q", content.data, position)
        start, position = position + 8, position + 8 + count * unpickler.dtypes[key].itemsize
        storages[key] = content[start:position].view(unpickler.dtypes[key])
    return views, storages
