"""Import of classes from standalone source files, as in `file.py:Class`."""

import hashlib
import sys
import threading
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from edgehub.errors import UsageError, make_unknown_name_error

_MODULE_PREFIX = "edgehub_file_"

_import_lock = threading.RLock()
_added_directories: dict[str, set[str]] = {}
"""For each directory added to `sys.path`, the modules that were imported before it was added."""


def load_class_from_file(file: str, name: str) -> type:
    """Execute `file` as a new module, and return its attribute `name`."""
    path = Path(file).expanduser().resolve()
    if not path.is_file():
        raise UsageError(f"{file}: no such file")
    with _import_lock:
        module = _execute_module(path)
    if not hasattr(module, name):
        class_names = [key for key, value in vars(module).items() if isinstance(value, type)]
        raise make_unknown_name_error(f"{file} class", name, class_names)
    return getattr(module, name)


def get_source_file(cls: type) -> str | None:
    """Return the file of a class from `load_class_from_file`, or None for any other class."""
    return sys.modules[cls.__module__].__file__ if cls.__module__.startswith(_MODULE_PREFIX) else None


def create_uninitialised_instance(file: str, name: str) -> object:
    return object.__new__(load_class_from_file(file, name))


def _execute_module(path: Path) -> ModuleType:
    source = path.read_bytes()
    name = f"{_MODULE_PREFIX}{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    spec = spec_from_file_location(name, path)
    assert spec
    module = sys.modules[name] = module_from_spec(spec)
    _add_import_directory(path.parent)
    # Cached bytecode would miss an edit made within the same second.
    exec(compile(source, path, "exec"), vars(module))
    return module


def _add_import_directory(directory: Path) -> None:
    """Add `directory` to `sys.path`, where it stays for imports inside methods, as a script's does.

    Modules from previously added directories are unloaded, since two projects may each have a `model.py`.
    """
    for previous_directory, existing_modules in _added_directories.items():
        for name in sys.modules.keys() - existing_modules:
            package = name.partition(".")[0]
            file = Path(getattr(sys.modules[name], "__file__", None) or "")
            locations = Path(previous_directory, package), Path(previous_directory, f"{package}.py")
            if any(map(file.is_relative_to, locations)):
                del sys.modules[name]
        if previous_directory in sys.path:
            sys.path.remove(previous_directory)
    _added_directories.clear()
    if str(directory) not in sys.path:
        _added_directories[str(directory)] = set(sys.modules)
        sys.path.insert(0, str(directory))
