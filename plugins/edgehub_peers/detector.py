"""The detector class of every peer network. After the first conversion, it does not import torch on a CPU."""

from pathlib import Path

from edgehub import Download, Network, NetworkDetector
from edgehub.networks.runtime_selection import is_gpu_device
from edgehub.toolkit import get_cache_directory, log_info, write_file
from edgehub_peers.checkpoints import Checkpoint

_MARGIN = 8  # pixels
_MULTIPLE = 8  # the total stride of both architectures
_CONVERSION_VERSION = 1  # increment it when a network's graph changes, to invalidate cached conversions


class PeerDetector(NetworkDetector):
    """The first use downloads the authors' checkpoint, and converts it to ONNX in the cache."""

    supports_batching = True

    def __init__(self, checkpoint: Checkpoint, device: str = "cpu") -> None:
        self.download, architecture = checkpoint.download, checkpoint.architecture
        network = Network(
            file=None if is_gpu_device(device) else _convert_checkpoint(checkpoint),
            preprocess="unit",  # the module normalises its input
            margin=_MARGIN,
            multiple=_MULTIPLE,
            reach=architecture.reach,
            max_side=architecture.max_side,
            threshold=checkpoint.threshold,
            trained_on=checkpoint.trained_on,
            licence=architecture.licence,
            torch_module=checkpoint.load_module,
        )
        super().__init__(network, device)

    def get_weight_files(self) -> list[Path | Download]:
        return [self.download]


def _convert_checkpoint(checkpoint: Checkpoint) -> Path:
    """Return the cached ONNX export. It stays in float32, so that its scores are those of the authors."""
    path = get_cache_directory() / "onnx" / f"{checkpoint.sha256[:32]}-peer-{_CONVERSION_VERSION}.onnx"
    if not path.is_file():
        module = checkpoint.load_module()
        from edgehub.networks.export import export_module

        log_info(f"converting {checkpoint.name} to ONNX")
        write_file(path, export_module(module, {}, multiple=_MULTIPLE))
    return path
