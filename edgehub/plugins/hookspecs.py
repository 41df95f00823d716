"""The hooks that a plugin may implement. Each returns a list of specs."""

import pluggy

from edgehub.plugins.specs import (
    CommandSpec,
    DatasetSpec,
    DetectorSpec,
    FormatSpec,
    MetricSpec,
    SegmenterSpec,
)

PLUGIN_API = 1
"""The version of the plugin API that this release implements."""

hookspec = pluggy.HookspecMarker("edgehub")
hookimpl = pluggy.HookimplMarker("edgehub")
"""The decorator that marks a function as an implementation of the hook with its name."""


@hookspec
def edgehub_detectors() -> list[DetectorSpec]:
    """Return the detectors that `-d NAME` can select."""
    return []


@hookspec
def edgehub_segmenters() -> list[SegmenterSpec]:
    """Segmenters for `--segmenter NAME` and `load_segmenter`."""
    return []


@hookspec
def edgehub_datasets() -> list[DatasetSpec]:
    """Return the datasets that `--dataset NAME` can select."""
    return []


@hookspec
def edgehub_metrics() -> list[MetricSpec]:
    """Return per-image metrics, which every benchmark result includes."""
    return []


@hookspec
def edgehub_formats() -> list[FormatSpec]:
    """Return the output formats for `-o NAME.EXTENSION`, `--format` and `save`."""
    return []


@hookspec
def edgehub_commands() -> list[CommandSpec]:
    """Return subcommands of `edgehub`."""
    return []
