"""The figures of a report: precision-recall curves, latency, degradations and a grid of examples."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from edgehub.benchmark.degradations import DEGRADATION_KINDS
from edgehub.benchmark.reports import captions
from edgehub.benchmark.reports.examples import ExampleRenderer
from edgehub.benchmark.reports.markup import escape_figure_text
from edgehub.benchmark.results import SUBSET, Result, RunRecord
from edgehub.datasets.published import HUMAN_RECALL_PRECISION
from edgehub.imaging.conversion import convert_image
from edgehub.scoring.curves import compute_f_measure

_PLOT_SIZE_INCHES = (5.6, 5.6)
_PANEL_INCHES, _PANEL_HEIGHT_INCHES, _LEGEND_INCHES = 3.0, 3.8, 2.2
_MARKERS = "os^Dv<>"  # these distinguish rows whose colours repeat
_MIN_PLOTTED_RECALL = 0.01
_GRID_CELL_INCHES = 1.7
_GRID_TITLE_INCHES = 0.3
_GRID_GAP_FRACTION = 0.03  # of a cell


class _Curve(NamedTuple):
    label: str
    ods: float
    points: Sequence[Sequence[float]]  # recall and precision
    ods_point: Sequence[float] = ()  # empty for a published curve


def plot_precision_recall(record: RunRecord) -> Figure:
    """Plot the measured and the published precision-recall curves over iso-F contours."""
    figure, axes = _create_axes(record)
    ticks = np.linspace(0.01, 1, 200)
    f_measures = compute_f_measure(*np.meshgrid(ticks, ticks))
    contours = axes.contour(ticks, ticks, f_measures, np.arange(1, 10) / 10, colors="0.82")
    axes.clabel(contours, fmt="F=%.1f", fontsize=7, colors="0.55")
    humans = HUMAN_RECALL_PRECISION.get(record.dataset)
    if humans and any(row.name == "Humans" for row in record.comparable_rows):
        axes.plot(
            *humans, "o", color="darkgreen", label=f"[{compute_f_measure(*np.array(humans)):.3f}] Humans"
        )

    curves = []
    for result in record.scored_results:
        recall_precision = [(point.recall, point.precision) for point in result.curve]
        curves.append(_Curve(_format_label(result), result.ods, recall_precision, result.eval_bdry[1:3]))
    for row in record.comparable_rows:
        if row.curve:
            curves.append(_Curve(escape_figure_text(f"{row.name} (published)"), row.ods, row.curve))
    # The legend is sorted by ODS, but colours follow the row order, as in the latency plot.
    for index, curve in sorted(enumerate(curves), key=lambda item: -item[1].ods):
        points = np.array([point for point in curve.points if point[0] > _MIN_PLOTTED_RECALL]).reshape(-1, 2)
        axes.plot(
            *points.T,
            color=f"C{index}",
            label=f"[{curve.ods:.3f}] {curve.label}",
            linestyle="-" if curve.ods_point else "--",
            linewidth=1.8 if curve.ods_point else 1.1,
        )
        if curve.ods_point:
            axes.plot(*curve.ods_point, "o", color=f"C{index}", markersize=4)
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="Recall", ylabel="Precision", aspect="equal")
    axes.legend(loc="lower left", fontsize=8).set_in_layout(False)
    return figure


def plot_accuracy_latency(record: RunRecord) -> Figure | None:
    """Plot ODS against latency, or return None if no row has a latency."""
    timed_results = [
        (index, result)
        for index, result in enumerate(record.scored_results)
        if not math.isnan(result.latency_ms)
    ]
    if not timed_results:
        return None
    figure, axes = _create_axes(record)
    for index, result in timed_results:
        axes.vlines(result.latency_ms, *result.ods_interval, color=f"C{index}")
        # matplotlib hides labels that start with an underscore, which the space prevents.
        axes.plot(result.latency_ms, result.ods, "o", color=f"C{index}", label=f" {_format_label(result)}")
    axes.set(xscale="log", xlabel="Milliseconds per image", ylabel="ODS, with its 95% interval")
    axes.xaxis.set_major_formatter("{x:g}")
    if max(axes.get_xlim()) > 10 * min(axes.get_xlim()):
        axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right", fontsize=8).set_in_layout(False)
    return figure


def plot_degradations(record: RunRecord) -> Figure:
    """Plot each row's score against the strength, in one panel for each kind of degradation."""
    kinds = list(dict.fromkeys(degradation.kind for degradation in record.degradations))
    figure = Figure((_PANEL_INCHES * len(kinds) + _LEGEND_INCHES, _PANEL_HEIGHT_INCHES), layout="constrained")
    panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
    for kind, axes in zip(kinds, panels, strict=True):
        degradations = [degradation for degradation in record.degradations if degradation.kind == kind]
        for index, result in enumerate(record.scored_results):
            if result.degraded:
                scores = record.get_degradation_scores(result)
                axes.plot(
                    [scores.get(key, math.nan) for key in (None, *degradations)],
                    color=f"C{index}",
                    marker=_MARKERS[index % len(_MARKERS)],
                    markersize=4,
                    label=f" {_format_label(result)}",
                )
        ticks = ["clean", *(str(degradation.strength) for degradation in degradations)]
        axes.set_xticks(range(len(ticks)), ticks)
        axes.set_xlabel(f"{kind}: {DEGRADATION_KINDS[kind].parameter}")
        axes.grid(alpha=0.3)
    panels[0].set_ylabel(record.degradation_measure)
    figure.legend(handles=panels[0].lines, loc="outside right center", fontsize=8)
    figure.suptitle(escape_figure_text(captions.format_title(record)), fontsize=9)
    return figure


def plot_example_grid(examples: ExampleRenderer, ids: Sequence[str]) -> Figure:
    """Plot one row per image: the image, then its annotation and each method's map, black on white."""
    rows = [examples.render_grid_row(sample_id) for sample_id in ids]
    aspect_ratios = [row[0].shape[0] / row[0].shape[1] for row in rows]
    width = _GRID_CELL_INCHES * len(rows[0])
    height = _GRID_CELL_INCHES * sum(aspect_ratios) + _GRID_TITLE_INCHES
    figure = Figure((width, height))
    margins = {"left": 0.002, "right": 0.998, "bottom": 0.002, "top": 1 - _GRID_TITLE_INCHES / height}
    layout = {"wspace": _GRID_GAP_FRACTION, "hspace": _GRID_GAP_FRACTION, "height_ratios": aspect_ratios}
    cells = figure.subplots(len(rows), len(rows[0]), squeeze=False, gridspec_kw=layout | margins)
    for (row, column), cell in np.ndenumerate(cells):
        pixels = rows[row][column]
        cell.imshow(convert_image(1 - pixels if column else pixels, "rgb8"))
        cell.set(xticks=[], yticks=[])
        cell.spines[:].set_linewidth(0.4)
    for cell, title in zip(cells[0], ["image", "annotation", *examples.sources], strict=True):
        cell.set_title(escape_figure_text(title), fontsize=min(9, 200 / len(title)), pad=4)
    return figure


def _format_label(result: Result) -> str:
    marks = [mark for mark in result.marks if mark != SUBSET]  # the title already states a subset
    return escape_figure_text(f"{result.detector} ({', '.join(marks)})" if marks else result.detector)


def _create_axes(record: RunRecord) -> tuple[Figure, Axes]:
    figure = Figure(_PLOT_SIZE_INCHES, layout="constrained")
    axes = figure.subplots()
    protocol = "" if captions.uses_standard_protocol(record) else captions.format_protocol(record)
    title_lines = filter(None, [captions.format_title(record), protocol, record.caveat])
    axes.set_title("\n".join(map(escape_figure_text, title_lines)), fontsize=9)
    return figure, axes
