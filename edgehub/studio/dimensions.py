"""Descriptions of a saved drawing's physical size, and of the source of its scale."""

import math
from collections.abc import Iterable

import numpy as np

from edgehub.api.outline import OutlineTask
from edgehub.imaging.calibration import Calibration
from edgehub.options.lengths import MM_PER_INCH
from edgehub.options.records import format_flag
from edgehub.studio.task_request import TaskRequest
from edgehub.vector.drawing import Drawing

_TIMES = " \N{MULTIPLICATION SIGN} "


def describe_size(drawing: Drawing, request: TaskRequest) -> dict[str, str]:
    """Return the sentence "size", and "rescaled" if the drawing differs from the calibrated size."""
    if drawing.size is None:
        return {}
    sheet = _format_millimetres(drawing.size)
    size = f"The sheet is {sheet}."
    if drawing.polygons is not None and len(points := drawing.polygons.rings.points[:, :2]):
        extent = _format_millimetres(np.ptp(drawing.transform(points), axis=0))
        has_sheet = extent != sheet and (request.format_spec.place == "paper" or "page" in request.options)
        size = f"The shapes span {extent}" + (f", on a sheet of {sheet}." if has_sheet else ".")
    scaling_flag = next((format_flag(name) for name in ("fit", "page") if name in request.options), None)
    calibration = drawing.original.calibration
    if calibration and not calibration.geo and (pixel_size_mm := calibration.to_millimetres()):
        ratio = abs(drawing.transform.affine[0]) / pixel_size_mm[0]
        if math.isclose(ratio, 1, rel_tol=1e-3):
            return {"size": f"{size} It is true to scale."}
        amount = f"{100 * ratio:.3g}% of" if ratio < 2 else f"{ratio:,.1f} times"
        cause = f"{scaling_flag} rescales it to" if scaling_flag else "It is drawn at"
        return {"size": size, "rescaled": f"{cause} {amount} the size that the scale gives."}
    if scaling_flag:
        return {"size": f"{size} {scaling_flag} sets this."}
    return {"size": size if drawing.is_to_scale else f"{size} With no scale, a pixel is 1/96 inch."}


def describe_file_calibration(calibration: Calibration | None, request: TaskRequest) -> tuple[str, ...]:
    """Return a message if the output uses the calibration that the image file stores."""
    uses_calibration = isinstance(request.task, OutlineTask) or request.format_spec.holds == "lines"
    if not (calibration and uses_calibration) or request.options.keys() & {"pixel_size", "sheet"}:
        return ()
    width, height, unit, georeference = calibration
    sides = _TIMES.join(dict.fromkeys(f"{side:.4g}" for side in (width, height)))
    dpi = f" ({MM_PER_INCH / width:.0f} dpi)" if unit == "mm" and width == height else ""
    hint = "" if georeference else f"; {format_flag('pixel_size')} overrides it"
    return (f"has a scale in its file, {sides} {unit} to a pixel{dpi}{hint}",)


def _format_millimetres(sides: Iterable[float]) -> str:
    texts = (f"{side:.3g}" if side < 100 else f"{side:.1f}".removesuffix(".0") for side in sides)
    return _TIMES.join(texts) + " mm"
