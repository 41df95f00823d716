"""The training data of a run: annotated images, unlabelled photos and generated scenes.

Images are decoded on demand through a bounded cache, so a dataset may be larger than memory.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from edgehub._utils.filesystem import find_files
from edgehub.datasets.base import Dataset, DatasetReadOptions, Sample, format_size, infer_intensity_range
from edgehub.errors import InputError, UsageError, format_parameter, format_truncated_list
from edgehub.imaging.conversion import convert_image, fit_shape, resize, to_float, to_uint8
from edgehub.imaging.intensity import RangeOption, parse_range
from edgehub.imaging.morphology import skeletonise_mask
from edgehub.io.images import IMAGE_SUFFIXES, read_image
from edgehub.training import scenes
from edgehub.training.augmentation import CropSource, create_identity_crop, sample_random_crop
from edgehub.training.recipe import Recipe

ExampleLoader = Callable[[], np.ndarray]
"""Returns an example: RGB and the label, uint8 (H, W, 4). An optional fifth channel is 0 where unlabelled."""

_TEACHER_POSITIVE_WEIGHT = 10  # the edge class weight that a teacher is assumed to have been trained with
_SCENE_MAX_DIST = 0.01  # the matching tolerance, as a fraction of the image diagonal
_MAX_CACHE_BYTES = 1536 << 20


class ValidityMasks:
    """A directory of masks, named like the images, that are white where an image is labelled.

    An image without a mask is fully labelled.
    """

    def __init__(self, directory: Path | None = None, samples: Sequence[Sample] = ()) -> None:
        self.paths: dict[str, Path] = {}
        if directory is None:
            return
        for path in find_files(directory, IMAGE_SUFFIXES) if directory.is_dir() else []:
            self.paths[path.relative_to(directory).with_suffix("").as_posix()] = path
        if not self.paths:
            raise InputError(f"{format_parameter('labelled', str(directory))} contains no masks")
        if unmatched_ids := sorted(self.paths.keys() - {sample.id for sample in samples}):
            raise InputError(
                f"no training image for the masks {format_truncated_list(unmatched_ids)} in {directory}; "
                f"the images have names such as {samples[0].id}"
            )

    def read_mask(self, sample: Sample, image_shape: tuple[int, ...]) -> np.ndarray | None:
        """Return the sample's boolean (H, W) mask, or None if it has none."""
        if not (path := self.paths.get(sample.id)):
            return None
        mask = convert_image(read_image(path), "grey8")
        if mask.shape != image_shape[:2]:
            raise InputError(
                f"{path} is {format_size(mask.shape)}, but its image is {format_size(image_shape)}"
            )
        return mask > mask.max() // 2  # supports masks of 0 and 1 as well as 0 and 255


class HeldOutDataset(Dataset):
    """The validation set: training images that a run excludes from training."""

    splits = ("held-out",)

    def __init__(self, name: str, max_dist: float, samples: list[Sample]) -> None:
        super().__init__(Path())
        self.read_options = DatasetReadOptions(
            samples[0].range or "auto",  # type: ignore[arg-type]
            samples[0].annotation_kind,
            is_resolved=True,
        )
        self.name, self.max_dist, self.validation_samples = f"held-out {name}", max_dist, samples

    def samples(self, split: str) -> Iterable[Sample]:
        return self.validation_samples


class TrainingData:
    """The sources of a run's examples, mixed in the recipe's proportions.

    Call `set_label_source` before `sample_crop`.

    Args:
        recipe: The training recipe.
        dataset: The annotated images.
        split: The dataset's training split; by default, all images except the test split.
        photo_directory: Unlabelled photos, for a teacher.
        intensity_range: The intensity range of high-bit-depth photos.
        mask_directory: The `ValidityMasks` of the dataset's images.
    """

    def __init__(
        self,
        recipe: Recipe,
        dataset: Dataset | None = None,
        split: str | None = None,
        photo_directory: Path | None = None,
        intensity_range: RangeOption = None,
        mask_directory: Path | None = None,
    ) -> None:
        self.recipe = recipe
        self.masks = ValidityMasks()
        self.crop_sampler = sample_random_crop
        self.samples: list[Sample] = []
        self.photos: list[Sample] = []
        self.held_out: HeldOutDataset | None = None
        self.trained_on: list[str] = []
        if dataset:
            self._add_dataset(dataset, split or dataset.training_split, mask_directory)
        if photo_directory:
            self._add_photos(photo_directory, dataset, intensity_range)
        if recipe.generated:
            self.trained_on.append("generated scenes")
        if not (dataset or photo_directory) and recipe.held_out:
            unused_seeds = range(recipe.scenes, recipe.scenes + recipe.held_out)
            scene_samples = [_generate_scene_sample(seed) for seed in unused_seeds]
            self.held_out = HeldOutDataset("scenes", _SCENE_MAX_DIST, scene_samples)
        self.has_soft_labels = False
        self.sample_loaders: list[ExampleLoader] = []
        self.photo_loaders: list[ExampleLoader] = []
        self.scene_loaders: list[ExampleLoader] = []
        self.cache: OrderedDict[ExampleLoader, np.ndarray] = OrderedDict()
        self.cached_bytes = 0
        self.cache_lock = threading.Lock()

    def _add_dataset(self, dataset: Dataset, split: str, mask_directory: Path | None) -> None:
        if not split or dataset.includes_test(split):
            hint = "it has no other split"
            if dataset.training_split:
                hint = f"use {format_parameter('split', dataset.training_split)}"
            raise UsageError(f"training never reads a test split of {dataset.name}: {hint}")
        # Sort by hash, so that every seed and variant is validated on the same images.
        samples = sorted(
            dataset.select(split), key=lambda sample: hashlib.sha256(ascii(sample.id).encode()).digest()
        )
        self.masks = ValidityMasks(mask_directory, samples)
        held_out_count = min(self.recipe.held_out, len(samples) - 1, max(1, len(samples) // 10))
        self.samples = samples[held_out_count:]
        if held_out_count:
            self.held_out = HeldOutDataset(dataset.name, dataset.max_dist, samples[:held_out_count])
        self.trained_on.append(f"{dataset.identity}:{split}")

    def _add_photos(self, directory: Path, dataset: Dataset | None, intensity_range: RangeOption) -> None:
        dataset_paths = {path.resolve() for path in dataset.list_files()} if dataset else set()
        paths = [
            path for path in find_files(directory, IMAGE_SUFFIXES) if path.resolve() not in dataset_paths
        ]
        if not paths:
            raise InputError(
                f"{format_parameter('photos', str(directory))} contains no images besides the dataset's"
            )
        photos = [Sample(path.relative_to(directory).as_posix(), path, ()) for path in paths]
        if parse_range(intensity_range) == "auto":
            intensity_range = infer_intensity_range(photos, str(directory))
        self.photos = [replace(photo, range=intensity_range) for photo in photos]
        self.trained_on.append(f"photos in {directory.resolve().name}")

    @property
    def fingerprint(self) -> str:
        """The number of training images and a hash of their ids. Checkpoints store this string."""
        ids = [sample.id for sample in (*self.samples, *self.photos)]
        return f"{len(ids)} images, {hashlib.sha256(ascii(ids).encode()).hexdigest()[:8]}"

    def set_label_source(self, load_example: Callable[[Sample], np.ndarray], has_soft_labels: bool) -> None:
        """Set the function that turns a sample into an example.

        Args:
            load_example: Returns a sample's example, as an `ExampleLoader` does.
            has_soft_labels: The labels are a teacher's edge maps, so generated labels are softened to match.
        """
        self.has_soft_labels = has_soft_labels
        self.sample_loaders = [partial(load_example, sample) for sample in self.samples]
        self.photo_loaders = [partial(load_example, photo) for photo in self.photos]
        self.scene_loaders = [
            partial(_generate_scene_example, seed, has_soft_labels) for seed in range(self.recipe.scenes)
        ]

    def sample_crop(self, rng: np.random.Generator) -> CropSource:
        """Select a random example, and return a random crop of it."""
        recipe = self.recipe
        generators = (scenes.generate_shading, recipe.shaded), (scenes.generate_drawing, recipe.drawn)
        for generate_example, probability in generators:
            if probability and rng.random() < probability:
                example = generate_example(rng, recipe.crop)
                # Warping would blur a drawing's aliased, axis-aligned edges.
                return create_identity_crop(_soften_label(example) if self.has_soft_labels else example)
        dataset_fraction = recipe.dataset_share if self.samples and self.photos else float(bool(self.samples))
        real_fraction = 1 - recipe.generated
        fractions = (
            real_fraction * dataset_fraction,
            real_fraction * (1 - dataset_fraction),
            1 - real_fraction,
        )
        loaders = (self.sample_loaders, self.photo_loaders, self.scene_loaders)[rng.choice(3, p=fractions)]
        return self.crop_sampler(self._load_cached(loaders[rng.integers(len(loaders))]), recipe, rng)

    def _load_cached(self, loader: ExampleLoader) -> np.ndarray:
        if (example := self.cache.get(loader)) is None:
            example = loader()
            with self.cache_lock:
                if self.cache.setdefault(loader, example) is example:
                    self.cached_bytes += example.nbytes
                while self.cached_bytes > _MAX_CACHE_BYTES:
                    self.cached_bytes -= self.cache.popitem(last=False)[1].nbytes
        return example


def load_annotated_example(
    sample: Sample, max_side: int | None = None, masks: ValidityMasks | None = None
) -> np.ndarray:
    """Return the example of a sample, labelled with its annotators' mean and downscaled to `max_side`."""
    image, annotations = sample.read()
    shape = fit_shape(image.shape, max_side)
    mask_channels = []
    if masks and (mask := masks.read_mask(sample, image.shape)) is not None:
        annotations = annotations & mask
        mask_channels.append(resize(mask * np.uint8(255), shape))
    line_gain = len(image) / shape[0]  # downscaling dims lines by this factor
    label = resize(annotations.mean(0, np.float32), shape) * line_gain
    return np.dstack([convert_image(resize(image, shape), "rgb8"), to_uint8(label), *mask_channels])


def _generate_scene_example(seed: int, has_soft_labels: bool = False) -> np.ndarray:
    example = scenes.generate_photo(np.random.default_rng(seed))
    return _soften_label(example) if has_soft_labels else example


def _generate_scene_sample(seed: int) -> Sample:
    example = _generate_scene_example(seed)
    return Sample(f"scene {seed}", lambda: example[..., :3], lambda: skeletonise_mask(example[..., 3] > 48))


def _soften_label(example: np.ndarray) -> np.ndarray:
    """Make an exact label resemble a teacher's: wider, and with odds multiplied by the class weight."""
    edges = cv2.GaussianBlur(to_float(example[..., 3]), (0, 0), 0.7)
    weighted = _TEACHER_POSITIVE_WEIGHT * edges / (1 + (_TEACHER_POSITIVE_WEIGHT - 1) * edges)
    return np.dstack([example[..., :3], to_uint8(weighted)])
