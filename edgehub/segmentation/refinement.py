"""Refinement of a segmenter's coarse label image into polygons on the image's edges.

Each label is processed in a window around it, so a small object in a large image keeps its resolution:

1. Islands and gaps that are too small for the segmenter to resolve are removed.
2. The holes that the segmenter filled are recovered, by `edgehub.segmentation.holes`.
3. Pixels near the boundary are reclassified by the local foreground and background colours. Where those are
   similar, the segmenter's boundary stays.

The boundaries are then traced, and refined to a fraction of a pixel at full resolution.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import cv2
import numpy as np

from edgehub.errors import UsageError
from edgehub.geometry.components import label_components
from edgehub.geometry.contours import rasterise_polygons
from edgehub.geometry.editing import merge_polygons
from edgehub.geometry.polygons import EMPTY_POLYGONS, PolygonArray
from edgehub.geometry.transform import Transform
from edgehub.imaging.conversion import convert_image, fit_shape, resize
from edgehub.imaging.masks import compute_interior_distances, label_mask, select_components
from edgehub.imaging.matting import measure_boundary_band
from edgehub.io.images import LoadedImage
from edgehub.options.prompts import Prompts
from edgehub.segmentation.holes import find_holes
from edgehub.segmentation.polygonisation import convert_labels_to_polygons
from edgehub.segmentation.segmenter import Segmenter, run_segmenter


class RefinementParameters(NamedTuple):
    """Thresholds. A cell is the smallest detail that a segmenter resolves."""

    cells_per_side: int = 192  # along the image, or along the crop that a segmenter takes of a small object
    crop_to_object_ratio: float = 3
    min_cell_size: float = 1.5  # pixels
    window_margin: float = 10  # cells of background around an object
    max_window_side: int = 640  # pixels; a larger window is downscaled
    max_island_fraction: float = 0.02  # of the object's largest component
    max_gap_radius: float = 1.5  # cells; a narrower gap is noise, unless `find_holes` confirms it
    search_radius: float = 1.5  # cells; the farthest that one iteration moves the boundary
    separation: float = 30  # squared contrast over variance, at which a colour has half of its weight
    opacity_gain: float = 4  # a colour a quarter of the way from the midpoint has full weight
    score_sigma: float = 0.8  # pixels of the window
    iteration_count: int = 2


_DEFAULT_PARAMETERS = RefinementParameters()
_MAX_FRAGMENT_GAP = 8  # pixels of the label image


class _Window(NamedTuple):
    """A rectangle of an image of `image_shape`, and the grid on which it is sampled."""

    low: np.ndarray
    high: np.ndarray
    image_shape: tuple[int, ...]
    scale: float
    """Grid pixels per image pixel."""

    @property
    def shape(self) -> tuple[int, int]:
        return fit_shape((self.high - self.low)[::-1].tolist(), None, self.scale)

    @property
    def to_image(self) -> Transform:
        """The transform from grid pixels to image pixels."""
        to_crop = Transform.from_resize(self.shape, (self.high - self.low)[::-1].tolist())
        return to_crop.chain_transform(Transform.from_scale(1, 1, self.low.tolist()))

    def crop_array(self, pixels: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(pixels[self.low[1] : self.high[1], self.low[0] : self.high[0]])

    def sample_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return the nearest label at each grid pixel. `labels` covers the whole image, at any size."""
        to_labels = self.to_image.chain_transform(Transform.from_resize(self.image_shape, labels.shape))
        x_scale, _, left, _, y_scale, top = to_labels.affine
        rows = np.rint(top + y_scale * np.arange(self.shape[0])).astype(int)
        columns = np.rint(left + x_scale * np.arange(self.shape[1])).astype(int)
        return labels.take(rows, 0, mode="clip").take(columns, 1, mode="clip")


def refine_labels(
    labels: np.ndarray,
    loaded_image: LoadedImage,
    segmenter: Segmenter | None = None,
    prompts: Prompts | None = None,
    parameters: RefinementParameters = _DEFAULT_PARAMETERS,
) -> PolygonArray:
    """Convert the coarse labels of a few objects to polygons whose boundaries lie on the image's edges.

    Args:
        labels: Int32 (H, W), with 0 for the background. It covers the image, at its size or a smaller one.
        loaded_image: The image.
        segmenter: A segmenter that accepts prompts, to confirm holes. Without it, none is added.
        prompts: The prompts of `labels`. An island or a gap at one of their points is retained.
        parameters: Thresholds.

    Returns:
        A polygon in image pixels for each connected component, in the order of the labels.
    """
    objects = {
        label: _refine_object(labels, label, loaded_image.image, segmenter, prompts or Prompts(), parameters)
        for label in np.unique(labels[labels > 0]).tolist()
    }
    if not objects:
        return EMPTY_POLYGONS
    windows = [window for window, _ in objects.values()]
    canvas = _Window(
        np.min([window.low for window in windows], axis=0),
        np.max([window.high for window in windows], axis=0),
        loaded_image.image.shape,
        max(window.scale for window in windows),
    )
    refined = np.zeros(canvas.shape, np.int32)
    for label, (window, mask) in objects.items():
        corners = (np.array([window.low, window.high]) - canvas.low) / (canvas.high - canvas.low)
        (left, top), (right, bottom) = np.rint(corners * canvas.shape[::-1]).astype(int)
        region = refined[top:bottom, left:right]
        region[resize(mask.astype(np.float32), region.shape) > 0.5] = label

    nodata_mask = loaded_image.nodata_mask
    cropped_image = LoadedImage(
        canvas.crop_array(loaded_image.image),
        nodata_mask=None if nodata_mask is None else canvas.crop_array(nodata_mask),
        gamma=loaded_image.gamma,
    )
    polygons = _match_components(
        convert_labels_to_polygons(refined, cropped_image), refined, cropped_image.image.shape
    )
    return polygons.apply_transform(Transform.from_scale(1, 1, canvas.low.tolist()))


def _match_components(polygons: PolygonArray, labels: np.ndarray, shape: tuple[int, ...]) -> PolygonArray:
    """Return one polygon for each component of `labels`, in label order. `shape` is that of their image.

    Subpixel refinement splits a polygon where the two sides of a thin part cross.
    """
    if not len(polygons.colours):
        return polygons
    to_labels = Transform.from_resize(shape, labels.shape)
    components, component_labels = label_components(labels)
    rasterised = rasterise_polygons(polygons.apply_transform(to_labels), labels.shape) * (labels > 0)
    owners = np.array(
        [
            np.bincount(components[rasterised == index + 1], minlength=1).argmax()
            for index in range(len(polygons.colours))
        ]
    )
    groups = []
    for owner in sorted(set(owners), key=lambda component: (component_labels[component], component)):
        group = polygons.select(owners == owner)
        if len(group.colours) > 1:
            with suppress(UsageError):  # the fragments are too far apart
                group = merge_polygons(
                    group, np.arange(len(group.colours)), _MAX_FRAGMENT_GAP / to_labels.scale
                )
        groups.append(group)
    return PolygonArray.concatenate(groups)


def _refine_object(
    labels: np.ndarray,
    label: int,
    image: np.ndarray,
    segmenter: Segmenter | None,
    prompts: Prompts,
    parameters: RefinementParameters,
) -> tuple[_Window, np.ndarray]:
    """Return a window around one label, and the label's refined boolean mask on the window's grid."""
    image_size = np.array(image.shape[1::-1])
    label_pixel_size = image_size / labels.shape[::-1]
    origin, size = np.reshape(cv2.boundingRect((labels == label).view(np.uint8)), (2, 2)) * label_pixel_size
    crop_side = min(image_size.max(), parameters.crop_to_object_ratio * size.max())
    cell_size = max(crop_side / parameters.cells_per_side, label_pixel_size.max(), parameters.min_cell_size)
    margin = parameters.window_margin * cell_size
    low, high = np.rint([origin - margin, origin + size + margin]).clip(0, image_size).astype(int)
    window = _Window(low, high, image.shape, min(1, parameters.max_window_side / (high - low).max()))
    cell_size *= window.scale

    def mark_points(points: Sequence[Sequence[float]]) -> np.ndarray:
        fractions = (np.reshape(points, (-1, 2)) + 0.5 - low) / (high - low)
        columns, rows = (fractions[((fractions >= 0) & (fractions < 1)).all(1)] * window.shape[::-1]).T
        is_marked = np.zeros(window.shape, bool)
        is_marked[rows.astype(int), columns.astype(int)] = True
        return is_marked

    def segment_without(points: Sequence[Sequence[float]]) -> np.ndarray:
        assert segmenter
        box = (*origin, *size)
        exclusion = Prompts(boxes=(box,), exclude_points=window.to_image(np.array(points)).tolist())
        return window.sample_labels(run_segmenter(segmenter, image, exclusion)) > 0

    window_labels = window.sample_labels(labels)
    pixels = convert_image(resize(window.crop_array(image), window.shape), "rgb")
    is_included, is_excluded = mark_points(prompts.points), mark_points(prompts.exclude_points)
    mask = _remove_islands(window_labels == label, is_included, parameters.max_island_fraction)
    is_other = (window_labels > 0) & (window_labels != label)
    mask = _fill_gaps(mask, is_excluded | is_other, parameters.max_gap_radius * cell_size)
    if segmenter:
        mask &= ~find_holes(mask, pixels, cell_size, is_included, segment_without)
    # A boundary between two labels stays, so that they remain adjacent.
    is_fixed = compute_interior_distances(~is_other) <= 2 * parameters.search_radius * cell_size
    for _ in range(parameters.iteration_count):
        classified = _classify_band(mask, pixels, cell_size, parameters)
        mask = _preserve_topology(mask, np.where(is_fixed, mask, classified))
    return window, mask


def _remove_islands(mask: np.ndarray, is_protected: np.ndarray, max_fraction: float) -> np.ndarray:
    components = label_mask(mask)
    areas = np.bincount(components[mask], minlength=1)
    return select_components(mask, (areas > max_fraction * areas.max())[components] | is_protected)


def _fill_gaps(mask: np.ndarray, is_protected: np.ndarray, max_radius: float) -> np.ndarray:
    """Fill the background components that contain no disc of `max_radius` and no protected pixel."""
    is_wide = compute_interior_distances(~mask) > max_radius
    return ~select_components(~mask, is_wide | is_protected)


def _classify_band(
    mask: np.ndarray, pixels: np.ndarray, cell_size: float, parameters: RefinementParameters
) -> np.ndarray:
    """Reclassify the pixels near the boundary of `mask`, by a local linear discriminant of their colour."""
    band = measure_boundary_band(pixels, mask, parameters.search_radius * cell_size)
    confidence = band.compute_confidence(parameters.separation)
    scores = np.where(mask, np.float32(1), np.float32(-1))
    scores[band.indices] = band.distances + confidence * (
        parameters.opacity_gain * (band.opacities - 0.5)
    ).clip(-1, 1)
    return cv2.GaussianBlur(scores, (0, 0), parameters.score_sigma) > 0


def _preserve_topology(original: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """Undo the changes that split or add a component, of the foreground or of the background."""
    for _ in range(2):  # the second pass is on the complement
        old_components, new_components = label_mask(original), label_mask(changed)
        overlap = original & changed
        stride = int(new_components.max()) + 1
        keys = old_components[overlap].astype(np.int64) * stride + new_components[overlap]
        keys, areas = np.unique(keys, return_counts=True)
        # Each original component has one successor: the changed component that overlaps most of it.
        successors = np.zeros(old_components.max() + 1, int)
        old_indices, new_indices = np.divmod(keys[np.argsort(areas)], stride)
        successors[old_indices] = new_indices
        retained = np.isin(new_components, successors) & changed
        is_near_fragment = cv2.dilate((overlap & ~retained).view(np.uint8), None) > 0
        restored = select_components(original & ~retained, is_near_fragment)
        original, changed = ~original, ~(retained | restored)
    return changed
