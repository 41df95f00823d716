import cv2
import numpy as np
import pytest

import edgehub
from edgehub.sketching.silhouette import Silhouette, convert_mask_to_polygons
from tests.support.subjects import (
    CENTRE,
    RADII,
    RADIUS,
    SHAPE,
    compute_radii,
    label_paper_regions,
    render_face,
)

pytestmark = pytest.mark.usefixtures("default_segmenter")


def create_sketch(image, **options):
    return edgehub.sketch(image, "fdc-tiny", size=640, **options)


@pytest.mark.parametrize(
    "options", [{"subject": True}, {"points": [CENTRE]}, {"boxes": [(80, 40, 220, 220)]}], ids=str
)
def test_subject_has_one_closed_heavier_outline_and_no_background(options):
    outline, *strokes = create_sketch(render_face(), shade=1, **options)
    assert outline.closed
    assert compute_radii([outline]) == pytest.approx(RADIUS, abs=1.5)
    assert outline.width > 1.3 * max(stroke.width for stroke in strokes)
    assert len(strokes) > 10
    assert compute_radii(strokes).max() < RADIUS + 0.5


def test_strokes_reach_the_outline_and_do_not_duplicate_it():
    _, *strokes = create_sketch(render_face(), subject=True, shade=0)
    assert max(np.median(compute_radii([stroke])) for stroke in strokes) < 0.8 * RADIUS
    assert compute_radii(strokes).max() > RADIUS - 4


def test_transparency_is_the_subject_of_a_photo(default_segmenter):
    default_segmenter.is_empty = True
    outline, *_ = create_sketch(np.dstack([render_face(), np.uint8(255 * (RADII < 70))]))
    assert outline.closed
    assert compute_radii([outline]) == pytest.approx(70, abs=1)


def test_line_art_on_transparency_is_not_outlined():
    rgba = np.zeros((*SHAPE, 4), np.uint8)
    cv2.line(rgba, (40, 100), (360, 100), (0, 0, 0, 255), 5)
    assert [line.length for line in create_sketch(rgba)] == pytest.approx([320], abs=6)


def test_outline_follows_a_mask_and_stays_closed():
    sketch = create_sketch(render_face(), subject=True, shade=0, mask=np.indices(SHAPE)[1] < 200)
    regions = label_paper_regions(sketch.draw(size=400))
    assert sketch.paths.points[:, 0].max() < 201
    assert regions[150, 150] != regions[0, 0] == regions[150, 250]


def test_outline_omits_narrow_holes_and_keeps_narrow_objects():
    mask = np.zeros((100, 100), bool)
    mask[10:70, 10:90] = mask[80:82, 10:90] = True
    mask[20:22, 20:80] = mask[40:60, 20:80] = False
    outline = Silhouette.from_rings(convert_mask_to_polygons(mask).rings, mask.shape, 4, 1).outline
    assert sorted(outline.compute_means(outline.points[:, 1])) == pytest.approx([39.5, 49.5, 80.5], abs=0.2)


def test_plain_mask_adds_no_outline():
    sketch = create_sketch(render_face(), shade=0, mask=RADII < 70)
    assert not any(line.closed and line.length > 100 for line in sketch)


def test_empty_selection_gives_an_empty_sketch_and_a_hint(default_segmenter, caplog):
    default_segmenter.is_empty = True
    assert not create_sketch(render_face(), subject=True)
    assert "no subject was found" in caplog.text
