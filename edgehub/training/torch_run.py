"""The detector of a run whose custom module cannot be exported to ONNX."""

from pathlib import Path
from typing import Any, SupportsIndex

from edgehub._utils.downloads import Download
from edgehub._utils.extras import require_extra
from edgehub.networks.description import Network
from edgehub.networks.detector import NetworkDetector
from edgehub.networks.metadata import WEIGHTS_FILE
from edgehub.networks.weights import Weights
from edgehub.training.module_reference import read_module_reference


class TorchRunDetector(NetworkDetector):
    """`file` is the model.module of a training run. Loading it executes the Python file that it names."""

    supports_batching = True

    def __init__(self, file: Path, device: str = "cpu") -> None:
        self.file = file.absolute()
        self.source = read_module_reference(self.file)
        super().__init__(describe_torch_run(self.source, self.file.parent), device)

    def get_weight_files(self) -> list[Path | Download]:
        """Include the module's source and its sibling files, which determine the output too."""
        source_directory = Path(self.source.rpartition(":")[0]).parent
        return [self.file, self.file.with_name(WEIGHTS_FILE), *sorted(source_directory.glob("*.py"))]

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """Reload the run on unpickling, because another process cannot import the module's class."""
        state = {key: value for key, value in self.__getstate__().items() if key != "network"}
        return TorchRunDetector, (self.file, self.device), state


def describe_torch_run(source: str, run_directory: Path) -> Network:
    """Return the `Network` of a run whose module is the class "file.py:Class". This executes the file."""
    require_extra("torch", f"the run {run_directory}")
    from edgehub.training.custom_module import CustomModuleFamily, describe_module

    family = CustomModuleFamily.from_source(source)
    return describe_module(*family.load_module(Weights(source=run_directory)))
