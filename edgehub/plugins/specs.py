"""The specs that plugins declare. They refer to code as `module:attribute`, so listing imports none."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Literal

from edgehub._utils.downloads import Download
from edgehub._utils.licences import Licence


@dataclass(frozen=True)
class Spec:
    """The base class of all specs: a name, a lazily imported `target` and a one-line summary."""

    name: str
    target: str
    summary: str = ""

    def resolve(self) -> Any:
        """Import and return the object that `target` refers to."""
        module, _, attribute = self.target.partition(":")
        return getattr(import_module(module), attribute)


@dataclass(frozen=True, kw_only=True)
class ModelSpec(Spec):
    """The fields of `DetectorSpec` and `SegmenterSpec`."""

    options: Mapping[str, Any] = field(default_factory=dict, hash=False)
    trained_on: tuple[str, ...] = ()
    licence: str | Licence = ""
    citation: str = ""
    extra: str | None = None
    downloads: tuple[Download, ...] = ()
    suffix: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.trained_on, str):
            object.__setattr__(self, "trained_on", (self.trained_on,))


@dataclass(frozen=True, kw_only=True)
class DetectorSpec(ModelSpec):
    """Declares a detector.

    Args:
        name: The name for `-d` and `edgehub.load`.
        target: A Detector subclass, as `module:attribute`.
        summary: One line for `edgehub list`.
        options: Keyword arguments that override the class's defaults, so that a variant needs no subclass.
        trained_on: The training data, as entries such as "bsds500:train+val".
        licence: The licence of the weights: a `Licence`, or its name.
        citation: The publication to cite.
        extra: A required extra, of the plugin's distribution or else of edgehub.
        downloads: The files that the detector downloads on first use.
        suffix: A file extension such as ".onnx". If it is set, users pass the path of a model file instead
            of `name`, and the class receives that path as `file`.
    """


@dataclass(frozen=True, kw_only=True)
class SegmenterSpec(ModelSpec):
    """Declares a segmenter. `target` is a Segmenter subclass, and the other fields are `DetectorSpec`'s.

    A training run's directory is loaded by the spec whose `suffix` is ".onnx".
    """


@dataclass(frozen=True, kw_only=True)
class DatasetSpec(Spec):
    """Declares a dataset.

    Args:
        name: The name for `--dataset` and `edgehub.load_dataset`.
        target: A Dataset subclass, as `module:attribute`.
        summary: One line for `edgehub list`.
        layouts: Pairs of the relative directory that the download unpacks to, and a glob that matches
            inside it. A dataset without layouts needs no files.
        terms: The licence or the terms of use.
        citation: The publication to cite.
        how_to_get: Instructions for a manual download, which are shown if there is no `url`.
        url: The URL of a tar archive that is downloaded on first use.
        sha256: The SHA-256 digest of that archive.
    """

    layouts: tuple[tuple[str, str], ...] = ()
    terms: str = ""
    citation: str = ""
    how_to_get: str = ""
    url: str = ""
    sha256: str = ""


@dataclass(frozen=True, kw_only=True)
class MetricSpec(Spec):
    """Declares a per-image metric. Results report its mean over all images.

    Args:
        name: The name of the column in the results.
        target: A function from a `Comparison` to a number, as `module:attribute`.
        summary: One line for `edgehub list`.
    """


@dataclass(frozen=True, kw_only=True)
class FormatSpec(Spec):
    """Declares an output format.

    Args:
        name: The file extension.
        target: A function from a `Drawing`, or from a `Raster`, to the file's text or bytes.
        summary: One line for `edgehub list`.
        holds: "lines" if `target` accepts a `Drawing`, or "pixels" if it accepts a `Raster`.
        place: The coordinate system of the lines. "paper" is millimetres from the page's top left corner,
            and "machine" from its bottom left corner, with y upward. "world" is the image's calibrated unit
            or its map coordinates. "cad" is "machine", or "world" for a georeferenced image without a page.
        takes: The options that the format supports; others are rejected. "page", "margin" and "pixel_size"
            need no code, as they transform the lines beforehand. A writer may add "pen", "depth", "regions"
            for label images, "cutout" for RGBA pixels or `Drawing.photo`, or "table" to receive shapes as
            `areas` with their measurements.
        fills: Whether the format can fill areas. If not, it receives shapes as lines, in cutting order.
    """

    holds: Literal["lines", "pixels"] = "lines"
    place: Literal["paper", "machine", "cad", "world"] = "paper"
    takes: tuple[str, ...] = ("page", "margin", "pixel_size")
    fills: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name.lower().lstrip("."))
        if self.place == "world" or self.holds == "pixels":  # no page layout applies
            options = tuple(option for option in self.takes if option not in ("page", "margin"))
            object.__setattr__(self, "takes", options)


@dataclass(frozen=True, kw_only=True)
class CommandSpec(Spec):
    """Declares a subcommand of `edgehub`.

    Args:
        name: The name of the subcommand.
        target: A `typer.Typer`, or a function that typer accepts as a command, as `module:attribute`.
        summary: One line for `edgehub --help`.
    """
