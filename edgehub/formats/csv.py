"""Writes CSV, with a row for each point of a line or for each shape."""

import re

import numpy as np

from edgehub.io.tables import format_csv
from edgehub.vector.drawing import Drawing


def write(drawing: Drawing) -> str:
    """Return the shapes' measurements, or else the points, with lines indexed from 0."""
    if drawing.table:
        return format_csv(drawing.table)
    paths = drawing.original.paths
    line_indices = paths.get_line_indices()
    columns = {"line": (line_indices, "%d"), "closed": (paths.closed[line_indices], "%d")}
    columns |= {name: (paths.get_column(name), "%.3f") for name in ("x", "y", "strength")}
    if drawing.transform.unit != "px":
        unit = re.sub(r"\W", "_", drawing.transform.unit)
        x, y = drawing.transform(paths.points).T
        number_format = f"%.{drawing.decimals + 1}f"
        columns |= {f"x_{unit}": (x, number_format), f"y_{unit}": (y, number_format)}
    if paths.get_column("width").any():
        columns["width"] = paths.get_column("width"), "%.3f"
    values, formats = zip(*columns.values(), strict=True)
    template = f"{','.join(formats)}\n" * len(line_indices)
    return f"{','.join(columns)}\n{template % tuple(np.column_stack(values).ravel().tolist())}"
