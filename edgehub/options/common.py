"""Options that the tasks share: reading, region of interest, inference, output files and batches."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from edgehub.errors import UsageError, format_parameter
from edgehub.options.lengths import parse_length_mm, parse_page_size
from edgehub.options.records import OptionRecord, define_option

MAX_MEGAPIXELS = 250
MAX_OUTPUT_SIZE = 20_000  # pixels
_DEFAULT_PAGE_MARGIN_MM = 10.0


@dataclass(frozen=True)
class ReadOptions(OptionRecord):
    title = "Reading images"

    range: str | Collection[float] | None = define_option(
        None, "The intensities that map to black and white. Default: inferred per file.", "LO,HI|auto|type"
    )
    band: int | None = define_option(None, "Read only this band, counted from 1.", "N", 1)
    pixel_size: str | None = define_option(
        None, "A pixel's physical size, such as 0.65um, 0.1x0.2mm or 300dpi. Default: the file's.", "SIZE"
    )
    gamma: float | None = define_option(
        None,
        "Linearise the image with this exponent for subpixel refinement. Default: 2.2 from a camera, else 1.",
        "G",
        0.2,
        5,
    )
    max_megapixels: float = define_option(MAX_MEGAPIXELS, "Reject larger files before decoding.", "N", 0, 1e6)

    @property
    def max_pixels(self) -> int:
        return round(self.max_megapixels * 1e6)


@dataclass(frozen=True)
class RoiOptions(OptionRecord):
    title = "Region of interest"

    crop: str | tuple[int, ...] | None = define_option(
        None, "Crop the image to this rectangle, in pixels.", "X,Y,W,H"
    )
    mask: Any = define_option(
        None,
        "An image with the uncropped input's aspect ratio, white or opaque where the input is kept. "
        "NAME.mask.png masks only the input NAME, if there is one.",
        "FILE",
    )


@dataclass(frozen=True)
class DetectorOptions(OptionRecord):
    title = "Running the detector"

    max_side: int | None = define_option(
        None, "Downscale larger images to this side length; 0 disables it. Default: the detector's.", "N"
    )
    device: str = define_option("cpu", "Where networks run: cpu, cuda, mps or auto.", "NAME")


@dataclass(frozen=True)
class FileOptions(OptionRecord):
    """`FormatSpec.takes` lists those that a format accepts. Lengths are millimetres, or text with a unit."""

    title = "Output file and page"

    depth: int = define_option(8, "The bit depth: 8, or 16 for png and tif.", "BITS", 8, 16)
    page: str | None = define_option(None, "Fit the drawing to a page: a4, letter, 300x200mm.", "SIZE")
    margin: str | float | None = define_option(
        None, "The margin around the drawing. Default: 10mm on a page.", "LENGTH"
    )
    pen: str | float | None = define_option(None, "The line width, such as 0.3mm.", "LENGTH")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.depth not in (8, 16):
            raise UsageError(f"{format_parameter('depth')} must be 8 or 16, got {self.depth}")
        if self.pen is not None and not parse_length_mm("pen", self.pen):
            raise UsageError(f"{format_parameter('pen')} must be positive, got {self.pen!r}")
        margin_mm = self.margin_mm
        if self.page and 2 * margin_mm >= min(parse_page_size(self.page)):
            page = format_parameter("page", self.page)
            raise UsageError(f"a margin of {margin_mm:g} mm leaves no room on {page}")

    @property
    def margin_mm(self) -> float:
        if self.margin is None:
            return _DEFAULT_PAGE_MARGIN_MM if self.page else 0.0
        return parse_length_mm("margin", self.margin)


@dataclass(frozen=True)
class BatchOptions(OptionRecord):
    title = "Batches and video"

    steady: bool = define_option(False, "Denoise a video temporally, so that its edges do not flicker.")
    skip_existing: bool = define_option(False, "Skip outputs that are up to date, to resume a batch.")
    force: bool = define_option(False, "Overwrite files that edgehub did not write from this source.")
    cluster: str | None = define_option(None, "Run on the workers of this Dask scheduler.", "ADDRESS")
