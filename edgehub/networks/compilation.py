"""The removal of `torch.compile`'s wrappers, which rename a module's tensors and cannot be traced."""

import copy

from torch import nn

_WRAPPED_ATTRIBUTE = "_orig_mod"


def unwrap_compiled(module: nn.Module) -> nn.Module:
    """Return the module that `torch.compile` wrapped, or else `module` itself."""
    return getattr(module, _WRAPPED_ATTRIBUTE, module)


def remove_compilation(module: nn.Module) -> nn.Module:
    """Return a module that shares the tensors of `module`, and in which no submodule is compiled."""
    if not any(map(_is_compiled, module.modules())):
        return module
    eager = copy.copy(unwrap_compiled(module))  # a copy omits the effect of `Module.compile`
    eager._modules = {
        name: None if child is None else remove_compilation(child) for name, child in eager._modules.items()
    }
    return eager


def _is_compiled(module: nn.Module) -> bool:
    return unwrap_compiled(module) is not module or module._compiled_call_impl is not None


def get_eager_name(tensor_name: str) -> str:
    """Return the key that a state dict entry has without compilation."""
    return tensor_name.replace(f"{_WRAPPED_ATTRIBUTE}.", "")
