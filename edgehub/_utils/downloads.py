"""Cached downloads, verified by their SHA-256 checksum."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from edgehub._utils.console import log_warning, should_show_progress
from edgehub._utils.filesystem import get_cache_directory, replace_atomically, sha256
from edgehub.errors import InputError, UnavailableError

_HUB_URL = "https://huggingface.co/"
_HUB_MODEL_FILE = re.compile(
    re.escape(_HUB_URL)
    + r"(?!datasets/|spaces/)(?P<repo_id>[^/]+(?:/[^/]+)?)/resolve/(?P<revision>[^/]+)/(?P<filename>[^?]+)"
)
# A socket selector overflows on a timeout above 2**31 milliseconds, and HF_HUB_ETAG_TIMEOUT may exceed that.
_MAX_HUB_TIMEOUT_SECONDS = 2_000_000

_forbidden_message: ContextVar[str | None] = ContextVar("forbidden_message", default=None)


@dataclass(frozen=True)
class Download:
    """A file that is downloaded to the cache on first use.

    Args:
        url: The URL. A model's file on huggingface.co is fetched with huggingface_hub, which honours
            `HF_ENDPOINT`, `HF_HOME`, `HF_HUB_OFFLINE` and `HF_TOKEN`.
        sha256: The expected SHA-256 digest, in hexadecimal. A file that does not match is discarded.
        about: A description for messages, with the size and the licence.
    """

    url: str
    sha256: str
    about: str = ""

    @property
    def path(self) -> Path:
        """The location of the file in the cache, whether or not it has been downloaded."""
        return (
            get_cache_directory()
            / "downloads"
            / self.sha256[:16]
            / self.url.partition("?")[0].rpartition("/")[2]
        )

    @property
    def source(self) -> str:
        """The URL that is requested: `url`, or its equivalent on the `HF_ENDPOINT` mirror."""
        if self.url.startswith(_HUB_URL) and (mirror := os.environ.get("HF_ENDPOINT")):
            return f"{mirror.rstrip('/')}/{self.url.removeprefix(_HUB_URL)}"
        return self.url

    def fetch(self, by_hand: str = "") -> Path:
        """Download the file unless it is cached, and verify its checksum.

        A file lock makes concurrent processes wait for a single download.

        Args:
            by_hand: Instructions for a manual download, which are shown on failure. The default is to
                save `source` as `path`.

        Returns:
            The path of the cached file.

        Raises:
            UnavailableError: The download failed.
            InputError: The file does not match `sha256`.
        """
        from filelock import FileLock

        if self.path.is_file():
            self._verify_checksum(self.path)
            return self.path
        if message := _forbidden_message.get():
            raise UnavailableError(message)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(self.path.with_name(".lock")):
            if not self.path.is_file():
                by_hand = by_hand or f"save {self.source} as {self.path}"
                if match := _HUB_MODEL_FILE.match(self.url):
                    location = {key: unquote(value) for key, value in match.groupdict().items()}
                    self._retrieve_from_hub(location, by_hand)
                else:
                    self._retrieve_from_url(by_hand)
                os.chmod(self.path, 0o644)  # temporary files are private, but a cache may be shared
        return self.path

    def _verify_checksum(self, path: Path) -> None:
        if sha256(path) != self.sha256:
            raise InputError(f"{path} does not match its checksum: delete it and try again")

    def _make_unavailable_error(self, reason: str, by_hand: str) -> UnavailableError:
        return UnavailableError(
            f"could not download {self.about or self.url} ({reason}). To get it by hand, {by_hand}"
        )

    def _retrieve_from_hub(self, location: dict[str, Any], by_hand: str) -> None:
        """Copy the file from the hub's cache, whose symbolic links onnxruntime rejects as external data."""
        from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
        from huggingface_hub.utils import tqdm

        class ProgressBar(tqdm):
            def __init__(self, *arguments: Any, **options: Any) -> None:
                super().__init__(*arguments, **options | {"disable": not should_show_progress()})

        if not (constants.HF_HUB_OFFLINE or try_to_load_from_cache(**location)):
            log_warning(f"downloading {self.about or self.url}")
        # The constant takes precedence over the argument etag_timeout.
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_HUB_TIMEOUT_SECONDS)
        endpoint = os.environ.get("HF_ENDPOINT", "").rstrip("/") or None
        try:
            cached = Path(hf_hub_download(**location, endpoint=endpoint, tqdm_class=ProgressBar)).resolve()
        except Exception as error:  # the HTTP client's errors have no common base class across versions
            if isinstance(error, OSError) and error.errno:  # a file system error
                raise
            reason = type(error.__cause__ or error).__name__
            raise self._make_unavailable_error(
                "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else reason, by_hand
            ) from error
        self._verify_checksum(cached)
        with replace_atomically(self.path) as temporary_path:
            shutil.copyfile(cached, temporary_path)

    def _retrieve_from_url(self, by_hand: str) -> None:
        import pooch
        from rich.console import Console
        from rich.progress import DownloadColumn, Progress

        log_warning(f"downloading {self.about or self.url}")
        columns = *Progress.get_default_columns(), DownloadColumn()
        with (
            Progress(
                *columns, console=Console(stderr=True), transient=True, disable=not should_show_progress()
            ) as bar,
            _silence_logger(pooch.get_logger()),
        ):
            downloader = pooch.HTTPDownloader(
                progressbar=_ProgressAdapter(bar),
                chunk_size=1 << 16,
                timeout=20,
                headers={"Accept-Encoding": "identity"},
                hooks={"response": _disable_content_decoding},
            )
            try:
                pooch.retrieve(
                    self.source, self.sha256, self.path.name, self.path.parent, downloader=downloader
                )
            except OSError as error:
                if error.errno:  # a file system error; network errors have no errno
                    raise
                raise self._make_unavailable_error(type(error).__name__, by_hand) from error
            except ValueError as error:
                raise InputError(f"{self.source} does not match its checksum, and was discarded") from error


def format_download_hint(name: str) -> str:
    return f"needs a download: run `edgehub download {name}`"


@contextmanager
def forbid_downloads(name: str) -> Iterator[None]:
    """Make `Download.fetch` raise UnavailableError in the block, on behalf of the detector `name`."""
    token = _forbidden_message.set(f"{name} {format_download_hint(name)}")
    try:
        yield
    finally:
        _forbidden_message.reset(token)


def _disable_content_decoding(response: Any, **_: Any) -> None:
    """Stop requests from decompressing a .tgz file that the server labels as gzip-encoded."""
    response.raw.headers.pop("Content-Encoding", None)


@contextmanager
def _silence_logger(logger: Any) -> Iterator[None]:
    """Drop all records. pooch's logger writes to stderr regardless of the logging configuration."""
    logger.addFilter(reject_record := lambda record: False)
    try:
        yield
    finally:
        logger.removeFilter(reject_record)


class _ProgressAdapter:
    """Adapts a rich progress bar to the tqdm interface that pooch expects."""

    def __init__(self, progress: Any) -> None:
        self.progress, self.task, self.total = progress, progress.add_task("downloading"), 0

    def update(self, size: int) -> None:
        self.progress.update(self.task, advance=size, total=self.total or None)

    def reset(self) -> None:
        self.progress.reset(self.task)

    def close(self) -> None:
        pass
