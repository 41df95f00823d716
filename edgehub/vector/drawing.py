"""The arguments of format writers, `Drawing` and `Raster`; page layout; and saving through a writer."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from edgehub._utils.filesystem import PathLike, to_bytes
from edgehub.errors import EdgehubError, UnusedOptionError
from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.transform import TO_CORNER_ORIGIN, Transform
from edgehub.imaging.calibration import Calibration
from edgehub.io.encoders import PngMetadata
from edgehub.io.outputs import Outputs
from edgehub.io.tables import Table
from edgehub.options.common import FileOptions
from edgehub.options.lengths import DEFAULT_PEN_WIDTH_MM, MM_PER_CSS_PIXEL, parse_length_mm, parse_page_size
from edgehub.plugins.registry import get_registry
from edgehub.plugins.specs import FormatSpec

# Outside this range, as for a micrograph or a landscape, the true size is useless on paper.
_MIN_PRINTABLE_PIXEL_MM = 0.005
_MAX_PRINTABLE_PIXEL_MM = 100


@dataclass(frozen=True)
class Drawing:
    """The argument of a vector format's writer.

    Attributes:
        original: The `Lines`, in image pixels.
        transform: From image pixels to the coordinate system that `FormatSpec.place` selects.
        size: The page's width and height in millimetres; None in world or map coordinates.
        pen: The line width in millimetres, if the user specified a pen or a page.
        is_to_scale: Whether a page or a calibration set the size. Otherwise a pixel is 1/96 inch, as in SVG.
        polygons: The filled regions under the lines, in image pixels. Writers usually read `fills`.
        table: For a format that accepts "table": a list for each measurement, with a value for each shape.
        photo: For a format that accepts "cutout": uint8 RGBA at the image's size, to draw over the polygons.
            The lines are then cut lines.
    """

    original: Any
    transform: Transform
    size: tuple[float, float] | None = None
    pen: float | None = None
    is_to_scale: bool = True
    polygons: PolygonArray | None = None
    table: Table | None = None
    photo: np.ndarray | None = None

    @cached_property
    def lines(self) -> Any:
        """The `Lines` in output coordinates, with widths and tolerances in the same unit."""
        return self.original.with_paths(self.original.paths.apply_transform(self.transform))

    @property
    def fills(self) -> list[tuple[Any, tuple[int, ...]]]:
        """Each polygon's rings, as `Lines` in output coordinates, and its RGBA. Use the nonzero fill rule."""
        if self.polygons is None:
            return []
        rings = self.original.with_paths(self.polygons.rings.apply_transform(self.transform))
        bounds_and_colours = zip(pairwise(self.polygons.offsets), self.polygons.colours.tolist(), strict=True)
        return [(rings[start:stop], tuple(colour)) for (start, stop), colour in bounds_and_colours]

    @property
    def decimals(self) -> int:
        """The number of decimal places that resolves a hundredth of a pixel in output coordinates."""
        return max(0, math.ceil(2 - math.log10(self.transform.scale) - 1e-6))


@dataclass(frozen=True)
class Raster:
    """The argument of a raster format's writer.

    Attributes:
        pixels: An edge map, (H, W), or an image, (H, W, 3 or 4), as uint8 or as float32 in [0, 1];
            or int32 labels, (H, W).
        calibration: The size of these pixels, if it is known.
        metadata: The detector and the settings that produced an edge map.
        format: The file extension, without its dot.
        depth: The requested number of bits per sample.
    """

    pixels: np.ndarray
    calibration: Calibration | None = None
    metadata: PngMetadata | None = None
    format: str = ""
    depth: int = 8


def create_drawing(
    lines: Any,
    place: str,
    file_options: FileOptions,
    bounds: np.ndarray | None = None,
    pixel_size_mm: np.ndarray | None = None,
) -> Drawing:
    """Lay out `lines` in a format's coordinate system.

    Args:
        lines: `Lines`, in image pixels.
        place: The coordinate system, as in `FormatSpec.place`.
        file_options: The page, margin and pen.
        bounds: (2, 2): the top left and bottom right points of the region to lay out. By default, the image.
        pixel_size_mm: A pixel's width and height. By default, the page or the calibration determines them.
    """
    is_georeferenced = lines.calibration is not None and lines.calibration.geo is not None
    has_layout = bool(file_options.get_overrides()) or pixel_size_mm is not None
    if place == "world" or (place == "cad" and is_georeferenced and not has_layout):
        return Drawing(lines, lines.transform)

    true_scale = (
        _get_pixel_size_mm(lines.calibration, place) if pixel_size_mm is None else tuple(pixel_size_mm)
    )
    scale, margin = np.array(true_scale or (MM_PER_CSS_PIXEL, MM_PER_CSS_PIXEL)), file_options.margin_mm
    low, high = np.array([(0, 0), lines.shape[::-1]]) if bounds is None else TO_CORNER_ORIGIN(bounds)
    content_size = scale * (high - low)
    page_size, pen = content_size + 2 * margin, None
    if file_options.page:
        is_landscape = content_size[0] > content_size[1]
        page_size = np.array(parse_page_size(file_options.page, landscape=is_landscape), float)
        pen = DEFAULT_PEN_WIDTH_MM
        if pixel_size_mm is None:
            scale *= ((page_size - 2 * margin) / content_size).min()
    if file_options.pen:
        pen = parse_length_mm("pen", file_options.pen)

    x_scale, y_scale = scale.tolist()
    left, top = ((page_size - scale * (high + low)) / 2).tolist()
    page_width, page_height = map(float, page_size)
    if place != "paper":  # The y axis points upward.
        y_scale, top = -y_scale, page_height - top
    transform = TO_CORNER_ORIGIN.chain_transform(Transform.from_scale(x_scale, y_scale, (left, top), "mm"))
    return Drawing(lines, transform, (page_width, page_height), pen, bool(true_scale or file_options.page))


def _get_pixel_size_mm(calibration: Calibration | None, place: str) -> tuple[float, float] | None:
    """Return the calibrated pixel size, or None if there is none that suits `place`."""
    if calibration is None or calibration.geo or not (size := calibration.to_millimetres()):
        return None
    is_printable = _MIN_PRINTABLE_PIXEL_MM <= max(size) < _MAX_PRINTABLE_PIXEL_MM
    return size if place != "paper" or is_printable else None


def get_format(name: str) -> FormatSpec:
    """Return the registered format for a file extension, with or without its dot."""
    return get_registry().formats[name.lower().lstrip(".")]


def check_format_options(spec: FormatSpec, option_names: Iterable[str]) -> None:
    """Raise an UnusedOptionError for the first of `option_names` that the format does not accept."""
    for name in option_names:
        if name not in spec.takes:
            accepting = [other.name for other in get_registry().formats.values() if name in other.takes]
            raise UnusedOptionError(name, f"for {spec.name}; it is for {', '.join(accepting)}")


def encode_result(result: Any, spec: FormatSpec, options: FileOptions) -> bytes:
    """Encode a `Raster` for a raster format, or `Lines` or a `Drawing` for a vector format."""
    if spec.holds == "pixels":
        result = replace(result, format=spec.name, depth=options.depth)
    elif not isinstance(result, Drawing):
        result = create_drawing(result, spec.place, options)
    content = spec.resolve()(result)
    if content is None:
        raise EdgehubError(f"the writer of {spec.name} returned None; expected str or bytes")
    return to_bytes(content)


def save_result(
    path: PathLike,
    factories: Mapping[Any, Callable[[], Any]],
    options: FileOptions,
    source: Path | str,
    force: bool,
    inputs: Iterable[Path] = (),
) -> None:
    """Write one file, subject to the overwrite policy.

    Args:
        path: The output file, whose extension selects the format.
        factories: For each value of `FormatSpec.holds`, a function that creates the result to encode.
        options: The options that the format must accept.
        source: The image's file, or a checksum of its pixels.
        force: Overwrite a file that was not written from `source`.
        inputs: Further files that must not be overwritten.
    """
    spec = get_format(Path(path).suffix)
    check_format_options(spec, options.get_overrides())
    outputs = Outputs(source, inputs, force)
    outputs.claim(path)
    outputs.write(path, encode_result(factories[spec.holds](), spec, options))
