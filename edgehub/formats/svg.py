"""Writes SVG, with an Inkscape layer for each pen."""

import base64

import numpy as np

from edgehub.formats.paths import (
    CUT_LINE_NAME,
    SEAM_WIDTH,
    compute_stroke_widths,
    crop_photo,
    find_seams,
    format_svg_paths,
    get_layers,
    join_ring_paths,
)
from edgehub.geometry.fitting.pipeline import fit_segments
from edgehub.geometry.polylines import PolylineArray
from edgehub.geometry.transform import Transform
from edgehub.io.encoders import encode_image
from edgehub.options.lengths import MM_PER_CSS_PIXEL
from edgehub.vector.drawing import Drawing

_INKSCAPE_NAMESPACE = "http://www.inkscape.org/namespaces/inkscape"
_XLINK_NAMESPACE = "http://www.w3.org/1999/xlink"


def write(drawing: Drawing) -> str:
    """Return a `<path>` for each polygon and each line, in millimetres if to scale, else in pixels."""
    unit, units_per_mm = ("mm", 1.0) if drawing.is_to_scale else ("", 1 / MM_PER_CSS_PIXEL)
    transform = drawing.transform.chain_transform(Transform.from_scale(units_per_mm, units_per_mm))
    decimals = drawing.decimals + 1 if unit else 3

    def format_paths(paths: PolylineArray) -> list[str]:
        return format_svg_paths(fit_segments(paths.apply_transform(transform)), decimals)

    body = ""
    if polygons := drawing.polygons:
        seams, seam_colours = find_seams(polygons)
        if len(seam_colours):
            body += (
                f'<g id="seams" stroke-width="{SEAM_WIDTH * transform.scale:.4g}" stroke-linecap="butt">\n'
            )
            body += f"{_format_coloured_paths(format_paths(seams), 'stroke', seam_colours)}</g>\n"
        fill_paths = join_ring_paths(format_paths(polygons.rings), polygons)
        body += f'<g stroke="none">\n{_format_coloured_paths(fill_paths, "fill", polygons.colours)}</g>\n'

    default_width, widths = compute_stroke_widths(drawing)
    elements = []
    for path, width in zip(format_paths(drawing.original.paths), widths.tolist(), strict=True):
        width_attribute = "" if width == default_width else f' stroke-width="{width * units_per_mm:.4g}"'
        elements.append(f'<path d="{path}"{width_attribute}/>\n')
    layers = get_layers(drawing)
    if drawing.photo is not None:
        body = _format_layer("print", "Print", body + _format_photo(drawing.photo, transform))
        if elements:
            body += _format_layer(
                CUT_LINE_NAME, CUT_LINE_NAME, f'<g stroke="#ff00ff">\n{"".join(elements)}</g>\n'
            )
    else:
        body += _group_by_layer(elements, layers, widths) if layers.any() else "".join(elements)
    width, height = (f"{length * units_per_mm:.6g}" for length in drawing.size or ())
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}{unit}" height="{height}{unit}" '
        f'viewBox="0 0 {width} {height}" fill="none" stroke="black" '
        f'stroke-width="{default_width * units_per_mm:.4g}" stroke-linecap="round" stroke-linejoin="round">\n'
        f"{body}</svg>\n"
    )


def _group_by_layer(elements: list[str], layers: np.ndarray, widths_mm: np.ndarray) -> str:
    """Wrap the elements in Inkscape layers. vpype and AxiDraw read a label's leading number as the pen."""
    groups = ""
    for layer in np.unique(layers):
        indices, number = np.flatnonzero(layers == layer), f"{layer + 1}"
        label = f"{number} pen {widths_mm[indices[0]]:.2g} mm" if np.ptp(widths_mm[indices]) == 0 else number
        groups += _format_layer(f"layer{number}", label, "".join(elements[index] for index in indices))
    return groups


def _format_layer(identifier: str, label: str, content: str) -> str:
    return (
        f'<g xmlns:inkscape="{_INKSCAPE_NAMESPACE}" inkscape:groupmode="layer" id="{identifier}" '
        f'inkscape:label="{label}">\n{content}</g>\n'
    )


def _format_photo(photo: np.ndarray, transform: Transform) -> str:
    """Return an `<image>` with an embedded PNG. Cutters' software needs the `xlink:href` of SVG 1.1."""
    pixels, (left, top, width, height) = crop_photo(photo, transform)
    data = base64.b64encode(encode_image(pixels, "png")).decode()
    return (
        f'<image xmlns:xlink="{_XLINK_NAMESPACE}" x="{left:.4f}" y="{top:.4f}" width="{width:.4f}" '
        f'height="{height:.4f}" preserveAspectRatio="none" xlink:href="data:image/png;base64,{data}"/>\n'
    )


def _format_coloured_paths(paths: list[str], attribute: str, colours: np.ndarray) -> str:
    """Return `<path>` elements whose `attribute`, "fill" or "stroke", is set to an RGBA colour."""
    return "".join(
        f'<path d="{path}" {attribute}="#{bytes(rgb).hex()}"'
        + ("/>\n" if alpha == 255 else f' {attribute}-opacity="{alpha / 255:.3f}"/>\n')
        for path, (*rgb, alpha) in zip(paths, colours.tolist(), strict=True)
    )
