"""Small annotations, datasets and reference computations for the dataset and benchmark tests."""

from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage
from scipy.io import savemat

# A blank image with one vertical boundary, as a line and as the border between two labels.
BLANK_IMAGE = np.zeros((30, 40, 3), np.uint8)
VERTICAL_LINE = np.tile(np.arange(40) == 19, (30, 1))
TWO_LABELS = np.tile((np.arange(40) >= 20).astype(np.uint16) + 3, (30, 1))

# A 4-connected diagonal line, whose corner pixels thinning removes.
STAIRCASE = cv2.line(np.zeros((60, 80), np.uint8), (10, 10), (60, 50), 255, lineType=cv2.LINE_4)

Y, X = np.indices((96, 128))
DISC_LABELS = sum(
    label * (np.hypot(X - centre_x, Y - 48) < 14) for label, centre_x in enumerate((24, 64, 104), 1)
).astype(np.uint8)


def draw_ring(thickness, radius=20):
    """Return a uint8 image of a circle. A thickness of -1 fills it."""
    return cv2.circle(np.zeros((60, 80), np.uint8), (40, 30), radius, 255, thickness)


def generate_smooth_noise(rng, shape):
    """Return a float32 random field in [0, 1], blurred by a random amount."""
    noise = ndimage.gaussian_filter(rng.random(shape), rng.uniform(0, 2))
    return ((noise - noise.min()) / (np.ptp(noise) + 1e-9)).astype(np.float32)


def assert_is_vertical_boundary(boundaries):
    """Check for a line one pixel wide along the border in `TWO_LABELS`."""
    assert (boundaries[2:-2].sum(1) == 1).all()
    assert boundaries[:, 19:21].sum() == boundaries.sum()


def save_berkeley_file(path, field, layers):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    annotators = np.empty((1, len(layers)), object)
    annotators[0] = [{field: layer} for layer in layers]
    savemat(path, {"groundTruth": annotators})


def save_label_dataset(save_image, label_images):
    """Write a dataset whose images are bright wherever their labels are nonzero, and return its path."""
    for index, labels in enumerate(label_images):
        save_image(f"labelled/images/{index}.png", np.uint8(40 + 160 * (labels > 0)))
        save_image(f"labelled/labels/{index}.png", labels)
    return "labelled"


def list_ids(dataset, split=None):
    return [sample.id for sample in dataset.select(split)]


def get_scores(report):
    return [(result.ods, result.ois, result.ap) for result in report]


def list_masks(labels, min_label=0):
    return [labels == label for label in np.unique(labels) if label >= min_label]


def compute_iou_matrix(first_masks, second_masks):
    return np.array([[(a & b).sum() / (a | b).sum() for b in second_masks] for a in first_masks])
