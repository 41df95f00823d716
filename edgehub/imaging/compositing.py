"""Alpha compositing onto a background that keeps every outline visible."""

import cv2
import numpy as np

from edgehub.imaging.conversion import convert_image, to_float

_BACKGROUND_INTENSITIES = (1, 0, 0.5)  # in order of preference
_MIN_OUTLINE_CONTRAST = 0.3  # enough for every detector's default threshold
_MIN_RELATIVE_OPACITY = 1 / 8


def composite_on_background(colour: np.ndarray, alpha: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """Composite an image onto white, black or grey: the first that contrasts with all its outlines.

    If none does, the image is darkened until it contrasts with white.

    Args:
        colour: (H, W) or (H, W, 3), uint8 or float32 in [0, 1].
        alpha: (H, W), uint8 or float32 in [0, 1].
        premultiplied: Whether `colour` has been multiplied by `alpha`.
    """
    opacity = to_float(alpha)
    if premultiplied:
        divisor = np.maximum(opacity, 1e-6)
        colour = (to_float(colour) / (divisor if colour.ndim == 2 else divisor[..., None])).clip(0, 1)
    opacity = _normalise_component_opacity(opacity)
    visible = (opacity > _MIN_RELATIVE_OPACITY).view(np.uint8)
    outline_intensities = convert_image(colour, "grey8")[visible > cv2.erode(visible, None)] / 255
    for intensity in _BACKGROUND_INTENSITIES:
        if (abs(outline_intensities - intensity) >= _MIN_OUTLINE_CONTRAST).all():
            break
    else:
        intensity = 1
        gain = (1 - _MIN_OUTLINE_CONTRAST) / outline_intensities.max()
        colour = cv2.addWeighted(colour, gain, colour, 0, 0)
    background = np.full_like(colour, round(255 * intensity) if colour.dtype == np.uint8 else intensity)
    blended = cv2.blendLinear(colour, background, opacity, 1 - opacity)
    return blended if blended.dtype == np.uint8 else blended.clip(0, 1)


def _normalise_component_opacity(opacity: np.ndarray) -> np.ndarray:
    """Scale each connected component to a peak opacity of 1, unless it is nearly transparent.

    No single background contrasts with both translucent white and translucent black.
    """
    label_count, labels = cv2.connectedComponents((opacity > 0).view(np.uint8))
    peaks = np.zeros(label_count, np.float32)
    np.maximum.at(peaks, labels.ravel(), opacity.ravel())
    return opacity / np.where(peaks > _MIN_RELATIVE_OPACITY * peaks.max(), peaks, 1)[labels]
