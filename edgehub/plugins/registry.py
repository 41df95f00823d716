"""Plugin discovery through entry points. A broken plugin logs a warning and affects no others."""

import re
from functools import cache
from importlib.metadata import Distribution, EntryPoint, entry_points
from typing import Generic, TypeVar

import pluggy

from edgehub._utils.console import log_warning
from edgehub.errors import format_error, make_unknown_name_error
from edgehub.plugins import hookspecs
from edgehub.plugins.specs import (
    CommandSpec,
    DatasetSpec,
    DetectorSpec,
    FormatSpec,
    MetricSpec,
    ModelSpec,
    SegmenterSpec,
    Spec,
)

S = TypeVar("S", bound=Spec)


class SpecRegistry(dict[str, S], Generic[S]):
    """The specs of one kind, by name. Looking up an unknown name raises UsageError."""

    def __init__(self, kind: str, spec_type: type[S]) -> None:
        self.kind, self.spec_type = kind, spec_type
        self.origins: dict[str, str] = {}
        """The "DISTRIBUTION VERSION" that declared each name."""
        self.by_suffix: dict[str, S] = {}
        """The specs of models that users name by a file, by its extension."""

    def __missing__(self, name: str) -> S:
        raise make_unknown_name_error(self.kind, name, self)

    def get_distribution(self, name: str) -> str:
        return self.origins[name].partition(" ")[0]

    def add_spec(self, spec: S, origin: str) -> None:
        if not isinstance(spec, self.spec_type):
            raise TypeError(f"expected a {self.spec_type.__name__}, got {spec!r}")
        if isinstance(spec, ModelSpec) and spec.suffix:
            self.by_suffix.setdefault(spec.suffix.lower(), spec)
            return
        # Names become parts of file names and of `name:key=value` strings.
        if not re.fullmatch(r"\w[\w-]*", spec.name):
            raise ValueError(f"the name {spec.name!r} may contain only letters, digits, - and _")
        if spec.name in self:
            log_warning(
                f"ignoring {self.kind} {spec.name!r} of {origin}: {self.origins[spec.name]} has that name"
            )
            return
        self[spec.name], self.origins[spec.name] = spec, origin


class PluginRegistry:
    """The specs that all loaded plugins declare."""

    def __init__(self) -> None:
        self.detectors = SpecRegistry("detector", DetectorSpec)
        self.segmenters = SpecRegistry("segmenter", SegmenterSpec)
        self.datasets = SpecRegistry("dataset", DatasetSpec)
        self.metrics = SpecRegistry("metric", MetricSpec)
        self.formats = SpecRegistry("format", FormatSpec)
        self.commands = SpecRegistry("command", CommandSpec)
        self.manager = pluggy.PluginManager("edgehub")
        self.manager.add_hookspecs(hookspecs)

    def add_plugin(self, plugin: object, origin: str) -> None:
        if (required_api := getattr(plugin, "EDGEHUB_API", 1)) > hookspecs.PLUGIN_API:
            raise RuntimeError(
                f"it needs plugin API {required_api}, and this edgehub has {hookspecs.PLUGIN_API}"
            )
        self.manager.register(plugin)
        _report_unknown_hooks(self.manager, plugin, origin)
        other_plugins = self.manager.get_plugins() - {plugin}
        registries: list[SpecRegistry] = [
            self.detectors,
            self.segmenters,
            self.datasets,
            self.metrics,
            self.formats,
            self.commands,
        ]
        for registry in registries:
            for specs in self.manager.subset_hook_caller(f"edgehub_{registry.kind}s", other_plugins)():
                for spec in specs:
                    registry.add_spec(spec, origin)


def _report_unknown_hooks(manager: pluggy.PluginManager, plugin: object, origin: str) -> None:
    hook_names = [name for name in vars(hookspecs) if name.startswith("edgehub_")]
    for name in dir(plugin):
        hook_options = manager.parse_hookimpl_opts(plugin, name)
        if hook_options is None:
            if name in hook_names:
                log_warning(f"{name} of {origin} is ignored, as it lacks @edgehub.hookimpl")
            continue
        hook = hook_options.get("specname") or name
        if hook not in hook_names and not hook_options.get("optionalhook"):
            log_warning(f"{origin} has an {make_unknown_name_error('hook', hook, hook_names)}")


@cache
def get_registry() -> PluginRegistry:
    """Load all installed plugins on the first call, and return their specs."""
    registry = PluginRegistry()
    for entry in sorted(entry_points(group="edgehub"), key=_get_load_order):
        origin = _format_origin(entry)
        try:
            registry.add_plugin(entry.load(), origin)
        except (Exception, SystemExit) as error:
            log_warning(f"plugin {entry.name!r} of {origin} failed to load: {format_error(error)}")
    return registry


def _get_load_order(entry: EntryPoint) -> tuple[bool, str, str]:
    """Sort built-ins first, so that installing a plugin never shadows a built-in name."""
    origin = _format_origin(entry)
    return not origin.startswith("edgehub "), origin, entry.name


def _format_origin(entry: EntryPoint) -> str:
    return _format_distribution(entry.dist) if entry.dist else entry.module


@cache
def _format_distribution(distribution: Distribution) -> str:
    metadata = distribution.metadata  # parsed again on every access
    return f"{metadata['Name']} {metadata['Version']}"
