"""The detector class of every `fdc` name. On a CPU it runs the ONNX export, without importing torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np

from edgehub import NetworkDetector, UsageError
from edgehub.networks.two_scales import COARSE_SIDE, TwoScaleDetector
from edgehub.toolkit import check_range
from edgehub_fdc.family import FAMILY

# The geometric mean of imperfectly aligned maps is low, so detail=0.5 lowers the threshold by this fraction.
_MAX_THRESHOLD_REDUCTION = 0.35


class FDC(TwoScaleDetector):
    """`detail` ranges from 0, for object outlines, to 1, for every edge. `weights` is a run directory or an
    exported .onnx file. `output` is the fused output, one of the six side outputs, or a list of these to
    average. `scales` averages the edge maps of resized images: 1,0.5,0.25 suppresses texture and keeps
    outlines. `coarse` adds the edges of a downscaled copy to a large image's edge map; by default it is on
    for the bundled weights, and off for custom weights.
    """

    family = FAMILY
    option_help = {
        "detail": "From 0, for object outlines, to 1, for every edge.",
        "output": "The fused output, one of the six side outputs, or a list of these to average.",
        "scales": "Average the edge maps of resized images: 1,0.5,0.25 suppresses texture.",
        "coarse": "Add the edges of a downscaled copy to a large image's. Default: on for bundled weights.",
    }

    def __init__(
        self,
        weights: Path | None = None,
        detail: float = 1.0,
        output: tuple[Literal["fused", 1, 2, 3, 4, 5, 6], ...] = ("fused",),
        scales: tuple[float, ...] = (1.0,),
        device: str = "cpu",
        coarse: bool | None = None,
    ) -> None:
        check_range("detail", detail, 0, 1)
        for scale in scales:
            check_range("each of scales", scale, 0.05, 4)
        record = FAMILY.find_weights(Path(weights) if weights else "fdc")
        contour_record = FAMILY.find_weights("fdc-contour")
        if detail < 1 and not record.supports_detail:
            raise UsageError(
                f"detail={detail:g} blends with fdc-contour and inherits its licence, which {record.name} "
                "does not support: use fdc or fdc-tiny"
            )
        output_indices = tuple(0 if index == "fused" else index for index in output)
        network = FAMILY.describe_network(record if detail else contour_record, output_indices, device)
        if coarse is None:
            coarse = record.uses_coarse_scale and not network.max_side
        super().__init__(network, device, record.line_sigma if coarse else None)
        self.scales, self.detail = scales, detail
        self.contour_detector: NetworkDetector | None = None
        if 0 < detail < 1:
            contour_network = FAMILY.describe_network(contour_record, device=device)
            self._attach_contour_detector(NetworkDetector(contour_network, device))

    def _attach_contour_detector(self, contour_detector: NetworkDetector) -> None:
        self.contour_detector = contour_detector
        self.licence = self.licence or contour_detector.licence
        # At higher resolutions, the blend would keep all the noise under the contour map's wide lines.
        self.max_side = self.max_side or COARSE_SIDE
        self.trained_on = tuple(
            dict.fromkeys([*(self.trained_on or ()), *(contour_detector.trained_on or ())])
        )
        geometric_mean = self.threshold**self.detail * contour_detector.threshold ** (1 - self.detail)
        reduction = 4 * _MAX_THRESHOLD_REDUCTION * self.detail * (1 - self.detail)
        self.threshold = round(geometric_mean * (1 - reduction), 3)

    def detect(self, image: np.ndarray) -> np.ndarray:
        edges = super().detect(image)
        if not self.contour_detector:
            return edges
        contours = self.contour_detector(image)
        return (cv2.pow(edges, self.detail) * cv2.pow(contours, 1 - self.detail)).clip(0, 1)

    def create_module(self) -> Any:
        """Return the torch equivalent of `detect`, without the coarse scale that it adds to large images."""
        from edgehub.networks.differentiable import GeometricMean, ResampledDetector

        module = super().create_module()
        if not self.contour_detector:
            return module
        return GeometricMean(module, ResampledDetector(self.contour_detector), self.detail)

    def detect_batch(self, images: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        if self.contour_detector:
            return [self.detect(image) for image in images]
        return super().detect_batch(images)
