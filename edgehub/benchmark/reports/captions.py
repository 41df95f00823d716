"""The captions of tables and figures, which state the dataset, the protocol and the environment."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence

from edgehub.benchmark.degradations import DEGRADATION_KINDS
from edgehub.benchmark.results import Lead, RunRecord
from edgehub.scoring.protocol import Protocol
from edgehub.scoring.regions import ObjectScores

_SIGNIFICANCE_LEVEL = 0.05
PUBLISHED_NOTE = (
    "Published rows are other authors' scores on the full split, with 99 thresholds and, unless noted, "
    "the same protocol as the other rows."
)
_REGIONS_NOTE = "VOI is in bits, and lower is better."
_OLD_CRISPNESS_NOTE = (
    "The old crispness, of edgehub 0.2 and earlier, is about 0.52 for a thin map, or 1 if the map is "
    "declared thin. Score the maps again for the current metric."
)


_COLUMN_LEGENDS = {
    "ODS": "F-measure at the best threshold for all images",
    "OIS": "F-measure at each image's best threshold",
    "AP": "average precision",
    "R50": "recall at 50% precision",
}
_POOR_IMAGE_F1 = 0.5


def format_number(value: float | None, digits: int = 3) -> str:
    """Format a score, or return "-" for None and NaN."""
    return "-" if value is None or math.isnan(value) else f"{value:.{digits}f}"


def format_title(record: RunRecord) -> str:
    count = len(record.ids)
    if count == record.expected_image_count:
        size = "1 image" if count == 1 else f"{count} images"
    else:
        size = f"a subset: {count} of {record.expected_image_count} images"
    return f"{record.dataset}, {record.split} ({size})"


def format_protocol(record: RunRecord) -> str:
    protocol = record.protocol
    settings = [
        f"{protocol.thresholds} thresholds",
        f"tolerance {protocol.max_dist}",
        "NMS" if protocol.nms else "no NMS",
        "thinning" if protocol.thinning else "no thinning",
    ]
    return ", ".join(settings + record.read_settings)


def uses_standard_protocol(record: RunRecord) -> bool:
    return record.protocol == Protocol() and not record.read_settings


def format_environment(record: RunRecord) -> str:
    return "edgehub {edgehub} on {cores} cores of {cpu}, device {device}".format_map(record.environment)


def format_run_summary(record: RunRecord) -> str:
    return f"{format_title(record)}; {format_protocol(record)}; {format_environment(record)}."


def format_notes(record: RunRecord) -> list[str]:
    """Return the sentences about a run's caveat, significance test, object counts and failures."""
    notes = [f"Note: {record.caveat}."] if record.caveat else []
    if record.lead:
        notes.append(_format_lead(record.lead))
    if any(result.regions for result in record):
        notes.append(_REGIONS_NOTE)
    notes += [_format_object_counts(result.detector, result.objects) for result in record if result.objects]
    if record.degradations:
        notes.append(_format_degradations(record))
    notes += [f"{result.detector} failed: {result.error}" for result in record if result.error]
    notes += [f"{name} was skipped: {reason}" for name, reason in record.skipped.items()]
    if any("crispness" in result.outdated for result in record):
        notes.append(_OLD_CRISPNESS_NOTE)
    if record.cited_rows:
        notes.append(PUBLISHED_NOTE)
    return notes


def format_column_legend(columns: Collection[str]) -> str:
    """Return one line that explains the boundary scores among `columns`, or "" if there are none."""
    entries = [f"{column}: {legend}" for column, legend in _COLUMN_LEGENDS.items() if column in columns]
    return f"{'; '.join(entries)}. 1 is best." if entries else ""


def _format_object_counts(name: str, objects: ObjectScores) -> str:
    text = (
        f"{name} finds {objects.found} objects for {objects.labelled} annotated, "
        f"of which {objects.matched} match."
    )
    if poor_count := sum(f1 < _POOR_IMAGE_F1 for f1 in objects.image_f1):
        text += f" Its F1 is below {_POOR_IMAGE_F1} on {poor_count} of {len(objects.image_f1)} images."
    return text


def _format_degradations(record: RunRecord) -> str:
    kinds = dict.fromkeys(degradation.kind for degradation in record.degradations)
    parameters = "; ".join(f"{kind}: {DEGRADATION_KINDS[kind].parameter}" for kind in kinds)
    return f"Degraded images are scored by {record.degradation_measure} ({parameters})."


def _format_lead(lead: Lead) -> str:
    significance = "significant" if lead.p_value < _SIGNIFICANCE_LEVEL else "not significant"
    return (
        f"{lead.best} leads {lead.runner_up} by {lead.margin:.3f} ODS: {significance} "
        f"(paired bootstrap, p = {lead.p_value:.3f})."
    )


def format_footer(record: RunRecord) -> list[str]:
    return [format_run_summary(record), *format_notes(record)]


def format_column_titles(records: Sequence[RunRecord]) -> list[str]:
    """Return a title for each run: its dataset, and the settings in which it differs from the others."""
    titles: list[str] = []
    for run_number, record in enumerate(records, 1):
        same_dataset = [other for other in records if other.dataset == record.dataset]
        differences = _find_differences(_list_protocol_settings, record, records)
        differences += filter(None, _find_differences(_list_image_settings, record, same_dataset))
        title = f"{record.dataset} ({', '.join(differences)})" if differences else record.dataset
        titles.append(f"{title} (other images, run {run_number})" if title in titles else title)
    return titles


def _list_protocol_settings(record: RunRecord) -> list[str]:
    protocol = record.protocol
    name = "standard" if protocol.nms else "no NMS" if protocol.thinning else "crisp"
    return [name, f"tolerance {protocol.max_dist}", f"{protocol.thresholds} thresholds"]


def _list_image_settings(record: RunRecord) -> list[str]:
    return [record.split, f"{len(record.ids)} images", ", ".join(record.read_settings)]


def _find_differences(
    list_settings: Callable[[RunRecord], list[str]], record: RunRecord, others: Iterable[RunRecord]
) -> list[str]:
    """Return the settings of `record` that have another value in any of `others`."""
    columns = zip(*map(list_settings, [record, *others]), strict=True)
    return [values[0] for values in columns if len(set(values)) > 1]
