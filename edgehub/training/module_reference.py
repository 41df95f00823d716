"""The JSON file that names the class of a custom module that cannot be exported to ONNX.

It is separate from the weights, so that opening a weights file never imports code.
"""

import json
from pathlib import Path

from edgehub.errors import InputError, check_version

MODULE_REFERENCE_FILE = "model.module"
_FORMAT_VERSION = 1


def encode_module_reference(source: str) -> bytes:
    """Return the content of `MODULE_REFERENCE_FILE` for the class "file.py:Class"."""
    return json.dumps({"format": _FORMAT_VERSION, "source": source}).encode()


def read_module_reference(path: Path) -> str:
    """Return the stored "file.py:Class" reference. A relative path is relative to the run directory."""
    try:
        stored = json.loads(path.read_bytes())
        version, (file, class_name) = int(stored["format"]), stored["source"].rsplit(":", 1)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f'{path} must be JSON with "format" and "source", which is file.py:Class') from error
    check_version(path, "format", version, _FORMAT_VERSION)
    return f"{path.parent / file}:{class_name}"
