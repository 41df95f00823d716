"""Coarse masks of the objects on a sheet.

What differs from the paper and has sharp edges is a proposal. Its bounding box prompts a segmenter, which
decides what belongs to the object. The thin parts and the holes that it cannot resolve are then restored.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
from scipy import ndimage

from edgehub.imaging.conversion import convert_image, resize
from edgehub.imaging.illumination import FitIteration, fit_illumination
from edgehub.imaging.masks import compute_interior_distances, label_mask, select_components
from edgehub.options.prompts import Prompts
from edgehub.segmentation.segmenter import Segmenter, resize_labels, run_segmenter
from edgehub.segmentation.sheet.rectification import SheetGeometry

_ILLUMINATION_GRID = (60, 60)
# Residuals are differences of log intensity, in the darkest channel.
_ILLUMINATION_ITERATIONS = [
    FitIteration(degree, -margin)
    for degree, margin in ((1, 0.15), (1, 0.1), (2, 0.1), (2, 0.06), (3, 0.05), (4, 0.03), (4, 0.03))
]

# Intensities and contrasts are fractions of the lit paper's intensity. Lengths are pixels of the top view.
_BORDER_WIDTH = 5  # along the sheet's edge, where the table may show
_MIN_DIFFERENCE = 0.1  # from the paper, for a pixel to be part of an object or a shadow
_MIN_EDGE_RESPONSE, _MIN_EDGE_SNR = 0.006, 7  # of the difference of Gaussians, and over its median
_MIN_PROPOSAL_CONTRAST = 0.18  # across the proposal's strongest edges; a stain or a crease has less
_MIN_PROPOSAL_AREA = 250  # square pixels that differ from the paper; less is dust
_MIN_EDGE_AREA = 40  # square pixels of those edges
_BOX_PADDING = 25  # by which a box may exceed the sharp edges, where they fade into a shadow
_CONTEXT = 50  # around the boxes, in the image that the segmenter receives
_OVERHANG_STEP = 200  # by which a box grows beyond the sheet
_MAX_PASS_COUNT = 3
_SHADOW_WIDTH = 25  # around a segmented object, where a later pass proposes nothing
_THIN_RADIUS, _MIN_THIN_CONTRAST = 6, 0.3  # of a dark part that a segmenter may miss
_MIN_ISLAND_FRACTION = 0.05  # of a mask's largest component
_HOLE_THRESHOLDS = np.geomspace(0.12, 0.86, 12)
_MIN_LIT_INTENSITY, _MAX_LIT_INTENSITY = 0.85, 1.05  # of paper that shows through a hole
_MIN_SHADED_INTENSITY = 0.45  # somewhere in a hole of the segmenter's mask
_MIN_LIT_HOLE_RADIUS, _MIN_LARGE_HOLE_RADIUS = 2.0, 7.0  # A smaller hole must be lit, in a uniform surface.
_HOLE_CONTEXT, _MAX_RIM_VARIATION = 8, 0.3  # that surface's width, and its range over the hole's contrast
_MIN_SLIT_INTENSITY = 0.93  # A narrow, elongated region that is darker is white print.
_MAX_MARK_RADIUS = 5
_MAX_HOLE_ROUGHNESS = 0.045  # the median absolute Laplacian over the intensity
_MIN_SHADED_HOLE_RATIO = 1.8  # of the intensities on the two sides of its boundary
_MAX_HOLE_CHROMA = 0.3  # between two channels


class _Proposal(NamedTuple):
    """A box as left, top, right and bottom, and for each of those sides whether it is the sheet's edge."""

    box: np.ndarray
    is_open: np.ndarray


def normalise_to_paper(top_view: np.ndarray, sheet: SheetGeometry) -> np.ndarray:
    """Return the top view as float32 RGB in which lit paper is 1 (flat-field correction)."""
    rgb = convert_image(top_view, "rgb")
    paper = rgb[sheet.sheet_slices]
    samples = np.log(resize(paper, _ILLUMINATION_GRID).clip(1e-3))
    darkest = samples.min(2)
    surface, _ = fit_illumination(samples, darkest >= np.median(darkest), _ILLUMINATION_ITERATIONS, np.min)
    illumination = resize(np.exp(surface).astype(np.float32), paper.shape[:2])
    left, top, right, bottom = sheet.margins
    return rgb / cv2.copyMakeBorder(illumination, top, bottom, left, right, cv2.BORDER_REPLICATE)


def has_overhang(normalised: np.ndarray) -> bool:
    """Whether a sharp edge crosses a side of the sheet, given its corrected top view without margins."""
    inner = normalised[_BORDER_WIDTH:-_BORDER_WIDTH, _BORDER_WIDTH:-_BORDER_WIDTH]
    sides = (inner[0], inner[-1], inner[:, 0], inner[:, -1])
    return any((abs(side[6:] - side[:-6]) > _MIN_PROPOSAL_CONTRAST).any() for side in sides)


def segment_objects(
    top_view: np.ndarray, normalised: np.ndarray, sheet: SheetGeometry, get_segmenter: Callable[[], Segmenter]
) -> np.ndarray:
    """Return the boolean mask of the objects in a top view, of which `normalised` is the corrected copy."""
    paper = _blur(normalised[sheet.sheet_slices], 1)
    is_sharp, is_different, contrast = _compare_to_paper(paper)
    is_thin = _find_thin_parts(paper) & is_different
    mask = np.zeros(top_view.shape[:2], bool)
    mask_on_sheet, offset = mask[sheet.sheet_slices], np.tile(sheet.margins[:2], 2)
    window = None
    for _ in range(_MAX_PASS_COUNT):  # A segmenter returns one object for a box that contains several.
        is_free = compute_interior_distances(~mask_on_sheet) > _SHADOW_WIDTH
        proposals = list(_propose_boxes(is_sharp & is_free, is_different & is_free, contrast))
        if not proposals:
            break
        proposals = [_Proposal(box + offset, is_open) for box, is_open in proposals]
        window = _compute_window(proposals, mask.shape) if window is None else window
        for proposal in sorted(proposals, key=lambda proposal: -np.prod(proposal.box[2:] - proposal.box[:2])):
            left, top, right, bottom = proposal.box
            if not mask[top:bottom, left:right].all():  # otherwise it is a marking on a light object
                mask |= _segment_proposal(top_view, window, proposal, get_segmenter())
        is_joint = _dilate(is_thin, 3) & _dilate(mask_on_sheet, 3) & is_different
        mask_on_sheet |= select_components(mask_on_sheet | is_thin | is_joint, mask_on_sheet)
        mask |= _find_false_holes(mask, normalised)
        mask &= ~_find_holes(mask, normalised)
    return mask


def _compare_to_paper(paper: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the masks of sharp edges and of pixels that differ from the paper, and the local contrast."""
    high_pass = paper - _blur(paper, 2)
    response = _reduce_channels(np.maximum, abs(high_pass - _blur(high_pass, 2)))
    is_interior = np.pad(np.ones(np.subtract(response.shape, 2 * _BORDER_WIDTH).clip(0), bool), _BORDER_WIDTH)
    is_interior = is_interior[: response.shape[0], : response.shape[1]]
    threshold = max(_MIN_EDGE_RESPONSE, _MIN_EDGE_SNR * float(np.median(response[::4, ::4])))
    is_sharp = (response > threshold) & (ndimage.minimum_filter(is_interior, 7))
    is_different = (_reduce_channels(np.maximum, abs(paper - 1)) > _MIN_DIFFERENCE) & is_interior
    contrast = cv2.morphologyEx(paper, cv2.MORPH_GRADIENT, np.ones((7, 7), np.uint8))
    return is_sharp, is_different, _reduce_channels(np.maximum, contrast)


def _propose_boxes(
    is_sharp: np.ndarray, is_different: np.ndarray, contrast: np.ndarray
) -> Iterator[_Proposal]:
    components, _ = ndimage.label(is_different | _dilate(is_sharp, 2))
    size = np.array(components.shape[::-1])
    for label, slices in enumerate(ndimage.find_objects(components), 1):
        component = components[slices] == label
        edges, region = component & is_sharp[slices], component & is_different[slices]
        is_strong = edges & (contrast[slices] > _MIN_PROPOSAL_CONTRAST)
        if region.sum() < _MIN_PROPOSAL_AREA or is_strong.sum() < _MIN_EDGE_AREA:
            continue
        edge_bounds, region_bounds = compute_bounds(edges), compute_bounds(region)
        padded = edge_bounds + _BOX_PADDING * np.array([-1, -1, 1, 1])
        box = region_bounds.clip(np.tile(padded[:2], 2), np.tile(padded[2:], 2))
        origin = np.tile([slices[1].start, slices[0].start], 2)
        strong_bounds = compute_bounds(is_strong) + origin
        is_open = np.r_[strong_bounds[:2], size - strong_bounds[2:]] <= _BORDER_WIDTH + 3
        yield _Proposal(box + origin, is_open)


def _compute_window(proposals: list[_Proposal], shape: tuple[int, ...]) -> np.ndarray:
    """Return the bounds of the part of the top view that the segmenter receives."""
    boxes, is_open = map(np.array, zip(*proposals, strict=True))
    bounds = np.r_[boxes[:, :2].min(0) - _CONTEXT, boxes[:, 2:].max(0) + _CONTEXT]
    limits = np.r_[0, 0, shape[::-1]]
    return np.where(is_open.any(0), limits, bounds.clip(0, np.tile(limits[2:], 2)))


def _segment_proposal(
    top_view: np.ndarray, window: np.ndarray, proposal: _Proposal, segmenter: Segmenter
) -> np.ndarray:
    """Return the mask of the object in a box, whose open sides grow until it contains the object."""
    slices = np.s_[window[1] : window[3], window[0] : window[2]]
    pixels, outward = np.ascontiguousarray(top_view[slices]), np.array([-1, -1, 1, 1])
    limits = np.tile(pixels.shape[1::-1], 2)

    def segment_box(bounds: np.ndarray) -> np.ndarray:
        prompts = Prompts(boxes=((*bounds[:2], *(bounds[2:] - bounds[:2]).clip(1)),))
        labels = resize_labels(run_segmenter(segmenter, pixels, prompts), pixels.shape)
        return _remove_islands(labels > 0)

    box, is_growing = proposal.box - np.tile(window[:2], 2), proposal.is_open
    while True:
        box = (box + _OVERHANG_STEP * outward * is_growing).clip(0, limits)
        object_mask = segment_box(box)
        if not object_mask.any():
            break
        is_reached = (box - compute_bounds(object_mask)) * outward < _BOX_PADDING
        is_growing = is_reached & (box > 0) & (box < limits) & proposal.is_open
        if not is_growing.any():
            object_mask = segment_box(compute_bounds(object_mask))  # a loose box invites the shadow
            break
    mask = np.zeros(top_view.shape[:2], bool)
    mask[slices] = object_mask
    return mask


def _remove_islands(mask: np.ndarray) -> np.ndarray:
    """Remove the small components of a mask, and fill its pinholes."""
    mask = _blur(mask.astype(np.float32), 2) > 0.5
    components, _ = ndimage.label(mask)
    areas = np.bincount(components[mask], minlength=1)
    return (areas > _MIN_ISLAND_FRACTION * areas.max())[components]


def _find_thin_parts(paper: np.ndarray) -> np.ndarray:
    """Return the mask of the narrow dark lines, at half their depth (black top-hat)."""
    depth = cv2.morphologyEx(
        _reduce_channels(np.minimum, paper), cv2.MORPH_BLACKHAT, _make_disc(_THIN_RADIUS)
    )
    peak_depth = cv2.dilate(depth, _make_disc(3))
    return (peak_depth > _MIN_THIN_CONTRAST) & (depth > peak_depth / 2)


def _find_false_holes(mask: np.ndarray, normalised: np.ndarray) -> np.ndarray:
    """Return the holes of `mask` that are too narrow for a segmenter to resolve, or too dark to be paper."""
    bounds = compute_bounds(mask)
    slices, false_holes = np.s_[bounds[1] : bounds[3], bounds[0] : bounds[2]], np.zeros_like(mask)
    if mask.any():
        holes = _fill_holes(mask[slices]) & ~mask[slices]
        is_paper = (normalised[slices].min(2) > _MIN_SHADED_INTENSITY) & ~_dilate(~holes, 4)
        false_holes[slices] = holes & ~select_components(holes, is_paper)
    return false_holes


def _find_holes(mask: np.ndarray, normalised: np.ndarray) -> np.ndarray:
    """Return the enclosed regions of `mask` through which paper shows, in the light or in the shade."""
    holes = np.zeros_like(mask)
    if not mask.any():
        return holes
    left, top, right, bottom = compute_bounds(mask)
    slices = np.s_[top:bottom, left:right]
    rgb, inside = _blur(normalised[slices], 0.7), mask[slices]
    intensity = rgb.mean(2)
    chroma = _reduce_channels(np.maximum, rgb) - _reduce_channels(np.minimum, rgb)
    is_outside = _dilate(np.pad(~inside, 1, constant_values=True), 2)[1:-1, 1:-1]
    for threshold in _HOLE_THRESHOLDS:
        is_light = cv2.morphologyEx((intensity > threshold).view(np.uint8), cv2.MORPH_OPEN, _make_disc(1))
        components = label_mask(is_light.view(bool) | is_outside)
        known_labels = set(np.unique(components[is_outside | holes[slices]]).tolist())
        for label, spans in enumerate(ndimage.find_objects(components), 1):
            if label not in known_labels:
                around = tuple(
                    slice(max(span.start - _HOLE_CONTEXT, 0), span.stop + _HOLE_CONTEXT) for span in spans
                )
                region = components[around] == label
                if _shows_paper(region, intensity[around], chroma[around], threshold):
                    # Graduation marks may be connected to a large hole.
                    body = _dilate(~_dilate(~region, _MAX_MARK_RADIUS), _MAX_MARK_RADIUS + 1) & region
                    holes[slices][around] |= _fill_holes(body if body.any() else region)
    return holes


def _shows_paper(region: np.ndarray, intensity: np.ndarray, chroma: np.ndarray, threshold: float) -> bool:
    """Whether a region above `threshold` is neutral, smooth and sharply bounded, unlike a highlight."""
    depths = cv2.distanceTransform(region.view(np.uint8), cv2.DIST_L2, 5)
    if depths.max() < _MIN_LIT_HOLE_RADIUS:
        return False
    core = depths >= min(4, depths.max() - 0.5)
    inner, peak = np.median(intensity[core & (depths < 5)]), np.quantile(intensity[core], 0.9)
    outer = np.median(intensity[_dilate(region, 3) & ~_dilate(region, 1)])
    if (
        threshold < (2 * outer + inner) / 3
        or np.median(chroma[core]) > _MAX_HOLE_CHROMA
        or peak > _MAX_LIT_INTENSITY
    ):
        return False
    is_lit = peak > _MIN_LIT_INTENSITY and inner - outer > max(_MIN_DIFFERENCE, (peak - outer) / 2)
    if depths.max() < _MIN_LARGE_HOLE_RADIUS:
        surroundings = intensity[_dilate(region, _HOLE_CONTEXT) & ~_dilate(region, 3)]
        variation = np.ptp(np.quantile(surroundings, (0.02, 0.98))) if surroundings.size else np.inf
        is_stroke = peak < _MIN_SLIT_INTENSITY and region.sum() > 2 * np.pi * depths.max() ** 2
        return bool(is_lit and variation < _MAX_RIM_VARIATION * (inner - outer) and not is_stroke)
    roughness = np.median(abs(cv2.Laplacian(intensity, -1))[core])
    return bool(
        roughness < _MAX_HOLE_ROUGHNESS * inner and (is_lit or inner > _MIN_SHADED_HOLE_RATIO * outer)
    )


def _fill_holes(mask: np.ndarray) -> np.ndarray:
    components = label_mask(np.pad(~mask, 1, constant_values=True))
    return components[1:-1, 1:-1] != components[0, 0]


def compute_bounds(mask: np.ndarray) -> np.ndarray:
    """Return the left, top, right and bottom of a boolean mask's bounding box."""
    left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
    return np.array([left, top, left + width, top + height])


def _reduce_channels(function: np.ufunc, image: np.ndarray) -> np.ndarray:
    return function.reduce(cv2.split(image))


def _blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def _make_disc(radius: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)


def _dilate(mask: np.ndarray, radius: int) -> np.ndarray:
    return cv2.dilate(np.ascontiguousarray(mask).view(np.uint8), _make_disc(radius)).view(bool)
