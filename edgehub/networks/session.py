"""The interface that every inference runtime implements."""

from abc import ABC, abstractmethod

import numpy as np

from edgehub.models.model import Execution


class Session(ABC):
    """A network that is loaded on a runtime."""

    execution: Execution
    input_shape: tuple[int | None, ...]
    """None marks a dynamic axis."""
    output_names: list[str]
    batch_size = 1
    thread_safe = True
    runs_model_file = True
    """Whether `Network.preprocess`, `layout`, `output` and `logits` apply: they describe only the file."""

    @abstractmethod
    def run(self, batch: np.ndarray, output_index: int) -> np.ndarray:
        """Return one output for a batch in the network's layout. A uint8 batch is scaled to [0, 1]."""
