"""The stages of segment fitting, in order."""

import numpy as np

from edgehub.geometry.fitting.arcs import fit_arcs
from edgehub.geometry.fitting.beziers import fit_beziers
from edgehub.geometry.fitting.lines import find_spans
from edgehub.geometry.fitting.runs import Runs, split_into_runs
from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.segments import (
    ARC,
    CURVE,
    EMPTY_SEGMENTS,
    STRAIGHT,
    SegmentArray,
    convert_curves_to_arcs,
)

_BIARC_TOLERANCE_RATIO = 0.25  # a biarc's maximum distance from its curve, in line tolerances


def fit_segments(paths: PolylineArray) -> SegmentArray:
    """Fit each line within its tolerance, with segments that are tangent-continuous between its corners.

    Lines are split at their corners into runs. The straight spans of a run are found first. Each remaining
    span becomes one arc if that fits, and otherwise a sequence of Bézier curves.

    Corners and the endpoints of open lines are preserved exactly, and the fit between two of them does not
    depend on the line's direction. A closed line's segments may start at any point.
    """
    return SegmentArray.concatenate(paths.map_chunks(_fit_chunk)) if len(paths.closed) else EMPTY_SEGMENTS


def fit_toolpath_segments(paths: PolylineArray) -> SegmentArray:
    """Fit like `fit_segments`, and then replace each Bézier curve by biarcs."""
    tolerances = paths.get_column("tolerance")[paths.offsets[:-1]]
    return convert_curves_to_arcs(fit_segments(paths), _BIARC_TOLERANCE_RATIO * tolerances)


def _fit_chunk(paths: PolylineArray) -> SegmentArray:
    runs = split_into_runs(paths)
    spans = find_spans(runs)
    directions = np.sign(spans.endpoints[:, 1] - spans.endpoints[:, 0])
    tangents = np.where(spans.neighbours < 0, 0, directions[spans.neighbours])

    arcs = fit_arcs(runs, spans, tangents)
    kinds = np.where(spans.is_straight, STRAIGHT, CURVE)
    centres, sweeps = np.zeros(len(kinds), complex), np.zeros(len(kinds))
    kinds[arcs.span_indices] = ARC
    centres[arcs.span_indices], sweeps[arcs.span_indices] = arcs.centres, arcs.sweeps
    spans.endpoints[arcs.span_indices] = arcs.endpoints
    for side, neighbours in enumerate(spans.neighbours[arcs.span_indices].T):
        spans.endpoints[neighbours[neighbours >= 0], 1 - side] = arcs.endpoints[neighbours >= 0, side]

    curves, curve_spans = fit_beziers(runs, spans, np.flatnonzero(kinds == CURVE), tangents)
    sources = np.repeat(np.arange(len(kinds)), np.bincount(curve_spans, minlength=len(kinds)).clip(1))
    controls = spans.endpoints[sources][:, [0, 0, 1, 1]]
    controls[kinds[sources] == CURVE] = curves
    return _restore_coordinates(
        runs,
        spans.run_indices[sources],
        kinds[sources],
        controls,
        centres[sources],
        sweeps[sources],
        paths.closed,
    )


def _restore_coordinates(
    runs: Runs,
    run_indices: np.ndarray,
    kinds: np.ndarray,
    controls: np.ndarray,
    centres: np.ndarray,
    sweeps: np.ndarray,
    closed: np.ndarray,
) -> SegmentArray:
    """Convert the segments from the scale, origin and direction of their runs to those of their lines."""
    points = np.column_stack([controls, centres]) * runs.tolerances[run_indices, None]
    points += runs.endpoints[run_indices, :1]
    run_offsets = np.searchsorted(run_indices, np.arange(len(runs.line_indices) + 1))
    firsts, lasts = run_offsets[:-1], run_offsets[1:] - 1
    endpoints = np.where(runs.is_loop[:, None], points[firsts, :1], runs.endpoints)
    points[firsts, 0], points[lasts, 3] = endpoints.T  # Scaling back introduces rounding errors.

    is_reversed, order = runs.is_reversed[run_indices], np.arange(len(run_indices))
    points[is_reversed, :4] = points[is_reversed, 3::-1]
    order[is_reversed] = ((firsts + lasts)[run_indices] - order)[is_reversed]
    offsets = np.searchsorted(runs.line_indices[run_indices], np.arange(len(closed) + 1))
    sweeps = np.where(is_reversed, -sweeps, sweeps)
    return SegmentArray(kinds[order], points[order, :4], points[order, 4], sweeps[order], offsets, closed)
