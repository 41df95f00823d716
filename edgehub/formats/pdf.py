"""Writes a single-page PDF at true size."""

import math
import zlib
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from edgehub.formats.paths import (
    CUT_LINE_NAME,
    SEAM_WIDTH,
    compute_stroke_widths,
    crop_photo,
    find_seams,
    format_pdf_paths,
    join_ring_paths,
)
from edgehub.geometry.fitting.pipeline import fit_segments
from edgehub.imaging.calibration import MM_PER_INCH
from edgehub.vector.drawing import Drawing

_POINTS_PER_MM = 72 / MM_PER_INCH
_MAX_PAGE_SIDE = 14400  # user space units; a larger page needs a UserUnit above one point
_FIRST_RESOURCE_NUMBER = 5  # the catalogue, the page tree, the page and its content precede it
# A spot colour that previews as magenta.
_CUT_COLOUR_SPACE = (
    f"[/Separation /{CUT_LINE_NAME} /DeviceCMYK "
    "<< /FunctionType 2 /Domain [0 1] /C0 [0 0 0 0] /C1 [0 1 0 0] /N 1 >>]"
)


def write(drawing: Drawing) -> bytes:
    """Return a page with a filled path for each polygon, and a stroked path for each line."""
    decimals = drawing.decimals + 1
    paths = format_pdf_paths(fit_segments(drawing.lines.paths), decimals)
    widths = compute_stroke_widths(drawing)[1].tolist()
    strokes = "".join(f"{width:.{decimals}f} w {path}S\n" for path, width in zip(paths, widths, strict=True))
    fills, alphas = _format_fills(drawing, decimals)
    states = "".join(f"/A{alpha} << /ca {alpha / 255:.4f} >> " for alpha in alphas)
    if drawing.photo is None:
        return _build_document(drawing, f"1 j\n{fills}1 J\n{strokes}", f"/ExtGState << {states}>>")

    pixels, (left, top, width, height) = crop_photo(drawing.photo, drawing.transform)
    content = f"1 j\n{fills}q {width:.4f} 0 0 {-height:.4f} {left:.4f} {top + height:.4f} cm /Photo Do Q\n"
    photo, opacity, layer = (f"{_FIRST_RESOURCE_NUMBER + index} 0 R" for index in range(3))
    objects = [
        _encode_image(pixels[..., :3], f"/ColorSpace /DeviceRGB /SMask {opacity}"),
        _encode_image(pixels[..., 3:], "/ColorSpace /DeviceGray"),
    ]
    resources, catalogue_entries = f"/XObject << /Photo {photo} >>", ""
    if strokes:
        # The cut line overprints, so that it leaves no unprinted line in the artwork.
        content += f"/OC /Cut BDC /Overprint gs /Cut CS 1 SCN\n{strokes}EMC\n"
        objects.append(f"<< /Type /OCG /Name ({CUT_LINE_NAME}) >>".encode())
        resources += (
            f" /ExtGState << {states}/Overprint << /OP true /OPM 1 >> >>"
            f" /ColorSpace << /Cut {_CUT_COLOUR_SPACE} >> /Properties << /Cut {layer} >>"
        )
        catalogue_entries = f"/OCProperties << /OCGs [{layer}] /D << /Order [{layer}] >> >> "
    return _build_document(drawing, content, resources, objects, catalogue_entries)


def _encode_image(pixels: np.ndarray, entries: str) -> bytes:
    """Return an image object for uint8 (H, W, C) `pixels`. `entries` are added to its dictionary."""
    height, width, channel_count = pixels.shape
    differences = np.diff(pixels, axis=1, prepend=np.uint8(0))  # TIFF's predictor 2
    return _encode_stream(
        differences.tobytes(),
        f"/Type /XObject /Subtype /Image /Width {width} /Height {height} /BitsPerComponent 8 {entries} "
        f"/DecodeParms << /Predictor 2 /Colors {channel_count} /Columns {width} >> ",
    )


def _encode_stream(data: bytes, entries: str = "") -> bytes:
    stream = zlib.compress(data, level=1)
    return b"<< %b/Length %d /Filter /FlateDecode >>\nstream\n%b\nendstream" % (
        entries.encode(),
        len(stream),
        stream,
    )


def _format_fills(drawing: Drawing, decimals: int) -> tuple[str, list[int]]:
    """Return the operators that paint the seams and the polygons, and the alpha values that they use."""
    if drawing.polygons is None:
        return "", []
    polygons = drawing.polygons.apply_transform(drawing.transform)
    seams, seam_colours = find_seams(polygons)
    seam_paths = format_pdf_paths(fit_segments(seams), decimals)
    fill_paths = join_ring_paths(format_pdf_paths(fit_segments(polygons.rings), decimals), polygons)
    operators = [f"q {SEAM_WIDTH * drawing.transform.scale:.{decimals}f} w\n"]
    for paths, colours, colour_operator, paint_operator in (
        (seam_paths, seam_colours, "RG", "S"),
        (fill_paths, polygons.colours, "rg", "f"),
    ):
        for path, (*rgb, alpha) in zip(paths, colours.tolist(), strict=True):
            colour = " ".join(f"{value / 255:.4f}" for value in rgb)
            operators.append(f"/A{alpha} gs {colour} {colour_operator} {path}{paint_operator}\n")
    return "".join(operators) + "Q\n", sorted(set(polygons.colours[:, 3].tolist()))


def _build_document(
    drawing: Drawing,
    content: str,
    resources: str,
    resource_objects: Sequence[bytes] = (),
    catalogue_entries: str = "",
) -> bytes:
    """Return a PDF without timestamps. `content` is in millimetres from the page's top left corner."""
    assert drawing.size
    width_mm, height_mm = drawing.size
    user_unit = math.ceil(max(width_mm, height_mm) * _POINTS_PER_MM / _MAX_PAGE_SIDE)
    scale = _POINTS_PER_MM / user_unit
    width, height = width_mm * scale, height_mm * scale
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R /ViewerPreferences << /PrintScaling /None >> %b>>"
        % catalogue_entries.encode(),
        b"<< /Type /Pages /Kids [3 0 R] /Count 1 >>",
        b"<< /Type /Page /Parent 2 0 R /Resources << %b >> /Contents 4 0 R "
        b"/MediaBox [0 0 %.4f %.4f] /UserUnit %d >>" % (resources.encode(), width, height, user_unit),
        _encode_stream(f"{scale:.9f} 0 0 {-scale:.9f} 0 {height:.4f} cm\n{content}".encode()),
        *resource_objects,
    ]
    header = b"%PDF-1.6\n%\xe2\xe3\xcf\xd3\n"  # The second line marks the file as binary.
    chunks = [header, *(b"%d 0 obj\n%b\nendobj\n" % pair for pair in enumerate(objects, 1))]
    *object_offsets, xref_offset = accumulate(map(len, chunks))
    entries = "".join(f"{offset:010} 00000 n \n" for offset in object_offsets)
    xref = f"xref\n0 {len(chunks)}\n0000000000 65535 f \n{entries}"
    trailer = f"trailer\n<< /Size {len(chunks)} /Root 1 0 R >>\nstartxref\n{xref_offset}\n%%EOF\n"
    return b"".join(chunks) + (xref + trailer).encode()
