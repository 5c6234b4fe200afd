"""Downloading weights: published checkpoints from their authors, and files from the Hugging Face Hub."""

import logging
import re
import sys
import time
from pathlib import Path

from rretina._errors import UserError
from rretina._log import logger
from rretina.model.published import PUBLISHED, TERMS, name_by_hash

_TIMEOUT = 30  # Connection and read timeout in seconds.
_RETRY_DELAYS = (1, 4)  # In seconds.
_HUB_URL = re.compile(r"https://huggingface\.co/([^/]+/[^/]+)/resolve/main/(.+)")


def download_hub_file(repository: str, filename: str) -> Path:
    """The file's path in the Hub client's cache. The client retries, and honours HF_ENDPOINT and HF_HUB_OFFLINE.

    Raises:
        ConnectionError: With the name of the client's error.
    """
    import huggingface_hub

    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, filename)
        return Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(repository, filename))
    except Exception as error:  # The errors of the client and of its HTTP library have no other common base class.
        raise ConnectionError(type(error).__name__) from None


def _download_url(url: str, path: Path) -> Path:
    """Write `url` to `path`, and retry after a connection error or a server error. Raises ConnectionError."""
    import pooch

    progress = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
    delays = list(_RETRY_DELAYS)
    while True:
        with path.open("wb") as file:
            try:
                pooch.HTTPDownloader(progress, chunk_size=1 << 16, timeout=_TIMEOUT)(url, file, None)
                return path
            except OSError as error:  # Every error of the HTTP library is one.
                status = getattr(getattr(error, "response", None), "status_code", None)
                cause = f"HTTP status {status}" if status else error.strerror or type(error).__name__
        if not delays or (status and status < 500 and status != 429):
            raise ConnectionError(cause)
        logger.warning(f"The download failed ({cause}). Retrying in {delays[0]} s.")
        time.sleep(delays.pop(0))


def _suggest_other_host(name: str) -> str:
    """A sentence that names the table's first model for the same data set on another host, or an empty string."""
    host, dataset = PUBLISHED[name].url.split("/")[2], PUBLISHED[name].dataset
    others = [key for key, model in PUBLISHED.items() if model.dataset == dataset and host not in model.url]
    if not others:
        return ""
    return f" The model {others[0]} has the same classes, and is hosted on {PUBLISHED[others[0]].url.split('/')[2]}."


def download_checkpoint(name: str, temporary_path: Path) -> Path:
    """The checkpoint of the published model `name`, with its hash checked: `temporary_path`, or a cached Hub file."""
    model = PUBLISHED[name]
    logger.info(f"Downloading {name} by {model.authors} from {model.url}. It was trained on {TERMS[model.dataset]}.")
    hint = (
        f"Try again, or fetch {model.url} some other way, run `rretina import {model.url.rpartition('/')[2]} {name}`, "
        f"and use that directory.{_suggest_other_host(name)}"
    )
    hub_file = _HUB_URL.fullmatch(model.url)
    try:
        path = download_hub_file(*hub_file.groups()) if hub_file else _download_url(model.url, temporary_path)
    except ConnectionError as error:
        raise UserError(f"Cannot download {name} ({error}). {hint}") from None
    if name_by_hash(path) != name:
        hint = f"Delete {path.resolve()}. {hint}" if hub_file else hint
        raise UserError(f"The download of {name} is not the published file: its SHA-256 differs. {hint}")
    return path
