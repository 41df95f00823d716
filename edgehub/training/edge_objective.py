"""The objective of edge detectors: per-pixel edge labels, from annotations or from a teacher."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from edgehub._utils.concurrency import WorkerPool, get_thread_count
from edgehub.benchmark.regions import EdgeMapSegmentation
from edgehub.benchmark.scorer import Scorer
from edgehub.detection.detector import Detector, compute_edge_map
from edgehub.detection.loading import load
from edgehub.networks.detector import NetworkDetector
from edgehub.networks.metadata import ModelMetadata
from edgehub.scoring.regions import ObjectCounts, ObjectScores, count_objects
from edgehub.training.augmentation import Batch, CropSource, build_batch
from edgehub.training.custom_module import describe_module
from edgehub.training.distillation import Teacher
from edgehub.training.distributed import ProcessGroup, run_forward
from edgehub.training.examples import HeldOutDataset, TrainingData, load_annotated_example
from edgehub.training.features import FeatureCache
from edgehub.training.job import FEATURE_CACHE_DIRECTORY, LABEL_CACHE_DIRECTORY, TrainingJob
from edgehub.training.label_alignment import align_batch_labels, predict_shifted
from edgehub.training.losses import compute_custom_loss, compute_edge_loss, stack_logits
from edgehub.training.objective import PREVIEW_SAMPLE_COUNT, ForwardFunction, Objective, Validation

_MAX_LOADER_THREADS = 8
_OBJECT_THRESHOLDS = (0.5, 0.4, 0.6, 0.3, 0.7, 0.2, 0.8, 0.1, 0.9)  # the first of equal scores wins
_DEFAULT_MAX_SIDE = 1600  # pixels; a validation image must fit in memory without tiling


class EdgeObjective(Objective):
    """Trains edge logits on augmented crops, and validates them by ODS."""

    def __init__(self, job: TrainingJob, data: TrainingData, processes: ProcessGroup) -> None:
        super().__init__(job, data, processes)
        self.memory_format, self.anchor = job.select_memory_format(processes.device), job.load_anchor()
        if self.anchor:
            self.anchor.module.to(processes.device, memory_format=self.memory_format)  # type: ignore[call-overload]
            self.trained_on += self.anchor.metadata.trained_on
        if isinstance(job.loss, nn.Module):
            job.loss.to(processes.device)
        if job.teacher:
            detector = load(job.teacher, device=str(processes.device))
            teacher = Teacher(detector, job.run_directory / LABEL_CACHE_DIRECTORY)
            teacher.label_samples(data.samples + data.photos, processes)
            data.set_label_source(teacher.load_example, has_soft_labels=True)
            self.trained_on += detector.trained_on or ()
        else:
            load_example = partial(load_annotated_example, max_side=job.recipe.max_side, masks=data.masks)
            data.set_label_source(load_example, has_soft_labels=False)

    def prepare_examples(self, module: nn.Module) -> None:
        if self.recipe.frozen_encoder:
            cache = FeatureCache(self.recipe, self.job.run_directory / FEATURE_CACHE_DIRECTORY)
            loaders = [*self.data.sample_loaders, *self.data.photo_loaders]
            cache.encode_examples(module, loaders, self.processes)
            self.data.crop_sampler = cache.sample_crop

    def iter_batches(self, first_step: int) -> Iterator[Batch]:
        def sample_crops(step: int) -> tuple[list[CropSource], int]:
            rng = self.create_rng(step)
            sources = [self.data.sample_crop(rng) for _ in range(self.local_batch_size)]
            return sources, int(rng.integers(2**62))

        device, steps = self.processes.device, itertools.count(first_step)
        worker_count = 1 if device.type == "cpu" else min(_MAX_LOADER_THREADS, get_thread_count())
        with ThreadPoolExecutor(worker_count) as executor:
            for sources, seed in WorkerPool(executor, worker_count).map(sample_crops, steps):
                yield build_batch(sources, self.recipe, seed, device)

    def compute_loss(
        self, module: nn.Module, forward: ForwardFunction, batch: Batch, rng: np.random.Generator
    ) -> Tensor:
        features = [] if batch.features is None else [batch.features]

        @torch.no_grad()
        def predict_logits(rgb: Tensor) -> Tensor:
            output = run_forward(module.eval(), [rgb, *features], self.memory_format)
            return stack_logits(output, rgb.shape[2:])[:, :1]

        if self.recipe.sliding:
            shifted_logits = predict_shifted(predict_logits, batch.rgb, rng)
        output = forward(batch.rgb, *features)
        logits = stack_logits(output, batch.rgb.shape[2:])
        if self.anchor:
            batch = self.anchor.blend_labels(batch, self.memory_format)
        if self.recipe.sliding:
            batch = align_batch_labels(batch, logits[:, :1].detach(), shifted_logits, self.recipe)
        if self.job.loss:
            return compute_custom_loss(self.job.loss, output, batch)
        return compute_edge_loss(logits, batch, self.recipe)

    def validate(self, module: nn.Module, metadata: ModelMetadata) -> Validation:
        metadata = replace(metadata, max_side=metadata.max_side or _DEFAULT_MAX_SIDE)
        detector = NetworkDetector(describe_module(module, metadata), str(self.processes.device))
        data, previews = self.data, []
        samples = data.held_out.validation_samples if data.held_out else data.photos or data.samples
        for sample in samples[:PREVIEW_SAMPLE_COUNT]:
            image = sample.read_image()
            row = [(sample.id, image), ("prediction", compute_edge_map(detector, image, None))]
            if data.held_out:
                row.append(("annotation", sample.read()[1].max(0).astype(np.float32)))
            previews.append(row)
        scores, summary = _score_held_out(detector, data, data.held_out) if data.held_out else ({}, "")
        return Validation(scores, summary, previews)


def _score_held_out(
    detector: Detector, data: TrainingData, held_out: HeldOutDataset
) -> tuple[dict[str, float], str]:
    """Return the scores by stored key, and their summary for the log."""
    scorer = Scorer(
        max_dist=held_out.max_dist, crisp=bool(data.recipe.sliding), annotations="exact", invert=False
    )
    object_samples = []
    for sample in held_out.validation_samples:
        image, annotations = sample.read()
        mask = data.masks.read_mask(sample, image.shape)
        edges, is_labelled = compute_edge_map(detector, image, None), True if mask is None else mask
        scorer.update(edges * is_labelled, annotations & is_labelled)
        if label_images := sample.read_objects():
            object_samples.append((edges, image, label_images, mask))
    result = scorer.compute()
    scores, summary = {"ods": result.ods, "threshold": result.threshold}, f"held-out ODS {result.ods:.3f}"
    if not object_samples:
        return scores, summary

    thresholds = _OBJECT_THRESHOLDS if data.recipe.threshold is None else [data.recipe.threshold]
    counts: dict[float, list[ObjectCounts]] = {threshold: [] for threshold in thresholds}
    for edges, image, label_images, mask in object_samples:
        segmentation = EdgeMapSegmentation(edges, image, detector.thin)
        references = [_remove_unlabelled_objects(labels, mask) for labels in label_images]
        for threshold in thresholds:
            predicted = _remove_unlabelled_objects(segmentation.segment_objects(threshold), mask)
            counts[threshold] += [count_objects(predicted, reference) for reference in references]
    # The detector gets the best threshold for objects, which can be far from the best one for edges.
    best_threshold = max(thresholds, key=lambda threshold: ObjectScores.from_counts(counts[threshold]).f1)
    objects = ObjectScores.from_counts(counts[best_threshold])
    scores |= {"threshold": best_threshold, "object_f1": objects.f1, "count_error": objects.count_error}
    return scores, f"{summary}, object F1 {objects.f1:.3f} ({objects.found} objects for {objects.labelled})"


def _remove_unlabelled_objects(labels: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    """Keep only the objects of a label image that have more than half of their area inside `mask`."""
    if mask is None:
        return labels
    is_inside = 2 * np.bincount(labels.ravel(), mask.ravel()) > np.bincount(labels.ravel())
    return labels * is_inside[labels]
