"""The command-line interface. Each command's module is imported only when that command runs."""

import gc
import io
import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from edgehub._utils import config
from edgehub._utils.console import log_info, log_warning, logger
from edgehub._utils.licences import collect_restricted_weights, format_licence_notice
from edgehub._utils.version import VERSION
from edgehub.cli.from_records import GroupedCommand
from edgehub.cli.repeated_options import guard_repeated_options
from edgehub.errors import EdgehubError, format_error, use_flag_spelling
from edgehub.plugins.registry import get_registry

_INTERRUPTED_EXIT_CODE = 130
_GC_THRESHOLD = 100_000  # allocations between collections; imports create many objects that are never freed
_CONTEXT_SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 110}


class _LazyGroup(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(get_registry().commands)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        """Return a placeholder command, which suffices for the help page and for shell completion."""
        spec = get_registry().commands.get(cmd_name)
        return spec and TyperCommand(cmd_name, short_help=spec.summary)

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name = args[0]
        if ctx.resilient_parsing and name not in get_registry().commands:
            return None, None, args[1:]
        target = get_registry().commands[name].resolve()
        wrapper_app = typer.Typer(rich_markup_mode=None, add_completion=False)
        if isinstance(target, typer.Typer):
            wrapper_app.add_typer(target, name=name)
        else:
            wrapper_app.command(name, cls=GroupedCommand)(target)
        command = typer.main.get_group(wrapper_app).commands[name]
        _add_common_options(command)
        return name, command, args[1:]


def _enable_tracebacks(is_requested: bool) -> None:
    if is_requested:
        logger.setLevel(logging.DEBUG)


def _declare_common_options(
    debug: Annotated[
        bool,
        typer.Option(
            "--debug", callback=_enable_tracebacks, expose_value=False, is_eager=True, help="Show tracebacks."
        ),
    ] = False,
) -> None:
    """Declare the options that every command has."""


def _add_common_options(command: Any) -> None:
    """Add them to a command and its subcommands, so that they are valid at any position.

    Also guard every option against repetition.
    """
    wrapper_app = typer.Typer(add_completion=False)
    wrapper_app.command()(_declare_common_options)
    existing_flags = {flag for parameter in command.params for flag in parameter.opts}
    common_options = typer.main.get_command(wrapper_app).params
    command.params += [option for option in common_options if existing_flags.isdisjoint(option.opts)]
    guard_repeated_options(command)
    for subcommand in getattr(command, "commands", {}).values():
        _add_common_options(subcommand)


app = typer.Typer(
    cls=_LazyGroup,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    context_settings=_CONTEXT_SETTINGS,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"edgehub {VERSION}")
        raise typer.Exit


@app.callback()
def _handle_root_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Detect edges in images, and benchmark edge detectors.

    Example: edgehub detect photo.jpg
    """


class _StderrHandler(logging.Handler):
    """Looks up `sys.stderr` for each record, because a progress bar redirects it while it is shown."""

    def emit(self, record: logging.LogRecord) -> None:
        print(f"edgehub: {record.getMessage()}", file=sys.stderr, flush=True)
        if record.exc_info and logger.isEnabledFor(logging.DEBUG):
            traceback.print_exception(record.exc_info[1])


@contextmanager
def _report_restricted_weights() -> Iterator[None]:
    """Log one notice for all non-commercial weights that the command used, unless it raised an error."""
    with collect_restricted_weights() as licences:
        try:
            yield
        except SystemExit:
            if licences and config.is_licence_notice_enabled():
                registry = get_registry()
                log_info(format_licence_notice(licences, {*registry.detectors, *registry.segmenters}))
            raise


def main() -> None:
    """Run the command in `sys.argv`. Print any error as one line, and exit with its code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.filterwarnings("ignore", module="PIL")  # users cannot act on malformed metadata
    handler, previous_level = _StderrHandler(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        if thread_count := config.get_configured_thread_count():
            # A command owns its process, so it may limit the libraries' thread pools too.
            os.environ.update(OPENCV_FOR_THREADS_NUM=str(thread_count), OMP_NUM_THREADS=str(thread_count))
        command = typer.main.get_command(app)
        _add_common_options(command)
        with use_flag_spelling(), _report_restricted_weights():
            command(prog_name="edgehub")
    except Exception as error:
        if logger.isEnabledFor(logging.DEBUG):
            raise
        is_expected = isinstance(error, EdgehubError | OSError | MemoryError)
        log_warning(format_error(error) + ("" if is_expected else " (--debug shows the traceback)"))
        sys.exit(getattr(error, "exit_code", 1))
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)


def run() -> None:
    """Run the program's entry point. After Ctrl-C, exit at once instead of waiting for worker threads."""
    config.is_cli_process = True
    gc.set_threshold(_GC_THRESHOLD)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that partial files are removed
    try:
        main()
    except SystemExit as exit_request:
        if exit_request.code == _INTERRUPTED_EXIT_CODE:
            sys.stdout.flush()
            os._exit(_INTERRUPTED_EXIT_CODE)
        raise
    finally:
        gc.freeze()  # skip the final collections: the operating system reclaims the memory
