"""The `Detector` base class, and inference: downscaling, tiling, scale averaging and output validation."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from typing import Any, Literal

import numpy as np

from edgehub._utils.validation import validate_arguments
from edgehub.detection.inputs import load_input
from edgehub.detection.maps import MapData, clear_pixels, render_map, resize_values
from edgehub.errors import DetectorError, UsageError, check_range, format_parameter
from edgehub.imaging.conversion import convert_image, fit_shape, resize, to_float
from edgehub.imaging.tiling import compute_tiles
from edgehub.io.encoders import PngMetadata
from edgehub.io.images import LoadedImage
from edgehub.models.model import Model, guard_inference
from edgehub.options.common import DetectorOptions, ReadOptions

MULTISCALE_FACTORS = (0.5, 1.0, 1.5)
_MAX_FLOAT_RESAMPLING_PIXELS = 4_000_000  # a larger image stays in uint8, to save time and memory
_FLOAT32_ONE_BITS = np.float32(1).view(np.uint32)


class Detector(Model):
    """Base class of edge detectors: subclass it and implement `detect`.

    The typed keywords of `__init__` are the detector's options, and the attributes declare its capabilities.
    Users call the instance, which reads the image, tiles or downscales it, and validates the result.
    """

    takes: Literal["rgb", "grey", "rgb8", "grey8", "rgb-any", "grey-any", "any"] = "rgb"
    """What `detect` receives: (H, W, 3) or (H, W); float32 in [0, 1], uint8 ("8") or either ("any")."""
    gives: Literal["float", "uint8"] = "float"
    """What `detect` returns: floats in [0, 1], or uint8 in [0, 255]."""
    has_strength: bool = False
    """`detect` is binary, and `strength` returns the graded map. Overriding `strength` implies it."""
    thin: bool = False
    """The map is already one pixel wide, so non-maximum suppression is skipped."""
    finds: Literal["steps", "strokes"] = "steps"
    """Whether it detects step edges between regions, or the centrelines of strokes."""
    threshold: float = 0.5
    """The default threshold of `strength`, for `threshold="auto"` and the pixel metrics."""
    max_side: int | None = None
    """Larger images are downscaled to this side length, and their maps are upscaled."""
    scales: tuple[float, ...] = (1.0,)
    """The map is averaged over the image resized by each of these factors."""
    reach: int | None = None
    """The radius of the receptive field in pixels. Declaring it enables tiling of large images."""
    alignment: int = 1
    """Tile origins are multiples of this many pixels."""
    batch_size: int = 1
    """The preferred number of images for `detect_batch`."""

    def __init_subclass__(cls, **keywords: Any) -> None:
        """Fill in the declarations that the subclass omits."""
        super().__init_subclass__(**keywords)
        # The most derived class that either declares has_strength or defines strength decides.
        nearest = next(base for base in cls.__mro__ if vars(base).keys() & {"has_strength", "strength"})
        if "has_strength" not in vars(nearest):
            cls.has_strength = True

    @validate_arguments
    def __call__(self, picture: Any, *, max_side: int | None = None) -> np.ndarray:
        """Compute the edge map of an image.

        Args:
            picture: A path, a file's bytes, a PIL image, an RGB array or a tensor.
            max_side: Downscale larger images to this side length; 0 disables it. Default: the detector's.

        Returns:
            The edge map: float32 (H, W) in [0, 1].

        Raises:
            InputError: The image cannot be read.
            DetectorError: The detector failed or returned an invalid map.
        """
        loaded_image = load_input(picture, ReadOptions(), refines_edges=False)
        return _compute_display_map(self, loaded_image, DetectorOptions(max_side).max_side)

    @abstractmethod
    def detect(self, image: np.ndarray) -> np.ndarray:
        """Return the (H, W) edge map of `image`, whose form `takes` declares."""

    def strength(self, image: np.ndarray) -> np.ndarray:
        """Return a graded (H, W) float map in [0, 1] for threshold sweeps. Override if `detect` is binary."""
        return self.detect(image)

    def detect_batch(self, images: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """Return the edge maps of several images of the same size."""
        return [self.detect(image) for image in images]

    def create_module(self) -> Any:
        """Return a differentiable torch equivalent of `detect`. Override it to support `edgehub.nn`.

        The module maps RGB in [0, 1], (N, 3, H, W), to edge maps in [0, 1], (N, 1, H, W).
        """
        raise UsageError(
            f"{self.name} is not differentiable, because it does not implement create_module; "
            "use a network or sobel"
        )


def build_png_metadata(
    detector: Detector, thin: bool, multiscale: bool = False, settings: Sequence[str] = ()
) -> PngMetadata:
    """Return the metadata that a saved map of this detector carries."""
    threshold = float(detector.threshold)
    return PngMetadata(detector.label, thin, multiscale, detector.trained_on, threshold, tuple(settings))


def resolve_max_side(detector: Detector, max_side: int | None) -> int | None:
    """Return the limit on the input's side: `max_side`, or else the detector's. None means no limit."""
    return detector.max_side if max_side is None else max_side or None


def is_downscaled(detector: Detector, loaded_image: LoadedImage, max_side: int | None) -> bool:
    limit = resolve_max_side(detector, max_side)
    return bool(limit and max(loaded_image.image.shape[:2]) > limit)


def compute_maps(
    detector: Detector, loaded_images: Sequence[LoadedImage], max_side: int | None, strength: bool = True
) -> list[MapData]:
    """Run the detector on each image at its working resolution.

    With `strength=False`, a binary detector applies its own threshold, which can be faster.
    """
    images = [_downscale_image(detector, loaded_image.image, max_side) for loaded_image in loaded_images]
    metadata = build_png_metadata(detector, detector.thin)
    edge_maps = []
    for values, loaded_image in zip(run_detector(detector, images, strength), loaded_images, strict=True):
        if loaded_image.nodata_mask is not None:
            values = clear_pixels(values, loaded_image.nodata_mask)
        edge_map = MapData(values, loaded_image, detector.threshold, detector.thin, detector.finds, metadata)
        edge_map.is_binary = strength and detector.has_strength
        edge_maps.append(edge_map)
    return edge_maps


def compute_edge_map(
    detector: Detector, image: np.ndarray, max_side: int | None, strength: bool = False
) -> np.ndarray:
    """Return the detector's map, or its `strength`, as float32 at the size of an image from `read_image`."""
    if not strength:
        return _compute_display_map(detector, LoadedImage(image), max_side)
    (edge_map,) = compute_maps(detector, [LoadedImage(image)], max_side)
    return to_float(render_map(edge_map))


def run_multiscale(
    detector: Detector,
    image: np.ndarray,
    max_side: int | None = None,
    scales: Sequence[float] = MULTISCALE_FACTORS,
) -> np.ndarray:
    """Return the strength averaged over `scales` and horizontal flips (test-time augmentation)."""

    def average_flips(scaled: np.ndarray) -> np.ndarray:
        original, flipped = run_detector(detector, [scaled, scaled[:, ::-1].copy()], strength=True)
        return (to_float(original) + to_float(flipped)[:, ::-1]) / 2

    mean = _average_scales(scales, average_flips, _downscale_image(detector, image, max_side))
    return resize_values(mean, image.shape[:2])


def run_detector(
    detector: Detector, images: Sequence[np.ndarray], strength: bool = False
) -> list[np.ndarray]:
    """Return each image's validated map at the image's size: float32, or uint8 if `gives` is uint8."""
    run_batch = partial(_run_tiled, detector, strength=strength and detector.has_strength)
    if detector.scales != (1,):
        inputs = (_prepare_resampling(detector, image) for image in images)
        return [
            _average_scales(detector.scales, lambda scaled: run_batch([scaled])[0], image) for image in inputs
        ]
    batches = (list(batch) for _, batch in groupby(images, lambda image: image.shape[:2]))
    return [values for batch in batches for values in run_batch(batch)]


def _compute_display_map(detector: Detector, loaded_image: LoadedImage, max_side: int | None) -> np.ndarray:
    """Return the map of `detect`, at the image's size. A binary map is thresholded after upscaling."""
    strength = is_downscaled(detector, loaded_image, max_side)
    (edge_map,) = compute_maps(detector, [loaded_image], max_side, strength)
    return to_float(render_map(edge_map, threshold=edge_map.threshold if edge_map.is_binary else None))


def _downscale_image(detector: Detector, image: np.ndarray, max_side: int | None) -> np.ndarray:
    limit = resolve_max_side(detector, max_side)
    check_range(format_parameter("max_side"), limit or 0, 0)
    shape = fit_shape(image.shape, limit)
    return image if shape == image.shape[:2] else resize(_prepare_resampling(detector, image), shape)


def _prepare_resampling(detector: Detector, image: np.ndarray) -> np.ndarray:
    """Convert a network's input to float32, because a network amplifies the rounding of resampled uint8."""
    is_small = image.shape[0] * image.shape[1] <= _MAX_FLOAT_RESAMPLING_PIXELS
    return to_float(image) if detector.takes == "rgb-any" and is_small else image


def _average_scales(
    scales: Sequence[float], compute_map: Callable[[np.ndarray], np.ndarray], image: np.ndarray
) -> np.ndarray:
    total = np.zeros(image.shape[:2], np.float32)
    for scale in scales:
        scaled = resize(image, fit_shape(image.shape, None, scale))
        total += resize(to_float(compute_map(scaled)), total.shape)
    return (total / len(scales)).clip(0, 1)


def _run_tiled(detector: Detector, images: list[np.ndarray], strength: bool) -> list[np.ndarray]:
    shape = images[0].shape[:2]
    tiles = compute_tiles(shape, detector.reach, detector.alignment)
    if len(tiles) == 1:
        return _run_validated(detector, images, strength)
    maps = []
    for image in images:
        values = np.empty(shape, np.uint8 if detector.gives == "uint8" and not strength else np.float32)
        for tile in tiles:
            values[tile.target] = _run_validated(detector, [image[tile.source]], strength)[0][tile.valid]
        maps.append(values)
    return maps


def _run_validated(detector: Detector, images: list[np.ndarray], strength: bool) -> list[np.ndarray]:
    inputs = [_prepare_input(detector, image) for image in images]
    with guard_inference(detector):
        maps = [*map(detector.strength, inputs)] if strength else list(detector.detect_batch(inputs))
        if len(maps) != len(inputs):
            raise DetectorError(f"{detector.name} returned {len(maps)} maps for {len(inputs)} images")
        return [_validate_output(detector, values, inputs[0].shape[:2], strength) for values in maps]


def _prepare_input(detector: Detector, image: np.ndarray) -> np.ndarray:
    """Convert the image to a new array, because a detector may modify its input."""
    converted = convert_image(image, detector.takes)
    return converted.copy() if converted is image else converted


def _validate_output(
    detector: Detector, values: object, shape: tuple[int, ...], strength: bool
) -> np.ndarray:
    def make_error(problem: str) -> DetectorError:
        return DetectorError(f"{detector.name} returned {problem}")

    if not isinstance(values, np.ndarray):
        raise make_error(f"a {type(values).__name__}; expected a numpy array")
    if values.shape != shape:
        raise make_error(f"shape {values.shape}; expected {shape}")
    if detector.gives == "uint8" and not strength:
        if values.dtype != np.uint8:
            raise make_error(f"{values.dtype}; it declares uint8")
    elif values.dtype.kind not in "fb":
        raise make_error(f"{values.dtype}; expected float32 in [0, 1]")
    elif values.dtype == np.float32 and values.view(np.uint32).max() <= _FLOAT32_ONE_BITS:
        pass  # a single pass over the bit patterns excludes NaN, negative values and values above 1
    elif np.isnan(minimum := values.min()):
        raise make_error("NaN")
    elif minimum < 0 or values.max() > 1:
        raise make_error(f"values from {minimum:.7g} to {values.max():.7g}; expected [0, 1]")
    # A detector that is not thread-safe may reuse its output buffer.
    dtype = np.uint8 if values.dtype == np.uint8 else np.float32
    return values.astype(dtype, order="C", copy=not detector.thread_safe)
