"""The JSON format of benchmark results.

Every stored key is spelled out here, so the format does not depend on attribute names. NaN is stored as null.
Keys that were added after schema 1 are optional when reading, which is the whole migration from schema 3:
schema 4 added the scores of segmenters and of degraded images, and the object F1 of each image.
"""

import json
import re
from collections.abc import Mapping
from math import nan
from pathlib import Path
from typing import Any

from edgehub._utils.filesystem import read_text
from edgehub.benchmark.degradations import Degradation
from edgehub.benchmark.results import UNTHINNED, DegradedScores, Lead, Result, RunRecord
from edgehub.datasets.published import PublishedResult, load_bundled_results
from edgehub.errors import InputError, check_version
from edgehub.scoring.curves import CurvePoint
from edgehub.scoring.protocol import Protocol
from edgehub.scoring.regions import ObjectScores, RegionScores

SCHEMA_VERSION = 4


def format_results(record: RunRecord) -> str:
    """Return the text of a results file."""
    with_nulls = json.loads(json.dumps(_encode_record(record)), parse_constant=lambda _: None)
    text = json.dumps(with_nulls, indent=1)
    # Put each list of numbers on one line.
    return re.sub(r"\[\n[-+\d\s,.e]+\]", lambda match: json.dumps(json.loads(match[0])), text) + "\n"


def read_results(path: Path) -> RunRecord:
    """Read a results file of the current or an earlier schema.

    Raises:
        InputError: If the file is not a results file, or has a newer schema.
    """
    try:
        stored = json.loads(read_text(path))
        check_version(path, "schema", stored["schema"], SCHEMA_VERSION)
        record = _decode_record(stored)
        if stored["schema"] < 3:
            _migrate_to_schema_3(record)
        return record
    except (json.JSONDecodeError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not an edgehub results file") from error


def _migrate_to_schema_3(record: RunRecord) -> None:
    """Keep every score, and list in `outdated` those that the current release computes differently."""
    # Schemas 1 and 2 stored neither protocol nor tolerance. All bundled rows used the standard protocol.
    max_dist = next((row.max_dist for row in load_bundled_results(record.dataset)), None)
    record.published = [
        row._replace(protocol=None) if row.source.endswith("_bdry.txt") else row._replace(max_dist=max_dist)
        for row in record.published
    ]
    has_custom_lines = any("annotations lines" in setting for setting in record.read_settings)
    for result in record.scored_results:
        # Crispness used to sum the smoothed map, which gave a thin map about 0.52.
        result.outdated = ["crispness"] if "crispness" in result.metrics else []
        if has_custom_lines and record.protocol.thinning:
            result.outdated.append(UNTHINNED)


def _encode_record(record: RunRecord) -> dict[str, Any]:
    return {
        "schema": SCHEMA_VERSION,
        "dataset": record.dataset,
        "split": record.split,
        "full_size": record.expected_image_count,
        "protocol": _encode_protocol(record.protocol),
        "environment": record.environment,
        "results": [_encode_result(result) for result in record.results],
        "lead": record.lead and _encode_lead(record.lead),
        "caveat": record.caveat,
        "skipped": record.skipped,
        "published": record.published,  # each row is a list, in the field order of `PublishedResult`
        "ids": record.ids,
        "reading": record.read_settings,
        "cited": record.cited_names,
        "images_checksum": record.images_checksum,
        "degradations": record.degradations,  # each is [kind, strength]
    }


def _decode_record(stored: Mapping[str, Any]) -> RunRecord:
    return RunRecord(
        dataset=stored["dataset"],
        split=stored["split"],
        expected_image_count=stored["full_size"],
        protocol=_decode_protocol(stored["protocol"]),
        environment=stored["environment"],
        results=[_decode_result(result) for result in stored["results"]],
        lead=stored["lead"] and _decode_lead(stored["lead"]),
        caveat=stored["caveat"],
        skipped=stored["skipped"],
        published=[PublishedResult(*row) for row in stored["published"]],
        ids=stored["ids"],
        read_settings=stored.get("reading", []),
        cited_names=stored.get("cited", []),
        images_checksum=stored.get("images_checksum", ""),
        degradations=[Degradation(*entry) for entry in stored.get("degradations", [])],
    )


def _encode_protocol(protocol: Protocol) -> dict[str, Any]:
    return {
        "max_dist": protocol.max_dist,
        "thresholds": protocol.thresholds,
        "nms": protocol.nms,
        "thinning": protocol.thinning,
    }


def _decode_protocol(stored: Mapping[str, Any]) -> Protocol:
    return Protocol(stored["max_dist"], stored["thresholds"], stored["nms"], stored["thinning"])


def _encode_lead(lead: Lead) -> dict[str, Any]:
    return {"best": lead.best, "runner_up": lead.runner_up, "margin": lead.margin, "p_value": lead.p_value}


def _decode_lead(stored: Mapping[str, Any]) -> Lead:
    return Lead(stored["best"], stored["runner_up"], stored["margin"], stored["p_value"])


def _encode_result(result: Result) -> dict[str, Any]:
    return {
        "detector": result.detector,
        "ods": result.ods,
        "ois": result.ois,
        "ap": result.ap,
        "r50": result.r50,
        "ods_interval": result.ods_interval,
        "threshold": result.threshold,
        "latency_ms": result.latency_ms,
        "metrics": result.metrics,
        "trained_on": result.trained_on,
        "marks": result.marks,
        "settings": result.settings,
        "error": result.error,
        "eval_bdry": result.eval_bdry,
        "curve": result.curve,  # each point is [threshold, recall, precision, F]
        "images": result.images,
        "runs_on": result.runs_on,
        "outdated": result.outdated,
        "regions": result.regions and encode_region_scores(result.regions),
        "objects": result.objects and _encode_object_scores(result.objects),
        "degraded": [_encode_degraded_scores(scores) for scores in result.degraded],
        "is_segmenter": result.is_segmenter,
    }


def _decode_result(stored: Mapping[str, Any]) -> Result:
    ods_interval = stored["ods_interval"]
    regions, objects = stored.get("regions"), stored.get("objects")
    return Result(
        detector=stored["detector"],
        ods=_decode_score(stored["ods"]),
        ois=_decode_score(stored["ois"]),
        ap=_decode_score(stored["ap"]),
        r50=_decode_score(stored["r50"]),
        ods_interval=(_decode_score(ods_interval[0]), _decode_score(ods_interval[1])),
        threshold=_decode_score(stored["threshold"]),
        latency_ms=_decode_score(stored["latency_ms"]),
        metrics={name: _decode_score(value) for name, value in stored["metrics"].items()},
        trained_on=stored["trained_on"],
        marks=stored["marks"],
        settings=stored["settings"],
        error=stored["error"],
        eval_bdry=stored["eval_bdry"],
        curve=[CurvePoint(*point) for point in stored["curve"]],
        images=[CurvePoint(*point) for point in stored["images"]],
        runs_on=stored.get("runs_on", {}),
        outdated=stored.get("outdated", []),
        regions=_decode_region_scores(regions) if regions else None,
        objects=_decode_object_scores(objects) if objects else None,
        degraded=[_decode_degraded_scores(scores) for scores in stored.get("degraded", [])],
        is_segmenter=stored.get("is_segmenter", False),
    )


def _encode_degraded_scores(scores: DegradedScores) -> dict[str, Any]:
    return {
        "kind": scores.kind,
        "strength": scores.strength,
        "ods": scores.ods,
        "ois": scores.ois,
        "ap": scores.ap,
        "mean_object_f1": scores.mean_object_f1,
    }


def _decode_degraded_scores(stored: Mapping[str, Any]) -> DegradedScores:
    scores = (_decode_score(stored[key]) for key in ("ods", "ois", "ap", "mean_object_f1"))
    return DegradedScores(stored["kind"], stored["strength"], *scores)


def _decode_score(value: float | None) -> float:
    return nan if value is None else value


def encode_region_scores(scores: RegionScores) -> dict[str, float]:
    """Return the scores by their stored keys, which are also their CSV columns."""
    return {
        "covering_ods": scores.covering_ods,
        "covering_ois": scores.covering_ois,
        "best_covering": scores.best_covering,
        "pri_ods": scores.pri_ods,
        "pri_ois": scores.pri_ois,
        "voi_ods": scores.voi_ods,
        "voi_ois": scores.voi_ois,
        "covering_threshold": scores.covering_threshold,
        "pri_threshold": scores.pri_threshold,
        "voi_threshold": scores.voi_threshold,
    }


def _decode_region_scores(stored: Mapping[str, float]) -> RegionScores:
    return RegionScores(
        covering_ods=stored["covering_ods"],
        covering_ois=stored["covering_ois"],
        best_covering=stored["best_covering"],
        pri_ods=stored["pri_ods"],
        pri_ois=stored["pri_ois"],
        voi_ods=stored["voi_ods"],
        voi_ois=stored["voi_ois"],
        covering_threshold=stored["covering_threshold"],
        pri_threshold=stored["pri_threshold"],
        voi_threshold=stored["voi_threshold"],
    )


def _encode_object_scores(scores: ObjectScores) -> dict[str, Any]:
    return {
        "f1": scores.f1,
        "count_error": scores.count_error,
        "matched": scores.matched,
        "found": scores.found,
        "labelled": scores.labelled,
        "image_f1": scores.image_f1,
    }


def _decode_object_scores(stored: Mapping[str, Any]) -> ObjectScores:
    return ObjectScores(
        stored["f1"],
        stored["count_error"],
        stored["matched"],
        stored["found"],
        stored["labelled"],
        tuple(stored.get("image_f1", ())),
    )
