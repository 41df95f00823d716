"""Training recipes: the hyperparameters of a run, stored as TOML."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from edgehub._utils.filesystem import read_text
from edgehub.errors import InputError, UsageError, check_range, format_parameter, make_unknown_name_error
from edgehub.networks.metadata import DEFAULT_MARGIN, DEFAULT_MULTIPLE
from edgehub.options.text import convert_options

_MIN_CROP = 32
_DECAY_FRACTION = 0.8  # the linear schedule decays during this final fraction of the run
# The keys of a recipe in model metadata. TOML files and `edgehub.train` use the same keys.
_STORED_KEYS = (
    "steps", "minutes", "batch", "crop", "rate", "warmup", "schedule", "decay", "beta2", "frozen_norms",
    "frozen_encoder", "clip", "positive_weight", "output_weights", "sliding", "sliding_gradient", "anchor",
    "anchor_weights", "min_scale", "max_scale", "stretch", "any_angle", "colour", "cast", "jpeg", "shaded",
    "drawn", "generated", "scenes", "dataset_share", "held_out", "checks", "max_side", "margin", "multiple",
    "threshold", "seed", "network",
)  # fmt: skip


@dataclass(frozen=True)
class Recipe:
    """The hyperparameters of a run. The field names are documented keys, and must not be renamed."""

    steps: int = 1000
    minutes: float | None = None
    """The training time. If it is set, `steps` is ignored."""
    batch: int = 32
    """The number of crops per step, over all processes."""
    crop: int = 320
    """The side of a crop, in pixels."""
    rate: float = 4e-3
    """The peak learning rate."""
    warmup: int = 300
    """The number of linear warm-up steps."""
    schedule: Literal["linear", "constant"] = "linear"
    """The linear schedule is constant for the first fifth of the run, and then decays to zero."""
    decay: float = 0.05
    """AdamW's weight decay."""
    beta2: float = 0.99
    frozen_norms: bool = False
    """Freeze the batch normalisation statistics, which a few small batches would degrade."""
    frozen_encoder: bool = False
    """Train only the decoder, on features that are computed once for each image and its horizontal flip."""
    clip: float | None = 1.0
    """The maximum gradient norm."""
    positive_weight: float | Literal["balanced"] = 8.0
    """The loss weight of the edge class."""
    output_weights: tuple[float, ...] = (1.0, 0.02, 0.02, 0.05, 0.1, 0.1, 0.1)
    """The loss weights of the fused output, and then of each side output."""
    sliding: float = 0.0
    """The standard deviation of the annotation error, in pixels. A positive value enables label alignment."""
    sliding_gradient: float = 0.6
    """The weight of the image gradient in label alignment, relative to the network's logits."""
    anchor: float = 0.0
    """The weight of a frozen network's prediction in a photo's label; see `distillation.Anchor`."""
    anchor_weights: str | None = None
    """The frozen network: pretrained weights or a run directory. The default is the initial weights."""
    min_scale: float = 0.5
    max_scale: float = 1.8
    stretch: float = 0.15
    """The maximum logarithm of the factor that stretches one axis and compresses the other."""
    any_angle: float = 0.3
    """The fraction of crops that are rotated by an arbitrary angle instead of a small one."""
    colour: Literal["jitter", "gamma"] = "jitter"
    cast: float = 0.4
    """The fraction of crops with a strong colour cast."""
    jpeg: float = 0.0
    """The fraction of photo crops that are JPEG-compressed."""
    shaded: float = 0.0
    """The fraction of crops that are generated smooth shading, with JPEG artefacts and weak edges."""
    drawn: float = 0.06
    """The fraction of the remaining crops that are generated flat drawings."""
    generated: float = 0.0
    """The fraction of the crops after those that come from generated photos. With 1, no data is needed."""
    scenes: int = 4000
    """The number of distinct generated photos."""
    dataset_share: float = 0.25
    """With both photos and a dataset, the fraction of real crops that come from the dataset."""
    held_out: int = 16
    """The maximum number of validation images. At most a tenth of the training images is held out."""
    checks: int = 4
    """The number of validations during the run."""
    max_side: int | None = None
    """The trained detector's default `max_side`."""
    margin: int = DEFAULT_MARGIN
    """The trained detector's reflection padding, in pixels."""
    multiple: int = DEFAULT_MULTIPLE
    """The input height and width must be a multiple of this."""
    threshold: float | None = None
    """The trained detector's default threshold. With None, the best one on the held-out images is used."""
    seed: int = 0
    network: dict[str, Any] = field(default_factory=dict)
    """The options of the architecture."""

    def __post_init__(self) -> None:
        for name in ("steps", "batch", "scenes", "multiple"):
            check_range(name, getattr(self, name), 1)
        for name in ("rate", "warmup", "decay", "stretch", "held_out", "checks", "seed", "clip", "max_side"):
            check_range(name, getattr(self, name) or 0, 0)
        for name in ("any_angle", "cast", "jpeg", "shaded", "drawn", "generated", "dataset_share", "anchor"):
            check_range(name, getattr(self, name), 0, 1)
        check_range("beta2", self.beta2, 0, 1)
        check_range("margin", self.margin, 0)
        check_range("sliding_gradient", self.sliding_gradient, 0)
        check_range("sliding", self.sliding, 0, 8)
        check_range("threshold", self.threshold or 0, 0, 1)
        check_range("min_scale", self.min_scale, 0.05, self.max_scale)
        if self.minutes is not None:
            check_range("minutes", self.minutes, 0.001)
        if self.crop < _MIN_CROP or self.crop % self.multiple:
            raise UsageError(
                f"crop must be a multiple of {self.multiple} and at least {_MIN_CROP}, got {self.crop}"
            )
        if self.frozen_encoder:
            for name in ("jpeg", "shaded", "drawn", "generated", "anchor"):
                if value := getattr(self, name):
                    raise UsageError(f"frozen_encoder requires {name}=0, got {name}={value}")
        if not isinstance(self.network, dict):
            raise UsageError(f"network must be a table in a recipe file, got {self.network!r}")

    def to_dict(self) -> dict[str, Any]:
        """Return the recipe by stored key, in JSON types, so that it compares equal to a stored one."""
        return json.loads(json.dumps({key: getattr(self, key) for key in _STORED_KEYS}))

    def compute_learning_rate(self, step: int, completed_fraction: float) -> float:
        """Return the learning rate at `step`, when `completed_fraction` of the run is complete."""
        warmup_factor = min(1, (step + 1) / max(1, self.warmup))
        decay_factor = min(1, (1 - completed_fraction) / _DECAY_FRACTION) if self.schedule == "linear" else 1
        return self.rate * warmup_factor * decay_factor


def load_recipe(
    name: str,
    directory: Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    defaults: Mapping[str, Any] | None = None,
    has_teacher: bool = False,
) -> Recipe:
    """Load a recipe.

    Args:
        name: The name of a recipe in `directory`, or the path of a TOML file.
        directory: The directory of the bundled recipes.
        overrides: Values, or their text, that replace the file's.
        defaults: Values for keys that the file omits.
        has_teacher: The labels come from a teacher, so a bundled recipe uses a `positive_weight` of 1.

    Raises:
        UsageError: If the name, a key or a value is invalid.
        InputError: If the file is not valid TOML.
    """
    bundled_paths = {path.stem: path for path in sorted(directory.glob("*.toml"))}
    path, overrides = bundled_paths.get(name, Path(name)), overrides or {}
    if not path.is_file():
        raise make_unknown_name_error("recipe", name, [*bundled_paths, "a .toml file"])
    try:
        values = {**(defaults or {}), **tomllib.loads(read_text(path))}
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    if has_teacher and name in bundled_paths:
        values["positive_weight"] = 1  # a teacher's edge maps already reflect its own class weight
    if "steps" in overrides:
        if "minutes" in overrides:
            raise UsageError(
                f"{format_parameter('steps', overrides['steps'])} conflicts with "
                f"{format_parameter('minutes', overrides['minutes'])}; pass only one"
            )
        values.pop("minutes", None)
    return Recipe(**convert_options("recipe", Recipe, {**values, **overrides}))
