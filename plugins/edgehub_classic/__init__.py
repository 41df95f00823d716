"""The detectors that need no weights: Canny, Sobel and ink."""

from edgehub import DetectorSpec, hookimpl


@hookimpl
def edgehub_detectors() -> list[DetectorSpec]:
    return [
        DetectorSpec(
            "canny",
            "edgehub_classic.detectors:Canny",
            "Thin binary edges: gradient ridges joined by hysteresis",
            citation="Canny, A Computational Approach to Edge Detection, 1986",
        ),
        DetectorSpec(
            "canny-opencv",
            "edgehub_classic.detectors:OpenCVCanny",
            "Exactly cv2.Canny(image, 100, 200), as ControlNet expects",
            citation="Canny, A Computational Approach to Edge Detection, 1986",
        ),
        DetectorSpec(
            "sobel",
            "edgehub_classic.detectors:Sobel",
            "Gradient magnitude",
            citation="Sobel and Feldman, A 3x3 Isotropic Gradient Operator for Image Processing, 1968",
        ),
        DetectorSpec(
            "ink", "edgehub_classic.ink:Ink", "The centreline of each stroke in drawings and handwriting"
        ),
    ]
