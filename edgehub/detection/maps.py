"""Edge map data, and the operations on it that need no detector: resizing, thresholding and tracing."""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from edgehub.imaging.conversion import resize, scale_shape_to_side, to_float
from edgehub.io.encoders import PngMetadata
from edgehub.io.images import LoadedImage
from edgehub.options.detect import TraceOptions

if TYPE_CHECKING:
    from edgehub.vector.lines import Lines


@dataclass(eq=False, repr=False)
class MapData:
    """An edge map together with its image and the properties of the detector that computed it."""

    values: np.ndarray
    """uint8, or float32 in [0, 1], at the resolution at which the detector ran."""
    loaded_image: LoadedImage
    """The image. Without `has_image`, the map stands in for it and supplies the size and calibration."""
    threshold: float
    thin: bool
    finds: Literal["steps", "strokes"]
    metadata: PngMetadata
    has_image: bool = True
    is_binary: bool = False
    """`values` are the `strength` of a binary detector, so they are thresholded for display."""

    @property
    def shape(self) -> tuple[int, int]:
        """The image's height and width."""
        return self.loaded_image.image.shape[:2]


def copy_map(edge_map: MapData, **changes: Any) -> MapData:
    """Like `dataclasses.replace`, but also for subclasses that have another constructor."""
    return MapData(**{field.name: getattr(edge_map, field.name) for field in fields(MapData)} | changes)


def resolve_threshold(edge_map: MapData, threshold: float | str | None) -> float:
    """Return `threshold`, or the map's default if it is None or "auto"."""
    return edge_map.threshold if threshold is None or isinstance(threshold, str) else threshold


def resize_values(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize a uint8 or float32 map, clipping the interpolated floats to [0, 1]."""
    resized = resize(values, shape)
    if resized is values or resized.dtype == np.uint8:
        return resized
    return resized.clip(0, 1, out=resized)


def clear_pixels(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `values` with zeros where the boolean `mask`, of any resolution, is set."""
    return values * (resize(mask.view(np.uint8), values.shape, nearest=True) == 0)


def render_map(edge_map: MapData, size: int | None = None, threshold: float | None = None) -> np.ndarray:
    """Return the map as uint8 or float32 pixels.

    Args:
        edge_map: The map.
        size: The output's longer side in pixels. The default is the image's.
        threshold: Binarise the map at this strength.
    """
    shape = scale_shape_to_side(edge_map.shape, size)
    if edge_map.thin and shape != edge_map.values.shape:
        # Resampling would break or alias one-pixel lines, so they are traced and redrawn.
        return trace_lines(edge_map, TraceOptions(threshold or 0)).draw(size=size, graded=threshold is None)
    values = resize_values(edge_map.values, shape)
    if threshold is None:
        return values
    is_edge = to_float(values) >= np.float32(threshold) if threshold else values > 0
    return is_edge.view(np.uint8) * np.uint8(255)


def trace_lines(edge_map: MapData, options: TraceOptions) -> "Lines":
    """Trace the map into unordered lines, in the image's pixel coordinates."""
    from edgehub.tracing.pipeline import trace_edge_map
    from edgehub.vector.lines import Lines

    loaded_image = edge_map.loaded_image
    refinement_shape = max(edge_map.shape, edge_map.values.shape)
    paths = trace_edge_map(
        to_float(edge_map.values),
        resize(loaded_image.image, refinement_shape) if edge_map.has_image else None,
        replace(
            options,
            threshold=resolve_threshold(edge_map, options.threshold),
            min_length=options.min_length and options.min_length * refinement_shape[0] / edge_map.shape[0],
        ),
        is_thin=edge_map.thin,
        strokes=edge_map.finds == "strokes",
        gamma=loaded_image.gamma or 1.0,
    )
    traced_shape = refinement_shape if edge_map.has_image else edge_map.values.shape
    if traced_shape != edge_map.shape:
        paths = paths.rescale(traced_shape, edge_map.shape)
    return Lines.from_paths(paths, edge_map.shape, loaded_image.calibration, "")
