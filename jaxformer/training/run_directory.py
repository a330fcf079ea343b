"""The run directory: its lock, and the settings, tokenizer and corpus that it belongs to."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from jaxformer.config import Config
from jaxformer.config_loader import dump_config, load_config
from jaxformer.data.corpus import Corpora
from jaxformer.errors import UserError
from jaxformer.files import read_json, write_bytes_atomically, write_directory_atomically
from jaxformer.saved_model.adapters import FROZEN_WEIGHTS_FILE
from jaxformer.saved_model.checkpoint import RUN_FORMAT_VERSION
from jaxformer.tokenizer import TOKENIZER_CLASSES, Tokenizer
from jaxformer.training.checkpoints import CheckpointStore
from jaxformer.training.history import ValidationResult
from jaxformer.training.resolve import ResolvedRun

MUTABLE_TRAIN_KEYS = {"epochs", "max_steps", "patience", "log_every", "checkpoint_every"}
MUTABLE_TRAIN_KEYS |= {"accumulation", "remat", "precision", "implementation", "keep_checkpoints"}
"""The `train` settings that a resumed run may change."""
IGNORED_FILE_PATTERNS = (".*", "lost+found", "*.log", "*.out", "*.err")
"""Files that a directory may contain and still become a run."""


class RunManifest(BaseModel):
    """The contents of run.json. The field names are part of the run format."""

    format_version: int = RUN_FORMAT_VERSION
    tokenizer: str = ""
    origin: dict[str, Any] = {}
    """The corpus fingerprint, and the vocabulary size that was trained on it."""
    row_alignment: int = 8
    """Determines the row lengths and so the batches, whichever device the run resumes on."""
    tokenizer_files: list[str] = []
    """The files that this run wrote in tokenizer/."""
    added_row_count: int = 0
    """The embedding rows that fine-tuning added, which LoRA trains."""
    model_validation: ValidationResult | None = None
    """The validation of the weights in model/."""


class RunDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model_path = path / "model"
        self.frozen_path = path / FROZEN_WEIGHTS_FILE
        self.cache_path = path / "cache"
        self.checkpoints = CheckpointStore(path / "checkpoints")
        self._manifest_path = path / "run.json"
        self._lock_path = path / "run.lock"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        is_run = self._manifest_path.exists() or self._lock_path.exists()
        if not is_run and self.path.exists() and self._has_other_files():
            raise UserError(f"{self.path} has other files and is not a run. Choose another --out.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._lock_path, timeout=0).acquire()
        except Timeout:
            raise UserError(
                f"Another process is training in {self.path}. Stop it, or choose another --out."
            ) from None
        with lock:
            if not self._manifest_path.exists():
                self._write_manifest(RunManifest())
            yield

    def has_checkpoint(self) -> bool:
        """Raises `UserError` for a newer format, or if starting over would overwrite a model."""
        self.read_manifest()
        if self.model_path.exists() and not self.checkpoints.list_steps():
            raise UserError(
                f"{self.path} has a model but no checkpoint to resume from. Choose another "
                f"--out; add train.init_from={self.path} to start from that model."
            )
        return bool(self.checkpoints.list_steps())

    def has_tokenizer_for(self, config: Config, corpora: Corpora) -> bool:
        return self.read_manifest().origin == _describe_origin(config, corpora)

    def initialize(self, run: ResolvedRun, row_alignment: int) -> None:
        tokenizer_path, old_names = self.path / "tokenizer", self.read_manifest().tokenizer_files
        self._write_manifest(RunManifest(tokenizer_files=old_names))
        for path in tokenizer_path.glob("*"):
            if path.name in old_names:
                path.unlink()
        with write_directory_atomically(tokenizer_path) as staging:
            run.tokenizer.save(staging)
            names = sorted(path.name for path in staging.iterdir())
        self.write_config(run.config)
        manifest = RunManifest(
            tokenizer=run.tokenizer.kind,
            origin=_describe_origin(run.config, run.corpora),
            row_alignment=row_alignment,
            tokenizer_files=names,
            added_row_count=run.added_row_count,
        )
        self._write_manifest(manifest)

    def write_model_validation(self, result: ValidationResult) -> None:
        self._write_manifest(self.read_manifest().model_copy(update={"model_validation": result}))

    def inherit_schedule(self, config: Config) -> Config:
        """Returns `config` with a resumed run's own `train.fit_schedule`, unless it sets one."""
        if "fit_schedule" in config.train.model_fields_set or not self.has_checkpoint():
            return config
        return _set_fit_schedule(config, self.read_config().train.fit_schedule)

    def write_config(self, config: Config) -> None:
        write_bytes_atomically(self.path / "config.yaml", dump_config(config).encode())

    def read_config(self) -> Config:
        config = load_config(self.path / "config.yaml")
        # A run that is older than this setting used its schedule as configured.
        has_setting = "fit_schedule" in config.train.model_fields_set
        return config if has_setting else _set_fit_schedule(config, False)

    def read_tokenizer(self) -> Tokenizer:
        return TOKENIZER_CLASSES[self.read_manifest().tokenizer].load(self.path / "tokenizer")

    def check_compatible(self, run: ResolvedRun) -> None:
        """Raises a `UserError` that lists every difference between `run` and the stored run."""
        stored = self.read_config()
        old, new = _get_immutable_settings(stored), _get_immutable_settings(run.config)
        changed_keys = [key for key in old if key in new and old[key] != new[key]]
        changes = [f"{key} was {old[key]}, not {new[key]}" for key in changed_keys]
        old_model, new_model = stored.train.init_from, run.config.train.init_from
        if old_model != new_model and not _has_moved(old_model, new_model):
            changes.append(f"train.init_from was {old_model}, not {new_model}")
        if self.read_manifest().origin.get("corpus") != run.corpora.fingerprint:
            changes.append("the corpus is not the same (its files, weights or held-out pairs)")
        if run.tokenizer.fingerprint != self.read_tokenizer().fingerprint:
            changes.append("the tokenizer is not the same")
        if changes:
            raise UserError(
                f"{self.path} contains another run: {'; '.join(changes)}.\nChoose another --out; "
                f"add train.init_from={self.path} to start from its weights."
            )

    def read_manifest(self) -> RunManifest:
        version = read_json(self._manifest_path, dict[str, Any]).get("format_version")
        if not isinstance(version, int):
            raise UserError(f"{self._manifest_path} has no format_version. Choose another --out.")
        if version > RUN_FORMAT_VERSION:
            raise UserError(f"{self.path} has run format {version}. It needs a newer jaxformer.")
        return read_json(self._manifest_path, RunManifest)

    def _write_manifest(self, manifest: RunManifest) -> None:
        write_bytes_atomically(self._manifest_path, manifest.model_dump_json().encode())

    def _has_other_files(self) -> bool:
        return self.path.is_file() or not all(
            any(map(path.match, IGNORED_FILE_PATTERNS)) for path in self.path.iterdir()
        )


def _set_fit_schedule(config: Config, fit_schedule: bool) -> Config:
    train = config.train.model_copy(update={"fit_schedule": fit_schedule})
    return config.model_copy(update={"train": train})


def _describe_origin(config: Config, corpora: Corpora) -> dict[str, Any]:
    is_trained = not (config.train.init_from or config.tokenizer.path)
    vocab_size = config.tokenizer.vocab_size if is_trained else None
    return {"corpus": corpora.fingerprint, "pieces": vocab_size}


def _get_immutable_settings(config: Config) -> dict[str, Any]:
    """Omits paths, so that files may move: their contents are compared instead."""
    unused_keys = set() if config.train.schedule == "step" else {"decay_epochs", "decay_rate"}
    sections = {
        "data": config.data.model_dump(include={"source", "target"}),
        "tokenizer": config.tokenizer.model_dump(exclude={"path"}),
        "model": config.model.model_dump(),
        "train": config.train.model_dump(exclude=MUTABLE_TRAIN_KEYS | unused_keys | {"init_from"}),
    }
    return {f"{name}.{key}": sections[name][key] for name in sections for key in sections[name]}


def _has_moved(old_path: str | None, new_path: str | None) -> bool:
    if not (old_path and new_path) or "://" in old_path:
        return False
    return Path(old_path).name == Path(new_path).name and not Path(old_path).exists()
