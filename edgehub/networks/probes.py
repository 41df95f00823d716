"""Generated images that calibrate and validate an export, so that exporting needs no dataset."""

import time

import numpy as np

from edgehub.datasets.shapes import generate_scene
from edgehub.imaging.conversion import to_float
from edgehub.networks.margins import add_margin
from edgehub.networks.onnx_runtime import evaluate_model

_GRADIENT_SIDE = 64
_TIMED_RUN_COUNT = 6
_BORDER_WIDTH = 8  # pixels of false edges from zero padding, which the detector crops


class ProbeImages:
    """Float32 (1, H, W, 3) batches whose height and width are a multiple of `multiple`."""

    def __init__(self, multiple: int) -> None:
        def to_batch(image: np.ndarray) -> np.ndarray:
            return add_margin(to_float(image), 0, multiple)[None]

        # Higher-contrast images would widen the activation ranges, and cause banding in smooth shading.
        self.calibration = [to_batch(generate_scene(seed)[:128, :128]) for seed in range(8)]
        scenes = [generate_scene(seed)[60:156, 80:240] for seed in range(8, 12)]
        artwork = (scenes[0] > scenes[0].mean()).astype(np.float32)
        self.scenes = [*map(to_batch, scenes), to_batch(artwork)]
        self.gradients = [to_batch(_generate_gradient(seed)) for seed in range(48)]


class ProbeOutputs:
    """The edge maps that a serialised model computes for the validation probes."""

    def __init__(self, model: bytes, probes: ProbeImages) -> None:
        maps = [
            edges[0, _BORDER_WIDTH:-_BORDER_WIDTH, _BORDER_WIDTH:-_BORDER_WIDTH]
            for (edges,) in evaluate_model(model, probes.scenes + probes.gradients)
        ]
        self.scenes = np.stack(maps[: len(probes.scenes)])
        self.gradients = np.stack(maps[len(probes.scenes) :])

    def compute_relative_error(self, reference: "ProbeOutputs") -> float:
        """Return the RMS error on the scenes, divided by the reference's standard deviation."""
        rms_error = np.sqrt(np.square(self.scenes - reference.scenes).mean())
        return float(rms_error / max(reference.scenes.std(), 1e-6))

    def compute_false_edge_strength(self, reference: "ProbeOutputs") -> float:
        """Return the largest increase of the peak response on a flat or smooth image."""
        return float((self.gradients.max((1, 2)) - reference.gradients.max((1, 2))).max())


def measure_cpu_seconds(model: bytes, probes: ProbeImages) -> float:
    """Return the CPU time of several runs after a warm-up run. Unlike wall time, it ignores other load."""
    runs = evaluate_model(model, [np.tile(probes.scenes[0], (1, 2, 2, 1))] * _TIMED_RUN_COUNT)
    timestamps = [time.thread_time() for _ in runs]
    return timestamps[-1] - timestamps[0]


def _generate_gradient(seed: int) -> np.ndarray:
    """Return a flat image or a linear gradient along an axis or a diagonal, where banding is strongest."""
    rng = np.random.RandomState(seed)
    y, x = np.indices((_GRADIENT_SIDE, _GRADIENT_SIDE)) / _GRADIENT_SIDE - 0.5
    channel_count, max_gradient = rng.choice([1, 3]), rng.choice([0, 0.03, 0.1, 0.3])
    ramp = rng.uniform(-max_gradient, max_gradient, channel_count) * (x, y, x + y)[seed % 3][..., None]
    return ((rng.uniform(0.1, 0.9, channel_count) + ramp).clip(0, 1) * np.ones(3)).astype(np.float32)
