"""Options of `edgehub sketch`: the drawing's style, and its output medium."""

import re
from dataclasses import dataclass
from typing import Literal

from edgehub.errors import UnusedOptionError, UsageError, check_range, format_parameter
from edgehub.options.common import (
    MAX_OUTPUT_SIZE,
    BatchOptions,
    DetectorOptions,
    FileOptions,
    ReadOptions,
    RoiOptions,
)
from edgehub.options.records import OptionRecord, define_option
from edgehub.options.selection import SelectionOptions
from edgehub.plugins.specs import FormatSpec


@dataclass(frozen=True)
class SketchOptions(OptionRecord):
    title = "Drawing style"

    detail: float = define_option(0.5, "The amount of line detail, from 0 to 1.", "D", 0, 1)
    shade: float | None = define_option(
        None,
        "The amount of hatching, from 0 to 1. Default: 0.5 for a photo in the style pen, else 0.",
        "S",
        0,
        1,
    )
    style: Literal["pen", "colouring", "lineart", "scribble", "straight"] = define_option(
        "pen",
        "pen; colouring, for a colouring page; or for image generators, lineart, scribble or straight.",
        "NAME",
    )
    source: Literal["auto", "photo", "artwork"] = define_option(
        "auto", "photo; artwork, if the image is line art already; or auto.", "KIND"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shade and self.style in ("colouring", "scribble", "straight"):
            raise UnusedOptionError("shade", f"for the style {self.style}")


@dataclass(frozen=True)
class MediumOptions(OptionRecord):
    title = "Output medium"

    pens: int | None = define_option(
        None,
        "Plot with this many pens as layers, up to twice the pen width. Default: one, in several passes.",
        "N",
        1,
        4,
    )
    medium: Literal["auto", "plotter", "print"] = define_option(
        "auto",
        "plotter for pen paths, or print for varying widths. auto plots if a pen, or an SVG's page, is set.",
        "KIND",
    )
    size: int | str | tuple[int, int] | None = define_option(
        None, "The longer side in pixels, or the exact size.", "N|WxH", 1, MAX_OUTPUT_SIZE
    )
    transparent: bool = define_option(False, "Make a PNG's background transparent.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size is not None:
            object.__setattr__(self, "size", _parse_size(self.size))
        if self.pens and self.medium == "print":
            raise UsageError(
                f"{format_parameter('pens', self.pens)} conflicts with {format_parameter('medium', 'print')}"
            )

    def is_plot(self, spec: FormatSpec, file_options: FileOptions) -> bool:
        """Return whether the output consists of constant-width pen paths, or is a raster of them."""
        if spec.holds == "lines" and not spec.fills:
            return True
        if self.medium != "auto":
            return self.medium == "plotter"
        return bool(self.pens or file_options.pen or (file_options.page and spec.name == "svg"))


def _parse_size(size: int | str | tuple[int, int]) -> int | tuple[int, int]:
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    if not re.fullmatch(r"\d+[xX]\d+" if isinstance(size, tuple | list) else r"\d+([xX]\d+)?", text):
        raise UsageError(f"{format_parameter('size')} must be like 1024 or 1024x768, got {size!r}")
    sides = [int(side) for side in text.lower().split("x")]
    for side in sides:
        check_range(format_parameter("size"), side, 1, MAX_OUTPUT_SIZE)
    return sides[0] if len(sides) == 1 else (sides[0], sides[1])


def validate_sketch_format(spec: FormatSpec, medium: MediumOptions, file_options: FileOptions) -> None:
    """Raise a UsageError if an option has no effect in this format."""
    unused = {
        "size": medium.size and spec.holds != "pixels",
        "transparent": medium.transparent and spec.name not in ("png", "webp"),
        "medium": medium.medium == "print" and spec.holds == "lines" and not spec.fills,
        "depth": file_options.depth != 8 and "depth" not in spec.takes,
    }
    for name, is_unused in unused.items():
        if is_unused:
            raise UnusedOptionError(name, f"for {spec.name}")
    if file_options.page and isinstance(medium.size, tuple):
        raise UsageError(
            f"{format_parameter('page', file_options.page)} sets the aspect ratio, so "
            f"{format_parameter('size')} must be one number, got {medium.size[0]}x{medium.size[1]}"
        )


SKETCH_RECORDS = (
    SketchOptions,
    MediumOptions,
    FileOptions,
    SelectionOptions,
    RoiOptions,
    ReadOptions,
    DetectorOptions,
    BatchOptions,
)
