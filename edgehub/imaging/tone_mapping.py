"""Tone mapping of HDR video (ITU-R BT.2100: PQ or HLG, with BT.2020 primaries) to 8-bit SDR in BT.709."""

from functools import cache

import cv2
import numpy as np

REFERENCE_WHITE_NITS = 203
"""The luminance of diffuse white, in cd/m²."""

_HLG_PEAK_NITS, _HLG_SYSTEM_GAMMA = 1000, 1.2  # the nominal display of BT.2100
_SDR_GAMMA = 2.4
_LUMINANCE_WEIGHTS = np.array([[0.2627, 0.6780, 0.0593]])
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)
_KNEE_POINT = 0.75  # SDR values below this are never compressed
_MAX_CLIPPED_FRACTION = 0.001  # of a frame, for specular highlights


def linearise_hdr(rgb: np.ndarray, max_value: int, transfer: str) -> np.ndarray:
    """Convert integer values from 0 to `max_value` to linear light, with the reference white at 1."""
    linear = _build_linearisation_table(max_value, transfer)[rgb]
    if transfer == "HLG":  # HLG stores scene light, so the display's OOTF must be applied
        linear *= cv2.transform(linear, _LUMINANCE_WEIGHTS)[..., None] ** (_HLG_SYSTEM_GAMMA - 1)
        linear *= _HLG_PEAK_NITS
    return linear / REFERENCE_WHITE_NITS


@cache
def _build_linearisation_table(max_value: int, transfer: str) -> np.ndarray:
    """Tabulate the PQ EOTF, or the inverse HLG OETF."""
    signal = np.linspace(0, 1, max_value + 1)
    if transfer == "PQ":
        power = signal ** (1 / 78.84375)
        linear = 10_000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (16384 / 2610)
    else:
        upper_segment = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        linear = np.where(signal <= 0.5, signal**2 / 3, upper_segment)
    return linear.astype(np.float32)


def measure_peak_luminance(linear: np.ndarray) -> float:
    """Return the luminance of a frame's highlights relative to the reference white, and at least 1."""
    return max(1.0, float(np.quantile(cv2.transform(linear, _LUMINANCE_WEIGHTS), 1 - _MAX_CLIPPED_FRACTION)))


def tone_map_to_sdr(linear: np.ndarray, peak_luminance: float) -> np.ndarray:
    """Convert linear light to uint8 RGB. Highlights up to `peak_luminance` are compressed, not clipped."""
    values = cv2.pow(cv2.transform(linear, _BT2020_TO_BT709).clip(0), 1 / _SDR_GAMMA)
    compression = 1 / (1 - _KNEE_POINT) - 1 / (peak_luminance ** (1 / _SDR_GAMMA) - _KNEE_POINT)
    excess = (values - _KNEE_POINT).clip(0)
    return cv2.convertScaleAbs(values - excess + excess / (1 + compression * excess), alpha=255)
