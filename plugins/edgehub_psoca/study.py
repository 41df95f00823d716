"""The paper's six case studies: cross-validation, and general, per-category and transferred models."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from skimage.feature import canny

from edgehub import Comparison, Sample
from edgehub.scoring.metrics import dsc, psnr, ssim
from edgehub.toolkit import check_range, map_in_threads, progress
from edgehub_psoca.fitness import Example, FitnessEvaluator, prepare_example
from edgehub_psoca.model import Model
from edgehub_psoca.search import SwarmOptimiser

RADII = (1, 2)
METRICS = {"DSC": dsc, "PSNR": psnr, "SSIM": ssim}
FOLD, GENERAL, TRANSFER, SCRATCH = "fold", "general", "transfer", "from scratch"
# scikit-image's default thresholds are fractions of an integer dtype's range, but absolute for floats.
_CANNY_DTYPES = {"Canny as the paper ran it": np.float64, "Canny as the paper describes it": np.uint8}


@dataclass(frozen=True)
class Trial:
    """One tuning run."""

    kind: str
    subset: str
    """The held-out fold, or the category that the model was tuned on."""
    model: Model
    scores: np.ndarray
    """Shape (images, metrics), for all images."""

    @property
    def name(self) -> str:
        return GENERAL if self.kind == GENERAL else f"{self.subset}, {self.kind}"


class Study:
    """The results of all trials under the paper's protocol. The constructor runs them."""

    def __init__(
        self, samples: Sequence[Sample], categories: Sequence[str], optimiser: SwarmOptimiser, fold_count: int
    ) -> None:
        check_range("folds", fold_count, 2, len(samples))
        examples = map_in_threads(partial(prepare_example, protocol="paper"), samples)
        self.examples = list(progress(examples, "reading", len(samples)))
        self._optimiser = optimiser
        fold_indices = np.random.RandomState(optimiser.seed).permutation(len(samples)) % fold_count
        self.fold_masks = {str(index + 1): fold_indices == index for index in range(fold_count)}
        self.category_masks = {name: np.array(categories) == name for name in sorted(set(categories))}
        self.canny_scores = {
            name: self._score_detector(partial(_detect_canny_edges, dtype))
            for name, dtype in _CANNY_DTYPES.items()
        }
        trials = (trial for radius in RADII for trial in self._run_trials(radius))
        trial_count = len(RADII) * (fold_count + 1 + 2 * len(self.category_masks))
        self.trials = list(progress(trials, "tuning", trial_count))

    def select_trials(self, radius: int, *kinds: str) -> list[Trial]:
        return [
            trial
            for kind in kinds
            for trial in self.trials
            if trial.model.radius == radius and trial.kind == kind
        ]

    def compute_held_out_scores(self) -> dict[str, np.ndarray]:
        """Return each image's scores under the model of the fold that held it out, and under Canny."""
        scores = {}
        for radius in RADII:
            trials = self.select_trials(radius, FOLD)
            masked_scores = [trial.scores * self.fold_masks[trial.subset][:, None] for trial in trials]
            scores[f"PSO-CA r={radius}"] = np.sum(masked_scores, axis=0)
        return scores | self.canny_scores

    def _run_trials(self, radius: int) -> Iterator[Trial]:
        for fold, mask in self.fold_masks.items():
            yield self._run_trial(radius, FOLD, fold, ~mask)
        general_trial = self._run_trial(radius, GENERAL, "", np.ones(len(self.examples), bool))
        yield general_trial
        for category, mask in self.category_masks.items():
            yield self._run_trial(radius, TRANSFER, category, mask, general_trial.model)
            yield self._run_trial(radius, SCRATCH, category, mask)

    def _run_trial(
        self,
        radius: int,
        kind: str,
        subset: str,
        training_mask: np.ndarray,
        initial_model: Model | None = None,
    ) -> Trial:
        evaluator = FitnessEvaluator(self.examples[index] for index in np.flatnonzero(training_mask))
        # With a different seed for each trial, agreement between trials is not due to shared randomness.
        self._optimiser = replace(self._optimiser, radius=radius, seed=(self._optimiser.seed + 1) % 2**32)
        model = self._optimiser.optimise(evaluator, initial_model)
        automaton = model.automaton
        scores = self._score_detector(
            lambda example: automaton.detect_edges(example.grey, example.border_type) > 0
        )
        return Trial(kind, subset, model, scores)

    def _score_detector(self, detect_edges: Callable[[Example], np.ndarray]) -> np.ndarray:
        scores = []
        for example in self.examples:
            edges = detect_edges(example)
            comparison = Comparison(edges.astype(np.float32), example.ground_truth[None], edges)
            scores.append([metric(comparison) for metric in METRICS.values()])
        return np.array(scores)


def _detect_canny_edges(dtype: type, example: Example) -> np.ndarray:
    return canny(example.grey.astype(dtype))
