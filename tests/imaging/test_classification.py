import cv2
import numpy as np
import pytest
from shapely import LineString, Point, box
from skimage import data

from edgehub.imaging.classification import (
    FlatArtworkParameters,
    ImageClassifier,
    analyse_pixels,
    is_flat_artwork,
    is_line_art,
)
from edgehub.io.images import load_image
from tests.support.artwork import BLACK, BLUE, RED, encode_image, quantise_image, render_layers, render_plate

LEFT, RIGHT = box(20, 20, 95, 100), box(105, 20, 180, 100)
FILLS = [(LEFT, RED), (RIGHT, BLUE)]
LINES = [(rectangle.exterior.buffer(1.5), BLACK) for rectangle in (LEFT, RIGHT)]


def classify_image(image):
    return {
        "flat artwork": is_flat_artwork(analyse_pixels(image)),
        "line art": is_line_art(image),
        "colour fills": ImageClassifier(load_image(image)).has_colour_fills,
    }


@pytest.mark.parametrize(
    ("layers", "expected"),
    [(FILLS, {"flat artwork", "colour fills"}), (LINES, {"flat artwork", "line art"})],
    ids=["fills", "lines"],
)
def test_classifiers_distinguish_fills_from_lines(layers, expected):
    classes = classify_image(render_layers(layers, (120, 200), supersampling=2))
    assert {name for name, is_member in classes.items() if is_member} == expected


def test_classifiers_reject_photograph():
    assert classify_image(data.astronaut()) == {
        "flat artwork": False,
        "line art": False,
        "colour fills": False,
    }


def test_is_flat_artwork_does_not_mistake_texture_for_noise():
    statistics = analyse_pixels(data.grass()[:256, :256, None].copy(), colour_count=3)
    assert not is_flat_artwork(statistics)
    assert is_flat_artwork(statistics, FlatArtworkParameters(min_contrast_to_noise=1))


def test_analyse_pixels_estimates_noise_blur_and_palette():
    statistics = analyse_pixels(quantise_image(cv2.GaussianBlur(render_plate(), (0, 0), 1.5), 3)[..., None])
    assert statistics.noise_std == pytest.approx(3, rel=0.15)
    assert statistics.blur_sigma == pytest.approx(1.5, rel=0.1)
    assert statistics.palette.ravel() == pytest.approx([220, 30], abs=1)
    assert not statistics.has_uneven_illumination


def test_classification_does_not_import_numba(run_python):
    script = "import sys, edgehub.imaging.classification; print('numba' in sys.modules)"
    assert run_python("-c", script).strip() == b"False"


def test_is_line_art_accepts_light_lines_on_a_dark_background():
    assert is_line_art(255 - render_layers(LINES, (120, 200), supersampling=2))
    assert not is_line_art(255 - render_layers(FILLS, (120, 200), supersampling=2))


def infer_kind(image):
    return ImageClassifier(load_image(image)).kind


def render_discs(levels, background):
    """Return a float (120, 160) image with a disc at each of up to 12 intensities."""
    layers = [
        (Point(20 + 40 * (index % 4), 20 + 40 * (index // 4)).buffer(9), (level,))
        for index, level in enumerate(levels)
    ]
    return render_layers(layers, (120, 160), (background,), supersampling=2).astype(float)


def degrade_image(image, blur_sigma=1.3, noise_std=2):
    return quantise_image(cv2.GaussianBlur(image.astype(float), (0, 0), blur_sigma), noise_std)


@pytest.mark.parametrize("levels", [[180] * 12, range(110, 230, 10)], ids=["uniform", "varied"])
def test_micrograph_is_photo_regardless_of_polarity_border_and_compression(levels):
    image = degrade_image(render_discs(levels, 20))
    bordered = np.pad(image, 3, constant_values=100)
    for variant in (image, 255 - image, bordered, encode_image(image, "JPEG", quality=90)):
        assert infer_kind(variant) == "photo"


def test_clean_dots_and_perforated_plate_are_not_micrographs():
    dots = quantise_image(render_discs([0] * 12, 255))
    plate = degrade_image(np.pad(render_discs([220] * 12, 30), 20, constant_values=220))
    for image in (dots, encode_image(dots, "JPEG", quality=60), plate):
        assert ImageClassifier(load_image(image)).is_artwork


def test_pen_lines_on_mottled_paper_are_drawing():
    rng = np.random.default_rng(0)
    paper = cv2.resize(rng.uniform(190, 250, (5, 7)), (280, 200), interpolation=cv2.INTER_CUBIC)
    layers = [(LineString(rng.uniform(0, (280, 200), (2, 2))).buffer(1), (60,)) for _ in range(12)]
    scan = quantise_image(paper * render_layers(layers, (200, 280), (255,), supersampling=2) / 255, 3)
    assert infer_kind(scan) == "drawing"


def test_only_photo_on_transparency_is_silhouette():
    alpha = cv2.circle(np.zeros((128, 128), np.uint8), (64, 64), 50, 255, cv2.FILLED, cv2.LINE_AA)
    photo = data.astronaut()[::4, ::4]
    assert infer_kind(np.dstack([photo, alpha])) == "silhouette"
    assert infer_kind(np.dstack([np.full_like(photo, RED), alpha])) == "artwork"
    assert infer_kind(np.dstack([photo, np.pad(np.full((126, 126), 255, np.uint8), 1)])) == "photo"
