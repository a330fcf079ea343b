"""Reads the tensors of a Hugging Face checkpoint without executing any of its code."""

from dataclasses import dataclass
from pathlib import Path

from jaxformer.errors import UserError
from jaxformer.files import read_json
from jaxformer.interop.pytorch_file import map_pytorch_file
from jaxformer.interop.repository import Repository
from jaxformer.saved_model.mapping import map_safetensors
from jaxformer.saved_model.weights import Weights

_SAFETENSORS_FILES = ("model.safetensors", "model.safetensors.index.json")
_PYTORCH_FILES = ("pytorch_model.bin", "pytorch_model.bin.index.json")


@dataclass
class _ShardIndex:
    weight_map: dict[str, str]


def map_tensors(repository: Repository) -> Weights:
    """Returns the memory-mapped tensors of all shards, with the checkpoint's names and types."""
    tensors: Weights = {}
    for path in _find_shards(repository):
        tensors |= _map_safetensors(path) if path.suffix == ".safetensors" else _map_pytorch(path)
    return tensors


def _find_shards(repository: Repository) -> list[Path]:
    path = repository.find_file(*_SAFETENSORS_FILES, *_PYTORCH_FILES)
    if path is None:
        raise UserError(f"{repository} has no model.safetensors or pytorch_model.bin.")
    if path.suffix != ".json":
        return [path]
    names = sorted(set(read_json(path, _ShardIndex).weight_map.values()))
    return [repository.require_file(Path(name).name) for name in names]


def _map_safetensors(path: Path) -> Weights:
    try:
        return map_safetensors(path)[0]
    except (OSError, ValueError) as error:
        raise UserError(f"{path} is damaged ({error}). Download it again.") from error


def _map_pytorch(path: Path) -> Weights:
    try:
        return map_pytorch_file(path)
    except Exception as error:  # Unpickling damaged data raises almost any type.
        raise UserError(
            f"{path} is damaged, or contains something other than tensors ({error})."
        ) from error
