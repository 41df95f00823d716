"""The handlers of the client's requests, independent of HTTP."""

import json
import shutil
import threading
from collections.abc import Callable, Mapping
from contextlib import chdir
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from edgehub._utils.downloads import forbid_downloads
from edgehub.api.cache import LruCache
from edgehub.detection.inputs import apply_read_options
from edgehub.errors import EdgehubError, InputError
from edgehub.io.errors import FileReadError
from edgehub.io.images import LoadedImage, load_image
from edgehub.options.common import ReadOptions
from edgehub.studio.context import PreviewContext
from edgehub.studio.dimensions import describe_file_calibration
from edgehub.studio.image_store import ImageStore
from edgehub.studio.masks import encode_mask
from edgehub.studio.modes import MODES
from edgehub.studio.previews import get_preview, is_draft_faster
from edgehub.studio.task_request import TaskRequest, parse_option_values
from edgehub.studio.tiles import Tile, Viewport, render_raster_tile

Payload = Mapping[str, Any]
"""A request's JSON body."""

_MAX_VIEWPORTS = 2  # the full image, and the zoomed region
_MAX_CONTEXTS = 2  # the image with and without its crop
_chdir_lock = threading.Lock()  # the working directory is shared by all threads


class StudioService:
    """Keeps at most two images in memory, and writes only inside `directory`."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.images = ImageStore(directory)
        self._loaded_images = LruCache(1)
        self._contexts = LruCache(_MAX_CONTEXTS, collect_garbage=True)

    def render_image(self, payload: Payload) -> bytes:
        """Return the tiles of the input image."""
        options = parse_option_values(payload["options"], MODES["outline"].get_options())
        image = self._load_image(self.images.get_path(payload["imageId"]), options).image
        render_tile = partial(render_raster_tile, image, image.shape, False)
        return _encode_response({}, render_tile, payload, (0, 0), image.shape)

    def render_preview(self, payload: Payload) -> bytes:
        """Return the description and the tiles of the task's result."""
        request = self._parse_request(payload)
        context = self._get_context(request)
        if payload["allowsDraft"] and is_draft_faster(context, request):
            context = context.draft
        preview = get_preview(context, request)
        calibration_messages = describe_file_calibration(context.original.calibration, request)
        metadata = {
            "file": request.format_spec.summary,
            **preview.metadata,
            "isDraft": context.is_draft,
            "remarks": [
                *calibration_messages,
                *context.original.diagnostics,
                *preview.metadata["remarks"],
            ],
            "box": [*context.origin, *context.full_shape[::-1]],
            "unused": request.unused_options,
            "command": request.command,
        }
        return _encode_response(metadata, preview.render_tile, payload, context.origin, context.full_shape)

    def compute_table(self, payload: Payload) -> list[dict[str, Any]]:
        """Return a row for each kept shape, and then an unlabelled row for each dropped shape."""
        request = self._parse_request(payload)
        preview = get_preview(self._get_context(request), request)
        rows = preview.shapes.table() if preview.shapes else []
        dropped_rows = preview.dropped_shapes.table() if preview.dropped_shapes else []
        return rows + [row | {"label": None} for row in dropped_rows]

    def export_mask(self, payload: Payload) -> tuple[str, bytes]:
        """Return the name and the contents of the mask file."""
        return self._encode_mask_file(self._parse_request(payload))

    def export_result(self, payload: Payload) -> tuple[str, bytes]:
        """Return the name and the contents of the file that the equivalent command would write.

        The batch runs in the image's directory, because a table records its input's path as written.
        """
        request = self._parse_request(payload)
        source, output = Path(request.source.name), Path(request.output_name)
        options = dict(request.options)
        with _chdir_lock, TemporaryDirectory(dir=self.directory) as directory, chdir(directory):
            shutil.copyfile(request.source, source)
            if request.mask_name:
                options["mask"] = Path(request.mask_name)
                options["mask"].write_bytes(self._encode_mask_file(request)[1])
            failures: list[EdgehubError] = []
            with forbid_downloads(payload["detector"]["name"]):
                request.mode.write_files(
                    source, request.detector, output=output, on_failed=failures.append, **options
                )
            if failures:
                raise failures[0]
            return output.name, output.read_bytes()

    def _parse_request(self, payload: Payload) -> TaskRequest:
        return TaskRequest.from_json(payload, self.images.get_path(payload["imageId"]))

    def _load_image(self, source: Path, options: Mapping[str, Any]) -> LoadedImage:
        intensity_range, band = options.get("range"), options.get("band")
        try:
            return self._loaded_images.get_or_compute(
                (source, intensity_range, band), lambda: load_image(source, None, intensity_range, band)
            )
        except FileReadError as error:
            raise FileReadError(source.name, error.reason) from error

    def _get_context(self, request: TaskRequest) -> PreviewContext:
        image = self._load_image(request.source, request.options)
        roi, options = request.task.roi, request.task.read_options

        def create_context() -> PreviewContext:
            return PreviewContext(apply_read_options(image, ReadOptions(gamma=options.gamma), False), roi)

        key = request.source, roi.crop, request.options.get("range"), options.band, options.gamma
        return self._contexts.get_or_compute(key, create_context)

    def _encode_mask_file(self, request: TaskRequest) -> tuple[str, bytes]:
        if not request.mask_name:
            raise InputError("nothing was brushed or dropped, so there is no mask")
        shape = self._load_image(request.source, request.options).image.shape
        return request.mask_name, encode_mask(request.edits, shape)


def _encode_response(
    metadata: dict[str, Any],
    render_tile: Callable[[Viewport], Tile] | None,
    payload: Payload,
    origin: tuple[int, ...],
    shape: tuple[int, ...],
) -> bytes:
    """Return a line of JSON followed by the tiles' raw pixels. On loopback, compression only costs time."""
    viewports = (
        Viewport(*window).clip_to_crop(origin, shape) for window in payload["windows"][:_MAX_VIEWPORTS]
    )
    tiles = [render_tile(viewport) for viewport in viewports if viewport] if render_tile else []
    layout = [
        {"shape": pixels.shape, "box": [left + origin[0], top + origin[1], *size]}
        for pixels, (left, top, *size) in tiles
    ]
    header = json.dumps(metadata | {"tiles": layout}).encode()
    return b"".join([header, b"\n", *(tile.pixels.tobytes() for tile in tiles)])
