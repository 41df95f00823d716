"""Training data: loading, caching, generated scenes, augmentation and cached features."""

from pathlib import Path

import cv2
import numpy as np
import pytest

import edgehub
from edgehub.training import scenes
from edgehub.training.recipe import Recipe

torch = pytest.importorskip("torch")

from edgehub.training import examples
from edgehub.training.augmentation import build_batch, sample_random_crop
from edgehub.training.distributed import ProcessGroup
from edgehub.training.examples import TrainingData, load_annotated_example
from edgehub.training.features import FeatureCache

CPU = torch.device("cpu")


def test_downscaled_example_keeps_label_strength(custom_dataset):
    example = load_annotated_example(edgehub.load_dataset(custom_dataset).select()[0], max_side=40)
    assert example.shape == (30, 40, 4)
    assert example[..., 3].max() == 255


def test_example_cache_stays_within_byte_limit(custom_dataset, monkeypatch):
    monkeypatch.setattr(examples, "_MAX_CACHE_BYTES", 100_000)  # enough for one example
    data = TrainingData(Recipe(drawn=0), edgehub.load_dataset(custom_dataset))
    data.set_label_source(load_annotated_example, has_soft_labels=False)
    cached_loaders = set()
    for seed in range(30):
        data.sample_crop(np.random.default_rng(seed))
        assert len(data.cache) == 1
        cached_loaders.update(data.cache)
    assert len(cached_loaders) == 3
    assert len(data.held_out.validation_samples) == 1


def test_mask_of_wrong_size_is_rejected(custom_dataset, save_image):
    save_image("masks/0.png", np.zeros((5, 5), np.uint8))
    dataset = edgehub.load_dataset(custom_dataset)
    masks = TrainingData(Recipe(), dataset, mask_directory=Path("masks")).masks
    with pytest.raises(edgehub.InputError, match="is 5x5, but its image"):
        load_annotated_example(dataset.select()[0], masks=masks)


def test_mask_without_image_is_rejected(custom_dataset, save_image):
    save_image("masks/zero.png", np.zeros((5, 5), np.uint8))
    with pytest.raises(edgehub.InputError, match="no training image for the masks zero"):
        edgehub.train(torch.nn.Conv2d(3, 1, 1), "run", dataset=custom_dataset, labelled="masks")


@pytest.mark.parametrize("seed", range(5))
def test_augmentation_warps_label_with_image(seed):
    example = np.zeros((70, 90, 4), np.uint8)
    example[20:50, 30:] = 255
    recipe = Recipe(crop=64, any_angle=1, colour="gamma")
    batch = build_batch([sample_random_crop(example, recipe, np.random.default_rng(seed))], recipe, seed, CPU)
    red = batch.rgb[:, :1]
    assert red[batch.label > 0.999].min() > 0.99
    assert red[batch.label == 0].max() < 0.1
    assert 0 < (batch.label * batch.valid).sum() < batch.valid.sum()


def test_drawing_labels_coincide_with_colour_changes():
    labelled_count = 0
    for seed in range(8):
        example = scenes.generate_drawing(np.random.default_rng(seed), 96)
        contrast = cv2.morphologyEx(example[..., :3], cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)).max(2)
        is_labelled = example[..., 3] > 100
        is_near_label = cv2.dilate(example[..., 3], np.ones((9, 9), np.uint8)) > 40
        assert (contrast[is_labelled] > 8).all()
        assert is_near_label[contrast > 90].sum() >= 0.99 * (contrast > 90).sum()
        labelled_count += is_labelled.sum()
    assert labelled_count > 1000


def test_cached_features_match_their_crops(custom_dataset):
    class PoolingEncoder(torch.nn.Module):
        def encode(self, rgb):
            return torch.nn.functional.avg_pool2d(rgb, 8)

    recipe = Recipe(crop=48, frozen_encoder=True, drawn=0)
    example = load_annotated_example(edgehub.load_dataset(custom_dataset).select()[0])
    cache = FeatureCache(recipe, Path("features"))
    cache.encode_examples(PoolingEncoder(), [lambda: example], ProcessGroup(CPU))
    sources = [cache.sample_crop(example, recipe, np.random.default_rng(seed)) for seed in range(12)]
    batch = build_batch(sources, recipe, 0, CPU)
    assert torch.allclose(batch.features, PoolingEncoder().encode(batch.rgb), atol=0.01)
