"""Times a full PSO-CA tuning run against a baseline that evaluates each particle in batched PyTorch."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from timing import Measurement, time_call

import edgehub
from edgehub_psoca.automaton import CELL_OFFSETS, Automaton
from edgehub_psoca.fitness import Example, FitnessEvaluator, prepare_example
from edgehub_psoca.search import SwarmOptimiser


class TorchEvaluator:
    """The paper's method: all images in one batch, and one particle at a time."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.grey = torch.from_numpy(np.stack([example.grey for example in examples])).float()
        self.ground_truth = torch.from_numpy(np.stack([example.ground_truth for example in examples]))
        self.padded = torch.nn.functional.pad(self.grey, [2] * 4)
        self.annotated_counts = self.ground_truth.sum((1, 2))

    def compute_dsc(self, automata: Sequence[Automaton]) -> np.ndarray:
        return np.array([self._evaluate_automaton(automaton) for automaton in automata])

    def _evaluate_automaton(self, automaton: Automaton) -> float:
        height, width = self.grey.shape[1:]
        phi = torch.zeros_like(self.grey)
        for bit, (y, x) in enumerate(CELL_OFFSETS):
            if automaton.rule >> bit & 1:
                phi += (self.padded[:, 2 + y : 2 + y + height, 2 + x : 2 + x + width] - self.grey).abs()
        edges = phi / (automaton.delta + phi) > automaton.tau
        true_positives = (edges & self.ground_truth).sum((1, 2)).double()
        return (2 * true_positives / (edges.sum((1, 2)) + self.annotated_counts)).mean().item()


class RecordingEvaluator(FitnessEvaluator):
    """Records the automata and their scores in each iteration."""

    def __init__(self, examples: Sequence[Example]) -> None:
        super().__init__(examples)
        self.iterations: list[tuple[Sequence[Automaton], np.ndarray]] = []

    def compute_dsc(self, automata: Sequence[Automaton]) -> np.ndarray:
        scores = super().compute_dsc(automata)
        self.iterations.append((automata, scores))
        return scores


def time_optimiser(optimiser: SwarmOptimiser, examples: Sequence[Example], replay_count: int) -> Measurement:
    """Time one run. The baseline replays `replay_count` evenly spaced iterations, and is extrapolated."""
    seconds = time_call(lambda: optimiser.optimise(FitnessEvaluator(examples)))
    recorder = RecordingEvaluator(examples)
    optimiser.optimise(recorder)
    baseline = TorchEvaluator(examples)

    def replay_iterations() -> None:
        for index in range(replay_count):
            automata, expected = recorder.iterations[int((index + 0.5) * optimiser.iterations / replay_count)]
            np.testing.assert_allclose(baseline.compute_dsc(automata), expected, atol=1e-9)

    baseline_seconds = time_call(replay_iterations) * optimiser.iterations / replay_count
    name = f"pso-ca tuning, r = {optimiser.radius}, {optimiser.encoding} encoding"
    return Measurement(name, f"{len(examples)} images at 128x85", seconds, "plain torch", baseline_seconds)


def run_benchmarks(replay_count: int) -> Iterator[Measurement]:
    examples = [prepare_example(sample, "paper") for sample in edgehub.load_dataset("bsds500").select("all")]
    SwarmOptimiser(2, iterations=1).optimise(FitnessEvaluator(examples[:5]))  # compiles the kernels
    for optimiser in (SwarmOptimiser(1), SwarmOptimiser(2), SwarmOptimiser(2, "paper")):
        yield time_optimiser(optimiser, examples, replay_count)
