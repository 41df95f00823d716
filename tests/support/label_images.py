"""Generators and checks for label images and the edge maps that are segmented into them."""

import numpy as np
from scipy import ndimage

SHAPE = (160, 220)


def generate_edge_map(seed, shape):
    """Return a float32 map whose edges are the zero crossings of smooth noise."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2.5)
    return np.exp(-((30 * noise) ** 2)).astype(np.float32)


def label_discs(centres, radius):
    """Return int32 labels, of `SHAPE`, of discs around (x, y) centres. Overlaps go to the nearer centre."""
    y, x = np.indices(SHAPE)
    distances = np.array([np.hypot(x - centre_x, y - centre_y) for centre_x, centre_y in centres])
    return np.where(distances.min(0) < radius, distances.argmin(0) + 1, 0).astype(np.int32)


def is_nested(fine, coarse):
    """Return whether each label of `fine` lies within one label of `coarse`."""
    return len(np.unique(fine.astype(int) * (coarse.max() + 1) + coarse)) == len(np.unique(fine))
