"""Checks for the optional dependencies (extras) of edgehub and of its plugins."""

from importlib import metadata
from importlib.util import find_spec

from edgehub.errors import UnavailableError

EXTRAS = {
    "torch": ("torch", "safetensors", "onnx"),
    "cluster": ("distributed",),
    "openvino": ("openvino",),
}


def describe_missing_extra(extra: str | None, distribution: str = "edgehub") -> str | None:
    """Return an installation hint for `extra`, or None if it is installed.

    The extra is looked up in `distribution` first, and then in edgehub.
    """
    if extra is None:
        return None
    if distribution != "edgehub" and (is_installed := _is_extra_installed(distribution, extra)) is not None:
        return None if is_installed else _format_install_hint(distribution, extra)
    if extra not in EXTRAS:
        return f"needs the extra {extra!r}, which {distribution} does not declare"
    return (
        None if all(find_spec(module) for module in EXTRAS[extra]) else _format_install_hint("edgehub", extra)
    )


def require_extra(extra: str | None, feature: str, distribution: str = "edgehub") -> None:
    """Check that an extra is installed.

    Args:
        extra: The name of the extra, such as "torch". None requires nothing.
        feature: The name of the feature that requires it, for the error message.
        distribution: The distribution that declares the extra. edgehub's extras are always searched too.

    Raises:
        UnavailableError: The extra is missing. The message contains the pip command.
    """
    if hint := describe_missing_extra(extra, distribution):
        raise UnavailableError(f"{feature} {hint}")


def _format_install_hint(distribution: str, extra: str) -> str:
    return f"needs the {extra} extra: pip install '{distribution}[{extra}]'"


def _is_extra_installed(distribution: str, extra: str) -> bool | None:
    """Return whether all requirements of `extra` are installed, or None if it is not declared."""
    from packaging.requirements import Requirement
    from packaging.utils import canonicalize_name

    package_metadata = metadata.metadata(distribution)
    if canonicalize_name(extra) not in map(canonicalize_name, package_metadata.get_all("Provides-Extra", [])):
        return None
    for requirement in map(Requirement, package_metadata.get_all("Requires-Dist", [])):
        marker = requirement.marker
        if not marker or not marker.evaluate({"extra": extra}) or marker.evaluate():
            continue  # not specific to this extra
        try:
            metadata.version(requirement.name)
        except metadata.PackageNotFoundError:
            return False
        if not all(
            _is_extra_installed(requirement.name, nested_extra) for nested_extra in requirement.extras
        ):
            return False
    return True
