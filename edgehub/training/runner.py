"""Runs a training job, from its settings to a finished run directory."""

import pkgutil
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from edgehub._utils.filesystem import sha256
from edgehub._utils.licences import record_weights_usage
from edgehub.errors import UsageError, format_parameter
from edgehub.io.outputs import Outputs
from edgehub.networks.compilation import unwrap_compiled
from edgehub.networks.metadata import WEIGHTS_FILE, ModelMetadata
from edgehub.networks.tensors import load_state_dict, read_tensors, serialise_tensors
from edgehub.networks.weights import Weights
from edgehub.training.checkpoint import CHECKPOINT_FILE, HISTORY_FILE, History, clone_state_dict
from edgehub.training.distributed import open_process_group, preserve_generators, seed_generators
from edgehub.training.examples import TrainingData
from edgehub.training.job import FEATURE_CACHE_DIRECTORY, LABEL_CACHE_DIRECTORY, TrainingJob
from edgehub.training.loop import TrainingLoop
from edgehub.training.monitor import LOSS_CURVE_FILE, SAMPLES_FILE


def is_run_finished(run_directory: Path) -> bool:
    return (run_directory / WEIGHTS_FILE).exists() and not (run_directory / CHECKPOINT_FILE).exists()


def run_job(job: TrainingJob) -> None:
    """Train a network, resuming from a checkpoint if there is one, and write the run's files."""
    if is_run_finished(job.run_directory):
        raise UsageError(
            f"{job.run_directory} contains a finished run: use a new directory, and continue from this one "
            f"with {format_parameter('start', str(job.run_directory), flag='--from')}"
        )
    recipe = job.recipe
    with open_process_group(job.device) as processes, preserve_generators(processes.device):
        data = job.load_training_data()
        outputs = Outputs(f"training {job.family.name} on {data.fingerprint}", force=job.force)
        if processes.is_main:
            _reserve_outputs(job, outputs)
        objective = pkgutil.resolve_name(job.family.objective)(job, data, processes)
        seed_generators(recipe.seed, processes.device)
        module = job.family.build_module(recipe.network)
        trained_on = [*data.trained_on]
        if job.initial_weights:
            trained_on += job.initial_weights.read_metadata(job.family.name).trained_on
            record_weights_usage(job.initial_weights.name, job.initial_weights.licence)
            path = job.initial_weights.fetch_file()
            load_state_dict(module, read_tensors(path)[0], path)
        trained_on += objective.trained_on
        metadata = ModelMetadata(
            family=job.family.name,
            network_options=recipe.network,
            trained_on=tuple(dict.fromkeys(trained_on)),
            max_side=recipe.max_side,
            recipe=recipe.to_dict() | _describe_provenance(job, data, module),
            margin=recipe.margin,
            multiple=recipe.multiple,
        )
        job.family.validate_module(module, metadata)
        objective.prepare_examples(module)
        loop = TrainingLoop(
            module=module,
            recipe=recipe,
            objective=objective,
            metadata=metadata,
            processes=processes,
            run_directory=job.run_directory,
            outputs=outputs,
            memory_format=job.select_memory_format(processes.device),
        )
        history = loop.run()
        if processes.is_main:
            _finalise_run(job, module, metadata, history, outputs)


def _reserve_outputs(job: TrainingJob, outputs: Outputs) -> None:
    directory = job.run_directory
    # A checkpoint proves that the plots belong to a run; its metadata is checked on resuming.
    is_resuming = (directory / CHECKPOINT_FILE).exists()
    outputs.claim(directory / SAMPLES_FILE, directory / LOSS_CURVE_FILE, vouched=is_resuming)
    outputs.claim(
        *(directory / name for name in (HISTORY_FILE, WEIGHTS_FILE, *job.family.inference_file_names))
    )


def _describe_provenance(job: TrainingJob, data: TrainingData, module: nn.Module) -> dict[str, Any]:
    """Return the stored keys that identify a run, in addition to those of its recipe."""
    weights = job.initial_weights
    initialisation: dict[str, str | None]
    if weights and weights.name:
        # Identify pretrained weights by name, so that a run can resume after a release updates them.
        initialisation = {"shipped_start": weights.name}
    else:
        initialisation = {"shipped_start": None, "start": sha256(weights.fetch_file()) if weights else None}
    return {
        "data": data.fingerprint,
        "teacher": job.teacher,
        **initialisation,
        "module": type(unwrap_compiled(module)).__name__,
        "loss": getattr(job.loss, "__name__", type(job.loss).__name__) if job.loss else None,
        "masks": len(data.masks.paths),
    }


def _finalise_run(
    job: TrainingJob, module: nn.Module, metadata: ModelMetadata, history: History, outputs: Outputs
) -> None:
    """Write the history, the weights and the inference files, and delete the checkpoint and the caches."""
    directory = job.run_directory
    metadata = replace(metadata, recipe=metadata.recipe | {"steps": history.step_count})
    if job.recipe.threshold is not None:
        metadata = replace(metadata, threshold=job.recipe.threshold)
    elif history.validations:
        metadata = replace(metadata, threshold=round(history.validations[-1]["threshold"], 3))
    outputs.write(directory / HISTORY_FILE, history.to_json())
    outputs.write(
        directory / WEIGHTS_FILE, serialise_tensors(clone_state_dict(module), metadata.to_entries())
    )
    if job.export:
        for name, content in job.family.create_inference_files(Weights(source=directory)).items():
            outputs.write(directory / name, content)
    (directory / CHECKPOINT_FILE).unlink()
    for name in (LABEL_CACHE_DIRECTORY, FEATURE_CACHE_DIRECTORY):
        shutil.rmtree(directory / name, ignore_errors=True)
