"""Process-wide settings. A value passed to `configure` overrides the environment variable."""

import os
from typing import Literal

from edgehub._utils.validation import validate_arguments
from edgehub.errors import UsageError, make_unknown_name_error

RUNTIMES = ("auto", "onnxruntime", "onnxruntime-float32", "openvino", "openvino-float32")

_overrides: dict[str, str] = {}
is_cli_process = False
"""Whether the process is the `edgehub` command, rather than a program that imports the library."""


@validate_arguments
def configure(
    *,
    threads: int | None = None,
    runtime: Literal["auto", "onnxruntime", "onnxruntime-float32", "openvino", "openvino-float32"]
    | None = None,
    progress: bool | None = None,
) -> None:
    """Change process-wide settings. An omitted argument leaves its setting unchanged.

    Args:
        threads: The number of threads; 0 derives it from the cores and the container's CPU quota.
            Overrides `EDGEHUB_THREADS`.
        runtime: The inference runtime for networks that are loaded after this call. Without the suffix
            "-float32" it uses int8 or bfloat16 where possible. Overrides `EDGEHUB_RUNTIME`.
        progress: Whether to show progress bars in a terminal. Overrides `EDGEHUB_PROGRESS`.

    Raises:
        UsageError: `threads` is negative, or `runtime` is unknown.

    Examples:
        >>> edgehub.configure(progress=False)
    """
    if threads is not None:
        _overrides["THREADS"] = str(_parse_thread_count(str(threads)))
    if runtime is not None:
        _overrides["RUNTIME"] = _parse_runtime(runtime)
    if progress is not None:
        _overrides["PROGRESS"] = str(progress)


def get_configured_thread_count() -> int:
    """Return the configured number of threads, or 0 if it is automatic."""
    return _parse_thread_count(_get_setting("THREADS", "0"))


def get_configured_runtime() -> str:
    return _parse_runtime(_get_setting("RUNTIME", "auto"))


def is_progress_enabled() -> bool:
    return _is_setting_enabled("PROGRESS")


def is_licence_notice_enabled() -> bool:
    return _is_setting_enabled("LICENCE_NOTICE")


def _is_setting_enabled(name: str) -> bool:
    return _get_setting(name, "1").lower() not in ("0", "false", "no", "off")


def _get_setting(name: str, default: str) -> str:
    return _overrides.get(name) or os.environ.get(f"EDGEHUB_{name}") or default


def _parse_thread_count(text: str) -> int:
    if not text.isdecimal():
        raise UsageError(f"threads (EDGEHUB_THREADS) must be a non-negative integer, got {text!r}")
    return int(text)


def _parse_runtime(text: str) -> str:
    if text not in RUNTIMES:
        raise make_unknown_name_error("runtime", text, RUNTIMES)
    return text
