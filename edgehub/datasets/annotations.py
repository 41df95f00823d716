"""Reads annotation files as boundaries, regions or objects, with one layer per annotator.

MATLAB files in the Berkeley and PASCAL formats declare their content. Any other file is an annotation image,
which is interpreted in three steps:

1. `parse_annotation_image` finds its background value and removes anti-aliasing and compression noise.
2. `infer_annotation_kind` decides, once for a whole dataset, whether the images show lines or regions.
3. `extract_boundaries` and `read_objects` convert each image according to that `AnnotationKind`.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self, cast

import cv2
import numpy as np

from edgehub._utils.concurrency import map_in_threads
from edgehub.errors import InputError, UsageError, format_parameter
from edgehub.imaging.morphology import find_label_boundaries, skeletonise_mask
from edgehub.io.errors import prefix_errors_with_path
from edgehub.io.images import extract_single_channel, get_single_matrix, read_array, read_mat

_LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")
# More distinct values than this suggest anti-aliasing or compression, not annotators or classes.
_MAX_LABEL_VALUE_COUNT = 16
_MAX_NOISE_FRACTION = 0.3  # of the contrast between foreground and background

# A connected component is a line or a region according to its mean width and its elongation (length / width).
_MAX_THIN_LINE_WIDTH_PX = 2.5
_MAX_STROKE_WIDTH_PX = 8
_MIN_REGION_WIDTH_PX = 14
_MIN_LINE_ELONGATION = 8
_MIN_MAJORITY_FRACTION = 0.8  # of a dataset's foreground pixels, to decide between lines and regions

_MAX_COMPONENTS_PER_INSTANCE = 1.5  # on average; more indicate class labels
_MAX_THIN_BLOCK_FRACTION = 0.02  # filled 2x2 blocks per pixel of a line that is already thin


@dataclass(frozen=True)
class AnnotationKind:
    """How a dataset's annotation images are interpreted.

    Attributes:
        name: "lines"; "regions"; "cells", for regions separated by walls; or "exact", for lines that are not
            thinned.
        threshold: For graded lines, the fraction of `max_contrast` from which a pixel is a boundary.
        max_contrast: The dataset's largest absolute difference between a pixel and its background.
        background: For regions, "dark" or "light".
        has_instance_labels: Whether each value is one object. Otherwise each connected component is.
    """

    name: str
    threshold: float | None = None
    max_contrast: float = 1.0
    background: str | None = None
    has_instance_labels: bool = False

    @classmethod
    def parse(cls, text: str) -> "AnnotationKind":
        """Parse a value of the `annotations` parameter, such as "lines:0.3" or "regions:dark"."""
        match = re.fullmatch(r"(lines|regions|cells|exact)|lines:(0?\.\d+|1\.?0*)|regions:(dark|light)", text)
        if not match or float(match[2] or 1) == 0:
            raise UsageError(
                f"{format_parameter('annotations', text)} is invalid: expected lines, regions, cells, exact, "
                "regions:dark, regions:light, or lines:THRESHOLD with a threshold in (0, 1]"
            )
        name, threshold, background = match.groups()
        if threshold:
            return cls("lines", threshold=float(threshold))
        return cls("regions", background=background) if background else cls(name)

    @property
    def has_objects(self) -> bool:
        return self.name in ("regions", "cells")

    def __str__(self) -> str:
        return self.name if self.threshold is None else f"lines:{self.threshold:g}"


EXACT = AnnotationKind("exact")


class ExactAnnotations(np.ndarray):
    """A boolean array of annotations that a `Scorer` must not thin, such as an official dataset's."""

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False, /) -> Any:
        """Keep the subclass through boolean masking, and return plain arrays and scalars otherwise."""
        if array.dtype == bool and array.shape == self.shape:
            return array.view(type(self))
        return np.asarray(array)[()] if return_scalar else np.asarray(array)


class AnnotationImage(NamedTuple):
    """One annotator's image, relative to its background."""

    differences: np.ndarray
    """The signed difference between each pixel and `background_value`, (H, W)."""
    labels: np.ndarray | None
    """Denoised float32 labels, with 0 for the background. None if the foreground is graded."""
    background_value: float = 0.0
    """The most frequent stored value."""


class ShapeEvidence(NamedTuple):
    """Foreground pixel counts, by the shape of their connected component. They are additive over files."""

    line_pixels: float = 0
    region_pixels: float = 0
    ambiguous_pixels: float = 0
    graded_pixels: float = 0

    @classmethod
    def from_sum(cls, terms: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*terms, strict=True)))


class AnnotationStatistics(NamedTuple):
    """Counts that decide how masks and label images encode objects. They are additive over files."""

    file_count: int = 0
    walled_file_count: int = 0
    """Files in which narrow black walls partition the rest of the image into cells."""
    border_pixels: int = 0
    light_border_pixels: int = 0
    """Pixels on the image border that have their file's maximum value."""
    foreground_value_count: int = 0
    foreground_component_count: int = 0

    @classmethod
    def from_image(cls, image: AnnotationImage) -> Self:
        if image.labels is None or not image.labels.any():
            return cls()
        values = _restore_values(image)
        components = label_components(values)
        border = np.concatenate([*values[[0, -1]], *values.T[[0, -1]]])
        is_foreground = values != values.flat[np.argmin(image.labels)]

        black = measure_shape_evidence(AnnotationImage(values, (values == 0).astype(np.float32)))
        is_black_narrow = 2 * black.region_pixels < sum(black)
        cell_areas = np.bincount(components[values != 0], minlength=1)
        is_partitioned = 2 * cell_areas.max() < cell_areas.sum()
        return cls(
            file_count=1,
            walled_file_count=int(is_black_narrow and is_partitioned),
            border_pixels=len(border),
            light_border_pixels=int((border == values.max()).sum()),
            foreground_value_count=len(np.unique(values[is_foreground])),
            foreground_component_count=len(np.unique(components[is_foreground])),
        )

    @classmethod
    def from_sum(cls, terms: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*terms, strict=True)))

    @property
    def has_cell_walls(self) -> bool:
        return 2 * self.walled_file_count > self.file_count

    @property
    def background(self) -> str:
        return "light" if 2 * self.light_border_pixels > self.border_pixels else "dark"

    @property
    def has_instance_labels(self) -> bool:
        """Whether files have several foreground values, and most values are one connected component."""
        return (
            self.foreground_value_count > self.file_count
            and self.foreground_component_count < _MAX_COMPONENTS_PER_INSTANCE * self.foreground_value_count
        )


# Parsing an annotation image


def parse_annotation_image(array: np.ndarray, lossy: bool) -> AnnotationImage:
    """Find the background of an annotation image, and its labels if it has discrete ones.

    Args:
        array: The stored pixels, (H, W) or (H, W, channels). Each distinct colour is a label.
        lossy: Whether the file format has lossy compression.

    Raises:
        InputError: If the values are not finite numbers.
    """
    values = extract_single_channel(array)
    is_colour = values is None
    if values is None:
        values = array[..., :3].astype(np.int64) @ (1 << 32, 1 << 16, 1)
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
        raise InputError(f"contains {values.dtype} values that are not finite numbers")

    unique_values, counts = np.unique(values, return_counts=True)
    background_rank = int(counts.argmax())
    background_value = float(unique_values[background_rank])
    differences = values - background_value
    ranks = np.searchsorted(unique_values, values)
    labels = np.where(ranks == background_rank, 0, ranks + (ranks < background_rank)).astype(np.float32)
    if len(unique_values) <= 2:
        return AnnotationImage(differences, labels, background_value)

    contrast = np.abs(differences) / np.abs(differences).max()
    is_interior = cv2.morphologyEx(labels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    is_intermediate = (contrast > _MAX_NOISE_FRACTION / 3) & (contrast < 1 - _MAX_NOISE_FRACTION / 3)
    has_intermediate_regions = (is_interior & is_intermediate).any()
    is_blurred = lossy or (len(unique_values) > _MAX_LABEL_VALUE_COUNT and not has_intermediate_regions)
    if is_blurred and not is_colour and _is_noisy_binary(contrast):
        return AnnotationImage(differences, (contrast > 0.5).astype(np.float32), background_value)
    is_graded = lossy or not _is_piecewise_constant(labels, is_interior)
    return AnnotationImage(differences, None if is_graded else labels, background_value)


def _is_noisy_binary(contrast: np.ndarray) -> bool:
    """Return whether intermediate values occur only along the boundary of a high-contrast foreground."""
    foreground = (contrast > 0.5).view(np.uint8)
    is_near_boundary = cv2.morphologyEx(foreground, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) > 0
    is_outlier = (contrast > _MAX_NOISE_FRACTION) & (contrast < 1 - _MAX_NOISE_FRACTION) & ~is_near_boundary
    return bool(is_outlier.sum() <= 0.01 * foreground.sum() and np.median(contrast[foreground > 0]) > 0.65)


def _is_piecewise_constant(labels: np.ndarray, is_interior: np.ndarray) -> bool:
    """Return whether adjacent foreground pixels mostly share a label, unlike in an average of annotators."""
    is_foreground = labels > 0
    local_max = cv2.dilate(labels, None)
    local_min = cv2.erode(np.where(is_foreground, labels, np.float32(np.inf)), None)
    if (local_max != local_min)[is_foreground].mean() < 0.15:
        return True
    label_has_interior = np.isin(labels[is_foreground], np.unique(labels[is_interior]))
    return bool(label_has_interior.mean() > 0.9 and is_interior[is_foreground].mean() > 0.25)


def _restore_values(image: AnnotationImage) -> np.ndarray:
    """Return a label image's stored values; for a binary mask, 0 where it is dark and 1 elsewhere."""
    assert image.labels is not None
    if image.labels.max() > 1:
        return image.differences + image.background_value
    is_foreground = image.labels > 0
    is_foreground_dark = image.differences[is_foreground].sum() < 0
    return (is_foreground ^ is_foreground_dark).astype(float)


def label_components(labels: np.ndarray) -> np.ndarray:
    """Label the 4-connected components of equal value in an (H, W) array, as int32 from 1."""
    from edgehub.geometry import components  # It imports numba, which listing datasets does not need.

    # Files store labels in many dtypes, each of which would be compiled separately.
    return components.label_components(np.asarray(labels, float))[0] + 1


# Inferring a dataset's annotation kind


def measure_shape_evidence(image: AnnotationImage) -> ShapeEvidence:
    """Classify each foreground component as a line or a region, by its mean width and its elongation."""
    if (labels := image.labels) is None:
        return ShapeEvidence(graded_pixels=int(np.count_nonzero(image.differences)))
    # Removing the pixels next to a higher label separates regions that touch.
    foreground = ((labels > 0) & (cv2.dilate(labels, None) == labels)).view(np.uint8)
    component_count, components = cv2.connectedComponents(foreground)
    distances = cv2.distanceTransform(foreground, cv2.DIST_L2, 3)
    areas = np.bincount(components.ravel(), minlength=component_count)[1:]
    distance_sums = np.bincount(components.ravel(), distances.ravel(), component_count)[1:]
    widths = 4 * distance_sums / areas - 2  # a strip of width w has a mean distance of (w + 2) / 4
    is_elongated = areas > _MIN_LINE_ELONGATION * widths**2
    is_line = (widths <= _MAX_THIN_LINE_WIDTH_PX) | (is_elongated & (widths <= _MAX_STROKE_WIDTH_PX))
    is_region = ~is_line & (~is_elongated | (widths > _MIN_REGION_WIDTH_PX))
    return ShapeEvidence(areas[is_line].sum(), areas[is_region].sum(), areas[~is_line & ~is_region].sum())


def select_annotation_kind(evidence: ShapeEvidence, source_name: str) -> AnnotationKind | None:
    """Return "lines" or "regions" by majority, or None if there are no foreground pixels.

    Raises:
        InputError: If neither kind has a clear majority.
    """
    if not sum(evidence):
        return None
    if max(evidence.line_pixels, evidence.region_pixels) < _MIN_MAJORITY_FRACTION * sum(evidence):
        raise InputError(
            f"the annotations of {source_name} could be thick lines or narrow regions: pass "
            f"{format_parameter('annotations', 'lines')} or {format_parameter('annotations', 'regions')}"
        )
    return AnnotationKind("lines" if evidence.line_pixels > evidence.region_pixels else "regions")


def infer_annotation_kind(
    paths: Sequence[Path], requested: AnnotationKind | None, source_name: str
) -> AnnotationKind | None:
    """Infer one annotation kind for all files, or complete the `requested` one.

    Args:
        paths: The annotation files.
        requested: The kind that the user set, if any.
        source_name: The name of the dataset or file, for messages.

    Returns:
        The kind, or `requested` if none of the files is an annotation image.

    Raises:
        InputError: If the annotations are empty, ambiguous, or graded without a threshold.
    """
    if requested and requested.threshold is None and requested.name != "regions":
        return requested

    evidence_by_path: dict[Path, ShapeEvidence] = {}
    max_contrast = 0.0
    for path, measurement in zip(paths, map_in_threads(_measure_file, paths), strict=True):
        if measurement:
            evidence_by_path[path], contrast = measurement
            max_contrast = max(max_contrast, contrast)
    if not evidence_by_path:
        return requested
    if requested and requested.has_objects:
        return _infer_object_encoding(requested, list(evidence_by_path))

    total = ShapeEvidence.from_sum(evidence_by_path.values())
    if not sum(total):
        raise InputError(f"the annotations of {source_name} are all empty")
    if requested:
        return replace(requested, max_contrast=max_contrast)
    for path, evidence in evidence_by_path.items():
        if evidence.graded_pixels:
            raise InputError(f"{path}: {_format_graded_message()}")
    kind = select_annotation_kind(total, source_name)
    return _infer_object_encoding(kind, list(evidence_by_path)) if kind and kind.has_objects else kind


def _measure_file(path: Path) -> tuple[ShapeEvidence, float] | None:
    """Return the shape evidence and the maximum contrast of an annotation image, or None for other files."""
    with suppress(InputError):  # an unreadable file is reported when its sample is read
        if isinstance(content := _load_file(path), AnnotationImage):
            return measure_shape_evidence(content), float(np.abs(content.differences).max())
    return None


def _infer_object_encoding(kind: AnnotationKind, paths: Sequence[Path]) -> AnnotationKind:
    """Complete a "regions" kind: infer its background, and detect instance labels and cell walls."""

    def compute_statistics(path: Path) -> AnnotationStatistics:
        return AnnotationStatistics.from_image(cast(AnnotationImage, _load_file(path)))

    statistics = AnnotationStatistics.from_sum(map_in_threads(compute_statistics, paths))
    if statistics.has_cell_walls and not kind.background:
        return AnnotationKind("cells")
    return replace(
        kind,
        background=kind.background or statistics.background,
        has_instance_labels=statistics.has_instance_labels,
    )


def _format_graded_message() -> str:
    return (
        "has graded values, so it is neither a binary boundary map nor a label image. If it is an average of "
        f"annotators, threshold it at a fraction of the maximum, as in "
        f"{format_parameter('annotations', 'lines:0.3')}"
    )


# Converting an annotation image to boundaries and objects


def extract_boundaries(image: AnnotationImage, kind: AnnotationKind) -> np.ndarray:
    """Return the boolean (H, W) boundary map of one annotator's image.

    Raises:
        InputError: If the image is graded and `kind` has no threshold.
    """
    if kind.threshold is not None:
        return _thin_strokes(np.abs(image.differences) >= kind.threshold * kind.max_contrast * (1 - 1e-3))
    if image.labels is None:
        raise InputError(_format_graded_message())
    if kind.name == "regions":
        return compute_centred_borders(image.labels)
    if kind.name == "cells":  # a boundary on each side of a wall would make the wall an object
        return compute_centred_borders(_label_cells(image))
    return image.labels > 0 if kind == EXACT else _thin_strokes(image.labels > 0)


def compute_centred_borders(labels: np.ndarray) -> np.ndarray:
    """Return a boolean map of the boundaries between labels, one pixel wide and without a directional bias.

    Of two adjacent pixels with different labels, the one with less support is marked, as it is nearer to the
    subpixel boundary. Support is the binomially weighted count of equal labels in a 5x5 window. Along a
    straight boundary the supports tie, and the lower label is marked, so that no region is shifted.
    """
    height, width = labels.shape
    padded = np.pad(labels, 2, "edge")
    support = np.zeros(labels.shape, np.int16)
    weights = (1, 4, 6, 4, 1)
    for y, x in np.ndindex(5, 5):
        support += (padded[y : y + height, x : x + width] == labels) * np.int16(weights[y] * weights[x])

    boundaries = np.zeros(labels.shape, bool)
    for output, values, scores in ((boundaries, labels, support), (boundaries.T, labels.T, support.T)):
        differs = values[1:] != values[:-1]
        marks_second = (scores[1:] < scores[:-1]) | ((scores[1:] == scores[:-1]) & (values[1:] < values[:-1]))
        output[1:] |= differs & marks_second
        output[:-1] |= differs & ~marks_second
    return skeletonise_mask(boundaries)


def _thin_strokes(lines: np.ndarray) -> np.ndarray:
    """Skeletonise wide strokes. A mask that is already thin is returned unchanged."""
    filled_blocks = cv2.erode(lines.view(np.uint8), np.ones((2, 2), np.uint8), borderValue=0)
    is_wide = np.count_nonzero(filled_blocks) > _MAX_THIN_BLOCK_FRACTION * np.count_nonzero(lines)
    return skeletonise_mask(lines) if is_wide else lines


def _label_objects(image: AnnotationImage, kind: AnnotationKind) -> np.ndarray:
    """Return int32 object labels, with 0 for the background."""
    values = _restore_values(image)
    if kind.has_instance_labels:
        labels = np.unique(values, return_inverse=True)[1] + 1
    else:
        labels = label_components(values)
    if kind.background == "light":
        background_value = values.max()
    else:  # in labels that start above 0, the minimum is a background only if it is the most frequent value
        background_value = image.background_value if values.min() == image.background_value else 0
    return np.where(values == background_value, 0, labels).astype(np.int32)


def _label_cells(image: AnnotationImage) -> np.ndarray:
    """Label the regions between walls, and assign each wall pixel to the nearest region.

    The walls are the less frequent value of a binary mask, or the zeros of a label image.
    """
    from scipy.ndimage import distance_transform_edt

    assert image.labels is not None
    values = _restore_values(image)
    is_wall = image.labels > 0 if image.labels.max() <= 1 else values == 0
    nearest_indices = distance_transform_edt(is_wall, return_distances=False, return_indices=True)
    return label_components(values)[tuple(nearest_indices)]


# Reading files


def read_annotations(path: Path, kind: AnnotationKind | None = None) -> np.ndarray:
    """Read a file as boolean boundary maps, (annotators, H, W).

    A Berkeley or PASCAL .mat file is read as its benchmark specifies. Any other file is read as `kind`, which
    by default is inferred from this file alone.
    """
    if not isinstance(content := _load_file(path), AnnotationImage):
        return content
    if not content.differences.any():
        return np.zeros((1, *content.differences.shape), bool)
    kind = kind or infer_annotation_kind([path], None, str(path))
    assert kind
    with prefix_errors_with_path(path):
        return extract_boundaries(content, kind)[None]


def read_boundary_images(paths: Sequence[Path]) -> np.ndarray:
    """Read one white-on-black image per annotator as boolean boundary maps, (annotators, H, W)."""
    layers: list[np.ndarray] = []
    for path in paths:
        with prefix_errors_with_path(path):
            values = extract_single_channel(read_array(path))
            if values is None:
                raise InputError("is a colour image; expected white lines on black")
            if layers and values.shape != layers[0].shape:
                raise InputError(f"has shape {values.shape}, but {paths[0]} has shape {layers[0].shape}")
        layers.append(values > values.max() / 2)
    return np.stack(layers)


def read_objects(path: Path, kind: AnnotationKind) -> np.ndarray | None:
    """Read a mask or a label image as (H, W) object labels, with 0 for the background.

    Returns None for a Berkeley or PASCAL .mat file.
    """
    if not isinstance(content := _load_file(path), AnnotationImage):
        return None
    if content.labels is None:
        raise InputError(f"{path}: {_format_graded_message()}")
    return _label_cells(content) if kind.name == "cells" else _label_objects(content, kind)


def read_regions(path: Path, kind: AnnotationKind | None = None) -> np.ndarray:
    """Read a file as segmentations: non-negative integer labels, (annotators, H, W).

    Raises:
        InputError: If the file contains only boundaries.
    """
    if kind and kind.has_objects and (objects := read_objects(path, kind)) is not None:
        # Each connected component of the background is a region too.
        return np.where(objects, objects, objects.max() + label_components(objects))[None]
    with prefix_errors_with_path(path):
        variables = read_mat(path) if path.suffix.lower() == ".mat" else {}
        if "LabelMap" in variables:  # class labels, each of which can have several components
            return label_components(variables["LabelMap"])[None]
        annotators = _list_annotators(variables.get("groundTruth"))
        if not all(isinstance(annotator, dict) and "Segmentation" in annotator for annotator in annotators):
            raise InputError("contains lines, but no regions")
        layers = _stack_layers([annotator["Segmentation"] for annotator in annotators])
        return layers if layers.dtype.kind == "u" else np.unique(layers, return_inverse=True)[1]


def _load_file(path: Path) -> np.ndarray | AnnotationImage:
    """Return the boundary maps of a Berkeley or PASCAL .mat file, or else the parsed annotation image."""
    with prefix_errors_with_path(path):
        if path.suffix.lower() != ".mat":
            return parse_annotation_image(read_array(path), lossy=path.suffix.lower() in _LOSSY_SUFFIXES)
        variables = read_mat(path)
        if (ground_truth := variables.get("groundTruth")) is not None:
            if getattr(ground_truth, "dtype", object) == np.dtype(object):  # a cell array or a struct
                return _parse_berkeley_boundaries(ground_truth)
            variables = {"groundTruth": ground_truth}
        if "LabelMap" in variables:
            return find_label_boundaries(variables["LabelMap"])[None]
        return parse_annotation_image(get_single_matrix(variables), lossy=False)


def _parse_berkeley_boundaries(ground_truth: Any) -> np.ndarray:
    layers = []
    for annotator in _list_annotators(ground_truth):
        if isinstance(annotator, np.ndarray) and annotator.ndim == 2 and len(np.unique(annotator)) <= 2:
            annotator = {"Boundaries": parse_annotation_image(annotator, lossy=False).labels}
        if not isinstance(annotator, dict) or not {"Boundaries", "Segmentation"} & set(annotator):
            raise InputError("groundTruth contains no binary matrix, Boundaries field or Segmentation field")
        if (boundaries := annotator.get("Boundaries")) is not None:
            layers.append(boundaries > 0)
        else:
            layers.append(find_label_boundaries(annotator["Segmentation"]))
    return _stack_layers(layers)


def _list_annotators(ground_truth: Any) -> Any:
    return ground_truth if isinstance(ground_truth, list | np.ndarray) else [ground_truth]


def _stack_layers(layers: list[np.ndarray]) -> np.ndarray:
    shapes = [layer.shape for layer in layers]
    if len(set(shapes)) != 1:
        raise InputError(f"groundTruth must contain one or more layers of equal shape, got shapes {shapes}")
    return np.stack(layers)
