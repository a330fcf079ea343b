"""The files of a Hugging Face model, in a local directory or on the hub."""

import logging
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from jaxformer.data.download import describe_download_error
from jaxformer.errors import UserError

logger = logging.getLogger(__name__)


class Repository(ABC):
    @abstractmethod
    def find_file(self, *names: str) -> Path | None:
        """Returns the path of one of `names`, preferring earlier ones, or None if none exists."""

    def find_optional_file(self, name: str) -> Path | None:
        """Like `find_file`, for a file that many models do not have."""
        return self.find_file(name)

    def require_file(self, *names: str) -> Path:
        """Like `find_file`, but raises `UserError` if none exists."""
        if path := self.find_file(*names):
            return path
        raise UserError(f"{self} has no {' or '.join(names)}.")


@dataclass(frozen=True)
class LocalRepository(Repository):
    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def find_file(self, *names: str) -> Path | None:
        return next((self.path / name for name in names if (self.path / name).is_file()), None)


@dataclass(frozen=True)
class HubRepository(Repository):
    """Downloads each file on first use. A cached file needs no request."""

    name: str
    revision: str | None = None
    """A branch, tag, commit or pull request, such as `refs/pr/26`; by default `main`."""

    def __str__(self) -> str:
        return f"hf://{self.name}" + (f"@{self.revision}" if self.revision else "")

    def find_file(self, *names: str) -> Path | None:
        from huggingface_hub import errors, try_to_load_from_cache

        try:
            # Each value is a path, None if not cached, or a sentinel if the hub lacks the file.
            cached = {
                name: try_to_load_from_cache(self.name, name, revision=self.revision)
                for name in names
            }
        except errors.HFValidationError as error:
            raise UserError(f"{self} is not a valid model name. Write hf://OWNER/NAME.") from error
        paths = [path for path in cached.values() if isinstance(path, str)]
        downloads = (self._download_file(name) for name, path in cached.items() if path is None)
        return Path(paths[0]) if paths else next(filter(None, downloads), None)

    def find_optional_file(self, name: str) -> Path | None:
        from huggingface_hub import is_offline_mode

        try:
            return self.find_file(name)
        except UserError:
            if not is_offline_mode():
                raise
        logger.warning(f"HF_HUB_OFFLINE is set and {name} of {self} is not cached. Ignoring it.")
        return None

    def _download_file(self, name: str) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        try:
            return Path(hf_hub_download(self.name, name, revision=self.revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except errors.RevisionNotFoundError as error:
            raise UserError(f"hf://{self.name} has no revision {self.revision!r}.") from error
        except errors.RepositoryNotFoundError as error:
            raise UserError(
                f"The hub has no public model {self}. Check the name; for a private or gated "
                "model, run `hf auth login`."
            ) from error
        # hf_xet raises RuntimeError, and too large an HF_HUB_ETAG_TIMEOUT raises OverflowError.
        except (OSError, RuntimeError, OverflowError, errors.HTTPError) as error:
            response = getattr(error.__cause__, "response", None)
            if name != "config.json" and getattr(response, "status_code", None) == 404:
                return None  # A mirror omits the header that marks a missing file.
            reason = describe_download_error(error)
            raise UserError(
                f"Cannot download {name} of {self} ({reason}). Check the name and the connection, "
                "or give a directory that contains the model."
            ) from error
