"""Storage of the int8 variant in the metadata of an ONNX file.

The variant is stored as a patch: a serialised model with all of the variant's nodes, but only the tensors
that it adds. Other readers see a plain float32 model, and the file contains each weight once.
"""

import base64
import zlib
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

INT8_VARIANT_KEY = "edgehub-int8-v1"


class Int8Variant(NamedTuple):
    """A complete serialised int8 model, and the operator types of its nodes."""

    model: bytes
    operator_types: frozenset[str]


def encode_patch(patch: bytes) -> str:
    """Return the patch as the value of the metadata entry."""
    return base64.b64encode(zlib.compress(patch)).decode()


def apply_patch(patch: bytes, model: bytes) -> bytes:
    """Return `model` with the patch's nodes instead of its own, and with the patch's tensors added."""
    patched = _build_message_classes()["Model"].FromString(model)
    patched.graph.ClearField("node")
    patched.MergeFromString(patch)
    return patched.SerializeToString()


def read_int8_variant(path: Path) -> Int8Variant | None:
    """Return the file's int8 variant, or None if it is missing or corrupt.

    An unreadable file also yields None, because the runtime reports a more specific error.
    """
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    classes = _build_message_classes()
    try:
        model = path.read_bytes()
        entries = {entry.key: entry.value for entry in classes["Metadata"].FromString(model).metadata_props}
        patch = zlib.decompress(base64.b64decode(entries[INT8_VARIANT_KEY.encode()]))
        nodes = classes["Model"].FromString(patch).graph.node
        operator_types = frozenset(classes["Node"].FromString(node).op_type.decode() for node in nodes)
        return Int8Variant(apply_patch(patch, model), operator_types)
    except (OSError, KeyError, ValueError, DecodeError, zlib.error):
        return None


@cache
def _build_message_classes() -> dict[str, Any]:
    """Return protobuf classes for a subset of onnx.proto, so that inference needs no `onnx` package."""
    from google.protobuf import descriptor_pb2, message_factory  # type: ignore[import-untyped]

    def define_field(name: str, number: int, message: str | None = None, repeated: bool = False) -> dict:
        field_type = {"type": "TYPE_MESSAGE", "type_name": message} if message else {"type": "TYPE_BYTES"}
        return {"name": name, "number": number, "label": "LABEL_REPEATED" if repeated else None} | field_type

    metadata_field = define_field("metadata_props", 14, "Entry", repeated=True)
    messages = {
        "Entry": [define_field("key", 1), define_field("value", 2)],
        "Node": [define_field("op_type", 4)],
        "Graph": [define_field("node", 1, repeated=True)],
        "Model": [define_field("graph", 7, "Graph"), metadata_field],
        "Metadata": [metadata_field],  # a ModelProto whose graph is not parsed
    }
    descriptor = descriptor_pb2.FileDescriptorProto(
        name="onnx_subset.proto",
        message_type=[{"name": name, "field": fields} for name, fields in messages.items()],
    )
    return message_factory.GetMessages([descriptor])
