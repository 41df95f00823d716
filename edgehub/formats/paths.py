"""Helpers that the vector writers share: stroke widths, layers, seams, and SVG and PDF path syntax."""

from itertools import pairwise

import cv2
import numpy as np

from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.polylines import PolylineArray, compute_offsets
from edgehub.geometry.segments import ARC, CURVE, SegmentArray, convert_arcs_to_curves, split_arcs
from edgehub.geometry.transform import Transform
from edgehub.vector.drawing import Drawing

CUT_LINE_NAME = "CutContour"
"""The name of the layer and of the spot colour by which print-and-cut software recognises a cut line."""
SEAM_WIDTH = 1.5
"""In image pixels: wide enough to cover every pixel that a boundary crosses."""

# SVG derives an arc's centre from its rounded endpoints and radius, which is ill-conditioned near 180°.
_MAX_SVG_SWEEP = 0.85 * np.pi


def compute_stroke_widths(drawing: Drawing) -> tuple[float, np.ndarray]:
    """Return the default stroke width and each line's width, in output units.

    A pen overrides all widths. Without one, a line has its median width, or else that of one pixel.
    """
    paths = drawing.lines.paths
    default_width = drawing.pen or drawing.transform.scale
    widths = paths.get_column("width")
    if drawing.pen or not widths.any():
        return default_width, np.full(len(paths.closed), default_width)
    medians = paths.compute_quantiles(widths, 0.5)
    line_widths = np.where(medians > 0, medians, default_width)
    return (float(medians[0]) if np.ptp(medians) == 0 else default_width), line_widths


def get_layers(drawing: Drawing) -> np.ndarray:
    """Return each line's pen index, from 0."""
    paths = drawing.original.paths
    return paths.get_column("layer")[paths.offsets[:-1]].astype(int)


def crop_photo(photo: np.ndarray, transform: Transform) -> tuple[np.ndarray, list[float]]:
    """Crop uint8 RGBA to its visible pixels, and return them with their rectangle in output units."""
    left, top, width, height = cv2.boundingRect(np.ascontiguousarray(photo[..., 3]))
    width, height = max(width, 1), max(height, 1)
    low, high = transform(np.array([(left, top), (left + width, top + height)]) - 0.5)
    return photo[top : top + height, left : left + width], [*low, *(high - low)]


def find_seams(polygons: PolygonArray) -> tuple[PolylineArray, np.ndarray]:
    """Return the boundaries that two opaque polygons share, and an RGBA colour for each.

    Renderers anti-alias each polygon separately, so the background would show as a hairline between
    neighbours. A stroke along the seam, under the fills, hides it.
    """
    rings = polygons.rings
    ring_indices = rings.get_line_indices()
    ring_colours = polygons.colours[polygons.get_polygon_indices()]
    starts, ends = rings.get_edges()
    edge_keys = (starts[:, :2] + ends[:, :2]) @ (1, 1j)
    _, first_edges, key_indices = np.unique(edge_keys, return_index=True, return_inverse=True)
    opaque_side_counts = np.bincount(key_indices, ring_colours[ring_indices, 3] == 255, len(first_edges))
    shared = np.sort(first_edges[opaque_side_counts > 1])
    is_seam_start = (np.diff(shared, prepend=-2) > 1) | (np.diff(ring_indices[shared], prepend=-1) > 0)
    offsets = np.append(np.flatnonzero(is_seam_start), len(shared))
    points = np.insert(starts[shared], offsets[1:], ends[shared[offsets[1:] - 1]], 0)
    seams = PolylineArray(points, compute_offsets(np.diff(offsets) + 1), np.zeros(len(offsets) - 1, bool))
    return seams, ring_colours[ring_indices[shared[is_seam_start]]]


def join_ring_paths(ring_paths: list[str], polygons: PolygonArray) -> list[str]:
    """Concatenate the path strings of each polygon's rings."""
    return ["".join(ring_paths[start:stop]) for start, stop in pairwise(polygons.offsets.tolist())]


def format_svg_paths(segments: SegmentArray, decimals: int) -> list[str]:
    """Return the `d` attribute of each line."""
    segments = split_arcs(segments, _MAX_SVG_SWEEP)
    point = f"%.{decimals}f,%.{decimals}f"
    commands = (f"L{point}", f"A{point} 0 0 %d {point}", f"C{point} {point} {point}")
    values, is_written = _get_coordinates(segments)
    is_arc = segments.kinds == ARC
    values[is_arc, 2:5] = np.column_stack([segments.radii, segments.radii, segments.sweeps > 0])[is_arc]
    is_written[is_arc, 2:5] = True
    return _format_paths(segments, f"M{point}", commands, "Z", values[is_written])


def format_pdf_paths(segments: SegmentArray, decimals: int) -> list[str]:
    """Return each line's path construction operators, without a painting operator."""
    segments = convert_arcs_to_curves(segments)
    point = f"%.{decimals}f %.{decimals}f"
    commands = (f"{point} l ", "", f"{point} {point} {point} c ")
    values, is_written = _get_coordinates(segments)
    return _format_paths(segments, f"{point} m ", commands, "h ", values[is_written])


def _get_coordinates(segments: SegmentArray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eight coordinates of each segment, and a mask of those that appear in a path."""
    is_written = np.ones((len(segments.kinds), 8), bool)
    is_written[:, :2], is_written[:, 2:6] = False, (segments.kinds == CURVE)[:, None]
    is_written[segments.offsets[:-1], :2] = True
    return segments.points.copy().view(float), is_written


def _format_paths(
    segments: SegmentArray, move: str, commands: tuple[str, ...], close: str, values: np.ndarray
) -> list[str]:
    """Format all lines with one template, which is many times faster than formatting each segment."""
    segment_commands = [commands[kind] for kind in segments.kinds.tolist()]
    template = "".join(
        f"{move}{''.join(segment_commands[start:stop])}{close * closed}\n"
        for (start, stop), closed in zip(
            pairwise(segments.offsets.tolist()), segments.closed.tolist(), strict=True
        )
    )
    return (template % tuple(values.tolist())).splitlines()
