"""Conversion of each task's result to what the client displays."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely

from edgehub.api.detect import DetectTask
from edgehub.api.outline import OutlineTask
from edgehub.api.sketch import SketchTask
from edgehub.api.task import TaskResult
from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.polylines import EMPTY_POLYLINES, PolylineArray
from edgehub.geometry.shapely_conversion import to_shapely_polygons
from edgehub.imaging.conversion import to_uint8
from edgehub.options.outline import ShapeFileOptions
from edgehub.sketching.pipeline import LINE_ART_CODE
from edgehub.sketching.rendering import compute_pen_paths
from edgehub.sketching.sketch import Sketch
from edgehub.studio.context import PreviewContext
from edgehub.studio.dimensions import describe_size
from edgehub.studio.task_request import TaskRequest
from edgehub.studio.tiles import Tile, Viewport, render_line_tile, render_raster_tile
from edgehub.vector.drawing import Drawing, create_drawing
from edgehub.vector.lines import Lines
from edgehub.vector.shapes import Shapes

# Douglas-Peucker tolerances of the rings that the client receives, and may send back as mask edits.
_RING_TOLERANCE_FRACTION = 6e-5  # of the image's longer side
_MAX_RING_TOLERANCE = 0.25  # pixels
_DRAFT_RING_TOLERANCE = 0.3  # pixels of the draft

_DRAFT_LINE_WIDTH_RANGE = (0.5, 500)  # pixels of the draft

_LABEL_IMAGE_DESCRIPTION = (
    "A label image: each shape's pixels store its number, so it looks black in a viewer. "
    f"For a visualisation, turn on --overlay under {ShapeFileOptions.title}."
)
_OVERLAY_DESCRIPTION = "The image, with the outlines and their numbers."


class Preview(NamedTuple):
    metadata: dict[str, Any]
    """The JSON fields of the response: background, inferred values, messages, shapes and file description."""
    render_tile: Callable[[Viewport], Tile] | None = None
    shapes: Shapes | None = None
    dropped_shapes: Shapes | None = None
    """The shapes that the mask removed entirely."""


def is_draft_faster(context: PreviewContext, request: TaskRequest) -> bool:
    """Return whether a low-resolution draft would arrive noticeably before the full result."""
    task = request.task
    if isinstance(task, DetectTask):
        shows_map = not task.refines_edges(request.format_spec) and not task.raster_options.size
        return not (shows_map and context.has_edge_map(task))
    # The working resolution of sketches and sheets depends on the page, not on the image.
    return isinstance(task, OutlineTask) and not task.outline_options.sheet


def get_preview(context: PreviewContext, request: TaskRequest) -> Preview:
    def create_preview() -> Preview:
        task = request.task
        if isinstance(task, DetectTask):
            return _preview_edges(context, request, task)
        if isinstance(task, SketchTask):
            return _preview_sketch(context, request, task)
        assert isinstance(task, OutlineTask)
        return _preview_outline(context, request, task)

    return context.previews.get_or_compute((request.command, request.edits), create_preview)


def _format_messages(result: TaskResult[Any]) -> dict[str, Any]:
    return {
        "advice": result.hint.message if result.hint else "",
        "remarks": [diagnostic.message for diagnostic in result.diagnostics],
    }


def _preview_edges(context: PreviewContext, request: TaskRequest, task: DetectTask) -> Preview:
    if min_length := task.trace_options.min_length:
        task = replace(task, trace_options=replace(task.trace_options, min_length=min_length * context.scale))
    threshold = context.get_default_threshold(task)
    preview_output = _preview_lines if request.format_spec.holds == "lines" else _preview_raster
    preview = preview_output(context, request, task)
    preview.metadata["chosen"] = {"threshold": threshold}
    return preview


def _preview_lines(context: PreviewContext, request: TaskRequest, task: DetectTask) -> Preview:
    result = context.run_task(replace(task, returns_lines=True))
    lines = result.value
    metadata = {"ground": "light", "summary": f"{len(lines):,} lines", **_format_messages(result)}
    if not context.is_draft:
        empty = Lines.from_paths(EMPTY_POLYLINES, context.shape, context.get_calibration(task), "")
        metadata |= describe_size(
            create_drawing(empty, request.format_spec.place, task.file_options), request
        )
    paths = lines.paths.rescale(context.shape, context.full_shape)
    return Preview(metadata, partial(render_line_tile, paths, None))


def _preview_raster(context: PreviewContext, request: TaskRequest, task: DetectTask) -> Preview:
    options = task.raster_options
    background = "photo" if options.overlay else "light" if options.invert else "dark"
    options = replace(options, invert=False, overlay=False)  # the client composites them
    if context.is_draft:
        scale = max(context.shape) / (options.size or max(context.full_shape))
        width = options.width and np.clip(options.width * scale, *_DRAFT_LINE_WIDTH_RANGE)
        options = replace(options, size=None, width=width)
    result = context.run_task(replace(task, raster_options=options))
    raster = result.value
    pixels = _colourise_labels(raster.pixels) if options.regions else to_uint8(raster.pixels)
    is_thin = raster.metadata.thin and not options.regions
    metadata = {"ground": background, **_format_messages(result)}
    return Preview(metadata, partial(render_raster_tile, pixels, context.full_shape, is_thin))


def _colourise_labels(labels: np.ndarray) -> np.ndarray:
    """Map each label to a random grey level, and the background to black."""
    grey_levels = np.random.default_rng(0).integers(60, 256, labels.max() + 1, np.uint8)
    grey_levels[0] = 0
    return grey_levels[labels]


def _preview_sketch(context: PreviewContext, request: TaskRequest, task: SketchTask) -> Preview:
    result = context.run_task(task, request.edits)
    sketch, spec = result.value, request.format_spec
    medium, file_options = task.medium_options, task.file_options
    is_plot = medium.is_plot(spec, file_options)
    paths = compute_pen_paths(sketch.paths, sketch.pen, medium.pens or 1) if is_plot else sketch.paths
    is_line_art = any(diagnostic.code == LINE_ART_CODE for diagnostic in result.diagnostics)
    metadata = {
        "ground": "light" if sketch.is_black_on_white else "dark",
        "summary": f"{len(paths.closed):,} strokes",
        "needsNoDetector": is_line_art or task.sketch_options.source == "artwork",
        **_format_messages(result),
    }
    if spec.holds == "pixels":
        metadata["file"] = "The drawing, as pixels."
    else:
        # A print's size does not depend on its strokes, whose outlines are slow to compute.
        strokes = sketch.paths if is_plot else EMPTY_POLYLINES
        saved = Sketch.from_paths(strokes, sketch.shape, context.get_calibration(task), "")
        saved.set_render_settings(sketch.style, sketch.pen, medium, file_options)
        drawing, plot_statistics = saved.prepare_output(spec, medium, file_options)
        assert isinstance(drawing, Drawing)
        metadata |= describe_size(drawing, request) | {"plot": plot_statistics}
    pen_width = None if sketch.style == "straight" else sketch.pen
    return Preview(metadata, partial(render_line_tile, paths, pen_width))


def _preview_outline(context: PreviewContext, request: TaskRequest, task: OutlineTask) -> Preview:
    result = context.run_task(task, request.edits)
    shapes, spec, options = result.value, request.format_spec, task.shape_file_options
    if request.edits:
        dropped_shapes, order = _find_dropped_shapes(context.run_task(task).value, shapes)
    else:
        dropped_shapes, order = shapes[:0], list(range(len(shapes)))
    homography = shapes.to_photo
    is_table = "table" in spec.takes
    metadata = {
        "ground": "light",
        "chosen": {"detail": shapes.detail},
        "summary": f"{len(shapes):,} {'shape' if len(shapes) == 1 else 'shapes'}",
        "shapes": _serialise_polygons(shapes.polygons, context, homography),
        "dropped": _serialise_polygons(dropped_shapes.polygons, context, homography),
        "order": order,
        "needsNoDetector": shapes.read_as != "photo",
        "isCut": options.cut or (spec.holds == "lines" and not spec.fills and not is_table),
        **_format_messages(result),
    }
    if spec.holds == "pixels":
        metadata["file"] = _OVERLAY_DESCRIPTION if options.overlay else _LABEL_IMAGE_DESCRIPTION
    elif not is_table and not context.is_draft:
        # Filled shapes have the same size as their toolpaths, and skip the slow ordering.
        drawing = shapes.prepare_output(
            replace(spec, fills=True), replace(options, cut=False), task.file_options
        )
        assert isinstance(drawing, Drawing) and drawing.polygons is not None
        metadata |= describe_size(drawing, request)
        if options.offset_mm:
            metadata["offset"] = _serialise_rings(drawing.polygons.rings, context, homography)
    return Preview(metadata, shapes=shapes, dropped_shapes=dropped_shapes)


def _find_dropped_shapes(unmasked: Shapes, masked: Shapes) -> tuple[Shapes, list[int]]:
    """Return the shapes that the mask removed, and the mask-independent order of `[*masked, *dropped]`."""
    interior_points = shapely.STRtree(shapely.point_on_surface(to_shapely_polygons(masked.polygons)))
    unmasked_indices, masked_indices = interior_points.query(
        to_shapely_polygons(unmasked.polygons), "contains"
    )
    dropped_indices = np.setdiff1d(np.arange(len(unmasked)), unmasked_indices)
    parent_indices = np.full(len(masked), len(unmasked))
    parent_indices[masked_indices] = unmasked_indices
    order = np.argsort(np.append(parent_indices, dropped_indices), kind="stable")
    return unmasked[dropped_indices], order.tolist()


def _serialise_polygons(
    polygons: PolygonArray, context: PreviewContext, homography: np.ndarray | None
) -> list[dict[str, Any]]:
    rings = _serialise_rings(polygons.rings, context, homography)
    return [
        {"rings": rings[start:end], "colour": f"#{bytes(colour).hex()}"}
        for (start, end), colour in zip(pairwise(polygons.offsets.tolist()), polygons.colours, strict=True)
    ]


def _serialise_rings(
    rings: PolylineArray, context: PreviewContext, homography: np.ndarray | None
) -> list[list[float]]:
    """Simplify each ring, and flatten it to x, y, x, y, ... from the uncropped image's top left corner."""
    points = context.to_original_coordinates(rings.points[:, :2], homography)
    if context.is_draft:
        tolerance = _DRAFT_RING_TOLERANCE / context.scale
    else:
        tolerance = min(_RING_TOLERANCE_FRACTION * max(context.shape), _MAX_RING_TOLERANCE)
    serialised = []
    for start, end in pairwise(rings.offsets.tolist()):
        simplified = cv2.approxPolyDP(points[start:end].astype(np.float32), tolerance, True)
        ring = simplified if len(simplified) > 2 else points[start:end]
        serialised.append(ring.astype(float).round(2).ravel().tolist())
    return serialised
