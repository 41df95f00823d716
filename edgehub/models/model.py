"""The base class of detectors and segmenters."""

import inspect
import threading
from abc import ABC
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, SupportsIndex

from edgehub._utils.concurrency import raise_if_cancelled
from edgehub._utils.downloads import Download
from edgehub._utils.licences import Licence, record_weights_usage
from edgehub.errors import DetectorError, EdgehubError, format_error
from edgehub.models.source_files import create_uninitialised_instance, get_source_file
from edgehub.options.text import format_option_value

_class_locks: dict[type, threading.RLock] = {}


@dataclass(frozen=True)
class Origin:
    """The arguments from which a model was loaded, and can be loaded again in another process."""

    name: str
    target: str | None
    """None for a function or a torch module, which cannot be loaded by name."""
    options: dict[str, Any] = field(default_factory=dict, hash=False)
    kind: str = "detector"


class Execution(NamedTuple):
    """The runtime, precision and device that actually ran a model. Benchmark results record them."""

    runtime: str
    precision: str
    device: str


class Model(ABC):  # noqa: B024 (each kind declares its own abstract method)
    """The declarations that `Detector` and `Segmenter` have in common."""

    thread_safe: bool = False
    """Several threads may run it concurrently."""
    trained_on: tuple[str, ...] | None = None
    """Entries such as "bsds500:train+val". Loading copies the spec's unless `__init__` sets it."""
    licence: str | Licence | None = None
    """The weights' licence. Loading copies the spec's, unless `__init__` sets it or the weights differ."""
    execution: Execution | None = None
    """The runtime, precision and device of a network. None stands for plain code on the CPU."""
    help_text: ClassVar[str] = ""
    """The description that `edgehub info` shows. It defaults to the subclass's docstring."""
    option_help: ClassVar[Mapping[str, str]] = {}
    """A sentence for each option, which the studio shows beside its control."""

    origin: Origin | None = None

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "help_text" not in vars(cls):
            cls.help_text = inspect.cleandoc(cls.__doc__ or "")

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Pickle a class from `file.py:Class` by its path, as no other process can import its module."""
        if file := get_source_file(type(self)):
            return create_uninitialised_instance, (file, type(self).__name__), self.__getstate__()
        return super().__reduce_ex__(protocol)

    def get_weight_files(self) -> Sequence[Path | Download]:
        """Return the files of its weights, so that `skip_existing` notices when they change."""
        return ()

    def _get_fingerprint_root(self) -> object:
        """Return the object whose state is hashed if the model was not loaded by name."""
        return self

    @property
    def name(self) -> str:
        """The registered name, or else the class's or the file's."""
        return self.origin.name if self.origin else type(self).__name__

    @property
    def label(self) -> str:
        """The name with the options that were set. It identifies the model in results."""
        options = self.origin.options if self.origin else {}
        settings = [
            f"{key}={format_option_value(value)}" for key, value in options.items() if key != "device"
        ]
        return f"{self.name}:{','.join(settings)}" if settings else self.name


@contextmanager
def guard_inference(model: Model) -> Iterator[None]:
    """Serialise calls to a model that is not thread-safe, and convert its exceptions to `DetectorError`."""
    raise_if_cancelled()
    if model.origin:  # a model inside another one has no name of its own
        record_weights_usage(model.name, model.licence)
    with nullcontext() if model.thread_safe else _class_locks.setdefault(type(model), threading.RLock()):
        try:
            yield
        except EdgehubError:
            raise
        except Exception as error:
            raise DetectorError(f"{model.name} failed: {format_error(error)}") from error
