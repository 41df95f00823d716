"""Writes DXF R2000, with circles and with polylines whose arcs are stored as bulges."""

import io
from itertools import pairwise

import ezdxf
import numpy as np
from ezdxf.document import CREATED_BY_EZDXF, WRITTEN_BY_EZDXF
from ezdxf.document import Drawing as Document
from ezdxf.enums import InsertUnits
from ezdxf.lldxf.tagwriter import TagWriter

from edgehub.formats.paths import get_layers
from edgehub.geometry.fitting.pipeline import fit_toolpath_segments
from edgehub.geometry.segments import split_arcs
from edgehub.vector.drawing import Drawing

_UNITS = {
    "mm": InsertUnits.Millimeters,
    "m": InsertUnits.Meters,
    "ft": InsertUnits.Feet,
    "us_ft": InsertUnits.USSurveyFeet,
}
_BULGE_DECIMALS = 9
_FIXED_JULIAN_DATE = 2451545.0  # 1 January 2000
_NULL_GUID = "{00000000-0000-0000-0000-000000000000}"


def write(drawing: Drawing) -> str:
    """Return a document with one entity for each line. It has no splines, which some cutters reject."""
    document = ezdxf.new("R2000", units=_UNITS.get(drawing.transform.unit, InsertUnits.Unitless))
    modelspace, decimals = document.modelspace(), drawing.decimals + 2
    segments = fit_toolpath_segments(drawing.lines.paths)
    firsts = segments.offsets[:-1]
    circles = zip(segments.is_circle[firsts], segments.centres[firsts], segments.radii[firsts], strict=True)
    segments = split_arcs(segments, np.pi)
    starts, ends = segments.points[:, [0, 3]].round(decimals).T
    bulges = np.tan(segments.sweeps / 4).round(_BULGE_DECIMALS)
    # A vertex consists of x, y, a start width, an end width and a bulge.
    vertices = np.column_stack([starts.real, starts.imag, np.zeros((len(starts), 2)), bulges])
    layers = get_layers(drawing)
    layer_names = [f"pen{layer + 1}" for layer in layers] if layers.any() else ["0"] * len(layers)
    for name in sorted(set(layer_names) - {"0"}):
        document.layers.add(name)
    for (first, stop), closed, (is_circle, centre, radius), name in zip(
        pairwise(segments.offsets.tolist()), segments.closed.tolist(), circles, layer_names, strict=True
    ):
        if is_circle:
            rounded_centre = round(centre.real, decimals), round(centre.imag, decimals)
            modelspace.add_circle(rounded_centre, round(radius, decimals), {"layer": name})
            continue
        rows = vertices[first:stop]
        if not (closed and len(rows) > 1):
            rows = np.vstack([rows, (ends[stop - 1].real, ends[stop - 1].imag, 0, 0, 0)])
        modelspace.add_lwpolyline((), close=closed, dxfattribs={"layer": name}).lwpoints.set(rows)
    _set_extents(document, drawing)
    return _serialise_reproducibly(document)


def _set_extents(document: Document, drawing: Drawing) -> None:
    """Set the limits and extents to the page, or to the image's map bounds. Inkscape positions by them."""
    if drawing.size:
        corners = np.array([(0, 0), drawing.size])
    else:
        height, width = drawing.original.shape
        corners = drawing.transform(np.array([(0, 0), (width, 0), (0, height), (width, height)]) - 0.5)
    low, high = (corner.round(drawing.decimals + 2).tolist() for corner in (corners.min(0), corners.max(0)))
    modelspace = document.modelspace()
    modelspace.reset_limits(low, high)
    modelspace.reset_extents((*low, 0), (*high, 0))
    document.header["$EXTMIN"], document.header["$EXTMAX"] = (*low, 0), (*high, 0)
    document.set_modelspace_vport(high[1] - low[1], np.add(low, high) / 2)


def _serialise_reproducibly(document: Document) -> str:
    """Serialise like `document.write`, but without timestamps and random identifiers."""
    document.update_all()
    for name in ("$TDCREATE", "$TDUCREATE", "$TDUPDATE", "$TDUUPDATE"):
        document.header[name] = _FIXED_JULIAN_DATE
    document.header["$VERSIONGUID"] = document.header["$FINGERPRINTGUID"] = _NULL_GUID
    for key in (CREATED_BY_EZDXF, WRITTEN_BY_EZDXF):
        document.ezdxf_metadata().discard(key)
    stream = io.StringIO()
    document.export_sections(TagWriter(stream, dxfversion=document.dxfversion))
    return stream.getvalue()
