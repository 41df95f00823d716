"""Gauges the circles, arcs and straight sides of shapes."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from edgehub.geometry.fitting.primitives import Primitive, fit_primitives
from edgehub.geometry.geodesy import GeodeticPaths
from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.polylines import DEFAULT_TOLERANCE, PolylineArray
from edgehub.geometry.transform import Transform
from edgehub.imaging.sampling import linearise_image, sample_profiles
from edgehub.io.images import LoadedImage
from edgehub.io.tables import Table

_MAX_TOLERANCE = 0.3  # pixels; enough for a 1-bit staircase, and more would hide small fillets
_PROFILE_RADIUS = 5  # pixels on each side of an edge
# A mean profile that exceeds these limits is not one isolated step, so the outline's position is retained.
_MAX_PROFILE_RESIDUAL = 0.025  # RMS, as a fraction of the step's contrast
_MAX_PROFILE_SIGMA = 2.5  # pixels
_MAX_PROFILE_OFFSET = 1.0  # pixels
_MIN_PROFILE_CONTRAST = 0.02  # of the maximum intensity
_DECIMALS = 9  # Rounding removes floating-point error from an angle or a residual of 0.
_BORDER_TOLERANCE = 0.01  # pixels


class Feature(NamedTuple):
    """A row of `Shapes.measure_features`, with its points as complex numbers in image pixels."""

    label: int
    hole: int
    kind: str
    centre: complex
    diameter: float | None
    length: float
    angle: float | None
    turn: float | None
    start: complex
    end: complex
    residual: float
    midpoint: complex
    """The point halfway along the feature."""
    normal: complex
    """The unit vector at `midpoint` that points out of the shape."""


class _Frame(NamedTuple):
    """Coordinates with true angles, the y axis upward or northward, and a unit of about one pixel."""

    matrix: np.ndarray
    """(2, 2): from image pixels, with a determinant of 1 or -1."""
    scale: float
    """The size of its unit, in the table's unit."""

    @classmethod
    def from_matrix(cls, matrix: np.ndarray) -> "_Frame":
        scale = float(abs(np.linalg.det(matrix)) ** 0.5)
        return cls(matrix / scale, scale)

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        return np.column_stack([points.real, points.imag]) @ np.linalg.inv(self.matrix).T


def find_features(polygons: PolygonArray, loaded_image: LoadedImage) -> tuple[list[Feature], str]:
    """Return the features of all rings in order, and the unit of their lengths."""
    rings, calibration = polygons.rings, loaded_image.calibration
    transform = Transform.from_calibration(calibration)
    geodetic = GeodeticPaths.from_pixels(rings, calibration)
    if geodetic:
        true_points = geodetic.project_locally().points
    else:
        true_points = transform(rings.points) * (1, 1 if calibration and calibration.geo else -1)
    image = linearise_image(loaded_image.image, loaded_image.gamma or 1.0)
    features: list[Feature] = []
    for ring_index, polygon_index in enumerate(polygons.get_polygon_indices().tolist()):
        ring = rings.select(slice(ring_index, ring_index + 1))
        pixels, targets = ring.points[:, :2], true_points[slice(*rings.offsets[ring_index : ring_index + 2])]
        frame = _Frame.from_matrix(np.linalg.lstsq(pixels - pixels[0], targets - targets[0])[0].T)
        hole = ring_index - int(polygons.offsets[polygon_index])
        features += _measure_ring(ring, frame, image, polygon_index + 1, hole)
    return features, (geodetic or transform).unit


def measure_features(polygons: PolygonArray, loaded_image: LoadedImage) -> Table:
    """Return the columns that `Shapes.measure_features` describes."""
    features, unit = find_features(polygons, loaded_image)
    transform = Transform.from_calibration(loaded_image.calibration)
    table: Table = {}
    for name in Feature._fields[: Feature._fields.index("midpoint")]:
        values = [getattr(feature, name) for feature in features]
        if name in ("centre", "start", "end"):
            points = transform(np.column_stack([np.real(values), np.imag(values)]))
            table[f"{name}_x"], table[f"{name}_y"] = points.T.tolist()
        else:
            table[name] = values
    return table | {"unit": [unit] * len(features)}


def _measure_ring(
    ring: PolylineArray, frame: _Frame, image: np.ndarray, label: int, hole: int
) -> Iterator[Feature]:
    points = ring.points[:, :2] @ frame.matrix.T @ (1, 1j)
    tolerance = float(ring.get_column("tolerance").min().clip(DEFAULT_TOLERANCE, _MAX_TOLERANCE))
    estimate_offset = partial(_estimate_edge_offset, points=points, frame=frame, image=image)
    primitives = fit_primitives(points, ring.get_column("corner") > 0, tolerance, estimate_offset)
    # 1 if the shape is on the left of the ring.
    side = np.sign((points.conj() * np.roll(points, -1)).imag.sum()) * (-1 if hole else 1)
    border_distances = np.hstack([ring.points[:, :2], image.shape[1::-1] - ring.points[:, :2] - 1]) + 0.5
    for index, primitive in enumerate(primitives):
        if np.median(border_distances[primitive.indices].min(1)) < _BORDER_TOLERANCE:
            continue  # The image border is not a side of the object.
        _, origin, direction, radius, start, end = primitive
        if radius:
            sweep = primitive.compute_sweep()
            kind, length, angle = "circle" if start == end else "arc", radius * sweep, np.degrees(sweep)
            centre, midpoint = origin, origin + (start - origin) * np.exp(0.5j * direction * sweep)
        else:
            kind, length = "line", abs(end - start)
            angle = np.angle(direction, deg=True).round(_DECIMALS) % 180
            centre = midpoint = (start + end) / 2
        previous = primitives[index - 1]
        turn = np.angle(primitive.compute_tangents(start) / previous.compute_tangents(previous.end), deg=True)
        normal = -1j * side * primitive.compute_tangents(midpoint)
        vectors = np.array([centre, start, end, midpoint, normal])
        centre, start, end, midpoint, normal = frame.to_pixels(vectors) @ (1, 1j)
        residuals = primitive.compute_residuals(points[primitive.inner_indices])
        yield Feature(
            label,
            hole,
            kind,
            centre,
            diameter=float(2 * radius * frame.scale) if radius else None,
            length=float(length * frame.scale),
            angle=None if kind == "circle" else float(angle),
            turn=float(np.round(side * turn, _DECIMALS) + 0) if len(primitives) > 1 else None,  # not -0.0
            start=start,
            end=end,
            residual=float(residuals.std().round(_DECIMALS) * frame.scale),
            midpoint=midpoint,
            normal=np.sign(normal),
        )


def _estimate_edge_offset(
    primitive: Primitive, points: np.ndarray, frame: _Frame, image: np.ndarray
) -> float:
    """Return the signed distance from `primitive` to the image's edge, or 0 if it has no clean edge.

    Averaging the profiles along the whole primitive cancels surface texture, which displaces single points.
    A Gaussian-blurred step is then fitted, and corrected for the shrinkage that blur causes on a curve.
    """
    from scipy.optimize import least_squares
    from scipy.special import ndtr

    positions = primitive.project_points(points[primitive.inner_indices])
    normals = 1j * primitive.compute_tangents(positions)
    profiles = sample_profiles(image, frame.to_pixels(positions), frame.to_pixels(normals), _PROFILE_RADIUS)
    profile = profiles.mean(0) - profiles[:, 0].mean(0)
    contrast = np.linalg.norm(profile[-1])
    if contrast < _MIN_PROFILE_CONTRAST or 0 < primitive.radius < _PROFILE_RADIUS:
        return 0.0
    step, distances = profile @ profile[-1] / contrast**2, np.arange(-_PROFILE_RADIUS, _PROFILE_RADIUS + 1)

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        base, height, offset, log_sigma = parameters
        return base + height * ndtr((distances - offset) * np.exp(-log_sigma)) - step

    fit = least_squares(compute_residuals, [0.0, 1.0, 0.0, 0.0], bounds=(-2 * _MAX_PROFILE_OFFSET, 2))
    offset, sigma = fit.x[2], np.exp(fit.x[3])
    if (
        fit.fun.std() > _MAX_PROFILE_RESIDUAL
        or sigma > _MAX_PROFILE_SIGMA
        or abs(offset) > _MAX_PROFILE_OFFSET
    ):
        return 0.0
    curvature = primitive.direction.real / primitive.radius if primitive.radius else 0
    return float(offset - sigma**2 * curvature / 2)
