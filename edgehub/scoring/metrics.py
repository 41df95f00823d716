"""The built-in per-image metrics, and `Comparison`, the input of every metric.

Each function is named after the metric that it is registered as.
"""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from edgehub.scoring.nms import apply_benchmark_nms, suppress_non_maxima

_SSIM_WINDOW_PX = 7
_SSIM_C1, _SSIM_C2 = 0.01**2, 0.03**2


@dataclass(frozen=True)
class Comparison:
    """One image's edge map and annotations, as a metric receives them.

    Attributes:
        edges: The graded map: float32 in [0, 1], (H, W).
        annotations: Boolean boundary maps, (annotators, H, W).
        binary: The map at the detector's default threshold: boolean, (H, W).
        thin: Whether the map is declared thin, and so needs no non-maximum suppression.
    """

    edges: np.ndarray
    annotations: np.ndarray
    binary: np.ndarray
    thin: bool = False

    @cached_property
    def union(self) -> np.ndarray:
        """The pixels that any annotator marked: boolean, (H, W)."""
        return np.logical_or.reduce(self.annotations)

    @cached_property
    def suppressed(self) -> np.ndarray:
        """The map after the benchmark's non-maximum suppression: float32, (H, W)."""
        return self.edges if self.thin else apply_benchmark_nms(self.edges)


def crispness(comparison: Comparison) -> float:
    """Return the fraction of the map's sum that lies on the pixels retained by non-maximum suppression.

    A map that is declared thin is measured like any other, and the image border is not attenuated.
    """
    edges = comparison.edges
    total = edges.sum(dtype=float)
    return float(edges[suppress_non_maxima(edges) > 0].sum(dtype=float) / total) if total else 1.0


def dsc(comparison: Comparison) -> float:
    """Return the Dice similarity coefficient of the binary map and the union of the annotations."""
    predicted, annotated = comparison.binary, comparison.union
    total = np.count_nonzero(predicted) + np.count_nonzero(annotated)
    return float(2 * np.count_nonzero(predicted & annotated) / total) if total else 1.0


def psnr(comparison: Comparison) -> float:
    """Return the peak signal-to-noise ratio of the binary map against the union of the annotations, in dB."""
    # A perfect map counts as one wrong pixel, which keeps the mean over images finite.
    error_count = max(1, int(np.count_nonzero(comparison.binary != comparison.union)))
    return float(10 * np.log10(comparison.union.size / error_count))


def ssim(comparison: Comparison) -> float:
    """Return the structural similarity (Wang et al., 2004) of the binary map and the annotations' union.

    The window is a uniform 7x7 box. The result is NaN for an image smaller than that.
    """
    predicted, annotated = comparison.binary, comparison.union
    if min(annotated.shape) < _SSIM_WINDOW_PX:
        return float("nan")
    window, area = (_SSIM_WINDOW_PX, _SSIM_WINDOW_PX), _SSIM_WINDOW_PX**2
    valid = slice(_SSIM_WINDOW_PX // 2, -(_SSIM_WINDOW_PX // 2))
    # For binary maps, three pixel counts determine a window's moments, so SSIM is computed once per triple.
    count_x, count_y, count_xy = (
        cv2.boxFilter(mask.astype(np.uint8), -1, window, normalize=False)[valid, valid]
        for mask in (predicted, annotated, predicted & annotated)
    )
    histogram = np.bincount(((count_x * np.int32(area + 1) + count_y) * (area + 1) + count_xy).ravel())
    triples = np.flatnonzero(histogram)
    x, y, xy = np.array(np.unravel_index(triples, (area + 1,) * 3)) / area
    bessel_correction = area / (area - 1)
    covariance = bessel_correction * (xy - x * y)
    variance_sum = bessel_correction * (x - x * x + y - y * y)
    luminance = (2 * x * y + _SSIM_C1) / (x * x + y * y + _SSIM_C1)
    structure = (2 * covariance + _SSIM_C2) / (variance_sum + _SSIM_C2)
    return float(np.average(luminance * structure, weights=histogram[triples]))
