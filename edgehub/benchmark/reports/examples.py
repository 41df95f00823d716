"""Example images for reports: edge maps, and overlays of true positives, false positives and misses."""

from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from edgehub.benchmark.evaluation import load_job, prepare_annotations
from edgehub.benchmark.sources import MapSource
from edgehub.datasets.base import Sample
from edgehub.imaging.conversion import convert_image, fit_shape, resize
from edgehub.imaging.morphology import skeletonise_mask
from edgehub.scoring.protocol import Protocol

# RGB colours that colour-blind readers can distinguish, by their legend labels, in drawing order.
MATCH_COLOURS = {
    "false negative": (86, 180, 233),
    "false positive": (255, 110, 20),
    "true positive": (255, 255, 255),
}
_MAX_OVERLAY_SIDE_PX = 640


class ExampleRenderer:
    """Recomputes a run's maps for the few images that a figure shows."""

    def __init__(self, sources: Mapping[str, MapSource], samples: Sequence[Sample]) -> None:
        self.sources = sources
        self._samples = {sample.id: sample for sample in samples}

    def render_grid_row(self, sample_id: str) -> list[np.ndarray]:
        """Return the image, the square root of its mean annotation, and each source's map."""
        sample = self._samples[sample_id]
        image, annotations = sample.read()
        maps = [source.get_map_function(sample)(image) for source in self.sources.values()]
        return [image, np.sqrt(annotations.mean(0, np.float32)), *maps]

    def render_match_overlay(
        self, row: str, sample_id: str, threshold: float, protocol: Protocol
    ) -> np.ndarray:
        """Return the darkened image as RGB uint8, with the matching at `threshold` in `MATCH_COLOURS`."""
        from edgehub.scoring.boundary import find_matched_pixels  # imports numba

        job = load_job(self.sources[row], self._samples[sample_id])
        comparison = job.compute_comparison()
        edges = comparison.suppressed if protocol.nms else comparison.edges
        predicted = edges >= threshold - 1e-6  # stored thresholds are rounded to 6 decimals
        if protocol.thinning:
            predicted = skeletonise_mask(predicted)
        true_positives, false_negatives = np.zeros((2, *predicted.shape), bool)
        for annotation in prepare_annotations(job.annotations, job.is_exact, protocol):
            true_positives |= find_matched_pixels(predicted, annotation, protocol.max_dist)
            false_negatives |= annotation & ~find_matched_pixels(annotation, predicted, protocol.max_dist)

        shape = fit_shape(predicted.shape, _MAX_OVERLAY_SIDE_PX)
        overlay = cv2.cvtColor(resize(convert_image(job.image, "grey8"), shape) // 3, cv2.COLOR_GRAY2RGB)
        masks = false_negatives, predicted & ~true_positives, true_positives
        for colour, mask in zip(MATCH_COLOURS.values(), masks, strict=True):
            y, x = np.nonzero(mask)
            overlay[y * shape[0] // mask.shape[0], x * shape[1] // mask.shape[1]] = colour
        return overlay
