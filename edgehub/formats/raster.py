"""Writes PNG, TIFF and the other raster formats."""

from edgehub.io.encoders import encode_image
from edgehub.vector.drawing import Raster


def write(raster: Raster) -> bytes:
    """Encode the pixels in the format that `raster.format` names."""
    return encode_image(raster.pixels, raster.format, raster.depth, raster.metadata, raster.calibration)
