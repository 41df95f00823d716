"""Renders a report as a self-contained HTML page."""

import base64
import math
from typing import NamedTuple

import jinja2

from edgehub._utils.concurrency import map_in_threads
from edgehub.benchmark.reports import captions, plots
from edgehub.benchmark.reports.examples import MATCH_COLOURS, ExampleRenderer
from edgehub.benchmark.reports.markup import encode_figure
from edgehub.benchmark.reports.table import (
    DEGRADATION_COLUMNS,
    SEGMENTATION_COLUMNS,
    Table,
    format_published_row,
)
from edgehub.benchmark.results import Result, RunRecord
from edgehub.io.encoders import encode_image

_EXAMPLES_PER_RANK = 2  # each gallery shows this many best images, and this many worst


class _GalleryImage(NamedTuple):
    rank: str
    sample_id: str
    f_measure: float
    url: str


def render_html_report(record: RunRecord, examples: ExampleRenderer | None) -> tuple[str, bytes]:
    """Return the HTML page, and its precision-recall figure as PDF."""
    curves_figure, latency_figure = plots.plot_precision_recall(record), plots.plot_accuracy_latency(record)
    curves_pdf = encode_figure(curves_figure, "pdf")

    table = Table([record])
    header = [column for column in table.header if column not in SEGMENTATION_COLUMNS + DEGRADATION_COLUMNS]
    segmentation_columns = [column for column in table.header if column in SEGMENTATION_COLUMNS]
    rows, numeric_columns = table.select_columns(header)
    degradation_columns = table.list_degradation_columns()
    degradation_figure = plots.plot_degradations(record) if degradation_columns else None

    def select_scores(columns: list[str]) -> list[list[str]]:
        """Return the header and the measured rows of a secondary table, or nothing if it has no columns."""
        titles = ["detector", *columns]
        return [titles, *table.select_columns(titles)[0][: len(record.results)]] if columns else []

    published = record.cited_rows if record.cited_names else record.comparable_rows
    notes = captions.format_notes(record) + ([captions.PUBLISHED_NOTE] if published else [])

    galleries = {}
    if examples:
        results = record.scored_results
        images = map_in_threads(lambda result: _render_gallery(record, result, examples), results)
        galleries = {result.detector: gallery for result, gallery in zip(results, images, strict=True)}

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("edgehub.benchmark.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("report.html").render(
        title=captions.format_title(record),
        protocol=captions.format_protocol(record),
        notes=dict.fromkeys(notes),
        header=header,
        rows=rows[: len(record.results)],
        numeric_columns=numeric_columns,
        published_rows=[format_published_row(row) for row in published],
        legend=captions.format_column_legend(header),
        segmentation_table=select_scores(segmentation_columns),
        degradation_table=select_scores(degradation_columns),
        degradation_url=degradation_figure
        and _to_data_url("image/svg+xml", encode_figure(degradation_figure, "svg")),
        curves_url=_to_data_url("image/svg+xml", encode_figure(curves_figure, "svg")),
        curves_pdf_url=_to_data_url("application/pdf", curves_pdf),
        latency_url=latency_figure and _to_data_url("image/svg+xml", encode_figure(latency_figure, "svg")),
        galleries=galleries,
        colours=MATCH_COLOURS,
        environment=record.environment,
    )
    return page, curves_pdf


def _render_gallery(record: RunRecord, result: Result, examples: ExampleRenderer) -> list[_GalleryImage]:
    """Render the match overlays of the images with the highest and the lowest F-measure."""
    ranking = sorted(range(len(result.images)), key=lambda index: -result.images[index].f)
    count = min(_EXAMPLES_PER_RANK, math.ceil(len(ranking) / 2))
    gallery = []
    for rank, indices in (("best", ranking[:count]), ("worst", ranking[count:][-count:])):
        for index in indices:
            sample_id, point = record.ids[index], result.images[index]
            overlay = examples.render_match_overlay(
                result.detector, sample_id, point.threshold, record.protocol
            )
            url = _to_data_url("image/png", encode_image(overlay, "png"))
            gallery.append(_GalleryImage(rank, sample_id, point.f, url))
    return gallery


def _to_data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
