"""A photo of a face on a striped background, a segmenter for it, and a flood fill."""

import cv2
import numpy as np
from scipy import ndimage

import edgehub

SHAPE, CENTRE, RADIUS = (300, 400), (190, 150), 100
EYES = [(165, 115), (215, 115)]
RADII = np.hypot(*(np.indices(SHAPE)[::-1] - np.reshape(CENTRE, (2, 1, 1))))


class DiscSegmenter(edgehub.Segmenter):
    """Selects the face, unless `is_empty` is set."""

    accepts_prompts = True
    is_empty = False

    def segment(self, image, prompts):
        return (RADII < RADIUS) & (not self.is_empty)


def render_face():
    """Return a light disc with two eyes and a darker lower part, on dark stripes, with noise."""
    rows, columns = np.indices(SHAPE)
    image = np.where(RADII < RADIUS, np.where(rows < 180, 230, 150), 20 + 60 * (columns // 25 % 2))
    image = image.astype(np.uint8)
    for eye in EYES:
        cv2.circle(image, eye, 4, 10, cv2.FILLED)
    noise = np.random.default_rng(0).normal(0, 3, SHAPE)
    return np.uint8((cv2.GaussianBlur(image, (0, 0), 0.7) + noise).clip(0, 255))


def label_paper_regions(pixels):
    """Return the 8-connected components of the pixels that are not nearly black, like a flood fill."""
    return ndimage.label(pixels > 0.25, np.ones((3, 3)))[0]


def compute_radii(lines):
    """Return the distance of each point of `lines` from the disc's centre."""
    return np.hypot(*(np.concatenate([line.points for line in lines]) - CENTRE).T)
