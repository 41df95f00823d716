import cv2
import numpy as np
import pytest
from skimage import data

from edgehub.sketching.pupils import find_pupils


def find_all_pupils(image):
    return find_pupils(image, np.full(image.shape[:2], 100, np.float32))


def test_find_pupils_locates_the_eyes_of_a_portrait():
    pupils = find_all_pupils(cv2.resize(data.astronaut()[:250, 130:320], None, fx=2.5, fy=2.5))
    assert pupils[:, :2] / 2.5 + (130, 0) == pytest.approx(np.array([(203, 101), (247, 103)]), abs=3)


@pytest.mark.parametrize(
    ("blobs", "expected_count"),
    [
        ([(70, 50, 6), (130, 50, 6)], 2),
        ([(70, 50, 6)], 0),
        ([(100, 30, 6), (100, 90, 6)], 0),
        ([(70, 50, 4), (130, 50, 13)], 0),
    ],
    ids=["pair", "single", "vertical", "unequal"],
)
def test_find_pupils_requires_a_level_pair_of_similar_size(blobs, expected_count):
    image = np.full((200, 200), 200, np.uint8)
    for x, y, radius in blobs:
        cv2.circle(image, (x, y), radius, 20, cv2.FILLED)
    assert len(find_all_pupils(image)) == expected_count
