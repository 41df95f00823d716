"""Power-law gamma conversion of intensities in the range 0 to 255."""

import numpy as np


def apply_gamma(values: np.ndarray, gamma: float) -> np.ndarray:
    """Return `255 * (values / 255) ** gamma` as float32."""
    return np.asarray(255 * (values / 255) ** gamma, np.float32)


def build_gamma_table(gamma: float) -> np.ndarray:
    """Return the float32 (256,) look-up table of `apply_gamma`."""
    return apply_gamma(np.arange(256), gamma)


def round_to_uint8(values: np.ndarray) -> np.ndarray:
    """Round to the nearest level, with halves rounded up, and saturate."""
    return (values + 0.5).clip(0, 255).astype(np.uint8)
