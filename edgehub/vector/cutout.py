"""The image's own pixels inside a set of shapes: on transparency, or as a print-and-cut sticker."""

from dataclasses import replace

import cv2
import numpy as np
import shapely

from edgehub.geometry.contours import rasterise_polygons
from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.shapely_conversion import from_shapely_geometries, to_shapely_polygons
from edgehub.imaging.conversion import convert_image, to_float, to_uint8
from edgehub.imaging.masks import select_components
from edgehub.imaging.matting import compute_matte_radius, extract_foreground
from edgehub.io.images import LoadedImage
from edgehub.options.common import FileOptions
from edgehub.options.outline import ShapeFileOptions
from edgehub.plugins.specs import FormatSpec
from edgehub.vector.drawing import Drawing
from edgehub.vector.lines import Lines
from edgehub.vector.toolpaths import create_shape_drawing

_CONTEXT_RADII = 6  # matte radii of background around the shapes, from which its colour is estimated
_STICKER_MARGIN_MM = 1.0  # keeps the cut line off the page's edge
_CUT_LINE_WIDTH_MM = 0.1
_CUT_LINE_TOLERANCE = 0.1  # pixels
_BORDER_COLOUR = (255, 255, 255, 255)


def render_cutout(polygons: PolygonArray, loaded_image: LoadedImage) -> np.ndarray:
    """Return float32 RGBA at the image's size, which is transparent outside `polygons`."""
    shape = loaded_image.image.shape[:2]
    rgba = np.zeros((*shape, 4), np.float32)
    mask = rasterise_polygons(polygons, shape) > 0
    if not mask.any():
        return rgba
    radius = compute_matte_radius(shape)
    if loaded_image.alpha is None:
        left, top, width, height = cv2.boundingRect(mask.view(np.uint8))
        margin = round(_CONTEXT_RADII * radius)
        window = np.s_[
            max(top - margin, 0) : top + height + margin, max(left - margin, 0) : left + width + margin
        ]
        rgba[window] = extract_foreground(
            convert_image(loaded_image.image[window], "rgb"), mask[window], radius
        )
        return rgba
    # Where a shape ends at the image's own silhouette, the stored soft edge is retained.
    alpha = to_float(loaded_image.alpha)
    is_connected = select_components(alpha > 0, mask)
    is_retained = mask | (alpha <= alpha.max() / 2)
    # Refinement can leave a boundary pixel of the silhouette outside its polygon.
    is_retained = cv2.morphologyEx(is_retained.view(np.uint8), cv2.MORPH_CLOSE, None) > 0
    rgba = extract_foreground(_get_uncomposited_colours(loaded_image), is_retained, radius)
    rgba[..., 3] *= alpha
    rgba[~is_connected] = 0
    return rgba


def create_cutout_drawing(
    polygons: PolygonArray,
    loaded_image: LoadedImage,
    canvas: Lines,
    spec: FormatSpec,
    options: ShapeFileOptions,
    file_options: FileOptions,
    keep_scale: bool = False,
) -> Drawing:
    """Lay out the cutout. With `options.offset` or `options.cut`, add a white backing and its cut line."""
    is_sticker = options.has_cut_line and len(polygons.colours) > 0
    if is_sticker and file_options.margin is None and not file_options.page:
        file_options = replace(file_options, margin=_STICKER_MARGIN_MM)
    drawing = create_shape_drawing(
        polygons, canvas, spec, replace(options, cut=False), file_options, keep_scale
    )
    photo = to_uint8(render_cutout(polygons, loaded_image))
    if not is_sticker:
        return replace(drawing, polygons=None, photo=photo)
    assert drawing.polygons is not None
    backing = _merge_exteriors(drawing.polygons)
    pen = drawing.pen if file_options.pen else _CUT_LINE_WIDTH_MM
    return replace(drawing, original=canvas.with_paths(backing.rings), polygons=backing, photo=photo, pen=pen)


def _merge_exteriors(polygons: PolygonArray) -> PolygonArray:
    """Return the union of `polygons` in white, without holes."""
    merged = shapely.get_parts(
        shapely.union_all(shapely.make_valid(to_shapely_polygons(polygons), method="structure"))
    )
    filled = shapely.union_all(shapely.polygons(shapely.get_exterior_ring(merged)))
    result, _ = from_shapely_geometries(np.array([filled]), np.array([_BORDER_COLOUR], np.uint8))
    return result._replace(rings=result.rings.with_columns(tolerance=_CUT_LINE_TOLERANCE))


def _get_uncomposited_colours(loaded_image: LoadedImage) -> np.ndarray:
    """Return the stored colours as float32 RGB. `loaded_image.image` is blended with a background."""
    bands = loaded_image.raw_bands
    if bands is None or bands.dtype.kind not in "uf":
        return convert_image(loaded_image.image, "rgb")
    max_value = np.iinfo(bands.dtype).max if bands.dtype.kind == "u" else 1
    colours = bands[..., [0, 1, 2] if bands.shape[2] > 2 else [0, 0, 0]]
    return np.divide(colours, max_value, dtype=np.float32).clip(0, 1)
