"""Selection of the palette colour that is the background of the artwork, and therefore produces no shapes."""

from dataclasses import dataclass

import numpy as np
from PIL import ImageColor


@dataclass(frozen=True)
class BackgroundParameters:
    """Thresholds for the background. A level is one step of an 8-bit intensity."""

    max_transparent_alpha: int = 24
    """Levels. A colour with a lower alpha is transparent."""
    min_border_fraction: float = 0.75
    """Fraction of the image border that the background covers, unless the image is tightly cropped."""
    min_corner_count: int = 2
    """Image corners that the background covers, unless the image is tightly cropped."""
    min_white_level: int = 200
    """Levels that white paper has in every channel."""
    max_name_distance: int = 80
    """Levels, in any channel, between a named colour and its match, such as "white" and scanned paper."""


_DEFAULT_PARAMETERS = BackgroundParameters()


def infer_background(
    labels: np.ndarray,
    palette: np.ndarray,
    rgba: np.ndarray,
    parameters: BackgroundParameters = _DEFAULT_PARAMETERS,
) -> int:
    """Return the palette index of the background.

    It is the transparent colour, or else the colour that covers most of the image border. In a tight crop
    from white paper, it is the white.

    Args:
        labels: (H, W) palette indices.
        palette: (K, C) colours in the image's channels.
        rgba: The same colours as uint8 (K, 4).
        parameters: Thresholds.
    """
    if rgba[:, 3].min() < parameters.max_transparent_alpha:
        return int(rgba[:, 3].argmin())
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    border_fractions = np.bincount(border, minlength=len(palette)) / len(border)
    corner_counts = np.bincount(labels[[0, 0, -1, -1], [0, -1, 0, -1]], minlength=len(palette))
    dominant, lightest = int(border_fractions.argmax()), int(palette.min(1).argmax())
    is_tight_crop = (
        border_fractions[dominant] <= parameters.min_border_fraction
        or corner_counts[dominant] < parameters.min_corner_count
    )
    return lightest if is_tight_crop and palette[lightest].min() > parameters.min_white_level else dominant


def find_named_colour(
    name: str, rgba: np.ndarray, parameters: BackgroundParameters = _DEFAULT_PARAMETERS
) -> int | None:
    """Return the index of the colour that is nearest to `name`, or None if none is close.

    Args:
        name: A CSS colour, "transparent" or "none".
        rgba: Uint8 (K, 4) colours.
        parameters: Thresholds.
    """
    if name == "none":
        return None
    requested = (0, 0, 0, 0) if name == "transparent" else ImageColor.getcolor(name, "RGBA")
    premultiplied = np.vstack([requested, rgba]).astype(float)
    premultiplied[:, :3] *= premultiplied[:, 3:] / 255
    distances = abs(premultiplied[1:] - premultiplied[0]).max(1)
    return int(distances.argmin()) if distances.min() <= parameters.max_name_distance else None


def format_colour(rgba: np.ndarray, parameters: BackgroundParameters = _DEFAULT_PARAMETERS) -> str:
    """Return the name of a uint8 (4,) colour, as `find_named_colour` accepts it."""
    return "transparent" if rgba[3] < parameters.max_transparent_alpha else f"#{bytes(rgba[:3]).hex()}"
