"""`edgehub.Line` and `edgehub.Lines`: the public view of a `PolylineArray`."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from edgehub._utils.filesystem import PathLike
from edgehub._utils.validation import validate_arguments
from edgehub.errors import UsageError
from edgehub.geometry.fitting.pipeline import fit_segments, fit_toolpath_segments
from edgehub.geometry.ordering import order_polylines
from edgehub.geometry.polylines import DEFAULT_TOLERANCE, PolylineArray
from edgehub.geometry.rasterising import draw_antialiased_lines, draw_thin_lines
from edgehub.geometry.segments import Arc, Curve, Straight
from edgehub.geometry.transform import Transform
from edgehub.imaging.calibration import Calibration
from edgehub.imaging.conversion import scale_shape_to_side
from edgehub.io.encoders import encode_image
from edgehub.io.outputs import compute_checksum
from edgehub.options.common import FileOptions
from edgehub.options.detect import RasterOptions
from edgehub.options.records import accepts_options
from edgehub.vector.drawing import Raster, save_result

NOTEBOOK_SIDE = 900
"""The longer side of a preview in a notebook, in pixels."""


@dataclass(frozen=True, eq=False)
class Line:
    """A polyline with attributes at each point. Only `points` is required.

    Attributes:
        points: Float, (N, 2), as x and y, with the first pixel's centre at (0, 0). Traced points are about
            one pixel apart. A closed line does not repeat its first point.
        closed: Whether the last point connects to the first.
        strengths: Float, (N,): the edge map's value at each point. The default is 1.
        widths: Float, (N,): a stroke's width at each point, in the unit of `points`; 0 for an edge.
        corners: The indices of the points at which the line turns sharply.
        junctions: The indices of the points at which it meets another line.
        tolerance: The maximum distance from `points` to `segments`. A noisy line has a larger tolerance.
        layer: The index of the pen that draws the line, from 0.

    Raises:
        UsageError: If there are fewer than two points, a point is not finite, `tolerance` is not positive,
            or another attribute does not match the number of points.
    """

    points: np.ndarray
    closed: bool = False
    strengths: Any = None
    _: KW_ONLY
    widths: Any = 0.0
    corners: Any = ()
    junctions: Any = ()
    tolerance: float = DEFAULT_TOLERANCE
    layer: int = 0

    def __post_init__(self) -> None:
        try:
            points = np.array(self.points, float)
            count, indices = len(points), np.arange(len(points))
            has_positive_tolerance = self.tolerance > 0
            vars(self).update(
                points=points,
                strengths=np.full(count, 1 if self.strengths is None else self.strengths, float),
                widths=np.full(count, self.widths, float),
                corners=indices[np.asarray(self.corners, int)],
                junctions=indices[np.asarray(self.junctions, int)],
            )
        except (TypeError, ValueError, IndexError) as error:
            raise UsageError(
                "a Line needs numeric points and tolerance, one strength and width for each point, "
                f"and corners and junctions as point indices: {error}"
            ) from None
        if points.shape != (max(count, 2), 2):
            raise UsageError(f"a Line's points must have the shape (N, 2) with N >= 2, got {points.shape}")
        if not np.isfinite(points).all():
            raise UsageError(f"a Line's points must be finite, got {points[~np.isfinite(points)][0]}")
        if not has_positive_tolerance:
            raise UsageError(f"a Line's tolerance must be above 0, got {self.tolerance}")

    @classmethod
    def from_polylines(cls, paths: PolylineArray, index: int) -> "Line":
        """Return a copy of the line at `index` in `paths`."""
        line = paths._replace(points=paths.points[paths.offsets[index] : paths.offsets[index + 1]])
        return cls(
            line.points[:, :2],
            bool(paths.closed[index]),
            line.get_column("strength"),
            widths=line.get_column("width"),
            corners=np.flatnonzero(line.get_column("corner")),
            junctions=np.flatnonzero(line.get_column("junction")),
            tolerance=float(line.get_column("tolerance").min()),
            layer=int(line.get_column("layer")[0]),
        )

    def to_polylines(self) -> PolylineArray:
        """Return a `PolylineArray` that contains only this line."""
        count = len(self.points)
        paths = PolylineArray(self.points, np.array([0, count], np.int64), np.array([self.closed], bool))
        return paths.with_columns(
            strength=self.strengths,
            width=self.widths,
            tolerance=self.tolerance,
            corner=np.bincount(self.corners, minlength=count) > 0,
            junction=np.bincount(self.junctions, minlength=count) > 0,
            layer=self.layer,
        )

    @property
    def segments(self) -> list[Straight | Arc | Curve]:
        """Consecutive segments that fit within `tolerance`, and are tangent-continuous between `corners`.

        An open line keeps its endpoints. A circular closed line is one `Arc`: its least-squares circle.
        """
        return fit_segments(self.to_polylines()).to_list()

    @property
    def toolpath(self) -> list[Straight | Arc]:
        """`segments` with each `Curve` replaced by arcs, which adds up to a quarter of `tolerance`."""
        return cast(list[Straight | Arc], fit_toolpath_segments(self.to_polylines()).to_list())

    @property
    def strength(self) -> float:
        """The mean of `strengths`."""
        return float(self.strengths.mean())

    @property
    def width(self) -> float:
        """The median of `widths`."""
        return float(np.median(self.widths))

    @property
    def length(self) -> float:
        """The arc length in the unit of `points`, including a closed line's closing edge."""
        points = np.vstack([self.points, self.points[:1]]) if self.closed else self.points
        return float(np.hypot(*np.diff(points, axis=0).T).sum())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Line) and all(map(np.array_equal, self.to_polylines(), other.to_polylines()))

    def __hash__(self) -> int:
        return hash(self.points.tobytes())

    def __repr__(self) -> str:
        kind = "closed" if self.closed else "open"
        return f"<Line: {kind}, {self.length:.1f} long, strength {self.strength:.2f}>"


class Lines(Sequence[Line]):
    """A sequence of `Line` on one image. A slice, a mask, a list of indices and `+` each return `Lines`.

    Args:
        lines: The lines, in drawing order.
        like: Other `Lines`, from which to copy the image's shape, calibration and source.
        shape: The image's height and width. By default, that of `like`, or just enough for `lines`.

    Attributes:
        shape: The image's height and width.
        calibration: A pixel's width `x` and height `y`, in `unit`; None if they are unknown.
        source: The image's file, or else a checksum of its pixels.

    Raises:
        UsageError: If an element of `lines` is not a `Line`, or `like` is not `Lines`.

    Examples:
        >>> lines = edgehub.trace("photo.jpg", "canny")
        >>> border = edgehub.Line([(0, 0), (99, 0), (99, 99), (0, 99)], closed=True)
        >>> (lines[[line.length > 50 for line in lines]] + [border]).ordered().save("long.svg")
    """

    @validate_arguments
    def __init__(
        self, lines: Iterable[Line] = (), *, like: Any = None, shape: tuple[int, int] | None = None
    ) -> None:
        if like is None and isinstance(lines, Lines):
            like = lines
        if not (like is None or isinstance(like, Lines)):
            raise UsageError(f"like must be Lines, got a {type(like).__name__}")
        self.paths = _concatenate_lines(lines)
        self.calibration: Calibration | None = None if like is None else like.calibration
        self.source: Path | str = (
            compute_checksum(self.paths.points.tobytes()) if like is None else like.source
        )
        extent = np.ceil(self.paths.points[:, 1::-1].max(0, initial=0) + 0.5).astype(int)
        self.shape: tuple[int, int] = shape or (tuple(extent.tolist()) if like is None else like.shape)

    @classmethod
    def from_paths(
        cls, paths: PolylineArray, shape: tuple[int, int], calibration: Calibration | None, source: Path | str
    ) -> Self:
        """Wrap `paths` without copying or validating them."""
        lines = cls.__new__(cls)
        lines.paths, lines.shape, lines.calibration, lines.source = paths, shape, calibration, source
        return lines

    def with_paths(self, paths: PolylineArray) -> Self:
        """Return a copy for the same image that contains `paths`."""
        lines = copy(self)
        lines.paths = paths
        return lines

    def __len__(self) -> int:
        return len(self.paths.closed)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, int | np.integer):
            return Line.from_polylines(self.paths, range(len(self))[index])
        return self.with_paths(self.paths.select(to_selection(index)))

    def __add__(self, other: Iterable[Line]) -> Self:
        if isinstance(other, Lines) and other.shape != self.shape:
            raise UsageError(
                f"cannot add Lines from images of different shapes, {self.shape} and {other.shape}; "
                "to keep their coordinates, add list(other)"
            )
        return self.with_paths(PolylineArray.concatenate([self.paths, _concatenate_lines(other)]))

    def __repr__(self) -> str:
        closed, (height, width) = np.count_nonzero(self.paths.closed), self.shape
        return f"<{type(self).__name__}: {len(self)}, of which {closed} closed, in {width}x{height} pixels>"

    def _repr_png_(self) -> bytes:
        return encode_image(1 - self.draw(width=1.2, size=min(max(self.shape), NOTEBOOK_SIDE)), "png")

    @property
    def transform(self) -> Transform:
        """The transform from image pixels to the calibrated unit, or to map coordinates."""
        return Transform.from_calibration(self.calibration)

    def ordered(self) -> Self:
        """Return the same lines, reordered and reversed to shorten a plotter's pen-up travel."""
        return self.with_paths(order_polylines(self.paths))

    @validate_arguments
    def draw(
        self, width: float | None = None, size: int | None = None, *, graded: bool = False
    ) -> np.ndarray:
        """Rasterise the lines, white on black.

        Args:
            width: The anti-aliased width in output pixels. By default, one pixel without anti-aliasing.
            size: The output's longer side in pixels. By default, the image's.
            graded: If `width` is None, give each pixel the line's strength instead of 1.

        Returns:
            Float32, (H, W), in [0, 1].

        Examples:
            >>> max(edgehub.trace("photo.jpg", "canny").draw(width=2, size=1024).shape)
            1024
        """
        shape = scale_shape_to_side(self.shape, RasterOptions(width=width, size=size).size)
        paths = self.paths.rescale(self.shape, shape)
        if width is None:
            return draw_thin_lines(paths, shape, graded)
        return draw_antialiased_lines(paths, shape, width)

    @accepts_options(FileOptions)
    def save(self, path: PathLike, *, force: bool = False, **options: Any) -> None:
        """Write the lines, in their order, in the format that the file extension selects.

        Args:
            path: The output file. A file that edgehub wrote from the same image is overwritten.
            force: Overwrite any other file too.

        Raises:
            UsageError: If an option does not apply to the format, or `path` may not be overwritten.

        Examples:
            >>> edgehub.trace("photo.jpg", "canny").save("plot.svg", page="a4", pen="0.3mm")
        """
        factories = {"lines": lambda: self, "pixels": lambda: Raster(self.draw(), self.calibration)}
        save_result(path, factories, FileOptions(**options), self.source, force)


def to_selection(index: Any) -> np.ndarray | slice:
    """Validate a slice, a list of indices or a boolean mask, and return it in a form that NumPy accepts."""
    if isinstance(index, slice):
        return index
    selection = np.asarray(index, None if np.size(index) else int)
    if selection.ndim != 1 or selection.dtype.kind not in "biu":
        raise UsageError(
            "index must be an integer, a slice, a list of integers or a boolean mask, "
            f"got {selection.dtype.name} values of shape {selection.shape}"
        )
    return selection


def _concatenate_lines(lines: Iterable[Line]) -> PolylineArray:
    if isinstance(lines, Lines):
        return lines.paths
    if not isinstance(lines, Iterable):
        raise UsageError(f"expected an iterable of edgehub.Line, got a {type(lines).__name__}")
    arrays = []
    for line in lines:
        if not isinstance(line, Line):
            raise UsageError(f"expected an iterable of edgehub.Line, but it contains a {type(line).__name__}")
        arrays.append(line.to_polylines())
    return PolylineArray.concatenate(arrays)
