"""`edgehub.Shape` and `edgehub.Shapes`: the public view of a `PolygonArray`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from edgehub._utils.filesystem import PathLike
from edgehub._utils.validation import validate_arguments
from edgehub.errors import UsageError, check_range
from edgehub.geometry.contours import rasterise_polygons
from edgehub.geometry.editing import append_polygons, merge_polygons, remove_holes, split_polygon
from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.polylines import EMPTY_POLYLINES, PolylineArray, compute_offsets
from edgehub.geometry.transform import Transform
from edgehub.imaging.calibration import Calibration
from edgehub.imaging.conversion import scale_shape_to_side
from edgehub.io.encoders import encode_image
from edgehub.io.images import LoadedImage
from edgehub.io.tables import to_rows
from edgehub.options.common import FileOptions
from edgehub.options.outline import ShapeFileOptions
from edgehub.options.records import accepts_options
from edgehub.plugins.specs import FormatSpec
from edgehub.vector.cutout import create_cutout_drawing, render_cutout
from edgehub.vector.drawing import Drawing, Raster, create_drawing, get_format, save_result
from edgehub.vector.features import measure_features
from edgehub.vector.lines import NOTEBOOK_SIDE, Line, Lines, to_selection
from edgehub.vector.measurements import compute_areas, measure_polygons, touches_image_border
from edgehub.vector.overlay import draw_overlay
from edgehub.vector.toolpaths import create_shape_drawing

_DEFAULT_MAX_GAP = 5.0  # pixels


@dataclass(frozen=True, eq=False)
class Shape:
    """A polygon with holes, in image pixels.

    Attributes:
        outer: The exterior ring, a closed `Line`.
        holes: A closed `Line` for each hole.
        colour: Red, green, blue and alpha, from 0 to 255.
        touches_frame: Whether the shape touches the image border.
    """

    outer: Line
    holes: tuple[Line, ...]
    colour: tuple[int, ...]
    touches_frame: bool

    @cached_property
    def polygon(self) -> shapely.Polygon:
        """The shape as a shapely polygon."""
        return shapely.Polygon(self.outer.points, [hole.points for hole in self.holes])

    @property
    def area(self) -> float:
        """The area in square pixels, excluding the holes."""
        return float(self.polygon.area)

    def __repr__(self) -> str:
        return f"<Shape: area {self.area:.1f}, holes {len(self.holes)}, #{bytes(self.colour[:3]).hex()}>"


@dataclass(frozen=True, eq=False)
class Shapes(Sequence[Shape]):
    """The shapes that `edgehub.outline` finds. Slices, masks, index lists and `+` return `Shapes`.

    Shapes never overlap: `shapes + more` appends the parts of `more` that `shapes` do not cover.

    Attributes:
        read_as: The resolved `source`, such as "artwork" or "labels"; or "subject"; or "sheet", for which
            coordinates refer to the rectified image of the sheet.
        detail: For a photo, the detail that was specified or inferred.
        ground: For artwork, the background that was omitted, such as "#ffffff", "transparent" or "none".
        source: The image's file, or else a checksum of its pixels.
        to_photo: For "sheet", the (3, 3) homography from those coordinates to pixels of the cropped photo.

    Examples:
        >>> shapes = edgehub.outline("photo.jpg")
        >>> shapes[[shape.area > 500 for shape in shapes]].save("large.svg")
    """

    polygons: PolygonArray
    loaded_image: LoadedImage
    read_as: str
    detail: float | None = None
    ground: str | None = None
    source: Path | str = ""
    inputs: tuple[Path, ...] = ()
    to_photo: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.polygons.colours)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, int | np.integer):
            return replace(self, polygons=self.polygons.select(to_selection(index)))
        index = range(len(self))[index]
        rings, offsets, colours = self.polygons
        outer, *holes = (
            Line.from_polylines(rings, ring) for ring in range(offsets[index], offsets[index + 1])
        )
        return Shape(outer, tuple(holes), tuple(colours[index].tolist()), bool(self._touches_border[index]))

    def __add__(self, other: Iterable[Shape]) -> "Shapes":
        if not isinstance(other, Shapes):
            return replace(self, polygons=append_polygons(self.polygons, _concatenate_shapes(other)))
        if other.shape != self.shape:
            raise UsageError(
                f"cannot add Shapes from images of different shapes, {self.shape} and {other.shape}"
            )
        other_files = (
            (other.source,) if isinstance(other.source, Path) and other.source != self.source else ()
        )
        inputs = (*self.inputs, *other.inputs, *other_files)
        return replace(self, polygons=append_polygons(self.polygons, other.polygons), inputs=inputs)

    def __repr__(self) -> str:
        return f"<Shapes: {len(self)}, read as {self.read_as}, in {self.shape[1]}x{self.shape[0]} pixels>"

    def _repr_png_(self) -> bytes:
        shape = scale_shape_to_side(self.shape, NOTEBOOK_SIDE)
        return encode_image(draw_overlay(self.polygons, self.loaded_image, shape), "png")

    @cached_property
    def _touches_border(self) -> np.ndarray:
        return touches_image_border(self.polygons, self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        """The image's height and width."""
        return self.loaded_image.image.shape[:2]

    @property
    def calibration(self) -> Calibration | None:
        """A pixel's width `x` and height `y`, in `unit`; None if they are unknown."""
        return self.loaded_image.calibration

    @property
    def transform(self) -> Transform:
        """The transform from image pixels to the calibrated unit, or to map coordinates."""
        return Transform.from_calibration(self.calibration)

    def labels(self) -> np.ndarray:
        """Rasterise the shapes to a label image.

        Returns:
            Int32, (H, W): `i + 1` where a pixel's centre is inside `shapes[i]`, and 0 in the background.
        """
        return rasterise_polygons(self.polygons, self.shape)

    def table(self) -> list[dict[str, Any]]:
        """Measure the shapes, and return rows that `pandas.DataFrame` and `csv.DictWriter` accept.

        Returns:
            For each shape: `label`, `area`, `perimeter` (excluding holes), `centroid_x`, `centroid_y`,
            `equivalent_diameter`, `feret_max`, `feret_min`, `circularity`, `mean_1` and so on for each band
            (in the file's raw values), `holes`, `touches_frame`, and the `unit` of the lengths. Shapes
            from a label image also have their `stored_label`.

        Examples:
            >>> square = np.pad(np.full((20, 30), 200, np.uint8), 20)
            >>> (row,) = edgehub.outline(square, pixel_size="2um").table()
            >>> round(row["area"], -2), row["unit"], row["mean_1"]
            (2400.0, 'um', 200.0)
        """
        return to_rows(measure_polygons(self.polygons, self.loaded_image))

    def measure_features(self) -> list[dict[str, Any]]:
        """Gauge each circle, arc and straight side, and return rows like those of `table`.

        Returns:
            For each feature, in order along each ring: the shape's `label`; `hole` (0 for the outer ring);
            `kind` ("circle", "arc" or "line"); `centre_x`, `centre_y`; `diameter`; `length`; `angle` (a
            line's direction or an arc's sweep, in degrees); `turn` (the change of direction from the previous
            feature); `start_x`, `start_y`, `end_x`, `end_y`; the RMS `residual`; and the `unit`.

        Examples:
            >>> plate = np.pad(np.full((20, 30), 200, np.uint8), 20)
            >>> rows = edgehub.outline(plate, pixel_size="0.1mm").measure_features()
            >>> sorted(round(row["length"], 1) for row in rows)
            [2.0, 2.0, 3.0, 3.0]
        """
        return to_rows(measure_features(self.polygons, self.loaded_image))

    @validate_arguments
    def merge(self, indices: Any, *, max_gap: float = _DEFAULT_MAX_GAP) -> "Shapes":
        """Join shapes into one, which takes the first one's index and the largest one's colour.

        Shared boundaries disappear, and the rest of each outline is unchanged. If the shapes do not touch,
        only the gap between them is added.

        Args:
            indices: A list of indices, a slice or a boolean mask. An index is a `label` minus 1.
            max_gap: The widest gap to fill, in pixels.

        Raises:
            UsageError: If an index is out of range, or a wider gap or another shape separates the shapes.
        """
        check_range("max_gap", max_gap, 0)
        selected = self._resolve_indices(indices)
        if len(selected) < 2:
            return self
        return replace(self, polygons=merge_polygons(self.polygons, selected, max_gap))

    @validate_arguments
    def split(self, index: int, polyline: Any) -> "Shapes":
        """Cut a shape without losing area. Its largest part keeps `index`, and the others are appended.

        Args:
            index: The shape's index, which is its `label` minus 1.
            polyline: A `Line`, or (N, 2) points as x and y in image pixels. An end that lies inside the shape
                is extended to its boundary.

        Raises:
            UsageError: If `index` is out of range, or `polyline` does not divide the shape.
        """
        (selected,) = self._resolve_indices([index]).tolist()
        line = polyline if isinstance(polyline, Line) else Line(polyline)
        points = np.vstack([line.points, line.points[:1]]) if line.closed else line.points
        return replace(self, polygons=split_polygon(self.polygons, selected, points))

    @validate_arguments
    def fill_holes(self, indices: Any = None, *, max_area: float | None = None) -> "Shapes":
        """Fill holes. A shape that lies inside a filled hole is removed.

        Args:
            indices: The shapes to fill, as for `merge`. By default, all.
            max_area: Fill only the holes up to this area, in the unit of `table`, squared.

        Raises:
            UsageError: If an index is out of range.
        """
        selected = self._resolve_indices(slice(None) if indices is None else indices)
        ring_mask = np.isin(self.polygons.get_polygon_indices(), selected)
        if max_area is not None:
            check_range("max_area", max_area, 0)
            count = len(ring_mask)
            interiors = PolygonArray(
                self.polygons.rings, np.arange(count + 1), np.zeros((count, 4), np.uint8)
            )
            ring_mask &= compute_areas(interiors, self.calibration) <= max_area
        return replace(self, polygons=remove_holes(self.polygons, ring_mask))

    def _resolve_indices(self, indices: Any) -> np.ndarray:
        """Return the sorted, unique and non-negative indices that `indices` selects."""
        selection = to_selection([indices] if isinstance(indices, int | np.integer) else indices)
        try:
            return np.unique(np.arange(len(self))[selection])
        except IndexError:
            raise UsageError(
                f"index {indices} is out of range for {len(self)} shapes; an index is a label minus 1"
            ) from None

    @accepts_options(ShapeFileOptions, FileOptions)
    def save(self, path: PathLike, *, force: bool = False, **options: Any) -> None:
        """Write the shapes as `edgehub outline` does, in the format that the file extension selects.

        Args:
            path: The output file. A file that edgehub wrote from the same image is overwritten.
            force: Overwrite any other file too.

        Raises:
            UsageError: If an option does not apply to the format, or `path` may not be overwritten.
            InputError: If the shapes do not fit on the page, or a negative `offset` removes them all.
        """
        shape_options = ShapeFileOptions.pop_from(options)
        file_options = FileOptions(**options)
        spec = get_format(Path(path).suffix)
        shape_options.validate_format(spec, file_options)
        factories = {spec.holds: lambda: self.prepare_output(spec, shape_options, file_options)}
        save_result(path, factories, file_options, self.source, force, self.inputs)

    def prepare_output(
        self, spec: FormatSpec, options: ShapeFileOptions, file_options: FileOptions
    ) -> Drawing | Raster:
        """Return the argument for the writer of `spec`."""
        if spec.holds == "pixels":
            if options.cutout:
                return Raster(render_cutout(self.polygons, self.loaded_image), self.calibration)
            if options.overlay:
                pixels = draw_overlay(
                    self.polygons,
                    self.loaded_image,
                    self.shape,
                    has_labels=not options.no_labels,
                    has_dimensions=options.features,
                )
                return Raster(pixels, self.calibration)
            return Raster(self.labels(), self.calibration)
        canvas = Lines.from_paths(EMPTY_POLYLINES, self.shape, self.calibration, self.source)
        keep_scale = self.read_as == "sheet"
        if options.cutout:
            return create_cutout_drawing(
                self.polygons, self.loaded_image, canvas, spec, options, file_options, keep_scale
            )
        if "table" in spec.takes:
            measure = measure_features if options.features else measure_polygons
            table = measure(self.polygons, self.loaded_image)
            return replace(
                create_drawing(canvas, spec.place, file_options), polygons=self.polygons, table=table
            )
        return create_shape_drawing(self.polygons, canvas, spec, options, file_options, keep_scale)


def _concatenate_shapes(shapes: Iterable[Shape]) -> PolygonArray:
    items = list(shapes) if isinstance(shapes, Iterable) else None
    if items is None or not all(isinstance(item, Shape) for item in items):
        raise UsageError(f"expected Shapes or an iterable of edgehub.Shape, got a {type(shapes).__name__}")
    rings = [ring.to_polylines() for item in items for ring in (item.outer, *item.holes)]
    offsets = compute_offsets(np.array([1 + len(item.holes) for item in items], int))
    colours = np.array([item.colour for item in items], np.uint8).reshape(-1, 4)
    return PolygonArray(PolylineArray.concatenate(rings), offsets, colours)
