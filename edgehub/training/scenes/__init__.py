"""Synthetic training images with exact edge labels, which need no photo, annotation or teacher.

All generators paint figures from back to front. A drawing has only flat colours; a photo adds textures,
lighting and a camera model; a shading is nearly empty. Each result is uint8 (side, side, 4): RGB and the
label.
"""

from edgehub.training.scenes.drawings import generate_drawing
from edgehub.training.scenes.photos import generate_photo
from edgehub.training.scenes.shadings import generate_shading

__all__ = ["generate_drawing", "generate_photo", "generate_shading"]
