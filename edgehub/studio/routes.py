"""The studio's HTTP routes."""

import asyncio
import json
import mimetypes
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from edgehub._utils.concurrency import WorkerPool, raise_if_cancelled
from edgehub._utils.console import logger
from edgehub.detection.loading import load
from edgehub.errors import InputError, format_error
from edgehub.plugins.registry import get_registry
from edgehub.studio import controls, image_store
from edgehub.studio.service import StudioService

_WORKER_COUNT = 6  # enough that slow full-resolution previews and an export do not block a draft
_MAX_JSON_BYTES = 32 << 20

Endpoint = Callable[[Request], Awaitable[Response]]

# The Windows registry may map .js to another type, with which browsers reject ES modules.
mimetypes.add_type("text/javascript", ".js")


def create_routes(
    service: StudioService, initial_image: dict[str, Any] | None, is_precompiling: Callable[[], bool]
) -> list[BaseRoute]:
    executor = ThreadPoolExecutor(_WORKER_COUNT)

    async def upload_image(request: Request) -> Response:
        with service.images.reserve_path(request.query_params["name"]) as path:
            with path.open("wb") as file:
                async for chunk in _stream_body(request, image_store.MAX_BYTES):
                    file.write(chunk)
            return JSONResponse(
                await asyncio.wrap_future(executor.submit(service.images.register_file, path))
            )

    async def download_image(request: Request) -> Response:
        path = service.images.get_path(request.path_params["imageId"])
        return FileResponse(path, filename=path.name, media_type="application/octet-stream")

    handlers: dict[str, Callable[[Any], Any]] = {
        "catalogue": lambda payload: controls.describe_catalogue() | {"initialImage": initial_image},
        "status": lambda payload: {"isWarming": is_precompiling()},
        "detector": lambda payload: controls.describe_detector_controls(payload["name"]),
        "download": lambda payload: load(get_registry().detectors[payload["name"]].name).name,
        "sample": lambda payload: service.images.import_file(image_store.SAMPLE_IMAGE),
        "photo": service.render_image,
        "preview": service.render_preview,
        "table": service.compute_table,
        "mask": service.export_mask,
        "save": service.export_result,
    }
    endpoints = {name: _create_endpoint(executor, handler) for name, handler in handlers.items()}
    endpoints["upload"] = upload_image
    return [
        *(
            Route(f"/api/{name}", _report_errors(endpoint), methods=["POST"])
            for name, endpoint in endpoints.items()
        ),
        Route("/images/{imageId}", _report_errors(download_image)),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]


def _create_endpoint(executor: ThreadPoolExecutor, handler: Callable[[Any], Any]) -> Endpoint:
    """Run `handler` on a worker thread. If the client disconnects, cancel it before its next tile."""

    def run_handler(payload: Any) -> Response:
        raise_if_cancelled()
        try:
            return _create_response(handler(payload))
        except SystemExit as error:
            raise RuntimeError(f"a plugin called sys.exit({error})") from error

    async def handle_request(request: Request) -> Response:
        payload = json.loads(b"".join([chunk async for chunk in _stream_body(request, _MAX_JSON_BYTES)]))
        cancelled = threading.Event()
        disconnection = asyncio.ensure_future(request.receive())
        disconnection.add_done_callback(lambda _: cancelled.set())
        pool = WorkerPool(executor, _WORKER_COUNT, cancelled)
        try:
            return await run_in_threadpool(next, pool.map(run_handler, [payload]))
        finally:
            disconnection.cancel()

    return handle_request


def _create_response(result: Any) -> Response:
    if isinstance(result, tuple):
        file_name, content = result
        return Response(content, 200, {"File-Name": quote(file_name)}, "application/octet-stream")
    if isinstance(result, bytes):
        return Response(result, media_type="application/octet-stream")
    return JSONResponse(result)


def _report_errors(endpoint: Endpoint) -> Endpoint:
    """Convert any exception, including a plugin's, to a 400 response with a one-line message."""

    async def handle_request(request: Request) -> Response:
        try:
            return await endpoint(request)
        except Exception as error:
            logger.debug("%s", type(error).__name__, exc_info=error)
            return Response(json.dumps({"error": format_error(error)}), 400, media_type="application/json")

    return handle_request


async def _stream_body(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    declared_bytes = int(request.headers.get("content-length", 0))
    received_bytes = 0
    async for chunk in request.stream():
        received_bytes += len(chunk)
        if max(received_bytes, declared_bytes) > max_bytes:
            raise InputError(f"the upload is larger than the studio's limit of {max_bytes / 1e6:,.0f} MB")
        yield chunk
