"""The base class of the `detector.py` script in runs that release 0.3.0 stored.

The module path, the class name and its attributes `source` and `folder` are a stored format: do not rename
them. Later releases store a module reference instead; see `module_reference.py`.
"""

from pathlib import Path
from typing import Any, SupportsIndex

from edgehub.detection.loading import load
from edgehub.networks.detector import NetworkDetector
from edgehub.training.torch_run import describe_torch_run


class RunInTorch(NetworkDetector):
    """A run of a custom module that cannot be exported to ONNX."""

    source: str
    folder: Path

    def __init__(self, device: str = "cpu") -> None:
        super().__init__(describe_torch_run(self.source, self.folder), device)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Reload the run on unpickling, because another process cannot import the module's class."""
        return load, (f"{self.folder.absolute() / 'detector.py'}:Trained:device={self.device}",)
