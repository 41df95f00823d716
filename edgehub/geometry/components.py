"""Connected-component labelling of label images."""

import numpy as np

from edgehub._utils.jit import compiled_with
from edgehub.geometry.union_find import find_root


def label_components(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the 4-connected components of equal value. No value is treated as background.

    `skimage.measure.label` finds the same components, but it imports `scipy.ndimage`, which would slow the
    start of every `edgehub outline`.

    Args:
        labels: (H, W), of any integer or float type.

    Returns:
        Each pixel's component as int32, numbered from 0 in raster order; and each component's label.
    """
    components = np.empty(labels.shape, np.int32)
    run_offsets, parents = np.empty(labels.size + 1, np.int64), np.empty(labels.size, np.int32)
    component_labels = np.empty(labels.size, labels.dtype)
    count = _label_runs(
        labels.ravel(), labels.shape[1], run_offsets, parents, components.ravel(), component_labels
    )
    return components, component_labels[:count].copy()


@compiled_with(find_root)
def _label_runs(
    labels: np.ndarray,
    width: int,
    run_offsets: np.ndarray,
    parents: np.ndarray,
    components: np.ndarray,
    component_labels: np.ndarray,
) -> int:
    """Fill `components` and `component_labels` by union-find on horizontal runs, and return their count."""
    run_count = start = run_offsets[0] = above = 0
    while start < len(labels):
        label, stop, row_stop = labels[start], start + 1, (start // width + 1) * width
        while stop < row_stop and labels[np.uint64(stop)] == label:  # Unsigned skips the wraparound check.
            stop += 1
        run, run_count = run_count, run_count + 1
        parents[run], run_offsets[run_count] = run, stop
        while run_offsets[above] < stop - width:  # Visit the overlapping runs of the previous row.
            if labels[run_offsets[above]] == label:
                root, root_above = find_root(parents, run), find_root(parents, above)
                parents[root] = parents[root_above] = min(root, root_above)
            if run_offsets[above + 1] > stop - width:
                break
            above += 1
        start = stop

    # A parent precedes its children, so one pass replaces each entry by its component's index.
    count = 0
    for run in range(run_count):
        if parents[run] == run:
            parents[run], component_labels[count] = count, labels[run_offsets[run]]
            count += 1
        else:
            parents[run] = parents[parents[run]]
        component = parents[run]
        for index in range(run_offsets[run], run_offsets[run + 1]):
            components[np.uint64(index)] = component
    return count
