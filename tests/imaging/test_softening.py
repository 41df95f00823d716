"""The soft-edge style."""

import numpy as np
import pytest

import edgehub
from edgehub.imaging.softening import soften_edges


@pytest.mark.parametrize("threshold", [0.2, 0.5])
def test_threshold_maps_to_fixed_strength(threshold):
    for strength, expected in ((0, 0), (threshold, 0.6), (1, 1)):
        softened = soften_edges(np.full((8, 8), strength, np.float32), threshold)
        assert softened.dtype == np.float32
        assert np.allclose(softened, expected, atol=1e-4)


@pytest.mark.parametrize("scale", [1, 4])
def test_line_stays_centred_and_widens_with_map_size(scale):
    edges = np.zeros((8, 512 * scale), np.float32)
    edges[:, 100] = 1
    columns = np.flatnonzero(soften_edges(edges, 0.5)[4] > 0.6)
    assert columns.mean() == 100
    assert len(columns) == 2 * scale + 1


def test_soft_option_brightens_contours(rgb_image):
    plain, soft = (edgehub.detect(rgb_image, "fdc-contour", size=320, soft=soft) for soft in (False, True))
    assert soft.shape == plain.shape
    assert (soft > 0.5).sum() > 2 * (plain > 0.5).sum() > 0
    with pytest.raises(edgehub.UsageError, match="soft=True conflicts with regions"):
        edgehub.detect(rgb_image, soft=True, regions=True)
