"""Options of `edgehub outline`: segmentation, shape filters, and output for cutting."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from edgehub.errors import UnusedOptionError, UsageError, format_parameter
from edgehub.options.common import BatchOptions, DetectorOptions, FileOptions, ReadOptions, RoiOptions
from edgehub.options.lengths import parse_box_size, parse_length_mm, parse_page_size
from edgehub.options.records import OptionRecord, define_option
from edgehub.options.selection import SelectionOptions
from edgehub.plugins.specs import FormatSpec


@dataclass(frozen=True)
class OutlineOptions(OptionRecord):
    title = "Segmentation"

    source: Literal["artwork", "photo", "mask", "labels", "silhouette"] | None = define_option(
        None,
        "Segment flat colours (artwork), a detector's edge map (photo), nonzero pixels (mask), stored values "
        "(labels) or the alpha channel (silhouette). Default: chosen for each file.",
        "KIND",
    )
    label_image: Any = define_option(
        None, "Measure the objects of this label image or mask, which has the input's size.", "FILE"
    )
    detail: float | None = define_option(
        None, "For photos: from 0 for few shapes to 1 for many. Default: chosen for each file.", "D", 0, 1
    )
    colours: int | None = define_option(
        None, "Treat the image as artwork with this many colours, including the background.", "N", 2, 64
    )
    ground: str | None = define_option(
        None,
        "Treat the image as artwork with this background colour, such as white, #204080 or none. "
        "Default: chosen for each file.",
        "COLOUR",
    )
    sheet: str | None = define_option(
        None, "The objects lie on a sheet of this size, such as a4, which calibrates the scale.", "SIZE"
    )
    min_area: float | None = define_option(None, "Drop smaller shapes, in the table's unit, squared.", "AREA")
    max_area: float | None = define_option(None, "Drop larger shapes.", "AREA")
    exclude_frame: bool = define_option(False, "Drop the shapes that touch the image border.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.ground:
            object.__setattr__(self, "ground", self.ground.strip().lower())
        if self.sheet:
            self._validate_sheet(self.sheet)
        artwork_names = [name for name in ("colours", "ground") if getattr(self, name)]
        if self.label_image is not None:
            self._validate_label_image()
        if artwork_names and self.source not in (None, "artwork"):
            raise UnusedOptionError(artwork_names, f"for {format_parameter('source', self.source)}")
        if self.ground and self.ground not in ("none", "transparent"):
            _validate_ground(self.ground)
        if self.detail is not None and self.explicit_source not in (None, "photo"):
            raise UnusedOptionError("detail", f"for {self.explicit_source}; it applies to photos")
        if self.max_area is not None and self.max_area < (self.min_area or 0):
            raise UsageError(
                f"{format_parameter('max_area', self.max_area)} is below "
                f"{format_parameter('min_area', self.min_area)}"
            )

    @property
    def explicit_source(self) -> str | None:
        """The source that the options imply, or None if it must be inferred from the image."""
        if self.sheet:
            return "sheet"
        if self.label_image is not None:
            return "labels"
        return "artwork" if self.colours or self.ground else self.source

    def _validate_label_image(self) -> None:
        for name in ("source", "colours", "ground", "sheet"):
            if (value := getattr(self, name)) and value != "labels":
                raise UsageError(
                    f"{format_parameter(name, value)} conflicts with {format_parameter('label_image')}, "
                    f"which defines the objects; omit {format_parameter(name)}"
                )

    @property
    def selects_regions(self) -> bool:
        """Whether the options ask for a source's own segmentation, rather than for whole selected objects."""
        return bool(self.explicit_source) or self.detail is not None

    def _validate_sheet(self, sheet: str) -> None:
        if not min(parse_page_size(sheet, name="sheet")):
            raise UsageError(f"{format_parameter('sheet', sheet)} has no area")
        for name, value in self.get_overrides().items():
            if name in ("source", "colours", "ground", "detail"):
                raise UsageError(
                    f"{format_parameter(name, value)} conflicts with {format_parameter('sheet', sheet)}, "
                    f"which has its own segmentation; omit {format_parameter(name)}"
                )


def _validate_ground(ground: str) -> None:
    from PIL import ImageColor

    try:
        ImageColor.getrgb(ground)
    except ValueError:
        raise UsageError(
            f"{format_parameter('ground')} must be a colour such as white or #204080, or none, got {ground!r}"
        ) from None


@dataclass(frozen=True)
class ShapeFileOptions(OptionRecord):
    title = "Cutting and overlay"

    cut: bool = define_option(False, "Write unfilled paths in cutting order, instead of filled shapes.")
    fit: str | float | None = define_option(
        None, "The object's longer side, such as 80mm; or its bounding box, such as 80x50mm.", "SIZE"
    )
    offset: str | float | None = define_option(
        None,
        "Offset the outlines outward, for a kerf or a sticker's border; inward if negative.",
        "LENGTH",
        -math.inf,
    )
    cutout: bool = define_option(
        False,
        "Write the subject's pixels on transparency; with an offset, as a print-and-cut sticker.",
    )
    overlay: bool = define_option(False, "Draw the numbered outlines on the image, instead of a label image.")
    no_labels: bool = define_option(False, "Omit the numbers from the overlay.")
    features: bool = define_option(
        False,
        "Measure each circle, arc and straight side: as rows of a csv, or as dimensions on the overlay.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.cutout and self.overlay:
            raise UsageError(
                f"{format_parameter('cutout', True)} conflicts with {format_parameter('overlay', True)}"
            )
        inward_offset_mm = max(-self.offset_mm, 0)
        if self.fit_mm and min(self.fit_mm) <= 2 * inward_offset_mm:
            offset = f" with {format_parameter('offset', self.offset)}" if inward_offset_mm else ""
            raise UsageError(f"{format_parameter('fit', self.fit)}{offset} would leave nothing of the object")

    @property
    def fit_mm(self) -> tuple[float, float] | None:
        """The maximum width and height of the object."""
        return None if self.fit is None else parse_box_size("fit", self.fit)

    @property
    def offset_mm(self) -> float:
        return parse_length_mm("offset", self.offset or 0, signed=True)

    @property
    def has_cut_line(self) -> bool:
        return self.cut or (self.cutout and self.offset_mm != 0)

    def validate_format(self, spec: FormatSpec, file_options: FileOptions) -> None:
        """Raise a UsageError if an option has no effect in this format."""
        is_drawing = spec.holds == "lines" and "table" not in spec.takes
        is_scalable = is_drawing and spec.place != "world"
        is_raster = spec.holds == "pixels"
        applies = {"cut": is_drawing, "fit": is_scalable, "offset": is_scalable, "overlay": is_raster}
        applies |= {"no_labels": is_raster, "features": is_raster or spec.name == "csv"}
        applies["cutout"] = "cutout" in spec.takes
        if self.cutout and not applies["cutout"]:
            raise UnusedOptionError("cutout", f"for {spec.name}; write png, tif, webp, svg or pdf")
        for name in self.get_overrides():
            if name in ("no_labels", "features") and is_raster and not self.overlay:
                raise UnusedOptionError(name, f"for a label image; add {format_parameter('overlay', True)}")
            if self.cutout and not applies[name] and name in ("cut", "fit", "offset"):
                raise UnusedOptionError(name, f"for {spec.name}; write svg or pdf for a sticker")
            if not applies[name]:
                raise UnusedOptionError(name, f"for {spec.name}")
        if is_raster and not (self.overlay or self.cutout):
            if "regions" not in spec.takes:
                raise UsageError(
                    f"{spec.name} cannot store a label image; write png, tif or npy, "
                    f"or add {format_parameter('overlay', True)}"
                )
            if "depth" in file_options.get_overrides():
                raise UnusedOptionError("depth", "for a label image")
        if file_options.pen and spec.fills and not self.has_cut_line:
            raise UnusedOptionError("pen", f"for filled shapes; add {format_parameter('cut', True)}")


OUTLINE_RECORDS = (
    OutlineOptions,
    SelectionOptions,
    RoiOptions,
    ShapeFileOptions,
    FileOptions,
    ReadOptions,
    DetectorOptions,
    BatchOptions,
)
