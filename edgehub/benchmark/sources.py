"""`MapSource`, which supplies the edge maps of one row of results, and its implementations for models."""

import copy
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from math import nan
from typing import Any

import numpy as np

from edgehub.datasets.annotations import compute_centred_borders
from edgehub.datasets.base import Sample
from edgehub.detection.adapters import FunctionDetector
from edgehub.detection.detector import (
    Detector,
    build_png_metadata,
    compute_edge_map,
    resolve_max_side,
    run_multiscale,
)
from edgehub.io.encoders import PngMetadata
from edgehub.models.model import Execution, Model
from edgehub.models.serialisation import PortableModel
from edgehub.plugins.registry import get_registry
from edgehub.scoring.protocol import Protocol
from edgehub.segmentation.segmenter import Segmenter, resize_labels, run_segmenter

MapFunction = Callable[[np.ndarray], np.ndarray]

# Latency is measured until either limit is reached, on at least two images.
_MAX_TIMED_IMAGE_COUNT = 20
_MAX_TIMED_SECONDS = 1.0


class MapSource(ABC):
    """Supplies an edge map for each sample."""

    metadata: PngMetadata
    """Describes the maps. Its `trained_on` is None if the training data is unknown."""
    settings: dict[str, Any]
    runs_on: dict[str, str] = {}
    pixel_format = "grey-any"
    """The format to which maps are converted before they are scored."""
    is_function = False
    """Whether the maps come from a user-defined function, so that their polarity is checked for each map."""
    has_thin_lines = False
    """Whether the maps were measured to be one pixel wide, regardless of `metadata.thin`."""

    def prepare(self, samples: Sequence[Sample], protocol: Protocol) -> float:
        """Validate the source before scoring, and return its latency per image in milliseconds, or NaN."""
        return nan

    def get_label_function(self) -> MapFunction | None:
        """Return a picklable function from an image to its object labels, if the source is a segmenter."""
        return None

    @abstractmethod
    def get_map_function(self, sample: Sample) -> MapFunction:
        """Return a picklable function from the sample's image to its float32 map."""

    def read_ucm2(self, sample: Sample) -> np.ndarray | None:
        """Return the sample's double-size ultrametric contour map, if the source has one."""
        return None


class ModelSource(MapSource):
    """Computes the maps from the images, so it can also score degraded ones."""

    def __init__(self, model: Model, compute_map: MapFunction) -> None:
        self.model, self._compute_map = model, compute_map
        requested_device = model.origin.options.get("device", "cpu") if model.origin else "cpu"
        runtime, precision, device = model.execution or Execution("", "", requested_device)
        self.runs_on = {"runtime": runtime, "precision": precision, "device": device}

    def get_map_function(self, sample: Sample) -> MapFunction:
        return self._compute_map


class DetectorSource(ModelSource):
    """Computes the maps with a detector."""

    pixel_format = "grey8"  # papers score 8-bit maps, and saved maps then reproduce the scores

    def __init__(self, detector: Detector, multiscale: bool, max_side: int | None) -> None:
        self.is_function = isinstance(detector, FunctionDetector)
        if self.is_function:
            detector = copy.copy(detector)  # `prepare` calibrates it for this dataset
        self.detector, self.max_side = detector, max_side
        self.metadata = build_png_metadata(
            detector,
            thin=detector.thin and not multiscale,
            multiscale=multiscale,
            settings=[] if max_side is None else [f"max-side {max_side}"],
        )
        super().__init__(
            detector, partial(_compute_strength_map, PortableModel(detector), multiscale, max_side)
        )
        self.settings = {
            "max_side": resolve_max_side(detector, max_side),
            "plugin": get_registry().detectors.origins.get(detector.name),
        }

    def prepare(self, samples: Sequence[Sample], protocol: Protocol) -> float:
        """Warm the detector up, and return its median latency, measured before any parallel work starts."""
        detect = (
            self._compute_map if self.metadata.multiscale else partial(self.detector, max_side=self.max_side)
        )
        if isinstance(self.detector, FunctionDetector):
            self.detector.calibrate_max_value(detect, {sample.id: sample.read_image for sample in samples})
        else:
            detect(samples[0].read_image())
        return _measure_latency(detect, samples)


class SegmenterSource(ModelSource):
    """Labels objects with a segmenter. Its map is the boundaries of those objects."""

    def __init__(self, segmenter: Segmenter) -> None:
        portable = PortableModel(segmenter)
        super().__init__(segmenter, partial(_compute_boundary_map, portable))
        self._compute_labels = partial(_compute_labels, portable)
        self.metadata = PngMetadata(segmenter.label, thin=True, trained_on=segmenter.trained_on)
        self.settings = {"plugin": get_registry().segmenters.origins.get(segmenter.name)}

    def prepare(self, samples: Sequence[Sample], protocol: Protocol) -> float:
        # The warm-up image is flipped, as a segmenter may cache the embedding of an image that it has seen.
        self._compute_labels(samples[0].read_image()[::-1].copy())
        return _measure_latency(self._compute_labels, samples)

    def get_label_function(self) -> MapFunction:
        return self._compute_labels


def draw_label_boundaries(labels: np.ndarray) -> np.ndarray:
    """Return the float32 edge map of a label image, drawn as annotated regions are."""
    return compute_centred_borders(labels).astype(np.float32)


def _measure_latency(run_model: MapFunction, samples: Sequence[Sample]) -> float:
    """Return the median time per image, in milliseconds."""
    durations: list[float] = []
    for sample in samples[:_MAX_TIMED_IMAGE_COUNT]:
        image = sample.read_image()
        start_time = time.perf_counter()
        run_model(image)
        durations.append(time.perf_counter() - start_time)
        if sum(durations) > _MAX_TIMED_SECONDS and len(durations) >= 2:
            break
    return 1000 * statistics.median(durations)


def _compute_labels(portable: PortableModel, image: np.ndarray) -> np.ndarray:
    return resize_labels(run_segmenter(portable.model, image), image.shape)


def _compute_boundary_map(portable: PortableModel, image: np.ndarray) -> np.ndarray:
    return draw_label_boundaries(_compute_labels(portable, image))


def _compute_strength_map(
    portable: PortableModel, multiscale: bool, max_side: int | None, image: np.ndarray
) -> np.ndarray:
    if multiscale:
        return run_multiscale(portable.model, image, max_side)
    return compute_edge_map(portable.model, image, max_side, strength=True)
