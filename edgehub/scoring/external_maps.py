"""Validates and normalises external edge maps: files, arrays, and the outputs of user-defined functions."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from edgehub.errors import InputError, format_truncated_list
from edgehub.imaging.conversion import to_array
from edgehub.io.images import extract_single_channel

# A map with a lower mean is never considered inverted. Uniform noise, with a mean of 0.5, has no polarity.
MIN_INVERTED_MEAN = 0.55
# Darkness on the annotations relative to elsewhere. The ratio is near 1 for an untrained network.
_MIN_INVERTED_DARKNESS_RATIO = 1.25
_INTEGER_MAX_VALUES = (1, 255, 65535)
_RANGE_TOLERANCE = 1e-3


def validate_edge_map(edge_map: Any) -> np.ndarray:
    """Convert an array, a tensor or a PIL image to an (H, W) array, without changing its dtype.

    Raises:
        InputError: If the map is in colour, is not finite, or is outside [0, 1] (floats) or [0, 65535].
    """
    values = extract_single_channel(to_array(edge_map))
    if values is None:
        raise InputError("is a colour image; expected a greyscale edge map")
    if values.dtype.kind not in "biuf" or not values.size or not np.isfinite(values).all():
        raise InputError("is empty, or contains NaN, infinite or non-numeric values")
    minimum, maximum = values.min(), values.max()
    upper_bound = 1 if values.dtype.kind == "f" else _INTEGER_MAX_VALUES[-1]
    if minimum < -_RANGE_TOLERANCE or maximum > upper_bound + _RANGE_TOLERANCE:
        is_8_bit_range = minimum >= 0 and 50 < maximum <= 255
        hint = "divide by 255" if is_8_bit_range else "rescale them; logits need a sigmoid"
        raise InputError(
            f"is out of range: values from {minimum:.4g} to {maximum:.4g}, not [0, {upper_bound}]; {hint}"
        )
    return values


class MapStatistics(NamedTuple):
    """The properties of one map that indicate its value range."""

    dtype: np.dtype
    maximum: float
    is_binary: bool

    @classmethod
    def from_values(cls, values: np.ndarray) -> Self:
        maximum = values.max()
        return cls(values.dtype, float(maximum), not ((values != 0) & (values != maximum)).any())

    @property
    def candidate_max_values(self) -> list[int]:
        """The stored values that could represent an edge strength of 1, in ascending order."""
        if self.dtype.kind not in "iu":
            return [1]
        return [value for value in _INTEGER_MAX_VALUES if self.maximum <= value < 256**self.dtype.itemsize]


def infer_max_values(statistics: Mapping[str, MapStatistics], source_name: str) -> dict[np.dtype, int]:
    """Infer the stored value that represents an edge strength of 1, for each dtype in a set of maps.

    The value is inferred from all maps together, so that a faint map is not amplified.

    Args:
        statistics: The statistics of each map, by its name.
        source_name: The name of the set, for messages.

    Raises:
        InputError: If the maps have inconsistent ranges, or a range that is neither 8-bit nor 16-bit.
    """
    by_dtype: dict[np.dtype, dict[str, MapStatistics]] = {}
    for name, entry in statistics.items():
        by_dtype.setdefault(entry.dtype, {})[name] = entry
    return {dtype: _infer_max_value(group, source_name) for dtype, group in by_dtype.items()}


def _infer_max_value(statistics: Mapping[str, MapStatistics], source_name: str) -> int:
    brightest = max(statistics.values(), key=lambda entry: entry.maximum)
    max_value = brightest.candidate_max_values[0]
    if max_value == 65535 and brightest.maximum < max_value / 4:
        raise InputError(
            f"the maps of {source_name} have a maximum of {brightest.maximum:g}, which fits neither 255 nor "
            "65535: scale them to one of these, or to floats in [0, 1]"
        )
    smaller_max_value = 255 if max_value == 65535 else 1
    faint = [name for name, entry in statistics.items() if 0 < entry.maximum <= smaller_max_value < max_value]
    are_many_faint = len(faint) > max(1, len(statistics) // 10)
    if are_many_faint or (faint and all(entry.is_binary for entry in statistics.values())):
        raise InputError(
            f"the maps of {source_name} differ in range: {format_truncated_list(faint)} do not exceed "
            f"{smaller_max_value}, but others reach {brightest.maximum:g}. Scale all to the same range"
        )
    return max_value


def normalise_edge_map(values: np.ndarray, max_value: int, invert: bool = False) -> np.ndarray:
    """Return `values / max_value` as float32 in [0, 1], or its complement if `invert` is set."""
    edges = np.divide(values, max_value, dtype=np.float32).clip(0, 1)
    return 1 - edges if invert else edges


def is_inverted(edges: np.ndarray, annotations: np.ndarray) -> bool | None:
    """Return whether a normalised map is black on white, or None if its polarity is ambiguous.

    Args:
        edges: Floats in [0, 1], (H, W).
        annotations: Boolean boundary maps, (annotators, H, W).
    """
    if edges.mean() < MIN_INVERTED_MEAN:
        return False
    is_annotated = annotations.any(0)
    if not 0 < is_annotated.mean() < 1:
        return None
    boundary_darkness = 1 - edges[is_annotated].mean()
    background_darkness = 1 - edges[~is_annotated].mean()
    if boundary_darkness > _MIN_INVERTED_DARKNESS_RATIO * background_darkness:
        return True
    return False if boundary_darkness < background_darkness else None
