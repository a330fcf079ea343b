"""Detects tokenizer files that are not the ones that the model was saved with."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxformer.errors import UserError
from jaxformer.files import read_json


def hash_files(directory: Path) -> dict[str, str]:
    """Returns the SHA-256 of each file in `directory`, by name."""
    return {path.name: _hash_file(path) for path in sorted(directory.iterdir()) if path.is_file()}


def check_tokenizer_files(directory: Path, expected: Mapping[str, str]) -> None:
    """Raises `UserError` if a file in `directory` does not have its `expected` SHA-256."""
    for name, checksum in expected.items():
        if _hash_file(directory / name) != checksum:
            raise UserError(
                f"{directory / name} is not the file that this model was trained with. "
                "Restore the original tokenizer."
            )


def hash_run_tokenizer(directory: Path) -> dict[str, str]:
    """Format 1 stores no checksums, but a run has a second copy of its model's tokenizer."""
    directory = directory.resolve()
    copy = directory.with_name("tokenizer") if directory.name == "model" else None
    if not (copy and copy.is_dir() and directory.with_name("run.json").is_file()):
        return {}
    return {name: value for name, value in hash_files(copy).items() if (directory / name).exists()}


def _hash_file(path: Path) -> str:
    """Hashes the value of a JSON file, so that its line endings and indentation may change."""
    if path.suffix == ".json":
        content = json.dumps(read_json(path, dict[str, Any]), sort_keys=True).encode()
        return hashlib.sha256(content).hexdigest()
    try:
        return hashlib.sha256(path.read_bytes()).hexdigest()
    except OSError as error:
        raise UserError(f"Cannot read the tokenizer {path}: {error.strerror}.") from error
