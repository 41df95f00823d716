"""Two-scale edge detection for large images.

Blurred edges that are wider than a network's receptive field appear only in a downscaled image. The ridges
of that coarse edge map are located with subpixel accuracy, and rendered as thin lines into the
full-resolution map wherever it has no edge of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from edgehub._utils.concurrency import raise_if_cancelled
from edgehub.imaging.conversion import fit_shape, resize, to_uint8
from edgehub.imaging.ridges import locate_ridges
from edgehub.imaging.tiling import compute_tiles
from edgehub.networks.description import Network
from edgehub.networks.detector import NetworkDetector

COARSE_SIDE = 1024  # pixels; the approximate size of the training photos
_MAX_SINGLE_SCALE_SIDE = 1440  # pixels; up to this size, the coarse map adds few edges
# Local contrast in 8-bit levels of one channel: the most that banding causes, and the least of a real edge.
_MAX_BANDING_CONTRAST, _MIN_EDGE_CONTRAST = 6, 11
_LOG_OFFSET = 0.02  # keeps the logarithm of the background flat
_MAX_RIDGE_DISTANCE = 3.0  # coarse pixels; this distance means that there is no ridge
_ODDS_GAIN = 1.5  # compensates for later smoothing, which dims a narrow line more than a wide one
_MATCH_OFFSETS = (-2, -1, 0, 1, 2)  # coarse pixels along the normal within which a fine line is the same edge
_PLATEAU_KERNEL = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))  # wider than one coarse line
# The coarse line fades out as the fine line's strength rises between these multiples of the threshold.
_FADE_START_RATIO, _FADE_END_RATIO = 1.2, 1.4


class TwoScaleDetector(NetworkDetector):
    """A network detector that merges the edges of a downscaled image into a large image's edge map.

    Args:
        network: The network's description.
        device: As for `NetworkDetector`.
        line_sigma: The standard deviation of the merged lines' profile, in pixels. None disables merging.
    """

    def __init__(self, network: Network, device: str, line_sigma: float | None) -> None:
        super().__init__(network, device)
        self.line_sigma = line_sigma
        self.reach = None  # `detect` does the tiling, because the coarse map needs the full image

    def detect(self, image: np.ndarray) -> np.ndarray:
        edges = np.empty(image.shape[:2], np.float32)
        for tile in compute_tiles(edges.shape, self.network.reach, self.network.multiple):
            raise_if_cancelled()
            edges[tile.target] = super().detect(image[tile.source])[tile.valid]
        if not self.line_sigma or max(image.shape) <= _MAX_SINGLE_SCALE_SIDE:
            return edges
        downscaled = resize(image, fit_shape(image.shape, COARSE_SIDE))
        coarse = super().detect(downscaled) * _compute_contrast_weight(downscaled)
        return merge_scales(edges, coarse, self.network.threshold, self.line_sigma)

    def detect_batch(self, images: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        if max(images[0].shape) <= _MAX_SINGLE_SCALE_SIDE:
            return self.run_batch(images)
        return [self.detect(image) for image in images]


def _compute_contrast_weight(image: np.ndarray) -> np.ndarray:
    """Return a weight in [0, 1] that suppresses false edges from the banding of a downscaled JPEG."""
    gradient = cv2.morphologyEx(to_uint8(image), cv2.MORPH_GRADIENT, np.ones((9, 9), np.uint8))
    contrast = np.max(cv2.split(gradient), 0).astype(np.float32)
    return ((contrast - _MAX_BANDING_CONTRAST) / (_MIN_EDGE_CONTRAST - _MAX_BANDING_CONTRAST)).clip(0, 1)


class RidgeField(NamedTuple):
    """The nearest ridge of each pixel of an edge map."""

    height: np.ndarray  # (H, W): the map's value on the ridge, or 0 if there is no ridge
    normal: np.ndarray  # (2, H, W): x and y
    distance: np.ndarray  # (H, W): signed, in pixels along the normal

    @classmethod
    def from_edge_map(cls, edges: np.ndarray) -> "RidgeField":
        """Locate ridges by one Newton step on the map's logarithm, which is nearly a parabola across them."""
        log_edges = cv2.log(cv2.GaussianBlur(edges, (0, 0), 0.8) + _LOG_OFFSET)
        normal, newton_step, is_concave = locate_ridges(log_edges)
        distance = newton_step.clip(-_MAX_RIDGE_DISTANCE, _MAX_RIDGE_DISTANCE)
        ridges = cls(edges, normal, distance)
        is_near_ridge = (np.abs(distance) < _MAX_RIDGE_DISTANCE / 2) & is_concave
        return ridges._replace(height=ridges.sample_along_normal(edges, distance) * is_near_ridge)

    def sample_along_normal(self, values: np.ndarray, distance: np.ndarray | float) -> np.ndarray:
        """Interpolate `values` at `distance` pixels from each pixel along its normal."""
        coordinates = np.indices(values.shape, np.float32)[::-1] + self.normal * distance
        return cv2.remap(values, *coordinates, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    def render_lines(self, shape: tuple[int, ...], sigma: float) -> np.ndarray:
        """Render the ridges into a larger map, with a Gaussian profile of `sigma` pixels."""
        size, scale = shape[1::-1], max(shape) / max(self.height.shape)
        x, y = (cv2.resize(offset, size) for offset in self.normal * (self.distance * scale / sigma / 2**0.5))
        # Operate in place, because each array has the size of the full image.
        x *= x
        x += np.square(y, out=y)
        lines = cv2.exp(np.negative(x, out=x), x)
        lines *= cv2.resize(self.height, size, y)
        return lines


def merge_scales(fine: np.ndarray, coarse: np.ndarray, threshold: float, line_sigma: float) -> np.ndarray:
    """Add the coarse map's lines to the fine map, wherever that has no line well above `threshold`.

    Args:
        fine: The float32 edge map at full resolution.
        coarse: The float32 edge map of the downscaled image.
        threshold: The network's threshold.
        line_sigma: The standard deviation of the added lines' profile, in pixels of `fine`.

    Returns:
        A float32 map with the shape of `fine`.
    """
    ridges, scale = RidgeField.from_edge_map(coarse), round(max(fine.shape) / max(coarse.shape))
    max_pooled = cv2.dilate(fine, np.ones((scale | 1,) * 2, np.uint8))
    max_pooled = cv2.resize(max_pooled, coarse.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    fine_strength = np.max(
        [ridges.sample_along_normal(max_pooled, ridges.distance + offset) for offset in _MATCH_OFFSETS], 0
    )
    # Two close lines merge into a plateau in the coarse map, and its ridges are spurious.
    is_plateau = cv2.morphologyEx(coarse, cv2.MORPH_OPEN, _PLATEAU_KERNEL) > threshold
    fine_strength[is_plateau] = cv2.dilate(max_pooled, _PLATEAU_KERNEL)[is_plateau]
    fade = (_FADE_END_RATIO - fine_strength / threshold) / (_FADE_END_RATIO - _FADE_START_RATIO)
    height = _ODDS_GAIN * ridges.height / (1 + (_ODDS_GAIN - 1) * ridges.height)
    lines = ridges._replace(height=height * fade.clip(0, 1)).render_lines(fine.shape, line_sigma)
    return np.maximum(fine, lines, out=lines)
