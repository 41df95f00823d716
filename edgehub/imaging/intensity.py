"""Intensity normalisation: selecting the stored values that map to black and white, and applying them.

One range is selected for an entire file, stack, clip or dataset, so that its images remain comparable.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from edgehub.errors import UsageError, format_parameter
from edgehub.imaging.compositing import composite_on_background
from edgehub.imaging.dynamic_range import (
    MIN_VISIBLE_FRACTION,
    ChannelStatistics,
    Span,
    measure_channel,
    merge_content_spans,
    merge_spans,
)
from edgehub.imaging.inpainting import inpaint_nodata
from edgehub.imaging.raw_image import RawImage

RangeOption = str | Collection[float] | None
"""The `range` argument: a pair, "LO,HI", "type", or "auto". None means "auto"."""

_FLOAT_RANGE_TOLERANCE = 1e-3
_MIN_TYPE_RANGE_FRACTION = 1 / 4  # data that span less of their dtype's range are normalised


class IntensityRange(NamedTuple):
    """The stored values that map to 0 and to 1."""

    black: float
    white: float


class InferredRange(IntensityRange):
    """A range that was inferred from high-bit-depth images. It does not apply to 8-bit images."""

    channel_ranges: Mapping[int, IntensityRange] = MappingProxyType({})
    """Separate ranges, by zero-based index, for the channels that the common range would make invisible."""


class IntensityStatistics(NamedTuple):
    """The part of its dtype's range that one image uses."""

    channels: dict[int | None, ChannelStatistics]
    """By channel index, which is None for a plain greyscale image. Empty if all data are missing."""
    type_range: tuple[float, float]
    is_integer: bool
    is_8_bit: bool
    """Whether the values are 8-bit, even if they have been converted to a wider dtype."""

    @property
    def is_mask(self) -> bool:
        return _are_binary_masks([self])


def parse_range(option: RangeOption) -> IntensityRange | str:
    """Convert a `range` argument to an IntensityRange, "auto" or "type"."""
    if isinstance(option, IntensityRange):
        return option
    if option is None or (isinstance(option, str) and option.lower() in ("auto", "type")):
        return (option or "auto").lower()
    try:
        low, high = map(float, option.split(",") if isinstance(option, str) else option)
    except (ValueError, TypeError):
        low = high = math.nan
    if not (math.isfinite(high - low) and low < high):
        raise UsageError(
            f"{format_parameter('range')} must be LO,HI with LO below HI, or auto, or type, got {option!r}"
        )
    return IntensityRange(low, high)


def format_range_settings(intensity_range: IntensityRange | str, band: int | None = None) -> list[str]:
    """Format the non-default range and band. The text is stored in PNG metadata and benchmark results."""
    settings = []
    if isinstance(intensity_range, IntensityRange):
        text = f"range {intensity_range.black:.9g},{intensity_range.white:.9g}"
        for index, (black, white) in _get_channel_ranges(intensity_range).items():
            text += f" (channel {index + 1}: {black:.9g},{white:.9g})"
        settings.append(text)
    elif intensity_range != "auto":
        settings.append(f"range {intensity_range}")
    if band is not None:
        settings.append(f"band {band}")
    return settings


def _get_channel_ranges(intensity_range: IntensityRange) -> Mapping:
    return intensity_range.channel_ranges if isinstance(intensity_range, InferredRange) else {}


def is_plain_8_bit(raw_image: RawImage) -> bool:
    """Return whether an image is uint8, has no missing data and is not a 0/1 mask."""
    bands = raw_image.bands
    if bands.dtype != np.uint8 or raw_image.nodata_mask is not None:
        return False
    return bands[len(bands) // 2, :, 0].max() > 1 or raw_image.colour.max() > 1  # one row usually suffices


def compute_intensity_statistics(raw_image: RawImage) -> IntensityStatistics:
    """Measure the dynamic range of each colour channel, ignoring missing data."""
    values, nodata_mask = raw_image.colour, raw_image.nodata_mask
    type_range, is_integer = raw_image.type_range, values.dtype.kind != "f"
    if nodata_mask is not None and nodata_mask.all():
        return IntensityStatistics({}, type_range, is_integer, is_8_bit=False)
    valid_values = values if nodata_mask is None else values[~nodata_mask]
    if _has_8_bit_values(valid_values):
        span = Span(0, 255 if is_plain_8_bit(raw_image) else float(valid_values.max()))
        return IntensityStatistics(
            {None: ChannelStatistics(span, span)}, type_range, is_integer, is_8_bit=True
        )
    if nodata_mask is not None:
        values = inpaint_nodata(values, nodata_mask)
    planes = [(raw_image.channel_index, values)] if values.ndim == 2 else enumerate(np.moveaxis(values, 2, 0))
    channels = {index: measure_channel(plane, nodata_mask) for index, plane in planes}
    return IntensityStatistics(channels, type_range, is_integer, is_8_bit=False)


def _has_8_bit_values(values: np.ndarray) -> bool:
    samples = values[len(values) // 2], values  # one row usually suffices to return False
    if values.dtype.kind == "f":
        return all(
            0 <= sample.min() <= sample.max() <= 1 and abs(np.rint(sample * 255) - sample * 255).max() < 1e-4
            for sample in samples
        )
    if values.dtype == np.uint16:
        return not any((sample % 257).any() for sample in samples)
    return values.dtype in (np.uint8, bool)


def _are_binary_masks(images: Sequence[IntensityStatistics]) -> bool:
    spans = [channel.full_span for image in images for channel in image.channels.values()]
    if not (spans and all(image.is_integer for image in images)):
        return False
    low, high = merge_spans(spans)
    return low >= 0 and high == 1 and max(image.type_range[1] for image in images) > 1


def select_common_range(statistics: Iterable[IntensityStatistics]) -> tuple[IntensityRange | str, str]:
    """Select one intensity range for a set of images.

    Returns:
        The range and a message that reports it, or ("type", "") if the images need no normalisation.
    """
    images = [image for image in statistics if image.channels]
    high_depth_images = [image for image in images if not image.is_8_bit]
    override_hint = f"set {format_parameter('range')} to override"
    if _are_binary_masks(high_depth_images or images):
        return IntensityRange(0, 1), f"contains only 0 and 1, so it is read as a mask; {override_hint}"
    if not high_depth_images:
        return "type", ""

    pages_by_channel: dict[int | None, list[ChannelStatistics]] = defaultdict(list)
    for image in high_depth_images:
        for index, channel in image.channels.items():
            pages_by_channel[index].append(channel)
    channel_spans = {index: merge_content_spans(pages) for index, pages in pages_by_channel.items()}
    common_span = merge_spans([*channel_spans.values()])
    type_range = max(image.type_range for image in high_depth_images)
    is_integer = all(image.is_integer for image in high_depth_images)
    keeps_type_range = not common_span.width or _fills_type_range(common_span, type_range, is_integer)

    selected = InferredRange(*(type_range if keeps_type_range else common_span))
    # A channel that contains only noise is not normalised, as its noise would become edges.
    selected.channel_ranges = {
        index: IntensityRange(*span)
        for index, span in channel_spans.items()
        if index is not None
        and 0 < span.width < MIN_VISIBLE_FRACTION * (selected.white - selected.black)
        and any(page.has_edges for page in pages_by_channel[index])
    }
    if keeps_type_range and not selected.channel_ranges:
        return "type", ""

    message = f"intensities are normalised to the range {_format_range(selected)}"
    for index, channel_range in selected.channel_ranges.items():
        message += f", and in channel {index + 1} to the range {_format_range(channel_range)}"
    clipped_count = sum(_is_content_clipped(image, common_span) for image in high_depth_images)
    if clipped_count and not keeps_type_range:
        message += f", which clips {clipped_count} of the {len(images)} images"
    return selected, f"{message}; {override_hint}"


def _is_content_clipped(image: IntensityStatistics, span: Span) -> bool:
    return any(
        channel.has_content and merge_spans([channel.content_span, span]) != span
        for channel in image.channels.values()
    )


def _fills_type_range(span: Span, type_range: tuple[float, float], is_integer: bool) -> bool:
    type_min, type_max = type_range
    if is_integer:
        uses_top_bit = span.high > type_max / 2 + 1
        return type_min == 0 and uses_top_bit and span.width >= _MIN_TYPE_RANGE_FRACTION * type_max
    is_in_unit_interval = span.low >= -_FLOAT_RANGE_TOLERANCE and span.high <= 1 + _FLOAT_RANGE_TOLERANCE
    return is_in_unit_interval and span.width >= _MIN_TYPE_RANGE_FRACTION


def _format_range(intensity_range: IntensityRange) -> str:
    return f"from {intensity_range.black:.6g} to {intensity_range.white:.6g}"


def normalise_image(raw_image: RawImage, intensity_range: IntensityRange | str) -> np.ndarray:
    """Apply an intensity range, inpaint missing data and composite any transparency.

    Args:
        raw_image: The stored values.
        intensity_range: The range, outside which values are clipped. A string selects the dtype's range.

    Returns:
        An opaque image, (H, W) or (H, W, 3): uint8, or float32 in [0, 1].
    """
    colour = raw_image.colour
    is_uint8 = colour.dtype == np.uint8
    if isinstance(intensity_range, str) or (isinstance(intensity_range, InferredRange) and is_uint8):
        intensity_range = IntensityRange(*raw_image.type_range)
    if is_uint8 and intensity_range == (0, 255):
        image = np.ascontiguousarray(colour)
    elif colour.dtype in (np.uint8, bool) and intensity_range == (0, 1):
        image = np.multiply(colour > 0, 255, dtype=np.uint8, order="C")
    else:
        image = _rescale_intensity(raw_image, intensity_range)
    if raw_image.nodata_mask is not None:
        image = inpaint_nodata(image, raw_image.nodata_mask)
    if raw_image.is_inverted:
        image = 255 - image if image.dtype == np.uint8 else 1 - image
    opacity = raw_image.opacity
    return image if opacity is None else composite_on_background(image, opacity, raw_image.is_premultiplied)


def _rescale_intensity(raw_image: RawImage, intensity_range: IntensityRange) -> np.ndarray:
    colour = raw_image.colour
    channel_ranges = _get_channel_ranges(intensity_range)
    indices = range(3) if colour.ndim == 3 else [raw_image.channel_index]
    black, white = np.transpose([channel_ranges.get(index, intensity_range) for index in indices])
    # Large integers lose precision in float32, so the offset is subtracted before the conversion.
    dtype = np.float32 if colour.dtype.itemsize <= 2 or colour.dtype == np.float32 else np.float64
    with np.errstate(over="ignore", invalid="ignore"):
        image = np.subtract(colour, black, dtype=dtype, order="C").astype(np.float32, copy=False)
        image /= np.float32(white.astype(float) - black)
    return image.clip(0, 1, out=image)
