"""`Scorer`, and its agreement with `bench` and `score` on how maps and annotations are read."""

import pickle

import cv2
import numpy as np
import pytest

import edgehub
from tests.support.annotations import STAIRCASE, draw_ring

DATASET = "rings"


@pytest.fixture
def save_dataset(save_image):
    """A function that writes `DATASET`. The first pixel of each image is its index."""

    def write_files(*annotations):
        for index, annotation in enumerate(annotations):
            image = np.full(annotation.shape, index, np.uint8)
            image[1:] = 200
            save_image(f"{DATASET}/images/{index}.png", image)
            save_image(f"{DATASET}/gt/{index}.png", annotation)
        return annotations

    return write_files


def compute_common_ods(maps, annotation_layers, **options):
    """Check that `bench`, `score` and `Scorer` have the same ODS on `DATASET`, and return it."""
    scorer = edgehub.Scorer(**options)
    for edges, annotation in zip(maps, annotation_layers, strict=True):
        scorer.update(edges, annotation)
    ods = scorer.compute().ods
    assert edgehub.bench(lambda image: maps[image[0, 0, 0]], DATASET, **options).results[0].ods == ods
    assert edgehub.score(maps, DATASET, **options).results[0].ods == ods
    return ods


def compute_scorer_ods(edges, annotation, **options):
    scorer = edgehub.Scorer(**options)
    scorer.update(edges, annotation)
    return scorer.compute().ods


@pytest.mark.parametrize(
    ("dtype", "max_value"),
    [(bool, 1), ("u1", 1), ("u1", 255), ("i8", 1), ("i4", 255), ("u2", 255), ("u2", 65535), ("f2", 1)],
)
def test_exact_mask_of_any_dtype_scores_one(save_dataset, dtype, max_value):
    annotations = save_dataset(draw_ring(1), draw_ring(1, 12))
    maps = [((annotation > 0) * max_value).astype(dtype) for annotation in annotations]
    assert compute_common_ods(maps, annotations, nms=False) == 1


def test_faint_first_map_is_not_amplified(save_dataset):
    annotations = save_dataset(draw_ring(1), draw_ring(1))
    maps = [draw_ring(1) // 255, np.maximum(draw_ring(1), 1)]
    assert compute_common_ods(maps, annotations, nms=False) == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    "annotation", [draw_ring(2), 255 - draw_ring(2), draw_ring(-1), draw_ring(-1) // 255]
)
def test_strokes_and_masks_are_reduced_to_boundaries(save_dataset, annotation):
    assert compute_common_ods([draw_ring(1)], save_dataset(annotation), max_dist="2px", nms=False) > 0.95


@pytest.mark.parametrize("options", [{"nms": False}, {"crisp": True}])
def test_map_equal_to_4_connected_annotation_scores_one(save_dataset, options):
    assert compute_common_ods([STAIRCASE], save_dataset(STAIRCASE), **options) == 1


def test_exact_and_official_annotations_are_not_thinned(save_dataset, save_image, caplog):
    exact_ods = compute_common_ods([STAIRCASE], save_dataset(STAIRCASE), nms=False, annotations="exact")
    assert exact_ods < 0.9
    save_image("UDED/imgs/0.png", STAIRCASE)
    save_image("UDED/gt/0.png", STAIRCASE)
    official_dataset = edgehub.load_dataset("uded", "UDED")
    assert edgehub.score([STAIRCASE], official_dataset, nms=False).results[0].ods == exact_ods

    _, official = official_dataset.select()[0].read()
    assert compute_scorer_ods(STAIRCASE, official & (STAIRCASE > 0), nms=False) == exact_ods
    assert compute_scorer_ods(STAIRCASE, pickle.loads(pickle.dumps(official[0])), nms=False) == exact_ods
    assert "annotations='exact'" not in caplog.text
    assert compute_scorer_ods(STAIRCASE, STAIRCASE, nms=False) == 1
    assert "annotations='exact'" in caplog.text


def test_black_on_white_map_is_rejected_unless_inverted(save_dataset):
    (annotation,) = save_dataset(draw_ring(1))
    inverted = 255 - annotation
    with pytest.raises(edgehub.DetectorError, match="black on white"):
        edgehub.bench(lambda image: inverted, DATASET)
    with pytest.raises(edgehub.InputError, match="black on white"):
        edgehub.score([inverted], DATASET)
    with pytest.raises(edgehub.InputError, match="black on white"):
        edgehub.Scorer().update(inverted, annotation)
    assert compute_scorer_ods(inverted, annotation, invert=True, nms=False) == 1


def test_scorer_accepts_bright_noise_of_untrained_network():
    noise = np.random.default_rng(0).uniform(0.6, 0.8, (6, 60, 80))
    assert compute_scorer_ods(noise, [draw_ring(1)] * 6, thresholds=3) < 0.3


def test_scorer_rejects_mixed_annotation_kinds():
    scorer = edgehub.Scorer(thresholds=3)
    scorer.update(draw_ring(1), draw_ring(1, 5))
    scorer.update(draw_ring(1), draw_ring(-1))
    with pytest.raises(edgehub.InputError, match="annotations='lines'"):
        scorer.compute()


@pytest.mark.parametrize(
    ("max_dist", "expected_ods"), [("2px", 1), ("2.0 PX", 1), ("1.9px", 0), (0.021, 1), ("0.019", 0)]
)
def test_max_dist_accepts_pixels_and_fractions(save_dataset, max_dist, expected_ods):
    annotation = np.zeros((60, 80), np.uint8)
    annotation[10:50, 30] = 255
    shifted = np.roll(annotation, 2, 1)
    assert (
        compute_common_ods([shifted], save_dataset(annotation), crisp=True, max_dist=max_dist) == expected_ods
    )


def evaluate_with_bench(maps, samples):
    by_image = {sample.read_image().tobytes(): edges for sample, edges in zip(samples, maps, strict=True)}
    return edgehub.bench(lambda image: by_image[image.tobytes()], "shapes", limit=len(samples)).results[0]


def evaluate_with_score(maps, samples):
    return edgehub.score(maps, "shapes", limit=len(samples)).results[0]


def evaluate_with_scorer(maps, samples):
    scorer = edgehub.Scorer()
    for sample, edges in zip(samples, maps, strict=True):
        scorer.update(edges, sample.read()[1])
    return scorer.compute()


@pytest.fixture
def samples():
    return edgehub.load_dataset("shapes").select(limit=3)


@pytest.fixture
def canny_maps(samples):
    return [cv2.Canny(sample.read_image(), 60, 120) for sample in samples]


@pytest.mark.parametrize("evaluate", [evaluate_with_bench, evaluate_with_score, evaluate_with_scorer])
def test_three_equal_channels_are_one_map(evaluate, canny_maps, samples):
    rgb_maps = [np.dstack([edges] * 3) for edges in canny_maps]
    assert evaluate(rgb_maps, samples).ods == evaluate_with_score(canny_maps, samples).ods > 0


@pytest.mark.parametrize("evaluate", [evaluate_with_bench, evaluate_with_score, evaluate_with_scorer])
@pytest.mark.parametrize("maxima", [(1, 200, 200), (200, 200, 1)])
def test_masks_with_different_ranges_are_rejected(evaluate, maxima, canny_maps, samples):
    maps = [edges // 255 * maximum for edges, maximum in zip(canny_maps, maxima, strict=True)]
    with pytest.raises(edgehub.InputError, match="differ in range"):
        evaluate(maps, samples)
