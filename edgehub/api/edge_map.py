"""`EdgeMap`, whose methods run the tasks on a precomputed map; `edgehub.edge_map` and `edgehub.trace`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import cv2
import numpy as np

from edgehub._utils.filesystem import PathLike
from edgehub.api.cache import TaskCache
from edgehub.api.detect import DetectTask
from edgehub.api.task import Task, split_options
from edgehub.detection.inputs import apply_read_options, get_source_id, load_input, load_input_copy
from edgehub.detection.loading import DEFAULT_DETECTOR, DetectorLike
from edgehub.detection.maps import MapData, render_map
from edgehub.errors import UsageError, check_range
from edgehub.imaging.conversion import has_same_aspect_ratio, to_float
from edgehub.io.encoders import PngMetadata, encode_image, read_png_metadata
from edgehub.io.errors import prefix_errors_with_path
from edgehub.io.images import (
    IMAGE_SUFFIXES,
    LoadedImage,
    decode_first_page,
    is_path,
    log_diagnostics,
    read_array,
)
from edgehub.options.common import DetectorOptions, FileOptions, ReadOptions, RoiOptions
from edgehub.options.detect import RasterOptions, TraceOptions
from edgehub.options.outline import OutlineOptions
from edgehub.options.records import accepts_options
from edgehub.options.selection import SelectionOptions
from edgehub.options.sketch import MediumOptions, SketchOptions
from edgehub.scoring.external_maps import (
    MIN_INVERTED_MEAN,
    MapStatistics,
    infer_max_values,
    normalise_edge_map,
    validate_edge_map,
)
from edgehub.vector.drawing import get_format, save_result

if TYPE_CHECKING:
    from edgehub.sketching.sketch import Sketch
    from edgehub.vector.lines import Lines
    from edgehub.vector.shapes import Shapes

T = TypeVar("T")

# One-pixel lines fill a 2x2 block only at junctions: at most this fraction of a thin map's edge pixels.
_MAX_THIN_BLOCK_FRACTION = 0.05
_MAX_NOTEBOOK_SIDE = 900  # pixels


class EdgeMap(MapData):
    """The edge strengths of an image, which can be traced, outlined and drawn any number of times.

    `edgehub.edge_map` computes one with a detector. `np.asarray` returns it as float32 at the image's size.

    Args:
        edges: An external edge map of any resolution: an array, a tensor, a PIL image or a file.
        picture: The map's image. Traced lines are refined onto its edges.
        threshold: The default threshold. By default it is read from a PNG's metadata, or else is 0.5.
        thin: Whether the lines are one pixel wide. By default it is read from the metadata, or inferred.
        finds: "steps" for edges between regions, or "strokes" for the centrelines of strokes.

    Attributes:
        values: The map at the resolution at which it was computed: uint8, or float32 in [0, 1].
        shape: The image's height and width.
        threshold: The default minimum strength of a line.

    Raises:
        UsageError: `edges` and `picture` differ in aspect ratio, or an option is invalid.
        InputError: Either cannot be read.

    Examples:
        >>> edges = edgehub.EdgeMap(edgehub.detect("photo.jpg", "sobel"), "photo.jpg", threshold=0.15)
        >>> len(edges.trace()) > len(edges.trace(threshold=0.4))
        True
    """

    # The overwrite policy identifies results by `source`, and never overwrites `inputs`.
    source: Path | str
    inputs: tuple[Path, ...]
    _cache: TaskCache

    @accepts_options(ReadOptions)
    def __init__(
        self,
        edges: Any,
        picture: Any = None,
        *,
        threshold: float | None = None,
        thin: bool | None = None,
        finds: Literal["steps", "strokes"] = "steps",
        **options: Any,
    ) -> None:
        read_options = ReadOptions(**options)
        values, metadata = _read_external_map(edges)
        if picture is None:
            loaded_image = _use_map_as_image(edges, values, read_options)
        else:
            loaded_image = load_input(picture, read_options)
        threshold = metadata.threshold if threshold is None else threshold
        thin = metadata.thin if thin is None else thin
        super().__init__(
            values, loaded_image, threshold, thin, finds, metadata, has_image=picture is not None
        )
        self.source = get_source_id(edges if picture is None else picture, loaded_image)
        self.inputs = (Path(edges),) if isinstance(edges, str | Path) else ()
        self._cache = TaskCache()
        check_range("threshold", threshold, 0, 1)
        if not has_same_aspect_ratio(self.shape, values.shape):
            raise UsageError(f"edges of shape {values.shape} do not match the picture's shape {self.shape}")

    @classmethod
    def _from_data(cls, data: MapData, source: Path | str) -> Self:
        instance = cls.__new__(cls)
        vars(instance).update(vars(data), source=source, inputs=(), _cache=TaskCache())
        return instance

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(to_float(render_map(self)), dtype)

    def __repr__(self) -> str:
        return f"<EdgeMap: {self.shape[1]}x{self.shape[0]} pixels, threshold {self.threshold:g}>"

    def _repr_png_(self) -> bytes:
        return encode_image(self.draw(size=min(max(self.shape), _MAX_NOTEBOOK_SIDE)), "png")

    @accepts_options(TraceOptions)
    def trace(self, **options: Any) -> "Lines":
        """Trace the edges into smooth polylines with subpixel accuracy.

        Args:
        Returns:
            The lines, ordered to minimise pen travel.
        """
        lines = self._run_task(replace(DetectTask.from_options(self, options), returns_lines=True))
        lines.source = self.source
        return lines.ordered()

    @accepts_options(OutlineOptions, SelectionOptions, RoiOptions)
    def outline(self, **options: Any) -> "Shapes":
        """Segment the image into closed shapes, like `edgehub.outline`. Later calls reuse the regions.

        Args:
        Returns:
            The shapes, without the background.
        """
        from edgehub.api.outline import OutlineTask

        shapes = self._run_task(OutlineTask.from_options(self, options))
        return replace(shapes, source=self.source, inputs=(*self.inputs, *shapes.inputs))

    @accepts_options(SketchOptions, MediumOptions, FileOptions, SelectionOptions, RoiOptions)
    def sketch(self, **options: Any) -> "Sketch":
        """Draw the image from this map. Later calls at the same scale reuse the intermediate results.

        `edgehub.sketch` instead runs the detector at the drawing's own scale, which is better for very small
        and very large images.

        Args:
        Returns:
            The drawing.
        """
        from edgehub.api.sketch import SketchTask

        drawing = self._run_task(SketchTask.from_options(self, options))
        drawing.source, drawing.inputs = self.source, (*self.inputs, *drawing.inputs)
        return drawing

    @accepts_options(TraceOptions, RasterOptions)
    def draw(self, **options: Any) -> np.ndarray:
        """Render the map or its lines, like `edgehub.detect`.

        Args:
        Returns:
            float32 (H, W) in [0, 1]; (H, W, 3) with `overlay`; or int32 labels with `regions`.
        """
        return to_float(DetectTask.from_options(self, options).run(self.loaded_image).value.pixels)

    @accepts_options(TraceOptions, RasterOptions, FileOptions)
    def save(self, path: PathLike, *, force: bool = False, **options: Any) -> None:
        """Write the same file as `edgehub detect`, in the format of the file extension.

        Args:
            path: The output file. It is overwritten if edgehub wrote it from the same image.
            force: Overwrite any other file too, except an input.

        Raises:
            UsageError: The file may not be overwritten, or an option has no effect in its format.
        """
        task = DetectTask.from_options(self, options)
        task.validate(get_format(Path(path).suffix))
        renderers = {
            "lines": lambda: self.trace(**task.trace_options.get_overrides()),
            "pixels": lambda: task.run(self.loaded_image).value,
        }
        save_result(path, renderers, task.file_options, self.source, force, self.inputs)

    def _run_task(self, task: Task[T]) -> T:
        result = task.run(self.loaded_image, self._cache)
        result.log_diagnostics(self.source if isinstance(self.source, Path) else None)
        return result.value


@accepts_options(ReadOptions, DetectorOptions, allow_extra=True)
def edge_map(
    picture: Any, detector: DetectorLike = DEFAULT_DETECTOR, *, frame: int | None = None, **options: Any
) -> EdgeMap:
    """Run a detector once, for a map that can be traced and drawn with many different options.

    Args:
        picture: A path, a file's bytes, a PIL image, an RGB array or a tensor.
        detector: Anything that `edgehub.load` accepts.
        frame: The index of a TIFF's page, counted from 0.
        **options: The detector's options, and the following.

    Returns:
        The edge map, with a copy of the image.

    Raises:
        UsageError: An option is invalid.
        InputError: The image cannot be read.
        DetectorError: The detector failed or returned an invalid map.

    Examples:
        >>> edges = edgehub.edge_map("photo.jpg", "canny")
        >>> len(edges.trace(threshold=0.1)) > len(edges.trace(threshold=0.3))
        True
    """
    task = DetectTask.from_options(detector, *split_options(options, (ReadOptions, DetectorOptions)))
    image = load_input_copy(picture, task.read_options, frame)
    return EdgeMap._from_data(task.compute_edge_map(image), get_source_id(picture, image))


@accepts_options(TraceOptions, ReadOptions, DetectorOptions, allow_extra=True)
def trace(
    picture: Any, detector: DetectorLike = DEFAULT_DETECTOR, *, frame: int | None = None, **options: Any
) -> "Lines":
    """Trace an image's edges into smooth polylines with subpixel accuracy.

    Args:
        picture: A path, a file's bytes, a PIL image, an RGB array or a tensor.
        detector: Anything that `edgehub.load` accepts.
        frame: The index of a TIFF's page, counted from 0.
        **options: The detector's options, and the following.

    Returns:
        The lines, ordered to minimise pen travel. They can be measured, drawn and saved.

    Raises:
        UsageError: An option is invalid.
        InputError: The image cannot be read.
        DetectorError: The detector failed or returned an invalid map.

    Examples:
        >>> (outline,) = edgehub.trace(np.pad(np.full((20, 30), 200, np.uint8), 20), "canny")
        >>> outline.closed, round(outline.length)
        (True, 100)
    """
    trace_options = TraceOptions.pop_from(options)
    return edge_map(picture, detector, frame=frame, **options).trace(**trace_options.get_overrides())


def _read_external_map(edges: Any) -> tuple[np.ndarray, PngMetadata]:
    """Return the map as float32, white on black, with its stored or inferred metadata."""
    metadata = None
    if is_path(edges):
        with prefix_errors_with_path(edges):
            values = _normalise_map(read_array(Path(edges)))
            metadata = read_png_metadata(Path(edges))
    else:
        values = _normalise_map(edges)
    is_inverted = "invert" in metadata.settings if metadata else values.mean() > MIN_INVERTED_MEAN
    if is_inverted:
        log_diagnostics(edges, "the map is black on white, so it is inverted")
        values = 1 - values
    if metadata:
        return values, replace(metadata, settings=())
    return values, PngMetadata("unknown", thin=_is_thin(values))


def _use_map_as_image(edges: Any, values: np.ndarray, options: ReadOptions) -> LoadedImage:
    is_image_file = is_path(edges) and Path(edges).suffix.lower() in IMAGE_SUFFIXES
    calibration = decode_first_page(Path(edges)).calibration if is_image_file else None
    return apply_read_options(LoadedImage(values, calibration), options, refines_edges=False)


def _normalise_map(array: Any) -> np.ndarray:
    values = validate_edge_map(array)
    max_values = infer_max_values({"edges": MapStatistics.from_values(values)}, "this image")
    return normalise_edge_map(values, max_values[values.dtype])


def _is_thin(values: np.ndarray) -> bool:
    is_edge = (values > 0).view(np.uint8)
    block_count = cv2.erode(is_edge, np.ones((2, 2), np.uint8)).sum()
    return bool(block_count <= _MAX_THIN_BLOCK_FRACTION * is_edge.sum())
