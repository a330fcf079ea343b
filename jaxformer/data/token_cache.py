"""The token cache: a tokenized, packed corpus on disk, read through memory maps."""

import json
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from zlib import crc32

import numpy as np

from jaxformer.data.packing import RaggedArray, concatenate_ranges
from jaxformer.files import read_json, write_json

FORMAT_VERSION = 1
"""Increment this when the same corpus would give different files, so that caches are rebuilt."""

_SIDES = ("source", "target")
_MANIFEST_FILE = "manifest.json"


@dataclass(frozen=True)
class Manifest:
    """The cache's metadata. The field names are the keys of the stored file."""

    token_type: str
    row_lengths: tuple[int, int]
    corpus_rows: list[int]
    """The row count of each corpus. A corpus's rows are contiguous."""
    validation: list[tuple[str, str]]
    validation_overlap: int
    summaries: list[str]
    checksum: int | None = None
    """Covers the other fields. The caches of older runs have none."""
    validation_sizes: list[int] | None = None
    """How many of `validation` each direction has, in order; None with one direction."""

    def compute_checksum(self) -> int:
        *fields, _, sizes = astuple(self)
        return crc32(json.dumps([*fields, *(sizes or [])]).encode())


def append_tokens(directory: Path, dtype: str, source: RaggedArray, target: RaggedArray) -> None:
    """Appends a chunk of pairs to the token files in `directory`."""
    for name, side in zip(_SIDES, (source, target), strict=True):
        with (directory / f"{name}.tokens").open("ab") as file:
            file.write(side.values.astype(dtype).tobytes())


def write_index(
    directory: Path, lengths: np.ndarray, kept: np.ndarray, rows: np.ndarray, manifest: Manifest
) -> None:
    """Completes a cache after the last `append_tokens`.

    Args:
        directory: The directory with the token files.
        lengths: [pair count, 2] source and target lengths of all appended pairs.
        kept: [kept count] indices of the pairs to train on.
        rows: [kept count] row index of each of those pairs.
        manifest: The metadata to store.
    """
    for name, side_lengths in zip(_SIDES, lengths.T, strict=True):
        np.save(directory / f"{name}_offsets.npy", _compute_offsets(side_lengths))
    np.save(directory / "row_pairs.npy", kept[np.argsort(rows, kind="stable")])
    np.save(directory / "row_offsets.npy", _compute_offsets(np.bincount(rows)))
    checksum = manifest.compute_checksum()
    fields = vars(replace(manifest, checksum=checksum))
    write_json(directory / _MANIFEST_FILE, {k: v for k, v in fields.items() if v is not None})


class TokenCache:
    """Opening a damaged cache raises `UserError`, `OSError`, `EOFError` or `ValueError`."""

    def __init__(self, directory: Path) -> None:
        def map_array(name: str) -> np.ndarray:  # An ndarray view indexes faster than a memmap.
            return np.asarray(np.load(directory / f"{name}.npy", mmap_mode="r"))

        self.manifest = read_json(directory / _MANIFEST_FILE, Manifest)
        self._row_pairs, self._row_offsets = map_array("row_pairs"), map_array("row_offsets")
        _check_manifest(self.manifest, row_count=len(self._row_offsets) - 1)
        self._sides = []
        for name in _SIDES:
            path, offsets = directory / f"{name}.tokens", map_array(f"{name}_offsets")
            tokens = np.memmap(path, self.manifest.token_type, "r", shape=(int(offsets[-1]),))
            self._sides.append((np.asarray(tokens), offsets))

    def read_rows(self, rows: np.ndarray) -> tuple[RaggedArray, RaggedArray, np.ndarray]:
        """Returns the sources and targets in `rows`, and the pair count of each row."""
        pairs, pair_counts = _gather_slices(self._row_pairs, self._row_offsets, rows)
        source, target = (_gather_slices(tokens, offsets, pairs) for tokens, offsets in self._sides)
        return source, target, pair_counts


def _check_manifest(manifest: Manifest, row_count: int) -> None:
    if not (
        manifest.checksum in (None, manifest.compute_checksum())
        and manifest.token_type in ("uint16", "int32")
        and min(*manifest.row_lengths, *manifest.corpus_rows, len(manifest.validation)) > 0
        and sum(manifest.corpus_rows) == row_count
        and len(manifest.summaries) == len(manifest.corpus_rows)
    ):
        raise ValueError(f"{_MANIFEST_FILE} does not describe this token cache.")


def _gather_slices(values: np.ndarray, offsets: np.ndarray, indices: np.ndarray) -> RaggedArray:
    starts = offsets[indices]
    lengths = offsets[indices + 1] - starts
    return RaggedArray(values[concatenate_ranges(starts, lengths)], lengths)


def _compute_offsets(lengths: np.ndarray) -> np.ndarray:
    return np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)
