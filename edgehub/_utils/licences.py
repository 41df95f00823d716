"""The licences of weights, and the notice that a command prints when it has used restricted ones."""

import re
from collections.abc import Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

# A plain string is free text, so this errs towards showing the notice.
_NON_COMMERCIAL_TEXT = re.compile(r"(?i)research|non-?commercial|\bnc\b")

_usage_record: dict[str, "Licence"] | None = None


@dataclass(frozen=True)
class Licence:
    """The terms under which a model's weights may be used.

    Args:
        name: An SPDX identifier or a short description, which `edgehub list` shows.
        commercial_use: Whether the terms permit commercial use. None means that it is not declared.
        open_alternative: The name of a similar model that permits commercial use.

    Examples:
        >>> str(edgehub.Licence("CC-BY-NC-4.0", commercial_use=False, open_alternative="fdc-open"))
        'CC-BY-NC-4.0'
    """

    name: str
    commercial_use: bool | None = None
    open_alternative: str | None = None

    def __str__(self) -> str:
        return self.name


def resolve_licence(licence: str | Licence) -> Licence:
    """Return the `Licence` for an instance or a plain string, whose wording may forbid commercial use."""
    if isinstance(licence, Licence):
        return licence
    return Licence(licence, commercial_use=False if _NON_COMMERCIAL_TEXT.search(licence) else None)


@contextmanager
def collect_restricted_weights() -> Iterator[dict[str, Licence]]:
    """Yield a dictionary that receives the non-commercial licences that any thread uses, by model name."""
    global _usage_record
    previous, _usage_record = _usage_record, {}
    try:
        yield _usage_record
    finally:
        _usage_record = previous


def record_weights_usage(name: str, licence: str | Licence | None) -> None:
    """Record that the model `name` is used, if `collect_restricted_weights` is active."""
    if _usage_record is not None and licence and (terms := resolve_licence(licence)).commercial_use is False:
        _usage_record[name] = terms


def format_licence_notice(licences: dict[str, Licence], installed_names: Container[str]) -> str:
    """Return one line that names the restricted models, and their installed open alternatives."""
    alternatives = {licence.open_alternative or "" for licence in licences.values()}
    installed = sorted(name for name in alternatives if name in installed_names)
    hint = f"the open alternative is {' or '.join(installed)}" if installed else "see `edgehub list`"
    return f"the weights of {', '.join(sorted(licences))} are for research or non-commercial use only; {hint}"
