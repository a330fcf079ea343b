"""Downloads a recipe's corpus into the user's cache directory."""

import hashlib
from pathlib import Path

from jaxformer.config import Download
from jaxformer.errors import UserError

_LOCAL_COPY_HINT = "If you have the files, give their directory with --data."


def download_corpus(download: Download) -> Path:
    """Downloads the files that are not cached, verifies them, and returns their directory."""
    import pooch

    # Content-addressed: mirrors of a corpus share the directory, and different corpora never do.
    content_hash = hashlib.sha256(repr(sorted(download.sha256.items())).encode()).hexdigest()
    directory = pooch.os_cache("jaxformer") / "corpora" / content_hash[:16]
    for name, checksum in download.sha256.items():
        if Path(name).name != name:
            raise UserError(f"data.download.sha256 takes plain file names, not {name!r}.")
        url = f"{download.url.rstrip('/')}/{name}"
        if not url.startswith(("http://", "https://")):
            raise UserError(f"data.download.url must start with https:// or http://: {url}")
        try:
            pooch.retrieve(url, f"sha256:{checksum}", fname=name, path=directory)
        except OSError as error:
            raise UserError(
                f"Cannot download {url}: {describe_download_error(error)}. {_LOCAL_COPY_HINT}"
            ) from error
        except ValueError as error:
            raise UserError(f"{url} does not match its checksum. {_LOCAL_COPY_HINT}") from error
    return directory


def describe_download_error(error: BaseException) -> str:
    """Returns the cause of a failed download on one line. HTTP libraries wrap it several times."""
    from ssl import SSLError

    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    for link in chain:
        if (response := getattr(link, "response", None)) is not None:
            return f"the server answered {response.status_code}"
        if isinstance(link, SSLError):
            return f"TLS error: {getattr(link, 'verify_message', None) or link.reason or link}"
    root = chain[-1]
    message = getattr(root, "strerror", None) or str(root).strip() or type(root).__name__
    return message.partition("\n")[0]
