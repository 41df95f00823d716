"""Options of `edgehub detect`: tracing, and rendering an edge map or its lines as a raster."""

from dataclasses import dataclass
from typing import Literal

from edgehub.errors import UnusedOptionError, UsageError, format_parameter
from edgehub.options.common import MAX_OUTPUT_SIZE, BatchOptions, DetectorOptions, FileOptions, ReadOptions
from edgehub.options.records import OptionRecord, define_option
from edgehub.options.selection import SelectionOptions
from edgehub.plugins.specs import FormatSpec


@dataclass(frozen=True)
class TraceOptions(OptionRecord):
    title = "Edge selection"

    threshold: float | Literal["auto"] | None = define_option(
        None,
        "The minimum edge strength, from 0 to 1; auto is the detector's, which tracing uses by default. "
        "Setting it makes an edge map binary.",
        "T|auto",
        0,
        1,
    )
    min_length: float | None = define_option(
        None, "Drop shorter lines, in input pixels. Default: drop only noise fragments.", "PIXELS"
    )


@dataclass(frozen=True)
class RasterOptions(OptionRecord):
    title = "Raster output"

    thin: bool = define_option(False, "Draw the traced lines, one pixel wide.")
    width: float | None = define_option(
        None, "Draw the traced lines this wide, anti-aliased.", "PIXELS", 0.05, 500
    )
    size: int | None = define_option(
        None, "The output's longer side. Default: the input's.", "PIXELS", 1, MAX_OUTPUT_SIZE
    )
    invert: bool = define_option(False, "Draw black on white.")
    overlay: bool = define_option(False, "Draw the edges in cyan on the image.")
    regions: bool = define_option(False, "Output the label image of `edgehub outline --source photo`.")
    soft: bool = define_option(False, "Draw wide, blurred lines, as a soft-edge ControlNet expects.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.invert and self.overlay:
            raise UsageError(
                f"{format_parameter('invert', True)} conflicts with {format_parameter('overlay', True)}"
            )
        for name, value in self.get_overrides().items():
            if self.regions and name in ("invert", "overlay", "width", "size", "soft"):
                raise UsageError(
                    f"{format_parameter(name, value)} conflicts with {format_parameter('regions', True)}, "
                    "which outputs a label image"
                )

    def validate_format(self, spec: FormatSpec) -> None:
        """Raise a UsageError if the format cannot represent these options."""
        for name in self.get_overrides():
            if spec.holds != "pixels":
                raise UnusedOptionError(name, f"for {spec.name}, which stores {spec.holds}")
        if self.regions and "regions" not in spec.takes:
            raise UsageError(
                f"{spec.name} cannot store the label image of {format_parameter('regions', True)}; "
                "write png, tif or npy"
            )


DETECT_RECORDS = (
    TraceOptions,
    RasterOptions,
    SelectionOptions,
    FileOptions,
    ReadOptions,
    DetectorOptions,
    BatchOptions,
)
