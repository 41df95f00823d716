"""Colouring pages: a closed outline, and a few bold lines that divide its interior into regions.

1. The edge map is normalised over the subject, and amplified around pupils, where a face is likely.
2. Strokes are accepted in order of saliency, wherever they keep a clearance from the earlier ones.
3. Each endpoint is linked to a line ahead of it, which closes regions. Short unlinked strokes are dropped.
4. Linked strokes are merged and smoothed, and their endpoints are snapped back onto their neighbours.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import cv2
import numpy as np
import shapely

from edgehub.geometry.polylines import EMPTY_POLYLINES, PolylineArray, compute_offsets
from edgehub.geometry.smoothing import resample_polylines, smooth_polylines
from edgehub.imaging.conversion import resize
from edgehub.sketching.flow_field import gaussian_blur, split_into_pixel_lines
from edgehub.sketching.pupils import find_pupils
from edgehub.sketching.silhouette import Silhouette
from edgehub.sketching.strokes import RankedStrokes, sample_mask


@dataclass(frozen=True)
class PageParameters:
    """The scale and the lines of a page. One pixel is about 0.33 mm on A4."""

    side: int = 800  # pixels; the longer side of the padded subject
    padding: float = 0.04  # fraction of the subject's longer side
    outline_width: float = 6  # pixels
    outline_sigma: float = 7  # pixels
    lengths: tuple[float, float] = (20, 140)  # pixels
    widths: tuple[float, float] = (2.5, 3.6)  # pixels, of lines of those lengths
    sigmas: tuple[float, float] = (3, 8)  # pixels, of the smoothing of those lines


@dataclass(frozen=True)
class LineSelectionParameters:
    """Which strokes become lines."""

    edge_sigma: float = 1.2  # pixels; merges close edges
    reference_quantile: float = 0.97  # of the strengths inside the subject
    reference_strength: float = 1.3
    normalisation_exponent: float = 0.7  # at 1, the quantile would equal the reference in every image
    face_gain: float = 0.5  # fraction that is added to the strengths at a pupil
    face_sigma: float = 10  # pupil radii
    max_face_sigma: float = 70  # pixels
    details: tuple[float, ...] = (0, 0.5, 1)
    min_scores: tuple[float, ...] = (1.3, 0.7, 0.35)  # at those details
    max_densities: tuple[float, ...] = (0.012, 0.03, 0.06)  # line length per pixel of the subject
    fade_ratio: float = 0.6  # a stroke is trimmed where its strength is below this times min_score
    reference_length: int = 40  # pixels; a trimmed stroke of this length scores its strength
    length_exponent: float = 0.3
    max_length_gain: float = 1.4
    clearance: int = 4  # pixels between the centrelines of two lines
    outline_clearance: float = 8  # pixels
    min_points: int = 9


@dataclass(frozen=True)
class GapParameters:
    """Parameters of gap closing. A link costs its length, times a penalty for turning."""

    max_cost_range: tuple[float, float] = (13, 32)  # pixels
    max_cost_ratio: float = 0.6  # of the stroke's length, within that range
    turn_penalty: float = 2.5  # on one minus the cosine of the turn
    endpoint_discount: float = 0.6  # factor on the cost of a link to another endpoint ahead
    tangent_points: int = 6
    min_loop_ratio: float = 3  # a stroke links to itself only if the loop is this many times the link
    min_points: tuple[int, ...] = (38, 22, 0)  # of a stroke with no link, with one, and with more
    snap_distance: float = 5  # pixels


PAGE = PageParameters()
LINES = LineSelectionParameters()
GAPS = GapParameters()

_PUPIL_POINT_COUNT = 24
_PUPIL_OVERLAP = 1.1  # a ring's width over its diameter; above 1, it has no hole


class ColouringFeatures(NamedTuple):
    """What a page is drawn from at any detail, at the working size.

    Attributes:
        silhouette: The subject.
        strokes: The candidates for lines.
        pupils: (N, 3): x, y and radius.
    """

    silhouette: Silhouette
    strokes: RankedStrokes
    pupils: np.ndarray

    @classmethod
    def from_edge_map(cls, strengths: np.ndarray, image: np.ndarray, rings: PolylineArray) -> Self:
        """Compute the features.

        Args:
            strengths: Edge strengths at any size.
            image: Uint8, at the working size.
            rings: The boundaries of the subject, in pixels of `image`.
        """
        shape = image.shape[:2]
        silhouette = Silhouette.from_rings(rings, shape, PAGE.outline_width, PAGE.outline_sigma)
        pupils = find_pupils(image, silhouette.depths)
        strengths = gaussian_blur(resize(strengths, shape), LINES.edge_sigma)
        interior = strengths[silhouette.depths > LINES.outline_clearance]
        # The lower bound keeps the noise of a featureless subject below the threshold.
        quantile = max(np.quantile(interior, LINES.reference_quantile) if interior.size else 0, 0.5)
        gain = (LINES.reference_strength / quantile) ** LINES.normalisation_exponent
        strengths *= gain * (1 + LINES.face_gain * _compute_face_weights(pupils, shape))
        return cls(silhouette, RankedStrokes.from_edge_maps([strengths], image), pupils)

    def create_strokes(self, detail: float, mask: np.ndarray | None) -> PolylineArray:
        """Return the outline, and the lines and pupils that lie inside the boolean `mask`."""
        outline, pupils = self.silhouette.outline, _draw_pupils(self.pupils)
        pupils = pupils.select(pupils.compute_means(sample_mask(pupils, mask)) > 0.5)
        lines = self._select_lines(detail, mask)
        if len(lines.closed):
            lines = _link_lines(lines, outline)
        if len(lines.closed):
            lines = resample_polylines(lines)
            lines = smooth_polylines(lines, np.interp(lines.compute_lengths(), PAGE.lengths, PAGE.sigmas))
            lines = _snap_endpoints(lines, outline)
            widths = np.interp(lines.compute_lengths(), PAGE.lengths, PAGE.widths)
            lines = lines.with_columns(width=np.repeat(widths, np.diff(lines.offsets)))
        return PolylineArray.concatenate([outline, lines.with_columns(), pupils])

    def _select_lines(self, detail: float, mask: np.ndarray | None) -> PolylineArray:
        """Accept strokes greedily, until their score is too low or their total length too high."""
        depths = self.silhouette.depths
        min_score = np.interp(detail, LINES.details, LINES.min_scores)
        remaining_length = np.interp(detail, LINES.details, LINES.max_densities) * np.count_nonzero(depths)
        is_free = (depths >= LINES.outline_clearance) & (True if mask is None else mask)
        for x, y, radius in self.pupils.astype(int).tolist():
            cv2.circle(is_free.view(np.uint8), (x, y), radius + LINES.clearance, 0, cv2.FILLED)

        accepted = []
        for index in np.argsort(-self.strokes.scores, kind="stable"):
            if self.strokes.scores[index] < min_score or remaining_length < 0:
                break
            stroke = self.strokes.paths.select(slice(index, index + 1))
            is_strong = stroke.get_column("strength") > LINES.fade_ratio * min_score
            parts = stroke.select_points(is_strong & sample_mask(stroke, is_free), LINES.min_points)
            gains = (np.diff(parts.offsets) / LINES.reference_length) ** LINES.length_exponent
            scores = parts.compute_means(parts.get_column("strength")) * gains.clip(0, LINES.max_length_gain)
            parts = parts.select(scores > min_score)
            cv2.polylines(
                is_free.view(np.uint8), split_into_pixel_lines(parts), False, 0, 2 * LINES.clearance + 1
            )
            remaining_length -= len(parts.points)
            accepted.append(parts)
        return PolylineArray.concatenate(accepted)


def compute_subject_window(rings: PolylineArray, shape: tuple[int, ...]) -> tuple[slice, slice]:
    """Return the rows and columns of the padded bounding box of `rings`, in an image of `shape`."""
    low, high = rings.points[:, 1::-1].min(0), rings.points[:, 1::-1].max(0)
    padding = PAGE.padding * (high - low).max()
    top, left = np.floor(low - padding).clip(0).astype(int).tolist()
    bottom, right = np.ceil(high + padding + 1).clip(None, shape[:2]).astype(int).tolist()
    return slice(top, bottom), slice(left, right)


def _compute_face_weights(pupils: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the maximum of a Gaussian of height 1 around each pupil."""
    weights = np.zeros(shape, np.float32)
    rows, columns = np.ogrid[: shape[0], : shape[1]]
    for x, y, radius in pupils:
        sigma = min(LINES.face_sigma * radius, LINES.max_face_sigma)
        np.maximum(weights, np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * sigma**2)), out=weights)
    return weights


def _draw_pupils(pupils: np.ndarray) -> PolylineArray:
    """Return a ring for each pupil that is wide enough to fill its disc."""
    x, y, radii = np.repeat(pupils, _PUPIL_POINT_COUNT, 0).T
    angles = 2 * np.pi * np.arange(len(x)) / _PUPIL_POINT_COUNT
    points = np.column_stack([x + radii / 2 * np.cos(angles), y + radii / 2 * np.sin(angles)])
    offsets = _PUPIL_POINT_COUNT * np.arange(len(pupils) + 1)
    return PolylineArray(points, offsets, np.ones(len(pupils), bool)).with_columns(
        width=_PUPIL_OVERLAP * radii
    )


def _link_lines(lines: PolylineArray, outline: PolylineArray) -> PolylineArray:
    """Add the links from endpoints, drop short lines with fewer than two, and merge the rest end to end."""
    paths = PolylineArray.concatenate([lines, outline])
    line_indices, is_linked, links = paths.get_line_indices(), np.zeros(len(paths.points), bool), []
    for _, endpoint, target in sorted(_propose_links(paths)):
        if not is_linked[endpoint]:
            is_linked[[endpoint, target]] = True
            links.append([endpoint, target])
    link_counts = np.bincount(line_indices[is_linked], minlength=len(paths.closed))
    is_retained = np.diff(paths.offsets) >= np.take(GAPS.min_points, link_counts, mode="clip")
    parts = [
        lines.points[start:stop, :2]
        for index, (start, stop) in enumerate(pairwise(lines.offsets))
        if is_retained[index]
    ]
    parts += [paths.points[link, :2] for link in links if is_retained[line_indices[link]].all()]
    if not parts:
        return EMPTY_POLYLINES
    merged = shapely.get_parts(shapely.line_merge(shapely.MultiLineString(parts)))
    offsets = compute_offsets(shapely.get_num_points(merged))
    return PolylineArray(shapely.get_coordinates(merged), offsets, shapely.is_closed(merged)).with_columns()


def _propose_links(paths: PolylineArray) -> list[tuple[float, int, int]]:
    """Return the cost, the endpoint's index and the target's index of each endpoint's cheapest link."""
    points, line_indices = paths.points[:, 0] + 1j * paths.points[:, 1], paths.get_line_indices()
    is_endpoint = np.zeros(len(points), bool)
    endpoints = _get_endpoint_indices(paths)
    is_endpoint[endpoints] = True
    links = []
    for endpoint, inward in zip(endpoints.ravel(), (1, -1) * len(endpoints), strict=True):
        point_count = np.diff(paths.offsets)[line_indices[endpoint]]
        max_cost = np.clip(GAPS.max_cost_ratio * point_count, *GAPS.max_cost_range)
        targets = _find_targets(paths, line_indices, endpoint, max_cost)
        steps = points[targets] - points[endpoint]
        tangent = points[endpoint] - points[endpoint + inward * GAPS.tangent_points]
        cosines = np.cos(np.angle(steps * tangent.conjugate()))
        costs = abs(steps) * (1 + GAPS.turn_penalty * (1 - cosines))
        costs[is_endpoint[targets] & (cosines > 0.5)] *= GAPS.endpoint_discount
        if costs.min(initial=np.inf) < max_cost:
            links.append((costs.min(), endpoint, targets[costs.argmin()]))
    return links


def _snap_endpoints(lines: PolylineArray, outline: PolylineArray) -> PolylineArray:
    """Extend each endpoint to the nearest line within `snap_distance`, as smoothing separates them."""
    paths = PolylineArray.concatenate([lines.with_columns(), outline])
    line_indices, endpoints = paths.get_line_indices(), _get_endpoint_indices(paths)
    additions = paths.points[endpoints.ravel(), :3]
    for addition, endpoint in zip(additions, endpoints.ravel(), strict=True):
        targets = paths.points[_find_targets(paths, line_indices, endpoint, GAPS.snap_distance), :2]
        if len(targets):
            addition[:2] = targets[np.hypot(*(targets - addition[:2]).T).argmin()]
    points = np.insert(lines.points, (endpoints + np.arange(2)).ravel(), additions, 0)
    offsets = compute_offsets(np.diff(lines.offsets) + 2 * ~lines.closed)
    return resample_polylines(PolylineArray(points, offsets, lines.closed))


def _get_endpoint_indices(paths: PolylineArray) -> np.ndarray:
    """Return the index of the first and of the last point of each open line, (L, 2)."""
    return np.column_stack([paths.offsets[:-1], paths.offsets[1:] - 1])[~paths.closed]


def _find_targets(paths: PolylineArray, line_indices: np.ndarray, endpoint: int, radius: float) -> np.ndarray:
    """Return the indices of the points within `radius` of `endpoint`, except those that lead up to it."""
    distances = np.hypot(*(paths.points[:, :2] - paths.points[endpoint, :2]).T)
    indices = np.flatnonzero(distances <= radius)
    is_distant = abs(indices - endpoint) > GAPS.min_loop_ratio * distances[indices] + LINES.min_points
    return indices[is_distant | (line_indices[indices] != line_indices[endpoint])]
