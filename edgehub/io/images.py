"""Image loading from files, bytes, PIL images, arrays and tensors."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from edgehub._utils.concurrency import map_in_threads
from edgehub._utils.console import log_warning
from edgehub._utils.filesystem import PathLike, get_file_version
from edgehub._utils.validation import check_type, validate_arguments
from edgehub.errors import EdgehubError, InputError, UsageError, format_error, format_parameter
from edgehub.imaging.calibration import Calibration
from edgehub.imaging.conversion import is_tensor, to_array
from edgehub.imaging.intensity import (
    IntensityRange,
    IntensityStatistics,
    RangeOption,
    compute_intensity_statistics,
    is_plain_8_bit,
    normalise_image,
    parse_range,
    select_common_range,
)
from edgehub.imaging.raw_image import RawImage
from edgehub.io.decoders import convert_pillow_image, decode_image
from edgehub.io.errors import (
    MAX_PIXELS,
    CorruptImageError,
    UnsupportedFeatureError,
    check_image_size,
    prefix_errors_with_path,
)

if TYPE_CHECKING:
    from edgehub.io.tiff import TiffLayout

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"}
    | {".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)
ARRAY_SUFFIXES = IMAGE_SUFFIXES | {".npy", ".mat"}

ImageSource = PathLike | bytes | np.ndarray | Image.Image

_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MAX_CACHED_STACK_BYTES = 1 << 30  # a stack up to this size is decoded only once
# Third-party decoders report an unsupported feature only in the text of a generic exception.
_UNSUPPORTED_PATTERN = r"(?i)unsupported|not (supported|implemented|available)|cannot handle"


class LoadedImage(NamedTuple):
    """An image that is ready for a detector, with the metadata of its source."""

    image: np.ndarray
    """Upright and opaque, (H, W) or (H, W, 3): uint8, or float32 in [0, 1]."""
    calibration: Calibration | None = None
    diagnostics: tuple[str, ...] = ()
    """Messages for the user, such as the inferred intensity range."""
    nodata_mask: np.ndarray | None = None
    """bool (H, W): true where data are missing. `image` is inpainted there."""
    alpha: np.ndarray | None = None
    """The opacity, (H, W), as uint8 or as float32 in [0, 1]; None if the image is opaque."""
    gamma: float | None = None
    """2.2 for a camera image: `image ** gamma` is linear light."""
    raw_bands: np.ndarray | None = None
    """The stored values, (H, W, band count), before intensity normalisation."""
    value_table: np.ndarray | None = None
    """If the file has an intensity calibration, `value_table[raw_bands]` are the calibrated values."""
    labels: np.ndarray | None = None
    """Integer (H, W): the stored values of the label image that defines its objects, if there is one."""

    def copy_arrays(self) -> "LoadedImage":
        """Return a copy that shares no memory with the source array, which its owner may modify."""
        copies: dict[str, Any] = {
            name: value.copy() for name, value in self._asdict().items() if isinstance(value, np.ndarray)
        }
        return self._replace(**copies)


@validate_arguments
def read_image(
    picture: Any,
    *,
    page: int | None = None,
    range: RangeOption = None,
    band: int | None = None,
    max_pixels: int = MAX_PIXELS,
) -> np.ndarray:
    """Read an image as edgehub's detectors receive it. An inferred intensity range is logged.

    Args:
        picture: A path, the bytes of a file, a PIL image, an array of shape (H, W) or (H, W, 1 to 4) in
            RGB order, or a tensor.
        page: The zero-based page of a multi-page TIFF.
        range: The stored values that map to black and white: a pair, "type" for the full range of the
            dtype, or "auto" (the default), which normalises high-bit-depth data to the range that they use.
        band: The one-based band or channel to read. `page` then counts only that channel's pages.
        max_pixels: Larger files are rejected before they are decoded.

    Returns:
        An upright, opaque array, (H, W) or (H, W, 3): uint8, or float32 in [0, 1].

    Raises:
        InputError: The image is unreadable or too large, or it lacks the requested page or band.
        UsageError: An argument has an invalid type, or `range` is invalid.

    Examples:
        >>> edgehub.read_image(np.array([[200, 1100, 2000]], np.uint16), range=(200, 2000))
        array([[0. , 0.5, 1. ]], dtype=float32)
    """
    loaded_image = load_image(picture, page, range, band, max_pixels)
    log_diagnostics(picture, *loaded_image.diagnostics)
    return loaded_image.image


def load_image(
    source: ImageSource,
    page: int | None = None,
    range_option: RangeOption = None,
    band: int | None = None,
    max_pixels: int = MAX_PIXELS,
) -> LoadedImage:
    """Load an image like `read_image`, but return its metadata and diagnostics too, and log nothing."""
    check_type("page", page, int | None)
    check_type("band", band, int | None)
    check_type("max_pixels", max_pixels, float)
    intensity_range = parse_range(range_option)
    if not isinstance(source, str | os.PathLike | bytes):
        return _load_single_image(_convert_in_memory_image(source, band), intensity_range)
    with open_image(source, band, max_pixels) as reader:
        if page is None and reader.page_count > 1:
            raise InputError(
                f"has {reader.page_count} pages; "
                "choose one with frame=0, or with edgehub.read_image(file, page=0)"
            )
        if not 0 <= (page or 0) < reader.page_count:
            raise InputError(f"has no page {page}: there are {reader.page_count}, counted from 0")
        if reader.page_count == 1:
            return _load_single_image(reader.decode_page(0), intensity_range)
        intensity_range, diagnostics = reader.resolve_range(intensity_range)
        return build_loaded_image(reader.decode_page(page or 0), intensity_range, diagnostics)


def load_batch(batch: Any, range_option: RangeOption = None, band: int | None = None) -> list[LoadedImage]:
    """Load a (B, H, W, C) or (B, C, H, W) array or tensor, with one intensity range for all images."""
    array = to_array(batch)
    intensity_range = parse_range(range_option)
    if not len(array):
        raise InputError(f"the batch is empty: its shape is {array.shape}")
    if array.shape[1] <= 4 < array.shape[3]:
        array = array.transpose(0, 2, 3, 1)
    raw_images = [_convert_in_memory_image(image, band) for image in array]
    if intensity_range == "auto":
        intensity_range, message = select_common_range(map(compute_intensity_statistics, raw_images))
        if message:
            log_warning(f"the batch: {message}")
    return [build_loaded_image(raw_image, intensity_range) for raw_image in raw_images]


def decode_first_page(source: ImageSource, band: int | None = None) -> RawImage:
    """Return the stored values of an image, or of the first page of a stack."""
    if not isinstance(source, str | os.PathLike | bytes):
        return _convert_in_memory_image(source, band)
    with open_image(source, band) as reader:
        return reader.decode_page(0)


def build_loaded_image(
    raw_image: RawImage, intensity_range: IntensityRange | str, diagnostics: tuple[str, ...] = ()
) -> LoadedImage:
    """Normalise `raw_image` to an intensity range that has already been resolved."""
    preserves_black = isinstance(intensity_range, str) or intensity_range.black == 0
    return LoadedImage(
        image=normalise_image(raw_image, intensity_range),
        calibration=raw_image.calibration,
        diagnostics=(*diagnostics, raw_image.warning) if raw_image.warning else diagnostics,
        nodata_mask=raw_image.nodata_mask,
        alpha=raw_image.opacity,
        gamma=raw_image.gamma if preserves_black else None,
        raw_bands=raw_image.bands if raw_image.all_bands is None else raw_image.all_bands,
        value_table=raw_image.value_table,
    )


def log_diagnostics(source: object, *messages: str) -> None:
    """Log each message as a warning, prefixed with `source` if that is a path."""
    for message in messages:
        log_warning(f"{source if is_path(source) else 'the image'}: {message}")


def is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _load_single_image(raw_image: RawImage, intensity_range: IntensityRange | str) -> LoadedImage:
    if raw_image.nodata_mask is not None and raw_image.nodata_mask.all():
        raise InputError("contains no data: every pixel is NaN, masked or the no-data value")
    if intensity_range != "auto" or is_plain_8_bit(raw_image):
        return build_loaded_image(raw_image, intensity_range)
    intensity_range, message = select_common_range([compute_intensity_statistics(raw_image)])
    return build_loaded_image(raw_image, intensity_range, (message,) if message else ())


def _convert_in_memory_image(source: Any, band: int | None) -> RawImage:
    if isinstance(source, Image.Image):
        return convert_pillow_image(source).select_band(band)
    try:
        array = source if isinstance(source, np.ndarray) else to_array(source)
    except (TypeError, ValueError) as error:
        raise UsageError(f"picture is not an array of numbers ({format_error(error)})") from error
    if array.dtype == object and not array.ndim:
        raise UsageError(
            f"picture must be a path, bytes, a PIL image, an array or a tensor, got {type(source).__name__}"
        )
    if is_tensor(source) and array.ndim == 3 and array.shape[0] <= 4 < array.shape[2]:
        array = array.transpose(1, 2, 0)  # tensors are usually channels-first
    if array.ndim == 3 and array.shape[2] > 4 and band is None:
        if array.shape[0] <= 4:
            hint = "channels first? Pass array.transpose(1, 2, 0)"
        else:
            hint = f"set {format_parameter('band')} to select a channel"
        raise InputError(f"expected shape (H, W, 1 to 4), got {array.shape}: {hint}")
    return RawImage.from_array(array.astype(array.dtype.newbyteorder("="), copy=False)).select_band(band)


@dataclass
class _TiffCacheEntry:
    """The results of scanning a whole TIFF, cached so that reading it page by page scans it only once."""

    layout: "TiffLayout | None" = None
    ranges_by_band: dict[int | None, tuple[IntensityRange | str, str]] = field(default_factory=dict)


@lru_cache(16)
def _get_tiff_cache_entry(file_version: object) -> _TiffCacheEntry:
    return _TiffCacheEntry()


class ImageReader:
    """An open image file. Only a TIFF has several pages: other formats' frames are previews or animation.

    Attributes:
        page_count: The number of pages, counting only those of `band` if the channels are separate pages.
        axes: For a TIFF, the arrangement of those pages in time, depth and channel.
        channel_pages: For a TIFF whose channels are separate pages, the indices of the pages of `band`.
    """

    def __init__(self, stream: BinaryIO, path: Path | None, band: int | None, max_pixels: int) -> None:
        self.stream, self.band, self.max_pixels = stream, band, max_pixels
        self.page_count = 1
        self._tiff = None
        self._decoded_pages: dict[int, RawImage] = {}
        if stream.read(4) not in _TIFF_SIGNATURES:
            return
        from edgehub.io.tiff import TiffReader

        self._cache_entry = _get_tiff_cache_entry(get_file_version(path)) if path else _TiffCacheEntry()
        with _classify_decoder_errors():
            self._tiff = TiffReader(stream, self._cache_entry.layout)
        self._cache_entry.layout = self._tiff.layout
        self.page_count = self._tiff.page_count
        self.axes = self._tiff.layout.axes
        self.channel_pages = self.axes.get_band_pages(band)
        if self.channel_pages:
            self.page_count = len(self.channel_pages)
            self.axes = self.axes.to_single_channel(self.page_count)

    def decode_page(self, page: int) -> RawImage:
        """Decode the zero-based `page`. This method is thread-safe for a TIFF."""
        if raw_image := self._decoded_pages.pop(page, None):
            return raw_image
        with _classify_decoder_errors():
            if not self._tiff:
                return decode_image(self.stream, self.max_pixels).select_band(self.band)
            if self.channel_pages:
                raw_image = self._tiff.decode_page(self.channel_pages[page], self.max_pixels)
                return replace(raw_image, channel_index=None)
            return self._tiff.decode_page(page, self.max_pixels).select_band(self.band)

    def resolve_range(
        self, intensity_range: IntensityRange | str
    ) -> tuple[IntensityRange | str, tuple[str, ...]]:
        """Resolve "auto" to one range for all pages of a TIFF, and return it with its diagnostics."""
        if intensity_range != "auto":
            return intensity_range, ()
        ranges_by_band = self._cache_entry.ranges_by_band
        if self.band not in ranges_by_band:
            ranges_by_band[self.band] = self._infer_range()
        intensity_range, message = ranges_by_band[self.band]
        return intensity_range, (message,) if message else ()

    def _infer_range(self) -> tuple[IntensityRange | str, str]:
        first_page = self.decode_page(0)
        if is_plain_8_bit(first_page) and is_plain_8_bit(self.decode_page(self.page_count - 1)):
            return "type", ""
        should_cache = self.page_count * first_page.bands.nbytes <= _MAX_CACHED_STACK_BYTES

        def measure_page(page: int) -> IntensityStatistics:
            raw_image = self.decode_page(page)
            if should_cache:
                self._decoded_pages[page] = raw_image
            return compute_intensity_statistics(raw_image)

        return select_common_range(map_in_threads(measure_page, range(self.page_count)))


@contextmanager
def open_image(
    source: PathLike | bytes, band: int | None = None, max_pixels: int = MAX_PIXELS
) -> Iterator[ImageReader]:
    """Open an image file. If `source` is a path, read errors in the block become FileReadError."""
    if isinstance(source, bytes):
        yield ImageReader(io.BytesIO(source), None, band, max_pixels)
        return
    with prefix_errors_with_path(source), open(source, "rb") as stream:
        yield ImageReader(stream, Path(source), band, max_pixels)


@contextmanager
def _classify_decoder_errors() -> Iterator[None]:
    """Convert the exceptions of third-party decoders to UnsupportedFeatureError or CorruptImageError."""
    try:
        yield
    except (EdgehubError, MemoryError):
        raise
    except Exception as error:
        is_unsupported = isinstance(error, NotImplementedError | ImportError | Image.DecompressionBombError)
        if is_unsupported or re.search(_UNSUPPORTED_PATTERN, str(error)):
            raise UnsupportedFeatureError(str(error)) from error
        raise CorruptImageError(format_error(error)) from error


def read_array(path: Path) -> np.ndarray:
    """Read the unnormalised values of an image, a .npy file or a single-matrix .mat file."""
    if path.suffix.lower() == ".mat":
        return get_single_matrix(read_mat(path))
    if path.suffix.lower() != ".npy":
        return _read_image_values(path)
    try:
        array = np.load(path, mmap_mode="r", allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"not a .npy file of numbers ({format_error(error)})") from error
    check_image_size((array.size, 1), MAX_PIXELS)
    return np.array(array)


def _read_image_values(path: Path) -> np.ndarray:
    with open_image(path) as reader:
        if reader.page_count > 1:
            raise InputError(f"has {reader.page_count} pages; expected one")
        raw_image = reader.decode_page(0)
    values = raw_image.colour
    if raw_image.is_inverted:
        values = ~values if values.dtype == bool else raw_image.type_range[1] - values
    return values if raw_image.alpha is None else np.dstack([values, raw_image.alpha])


def read_mat(path: Path) -> dict[str, Any]:
    """Read the variables of a MATLAB file of version 7 or earlier."""
    from scipy.io import loadmat

    try:
        variables = loadmat(path, simplify_cells=True)
    except NotImplementedError as error:
        raise InputError("is a MATLAB v7.3 file; save it with -v7") from error
    except Exception as error:  # the parser raises many exception types for a corrupt file
        raise InputError(f"not a readable .mat file ({format_error(error)})") from error
    return {name: value for name, value in variables.items() if not name.startswith("__")}


def get_single_matrix(variables: dict[str, Any]) -> np.ndarray:
    """Return the only matrix among MATLAB `variables`, as a dense array."""
    matrices = [value for value in variables.values() if getattr(value, "ndim", 0) >= 2]
    if len(matrices) != 1:
        raise InputError(f"expected one matrix, found {len(matrices)} among: {', '.join(variables)}")
    return matrices[0].toarray() if hasattr(matrices[0], "toarray") else matrices[0]


def extract_single_channel(array: np.ndarray) -> np.ndarray | None:
    """Return greyscale data as (H, W), however many channels store them, or None if they have colour."""
    if array.ndim > 2 and array.size == array.shape[-2] * array.shape[-1]:
        return array.reshape(array.shape[-2:])
    if array.ndim == 2:
        return array
    if array.ndim != 3 or array.shape[2] > 4:
        raise InputError(f"expected shape (H, W), got {array.shape}")
    has_alpha = array.shape[2] in (2, 4)
    colour = array[..., :-1] if has_alpha else array
    if has_alpha and (alpha := array[..., -1]).min() < alpha.max():
        visible_colours = colour[alpha > 0]
        if (visible_colours == visible_colours[0]).all():
            return alpha  # lines of a single colour on a transparent layer
        colour = colour * (alpha > 0)[..., None]  # ignore the colour of transparent pixels
    return colour[..., 0] if (colour == colour[..., :1]).all() else None
