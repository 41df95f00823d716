"""The detector class of `dino` and `dino-crisp`."""

from pathlib import Path

from edgehub import NetworkDetector
from edgehub_dino.family import FAMILY


class Dino(NetworkDetector):
    """`weights` is the run directory of `edgehub dino train`."""

    family = FAMILY
    supports_batching = True

    def __init__(self, weights: Path | None = None, device: str = "cpu") -> None:
        record = FAMILY.find_weights(Path(weights) if weights else "dino")
        super().__init__(FAMILY.describe_network(record, device=device), device)
