"""Fingerprints of models, and their transfer to cluster workers.

A fingerprint hashes a model's code, options and weights. It errs towards changing: a false change
recomputes a map, whereas a missed change would keep a stale one.
"""

import hashlib
import inspect
import os
import sys
import sysconfig
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Generic

import numpy as np

from edgehub._utils.filesystem import sha256
from edgehub._utils.licences import record_weights_usage
from edgehub.imaging.conversion import is_tensor, to_array
from edgehub.models.loading import M, ModelLoader
from edgehub.models.model import Model, Origin
from edgehub.models.source_files import get_source_file

_LIBRARY_DIRECTORIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]) + os.sep,
)
_SCALAR_TYPES = (type(None), bool, int, float, complex, bytes, range, np.generic, np.dtype)
_EXTERNAL_DATA_SUFFIXES = (".data", "_data")  # exporters append these to an ONNX file's name for its weights


@dataclass(frozen=True, eq=False)
class PortableModel(Generic[M]):
    """Wraps a model so that it can be pickled: each cluster worker loads it once, by name.

    Two wrappers are equal if they wrap the same instance.
    """

    model: M

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PortableModel) and other.model is self.model

    def __hash__(self) -> int:
        return id(self.model)

    def __reduce__(self) -> tuple[Any, ...]:
        origin = self.model.origin
        if origin is None or origin.target is None:
            return PortableModel, (self.model,)
        record_weights_usage(origin.name, self.model.licence)  # inference runs in another process
        # The token keeps a long-lived worker from reusing a model whose files have since changed.
        token = self.__dict__.setdefault("token", uuid.uuid4().hex)
        return _load_on_worker, (origin, Path(origin.target), Path.cwd(), token)

    def __repr__(self) -> str:
        """Return the label and the fingerprint, for use in cache keys."""
        return f"{self.model.label} {compute_fingerprint(self.model)}"


@lru_cache(maxsize=2)
def _load_on_worker(origin: Origin, target: Path, client_directory: Path, token: str) -> PortableModel:
    options: dict[str, Any] = {
        key: client_directory / value if isinstance(value, Path) else value
        for key, value in origin.options.items()
    }
    loader = ModelLoader(origin.kind, Model)
    model = loader.load(client_directory / target if target.suffix else target.name, "cpu", options)
    object.__setattr__(model, "origin", origin)
    return PortableModel(model)


def compute_fingerprint(model: Model) -> str:
    """Return the SHA-256 of the object graph that determines the model's output."""
    digest = hashlib.sha256()
    visited: dict[int, object] = {}
    pending = _get_roots(model)
    while pending:
        node = pending.pop()
        if isinstance(node, _SCALAR_TYPES):
            digest.update(node if isinstance(node, bytes) else repr(node).encode())
        elif isinstance(node, str | Path):
            digest.update(ascii(_hash_if_path(node)).encode())
        elif id(node) not in visited:
            visited[id(node)] = node  # the reference prevents reuse of its id
            pending += _get_children(node)
    return digest.hexdigest()


def _get_roots(model: Model) -> list[Any]:
    """Return a plugin model's code, options and weights, or the entire state of any other model."""
    origin, model_class = model.origin, type(model)
    if origin is None or origin.target is None:
        return [model._get_fingerprint_root()]
    if file := get_source_file(model_class):
        return [*sorted(Path(file).parent.glob("*.py")), origin.options, vars(model) | {"origin": None}]
    module = sys.modules[model_class.__module__]
    module_file = Path(inspect.getfile(module))
    return [
        *(sorted(module_file.parent.glob("*.py")) if module.__package__ else [module_file]),
        ModelLoader(origin.kind, Model).specs.origins.get(origin.target),
        origin.options,
        list(model.get_weight_files()),
        model.execution,
    ]


def _hash_if_path(text: str | Path) -> object:
    """Return the checksums of the file or directory that `text` names, or else the text itself."""
    if os.path.isfile(text):
        data_files = filter(os.path.isfile, (f"{text}{suffix}" for suffix in _EXTERNAL_DATA_SUFFIXES))
        return [sha256(Path(file)) for file in (text, *data_files)]
    if isinstance(text, Path) and text.is_dir():
        return [sha256(file) for file in sorted(text.iterdir()) if file.is_file() and file.name[0] != "."]
    return str(text)


def _get_children(node: Any) -> Iterable[Any]:
    if is_tensor(node):
        return [to_array(node)]
    if isinstance(node, np.ndarray):
        return [node.shape, node.dtype, node.tolist() if node.dtype == object else node.tobytes()]
    if isinstance(node, Mapping):
        return [*node.keys(), *node.values()]
    if isinstance(node, list | tuple):
        return [len(node), *node]
    if isinstance(node, set | frozenset):
        return [len(node), *sorted(node, key=repr)]
    if isinstance(node, CodeType):
        return [node.co_code, node.co_consts, node.co_names]
    if isinstance(node, FunctionType):
        return _get_function_children(node)
    if isinstance(node, type | ModuleType):
        if not _is_user_code(node):
            return [node.__name__]
        members = [value for name, value in vars(node).items() if not _is_dunder_data(name, value)]
        return [node.__name__, *getattr(node, "__bases__", ()), *members]
    try:
        reduced = node.__reduce_ex__(2)  # the state that pickle would store
    except Exception:  # for example a runtime's session, whose attributes still name its file
        return [type(node), getattr(node, "__dict__", None), getattr(node, "__wrapped__", None)]
    if isinstance(reduced, str):
        return [reduced]
    return [list(item) if isinstance(item, Iterator) else item for item in reduced]


def _get_function_children(function: FunctionType) -> list[Any]:
    captured = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the cell is empty
            captured.append(cell.cell_contents)
    if not _is_user_code(function):
        return [function.__qualname__, *captured]
    referenced = [function.__globals__.get(name) for name in _iter_global_names(function.__code__)]
    return [function.__code__, function.__defaults__, function.__kwdefaults__, *captured, *referenced]


def _iter_global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_global_names(constant)


def _is_dunder_data(name: str, value: object) -> bool:
    return name.startswith("__") and not isinstance(value, FunctionType)


def _is_user_code(node: type | FunctionType | ModuleType) -> bool:
    """Return whether `node` is hashed by its code. Installed libraries are hashed by name only."""
    if isinstance(node, FunctionType):
        return not node.__code__.co_filename.startswith((*_LIBRARY_DIRECTORIES, "<frozen"))
    module = node if isinstance(node, ModuleType) else sys.modules.get(node.__module__)
    file = getattr(module, "__file__", None)
    return (
        not file.startswith(_LIBRARY_DIRECTORIES) if file else getattr(module, "__name__", "") == "__main__"
    )
