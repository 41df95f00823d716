"""The studio's HTTP server. It listens on loopback, and has a private directory in the cache."""

import secrets
import shutil
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import uvicorn
from filelock import FileLock, Timeout
from starlette.applications import Starlette
from starlette.routing import Mount

from edgehub._utils.filesystem import get_cache_directory
from edgehub.errors import UnavailableError, format_parameter, use_flag_spelling
from edgehub.studio.middleware import AccessControlMiddleware
from edgehub.studio.precompilation import precompile_tasks
from edgehub.studio.routes import create_routes
from edgehub.studio.service import StudioService

_SHUTDOWN_TIMEOUT_SECONDS = 1  # requests that are still running after this are abandoned


class StudioServer(NamedTuple):
    url: str
    """It includes the access key."""
    thread: threading.Thread


@contextmanager
def serve_studio(
    image_path: Path | None = None, port: int = 0, precompile: bool = True
) -> Iterator[StudioServer]:
    """Serve on a background thread until the block ends.

    Args:
        image_path: The image that the page opens with.
        port: The TCP port; 0 selects a free one.
        precompile: Compile the numba kernels in the background.
    """
    # The client replaces the flags in messages by the labels of its controls.
    with use_flag_spelling(), _create_private_directory() as directory, _bind_socket(port) as listener:
        port = listener.getsockname()[1]
        key = secrets.token_urlsafe(18)
        service = StudioService(directory)
        initial_image = service.images.import_file(image_path) if image_path else None
        compile_thread = threading.Thread(target=precompile_tasks, args=[directory], daemon=True)
        routes = create_routes(service, initial_image, compile_thread.is_alive)
        app = AccessControlMiddleware(Starlette(routes=[Mount(f"/{key}", routes=routes)]), port, key)
        config = uvicorn.Config(
            app, lifespan="off", ws="none", proxy_headers=False, log_config=None, access_log=False
        )
        server = uvicorn.Server(config)
        server_thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        server_thread.start()
        if precompile:
            compile_thread.start()
        try:
            yield StudioServer(f"http://127.0.0.1:{port}/{key}/", server_thread)
        finally:
            server.should_exit = True
            server_thread.join(_SHUTDOWN_TIMEOUT_SECONDS)


def _bind_socket(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UnavailableError(
            f"{format_parameter('port', port)} is in use or not permitted; choose another, or omit it"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Nagle's algorithm adds 40 ms to replies
    return listener


@contextmanager
def _create_private_directory() -> Iterator[Path]:
    """Yield a temporary directory that only this user can read, and delete those of killed studios."""
    parent = get_cache_directory().absolute() / "studio"
    parent.mkdir(parents=True, exist_ok=True)
    for lock_file in parent.glob("*.lock"):
        with suppress(Timeout, OSError):
            with FileLock(lock_file, timeout=0):
                shutil.rmtree(lock_file.with_suffix(""), ignore_errors=True)
            lock_file.unlink()
    directory = parent / secrets.token_hex(8)
    with FileLock(directory.with_suffix(".lock")):
        directory.mkdir(0o700)
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)
