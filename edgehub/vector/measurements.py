"""Measures shapes: their geometry from their polygons, and their mean intensities from their pixels."""

import numpy as np
import shapely

from edgehub.geometry.contours import get_polygon_labels, rasterise_polygons
from edgehub.geometry.geodesy import GeodeticPaths
from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.shapely_conversion import to_shapely_polygons
from edgehub.geometry.transform import Transform
from edgehub.imaging.calibration import Calibration
from edgehub.io.images import LoadedImage
from edgehub.io.tables import Table

_BORDER_TOLERANCE = 1e-6  # pixels


def measure_polygons(polygons: PolygonArray, loaded_image: LoadedImage) -> Table:
    """Return the columns that `Shapes.table` describes, with None in place of NaN."""
    transform = Transform.from_calibration(loaded_image.calibration)
    geometries = to_shapely_polygons(polygons.apply_transform(transform))
    centroids = shapely.centroid(geometries)
    if geodetic := GeodeticPaths.from_pixels(polygons.rings, loaded_image.calibration):
        areas = _subtract_holes(polygons, geodetic.compute_areas())
        perimeters = geodetic.compute_lengths()[polygons.offsets[:-1]]
        geometries = to_shapely_polygons(polygons._replace(rings=geodetic.project_locally()))
    else:
        areas, perimeters = shapely.area(geometries), shapely.length(shapely.get_exterior_ring(geometries))
    hulls = shapely.convex_hull(shapely.get_exterior_ring(geometries))
    feret_diameters = np.array([_compute_feret_diameters(hull) for hull in hulls]).reshape(-1, 2)
    band_means = _compute_band_means(polygons, loaded_image)
    columns = {
        "label": np.arange(1, len(areas) + 1),
        "area": areas,
        "perimeter": perimeters,
        "centroid_x": shapely.get_x(centroids),
        "centroid_y": shapely.get_y(centroids),
        "equivalent_diameter": np.sqrt(4 * areas / np.pi),
        "feret_max": feret_diameters[:, 0],
        "feret_min": feret_diameters[:, 1],
        "circularity": 4 * np.pi * areas / perimeters**2,
        **{f"mean_{band}": means for band, means in enumerate(band_means, 1)},
        "holes": np.diff(polygons.offsets) - 1,
        "touches_frame": touches_image_border(polygons, loaded_image.image.shape),
        "unit": np.full(len(areas), (geodetic or transform).unit),
    }
    if loaded_image.labels is not None:
        columns["stored_label"] = get_polygon_labels(polygons, loaded_image.labels)
    return {
        name: [value if value == value else None for value in np.asarray(values).tolist()]
        for name, values in columns.items()
    }


def compute_areas(polygons: PolygonArray, calibration: Calibration | None) -> np.ndarray:
    """Return the `area` column of `measure_polygons`."""
    if geodetic := GeodeticPaths.from_pixels(polygons.rings, calibration):
        return _subtract_holes(polygons, geodetic.compute_areas())
    return shapely.area(to_shapely_polygons(polygons)) * Transform.from_calibration(calibration).scale ** 2


def touches_image_border(polygons: PolygonArray, shape: tuple[int, ...]) -> np.ndarray:
    """Return whether each polygon has a point on the border of an image of `shape`."""
    points, size = polygons.rings.points[:, :2] + 0.5, np.array(shape[1::-1])
    on_border = ((points < _BORDER_TOLERANCE) | (points > size - _BORDER_TOLERANCE)).any(1)
    polygon_indices = polygons.get_polygon_indices()[polygons.rings.get_line_indices()]
    return np.bincount(polygon_indices, on_border, len(polygons.colours)) > 0


def _subtract_holes(polygons: PolygonArray, ring_areas: np.ndarray) -> np.ndarray:
    """Return each polygon's area, from the areas that its rings enclose."""
    totals = np.bincount(polygons.get_polygon_indices(), ring_areas, len(polygons.colours))
    return 2 * ring_areas[polygons.offsets[:-1]] - totals


def _compute_feret_diameters(hull: shapely.Polygon) -> tuple[float, float]:
    """Return the maximum and minimum Feret diameters of a convex hull, by rotating calipers."""
    ring = shapely.get_coordinates(hull)[::-1] @ (1, 1j)  # Shapely's hulls are clockwise.
    points, edges = ring[:-1], np.diff(ring)
    angles = np.cumsum(abs(np.angle(edges * np.roll(edges, 1).conj())))
    antipodes = np.searchsorted(np.append(angles, angles + 2 * np.pi), angles + np.pi)
    chords = points[(antipodes[:, None] + (-1, 0, 1)) % len(points)] - points[:, None]
    widths = abs((chords * np.sign(edges).conj()[:, None]).imag).max(1)
    return max(abs(chords).max(), abs(chords - edges[:, None]).max()), widths.min()


def _compute_band_means(polygons: PolygonArray, loaded_image: LoadedImage) -> list[np.ndarray]:
    """Return each band's means over the valid pixels whose centres are in each polygon; NaN if none are."""
    labels = rasterise_polygons(polygons, loaded_image.image.shape).ravel()
    if loaded_image.nodata_mask is not None:
        labels[loaded_image.nodata_mask.ravel()] = 0
    values = np.atleast_3d(loaded_image.image if loaded_image.raw_bands is None else loaded_image.raw_bands)
    if loaded_image.value_table is not None and loaded_image.raw_bands is not None:
        values = loaded_image.value_table[values]
    # Summing runs of equal labels first is faster than binning every pixel.
    run_starts = np.append(0, np.flatnonzero(labels[1:] != labels[:-1]) + 1)
    run_labels, label_count = labels[run_starts], len(polygons.colours) + 1
    pixel_counts = np.bincount(run_labels, np.diff(run_starts, append=len(labels)), label_count)[1:]
    divisors = np.where(pixel_counts, pixel_counts, np.nan)
    return [
        np.bincount(run_labels, np.add.reduceat(band, run_starts, dtype=float), label_count)[1:] / divisors
        for band in values.reshape(len(labels), -1).T
    ]
