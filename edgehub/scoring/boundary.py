"""Match counts of the Berkeley boundary benchmark (Martin et al., 2004) for one image, at every threshold.

The thresholded maps are thinned 64 at a time: each pixel is a uint64 word with one bit plane per threshold.
Consecutive thresholds differ in few pixels, so only the differences are passed to the incremental matchers in
`edgehub.scoring.matching`.
"""

from collections.abc import Iterator

import numpy as np
from numba import njit

from edgehub._utils.concurrency import raise_if_cancelled
from edgehub._utils.jit import compiled_with
from edgehub.imaging.morphology import compute_neighbour_offsets, is_removable
from edgehub.scoring.matching import count_maximum_matchings, find_min_cost_matchings, make_disc
from edgehub.scoring.protocol import THRESHOLD_EPSILON, Protocol, Tolerance, compute_match_radius

_WORD_BITS = 64
_LOW_BIT_MASKS = np.array([(1 << bit_count) - 1 for bit_count in range(_WORD_BITS + 1)], np.uint64)

_is_removable = njit(inline="always")(is_removable)


class PaddedGrid:
    """Flat pixel indices for an image, padded so that no search disc leaves the array or wraps into a row."""

    def __init__(self, shape: tuple[int, ...], max_dist: Tolerance) -> None:
        height, width = shape
        radius = compute_match_radius(max_dist, shape)
        radius_y, radius_x = min(int(radius), height - 1), min(int(radius), width - 1)
        self.padding = (radius_y + 2, radius_y + 2), (0, radius_x + 1)
        self.stride = width + radius_x + 1
        self.size = (height + 2 * radius_y + 4) * self.stride
        self.disc = make_disc(radius, (radius_y, radius_x), self.stride)

    def flatten_image(self, image: np.ndarray) -> np.ndarray:
        return np.pad(image, self.padding).ravel()

    def find_indices(self, mask: np.ndarray) -> np.ndarray:
        """Return the int32 flat indices of the pixels that are set in an (H, W) mask."""
        return np.flatnonzero(self.flatten_image(mask)).astype(np.int32)

    def allocate_bitmaps(self, count: int) -> np.ndarray:
        """Return `count` zeroed uint64 bitmaps, with one bit per flat index."""
        return np.zeros((count, self.size // _WORD_BITS + 1), np.uint64)

    def unpack_bitmap(self, bitmap: np.ndarray) -> np.ndarray:
        """Convert a bitmap of flat indices to a boolean (H, W) mask."""
        (top, bottom), (_, right) = self.padding
        bits = np.unpackbits(bitmap.view(np.uint8), bitorder="little").view(bool)
        return bits[: self.size].reshape(-1, self.stride)[top:-bottom, :-right]


def count_matches(edges: np.ndarray, annotations: np.ndarray, protocol: Protocol) -> np.ndarray:
    """Match an edge map with its annotations at every threshold.

    Args:
        edges: A float map in [0, 1], (H, W), after any non-maximum suppression.
        annotations: Boolean boundary maps, (annotators, H, W).
        protocol: The tolerance, the thresholds and whether to thin.

    Returns:
        int64 pixel counts, (thresholds, 4), by ascending threshold. The columns are matched annotated pixels,
        all annotated pixels, matched predicted pixels and all predicted pixels.
    """
    grid = PaddedGrid(edges.shape, protocol.max_dist)
    changes, offsets = compute_threshold_changes(edges, grid, protocol)
    change_counts = np.diff(offsets)
    predicted = np.cumsum(change_counts[1::2] - change_counts[::2])
    annotator_pixels = [grid.find_indices(annotation) for annotation in annotations]
    if len(annotator_pixels) == 1:
        matched_annotated = matched_predicted = count_maximum_matchings(
            annotator_pixels[0], changes, offsets, grid.disc, grid.size
        )
    else:
        matched_bitmaps = grid.allocate_bitmaps(protocol.thresholds)
        matched_annotated = 0
        for pixels in annotator_pixels:
            raise_if_cancelled()
            matched_annotated += find_min_cost_matchings(
                pixels, changes, offsets, grid.disc, grid.size, matched_bitmaps
            )
        matched_predicted = np.bitwise_count(matched_bitmaps).sum(1, np.int64)
    annotated = np.full_like(predicted, sum(map(len, annotator_pixels)))
    return np.stack([matched_annotated, annotated, matched_predicted, predicted], 1)[::-1].copy()


def find_matched_pixels(mask: np.ndarray, reference: np.ndarray, max_dist: Tolerance) -> np.ndarray:
    """Return the pixels of `mask` in its minimum-cost maximum matching with `reference`.

    Both inputs and the result are boolean, (H, W).
    """
    grid = PaddedGrid(mask.shape, max_dist)
    added, matched_bitmaps = grid.find_indices(mask), grid.allocate_bitmaps(1)
    offsets = np.array([0, 0, added.size])
    find_min_cost_matchings(
        grid.find_indices(reference), added, offsets, grid.disc, grid.size, matched_bitmaps
    )
    return grid.unpack_bitmap(matched_bitmaps[0])


def compute_threshold_changes(
    edges: np.ndarray, grid: PaddedGrid, protocol: Protocol
) -> tuple[np.ndarray, np.ndarray]:
    """Encode the thresholded and thinned maps as differences, from the highest threshold to the lowest.

    Returns:
        Flat pixel indices `changes`, and `offsets` into them. Step k removes the pixels
        `changes[offsets[2k]:offsets[2k+1]]` and adds `changes[offsets[2k+1]:offsets[2k+2]]`.
    """
    thresholds = (protocol.threshold_values - THRESHOLD_EPSILON).astype(np.float32)
    levels = np.searchsorted(thresholds, edges, "right").astype(np.int16)
    runs = list(_iter_change_runs(grid.flatten_image(levels), grid.stride, protocol))
    return np.concatenate(runs), np.cumsum([0, *map(len, runs)])


def _iter_change_runs(levels: np.ndarray, stride: int, protocol: Protocol) -> Iterator[np.ndarray]:
    """Yield the removed and the added pixels of each step. `levels` counts the thresholds a pixel reaches."""
    previous_mask = np.zeros(levels.size, bool)  # at the lowest threshold of the previous group of planes
    for first_level in reversed(range(0, protocol.thresholds, _WORD_BITS)):
        plane_count = min(_WORD_BITS, protocol.thresholds - first_level)
        words = _LOW_BIT_MASKS[(levels - first_level).clip(0, plane_count)]
        if protocol.thinning:
            thin_words(words, compute_neighbour_offsets(stride))
        pixels = np.flatnonzero(previous_mask | (words != 0)).astype(np.int32)
        current = words[pixels]
        # Each bit of `previous` is the pixel's state at the next higher threshold.
        carry = previous_mask[pixels].astype(np.uint64) << np.uint64(plane_count - 1)
        previous = current >> np.uint64(1) | carry
        previous_mask[pixels] = current & np.uint64(1)
        removed = _group_by_plane(pixels, previous & ~current, plane_count)
        added = _group_by_plane(pixels, current & ~previous, plane_count)
        raise_if_cancelled()
        for plane in reversed(range(plane_count)):
            yield removed[plane]
            yield added[plane]


def _group_by_plane(pixels: np.ndarray, words: np.ndarray, plane_count: int) -> list[np.ndarray]:
    """Return, for each bit plane, the pixels whose word has that bit set."""
    pixel_chunks, plane_chunks = [pixels[:0]], [np.empty(0, np.uint8)]
    # Words have few set bits, so it is faster to extract the lowest repeatedly than to test every plane.
    while (nonzero := np.flatnonzero(words)).size:
        pixels, words = pixels[nonzero], words[nonzero]
        pixel_chunks.append(pixels)
        plane_chunks.append(np.bitwise_count(~words & (words - np.uint64(1))))
        words &= words - np.uint64(1)
    planes = np.concatenate(plane_chunks)
    sorted_pixels = np.concatenate(pixel_chunks)[np.argsort(planes, kind="stable")]
    return np.split(sorted_pixels, np.bincount(planes, minlength=plane_count).cumsum()[:-1])


@compiled_with(is_removable)
def thin_words(words: np.ndarray, offsets: np.ndarray) -> None:
    """Apply Guo-Hall thinning (Guo and Hall, 1989) in place to each bit plane of a flat image.

    Args:
        words: A flattened uint64 image whose border pixels are zero.
        offsets: The flat offsets of the 8 neighbours, anticlockwise from east.
    """
    queue = np.empty(np.count_nonzero(words), np.int32)
    # A pixel must be tested in both subiterations after any of its neighbours changes.
    pending_passes = np.zeros(words.size, np.uint8)
    queue_size = 0
    for pixel in range(words.size):
        if words[pixel]:
            queue[queue_size], pending_passes[pixel] = pixel, 2
            queue_size += 1
    changed_pixels, removed_bits = np.empty(queue_size, np.int32), np.empty(queue_size, words.dtype)
    e, ne, n, nw, w, sw, s, se = offsets
    is_second_pass = False
    while queue_size:
        change_count = next_queue_size = 0
        for i in range(queue_size):
            p = queue[i]
            removable = words[p] & _is_removable(
                words[p + e], words[p + ne], words[p + n], words[p + nw],
                words[p + w], words[p + sw], words[p + s], words[p + se], is_second_pass,
            )  # fmt: skip
            # Branchless appends: the slot is always written, and the count advances conditionally.
            changed_pixels[change_count], removed_bits[change_count] = p, removable
            change_count += removable != 0
            pending_passes[p] -= 1
            queue[next_queue_size] = p
            next_queue_size += pending_passes[p] != 0
        for i in range(change_count):
            words[changed_pixels[i]] ^= removed_bits[i]
        for i in range(change_count):
            for offset in offsets:
                p = changed_pixels[i] + offset
                if words[p] & removed_bits[i]:
                    if not pending_passes[p]:
                        queue[next_queue_size] = p
                        next_queue_size += 1
                    pending_passes[p] = 2
        queue_size, is_second_pass = next_queue_size, not is_second_pass
