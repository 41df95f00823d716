"""The entry point of the tracer, which converts any detector's edge map to polylines. See docs/lines.md."""

from typing import NamedTuple, cast

import numpy as np

from edgehub.geometry.polylines import EMPTY_POLYLINES, PolylineArray
from edgehub.geometry.smoothing import resample_polylines, smooth_polylines
from edgehub.imaging.conversion import resize
from edgehub.options.detect import TraceOptions
from edgehub.tracing.graph import join_branches, snap_endpoints
from edgehub.tracing.skeleton import find_centrelines
from edgehub.tracing.strokes.pipeline import trace_strokes
from edgehub.tracing.subpixel import (
    COARSE_SPACING,
    RIDGE_NOISE_SIGMA,
    STAIRCASE_SIGMA,
    refine_onto_edges,
    refine_onto_ridges,
    refine_without_image,
)


class TraceParameters(NamedTuple):
    """Limits on the options of the tracer."""

    min_component_size: int = 8  # map pixels; `min_length` can lower it
    min_line_length: float = 0.5  # image pixels; a shorter line has collapsed to a point
    min_threshold: float = 1e-3  # edge strength; at 0 the blank background would be an edge


_TRACE = TraceParameters()


def trace_edge_map(
    edges: np.ndarray,
    image: np.ndarray | None,
    options: TraceOptions,
    *,
    is_thin: bool = False,
    strokes: bool = False,
    gamma: float = 1.0,
) -> PolylineArray:
    """Trace the lines of an edge map.

    Args:
        edges: Float32, (H, W), at the resolution at which the detector ran.
        image: The image at full resolution, which may exceed the map's. Without it, the lines stay on the
            ridges of the map.
        options: The options, with `threshold` resolved to a number.
        is_thin: Whether the map's lines are one pixel wide and have already passed hysteresis.
        strokes: Whether the map marks stroke centrelines instead of step edges.
        gamma: The exponent that converts `image` to linear light.

    Returns:
        The lines, in the pixel coordinates of `image`, or of `edges` without it.
    """
    threshold = max(cast(float, options.threshold), _TRACE.min_threshold)
    if strokes:
        paths = trace_strokes(edges, image, threshold, is_thin)
    else:
        paths = _trace_step_edges(edges, image, threshold, is_thin, options.min_length, gamma)
    return paths.select(paths.compute_lengths() >= max(options.min_length or 0, _TRACE.min_line_length))


def _trace_step_edges(
    edges: np.ndarray,
    image: np.ndarray | None,
    threshold: float,
    is_thin: bool,
    min_length: float | None,
    gamma: float,
) -> PolylineArray:
    image_shape = edges.shape if image is None else image.shape
    scale = max(image_shape[:2]) / max(edges.shape)
    min_size: float = min(_TRACE.min_component_size, max(edges.shape))
    if min_length is not None:
        min_size = min(min_size, min_length / scale)
    downscaled_image = None if image is None else resize(image, edges.shape)
    branches = find_centrelines(edges, downscaled_image, threshold, is_thin, min_size)
    if not len(branches.pixels):
        return EMPTY_POLYLINES

    graph = join_branches(branches)
    paths = smooth_polylines(graph.paths, STAIRCASE_SIGMA)
    if not is_thin:
        paths = refine_onto_ridges(resample_polylines(paths, COARSE_SPACING), edges)
        paths = smooth_polylines(paths, RIDGE_NOISE_SIGMA / COARSE_SPACING)
    if image is None:
        paths = refine_without_image(paths, edges, is_thin)
    else:
        paths = refine_onto_edges(paths, image, edges.shape, gamma)
    return snap_endpoints(paths, graph, image_shape, scale)
