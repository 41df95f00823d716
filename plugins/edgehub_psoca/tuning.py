"""Tuning of PSO-CA on a dataset."""

import shlex
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from edgehub import Dataset, UsageError
from edgehub.toolkit import log_warning, map_in_threads, progress
from edgehub_psoca.fitness import FitnessEvaluator, Protocol, prepare_example
from edgehub_psoca.model import Model
from edgehub_psoca.search import SwarmOptimiser, search_exhaustively


def tune_model(
    dataset: Dataset,
    optimiser: SwarmOptimiser,
    split: str | None = None,
    protocol: Protocol = "native",
    search: Literal["swarm", "exact"] = "swarm",
    initial_model_path: Path | None = None,
) -> Model:
    """Run `edgehub pso-ca tune`, and return the model with its training data and its command line."""
    if search == "exact" and optimiser.radius != 1:
        raise UsageError(f"--search exact requires --radius 1, got --radius {optimiser.radius}")
    if search == "exact" and initial_model_path:
        raise UsageError(f"--search exact uses no swarm, so it conflicts with --from {initial_model_path}")
    split = split or dataset.training_split
    if not split:
        raise UsageError(f"{dataset.name} has only test images; to tune on them, add --split all")
    if dataset.includes_test(split):
        log_warning(f"tuning on test images: this model's scores on {dataset.name} will be marked")

    initial_model = Model.load(initial_model_path) if initial_model_path else None
    samples = dataset.select(split)
    examples = map_in_threads(partial(prepare_example, protocol=protocol), samples)
    evaluator = FitnessEvaluator(progress(examples, "reading", len(samples)))

    flags = {"radius": optimiser.radius, "dataset": dataset.name, "split": split, "protocol": protocol}
    if search == "exact":
        model = search_exhaustively(evaluator)
        flags["search"] = search
    else:
        model = optimiser.optimise(evaluator, initial_model)
        flags |= {
            "encoding": optimiser.encoding,
            "particles": optimiser.particles,
            "iterations": optimiser.iterations,
            "seed": optimiser.seed,
        }
    if initial_model_path:
        flags["from"] = initial_model_path.name
    arguments = " ".join(f"--{name} {shlex.quote(str(value))}" for name, value in flags.items())
    trained_on = [f"{dataset.identity}:{split}", *(initial_model.trained_on if initial_model else ())]
    return replace(
        model,
        protocol=protocol,
        trained_on=list(dict.fromkeys(trained_on)),
        command=f"edgehub pso-ca tune {arguments}",
    )
