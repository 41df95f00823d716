"""`edgehub.Sketch`, and its conversion to rasters, plots and prints."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from edgehub._utils.console import log_info
from edgehub._utils.filesystem import PathLike
from edgehub._utils.validation import validate_arguments
from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.rasterising import draw_antialiased_lines, draw_thin_lines
from edgehub.geometry.transform import TO_CORNER_ORIGIN, Transform
from edgehub.imaging.calibration import MM_PER_INCH, Calibration
from edgehub.imaging.conversion import resize, scale_shape_to_side
from edgehub.io.encoders import encode_image
from edgehub.options.common import FileOptions
from edgehub.options.lengths import DEFAULT_PEN_WIDTH_MM, parse_length_mm
from edgehub.options.records import accepts_options
from edgehub.options.sketch import MediumOptions, validate_sketch_format
from edgehub.plugins.specs import FormatSpec
from edgehub.sketching.rendering import (
    PEN_WIDTH,
    compute_pen_paths,
    outline_variable_strokes,
    with_default_page,
)
from edgehub.vector.drawing import Drawing, Raster, create_drawing, get_format, save_result
from edgehub.vector.lines import NOTEBOOK_SIDE, Lines

_PRINT_DPI = 300
_MIN_SUPERSAMPLING = 2  # output pixels per working pixel; with fewer, hatching lines merge
_MAX_PEN_RATIO = 1.5  # warn if the pen is this many times wider than the one that the hatching is spaced for


class Sketch(Lines):
    """A drawing from `edgehub.sketch`: `Lines` with widths and layers, in image pixels.

    Attributes:
        style: "pen", "colouring", "lineart", "scribble" or "straight".
        pen: The width of the pen that the drawing was computed for, in image pixels.

    Examples:
        >>> drawing = edgehub.sketch("photo.jpg", "fdc-tiny", shade=0)
        >>> drawing[[line.length > 20 for line in drawing]].save("plot.svg", page="a4")
    """

    style = "pen"
    pen = PEN_WIDTH
    inputs: tuple[Path, ...] = ()
    # The options that the drawing was computed for are the defaults of `draw` and `save`.
    _medium = MediumOptions()
    _file_options = FileOptions()

    @property
    def is_black_on_white(self) -> bool:
        return self.style in ("pen", "colouring")

    def _repr_png_(self) -> bytes:
        return encode_image(self.draw(size=NOTEBOOK_SIDE), "png")

    @validate_arguments
    def draw(self, size: int | str | tuple[int, int] | None = None) -> np.ndarray:  # type: ignore[override]
        """Rasterise the drawing: black on white, or white on black in the styles for image generators.

        Args:
            size: The longer side in pixels, or the exact width and height, in which the drawing is centred.
                By default, the size that was passed to `edgehub.sketch`, or else the image's.

        Returns:
            Float32, (H, W), in [0, 1].
        """
        medium = MediumOptions(size=size or self._medium.size)
        return self._create_raster(medium, FileOptions(), is_plot=False).pixels

    @accepts_options(MediumOptions, FileOptions)
    def save(self, path: PathLike, *, force: bool = False, **options: Any) -> None:
        """Write the drawing in the format that the file extension selects.

        Args:
            path: The output file. A file that edgehub wrote from the same image is overwritten.
            force: Overwrite any other file too.

        Raises:
            UsageError: If an option does not apply to the format, or `path` may not be overwritten.
        """
        spec, overrides = get_format(Path(path).suffix), dict(options)
        validate_sketch_format(spec, MediumOptions.pop_from(overrides), FileOptions(**overrides))
        options = self._medium.get_overrides() | self._file_options.get_overrides() | options
        medium = MediumOptions.pop_from(options)
        file_options = FileOptions(**options)

        def create_output() -> Raster | Drawing:
            output, messages = self.prepare_output(spec, medium, file_options)
            for message in messages:
                log_info(f"{path}: {message}")
            return output

        encoding_options = FileOptions(depth=file_options.depth)
        save_result(path, {spec.holds: create_output}, encoding_options, self.source, force, self.inputs)

    def prepare_output(
        self, spec: FormatSpec, medium: MediumOptions, file_options: FileOptions
    ) -> tuple[Raster | Drawing, tuple[str, ...]]:
        """Return the argument for the writer of `spec`, and messages about a plot."""
        is_plot = medium.is_plot(spec, file_options)
        if spec.holds == "pixels":
            if not (medium.size or file_options.page) and self.is_black_on_white and spec.name != "video":
                min_side = round(_MIN_SUPERSAMPLING * PEN_WIDTH * max(self.shape) / self.pen)
                medium = replace(medium, size=max(*self.shape, min_side))
            return self._create_raster(medium, file_options, is_plot), ()
        if spec.place == "world":
            return create_drawing(self.ordered(), spec.place, file_options), ()
        if is_plot or spec.name != "svg":
            file_options = with_default_page(file_options)
        drawing = replace(self._lay_out_drawing(spec.place, file_options), pen=None)
        if not is_plot:
            paths, polygons = outline_variable_strokes(self.paths)
            return replace(drawing, original=self.with_paths(paths), polygons=polygons), ()

        pen_width = parse_length_mm("pen", file_options.pen or DEFAULT_PEN_WIDTH_MM) / drawing.transform.scale
        paths = compute_pen_paths(self.paths, pen_width, medium.pens or 1)
        # A pass beside a stroke on the image border would leave the page.
        paths.points[:, :2] = paths.points[:, :2].clip(-0.5, np.subtract(self.shape[::-1], 0.5))
        drawing = replace(drawing, original=self.with_paths(paths))
        messages = [_describe_plot(drawing.lines.paths, file_options.page)]
        if pen_width > _MAX_PEN_RATIO * self.pen:
            messages.append(
                f"the pen is {pen_width / self.pen:.1f} times as wide as the drawing was computed for; "
                "pass pen and page to edgehub.sketch"
            )
        return drawing, tuple(messages)

    def set_render_settings(
        self, style: str, pen: float, medium: MediumOptions, file_options: FileOptions
    ) -> Self:
        """Record the settings that the drawing was computed for, and return the drawing."""
        self.style, self.pen, self._medium, self._file_options = style, pen, medium, file_options
        return self

    def _lay_out_drawing(self, place: str, file_options: FileOptions) -> Drawing:
        """Lay out the image. On a page, a colouring page's lines fill the printable area instead."""
        if self.style != "colouring" or not file_options.page or not self:
            return create_drawing(self, place, file_options)
        points, radii = self.paths.points[:, :2], self.paths.get_column("width")[:, None] / 2
        bounds = np.array([(points - radii).min(0), (points + radii).max(0)])
        return create_drawing(self, place, file_options, bounds)

    def _create_raster(self, medium: MediumOptions, file_options: FileOptions, is_plot: bool) -> Raster:
        shape, transform, calibration = self._compute_layout(medium.size, file_options)
        pen_width = self.pen
        if self.style == "colouring" and file_options.page:  # The subject is enlarged, and the pen is not.
            image_scale = create_drawing(self, "paper", file_options).transform.scale
            pen_width *= image_scale / self._lay_out_drawing("paper", file_options).transform.scale
        paths = compute_pen_paths(self.paths, pen_width, medium.pens or 1) if is_plot else self.paths
        scale = transform.scale * pen_width / PEN_WIDTH
        coverage = self._rasterise_strokes(paths.apply_transform(transform), shape, scale)
        if medium.transparent:
            colour = np.full((*shape, 3), 0 if self.is_black_on_white else 1, np.float32)
            return Raster(np.dstack([colour, coverage]), calibration)
        return Raster(
            np.subtract(1, coverage, out=coverage) if self.is_black_on_white else coverage, calibration
        )

    def _compute_layout(
        self, size: Any, file_options: FileOptions
    ) -> tuple[tuple[int, int], Transform, Calibration | None]:
        """Return the raster's shape, the transform from image pixels to its pixels, and its calibration."""
        if file_options.page:
            drawing = self._lay_out_drawing("paper", file_options)
            page_mm = np.array(drawing.size)
            pixels_per_mm = size / page_mm.max() if isinstance(size, int) else _PRINT_DPI / MM_PER_INCH
            width, height = np.rint(page_mm * pixels_per_mm).astype(int).clip(1).tolist()
            to_pixels = Transform.from_scale(pixels_per_mm, pixels_per_mm, (-0.5, -0.5))
            calibration = Calibration(1 / pixels_per_mm, 1 / pixels_per_mm, "mm")
            return (height, width), drawing.transform.chain_transform(to_pixels), calibration
        if isinstance(size, tuple):
            scale = min(np.divide(size, self.shape[::-1]))
            left, top = (np.subtract(size, scale * np.array(self.shape[::-1])) - 1) / 2
            transform = TO_CORNER_ORIGIN.chain_transform(Transform.from_scale(scale, scale, (left, top)))
            return (size[1], size[0]), transform, None
        shape = scale_shape_to_side(self.shape, size)
        y_factor, x_factor = np.divide(self.shape, shape).tolist()
        transform = Transform.from_resize(self.shape, shape)
        return shape, transform, self.calibration and self.calibration.scale_pixels(x_factor, y_factor)

    def _rasterise_strokes(self, paths: PolylineArray, shape: tuple[int, int], scale: float) -> np.ndarray:
        """Return each pixel's ink coverage. `scale` is the number of output pixels per working pixel."""
        if self.style == "straight":
            return draw_thin_lines(paths, shape, graded=False)
        if self.style == "scribble":
            return np.rint(draw_antialiased_lines(paths, shape, None))
        factor = math.ceil(_MIN_SUPERSAMPLING / scale - 0.1)
        supersampled_shape = (shape[0] * factor, shape[1] * factor)
        coverage = draw_antialiased_lines(paths.rescale(shape, supersampled_shape), supersampled_shape, None)
        return resize(coverage, shape).clip(0, 1)


def _describe_plot(paths_mm: PolylineArray, page: str | None) -> str:
    metres = paths_mm.compute_lengths().sum() / 1000
    pens = " and ".join(f"{width:.2g}" for width in np.unique(paths_mm.get_column("width").round(4)))
    return f"{metres:.1f} m drawn, {len(paths_mm.closed)} lifts; {page}, pen {pens} mm"
