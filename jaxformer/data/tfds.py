"""Reads corpora from tensorflow-datasets, which is imported on first use."""

import importlib
import os
import re
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout, suppress
from pathlib import Path
from typing import Any

from jaxformer.data.download import describe_download_error
from jaxformer.data.lines import NumberedPair, clean_line
from jaxformer.errors import UserError

SCHEME = "tfds://"

_NAME_PATTERN = re.compile(r"(\w+)(/[\w.-]+)?(:[\d.*]+)?")
_RECORDS_PER_READ = 4096


class TranslationDataset:
    """A translation dataset, downloaded and prepared on first use."""

    def __init__(self, name: str, source: str, target: str) -> None:
        self._languages = source, target
        try:
            self._builder = _prepare_builder(name, self._languages)
        except ImportError as error:
            raise UserError(
                f"{SCHEME}{name} needs the tfds extra: pip install 'jaxformer[tfds]'"
            ) from error
        self.splits: list[str] = list(self._builder.info.splits)
        if "train" not in self.splits:
            raise UserError(f"{SCHEME}{name} has no train split, only {', '.join(self.splits)}.")

    def get_files(self, split: str) -> list[Path]:
        return [Path(path) for path in self._builder.info.splits[split].filepaths]

    def read_pairs(self, split: str) -> Iterator[NumberedPair]:
        """Yields the record number, normalized source and normalized target of each pair."""
        from tensorflow_datasets.core.decode import DeserializeMethod
        from tensorflow_datasets.proto import tf_example_pb2

        # The records hold plain strings, so TFDS's general decoding would only cost time.
        records = self._builder.as_data_source(
            split, deserialize_method=DeserializeMethod.RAW_BYTES
        )
        for start in range(0, len(records), _RECORDS_PER_READ):
            indices = range(start, min(start + _RECORDS_PER_READ, len(records)))
            for number, record in enumerate(records.__getitems__(indices), start + 1):
                features = tf_example_pb2.Example.FromString(record).features.feature
                texts = (features[language].bytes_list.value[0] for language in self._languages)
                source, target = (clean_line(text.decode()) for text in texts)
                yield number, source, target


def _prepare_builder(name: str, languages: tuple[str, str]) -> Any:
    # With this and the options below, TFDS contacts no server but the dataset's own.
    os.environ.setdefault("NO_GCE_CHECK", "true")
    from tensorflow_datasets.core import download, file_adapters, visibility

    with visibility.set_availables_tmp([visibility.DatasetType.TFDS_PUBLIC]):
        builder = _find_builder(name)
    _check_languages(name, builder.info.features, languages)
    if not builder.is_prepared():
        download_config = download.DownloadConfig(try_download_gcs=False)
        try:
            with redirect_stdout(sys.stderr):
                builder.download_and_prepare(download_config=download_config)
        except ImportError:
            raise
        except Exception as error:  # TFDS's download, checksum and archive errors share no base.
            raise UserError(
                f"Cannot download and prepare {SCHEME}{name}: {describe_download_error(error)}\n"
                "If you have the corpus as text files, give their directory with --data."
            ) from error
    if builder.info.file_format != file_adapters.FileFormat.ARRAY_RECORD:
        raise UserError(
            f"{builder.data_dir} was not prepared in the ArrayRecord format. "
            "Set TFDS_DATA_DIR to another directory to have it prepared again."
        )
    return builder


def _find_builder(name: str) -> Any:
    """Prefers already prepared files, so that the dataset's code need not be installed."""
    from tensorflow_datasets.core import load, read_only_builder, registered

    if not (parts := _NAME_PATTERN.fullmatch(name)):
        raise UserError(f"Write a TFDS dataset as {SCHEME}NAME/CONFIG, not {SCHEME}{name}.")
    with suppress(registered.DatasetNotFoundError):
        return read_only_builder.builder_from_files(name)
    # TFDS's own search imports every family of datasets, and aborts at the first that fails.
    importlib.import_module("tensorflow_datasets.translate")
    try:
        dataset: Any = registered.imported_builder_cls(parts[1])
    except registered.DatasetNotFoundError as error:
        raise UserError(
            f"TFDS has no dataset {name!r}. Check the name, or TFDS_DATA_DIR for one of your own."
        ) from error
    try:
        return load.builder(name, try_gcs=False, file_format="array_record")
    except (ValueError, AssertionError) as error:
        configs = ", ".join(dataset.builder_configs) or "none"
        raise UserError(
            f"{parts[1]} has no such config or version as {name!r}. Its configs: {configs}."
        ) from error


def _check_languages(name: str, features: Any, languages: tuple[str, str]) -> None:
    from tensorflow_datasets.core.features import Text

    texts = [key for key, feature in features.items() if isinstance(feature, Text)]
    if not set(languages) <= set(texts):
        raise UserError(
            f"{SCHEME}{name} has text in {', '.join(texts) or 'no language'}, "
            f"not {' and '.join(languages)}. Set data.source and data.target."
        )
