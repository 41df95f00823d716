"""Utilities that plugins may import: array conversions, safe file output, logging and validation."""

from typing import Any

from edgehub._utils.concurrency import get_thread_count, map_in_threads
from edgehub._utils.console import log_info, log_warning, print_table, progress
from edgehub._utils.environment import override_environment
from edgehub._utils.extras import require_extra
from edgehub._utils.filesystem import get_cache_directory, read_text, replace_atomically, sha256, write_file
from edgehub.api.cache import LruCache
from edgehub.benchmark.reports.markup import (
    encode_figure,
    escape_figure_text,
    escape_markdown,
    format_csv_table,
    format_markdown_table,
)
from edgehub.errors import (
    check_range,
    check_version,
    format_error,
    format_truncated_list,
    make_unknown_name_error,
)
from edgehub.imaging.conversion import compute_magnitude, convert_image, resize, to_float, to_uint8
from edgehub.imaging.morphology import skeletonise_mask
from edgehub.io.outputs import Outputs, check_named_output
from edgehub.networks.margins import add_margin, remove_margin
from edgehub.options.text import convert_options, parse_options
from edgehub.tracing.strokes.detection import find_ink

__all__ = [
    "LruCache",
    "Outputs",
    "add_margin",
    "check_named_output",
    "check_range",
    "check_version",
    "compute_magnitude",
    "convert_image",
    "convert_options",
    "encode_figure",
    "escape_figure_text",
    "escape_markdown",
    "find_ink",
    "format_csv_table",
    "format_error",
    "format_markdown_table",
    "format_truncated_list",
    "get_cache_directory",
    "get_thread_count",
    "log_info",
    "log_warning",
    "make_unknown_name_error",
    "map_in_threads",
    "override_environment",
    "parse_options",
    "print_table",
    "progress",
    "read_text",
    "remove_margin",
    "replace_atomically",
    "require_extra",
    "resize",
    "sha256",
    "skeletonise_mask",
    "to_float",
    "to_uint8",
    "write_file",
]


def __getattr__(name: str) -> Any:
    """Load the decorators `compiled` and `inlined` on first use, as numba is slow to import."""
    if name not in ("compiled", "inlined"):
        raise AttributeError(f"module 'edgehub.toolkit' has no attribute {name!r}")
    from edgehub._utils import jit

    return getattr(jit, name)
