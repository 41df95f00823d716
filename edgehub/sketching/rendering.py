"""Adapts a drawing to its medium.

The page and the pen determine the working size. A style transforms the strokes into a conditioning image for
a generator. A plotter renders widths with several pens or passes, and print renders them as filled outlines.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np

from edgehub.geometry.ordering import order_polylines
from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.polylines import PolylineArray, compute_offsets
from edgehub.geometry.smoothing import compute_normals, smooth_polylines
from edgehub.options.common import FileOptions
from edgehub.options.lengths import DEFAULT_PEN_WIDTH_MM, parse_length_mm, parse_page_size

PEN_WIDTH = 1.2
"""The pen's width in pixels at the working size, unless the page is small for the pen."""

_DEFAULT_PAGE = "a4"


@dataclass(frozen=True)
class ScaleParameters:
    """Parameters of the working size. Sides are longer sides, in pixels."""

    reference_side: int = 1100
    # Below the reference, the side shrinks only by this power, or the detector would miss small features.
    small_page_exponent: float = 0.3
    page_side_range: tuple[int, int] = (300, 4000)
    raster_side_range: tuple[int, int] = (640, 1600)


@dataclass(frozen=True)
class StyleParameters:
    """Parameters of the styles for image generators. Lengths are fractions of the longer side."""

    lineart_width_factor: float = 1.35
    scribble_width: float = 0.012
    scribble_min_length: float = 0.05
    scribble_sigma: float = 0.005
    straight_min_length: float = 0.025
    straight_tolerance: float = 0.0014
    straight_min_radius: float = 0.7  # of curvature


@dataclass(frozen=True)
class PenParameters:
    """How stroke widths are rendered."""

    max_pen_ratio: float = 2.0  # the widest pen's width over the finest's
    min_width_ratio: float = 0.62  # a pen draws the strokes of at least this fraction of its width
    fine_quantile: float = 0.2  # of the stroke widths, which the finest pen stands for
    multipass_ratio: float = 1.2  # a stroke this many times wider than its pen gets several passes
    pass_spacing: float = 0.85  # pen widths
    max_uniform_ratio: float = 1.25  # in print, a stroke whose width varies by less has a constant width
    outline_tolerance_factor: float = 0.6  # the two sides of an outline must keep their distance


SCALE = ScaleParameters()
STYLES = StyleParameters()
PENS = PenParameters()


class WorkingScale(NamedTuple):
    """The resolution at which a drawing is computed.

    Attributes:
        side: The longer side, in pixels.
        pen_scale: The pen's width divided by `PEN_WIDTH`; at least 1.
    """

    side: int
    pen_scale: float = 1.0


def compute_working_scale(shape: tuple[int, ...], file_options: FileOptions, size: Any) -> WorkingScale:
    """Return the scale for an image of `shape`: from the page and pen, else `size`, else the default page."""
    longer_side = max(shape[:2])
    if size and not (file_options.page or file_options.pen):
        side = size if isinstance(size, int) else longer_side * min(np.divide(size, shape[1::-1]))
        return WorkingScale(int(np.clip(side, *SCALE.raster_side_range)))
    page_mm = parse_page_size(file_options.page or _DEFAULT_PAGE, landscape=shape[1] > shape[0])
    printable_mm = np.subtract(page_mm, 2 * with_default_page(file_options).margin_mm)
    pen_mm = parse_length_mm("pen", file_options.pen or DEFAULT_PEN_WIDTH_MM)
    exact_side = PEN_WIDTH * longer_side * min(printable_mm / shape[1::-1]) / pen_mm
    min_side = SCALE.reference_side * (exact_side / SCALE.reference_side) ** SCALE.small_page_exponent
    side = int(np.clip(max(exact_side, min_side), *SCALE.page_side_range))
    return WorkingScale(side, max(float(side / exact_side), 1.0))


def with_default_page(file_options: FileOptions) -> FileOptions:
    return replace(file_options, page=file_options.page or _DEFAULT_PAGE)


def apply_style(strokes: PolylineArray, style: str, side: int) -> PolylineArray:
    """Return `strokes` in `style`, for a working size whose longer side is `side` pixels."""
    if style == "lineart":
        return strokes.with_columns(width=STYLES.lineart_width_factor * strokes.get_column("width"))
    if style == "scribble":
        strokes = strokes.select(strokes.compute_lengths() >= STYLES.scribble_min_length * side)
        strokes = smooth_polylines(strokes, STYLES.scribble_sigma * side)
        return strokes.with_columns(width=STYLES.scribble_width * side)
    return _extract_straight_segments(strokes, side) if style == "straight" else strokes


def _extract_straight_segments(strokes: PolylineArray, side: int) -> PolylineArray:
    """Return the long Douglas-Peucker segments that are not chords of an arc, as two-point lines."""
    endpoints = []
    min_length = STYLES.straight_min_length * side
    strokes = strokes.select(strokes.compute_lengths() >= min_length)
    for first, stop in pairwise(strokes.offsets):
        coordinates = strokes.points[first:stop, :2].astype(np.float32)
        points = coordinates.view(np.complex64)[:, 0]
        vertices = cv2.approxPolyDP(coordinates, STYLES.straight_tolerance * side, False)
        for start, end in pairwise(np.flatnonzero(np.isin(points, vertices.view(np.complex64)))):
            chord = points[end] - points[start]
            if abs(chord) < min_length:
                continue
            # An arc's radius is chord² / (8 sagitta).
            sagitta = _estimate_sagitta(points[start:end] - points[start], chord)
            if abs(chord) ** 2 > 8 * sagitta * STYLES.straight_min_radius * side:
                endpoints.append(coordinates[[start, end]])
    count = len(endpoints)
    segments = PolylineArray(
        np.reshape(endpoints, (-1, 2)).astype(float),
        compute_offsets(np.full(count, 2)),
        np.zeros(count, bool),
    )
    return segments.with_columns(width=1)


def _estimate_sagitta(points: np.ndarray, chord: complex) -> float:
    """Compare how far the central and the outer half of `points` lie from a `chord` that starts at 0."""
    distances = (points * chord.conjugate()).imag / abs(chord)
    central, outer = np.split(distances[np.argsort(abs(points - chord / 2))], [len(distances) // 2])
    return 2 * abs(central.mean() - outer.mean())


def assign_pen_layers(paths: PolylineArray, pen_width: float, pen_count: int) -> PolylineArray:
    """Set each stroke's layer to the pen that suits its width. `pen_width` is that of the finest pen."""
    widths = paths.compute_means(paths.get_column("width"))
    fine_width = pen_width
    if len(widths):  # The finest pen draws the finest strokes even if they are wider, so that weights differ.
        fine_width = np.clip(
            np.quantile(widths, PENS.fine_quantile), pen_width, PENS.max_pen_ratio * pen_width
        )
    layers = np.searchsorted(PENS.min_width_ratio * fine_width * _get_pen_ratios(pen_count)[1:], widths)
    return paths.with_columns(layer=np.repeat(layers, np.diff(paths.offsets)))


def compute_pen_paths(paths: PolylineArray, pen_width: float, pen_count: int) -> PolylineArray:
    """Return a plotter's paths, pen by pen, ordered for short travel and merged across small gaps.

    Args:
        paths: Strokes with widths.
        pen_width: The finest pen's width, in the unit of `paths`.
        pen_count: The number of pens.
    """
    paths = assign_pen_layers(paths, pen_width, pen_count)
    stroke_layers = paths.get_column("layer")[paths.offsets[:-1]]
    layers = []
    for layer, width in enumerate(pen_width * _get_pen_ratios(pen_count)):
        passes = _split_into_passes(paths.select(stroke_layers == layer), width)
        layers.append(_merge_consecutive(order_polylines(passes), width).with_columns(width=width))
    return PolylineArray.concatenate(layers)


def outline_variable_strokes(paths: PolylineArray) -> tuple[PolylineArray, PolygonArray]:
    """Return the strokes of nearly constant width, and the other strokes as black polygons."""
    widths, starts = paths.get_column("width"), paths.offsets[:-1]
    max_widths, min_widths = np.maximum.reduceat(widths, starts), np.minimum.reduceat(widths, starts)
    is_uniform = paths.closed | (max_widths <= PENS.max_uniform_ratio * min_widths)
    rings = _outline_strokes(paths.select(~is_uniform), 0)
    rings.get_column("tolerance")[:] *= PENS.outline_tolerance_factor
    colours = np.tile(np.array([0, 0, 0, 255], np.uint8), (len(rings.closed), 1))
    return paths.select(is_uniform), PolygonArray(rings, np.arange(len(colours) + 1), colours)


def _get_pen_ratios(pen_count: int) -> np.ndarray:
    return np.linspace(1, PENS.max_pen_ratio, pen_count)


def _split_into_passes(paths: PolylineArray, pen_width: float) -> PolylineArray:
    """Replace each stroke that is wider than the pen by concentric passes, from its outline inward."""
    passes = []
    inset, uncovered_widths = pen_width / 2, paths.compute_means(paths.get_column("width"))
    while (is_wide := uncovered_widths > PENS.multipass_ratio * pen_width).any():
        wide_paths = paths.select(is_wide)
        passes += [paths.select(~is_wide), _outline_strokes(wide_paths, inset)]
        inset += PENS.pass_spacing * pen_width
        uncovered_widths = uncovered_widths[is_wide] - 2 * PENS.pass_spacing * pen_width
        has_gap = uncovered_widths > (1 - PENS.pass_spacing) * pen_width
        paths, uncovered_widths = wide_paths.select(has_gap), uncovered_widths[has_gap]
    return PolylineArray.concatenate([*passes, paths])


def _outline_strokes(paths: PolylineArray, inset: float) -> PolylineArray:
    """Return a ring for each stroke, along one side and back along the other, `inset` inside its edge."""
    if not len(paths.closed):
        return paths
    displacements = compute_normals(paths) * (paths.get_column("width") / 2 - inset).clip(0)[:, None]
    point_counts = np.diff(paths.offsets)
    side_counts = point_counts + paths.closed  # Each side of a loop returns to its first point.
    ring_counts = 2 * side_counts
    offsets = compute_offsets(ring_counts)
    indices = np.arange(offsets[-1]) - np.repeat(offsets[:-1], ring_counts)
    side_lengths = np.repeat(side_counts, ring_counts)
    is_return = indices >= side_lengths
    indices = np.where(is_return, 2 * side_lengths - 1 - indices, indices)
    rows = np.repeat(paths.offsets[:-1], ring_counts) + indices % np.repeat(point_counts, ring_counts)
    rings = PolylineArray(paths.points[rows], offsets, np.ones(len(ring_counts), bool))
    rings.points[:, :2] += np.where(is_return[:, None], -displacements[rows], displacements[rows])
    rings.get_column("corner")[(indices == 0) | (indices == side_lengths - 1)] = 1
    return rings


def _merge_consecutive(paths: PolylineArray, max_gap: float) -> PolylineArray:
    """Merge consecutive lines that are at most `max_gap` apart, with a corner on each side of the gap."""
    if not len(paths.closed):
        return paths
    firsts = paths.offsets[:-1]
    lasts = np.where(paths.closed, firsts, paths.offsets[1:] - 1)
    gaps = np.hypot(*(paths.points[firsts[1:], :2] - paths.points[lasts[:-1], :2]).T)
    is_continuation = np.r_[False, gaps <= max_gap]
    # A writer may start a closed line at any point, so open each loop and repeat its first point.
    points = np.insert(paths.points, paths.offsets[1:][paths.closed], paths.points[firsts[paths.closed]], 0)
    offsets = compute_offsets(np.diff(paths.offsets) + paths.closed)
    merged_offsets = offsets[np.r_[~is_continuation, True]]
    merged = PolylineArray(points, merged_offsets, np.zeros(len(merged_offsets) - 1, bool))
    joints = offsets[:-1][is_continuation]
    merged.get_column("corner")[np.r_[joints, joints - 1]] = 1
    return merged
