"""Orders and reverses lines to minimise a plotter's pen-up travel: a travelling salesman heuristic."""

import numpy as np

from edgehub._utils.jit import compiled, inlined
from edgehub.geometry.polylines import PolylineArray, compute_offsets

_LOOP_ENTRY_INTERVAL = 4  # points between the candidate starts of a closed line
_MIN_SEARCH_WINDOW = 60  # lines that are examined after a short pen-up move
_IMPROVEMENT_ROUNDS = 3
_MAX_OR_OPT_LINES = 3  # consecutive lines that are relocated together


def order_polylines(paths: PolylineArray) -> PolylineArray:
    """Return the lines along a nearest-neighbour tour from the top left, improved by 2-opt and Or-opt."""
    points, offsets, closed = paths
    if not len(closed):
        return paths
    line_indices = paths.get_line_indices()
    indices_in_line = np.arange(len(points)) - offsets[line_indices]
    is_entry = closed[line_indices] & (indices_in_line % _LOOP_ENTRY_INTERVAL == 0)
    is_entry[offsets[:-1]] = is_entry[offsets[1:] - 1] = True
    entries = np.flatnonzero(is_entry)

    # Index the entry points by a uniform grid that has about one line per cell.
    origin = points[:, :2].min(0)
    extent = points[:, :2].max(0) - origin + 1
    cell_size = max(float(np.sqrt(extent.prod() / len(closed))), 1.0)
    column_count, row_count = (extent // cell_size).astype(int) + 1
    coordinates = np.ascontiguousarray((points[:, :2] - origin) / cell_size)
    cells = coordinates[entries].astype(int) @ (1, column_count)
    cell_offsets = compute_offsets(np.bincount(cells, minlength=row_count * column_count))
    cell_entries = entries[np.argsort(cells, kind="stable")]

    tour = _build_nearest_neighbour_tour(
        coordinates, offsets, closed, line_indices, cell_entries, cell_offsets, column_count, row_count
    )
    for is_reversed in (0, 1) * _IMPROVEMENT_ROUNDS:  # A pass moves lines only forward, so alternate.
        _improve_tour(coordinates, tour, len(tour) - is_reversed)
        tour = tour[::-1, ::-1].copy()

    lines = line_indices[tour[:, 0]]
    counts = np.diff(offsets)[lines]
    new_offsets = compute_offsets(counts)
    signs = np.where(tour[:, 1] < tour[:, 0], -1, 1)
    steps = (np.arange(len(points)) - np.repeat(new_offsets[:-1], counts)) * np.repeat(signs, counts)
    indices = (np.repeat(indices_in_line[tour[:, 0]], counts) + steps) % np.repeat(counts, counts)
    return PolylineArray(points[np.repeat(offsets[lines], counts) + indices], new_offsets, closed[lines])


@inlined
def _measure_distance(points: np.ndarray, a: int, b: int) -> float:
    return np.sqrt((points[a, 0] - points[b, 0]) ** 2 + (points[a, 1] - points[b, 1]) ** 2)


@compiled
def _build_nearest_neighbour_tour(
    points: np.ndarray,
    offsets: np.ndarray,
    closed: np.ndarray,
    line_indices: np.ndarray,
    cell_entries: np.ndarray,
    cell_offsets: np.ndarray,
    column_count: int,
    row_count: int,
) -> np.ndarray:
    """Return the indices of each line's entry and exit points, in drawing order. `points` are in cells."""
    tour, visited = np.empty((closed.size, 2), np.int64), np.zeros(closed.size, np.bool_)
    x = y = 0.0
    for n in range(closed.size):
        min_distance, entry, radius = np.inf, -1, 0
        while radius - 1 < min_distance:  # Search square rings of cells around the pen.
            for row in range(max(int(y) - radius, 0), min(int(y) + radius + 1, row_count)):
                stride = 1 if abs(row - int(y)) == radius else 2 * radius
                for column in range(int(x) - radius, int(x) + radius + 1, stride):
                    if not 0 <= column < column_count:
                        continue
                    cell = row * column_count + column
                    for k in range(cell_offsets[cell], cell_offsets[cell + 1]):
                        point = cell_entries[k]
                        if not visited[line_indices[point]]:
                            distance = np.sqrt((points[point, 0] - x) ** 2 + (points[point, 1] - y) ** 2)
                            if distance < min_distance:
                                min_distance, entry = distance, point
            radius += 1
        line = line_indices[entry]
        visited[line], tour[n, 0] = True, entry
        tour[n, 1] = entry if closed[line] else offsets[line] + offsets[line + 1] - 1 - entry
        x, y = points[tour[n, 1], 0], points[tour[n, 1], 1]
    return tour


@compiled
def _improve_tour(points: np.ndarray, tour: np.ndarray, stop: int) -> None:
    """Apply 2-opt and Or-opt moves to `tour[1:stop]`, in place.

    The search window grows with the length of the pen-up move, since a long move has the most to gain.
    """
    for i in range(1, stop):
        travel = _measure_distance(points, tour[i - 1, 1], tour[i, 0])
        for j in range(i, min(stop, i + int(_MIN_SEARCH_WINDOW * (1 + min(travel, 10.0) ** 2)))):
            # 2-opt reverses lines i to j. Or-opt then restores the order of lines k + 1 to j.
            before, last, after = tour[i - 1, 1], tour[j, 1], tour[min(j + 1, len(tour) - 1), 0]
            saving = travel + (j + 1 < len(tour)) * (
                _measure_distance(points, last, after) - _measure_distance(points, tour[i, 0], after)
            )
            if saving <= 0:
                continue
            min_cost, split = _measure_distance(points, before, last), j
            for k in range(i, min(j, i + _MAX_OR_OPT_LINES)):
                cost = (
                    _measure_distance(points, before, tour[k + 1, 0])
                    + _measure_distance(points, last, tour[k, 1])
                    - _measure_distance(points, tour[k, 1], tour[k + 1, 0])
                )
                if cost < min_cost:
                    min_cost, split = cost, k
            if saving > min_cost + 1e-9:
                for end in (j, i + j - split - 1):
                    for k in range(end - i + 1):
                        tour[i + k, 0], tour[end - k, 1] = tour[end - k, 1], tour[i + k, 0]
                travel = _measure_distance(points, tour[i - 1, 1], tour[i, 0])
