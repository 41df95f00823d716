"""Skeleton extraction and cleaning: hysteresis, hole filling, gap bridging and spur pruning.

A branch is a chain of skeleton pixels between two nodes. A node is a junction (degree 3 or more) or an
endpoint (degree 1). Images are flattened and padded, as in `edgehub.tracing.ridges`.
"""

from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from edgehub._utils.jit import compiled, inlined
from edgehub.geometry.polylines import PolylineArray
from edgehub.imaging.morphology import compute_neighbour_offsets
from edgehub.imaging.sampling import sample_profiles
from edgehub.tracing.ridges import BELOW, BIT_COUNTS, erode_to_ridges, thin_mask
from edgehub.tracing.soft_edges import find_soft_edges


class SkeletonParameters(NamedTuple):
    """Thresholds for cleaning the skeleton.

    Strengths are multiples of the detector's threshold, tuned on the training images of BSDS500 and BIPED.
    Lengths are in map pixels.
    """

    smoothing_sigma: float = 0.7  # pixels; keeps noise in the map from forming ridges
    low_threshold: float = 0.7  # strength; the low threshold of the hysteresis
    min_basin_depth: float = 0.25  # strength; two ridges with a shallower valley between them are merged
    excess_baseline: float = 0.95  # strength; a connected component's excess is summed above this
    min_excess: float = 4.0  # strength times pixels; the high threshold of the hysteresis
    min_terminal_strength: float = 1.2  # the mean strength of a branch with one endpoint
    min_short_link_strength: float = 0.95  # the mean strength of a branch between two junctions
    min_long_link_strength: float = 0.8  # the same, for a branch longer than max_short_link_length
    max_short_link_length: int = 14  # pixels
    max_spur_length: int = 6  # pixels; such a terminal branch is an artefact of thinning
    max_wedge_spur_length: int = 16  # pixels; the same, at the apex of an acute corner
    min_wedge_norm: float = 1.75  # the norm of the sum of two unit vectors that are 58 degrees apart
    max_hole_area: int = 7  # pixels
    min_merge_sigma: float = 2.5  # pixels of blur, from which a ridge drifts from its edge or splits in two
    direction_length: int = 10  # pixels of a branch that define its direction at a node


class CrossLinkParameters(NamedTuple):
    """Thresholds for removing false links between two close, parallel lines."""

    max_length: int = 11  # pixels
    max_strength_ratio: float = 0.9  # the link's minimum strength over the strength at its nodes
    max_variation_ratio: float = 0.5  # the image's total variation across the link over that along it
    radius_along: int = 4  # pixels over which the variation is summed
    radius_across: int = 2  # pixels


class BridgeParameters(NamedTuple):
    """Thresholds for bridging gaps.

    A bridge costs `length * (cost - cost_per_cosine * cosine)`, with the cosine between the bridge and the
    branch's direction, and must cost less than `max_gap`. Another endpoint is the likelier target, so it is
    cheaper than the interior of a line and may lie further to the side.
    """

    max_gap: int = 7  # pixels
    min_support: float = 0.3  # the mean strength along a gap of more than half of max_gap
    tail_length: int = 6  # pixels that define the direction at an endpoint
    min_tail_length: int = 3  # pixels
    endpoint_cost: float = 1.6
    endpoint_cost_per_cosine: float = 0.8
    endpoint_min_cosine: float = -0.3
    line_cost: float = 3.2
    line_cost_per_cosine: float = 2.0
    line_min_cosine: float = 0.5


_SKELETON = SkeletonParameters()
_CROSS_LINK = CrossLinkParameters()
_BRIDGE = BridgeParameters()

_PADDING = 10  # pixels around the flattened images, so that no search leaves them
_SORT_LEVELS = 65000  # a stable sort of uint16 takes linear time
_SAMPLES_PER_SEGMENT = 4  # neighbouring pixels can be this far apart after they have moved
_EXCLUDED = 2  # the temporary mask value of pixels that a bridge must not target


class Branches(NamedTuple):
    """The branches of a skeleton.

    Attributes:
        pixels: The flat pixel indices of all branches, concatenated. An isolated loop repeats its first.
        offsets: (N + 1,) the start of each branch in `pixels`, followed by the total.
        degrees: (N, 2) the degree of the node at each end. An isolated loop has 2 at both.
        values: The flattened, padded edge map.
        stride: Its row stride.
    """

    pixels: np.ndarray
    offsets: np.ndarray
    degrees: np.ndarray
    values: np.ndarray
    stride: int

    @property
    def node_pixels(self) -> np.ndarray:
        """(N, 2) the first and last pixel of each branch."""
        return self.pixels[np.column_stack([self.offsets[:-1], self.offsets[1:] - 1])]

    def label_nodes(self) -> np.ndarray:
        """Return consecutive node labels for the branch ends, at `2 * branch` and `2 * branch + 1`."""
        return np.unique(self.node_pixels.ravel(), return_inverse=True)[1]

    def to_coordinates(self, pixels: np.ndarray) -> np.ndarray:
        """Convert flat pixel indices to x and y in the unpadded map."""
        return np.stack([pixels % self.stride, pixels // self.stride], -1) - float(_PADDING)

    def compute_directions(self) -> np.ndarray:
        """Return the (N, 2, 2) unit vectors that point from each end into its branch."""
        counts, nodes = np.diff(self.offsets), self.node_pixels
        is_loop = nodes[:, 0] == nodes[:, 1]
        steps = np.minimum(np.where(is_loop, counts // 3, counts - 1), _SKELETON.direction_length)
        inner = self.pixels[np.column_stack([self.offsets[:-1] + steps, self.offsets[1:] - 1 - steps])]
        chords = self.to_coordinates(inner) - self.to_coordinates(nodes)
        return chords / np.linalg.norm(chords, axis=2, keepdims=True)


def find_centrelines(
    edges: np.ndarray, image: np.ndarray | None, threshold: float, is_thin: bool, min_size: float
) -> Branches:
    """Extract and clean the skeleton of an edge map.

    Args:
        edges: Float32, (H, W).
        image: The image at the resolution of `edges`, or None.
        threshold: The detector's threshold.
        is_thin: Whether the map's lines are one pixel wide and have already passed hysteresis.
        min_size: Connected components with fewer pixels are removed.
    """
    skeleton = Skeleton(edges, threshold, is_thin)
    skeleton.fill_holes()
    skeleton.prune_weak_branches()
    if image is not None:
        skeleton.merge_soft_edge_ridges(image)
    skeleton.bridge_gaps()
    skeleton.fill_holes()
    if image is not None:
        skeleton.remove_cross_links(image)
    for _ in range(2):  # a forked spur needs two passes
        skeleton.prune_spurs()
    skeleton.remove_weak_components(min_size)
    return skeleton.extract_branches()


class Skeleton:
    """A flattened mask of lines that is cleaned in place.

    `pixels` lists the mask's pixels in the order in which thinning tries to remove them: weakest first.
    """

    def __init__(self, edges: np.ndarray, threshold: float, is_thin: bool) -> None:
        self.threshold, self.is_thin = threshold, is_thin
        padded = cv2.copyMakeBorder(edges, *[_PADDING] * 4, cv2.BORDER_REPLICATE)
        self.stride = padded.shape[1]
        self.neighbour_offsets = compute_neighbour_offsets(self.stride)
        self.values = padded.ravel()
        self.smoothed = cv2.GaussianBlur(padded, (5, 5), _SKELETON.smoothing_sigma).ravel()
        low_threshold = np.float32(threshold if is_thin else _SKELETON.low_threshold * threshold)
        self.mask = np.pad(edges >= low_threshold, _PADDING).view(np.uint8).ravel()
        pixels = np.flatnonzero(self.mask.view(bool))
        levels = (self.smoothed[pixels] * _SORT_LEVELS).astype(np.uint16)
        self.pixels = pixels[np.argsort(levels, kind="stable")]
        if not is_thin:
            min_depth = _SKELETON.min_basin_depth * threshold
            erode_to_ridges(self.mask, self.pixels, self.smoothed, self.neighbour_offsets, min_depth)

    def extract_branches(self) -> Branches:
        """Thin the mask and return its branches."""
        self.pixels = self._get_remaining_pixels()
        thin_mask(self.mask, self.pixels.copy(), self.neighbour_offsets)
        self.pixels = self._get_remaining_pixels()

        unvisited_links, degrees = np.zeros((2, self.mask.size), np.uint8)
        # A pixel has at most four links, which bounds both the output and the number of branches.
        pixels = np.empty(4 * self.pixels.size, np.int64)
        offsets = np.zeros(2 * self.pixels.size + 1, np.int64)
        count = _follow_branches(
            self.mask, np.sort(self.pixels), self.neighbour_offsets, unvisited_links, degrees, pixels, offsets
        )
        offsets = offsets[: count + 1].copy()
        node_degrees = degrees[pixels[np.column_stack([offsets[:-1], offsets[1:] - 1])]].astype(np.int64)
        return Branches(pixels[: offsets[-1]], offsets, node_degrees, self.values, self.stride)

    def fill_holes(self) -> None:
        """Fill small holes, so that thinning reduces a tiny loop to one line."""
        max_area = _SKELETON.max_hole_area
        queue, added = np.empty(max_area + 5, np.int64), np.empty(2 * max_area * self.pixels.size, np.int64)
        count = _flood_fill_holes(self.mask, self.pixels, self.neighbour_offsets, max_area, queue, added)
        self.pixels = np.concatenate([added[:count], self.pixels])

    def prune_weak_branches(self) -> None:
        """Remove the shortest spurs, and branches of low mean strength that are attached to others."""
        branches = self.extract_branches()
        if not len(branches.pixels):
            return
        lengths, endpoint_counts = np.diff(branches.offsets), (branches.degrees == 1).sum(1)
        is_removed = (endpoint_counts == 1) & (lengths <= _SKELETON.max_spur_length // 2)
        if not self.is_thin:
            totals = np.add.reduceat(self.smoothed[branches.pixels], branches.offsets[:-1])
            min_strengths = np.select(
                [endpoint_counts == 1, lengths > _SKELETON.max_short_link_length],
                [_SKELETON.min_terminal_strength, _SKELETON.min_long_link_strength],
                _SKELETON.min_short_link_strength,
            )
            is_removed |= (totals / lengths / self.threshold < min_strengths) & (endpoint_counts < 2)
        self._remove_branches(branches, is_removed)

    def prune_spurs(self) -> None:
        """Remove short branches that have one endpoint."""
        branches = self.extract_branches()
        if not len(branches.pixels):
            return
        lengths = np.diff(branches.offsets)
        is_short = lengths <= _SKELETON.max_spur_length
        is_short |= (lengths <= _SKELETON.max_wedge_spur_length) & _starts_at_wedge(branches)
        self._remove_branches(branches, is_short & ((branches.degrees == 1).sum(1) == 1))

    def merge_soft_edge_ridges(self, image: np.ndarray) -> None:
        """Redraw the branches on a blurred edge at its centre, so that ridges on both flanks merge."""
        branches = self.extract_branches()
        if not len(branches.pixels):
            return
        coordinates, nodes = branches.to_coordinates(branches.pixels), branches.node_pixels
        paths = PolylineArray(coordinates, branches.offsets, np.zeros(len(nodes), bool))
        measure = partial(find_soft_edges, half_image=cv2.pyrDown(image), min_sigma=_SKELETON.min_merge_sigma)
        displacements, weights, _ = map(np.concatenate, zip(*paths.map_chunks(measure), strict=True))
        is_moved = np.maximum.reduceat(weights, branches.offsets[:-1]) > 0
        if not is_moved.any():
            return
        # A spur extends to where the edge has faded, so it would be disconnected or stretched.
        lengths = np.diff(branches.offsets)
        is_spur = ((branches.degrees == 1).sum(1) == 1) & (lengths <= _SKELETON.max_spur_length)
        is_spur &= np.isin(nodes, nodes[is_moved]).any(1)
        self.mask[branches.pixels[np.repeat(is_moved | is_spur, lengths)]] = 0
        self.mask[nodes[~is_moved & ~is_spur]] = 1
        targets = (coordinates + weights[:, None] * displacements).clip(0, np.subtract(image.shape[1::-1], 1))
        moved = paths._replace(points=np.column_stack([targets, self.values[branches.pixels], weights]))
        self._draw_lines(moved.select(is_moved & ~is_spur))
        self.fill_holes()

    def bridge_gaps(self) -> None:
        """Extend each endpoint to a nearby line ahead of it, preferably to another endpoint."""
        branches, max_gap = self.extract_branches(), _BRIDGE.max_gap
        endpoints, directions = _find_bridge_origins(branches)

        # Tabulate every target within max_gap, and the pixel offsets on the straight line to it.
        targets = np.mgrid[-max_gap : max_gap + 1, -max_gap : max_gap + 1].reshape(2, -1).T[:, ::-1]
        targets = targets[targets.any(1)]
        step_counts, lengths = np.abs(targets).max(1), np.hypot(*targets.T)
        fractions = np.arange(max_gap + 1) / step_counts[:, None]
        routes = np.rint(fractions[..., None] * targets[:, None]).astype(np.int64) @ (1, self.stride)
        min_mean = 0.0 if self.is_thin else _BRIDGE.min_support * self.threshold
        min_support = np.where(2 * lengths <= max_gap, 0, min_mean * (step_counts - 1))
        target_table = np.column_stack([targets / lengths[:, None], lengths, min_support])

        queue, added = (
            np.empty((4 * max_gap + 3) ** 2, np.int64),
            np.empty(max_gap * len(endpoints), np.int64),
        )
        count = _draw_bridges(
            self.mask,
            self.neighbour_offsets,
            self.smoothed,
            endpoints,
            directions,
            routes,
            step_counts,
            target_table,
            queue,
            added,
        )
        self.pixels = np.concatenate([added[:count], self.pixels])

    def remove_cross_links(self, image: np.ndarray) -> None:
        """Remove short, weak links between close lines, if the image varies along them and not across."""
        branches = self.extract_branches()
        if not len(branches.pixels):
            return
        lengths, nodes = np.diff(branches.offsets), branches.node_pixels
        min_strengths = np.minimum.reduceat(self.smoothed[branches.pixels], branches.offsets[:-1])
        is_weak = min_strengths < _CROSS_LINK.max_strength_ratio * self.smoothed[nodes].min(1)
        is_short = (lengths > 2) & (lengths <= _CROSS_LINK.max_length)
        links = np.flatnonzero(is_weak & is_short & (branches.degrees > 2).all(1))
        starts, ends = branches.to_coordinates(nodes[links]).swapaxes(0, 1)
        tangents = (ends - starts) / np.maximum(np.hypot(*(ends - starts).T), 1)[:, None]

        def compute_variation(directions: np.ndarray, radius: int) -> np.ndarray:
            profiles = sample_profiles(image, (starts + ends) / 2, directions, radius)
            return np.abs(np.diff(profiles, axis=1)).sum((1, 2))

        along = compute_variation(tangents, _CROSS_LINK.radius_along)
        across = compute_variation(tangents[:, ::-1] * (-1, 1), _CROSS_LINK.radius_across)
        is_removed = np.zeros(len(lengths), bool)
        is_removed[links] = across < _CROSS_LINK.max_variation_ratio * along
        self._remove_branches(branches, is_removed)

    def remove_weak_components(self, min_size: float) -> None:
        """Remove connected components that are small, or that fail the high threshold of the hysteresis."""
        pixels = self._get_remaining_pixels()
        labels = cv2.connectedComponents(self.mask.reshape(-1, self.stride))[1].ravel()[pixels]
        is_removed = np.bincount(labels) < min_size
        if not self.is_thin:
            excess = np.bincount(labels, self.values[pixels] / self.threshold - _SKELETON.excess_baseline)
            is_removed |= excess < _SKELETON.min_excess
        self.mask[pixels[is_removed[labels]]] = 0

    def _get_remaining_pixels(self) -> np.ndarray:
        return self.pixels[self.mask[self.pixels] > 0]

    def _remove_branches(self, branches: Branches, is_removed: np.ndarray) -> None:
        self.mask[branches.pixels[np.repeat(is_removed, np.diff(branches.offsets))]] = 0
        self.mask[branches.node_pixels[branches.degrees > 2]] = 1

    def _draw_lines(self, paths: PolylineArray) -> None:
        """Add lines with their strengths. They are three pixels wide where the fourth column is positive."""
        samples = np.linspace(*paths.get_edges(), _SAMPLES_PER_SEGMENT, endpoint=False).reshape(-1, 4)
        centres = (np.rint(samples[:, :2]).astype(np.int64) + _PADDING) @ (1, self.stride)
        is_wide, strengths = samples[:, 3] > 0, samples[:, 2].astype(np.float32)
        flanks = (centres[is_wide, None] + self.neighbour_offsets).ravel()
        np.maximum.at(self.values, centres, strengths)
        np.maximum.at(self.values, flanks, strengths[is_wide].repeat(len(self.neighbour_offsets)))
        # Touching lines are thinned as one, starting with the pixels that were drawn least often.
        pixels, draw_counts = np.unique(np.concatenate([flanks, centres, centres]), return_counts=True)
        self.mask[pixels] = 0
        self.pixels = np.append(pixels[np.argsort(draw_counts)], self._get_remaining_pixels())
        self.mask[pixels] = 1


def _starts_at_wedge(branches: Branches) -> np.ndarray:
    """Return whether each branch leaves a junction whose other two branches form an acute angle.

    Near an acute corner the ridges of the two sides merge into one line, which protrudes from the outline.
    """
    directions, nodes = branches.compute_directions(), branches.label_nodes().reshape(-1, 2)
    totals = np.zeros((nodes.max() + 1, 2))
    np.add.at(totals, nodes, directions)
    norms = np.linalg.norm(totals[nodes] - directions, axis=2)
    return ((branches.degrees == 3) & (norms > _SKELETON.min_wedge_norm)).any(1)


def _find_bridge_origins(branches: Branches) -> tuple[np.ndarray, np.ndarray]:
    """Return the end pixels of the branches that are long enough to have a direction, and that direction."""
    lengths = np.diff(branches.offsets) - 1
    end_indices = np.column_stack([branches.offsets[:-1], branches.offsets[1:] - 1])
    ends = branches.pixels[end_indices]
    tails = branches.pixels[end_indices + np.minimum(lengths, _BRIDGE.tail_length)[:, None] * (1, -1)]
    is_usable = (lengths >= _BRIDGE.min_tail_length)[:, None] & (ends != tails)
    chords = branches.to_coordinates(ends[is_usable]) - branches.to_coordinates(tails[is_usable])
    return ends[is_usable], chords / np.hypot(*chords.T)[:, None]


@inlined
def _get_link_bits(mask: np.ndarray, pixel: int, offsets: np.ndarray) -> int:
    """Return a bit for each m-adjacent neighbour: a diagonal one counts unless a 4-neighbour reaches it."""
    bits = 0
    for k in range(8):
        is_redundant = k & 1 and (mask[pixel + offsets[k - 1]] or mask[pixel + offsets[(k + 1) & 7]])
        bits |= (mask[pixel + offsets[k]] != 0 and not is_redundant) << k
    return bits


@compiled
def _follow_branches(
    mask: np.ndarray,
    pixels: np.ndarray,
    offsets: np.ndarray,
    unvisited_links: np.ndarray,
    degrees: np.ndarray,
    branch_pixels: np.ndarray,
    branch_offsets: np.ndarray,
) -> int:
    """Follow each link once, from nodes first and then around isolated loops. Return the branch count."""
    branch_count = pixel_count = 0
    for pixel in pixels:
        unvisited_links[pixel] = _get_link_bits(mask, pixel, offsets)
        degrees[pixel] = BIT_COUNTS[unvisited_links[pixel]]
    for is_loop_pass in range(2):
        for start in pixels:
            while unvisited_links[start] and (is_loop_pass or degrees[start] != 2):
                branch_pixels[pixel_count] = pixel = start
                pixel_count += 1
                while True:
                    k = 0
                    while not unvisited_links[pixel] >> k & 1:
                        k += 1
                    unvisited_links[pixel] ^= 1 << k
                    branch_pixels[pixel_count] = pixel = pixel + offsets[k]
                    unvisited_links[pixel] ^= 1 << (k ^ 4)  # the same link, from its other end
                    pixel_count += 1
                    if degrees[pixel] != 2 or pixel == start:
                        break
                branch_count += 1
                branch_offsets[branch_count] = pixel_count
    return branch_count


@compiled
def _flood_fill_holes(
    mask: np.ndarray,
    pixels: np.ndarray,
    offsets: np.ndarray,
    max_area: int,
    queue: np.ndarray,
    added: np.ndarray,
) -> int:
    """Fill the holes of up to `max_area` pixels, list their pixels in `added`, and return the count."""
    count = 0
    for pixel in pixels:
        # The first pixel of a hole has the line above it and to its left.
        seed = pixel + offsets[BELOW]
        if not mask[pixel] or mask[seed] or not mask[seed - 1]:
            continue
        queue[0], mask[seed], head, area = seed, 1, 0, 1
        while head < area <= max_area:
            for k in range(0, 8, 2):
                if not mask[queue[head] + offsets[k]]:
                    queue[area] = queue[head] + offsets[k]
                    mask[queue[area]] = 1
                    area += 1
            head += 1
        for i in range(area):  # keep the fill, or undo it if the hole is too large
            mask[queue[i]], added[count] = area <= max_area, queue[i]
            count += area <= max_area
    return count


@compiled
def _draw_bridges(
    mask: np.ndarray,
    offsets: np.ndarray,
    strengths: np.ndarray,
    endpoints: np.ndarray,
    directions: np.ndarray,
    routes: np.ndarray,
    step_counts: np.ndarray,
    target_table: np.ndarray,
    queue: np.ndarray,
    added: np.ndarray,
) -> int:
    """Draw the cheapest bridge from each endpoint, list the new pixels in `added`, and return the count.

    A row of `target_table` has a target's unit direction (x, y), its distance and its minimum support.
    """
    max_gap, count = routes.shape[1] - 1, 0
    for n in range(endpoints.size):
        origin = endpoints[n]
        if BIT_COUNTS[_get_link_bits(mask, origin, offsets)] != 1:
            continue
        # Exclude the pixels that are near along the skeleton, or the endpoint would join its own branch.
        queue[0], mask[origin], head, excluded_count = origin, _EXCLUDED, 0, 1
        for _ in range(2 * max_gap):
            for i in range(head, excluded_count):
                head += 1
                for k in range(8):
                    neighbour = queue[i] + offsets[k]
                    if mask[neighbour] != 0 and mask[neighbour] != _EXCLUDED:
                        mask[neighbour], queue[excluded_count] = _EXCLUDED, neighbour
                        excluded_count += 1
        best_cost, best_target = 1.0 * max_gap, -1
        for target in range(step_counts.size):
            pixel = origin + routes[target, step_counts[target]]
            if mask[pixel] == 0 or mask[pixel] == _EXCLUDED:
                continue
            cosine = target_table[target, 0] * directions[n, 0] + target_table[target, 1] * directions[n, 1]
            if BIT_COUNTS[_get_link_bits(mask, pixel, offsets)] == 1:
                factor = _BRIDGE.endpoint_cost - _BRIDGE.endpoint_cost_per_cosine * cosine
                is_ahead = cosine > _BRIDGE.endpoint_min_cosine
            else:
                factor = _BRIDGE.line_cost - _BRIDGE.line_cost_per_cosine * cosine
                is_ahead = cosine > _BRIDGE.line_min_cosine
            cost, support = target_table[target, 2] * factor, 0.0
            for i in range(1, step_counts[target]):
                support += strengths[origin + routes[target, i]]
            if is_ahead & (cost < best_cost) & (support >= target_table[target, 3]):
                best_cost, best_target = cost, target
        for i in range(excluded_count):
            mask[queue[i]] = 1
        for i in range(1, step_counts[best_target] * (best_target >= 0)):
            pixel = added[count] = origin + routes[best_target, i]
            count += mask[pixel] == 0
            mask[pixel] = 1
    return count
