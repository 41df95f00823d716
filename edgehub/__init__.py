"""Edge detectors behind one interface, and a benchmark that scores them.

The public names are in `__init__.pyi`. Each loads on first use, so that importing a plugin's specs is fast.
"""

import lazy_loader

from edgehub._utils.version import VERSION as __version__

__getattr__, _, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ += ["__version__"]
__all__.remove("nn")  # it requires torch, which a star import and `help` must not


def __dir__() -> list[str]:
    return [*__all__]
