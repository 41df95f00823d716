"""Joining branches and reconnecting endpoints."""

import numpy as np
import pytest

import edgehub
from edgehub.tracing.graph import join_branches
from edgehub.tracing.skeleton import Skeleton
from tests.support import drawings
from tests.support.edge_maps import X, make_thin_map


@pytest.mark.parametrize("offset", [0, 2])
def test_branches_are_joined_through_crossing(offset):
    edges = make_thin_map((10, 10, 40, 40), (10, 70, 40, 40), (40, 40, 40 + offset, 40))
    edges += make_thin_map((40 + offset, 40, 70 + offset, 10), (40 + offset, 40, 70 + offset, 70))
    paths = join_branches(Skeleton(edges.clip(0, 1), 0.5, True).extract_branches()).paths
    spans = paths.points[paths.offsets[1:] - 1, :2] - paths.points[paths.offsets[:-1], :2]
    assert np.abs(spans).tolist() == [[60 + offset, 60]] * 2


def test_join_prefers_equal_strength_to_straight_continuation():
    edges = np.maximum(
        make_thin_map((10, 40, 40, 40), (40, 40, 40, 70)), 0.3 * make_thin_map((40, 40, 60, 40))
    )
    paths = join_branches(Skeleton(edges, 0.2, True).extract_branches()).paths
    assert sorted(paths.compute_lengths()) == pytest.approx([20, 60], abs=1)


def test_junctions_are_marked_on_both_lines():
    edges = make_thin_map((5, 30, 75, 30), (20, 5, 20, 75), (55, 30, 55, 60))
    stem, *others = sorted(edgehub.EdgeMap(edges, thin=True).trace(), key=lambda line: line.length)
    junctions = [sorted((line.points[line.junctions] / 5).round().tolist()) for line in (stem, *others)]
    assert sorted(junctions) == [[[4, 6]], [[4, 6], [11, 6]], [[11, 6]]]
    assert stem.junctions[0] in (0, len(stem.points) - 1)


def test_duplicate_line_is_removed():
    edges = make_thin_map((39, 0, 39, 79), (42, 22, 42, 58), (39, 19, 42, 22), (42, 58, 39, 61))
    assert len(edgehub.EdgeMap(edges, thin=True).trace()) == 2
    (line,) = edgehub.EdgeMap(edges, drawings.render_coverage(X > 40.5), thin=True).trace()
    assert line.points[:, 0] == pytest.approx(40.5, abs=0.1)
    assert not len(line.junctions)
