"""Assignment of each pixel of flat artwork to a palette colour.

An anti-aliased pixel is unmixed into two colours and labelled with the one that covers more of it, except
that thin strokes are kept connected. Spurious small components are then merged into their neighbours.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from edgehub._utils.jit import compiled
from edgehub.geometry.contours import OUTSIDE_LABEL, Boundaries, trace_boundaries
from edgehub.imaging.filters import compute_local_range
from edgehub.imaging.palette import compute_colour_distances

_PADDING = 2  # pixels: the radius of the neighbourhood that unmixing reads
_CHECKERBOARD_4X4 = np.kron([[0, 1], [1, 0]], np.ones((2, 2), int)).ravel()


@dataclass(frozen=True)
class LabellingParameters:
    """Thresholds of `label_pixels`. A level is one step of an 8-bit intensity."""

    min_contrast_to_noise: float = 9
    """The image is smoothed if two colours are fewer standard deviations of the noise apart."""
    max_pure_distance: float = 10
    """Levels. A noise-free pixel that is further from every palette colour is a mixture."""
    max_overshoot: float = 0.15
    """Fraction of a step by which resampling and sharpening may overshoot its colours."""
    contrast_penalty: float = 0.004
    """Cost per squared level between two colours. Of two pairs that fit a pixel, the closer one is used."""
    min_stroke_width: float = 0.4
    """Pixels. A thinner stroke is not preserved."""


@dataclass(frozen=True)
class CleanupParameters:
    """Thresholds of `remove_spurious_components`."""

    min_area: float = 2.5
    """Pixels at full contrast. In a blurred or noisy image, a smaller component is noise."""
    reference_noise: float = 5
    """Levels. Above this standard deviation, `min_area` grows in proportion to the noise."""
    min_junction_area: float = 4
    """Pixels. A smaller component between other colours is an artefact of their junction."""
    max_thin_width: float = 1.5
    """Pixels of mean width, to which the blur's sigma is added."""
    max_chroma_artefact_area: float = 32
    """Pixels. A smaller thin component can be caused by JPEG's chroma subsampling."""
    max_mixture_offset: float = 0.25
    """Distance of a sliver's colour from the mixtures of its neighbours, as a fraction of their contrast."""
    max_pass_count: int = 3
    """Each merge can leave another spurious component."""


_LABELLING_PARAMETERS = LabellingParameters()
_CLEANUP_PARAMETERS = CleanupParameters()


def label_pixels(
    pixels: np.ndarray,
    palette: np.ndarray,
    noise_std: float,
    parameters: LabellingParameters = _LABELLING_PARAMETERS,
) -> np.ndarray:
    """Label each pixel with a palette colour.

    Args:
        pixels: Uint8 (H, W, C) image.
        palette: (K, C) colours in levels, with K of at least 2.
        noise_std: Standard deviation of the noise, in levels.
        parameters: Thresholds.

    Returns:
        Uint8 (H, W) indices into `palette`.
    """
    channel_count = pixels.shape[2]
    denoised = _denoise(pixels, palette, noise_std, parameters.min_contrast_to_noise)
    padded = cv2.copyMakeBorder(denoised, *[_PADDING] * 4, cv2.BORDER_REPLICATE)
    labels, is_pure = np.empty(padded.shape[:2], np.uint8), np.empty(padded.shape[:2], np.uint8)
    flat_pixels, palette = padded.reshape(-1, channel_count), np.ascontiguousarray(palette, float)
    max_squared_distance = (parameters.max_pure_distance + 3.0 * noise_std) ** 2 * channel_count
    _assign_nearest_colours(flat_pixels, palette, max_squared_distance, labels.ravel(), is_pure.ravel())
    if len(palette) > 2:
        # A pixel that matches a colour can still be a mixture of two others, unless it is in a 3 x 3 block.
        is_interior = cv2.compare(compute_local_range(labels), 0, cv2.CMP_EQ)
        is_pure &= cv2.dilate(is_interior, np.ones((3, 3), np.uint8))
    is_pure[:_PADDING] = is_pure[-_PADDING:] = is_pure[:, :_PADDING] = is_pure[:, -_PADDING:] = 1
    _unmix_pixels(
        flat_pixels,
        labels.shape[1],
        np.flatnonzero(is_pure == 0),
        palette,
        noise_std,
        parameters.max_overshoot,
        parameters.contrast_penalty,
        parameters.min_stroke_width,
        labels.ravel(),
    )
    return _bridge_diagonal_gaps(labels[_PADDING:-_PADDING, _PADDING:-_PADDING].copy(), pixels, palette)


def _denoise(
    pixels: np.ndarray, palette: np.ndarray, noise_std: float, min_contrast_to_noise: float
) -> np.ndarray:
    """Smooth the image if noise alone could change a label. High-contrast edges are left sharp."""
    distances = compute_colour_distances(palette, palette)
    min_contrast = np.sort(distances, 1)[:, 1].min()
    if noise_std < min_contrast / min_contrast_to_noise:
        return pixels
    sigma = min(3.5 * noise_std / (min_contrast + 1) + 0.2, 2)
    smoothed = cv2.GaussianBlur(pixels, (0, 0), sigma).reshape(pixels.shape)
    if noise_std >= distances.max() / min_contrast_to_noise:
        return smoothed
    is_edge = cv2.absdiff(smoothed, pixels).reshape(pixels.shape).max(2, keepdims=True) > 4 * noise_std
    return np.where(is_edge, pixels, smoothed)


@compiled
def _assign_nearest_colours(
    pixels: np.ndarray,
    palette: np.ndarray,
    max_squared_distance: float,
    labels: np.ndarray,
    is_pure: np.ndarray,
) -> None:
    """Fill `labels` and `is_pure` for (N, C) `pixels`. A run of equal pixels is searched once."""
    label, min_squared_distance = 0, 0.0
    for i in range(len(pixels)):
        starts_run = i == 0
        for c in range(pixels.shape[1]):
            starts_run |= pixels[i, c] != pixels[i - 1, c]
        if starts_run:
            min_squared_distance = np.inf
            for k in range(len(palette)):
                squared_distance = 0.0
                for c in range(pixels.shape[1]):
                    squared_distance += (pixels[i, c] - palette[k, c]) ** 2
                if squared_distance < min_squared_distance:
                    label, min_squared_distance = k, squared_distance
        labels[i], is_pure[i] = label, min_squared_distance < max_squared_distance


@compiled
def _unmix_pixels(
    pixels: np.ndarray,
    width: int,
    indices: np.ndarray,
    palette: np.ndarray,
    noise_std: float,
    max_overshoot: float,
    contrast_penalty: float,
    min_stroke_width: float,
    labels: np.ndarray,
) -> None:
    """Relabel the pixels at `indices` from the pair of colours whose mixtures best fit each neighbourhood."""
    # The centre; left, right, above and below; then the same four at a distance of 2.
    offsets = (0, -1, 1, -width, width, -2, 2, -2 * width, 2 * width)
    coverages = np.empty(5)  # of colour b, in the first five of those pixels
    for i in indices:
        min_cost, label = np.inf, 0
        for a in range(len(palette)):
            for b in range(a):
                squared_contrast = 1e-6
                for c in range(pixels.shape[1]):
                    squared_contrast += (palette[b, c] - palette[a, c]) ** 2
                cost = contrast_penalty * squared_contrast
                for k in range(9 if len(palette) > 2 else 5):
                    projection = squared_distance = 0.0
                    for c in range(pixels.shape[1]):
                        difference = pixels[i + offsets[k], c] - palette[a, c]
                        projection += difference * (palette[b, c] - palette[a, c])
                        squared_distance += difference**2
                    coverage = min(max(projection / squared_contrast, -max_overshoot), 1 + max_overshoot)
                    weight = 12 if k == 0 else 1 if k < 5 else 0.25
                    explained = coverage * (2 * projection - coverage * squared_contrast)
                    cost += (squared_distance - explained) * weight
                    if k < 5:
                        coverages[k] = min(max(coverage, 0.0), 1.0)
                    if cost > min_cost:
                        break
                if cost > min_cost:
                    continue
                min_cost, is_b = cost, coverages[0] > 0.5
                label = b if is_b else a
                # A thin stroke may cover less than half of every pixel, so its ridge is given its colour.
                # The coverages from here on are those of the minority colour.
                centre = abs(is_b - coverages[0])
                for k in (1, 3):  # across a vertical stroke, then across a horizontal one
                    before, after = abs(is_b - coverages[k]), abs(is_b - coverages[k + 1])
                    stroke_width = centre + 1.5 * abs(before - after) - 0.5 * (before + after)
                    ahead, behind = abs(is_b - coverages[4 - k]), abs(is_b - coverages[5 - k])
                    is_endpoint = (abs(ahead - behind) > 0.5) & (ahead * behind < 0.03)
                    if before < centre >= after and not is_endpoint:
                        noise_margin = 5 * noise_std * (pixels.shape[1] / squared_contrast) ** 0.5
                        if stroke_width > min_stroke_width + noise_margin:
                            label = a if is_b else b
        labels[i] = label


def _bridge_diagonal_gaps(labels: np.ndarray, pixels: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """Make thin strokes 4-connected, in place, where they continue only diagonally.

    Of the two pixels that could bridge a gap, the one that is closer to the stroke's colour is relabelled.
    The squares of a checkerboard are not joined.
    """
    height, width = labels.shape
    flat_labels, flat_pixels = labels.ravel(), pixels.reshape(height * width, -1)
    # Find the top left indices of the 2 x 2 blocks in which no two 4-neighbours have the same label.
    corners = np.array([0, 1, width + 1, width])  # clockwise
    block_count = max(labels.size - width - 1, 0)
    top_left, top_right, bottom_right, bottom_left = (flat_labels[k : k + block_count] for k in corners)
    blocks = np.flatnonzero((top_left != top_right) & (bottom_right != bottom_left))
    blocks = blocks[
        (top_left[blocks] != bottom_left[blocks])
        & (top_right[blocks] != bottom_right[blocks])
        & (blocks % width < width - 1)
    ]
    window = (np.arange(-1, 3)[:, None] * width + np.arange(-1, 3)).ravel()  # 4 x 4, around a block
    for diagonal in range(2):
        stroke_labels = flat_labels[blocks + corners[diagonal]]
        is_stroke = flat_labels.take(blocks[:, None] + window, mode="clip") == stroke_labels[:, None]
        is_thin = is_stroke.sum(1) <= len(window) // 2
        is_checkerboard = (is_stroke == (diagonal == _CHECKERBOARD_4X4)).all(1)
        is_gap = is_thin & ~is_checkerboard & (stroke_labels == flat_labels[blocks + corners[diagonal + 2]])
        candidates = blocks[is_gap, None] + corners[[diagonal + 1, diagonal - 1]]
        stroke_labels = stroke_labels[is_gap]
        errors = ((flat_pixels[candidates] - palette[stroke_labels, None]) ** 2).sum(2)
        flat_labels[np.where(errors[:, 0] < errors[:, 1], *candidates.T)] = stroke_labels
        blocks = blocks[~is_gap]
    return labels


def remove_spurious_components(
    labels: np.ndarray,
    palette: np.ndarray,
    noise_std: float,
    blur_sigma: float,
    parameters: CleanupParameters = _CLEANUP_PARAMETERS,
) -> tuple[np.ndarray, Boundaries]:
    """Merge the connected components that are noise, slivers or compression artefacts into a neighbour.

    A sliver is a thin component whose colour is a mixture of the colours on its two sides.

    Args:
        labels: Uint8 (H, W) indices into `palette`.
        palette: (K, C) colours in levels.
        noise_std: Standard deviation of the noise, in levels.
        blur_sigma: Standard deviation of the blur, in pixels.
        parameters: Thresholds.

    Returns:
        The new labels and their boundaries.
    """
    boundaries = trace_boundaries(labels)
    is_degraded = blur_sigma or noise_std > 1
    if not is_degraded and len(palette) <= 2:
        return labels, boundaries
    min_area = parameters.min_area * max(noise_std / parameters.reference_noise, 1) if is_degraded else 0
    for _ in range(parameters.max_pass_count):
        merged_labels = _merge_spurious_components(boundaries, palette, min_area, blur_sigma, parameters)
        if merged_labels is None:
            break
        labels, boundaries = merged_labels, trace_boundaries(merged_labels)
    return labels, boundaries


def _merge_spurious_components(
    boundaries: Boundaries,
    palette: np.ndarray,
    min_area: float,
    blur_sigma: float,
    parameters: CleanupParameters,
) -> np.ndarray | None:
    """Return the labels after one pass, or None if no component is spurious."""
    # Arrays named `side_*` have two entries per boundary, for its left and right sides.
    component_ids, side_components = np.unique(boundaries.side_components.ravel(), return_inverse=True)
    component_count, colour_count = len(component_ids), len(palette)
    side_lengths = np.repeat(np.diff(boundaries.paths.offsets), 2)
    side_neighbours = side_components.reshape(-1, 2)[:, ::-1].ravel()
    side_neighbour_labels = boundaries.side_labels[:, ::-1].ravel()
    labels = np.zeros(component_count, int)
    labels[side_components] = boundaries.side_labels.ravel()

    # The shoelace formula. A boundary cuts the corners of a component's pixels, which loses half a pixel.
    starts, ends = boundaries.paths.get_edges()
    cross_products = starts[:, 1] * ends[:, 0] - starts[:, 0] * ends[:, 1]
    signed_areas = np.add.reduceat(cross_products, boundaries.paths.offsets[:-1]) / 2
    areas = np.bincount(side_components, np.outer(signed_areas, (1, -1)).ravel()) + 0.5
    is_thin = 2 * areas < (parameters.max_thin_width + blur_sigma) * np.bincount(
        side_components, side_lengths
    )
    # JPEG blurs chroma more than luma, so the thin parts of a shape can be labelled as another colour.
    may_have_chroma_artefacts = min_area > 0 and palette.shape[1] > 1
    is_artefact = is_thin & (areas < parameters.max_chroma_artefact_area) & may_have_chroma_artefacts

    # No component takes the label of a smaller artefact, or two artefacts would swap their labels.
    area_ranks = areas.argsort().argsort()
    faces_smaller_artefact = is_artefact[side_neighbours] & (
        area_ranks[side_neighbours] < area_ranks[side_components]
    )
    is_eligible = (side_neighbour_labels != OUTSIDE_LABEL) & ~faces_smaller_artefact
    contact_lengths = np.bincount(
        side_components * colour_count + side_neighbour_labels.clip(0),
        side_lengths * is_eligible,
        component_count * colour_count,
    ).reshape(-1, colour_count)
    first, second = np.argsort(-contact_lengths, 1)[:, :2].T  # the two main neighbouring labels
    is_between = contact_lengths[np.arange(component_count), second] > 0

    distances = compute_colour_distances(palette, palette)
    to_first, to_second = distances[labels, first], distances[labels, second]
    max_detour = (1 + 4 * parameters.max_mixture_offset**2) ** 0.5
    is_mixture = to_first + to_second < distances[first, second] * max_detour
    is_junction = areas < parameters.min_junction_area * (1 + blur_sigma) ** 2
    is_sliver = is_between & ((is_thin & is_mixture) | is_artefact | is_junction)
    # Noise and ringing push more pixels across a low-contrast step than across a high-contrast one.
    is_noise = areas * (to_first / distances.max()) ** 0.5 < min_area
    is_spurious = (is_sliver | is_noise) & (labels != OUTSIDE_LABEL) & contact_lengths.any(1)
    if not is_spurious.any():
        return None

    # A mixture takes the rarer colour (the higher index), so a hairline does not merge into the background.
    nearer, rarer = np.where(to_first < to_second, first, second), np.maximum(first, second)
    replacements = np.where(is_between, np.where(is_mixture, rarer, nearer), first)
    label_table = np.zeros(component_ids[-1] + 1, np.uint8)
    label_table[component_ids] = np.where(is_spurious, replacements, labels.clip(0))
    return np.asarray(label_table[boundaries.component_map])
