"""Measure the mean IoU and the times of the `sam` segmenter, and print the tables of docs/subjects.md.

DIRECTORY contains NAME.jpg, and its subject's mask as NAME.png. The click is the maximum of the mask's
distance transform, and the box is its bounding box. The peer is the same checkpoint on transformers.
With --fit, it prints the saliency coefficients for `_CUE_WEIGHTS` in plugins/edgehub_sam/subject.py instead.
"""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from timing import format_duration

import edgehub
from edgehub import Prompts
from edgehub.toolkit import convert_image, format_markdown_table, get_thread_count, resize, to_float
from edgehub_sam.networks import Embedding
from edgehub_sam.subject import compute_patch_coverage, compute_saliency_cues

Segment = Callable[[np.ndarray, Prompts], np.ndarray]

# The L2 penalty of each coefficient. It is lower for the cues that have a small range.
CUE_PENALTIES = 10 / np.array([1, 1, 1, 1, 1, 1, 5, 10, 5, 5, 1]) ** 2
NEWTON_ITERATION_COUNT = 7


class TransformersSam:
    """SAM at its native size, in float32, with transformers' default choice of a single mask."""

    def __init__(self) -> None:
        import torch

        from edgehub_sam.export import load_sam

        torch.set_num_threads(get_thread_count())
        self.model, self.image, self.embeddings = load_sam(), None, None

    def __call__(self, image: np.ndarray, prompts: Prompts) -> np.ndarray:
        import torch

        from edgehub_sam.modules import normalise_rgb

        side = self.model.config.prompt_encoder_config.image_size
        if image is not self.image:
            pixels = normalise_rgb(torch.from_numpy(to_float(resize(image, (side, side))))[None])
            self.image, self.embeddings = image, self.model.get_image_embeddings(pixels)
        prompts = prompts.transform(side / image.shape[1], side / image.shape[0])
        if prompts.boxes:
            x, y, width, height = prompts.boxes[0]
            inputs = {"input_boxes": torch.tensor([[[x, y, x + width, y + height]]])}
        else:
            inputs = {"input_points": torch.tensor([[prompts.points]])}
        output = self.model(image_embeddings=self.embeddings, multimask_output=False, **inputs)
        return resize(output.pred_masks[0, 0, 0].numpy(), image.shape[:2]) > 0


def read_sample(image_path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the uint8 RGB image, and the boolean mask of its subject."""
    mask = cv2.imread(image_path.with_suffix(".png"), cv2.IMREAD_GRAYSCALE) > 127
    return convert_image(edgehub.read_image(image_path), "rgb8"), mask


def fit_cue_weights(image_paths: list[Path]) -> np.ndarray:
    """Fit a logistic regression from each patch's saliency cues to the fraction of it that is subject."""
    samples = [
        (compute_saliency_cues(*Embedding(image).compute_dino_features()), compute_patch_coverage(mask))
        for image, mask in map(read_sample, image_paths)
    ]
    cues, targets = map(np.concatenate, zip(*samples, strict=True))
    weights = np.zeros(len(CUE_PENALTIES))
    for _ in range(NEWTON_ITERATION_COUNT):
        probabilities = 1 / (1 + np.exp(-cues @ weights))
        hessian = cues.T * (probabilities * (1 - probabilities)) @ cues + np.diag(CUE_PENALTIES)
        weights -= np.linalg.solve(hessian, cues.T @ (probabilities - targets) + CUE_PENALTIES * weights)
    return weights


def build_prompts(mask: np.ndarray) -> dict[str, Prompts]:
    distances = cv2.distanceTransform(np.pad(mask, 1), cv2.DIST_L2, 5)[1:-1, 1:-1]
    return {
        "no prompt": Prompts(subject=True),
        "one click": Prompts(points=[cv2.minMaxLoc(distances)[3]]),
        "a box": Prompts(boxes=[cv2.boundingRect(mask)]),
    }


def measure_segmenter(segment: Segment, image_paths: list[Path], prompt_names: list[str]) -> list[list[str]]:
    """Return a row for each prompt. The first prompt's times include the image's embedding."""
    measurements = defaultdict(list)
    for path in image_paths:
        image, mask = read_sample(path)
        prompts = build_prompts(mask.astype(np.uint8))
        for name in prompt_names:
            wall_start, cpu_start = time.perf_counter(), time.process_time()
            result = segment(image, prompts[name]) > 0
            durations = time.perf_counter() - wall_start, time.process_time() - cpu_start
            measurements[name].append(((result & mask).sum() / (result | mask).sum(), *durations))
    rows = []
    for name, values in measurements.items():
        ious, *durations = zip(*values, strict=True)
        iou_text = f"{np.mean(ious):.3f} ± {np.std(ious) / len(ious) ** 0.5:.3f}"
        rows.append([name, iou_text, *(format_duration(statistics.median(times)) for times in durations)])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--fit", action="store_true", help="fit the saliency coefficients instead of measuring")
    mode.add_argument("--peer", action="store_true", help="measure transformers instead of edgehub")
    arguments = parser.parse_args()
    image_paths = sorted(arguments.directory.glob("*.jpg"))
    if arguments.fit:
        print(tuple(fit_cue_weights(image_paths).round(2).tolist()))
        return
    if arguments.peer:
        rows = measure_segmenter(TransformersSam(), image_paths, ["a box", "one click"])
    else:
        rows = measure_segmenter(
            edgehub.load_segmenter("sam"), image_paths, ["no prompt", "one click", "a box"]
        )
    print(format_markdown_table(["prompt", "mean IoU ± standard error", "wall time", "CPU time"], rows))


if __name__ == "__main__":
    main()
