"""Inference with the bundled graphs, whose weights are external data in the downloaded checkpoints."""

from pathlib import Path
from typing import Any

import numpy as np

from edgehub.networks.backbones import DINOV2_SMALL
from edgehub.networks.runtime_selection import open_graph
from edgehub.toolkit import LruCache, resize, to_float
from edgehub_sam import CHECKPOINT

GRAPH_DIRECTORY = Path(__file__).parent / "graphs"
SAM_SIDE = 768  # pixels; SAM's native 1,024 takes more than twice as long
MASK_SIDE = SAM_SIDE // 4
DINO_SIDE = 336  # pixels
DINO_GRID_SIDE = DINO_SIDE // 14  # patches
FEATURE_NAMES = ("stride4", "stride8", "stride16")

_CACHED_PROMPT_COUNT = 16  # so that a further click does not decode the earlier ones again
_EXCLUDE_LABEL, _INCLUDE_LABEL, _BOX_LABELS = 0, 1, (2, 3)


class Embedding:
    """The features of one uint8 RGB image. Each network runs when it is first needed."""

    def __init__(self, image: np.ndarray) -> None:
        self._pixels = resize(image, (SAM_SIDE, SAM_SIDE)).copy()
        self._features, self._masks = LruCache(2), LruCache(_CACHED_PROMPT_COUNT)

    def compute_dino_features(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the class token's attention, (heads, patches), and unit patch tokens, (patches, 384)."""
        attention, tokens = (output[0] for output in self._encode_image("dino", DINO_SIDE))
        return attention, tokens / np.linalg.norm(tokens, axis=1, keepdims=True)

    def decode_masks(
        self, points: np.ndarray, exclude_points: np.ndarray, box: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the logits of SAM's four masks, (4, MASK_SIDE, MASK_SIDE).

        Coordinates are fractions of the image's width and height. `box` is (left, top, right, bottom).
        """
        corners = np.reshape(() if box is None else box, (-1, 2))
        coordinates = np.concatenate([corners, points, exclude_points], dtype=np.float32)
        labels = _BOX_LABELS[: len(corners)] + (_INCLUDE_LABEL,) * len(points)
        labels += (_EXCLUDE_LABEL,) * len(exclude_points)

        def run_decoder() -> np.ndarray:
            inputs = dict(zip(FEATURE_NAMES, self._encode_image("encoder", SAM_SIDE), strict=True))
            inputs |= {"points": coordinates[None], "labels": np.array([labels], np.int64)}
            return open_session("decoder")[0].run(["logits"], inputs)[0][0]

        return self._masks.get_or_compute((coordinates.tobytes(), labels), run_decoder)

    def _encode_image(self, graph_name: str, side: int) -> list[np.ndarray]:
        def run_encoder() -> list[np.ndarray]:
            rgb = to_float(resize(self._pixels, (side, side)))
            return open_session(graph_name)[0].run(None, {"rgb": rgb[None]})

        return self._features.get_or_compute(graph_name, run_encoder)


def open_session(graph_name: str) -> tuple[Any, Any]:
    """Return the cached onnxruntime session of a bundled graph, and its `Segmenter.execution`."""
    checkpoint = DINOV2_SMALL if graph_name == "dino" else CHECKPOINT
    return open_graph(GRAPH_DIRECTORY / f"{graph_name}.onnx", checkpoint)
