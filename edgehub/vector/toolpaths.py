"""Prepares shapes for a cutter or a printer: scaling, offsetting (kerf compensation) and cutting order."""

from dataclasses import replace

import numpy as np
import shapely

from edgehub._utils.console import log_warning
from edgehub.errors import InputError, format_parameter
from edgehub.geometry.fitting.pipeline import fit_segments
from edgehub.geometry.fitting.runs import concatenate_ranges
from edgehub.geometry.ordering import order_polylines
from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.polylines import PolylineArray, compute_offsets
from edgehub.geometry.segments import CURVE, convert_arcs_to_curves
from edgehub.geometry.shapely_conversion import from_shapely_geometries, to_shapely_polygons, to_shapely_rings
from edgehub.geometry.transform import Transform
from edgehub.options.common import FileOptions
from edgehub.options.outline import ShapeFileOptions
from edgehub.plugins.specs import FormatSpec
from edgehub.vector.drawing import Drawing, create_drawing
from edgehub.vector.lines import Lines

_MAX_KERF_OFFSET_MM = 0.5  # A larger offset is a border, which has round joins instead of mitre joins.
_FILLET_RATIO = 0.5  # the radius of a border's concave corners over its width, so that a blade can follow
_MITRE_LIMIT = 4  # multiples of the offset; a longer mitre is bevelled
_OFFSET_TOLERANCE = 0.05  # pixels; an offset curve has no noise for the fit to absorb
_MIN_CURVE_SAMPLES = 8  # With fewer, a sample could be mistaken for a corner.


def create_shape_drawing(
    polygons: PolygonArray,
    canvas: Lines,
    spec: FormatSpec,
    options: ShapeFileOptions,
    file_options: FileOptions,
    keep_scale: bool = False,
) -> Drawing:
    """Lay out `polygons` as fills or as cuts. `canvas` is empty, and describes their image.

    With `keep_scale`, a page does not rescale them: they are centred on it at the canvas's calibrated size.
    """
    is_centred = keep_scale and bool(file_options.page)
    pixel_size_mm = np.array(canvas.calibration[:2]) if is_centred and canvas.calibration else None
    drawing = create_drawing(canvas, spec.place, file_options, pixel_size_mm=pixel_size_mm)
    if (options.fit_mm or options.offset_mm or is_centred) and len(polygons.colours):
        polygons, drawing = _apply_fit_and_offset(
            polygons, drawing, spec.place, options, file_options, is_centred
        )
    if spec.fills and not options.cut:
        return replace(drawing, polygons=polygons)
    cuts = _order_cuts(polygons)
    if _has_duplicate_edges(cuts):
        log_warning("a boundary that two shapes share is in both their paths, and will be cut twice")
    return replace(drawing, original=canvas.with_paths(cuts))


def _has_duplicate_edges(paths: PolylineArray) -> bool:
    starts, ends = (points[:, 0] + 1j * points[:, 1] for points in paths.get_edges())
    keys = (starts + ends)[starts != ends]
    return len(np.unique(keys)) < len(keys)


def _apply_fit_and_offset(
    polygons: PolygonArray,
    default_drawing: Drawing,
    place: str,
    options: ShapeFileOptions,
    file_options: FileOptions,
    is_centred: bool,
) -> tuple[PolygonArray, Drawing]:
    """Return the offset polygons and their layout. `options.fit` is their size before the offset."""
    canvas = default_drawing.original
    smoothed = polygons._replace(rings=_sample_fitted_segments(polygons.rings))
    if options.fit_mm:
        pixel_size_mm = np.array(canvas.calibration[:2] if canvas.calibration else (1.0, 1.0))
        pixel_size_mm *= (
            options.fit_mm / (pixel_size_mm * np.ptp(smoothed.rings.points[:, :2], axis=0))
        ).min()
    elif default_drawing.size:
        pixel_size_mm = abs(np.array(default_drawing.transform.affine)[[0, 4]])
    else:
        raise InputError(
            f"is georeferenced, so {format_parameter('offset', options.offset)} needs a size on paper: "
            f"add {format_parameter('fit')} or {format_parameter('page')}"
        )
    if options.offset_mm:
        polygons = smoothed = _offset_polygons(smoothed, options.offset_mm, pixel_size_mm)
        if not len(polygons.colours):
            raise InputError(f"{format_parameter('offset', options.offset)} leaves nothing of the shapes")

    points = smoothed.rings.points[:, :2]
    if not (options.fit_mm or is_centred):
        points = np.vstack([points, np.array([(0, 0), canvas.shape[::-1]]) - 0.5])
    drawing = create_drawing(
        canvas, place, file_options, np.array([points.min(0), points.max(0)]), pixel_size_mm
    )
    assert drawing.size
    width, height = np.ptp(points, axis=0) * pixel_size_mm
    if width > drawing.size[0] + 1e-6 or height > drawing.size[1] + 1e-6:
        page = format_parameter("page", file_options.page)
        raise InputError(f"at {width:.4g}x{height:.4g} mm, the shapes do not fit on the page ({page})")
    return polygons, replace(drawing, is_to_scale=default_drawing.is_to_scale or bool(options.fit_mm))


def _order_cuts(polygons: PolygonArray) -> PolylineArray:
    """Return the rings along a short tour, with each ring after all rings inside it.

    A part drops out when its exterior is cut, so its holes must be cut first.
    """
    if not len(polygons.colours):
        return polygons.rings
    # The layer column carries each ring's index through the reordering.
    tour = order_polylines(polygons.rings.with_columns(layer=polygons.rings.get_line_indices()))
    ranks = np.argsort(tour.get_column("layer")[tour.offsets[:-1]])
    interiors = shapely.polygons(to_shapely_rings(polygons.rings))
    parents, areas = _find_parent_rings(polygons, interiors), shapely.area(interiors)
    max_descendant_ranks, depths, ancestors = ranks.copy(), np.zeros(len(ranks), int), parents.copy()
    while (has_ancestor := ancestors >= 0).any():
        np.maximum.at(max_descendant_ranks, ancestors[has_ancestor], ranks[has_ancestor])
        depths += has_ancestor
        ancestors[has_ancestor] = parents[ancestors[has_ancestor]]
    order = np.lexsort((-depths, max_descendant_ranks))
    # A shape that exactly fills a hole is cut by the hole's ring.
    fills_parent = (parents >= 0) & np.isclose(areas, areas[parents], rtol=1e-9, atol=0)
    return tour.with_columns(layer=0).select(ranks[order[~fills_parent[order]]])


def _find_parent_rings(polygons: PolygonArray, interiors: np.ndarray) -> np.ndarray:
    """Return the index of the smallest ring that encloses each ring, or -1."""
    exteriors = polygons.offsets[:-1]
    parents = exteriors[polygons.get_polygon_indices()]
    holes = np.flatnonzero(parents != np.arange(len(parents)))
    holes = holes[np.argsort(-shapely.area(interiors[holes]))]
    tree = shapely.STRtree(shapely.point_on_surface(to_shapely_polygons(polygons)))
    hole_ranks, polygon_indices = tree.query(interiors[holes], "contains")
    smallest_holes = np.full(len(exteriors), -1)
    np.maximum.at(smallest_holes, polygon_indices, hole_ranks)
    parents[exteriors] = np.append(holes, -1)[smallest_holes]
    return parents


def _sample_fitted_segments(rings: PolylineArray) -> PolylineArray:
    """Return points on the fitted segments, which lack the noise that an offset would amplify."""
    segments = convert_arcs_to_curves(fit_segments(rings))
    lengths = abs(np.diff(segments.points)).sum(1)
    counts = np.where(segments.kinds == CURVE, np.ceil(lengths).clip(_MIN_CURVE_SAMPLES), 3).astype(int)
    steps, segment_indices, _ = concatenate_ranges(np.zeros_like(counts), counts)
    t = steps / counts[segment_indices]
    weights = np.column_stack([(1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t**2, t**3])
    points = (segments.points[segment_indices] * weights).sum(1)
    offsets = compute_offsets(counts)[segments.offsets]
    return PolylineArray(np.column_stack([points.real, points.imag]), offsets, rings.closed).with_columns()


def _offset_polygons(polygons: PolygonArray, offset_mm: float, pixel_size_mm: np.ndarray) -> PolygonArray:
    """Buffer the polygons by `offset_mm`. Overlapping borders merge, in their largest polygon's colour."""
    originals = to_shapely_polygons(polygons.apply_transform(Transform.from_scale(*pixel_size_mm)))
    originals = shapely.make_valid(originals, method="structure", keep_collapsed=False)
    join_style = "mitre" if abs(offset_mm) <= _MAX_KERF_OFFSET_MM else "round"
    fillet = _FILLET_RATIO * offset_mm if offset_mm > _MAX_KERF_OFFSET_MM else 0
    quad_segs = int(np.clip(2 * abs(offset_mm) / pixel_size_mm.min(), 16, 256))
    buffered = shapely.buffer(
        originals, offset_mm + fillet, quad_segs=quad_segs, join_style=join_style, mitre_limit=_MITRE_LIMIT
    )
    colours = polygons.colours
    if fillet:
        buffered = shapely.get_parts(
            shapely.buffer(shapely.union_all(buffered), -fillet, quad_segs=quad_segs)
        )
        buffered = _fill_narrow_gaps(buffered, originals, offset_mm)
        by_area = np.argsort(shapely.area(originals))
        tree = shapely.STRtree(shapely.point_on_surface(originals[by_area]))
        merged_indices, area_ranks = tree.query(buffered, "contains")
        largest_ranks = np.zeros(len(buffered), int)
        np.maximum.at(largest_ranks, merged_indices, area_ranks)
        colours = colours[by_area[largest_ranks]]
    in_pixels = shapely.transform(buffered, lambda points: points / pixel_size_mm)
    # Buffering leaves tiny edges with arbitrary directions, which would be marked as corners.
    result, _ = from_shapely_geometries(shapely.simplify(in_pixels, _OFFSET_TOLERANCE / 100), colours)
    return result._replace(rings=result.rings.with_columns(tolerance=_OFFSET_TOLERANCE))


def _fill_narrow_gaps(buffered: np.ndarray, originals: np.ndarray, min_radius: float) -> np.ndarray:
    """Fill the holes between merged borders that contain no disc of `min_radius`. Original holes remain."""
    rings, polygon_indices = shapely.get_rings(buffered, return_index=True)
    interiors = shapely.polygons(rings)
    is_retained = np.diff(polygon_indices, prepend=-1) > 0  # exterior rings
    silhouettes = shapely.STRtree(shapely.polygons(shapely.get_exterior_ring(originals)))
    is_retained[silhouettes.query(interiors, "within")[0]] = True
    is_retained[~is_retained] = ~shapely.is_empty(shapely.buffer(interiors[~is_retained], -min_radius))
    return shapely.polygons(rings[is_retained], indices=polygon_indices[is_retained])
