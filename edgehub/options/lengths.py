"""Parsing of physical lengths and page sizes."""

import math
import re

from edgehub.errors import UsageError, format_parameter

MM_PER_INCH = 25.4
MM_PER_CSS_PIXEL = MM_PER_INCH / 96
DEFAULT_PEN_WIDTH_MM = 0.3
PAGE_SIZES_MM = {
    "a0": (841, 1189),
    "a1": (594, 841),
    "a2": (420, 594),
    "a3": (297, 420),
    "a4": (210, 297),
    "a5": (148, 210),
    "a6": (105, 148),
    "letter": (215.9, 279.4),
    "legal": (215.9, 355.6),
    "tabloid": (279.4, 431.8),
}
MM_PER_UNIT = {
    "pm": 1e-9, "angstrom": 1e-7, "nm": 1e-6, "um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1e3, "km": 1e6,
    "inch": MM_PER_INCH, "ft": 304.8, "us_ft": 1.2e6 / 3937,
}  # fmt: skip
_LENGTH_OPTION_UNITS = MM_PER_UNIT | {"": 1.0, "pt": MM_PER_INCH / 72, "px": MM_PER_CSS_PIXEL}
_UNIT_ALIAS_PATTERNS = {
    "angstrom": "\u00e5|\u00e5ngstr\u00f6ms?|angstroms",
    "nm": "nanomet(er|re)s?",
    "um": "[\u00b5\u03bc]m|microns?|micromet(er|re)s?",
    "mm": "millimet(er|re)s?",
    "cm": "centimet(er|re)s?",
    "m": "met(er|re)s?",
    "km": "kilomet(er|re)s?",
    "inch": "in\\.?|inches|[\"\u201d\u2033]|''",
    "ft": "f(oo|ee)t",
}
# A fraction such as "1/8" or "8 1/2", or a number with a decimal point or a decimal comma.
_NUMBER_PATTERN = r"(?:\d+ +)?\d+/[1-9]\d*|(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?"
_QUANTITY_PATTERN = rf"\s*({_NUMBER_PATTERN})\s*(\D*?)\s*"
_SIZE_SEPARATOR_PATTERN = r"(?<!p)x|[\u00d7*]"  # not the x of "px"
_THOUSANDS_PATTERN = r"[1-9]\d{0,2},\d{3}"


def normalise_unit(unit: str) -> str:
    """Return the key in `MM_PER_UNIT` for an alias such as "microns", and any other unit unchanged."""
    # ImageJ stores non-ASCII characters as escape sequences.
    escape_pattern = r"\\(?:u([0-9a-fA-F]{4})|x([0-9a-f]{2}))"
    unit = re.sub(escape_pattern, lambda match: chr(int(match[1] or match[2], 16)), unit.strip())
    for name, alias_pattern in _UNIT_ALIAS_PATTERNS.items():
        if re.fullmatch(alias_pattern, unit.lower()):
            return name
    return unit


def parse_quantities(name: str, value: str | float) -> list[tuple[float, str]]:
    """Split a length such as "80,5mm", or a size such as "210 x 297 mm", into numbers and normalised units.

    A number without a unit has the last unit in `value`, or "". The list is empty if `value` is malformed.

    Raises:
        UsageError: A comma could be a decimal or a thousands separator. The message names the option `name`.
    """
    quantities = []
    for text in re.split(_SIZE_SEPARATOR_PATTERN, str(value).lower()):
        if not (match := re.fullmatch(_QUANTITY_PATTERN, text)):
            return []
        number, unit = match.groups()
        if re.fullmatch(_THOUSANDS_PATTERN, number):
            raise UsageError(
                f"{format_parameter(name, value)} is ambiguous: "
                f"write {number} as {number.replace(',', '')} or as {number.replace(',', '.')}"
            )
        terms = (term.replace(",", ".").partition("/") for term in number.split())
        magnitude = sum(float(numerator) / float(denominator or 1) for numerator, _, denominator in terms)
        if not math.isfinite(magnitude):
            return []
        quantities.append((magnitude, normalise_unit(unit)))
    default_unit = next((unit for _, unit in reversed(quantities) if unit), "")
    return [(magnitude, unit or default_unit) for magnitude, unit in quantities]


def parse_length_mm(name: str, value: str | float, *, signed: bool = False) -> float:
    """Convert the `value` of the option `name` to millimetres, which a number without a unit already is."""
    text, sign = str(value).strip(), 1
    if signed and text.startswith(("+", "-", "\u2212")):
        text, sign = text[1:], 1 if text[0] == "+" else -1
    if len(lengths := _parse_lengths_mm(name, text)) != 1:
        raise UsageError(
            f"{format_parameter(name)} must be a length such as 10mm, "
            f"in um, mm, cm, m, in, pt or px, got {value!r}"
        )
    return sign * lengths[0]


def parse_page_size(page: str, landscape: bool = False, name: str = "page") -> tuple[float, float]:
    """Return the width and height of `page` in millimetres.

    Args:
        page: A key of `PAGE_SIZES_MM`, or a size such as "300x200mm".
        landscape: Swap the sides of a named page. An explicit size is never rotated.
        name: The option that error messages name.
    """
    if size := PAGE_SIZES_MM.get(page.strip().lower()):
        return (size[1], size[0]) if landscape else size
    if len(lengths := _parse_lengths_mm(name, page)) != 2:
        raise UsageError(
            f"{format_parameter(name)} must be one of {', '.join(PAGE_SIZES_MM)}, "
            f"or a size such as 300x200mm, got {page!r}"
        )
    return lengths[0], lengths[1]


def parse_box_size(name: str, value: str | float) -> tuple[float, float]:
    """Return the width and height in millimetres of a box such as "80x50mm", or of a square, "80mm"."""
    if re.fullmatch(r"\s*\d{2,},\d{2,}\s*", str(value)):  # resembles the X,Y,W,H of other options
        raise UsageError(
            f"{format_parameter(name, value)} is ambiguous: write {str(value).replace(',', 'x')} "
            f"for a width and a height, or {str(value).replace(',', '.')} for one length"
        )
    if len(lengths := _parse_lengths_mm(name, value)) not in (1, 2):
        raise UsageError(
            f"{format_parameter(name)} must be a length such as 80mm, "
            f"or a size such as 80x50mm, got {value!r}"
        )
    return lengths[0], lengths[-1]


def _parse_lengths_mm(name: str, value: str | float) -> list[float]:
    """Return the lengths in `value`, or an empty list if it is malformed or has an unknown unit."""
    quantities = parse_quantities(name, value)
    if any(unit not in _LENGTH_OPTION_UNITS for _, unit in quantities):
        return []
    return [magnitude * _LENGTH_OPTION_UNITS[unit] for magnitude, unit in quantities]
