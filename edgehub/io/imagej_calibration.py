"""ImageJ's intensity calibration (Analyze > Calibrate), which maps stored integers to physical values."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

import numpy as np

from edgehub.imaging.raw_image import RawImage

_SIGNED_OFFSET = 32768
_MAX_COEFFICIENT_COUNT = 5
_POLYNOMIAL_CODES = range(4)
_OPTICAL_DENSITY_CODE = 21
_FUNCTIONS_BY_CODE: dict[int, Callable[..., np.ndarray]] = {
    4: lambda x, a, b: a * np.exp(b * x),
    5: lambda x, a, b: a * x**b,
    6: lambda x, a, b: np.where(x > 0, a * np.log(b * x), -1000 * a),
    7: lambda x, a, b, c, d: d + (a - d) / (1 + (x / c) ** b),
    8: lambda x, a, b, c, d: np.where(x > a, b * (x - a) ** c * np.exp((a - x) / d), 0),
    9: lambda x, a, b, c: a + b * np.log(x - c),
    10: lambda x, a, b, c, d: np.where((a <= x) & (x < d), c * ((x - a) / (d - x)) ** (1 / b), 0),
    11: lambda x, a, b, c: a * np.exp(-b * x) + c,
    12: lambda x, a, b, c, d: a + (b - a) * np.exp(-(((x - c) / d) ** 2) / 2),
    13: lambda x, a, b, c: a * (1 - np.exp(-b * x)) + c,
}


def apply_imagej_calibration(raw_image: RawImage, metadata: Mapping[str, Any]) -> RawImage:
    """Return `raw_image` with the calibration function in the ImageJ description `metadata`, if it has one.

    ImageJ stores signed 16-bit data as unsigned integers with an offset, and those become int16 again.
    Any other function becomes the `value_table`, so that it changes measurements but not edges.
    """
    bands, code = raw_image.bands, metadata.get("cf")
    if code is None or bands.shape[2] > 1 or bands.dtype not in (np.uint8, np.uint16, np.int16):
        return raw_image
    values = (metadata.get(f"c{index}") for index in range(_MAX_COEFFICIENT_COUNT))
    coefficients: list[Any] = list(takewhile(lambda value: isinstance(value, int | float), values))
    if code == 0 and coefficients == [-_SIGNED_OFFSET, 1] and bands.itemsize == 2:
        if bands.dtype == np.int16:
            return raw_image
        return replace(raw_image, bands=(bands - _SIGNED_OFFSET).view(np.int16))

    x = np.arange(256.0**bands.itemsize)
    with np.errstate(all="ignore"):
        if code == _OPTICAL_DENSITY_CODE and bands.itemsize == 1:
            table = np.log10(255 / (255 - x if raw_image.is_inverted else x).clip(0.5))
        elif code in _POLYNOMIAL_CODES and len(coefficients) >= code + 2:
            table = np.polynomial.polynomial.polyval(x, coefficients[: code + 2])
        elif code in _FUNCTIONS_BY_CODE and len(coefficients) >= _count_coefficients(code):
            table = _FUNCTIONS_BY_CODE[code](x, *coefficients[: _count_coefficients(code)])
        else:
            return raw_image
    if metadata.get("zeroclip") is True:
        table = table.clip(0)
    # ImageJ evaluates int16 data with the offset added. After the roll, a negative value is its own index.
    return replace(raw_image, value_table=np.roll(table, np.iinfo(bands.dtype).min))


def _count_coefficients(code: int) -> int:
    return _FUNCTIONS_BY_CODE[code].__code__.co_argcount - 1
