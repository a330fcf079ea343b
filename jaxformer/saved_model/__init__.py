"""A model on disk: settings, weights and tokenizer in one relocatable directory."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from jaxformer.config import Config, DecodeConfig, Language, ModelConfig, Section
from jaxformer.data.directions import list_directions
from jaxformer.errors import UserError
from jaxformer.files import (
    is_empty_directory,
    read_json,
    report_write_errors,
    resolve_path,
    write_directory_atomically,
    write_json,
)
from jaxformer.languages import LanguagePair
from jaxformer.saved_model.checksums import check_tokenizer_files, hash_files, hash_run_tokenizer
from jaxformer.saved_model.weights import load_params, save_params
from jaxformer.tokenizer import TOKENIZER_CLASSES, TaggedTokenizer, Tokenizer

FORMAT_VERSION = 2
SETTINGS_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"


class _StoredSettings(Section):
    format_version: int
    source: Language
    target: Language
    directions: tuple[tuple[Language, Language], ...] = ()
    tokenizer: str
    tokenizer_sha256: dict[str, str] | None = None
    """The checksum of each tokenizer file. Format 1 has none."""
    model: ModelConfig
    decode: DecodeConfig


@dataclass(frozen=True)
class SavedModel:
    """A model: the architecture, parameters, tokenizer and languages."""

    config: ModelConfig
    params: dict[str, Any]
    """The parameter tree of `Transformer.init`, as float32 NumPy arrays."""
    tokenizer: Tokenizer
    source: str = "en"
    target: str = "de"
    decode: DecodeConfig = field(default_factory=DecodeConfig)
    """The default decoding settings."""
    added_row_count: int = field(default=0, kw_only=True)
    """The last embedding rows, which were appended after loading and are untrained."""
    directions: tuple[LanguagePair, ...] = ()
    """All directions of a multilingual model. If empty, any language tokens determine them."""

    @property
    def languages(self) -> LanguagePair:
        return LanguagePair(self.source, self.target)

    @classmethod
    def from_run(cls, config: Config, params: dict[str, Any], tokenizer: Tokenizer) -> Self:
        """Returns the model of a run with the settings `config`."""
        first, *others = directions = tuple(list_directions(config.data))
        if not others and not isinstance(tokenizer, TaggedTokenizer):
            directions = ()  # A pretrained model keeps the other languages that it knows.
        return cls(config.model, params, tokenizer, *first, config.decode, directions)

    def save(self, directory: Path) -> None:
        """Writes the model atomically: an interruption leaves `directory` complete or absent.

        Args:
            directory: A new or empty directory, or a model directory to overwrite.
        """
        directory = resolve_path(directory)
        may_overwrite = is_model_directory(directory) or is_empty_directory(directory)
        if directory.exists() and not may_overwrite:
            raise UserError(f"{directory} contains something other than a model. Use another path.")
        with report_write_errors(directory), write_directory_atomically(directory) as staging:
            self.tokenizer.save(staging)
            settings = _StoredSettings(
                format_version=FORMAT_VERSION,
                source=self.source,
                target=self.target,
                directions=self.directions,
                tokenizer=self.tokenizer.kind,
                tokenizer_sha256=hash_files(staging),
                model=self.config,
                decode=self.decode,
            )
            write_json(staging / SETTINGS_FILE, settings.model_dump())
            save_params(self.params, self.config, staging / WEIGHTS_FILE)

    @classmethod
    def load(cls, directory: Path, mapped: bool = False) -> Self:
        """Reads the model that `save` wrote to `directory`.

        Args:
            directory: A model directory.
            mapped: Whether `params` are read-only views of the file, and not copies in memory.

        Raises:
            UserError: If a file is missing, damaged or replaced, or its format version is newer.
        """
        directory = Path(directory).expanduser()
        settings = _read_settings(directory / SETTINGS_FILE)
        check_tokenizer_files(directory, settings.tokenizer_sha256 or hash_run_tokenizer(directory))
        tokenizer = TOKENIZER_CLASSES[settings.tokenizer].load(directory)
        if tokenizer.vocab_size != settings.model.vocab_size:
            raise UserError(
                f"The tokenizer in {directory} has {tokenizer.vocab_size:,} pieces, but "
                f"model.vocab_size={settings.model.vocab_size}. Restore the original tokenizer."
            )
        params = load_params(directory / WEIGHTS_FILE, settings.model, mapped)
        languages = settings.source, settings.target
        directions = tuple(LanguagePair(*pair) for pair in settings.directions)
        return cls(settings.model, params, tokenizer, *languages, settings.decode, directions)


def is_model_directory(directory: Path) -> bool:
    return (directory / SETTINGS_FILE).is_file()


def _read_settings(path: Path) -> _StoredSettings:
    version = read_json(path, dict[str, Any]).get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UserError(
            f"{path.parent} has model format {version}, and this jaxformer reads up to format "
            f"{FORMAT_VERSION}. Upgrade jaxformer."
        )
    settings = read_json(path, _StoredSettings)
    if settings.tokenizer not in TOKENIZER_CLASSES:
        raise UserError(f"{path} names an unknown tokenizer, {settings.tokenizer!r}.")
    return settings
