"""Incremental bipartite matching of predicted and annotated pixels over a sequence of thresholds.

`find_min_cost_matchings` is the Hungarian method in its shortest augmenting path form (Tomizawa, 1971; Jonker
and Volgenant, 1987). It finds a maximum-weight matching, where the weight of a pair is a large constant minus
its distance. The dual variables (potentials) are reused as pixels are added and removed, as in the dynamic
Hungarian algorithm (Mills-Tettey, Stentz and Dias, 2007). `count_maximum_matchings` ignores distances, and
uses Kuhn's augmenting path algorithm.

Pixels are flat indices into a padded image, so index 0 is never a pixel and means "unmatched". The graph is
implicit: a pixel's neighbours are read from the other side's bitmap, 64 at a time, along the rows of a disc.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from edgehub._utils.jit import compiled, inlined

_COST_PER_PIXEL = 1 << 20  # costs are integers, so that rounding cannot make two runs differ
_PAIR_WEIGHT = 1 << 52  # exceeds any total distance, so the matching has maximum cardinality
_ONE = np.uint64(1)


class Disc(NamedTuple):
    """The offsets within a radius, as horizontal runs of at most 64 pixels, with the nearest rows first."""

    starts: np.ndarray  # the flat offset of each run
    masks: np.ndarray  # one low bit for each pixel of the run
    costs: np.ndarray  # (runs, 64): the distance of each pixel, in cost units


def make_disc(radius: float, max_offsets: tuple[int, int], stride: int) -> Disc:
    """Return a disc of `radius` pixels, clipped to `max_offsets` (y, x), for rows of length `stride`."""
    starts, masks, costs = [], [], []
    max_y, max_x = max_offsets
    columns = np.arange(max_x + 1)
    for y in sorted(range(-max_y, max_y + 1), key=abs):
        half_width = int(columns[columns**2 + y * y <= radius * radius].max())
        for x in range(-half_width, half_width + 1, 64):
            starts.append(y * stride + x)
            masks.append((1 << min(64, half_width + 1 - x)) - 1)
            costs.append(np.rint(np.hypot(y, x + np.arange(64)) * _COST_PER_PIXEL))
    return Disc(np.array(starts, np.int64), np.array(masks, np.uint64), np.array(costs, np.int64))


@inlined
def _set_bit(bitmap: np.ndarray, pixel: int) -> None:
    bitmap[pixel >> 6] |= _ONE << np.uint64(pixel & 63)


@inlined
def _clear_bit(bitmap: np.ndarray, pixel: int) -> None:
    bitmap[pixel >> 6] &= ~(_ONE << np.uint64(pixel & 63))


@inlined
def _read_bits(bitmap: np.ndarray, start: int) -> np.uint64:
    """Return the 64 bits from index `start`."""
    word, shift = np.uint64(start >> 6), np.uint64(start & 63)
    return (bitmap[word] >> shift) | (bitmap[word + _ONE] << _ONE << (np.uint64(63) - shift))


@inlined
def _flip_path(end: int, parent: np.ndarray, source_mate: np.ndarray, target_mate: np.ndarray) -> None:
    """Swap the matched and unmatched edges of the alternating path that ends at the target pixel `end`."""
    source_mate[target_mate[end]] = 0
    while end:
        pixel = parent[end]
        target_mate[end] = pixel
        source_mate[pixel], end = end, source_mate[pixel]


@inlined
def _sift_up(keys: np.ndarray, items: np.ndarray, slots: np.ndarray, slot: int, key: int, item: int) -> None:
    """Insert `item` into a 1-based binary min-heap at `slot`, or decrease its key. `slots` locates items."""
    while slot > 1 and keys[slot >> 1] > key:
        keys[slot], items[slot] = keys[slot >> 1], items[slot >> 1]
        slots[items[slot]] = slot
        slot >>= 1
    keys[slot], items[slot], slots[item] = key, item, slot


@inlined
def _pop_minimum(keys: np.ndarray, items: np.ndarray, slots: np.ndarray, size: int) -> None:
    """Remove the root of a heap of `size` items."""
    slot = 1
    while 2 * slot < size:
        child = 2 * slot + (keys[2 * slot + 1] < keys[2 * slot])
        if child == size:
            break
        keys[slot], items[slot] = keys[child], items[child]
        slots[items[slot]] = slot
        slot = child
    _sift_up(keys, items, slots, slot, keys[size], items[size])


class _WeightedSide(NamedTuple):
    """One side of the bipartite graph, for the Hungarian method."""

    present: np.ndarray  # a bitmap
    mate: np.ndarray
    potential: np.ndarray


class _DijkstraBuffers(NamedTuple):
    distance: np.ndarray  # negative, so that 0 means "not reached" and untouched pages are never written
    parent: np.ndarray
    visited: np.ndarray
    heap_keys: np.ndarray
    heap_items: np.ndarray
    heap_slots: np.ndarray


@inlined
def _run_hungarian_phase(
    root: int, source: _WeightedSide, target: _WeightedSide, disc: Disc, buffers: _DijkstraBuffers
) -> None:
    """Restore optimality for the unmatched pixel `root`, by Dijkstra's algorithm on reduced costs.

    The shortest alternating path ends in one of three ways. It reaches an unmatched target pixel, which adds
    a pair. It unmatches a source pixel, whose potential drops to 0. Or it is empty and `root` stays
    unmatched, which `best` = 0 represents. Distances start at `-_PAIR_WEIGHT`, so `-best` is the new
    potential of `root`.
    """
    starts, masks, costs = disc
    distance, parent, visited, keys, items, slots = buffers
    best = heap_size = visited_count = 0
    pixel, end, pixel_distance = np.int64(root), np.int64(0), -_PAIR_WEIGHT
    while pixel:
        # Relax the edges of `pixel`.
        for run in range(starts.size):
            run_start = pixel + starts[run]
            bits = _read_bits(target.present, run_start) & masks[run]
            while bits:
                bit = np.uint64(trailing_zeros(bits))
                bits &= bits - _ONE
                neighbour = np.uint64(run_start) + bit
                new_distance = pixel_distance + target.potential[neighbour] + costs[run, bit]
                if new_distance < min(best, distance[neighbour]):
                    parent[neighbour] = pixel
                    # Ending here costs the potential of the neighbour's mate, which is 0 if it has none.
                    path_cost = new_distance + source.potential[target.mate[neighbour]]
                    if path_cost < best:
                        best, end = path_cost, np.int64(neighbour)
                    if new_distance < best:  # only possible for a matched neighbour
                        heap_size += distance[neighbour] == 0
                        slot = np.int64(slots[neighbour]) if distance[neighbour] else heap_size
                        _sift_up(keys, items, slots, slot, new_distance, np.int64(neighbour))
                        distance[neighbour] = new_distance
        # Visit the nearest target pixel, and continue from its mate: a matched edge has zero reduced cost.
        pixel = np.int64(0)
        if heap_size and keys[1] < best:
            visited[visited_count] = items[1]
            pixel = np.int64(target.mate[items[1]])
            pixel_distance = keys[1] + source.potential[pixel] - _PAIR_WEIGHT
            _pop_minimum(keys, items, slots, heap_size)
            heap_size, visited_count = heap_size - 1, visited_count + 1
    # The dual update makes every edge of the path tight, and keeps all other edges feasible.
    source.potential[root] = -best
    for i in range(visited_count):
        target.potential[visited[i]] += best - distance[visited[i]]
        source.potential[target.mate[visited[i]]] -= best - distance[visited[i]]
        distance[visited[i]] = 0
    for i in range(heap_size):
        distance[items[i + 1]] = 0
    _flip_path(end, parent, source.mate, target.mate)


@compiled
def find_min_cost_matchings(
    annotated: np.ndarray,
    changes: np.ndarray,
    offsets: np.ndarray,
    disc: Disc,
    grid_size: int,
    matched_bitmaps: np.ndarray,
) -> np.ndarray:
    """Find the maximum matching of minimum total distance at each step.

    The potentials of two neighbours always sum to at least the weight of their edge. The matching is optimal
    if matched edges are tight and unmatched pixels have zero potential (complementary slackness). A pixel
    that is added or loses its mate violates the second condition, and one Hungarian phase restores it.

    Args:
        annotated: The flat indices of the annotated pixels.
        changes: Flat indices of predicted pixels. Step k removes `changes[offsets[2k]:offsets[2k+1]]` and
            adds `changes[offsets[2k+1]:offsets[2k+2]]`.
        offsets: The boundaries of the runs in `changes`.
        disc: The neighbourhood within which pixels can be matched.
        grid_size: The pixel count of the padded image.
        matched_bitmaps: One bitmap per step, in which the matched predicted pixels are set.

    Returns:
        The number of pairs at each step.
    """
    present = np.zeros((2, grid_size // 64 + 2), np.uint64)
    mate, potential = np.zeros((2, grid_size), np.int32), np.zeros((2, grid_size), np.int64)
    prediction = _WeightedSide(present[0], mate[0], potential[0])
    annotation = _WeightedSide(present[1], mate[1], potential[1])
    per_pixel, per_pair = np.zeros((2, grid_size), np.int32), np.zeros((3, annotated.size + 2), np.int32)
    distance, keys = np.zeros(grid_size, np.int64), np.zeros(annotated.size + 2, np.int64)
    buffers = _DijkstraBuffers(distance, per_pixel[0], per_pair[0], keys, per_pair[1], per_pixel[1])
    unmatched = per_pair[2]
    for pixel in annotated:
        _set_bit(annotation.present, pixel)
    pair_counts = np.zeros(offsets.size // 2, np.int64)

    for step in range(pair_counts.size):
        # Removing a matched pixel leaves its mate unmatched with a nonzero potential.
        unmatched_count = 0
        for pixel in changes[offsets[2 * step] : offsets[2 * step + 1]]:
            _clear_bit(prediction.present, pixel)
            partner = prediction.mate[pixel]
            if partner:
                prediction.mate[pixel] = annotation.mate[partner] = 0
                unmatched[unmatched_count] = partner
                unmatched_count += 1
        for pixel in changes[offsets[2 * step + 1] : offsets[2 * step + 2]]:
            _set_bit(prediction.present, pixel)
            _run_hungarian_phase(pixel, prediction, annotation, disc, buffers)
        for pixel in unmatched[:unmatched_count]:
            if not annotation.mate[pixel]:
                _run_hungarian_phase(pixel, annotation, prediction, disc, buffers)
        matched_bitmap = matched_bitmaps[step]
        for pixel in annotated:
            partner = annotation.mate[pixel]
            if partner:
                _set_bit(matched_bitmap, partner)
                pair_counts[step] += 1
    return pair_counts


class _UnweightedSide(NamedTuple):
    """One side of the bipartite graph, for Kuhn's algorithm."""

    unmatched: np.ndarray  # a bitmap
    matched: np.ndarray  # a bitmap, from which visited pixels are temporarily cleared
    mate: np.ndarray


@inlined
def _augment_matching(
    root: int,
    source: _UnweightedSide,
    target: _UnweightedSide,
    disc: Disc,
    parent: np.ndarray,
    visited: np.ndarray,
    excluded_count: int,
) -> int:
    """Match the pixel `root` if it has an augmenting path, and return the new `excluded_count`.

    The pixels that a failed search visited cannot be on an augmenting path until the graph changes, so
    `visited[:excluded_count]` stay cleared from `target.matched`.
    """
    starts, masks, _ = disc
    pixel, head, tail = np.int64(root), excluded_count, excluded_count
    while True:
        for run in range(starts.size):
            run_start = pixel + starts[run]
            bits = _read_bits(target.unmatched, run_start) & masks[run]
            if bits:
                end = run_start + np.int64(trailing_zeros(bits))
                parent[end] = pixel
                _flip_path(end, parent, source.mate, target.mate)
                _clear_bit(source.unmatched, root)
                _set_bit(source.matched, root)
                _clear_bit(target.unmatched, end)
                _set_bit(target.matched, end)
                for i in range(excluded_count, tail):
                    _set_bit(target.matched, visited[i])
                return excluded_count
            bits = _read_bits(target.matched, run_start) & masks[run]
            while bits:
                neighbour = run_start + np.int64(trailing_zeros(bits))
                bits &= bits - _ONE
                _clear_bit(target.matched, neighbour)
                parent[neighbour], visited[tail] = pixel, neighbour
                tail += 1
        if head == tail:
            return tail
        # Expand the newest pixel first. Most of its neighbours are unvisited, so the search advances fastest.
        visited[head], visited[tail - 1] = visited[tail - 1], visited[head]
        pixel = np.int64(target.mate[visited[head]])
        head += 1


@compiled
def count_maximum_matchings(
    annotated: np.ndarray, changes: np.ndarray, offsets: np.ndarray, disc: Disc, grid_size: int
) -> np.ndarray:
    """Return the cardinality of a maximum matching at each step, which suffices for a single annotator.

    The arguments are those of `find_min_cost_matchings`.
    """
    bitmaps, mate = np.zeros((4, grid_size // 64 + 2), np.uint64), np.zeros((2, grid_size), np.int32)
    prediction = _UnweightedSide(bitmaps[0], bitmaps[1], mate[0])
    annotation = _UnweightedSide(bitmaps[2], bitmaps[3], mate[1])
    parent, visited = np.empty(grid_size, np.int32), np.empty(annotated.size, np.int32)
    for pixel in annotated:
        _set_bit(annotation.unmatched, pixel)
    pair_counts = np.zeros(offsets.size // 2, np.int64)
    pair_count = predicted_count = 0

    for step in range(pair_counts.size):
        for pixel in changes[offsets[2 * step] : offsets[2 * step + 1]]:
            _clear_bit(prediction.unmatched, pixel)
            predicted_count -= 1
            partner = prediction.mate[pixel]
            if partner:
                _clear_bit(prediction.matched, pixel)
                _clear_bit(annotation.matched, partner)
                _set_bit(annotation.unmatched, partner)
                prediction.mate[pixel] = annotation.mate[partner] = 0
                pair_count -= 1
        for pixel in changes[offsets[2 * step + 1] : offsets[2 * step + 2]]:
            _set_bit(prediction.unmatched, pixel)
            predicted_count += 1

        # Searches from the smaller side are shorter, because the larger side has more unmatched pixels.
        source, target = (
            (prediction, annotation) if predicted_count < annotated.size else (annotation, prediction)
        )
        excluded_count = 0
        for word in range(source.unmatched.size):
            bits = source.unmatched[word]
            while bits:
                root = 64 * word + np.int64(trailing_zeros(bits))
                bits &= bits - _ONE
                excluded_count = _augment_matching(
                    root, source, target, disc, parent, visited, excluded_count
                )
                pair_count += source.mate[root] != 0
        for pixel in visited[:excluded_count]:
            _set_bit(target.matched, pixel)
        pair_counts[step] = pair_count
    return pair_counts
