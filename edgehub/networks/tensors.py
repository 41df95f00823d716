"""Reading and writing tensors as safetensors, which avoids unpickling."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from edgehub.errors import InputError
from edgehub.networks.compilation import get_eager_name


def serialise_tensors(tensors: Mapping[str, Tensor], metadata_entries: dict[str, str]) -> bytes:
    """Return the content of a safetensors file."""
    return save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, metadata_entries)


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return the tensors and the metadata entries of a safetensors file."""
    try:
        with safe_open(path, "pt") as file:
            # Clone the memory-mapped tensors, so that the file can be replaced while they are in use.
            return {name: file.get_tensor(name).clone() for name in file.offset_keys()}, file.metadata() or {}
    except SafetensorError as error:
        raise InputError(f"{path} is not a valid safetensors file ({error})") from error


def load_state_dict(module: nn.Module, tensors: Mapping[str, Tensor], path: Path) -> None:
    """Load tensors that were read from `path` into a module, or raise an InputError if they do not match."""
    module_names = {get_eager_name(name): name for name in module.state_dict()}
    renamed = {module_names.get(get_eager_name(name), name): tensor for name, tensor in tensors.items()}
    try:
        module.load_state_dict(renamed)
    except RuntimeError as error:
        raise InputError(f"the weights in {path} do not match this network's width or options") from error


def convert_to_float16(path: Path) -> bytes:
    """Return the content of a safetensors file with its floating-point tensors converted to float16."""
    tensors, entries = read_tensors(path)
    converted = {
        name: value.half() if value.is_floating_point() else value for name, value in tensors.items()
    }
    return serialise_tensors(converted, entries)
