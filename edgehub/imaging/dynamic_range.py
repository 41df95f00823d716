"""Robust estimation of the dynamic range of one channel.

A saturated spot, scale bar or border can span far more of the range than the image content. The estimator
removes the blocks that differ most from the background, with their halos, one intensity band at a time. If
the remaining blocks have structure above their noise level, they define the range: the outliers are clipped,
and so remain visible. Removal stops at objects with internal contrast, which clipping would erase.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

MIN_VISIBLE_FRACTION = 1 / 3
"""Content that spans a smaller fraction of the range falls below the detectors' default thresholds."""

# An outlier band is this many times stronger than the next band, so evenly spread intensities are all kept.
_MIN_OUTLIER_RATIO = 4
_OUTLIER_PIXEL_COUNT = 4  # extreme pixels that are ignored even if they are adjacent
_MAX_OUTLIER_AREA_PIXELS = 16  # the area that those pixels can affect after smoothing
_BLOCK_SIZE_PIXELS = 8
_MIN_INTERIOR_BLOCKS = 3  # the peak of a blurred spot has fewer
_DETAIL_SCALES_PIXELS = (8, 4, 2)
_STRUCTURE_THRESHOLD_SIGMAS = 6  # Gaussian noise does not reach this in 100 megapixels
_MAX_CORRELATED_NOISE_RATIO = 2.5  # relative to white noise; anything stronger is texture
_MIN_HALO_DECAY = 1.2  # the ratio between adjacent blocks
_MAD_TO_SIGMA = 1.5
_EIGHT_NEIGHBOURS = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)


class Span(NamedTuple):
    """A closed interval of stored values."""

    low: float
    high: float

    @property
    def width(self) -> float:
        return self.high - self.low


class ChannelStatistics(NamedTuple):
    """The dynamic range of one channel of one image."""

    full_span: Span
    """The range without hot and dead pixels."""
    content_span: Span
    """The range without outlier regions too."""
    has_edges: bool = False
    has_content: bool = False
    """Whether the channel has edges other than those of uniform overlays, such as text labels."""


def merge_spans(spans: Sequence[Span]) -> Span:
    """Return the smallest interval that contains all `spans`."""
    return Span(min(span.low for span in spans), max(span.high for span in spans))


def merge_content_spans(pages: Sequence[ChannelStatistics]) -> Span:
    """Return the content range of one channel over several pages.

    Blank pages and a minority of outlier pages are excluded if they would make the rest invisible.
    """
    is_blank = np.array([not page.has_content for page in pages])
    if is_blank.all():
        is_blank = np.array([not page.has_edges for page in pages])
    if is_blank.all():
        return merge_spans([page.content_span for page in pages])
    spans = np.array([page.content_span for page in pages])
    distance_from_median = abs(spans - np.median(spans[~is_blank], 0)).max(1)
    spans = spans[np.lexsort((distance_from_median, is_blank))]
    lows, highs = np.minimum.accumulate(spans[:, 0]), np.maximum.accumulate(spans[:, 1])
    widths = highs - lows
    last_index = (~is_blank).sum() // 2
    while last_index + 1 < len(widths):
        if 0 < widths[last_index] < MIN_VISIBLE_FRACTION * widths[last_index + 1]:
            break
        last_index += 1
    return Span(float(lows[last_index]), float(highs[last_index]))


def measure_channel(values: np.ndarray, nodata_mask: np.ndarray | None) -> ChannelStatistics:
    """Estimate the dynamic range of (H, W) `values`, which must be inpainted where `nodata_mask` is true."""
    offset = 0.0
    if values.dtype not in (np.uint16, np.int16, np.float32):
        # cv2.medianBlur accepts no wider dtype. Subtracting the median preserves precision in float32.
        offset = float(np.median(values[::_BLOCK_SIZE_PIXELS, ::_BLOCK_SIZE_PIXELS]))
        limit = float(np.finfo(np.float32).max)
        values = np.subtract(values, offset, dtype=np.float64).clip(-limit, limit).astype(np.float32)
    statistics = _RangeEstimator(np.ascontiguousarray(values), nodata_mask).estimate_range()
    full_span, content_span = (
        Span(span.low + offset, span.high + offset)
        for span in (statistics.full_span, statistics.content_span)
    )
    return statistics._replace(full_span=full_span, content_span=content_span)


class _RangeEstimator:
    """One channel and its per-block extremes. Each `*_blocks` array is a boolean mask over the blocks."""

    def __init__(self, values: np.ndarray, nodata_mask: np.ndarray | None) -> None:
        self.values = values
        self.median_filtered = cv2.medianBlur(values, 3)
        self.block_min, self.block_max = _compute_block_extremes(self.median_filtered)
        self.block_contrast = self.block_max - self.block_min
        self.full_span = _compute_robust_extremes(values)
        self.valid_blocks = np.ones(self.block_min.shape, bool)
        if nodata_mask is not None:
            self.valid_blocks = _compute_block_extremes(nodata_mask.view(np.uint8))[0] == 0

    def estimate_range(self) -> ChannelStatistics:
        full_span = content_span = self.full_span
        has_edges = self._has_structure(self.valid_blocks)
        # A constant border can fill most of the image, so blocks without any contrast are not background.
        background_blocks = self.valid_blocks & (self.block_contrast > 0)
        background_blocks &= self.block_contrast < MIN_VISIBLE_FRACTION * full_span.width
        if not background_blocks.any():
            return ChannelStatistics(full_span, content_span, has_edges)
        background = float(np.percentile(self.block_max[background_blocks], 50, method="lower"))
        amplitudes = np.maximum(self.block_max - background, background - self.block_min)

        remaining_blocks = self.valid_blocks
        max_amplitude = max(full_span.high - background, background - full_span.low)
        has_detail = False
        while max_amplitude > 0:
            strong_blocks = amplitudes > MIN_VISIBLE_FRACTION * max_amplitude
            remaining_blocks = remaining_blocks & ~_add_halos(strong_blocks, amplitudes)
            if not remaining_blocks.any():
                break
            remaining_amplitude = float(amplitudes[remaining_blocks].max())
            min_amplitude = max(remaining_amplitude, MIN_VISIBLE_FRACTION**2 * max_amplitude)
            if self._has_textured_objects(background, min_amplitude, max_amplitude):
                has_detail = True
                break
            if not self._has_structure(remaining_blocks):
                break
            if _MIN_OUTLIER_RATIO * remaining_amplitude < max_amplitude:
                content_span = self._measure_blocks(remaining_blocks, background, remaining_amplitude)
            max_amplitude, has_detail = remaining_amplitude, True

        has_content = has_detail or (has_edges and not self._saturated_blocks.any())
        return ChannelStatistics(full_span, content_span, has_edges or has_detail, has_content)

    def _measure_blocks(self, blocks: np.ndarray, background: float, amplitude: float) -> Span:
        """Return the range of the unfiltered pixels in `blocks`."""
        height, width = self.values.shape
        mask = blocks.repeat(_BLOCK_SIZE_PIXELS, 1).repeat(_BLOCK_SIZE_PIXELS, 0)[:height, :width]
        # `amplitude` is median-filtered, which removes hot columns and about half of the noise.
        mask = mask & (abs(self.values - np.float32(background)) <= 2 * amplitude)
        return _compute_robust_extremes(np.where(mask, self.values, self.values.dtype.type(background)))

    def _has_textured_objects(self, background: float, min_amplitude: float, max_amplitude: float) -> bool:
        """Return whether objects in this amplitude band have an interior that is not exactly constant."""
        amplitudes = np.maximum(self.block_min - background, background - self.block_max)
        interior_blocks = (amplitudes > min_amplitude) & (amplitudes <= max_amplitude)
        interior_blocks &= self.block_contrast < MIN_VISIBLE_FRACTION * amplitudes
        constant_blocks = _dilate_mask(interior_blocks & (self.block_contrast == 0)) | self._saturated_blocks
        return (interior_blocks & self.valid_blocks & ~constant_blocks).sum() >= _MIN_INTERIOR_BLOCKS

    @cached_property
    def _saturated_blocks(self) -> np.ndarray:
        """The blocks in which a 3x3 region, rather than a single pixel, has the maximum value."""
        saturated = cv2.erode((self.values == self.full_span.high).view(np.uint8), None)
        return _compute_block_extremes(saturated)[1] > 0

    def _has_structure(self, blocks: np.ndarray) -> bool:
        """Return whether `blocks` contain detail above their noise level, at any scale."""
        white_sigma = self._estimate_white_noise(blocks)
        for scale, detail in zip(_DETAIL_SCALES_PIXELS, self._detail_pyramid, strict=True):
            mask = blocks.repeat(_BLOCK_SIZE_PIXELS // scale, 0).repeat(_BLOCK_SIZE_PIXELS // scale, 1)
            responses = detail[~_dilate_mask(~mask)[: len(detail), : detail.shape[1]]]
            if not responses.size:
                continue
            sigma = _MAD_TO_SIGMA * np.median(responses[:: 1 + responses.size // 10_000])
            sigma = np.clip(sigma, white_sigma / scale, _MAX_CORRELATED_NOISE_RATIO * white_sigma / scale)
            area = np.count_nonzero(responses > _STRUCTURE_THRESHOLD_SIGMAS * sigma) * scale**2
            if area > _MAX_OUTLIER_AREA_PIXELS:
                return True
        return False

    def _estimate_white_noise(self, blocks: np.ndarray) -> float:
        """Estimate the standard deviation of the noise in `blocks` from horizontal second differences."""
        low, high = self.block_min[blocks].min(), self.block_max[blocks].max()
        # Clipping limits the influence of hot pixels and columns.
        rows = self.values[::_BLOCK_SIZE_PIXELS].astype(np.float64).clip(2 * low - high, 2 * high - low)
        mask = blocks.repeat(_BLOCK_SIZE_PIXELS, 1)[:, : rows.shape[1]]
        second_differences = np.diff(rows, 2)[mask[:, 2:] & mask[:, :-2]]
        # For white noise, the mean absolute second difference is about 2 sigma.
        return abs(second_differences).mean() / 2 if second_differences.size else 0

    @cached_property
    def _detail_pyramid(self) -> list[np.ndarray]:
        """The absolute high-pass response at each scale, coarsest first. It is 0 on a linear ramp."""
        height, width = self.median_filtered.shape
        padding = 0, -height % _BLOCK_SIZE_PIXELS, 0, -width % _BLOCK_SIZE_PIXELS
        level = cv2.copyMakeBorder(self.median_filtered, *padding, cv2.BORDER_REFLECT)
        level = level.astype(np.float32, copy=False)
        pyramid = []
        for _ in _DETAIL_SCALES_PIXELS:
            level = cv2.resize(level, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            pyramid.append(cv2.absdiff(level, cv2.blur(level, (3, 3))))
        return pyramid[::-1]


def _dilate_mask(mask: np.ndarray) -> np.ndarray:
    return cv2.dilate(mask.view(np.uint8), None).view(bool)


def _add_halos(blocks: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """Grow `blocks` down the flanks of blurred objects, which would otherwise count as structure."""
    blocks = _dilate_mask(blocks)
    while True:
        neighbour_amplitudes = cv2.dilate(amplitudes * blocks, None)
        halo_blocks = ~blocks & (neighbour_amplitudes > _MIN_HALO_DECAY * amplitudes) & (amplitudes > 0)
        if not halo_blocks.any():
            return blocks
        blocks = blocks | halo_blocks


def _compute_block_extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each block's minimum and maximum. Blocks overlap by one pixel, so that no step is missed."""
    kernel = np.ones((_BLOCK_SIZE_PIXELS + 1, _BLOCK_SIZE_PIXELS + 1), np.uint8)
    block_min, block_max = (
        operation(values, kernel, anchor=(0, 0))[::_BLOCK_SIZE_PIXELS, ::_BLOCK_SIZE_PIXELS].astype(
            np.float64
        )
        for operation in (cv2.erode, cv2.dilate)
    )
    return block_min, block_max


def _compute_robust_extremes(values: np.ndarray) -> Span:
    """Return the minimum and maximum of `values`, ignoring hot and dead pixels.

    Each pixel is clamped to the range of its 8 neighbours. That removes any number of isolated outliers,
    and preserves an object of five pixels.
    """
    high = _find_trimmed_extreme(np.minimum(values, cv2.dilate(values, _EIGHT_NEIGHBOURS)), is_maximum=True)
    low = _find_trimmed_extreme(np.maximum(values, cv2.erode(values, _EIGHT_NEIGHBOURS)), is_maximum=False)
    return Span(low, high) if low < high else Span(float(values.min()), float(values.max()))


def _find_trimmed_extreme(values: np.ndarray, is_maximum: bool) -> float:
    """Return the maximum or minimum after discarding the `_OUTLIER_PIXEL_COUNT` most extreme pixels."""
    row_count = _OUTLIER_PIXEL_COUNT + 1  # only this many rows can contain the result
    if is_maximum:
        ranked = np.sort(values[np.argsort(values.max(1))[-row_count:]], None)[::-1]
    else:
        ranked = np.sort(values[np.argsort(values.min(1))[:row_count]], None)
    return float(ranked[min(_OUTLIER_PIXEL_COUNT, len(ranked) - 1)])
