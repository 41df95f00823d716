"""Times the boundary scorer against pyEdgeEval in CPU time, and on its slowest inputs."""

import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from pyEdgeEval.common.binary_label import evaluate_boundaries_threshold_multiple_gts
from sample_images import SIZES, load_photo
from timing import Measurement, time_call

import edgehub
from edgehub.detection.detector import compute_edge_map
from edgehub.scoring.boundary import count_matches
from edgehub.scoring.nms import apply_benchmark_nms
from edgehub.scoring.protocol import Protocol
from edgehub.toolkit import to_float

_REPETITION_COUNT = 10


def compare_with_pyedgeeval(
    map_directory: Path | None, image_count: int, threshold_count: int
) -> Iterator[Measurement]:
    """Time both scorers on BSDS500's test split, with saved maps or by default those of fdc-contour.

    Only edgehub's time includes non-maximum suppression.
    """
    samples = edgehub.load_dataset("bsds500").select()
    protocol = Protocol(thresholds=threshold_count)
    edgehub_seconds = peer_seconds = 0.0
    for sample in samples[:: len(samples) // image_count][:image_count]:
        image, annotations = sample.read()
        if map_directory:
            edges = to_float(edgehub.read_image(map_directory / f"{sample.id}.png"))
        else:
            edges = edgehub.detect(image, "fdc-contour")
        suppressed = apply_benchmark_nms(edges)
        count_matches(suppressed, annotations, protocol)  # warm-up

        start_time = time.process_time()
        for _ in range(_REPETITION_COUNT):
            count_matches(apply_benchmark_nms(edges), annotations, protocol)
        edgehub_seconds += (time.process_time() - start_time) / _REPETITION_COUNT

        start_time = time.process_time()
        evaluate_boundaries_threshold_multiple_gts(
            protocol.threshold_values, suppressed, list(annotations), protocol.max_dist, True, False
        )
        peer_seconds += time.process_time() - start_time
    yield Measurement(
        "scorer, CPU time per image",
        f"{image_count} of BSDS500, {threshold_count} thresholds",
        edgehub_seconds / image_count,
        "pyEdgeEval",
        peer_seconds / image_count,
    )


def measure_slowest_inputs() -> Iterator[Measurement]:
    """Time whole datasets, including dense and random maps, and one large image."""
    rng = np.random.default_rng(0)
    sources_by_dataset = {"bsds500": ["fdc-contour"], "biped": ["fdc", "sobel", "pso-ca-r2", "noise"]}
    for dataset, sources in sources_by_dataset.items():
        images = [sample.read_image() for sample in edgehub.load_dataset(dataset).select()]
        for source in sources:
            if source == "noise":
                maps = [rng.random(image.shape[:2], np.float32) for image in images]
            else:
                detector = edgehub.load(source)
                maps = [compute_edge_map(detector, image, None, strength=True) for image in images]
            seconds = time_call(partial(edgehub.score, maps, dataset, cache=False))
            yield Measurement(f"edgehub.score, maps of {source}", f"{dataset}, {len(maps)} images", seconds)
    image = load_photo(SIZES[-1])
    edges, annotations = edgehub.detect(image, "fdc-tiny"), edgehub.detect(image, "canny")[None] > 0
    seconds = time_call(lambda: count_matches(apply_benchmark_nms(edges), annotations, Protocol()))
    yield Measurement("scorer, one annotator", SIZES[-1], seconds)
