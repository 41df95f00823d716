"""Reading and writing of TIFF files, including OME-TIFF and ImageJ hyperstacks, with tifffile."""

import html
import logging
import math
import re
import struct
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, FILETYPE, PHOTOMETRIC, RESUNIT, TIFF, TiffFile, TiffPage

from edgehub.errors import format_parameter
from edgehub.imaging.calibration import Calibration, convert_length
from edgehub.imaging.raw_image import RawImage, check_band
from edgehub.io.errors import CorruptImageError, UnsupportedFeatureError, check_image_size
from edgehub.io.geotiff import build_geotiff_tags, parse_geotiff_tags
from edgehub.io.imagej_calibration import apply_imagej_calibration

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # edgehub reports decoding errors itself

_AXIS_ORDER = "TZC"  # the only order that ImageJ reads
_JPEG_COMPRESSIONS = (COMPRESSION.JPEG, COMPRESSION.OJPEG)
_GREY_PHOTOMETRICS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MASK)
_RESOLUTION_UNITS = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm"}
_BIGTIFF_THRESHOLD_BYTES = 3 << 30


class AxisSpacing(NamedTuple):
    """The distance between consecutive slices or time points."""

    size: float
    unit: str


class StackAxes(NamedTuple):
    """The arrangement of a stack's pages in time, depth and channel."""

    pages: np.ndarray
    """The page indices, with shape (T, Z, C)."""
    page_channels: tuple[int, ...] = ()
    """The zero-based channel of each page; empty if there is only one channel."""
    slice_spacing: AxisSpacing | None = None
    frame_interval: AxisSpacing | None = None
    fps: float | None = None

    def get_band_pages(self, band: int | None) -> list[int] | None:
        """Return the page indices of the one-based `band`, or None if channels are not separate pages."""
        if band is None or not self.page_channels:
            return None
        check_band(band, max(self.page_channels) + 1)
        if self.pages.shape[2] > 1:
            return self.pages[..., band - 1].ravel().tolist()
        return [page for page, channel in enumerate(self.page_channels) if channel == band - 1]

    def to_single_channel(self, page_count: int) -> "StackAxes":
        """Return the axes of the `page_count` pages of one channel, renumbered from 0."""
        shape = self.pages.shape[:2] if self.pages.shape[2] > 1 else (1, page_count)
        return self._replace(pages=np.arange(page_count).reshape(*shape, 1), page_channels=())


class TiffLayout(NamedTuple):
    """The result of scanning all the image file directories of a TIFF."""

    page_offsets: list[int]
    mask_offsets: dict[int, int]
    """The file offset of each mask, by the offset of the page that it belongs to."""
    axes: StackAxes


class CompressedPage(NamedTuple):
    """A page that a worker has already compressed, so that the writer only copies bytes."""

    data: bytes
    shape: tuple[int, ...]
    dtype: np.dtype
    calibration: Calibration | None


class TiffReader:
    """A thread-safe reader of a TIFF's pages. Thumbnails and masks do not count as pages.

    Args:
        stream: The open file.
        layout: The `layout` of an earlier reader of the same file, which avoids another scan.
    """

    def __init__(self, stream: BinaryIO, layout: TiffLayout | None = None) -> None:
        stream.seek(0)
        self.file = TiffFile(stream, name="image.tif", _multifile=False)
        self.file.filehandle.set_lock(True)
        if not self.file.pages:
            raise CorruptImageError
        self.layout = layout or self._scan_layout()
        self.page_count = self.layout.axes.pages.size
        self.imagej_metadata = self.file.imagej_metadata or {}
        self.calibration = self._read_calibration()

    def decode_page(self, index: int, max_pixels: int) -> RawImage:
        """Decode the page at the zero-based `index`."""
        page_offsets, _, axes = self.layout
        handle = self.file.filehandle
        plane_index = index if len(page_offsets) == 1 else 0  # see `_count_contiguous_planes`
        with handle.lock:
            page = self._read_page_header(page_offsets[index - plane_index])
            is_from_camera = _is_from_camera(page)
            orientation = int(page.tags.valueof("Orientation", 1))
            colormap, nodata = page.colormap, page.tags.valueof("GDAL_NODATA")
            check_image_size((page.imagewidth, page.imagelength), max_pixels)
            _check_decodable(page)
            if plane_index:
                handle.seek(page.dataoffsets[0] + plane_index * page.nbytes)
                values = handle.read_array(self.file.byteorder + page.dtype.char, page.size)
        if not plane_index:
            values = page.asarray(maxworkers=None if self.page_count == 1 else 1)
        planar_band_count, _, height, width, _ = page.shaped
        bands = values.reshape(planar_band_count, height, width, -1)
        bands = bands[0] if planar_band_count == 1 else np.moveaxis(bands[..., 0], 0, -1)
        raw_image = replace(
            _interpret_bands(page, bands, colormap, nodata, self._read_mask(page)),
            channel_index=axes.page_channels[index] if axes.page_channels else None,
            calibration=self.calibration,
            is_from_camera=is_from_camera,
        )
        raw_image = apply_imagej_calibration(raw_image, self.imagej_metadata)
        if self.calibration and self.calibration.geo:  # georeferencing refers to the stored orientation
            return raw_image
        return raw_image.apply_orientation(orientation)

    def _scan_layout(self) -> TiffLayout:
        auxiliary_flags = FILETYPE.REDUCEDIMAGE | FILETYPE.MASK
        directories = [(page.offset, page.aspage().subfiletype & auxiliary_flags) for page in self.file.pages]
        # tifffile stops without an error at an offset beyond the end of the file.
        handle, tiff_format = self.file.filehandle, self.file.tiff
        handle.seek(self.file.pages.next_page_offset)
        (next_offset,) = struct.unpack(tiff_format.offsetformat, handle.read(tiff_format.offsetsize))
        if next_offset >= handle.size:
            raise CorruptImageError(f"it ends after page {len(directories)}")
        page_offsets, mask_offsets = [], {}
        for offset, flags in directories:
            if not flags:
                page_offsets.append(offset)
            elif flags == FILETYPE.MASK and page_offsets:
                mask_offsets[page_offsets[-1]] = offset
        page_offsets = page_offsets or [directories[0][0]]
        page_count = self._count_contiguous_planes() if len(page_offsets) == 1 else len(page_offsets)
        return TiffLayout(page_offsets, mask_offsets, _read_axes(self.file, page_offsets, page_count))

    def _count_contiguous_planes(self) -> int:
        """Count the planes of a stack that has one directory for all of them, as large ImageJ stacks do."""
        page = self.file.pages.first
        if not (page.is_contiguous and (page.is_imagej or page.is_shaped or page.is_stk)):
            return 1
        plane_count = int((self.file.imagej_metadata or {}).get("images", 0)) if page.is_imagej else 0
        series = self.file.series[0]
        plane_count = plane_count or (series.size // page.size if series.is_truncated else 1)
        if page.dataoffsets[0] + plane_count * page.nbytes > self.file.filehandle.size:
            raise CorruptImageError
        return plane_count

    def _read_page_header(self, offset: int) -> TiffPage:
        with self.file.filehandle.lock:
            self.file.filehandle.seek(offset)
            return TiffPage(self.file, 0)

    def _read_mask(self, page: TiffPage) -> np.ndarray | None:
        offset = self.layout.mask_offsets.get(page.offset)
        mask_page = self._read_page_header(offset) if offset else None
        if mask_page is None or mask_page.shape != (page.imagelength, page.imagewidth):
            return None
        return mask_page.asarray() == 0

    def _read_calibration(self) -> Calibration | None:
        page = self.file.pages.first
        if geo := parse_geotiff_tags(page.tags.valueof):
            return Calibration.from_georeference(geo)
        attributes = _read_ome_attributes(self.file) if page.is_ome else {}
        if x := attributes.get("PhysicalSizeX"):
            unit, y = attributes.get("PhysicalSizeXUnit", "um"), attributes.get("PhysicalSizeY")
            y_unit = attributes.get("PhysicalSizeYUnit", "um") if y else unit
            return Calibration.from_pixel_size(float(x), float(y or x), unit, y_unit)
        if "XResolution" not in page.tags or not all(page.tags.valueof("XResolution")):
            return None
        x_resolution, y_resolution = page.resolution
        metadata = self.imagej_metadata
        unit = str(metadata.get("unit", _RESOLUTION_UNITS.get(page.resolutionunit, "")))
        if unit == "um" and page.resolutionunit == RESUNIT.CENTIMETER:
            unit = "cm"  # ImageJ only displays such a resolution in micrometres
        if "yunit" in metadata and y_resolution:
            return Calibration.from_pixel_size(
                1 / x_resolution, 1 / y_resolution, unit, str(metadata["yunit"])
            )
        exif = page.tags.valueof("ExifTag")
        has_exposure_time = isinstance(exif, dict) and "ExposureTime" in exif
        return Calibration.from_resolution(
            x_resolution, y_resolution or x_resolution, unit, has_exposure_time
        )


def _read_axes(file: TiffFile, page_offsets: list[int], page_count: int) -> StackAxes:
    """Read a stack's axes. Pages without axes, or with axes other than T, Z and C, become Z slices."""
    axes = StackAxes(np.arange(page_count).reshape(1, -1, 1))
    if page_count == 1 or not (file.is_ome or file.is_imagej or file.is_shaped):
        return axes
    with suppress(Exception):  # an invalid description does not affect the pixels
        axes = axes._replace(**(_read_ome_spacing(file) if file.is_ome else _read_imagej_spacing(file)))
    with suppress(Exception):
        grids = _read_page_grids(file, page_offsets)
        channels = {int(page): channel for grid in grids for (_, _, channel), page in np.ndenumerate(grid)}
        if sorted(channels) == list(range(page_count)):
            page_channels = tuple(channels[page] for page in range(page_count))
            axes = axes._replace(page_channels=page_channels if any(page_channels) else ())
            if len(grids) == 1:
                axes = axes._replace(pages=grids[0])
    return axes


def _read_page_grids(file: TiffFile, page_offsets: list[int]) -> list[np.ndarray]:
    """Return the page indices of each series in the file, with shape (T, Z, C)."""
    indices_by_offset = {offset: index for index, offset in enumerate(page_offsets)}
    grids, start = [], 0
    for series in file.series:
        axis_names = series.axes[: -len(series.keyframe.axes)]
        shape = series.shape[: len(axis_names)]
        if file.is_ome:  # OME-TIFF can store any plane on any page
            pages = np.array([indices_by_offset[page.offset] for page in series.pages])
        else:
            pages = np.arange(start, start + math.prod(shape))
        start += math.prod(shape)
        missing_axes = [name for name in _AXIS_ORDER if name not in axis_names]
        order = [[*axis_names, *missing_axes].index(name) for name in _AXIS_ORDER]
        grids.append(pages.reshape(*shape, *[1] * len(missing_axes)).transpose(order))
    return grids


def _read_ome_attributes(file: TiffFile) -> dict[str, str]:
    """Return the attributes of the first Pixels element of the OME-XML description."""
    element = re.search(r"<(?:\w+:)?Pixels\s[^>]*", file.pages.first.description)
    matches = re.findall(r"""(\w+)\s*=\s*(["'])(.*?)\2""", element[0] if element else "")
    return {name: html.unescape(value) for name, _, value in matches}


def _read_ome_spacing(file: TiffFile) -> dict[str, Any]:
    attributes = _read_ome_attributes(file)
    return {
        field: AxisSpacing(float(attributes[key]), attributes.get(f"{key}Unit", default_unit))
        for field, key, default_unit in (
            ("slice_spacing", "PhysicalSizeZ", "um"),
            ("frame_interval", "TimeIncrement", "s"),
        )
        if key in attributes
    }


def _read_imagej_spacing(file: TiffFile) -> dict[str, Any]:
    metadata = file.imagej_metadata or {}
    fields: dict[str, Any] = {"fps": metadata.get("fps")}
    # ImageJ omits a spacing of 1.
    if "spacing" in metadata or "zunit" in metadata or ("unit" in metadata and "slices" in metadata):
        unit = metadata.get("zunit", metadata.get("unit", "pixel"))
        fields["slice_spacing"] = AxisSpacing(float(metadata.get("spacing", 1)), unit)
    if "finterval" in metadata:
        fields["frame_interval"] = AxisSpacing(float(metadata["finterval"]), metadata.get("tunit", "sec"))
    return fields


def _is_from_camera(page: TiffPage) -> bool:
    is_scientific = page.parent.is_ome or page.parent.is_imagej or page.parent.is_geotiff
    return not is_scientific and any(page.tags.valueof(name) for name in ("Make", "Model"))


def _check_decodable(page: TiffPage) -> None:
    data_end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0)
    if not 0 < data_end <= page.parent.filehandle.size:  # tifffile would fill the missing data with zeros
        raise CorruptImageError
    if page.compression not in TIFF.DECOMPRESSORS:
        raise UnsupportedFeatureError(f"compression {getattr(page.compression, 'name', page.compression)}")
    if page.dtype is None or page.dtype.kind == "c" or page.imagedepth > 1:
        raise UnsupportedFeatureError("complex samples, an unknown sample format or volumetric tiles")


def _interpret_bands(
    page: TiffPage,
    bands: np.ndarray,
    colormap: np.ndarray | None,
    nodata: str | None,
    file_mask: np.ndarray | None,
) -> RawImage:
    """Convert `bands` to grey or RGB by the page's photometric interpretation, and find the alpha band."""
    photometric, bits = page.photometric, page.bitspersample
    is_packed = bands.dtype.kind == "u" and isinstance(bits, int) and bits not in (8, 16, 32, 64)
    max_value = (1 << bits) - 1 if is_packed else None
    is_grey = photometric in _GREY_PHOTOMETRICS
    if is_grey or photometric == PHOTOMETRIC.PALETTE:
        stored_band_count = 1
    else:
        stored_band_count = 4 if photometric == PHOTOMETRIC.SEPARATED else 3
    if bands.shape[2] < stored_band_count:
        raise CorruptImageError(f"expected {stored_band_count} bands, got {bands.shape[2]}")

    is_decoded_to_rgb = photometric == PHOTOMETRIC.YCBCR and page.compression in _JPEG_COMPRESSIONS
    if photometric == PHOTOMETRIC.PALETTE and colormap is not None:
        if nodata is not None:  # the value is a palette index, not a colour
            is_nodata = bands[..., 0] == float(nodata)
            file_mask = is_nodata if file_mask is None else is_nodata | file_mask
        palette = (colormap >> 8 if colormap.max() > 255 else colormap).astype(np.uint8).T
        bands = np.dstack([palette[bands[..., 0].astype(np.intp)], bands[..., 1:].astype(np.uint8)])
        nodata = max_value = None
    elif not (is_grey or photometric == PHOTOMETRIC.RGB or is_decoded_to_rgb):
        rgb = _convert_to_rgb(bands[..., :stored_band_count], photometric)
        bands = np.dstack([rgb, bands[..., stored_band_count:]])

    band_count, colour_band_count = bands.shape[2], 1 if is_grey else 3
    extra_samples = [*page.extrasamples][: band_count - colour_band_count]
    alpha_index = next(
        (i for i, sample in enumerate(extra_samples) if sample != EXTRASAMPLE.UNSPECIFIED), None
    )
    warning = ""
    if band_count > colour_band_count + (alpha_index is not None):
        used_bands = "the first is" if is_grey else "red, green and blue are"
        warning = (
            f"has {band_count} bands, of which {used_bands} read; "
            f"set {format_parameter('band')} to select one"
        )
    return RawImage(
        bands,
        colour_band_count,
        alpha_band=None if alpha_index is None else colour_band_count + alpha_index,
        is_premultiplied=alpha_index is not None and extra_samples[alpha_index] == EXTRASAMPLE.ASSOCALPHA,
        max_value=max_value,
        is_inverted=photometric == PHOTOMETRIC.MINISWHITE,
        nodata_value=None if nodata is None else float(nodata),
        file_mask=file_mask,
        warning=warning,
    )


def _convert_to_rgb(bands: np.ndarray, photometric: PHOTOMETRIC) -> np.ndarray:
    """Convert CMYK, YCbCr or CIELAB bands to RGB of the same dtype."""
    max_value = 1 if bands.dtype.kind == "f" else np.iinfo(bands.dtype).max
    values = np.divide(bands, max_value, dtype=np.float32)
    if photometric == PHOTOMETRIC.SEPARATED:
        rgb = (1 - values[..., :3]) * (1 - values[..., 3:])
    elif photometric == PHOTOMETRIC.YCBCR:
        rgb = cv2.cvtColor(values[..., [0, 2, 1]], cv2.COLOR_YCrCb2RGB)
    elif photometric == PHOTOMETRIC.CIELAB and bands.dtype.kind == "u":
        # a* and b* are two's complement.
        chroma = np.where(values[..., 1:] > 0.5, values[..., 1:] - 1 - 1 / max_value, values[..., 1:])
        rgb = cv2.cvtColor(np.float32(np.dstack([100 * values[..., 0], 255 * chroma])), cv2.COLOR_Lab2RGB)
    else:
        raise UnsupportedFeatureError(f"colour model {getattr(photometric, 'name', photometric)}")
    rgb = rgb.clip(0, 1) * max_value
    return (rgb if max_value == 1 else np.rint(rgb)).astype(bands.dtype)


def compress_page(pixels: np.ndarray, calibration: Calibration | None) -> CompressedPage:
    """Compress an image as one Deflate strip, for `write_tiff`."""
    import imagecodecs

    data = imagecodecs.deflate_encode(np.ascontiguousarray(pixels), level=1)
    return CompressedPage(data, pixels.shape, pixels.dtype, calibration)


def write_tiff(file: Path | BinaryIO, pages: Iterable[CompressedPage], axes: StackAxes | None = None) -> None:
    """Write one page, or with `axes` an ImageJ stack whose `pages` are in the order of `axes.pages`."""
    page_count = axes.pages.size if axes else 1
    remaining_pages = iter(pages)
    first_page = next(remaining_pages)
    byte_count = page_count * math.prod(first_page.shape) * first_page.dtype.itemsize
    with tifffile.TiffWriter(file, bigtiff=byte_count > _BIGTIFF_THRESHOLD_BYTES) as writer:
        _write_page(writer, first_page, _format_imagej_description(axes, first_page.calibration))
        for page in remaining_pages:
            _write_page(writer, page, None)


def _write_page(writer: tifffile.TiffWriter, page: CompressedPage, description: str | None) -> None:
    geo = page.calibration and page.calibration.geo
    pixel_size = None if geo else page.calibration
    is_in_millimetres = bool(pixel_size and pixel_size.unit == "mm")
    unit_scale = 10 if is_in_millimetres else 1
    writer.write(
        iter([page.data]),
        shape=page.shape,
        dtype=page.dtype,
        photometric="rgb" if len(page.shape) == 3 else "minisblack",
        compression="zlib",
        rowsperstrip=page.shape[0],
        resolution=pixel_size and (unit_scale / pixel_size.x, unit_scale / pixel_size.y),
        resolutionunit="CENTIMETER" if is_in_millimetres else "NONE",
        description=description,
        software="edgehub",
        metadata=None,
        extratags=build_geotiff_tags(geo) if geo else None,
    )


def _format_imagej_description(axes: StackAxes | None, calibration: Calibration | None) -> str | None:
    """Return the description that stores a stack's axes, and units that the resolution tags lack.

    Millimetres are written as centimetres, which the standard tags support.
    """
    unit = calibration.unit if calibration and not calibration.geo else None
    unit = "cm" if unit == "mm" else unit
    if not axes and unit in (None, "cm"):
        return None
    fields = {"ImageJ": "1.11a", "images": 1, "unit": "micron" if unit == "um" else unit}
    if axes:
        fields |= _build_stack_fields(axes, unit or "pixel")
    lines = (f"{key}={value}" for key, value in fields.items() if value is not None)
    return "".join(re.sub(r"[^ -~]", lambda match: f"\\u{ord(match[0]):04X}", line) + "\n" for line in lines)


def _build_stack_fields(axes: StackAxes, unit: str) -> dict[str, Any]:
    sizes = zip(("frames", "slices", "channels"), axes.pages.shape, strict=True)
    fields: dict[str, Any] = {name: size for name, size in sizes if size > 1}
    fields |= {"images": axes.pages.size, "hyperstack": "true" if len(fields) > 1 else None, "fps": axes.fps}
    if spacing := axes.slice_spacing:
        converted_size = convert_length(spacing.size, spacing.unit, unit)
        fields |= (
            {"spacing": converted_size}
            if converted_size
            else {"spacing": spacing.size, "zunit": spacing.unit}
        )
    if interval := axes.frame_interval:
        fields |= {"finterval": interval.size, "tunit": "sec" if interval.unit == "s" else interval.unit}
    return fields
