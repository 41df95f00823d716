"""Generated photos of tools on an A4 sheet, with their ground-truth outlines."""

import cv2
import numpy as np
import shapely
from shapely import Point, affinity, box

PIXELS_PER_MM = 8
SHEET_SHAPE = (210 * PIXELS_PER_MM, 297 * PIXELS_PER_MM)
TABLE_COLOURS = [(140, 90, 55), (45, 45, 50), (200, 165, 120), (60, 110, 70), (150, 150, 150)]
STEEL_TINTS = [(1, 1, 1), (1, 1, 1.05), (1.5, 0.4, 0.3), (1.3, 1.1, 0.5)]
BRIGHT_STEEL = (0.68, 0.68, 0.7)
MATERIAL_COLOURS = (BRIGHT_STEEL, (0.08, 0.08, 0.08), (0.1, 0.3, 0.7), (0.85, 0.75, 0.1), (0.4, 0.4, 0.4))


def generate_sheet_photo(seed, size=(1600, 1200), deep_shadow=False, materials=None):
    """Generate a photo of one tool on a sheet.

    Args:
        seed: Seed of all random choices.
        size: The photo's width and height, in pixels.
        deep_shadow: Make the shadow as dark as the steel, which hides parts of the outline.
        materials: RGB reflectances to choose from. If given, the tool also has a more intricate shape.

    Returns:
        The JPEG file's bytes, and the tool's polygon in millimetres from the sheet's top left corner.
    """
    rng = np.random.default_rng(seed)
    tool = _generate_tool(rng, is_intricate=materials is not None)
    sheet = _render_sheet(rng, tool, deep_shadow, materials)
    return _simulate_camera(rng, sheet, size), tool


def render_scene(*layers):
    """Render (polygon, grey level) layers on a dark table, in millimetres from an A4 sheet's corner."""
    scale, supersampling, margin = 3, 4, 60
    image = np.full((330 * scale * supersampling, 417 * scale * supersampling), 60, np.uint8)
    for polygon, level in layers:
        rings = shapely.get_rings(polygon.buffer(-0.5 / scale / supersampling, join_style="mitre"))
        points = [((np.array(ring.coords) + margin) * scale * supersampling - 0.5) * 16 for ring in rings]
        cv2.fillPoly(image, [np.int32(ring) for ring in points], level, shift=4)
    image = cv2.resize(image, None, fx=1 / supersampling, fy=1 / supersampling, interpolation=cv2.INTER_AREA)
    return cv2.GaussianBlur(image, (0, 0), 0.6)


def convert_to_millimetres(shapes, index=0):
    """Return one shape's polygon in millimetres from the sheet's top left corner."""
    return shapely.transform(shapes[index].polygon, lambda points: (points + 0.5) * shapes.calibration[:2])


def compute_hausdorff_distance(actual, expected):
    boundaries = (shapely.segmentize(polygon.boundary, 0.5) for polygon in (actual, expected))
    return shapely.hausdorff_distance(*boundaries)


def _generate_tool(rng, is_intricate):
    length, head_radius = rng.uniform(90, 170), rng.uniform(12, 20)
    left, right = Point(-length / 2, 0), Point(length / 2, 0)
    wrench = box(-length / 2, -6, length / 2, 6) | left.buffer(head_radius, 64) | right.buffer(13, 64)
    wrench -= box(-length, -head_radius / 2.5, -length / 2 + 2, head_radius / 2.5) | right.buffer(7, 64)
    bracket = (box(-50, -35, 50, 35) - box(-25, -10, 60, 40)).buffer(3, 32)
    bracket -= shapely.MultiPoint([(-38, 20), (-38, -22), (35, -22)]).buffer(rng.uniform(3, 6), 64)
    disc = Point(0, 0).buffer(2.5 * head_radius, 64) - box(-9, -9, 9, 9)
    tool = _generate_intricate_tool(rng) if is_intricate else [wrench, bracket, disc][rng.integers(3)]
    tool = affinity.rotate(tool, rng.uniform(-35, 35))
    return affinity.translate(tool, *rng.uniform(-15, 15, 2) + np.array([148.5, 105]))


def _generate_intricate_tool(rng):
    """Return a shape with slots, teeth, obtuse and acute corners, or small holes."""
    angles = np.arange(6) * np.pi / 3
    hexagon = shapely.Polygon(rng.uniform(7, 12) * np.column_stack([np.cos(angles), np.sin(angles)]))
    slot = shapely.LineString([(25, 0), (50, 0)]).buffer(rng.uniform(2.5, 5), 32)
    plate = box(-20, -20, 65, 20).buffer(rng.uniform(1, 6), 32) - hexagon - slot
    set_square = shapely.Polygon([(-60, -35), (60, -35), (-60, rng.uniform(35, 60))])
    set_square -= set_square.buffer(-15) | Point(-52, -27).buffer(rng.uniform(1.5, 4), 64)
    comb = box(-60, -15, 60, 15) - shapely.union_all([box(x, 0, x + 8, 20) for x in range(-50, 50, 18)])
    screwdriver = box(0, -10, 60, 10).buffer(4, 32) | box(-90, -2.5, 0, 2.5)
    return [plate, set_square, comb, screwdriver][rng.integers(4)]


def _generate_smooth_noise(rng, grid_shape, shape):
    grid = rng.uniform(-1, 1, grid_shape).astype(np.float32)
    return cv2.resize(grid, shape[::-1], interpolation=cv2.INTER_CUBIC)


def _rasterise_coverage(polygon):
    # OpenCV fills half a pixel too far, so the polygon is inset, supersampled by 3 and downscaled.
    mask = np.zeros(np.multiply(SHEET_SHAPE, 3), np.uint8)
    rings = shapely.get_rings(polygon.buffer(-0.5 / 3 / PIXELS_PER_MM, join_style="mitre"))
    vertices = [np.int32((np.array(ring.coords) * 3 * PIXELS_PER_MM - 0.5) * 16) for ring in rings]
    cv2.fillPoly(mask, vertices, 255, shift=4)
    return cv2.resize(mask, SHEET_SHAPE[::-1], interpolation=cv2.INTER_AREA).astype(np.float32) / 255


def _render_sheet(rng, tool, deep_shadow, materials):
    """Return the RGB reflectance of the sheet with the tool and its shadow, seen from above."""
    coverage = _rasterise_coverage(tool)
    shadow_offset, shadow_sigma = rng.uniform(-2.5, 2.5, 2), rng.uniform(1, 3)  # millimetres
    shadow_depth, reflectance = rng.uniform(0.15, 0.45), rng.uniform(0.2, 0.55)
    if deep_shadow:
        shadow_offset, shadow_sigma = 3 * shadow_offset / np.hypot(*shadow_offset), 0.8
        shadow_depth, reflectance = 0.45, 0.42
    translation = np.column_stack([np.eye(2), shadow_offset * PIXELS_PER_MM])
    shadow = cv2.warpAffine(coverage, translation, SHEET_SHAPE[::-1])
    paper = 0.93 * (1 - shadow_depth * cv2.GaussianBlur(shadow, (0, 0), shadow_sigma * PIXELS_PER_MM))

    surface = reflectance + 0.13 * _generate_smooth_noise(rng, (12, 9), SHEET_SHAPE)
    surface += 0.04 * _generate_smooth_noise(rng, (700, 90), SHEET_SHAPE)
    tint = np.float32(STEEL_TINTS[rng.integers(len(STEEL_TINTS))])
    if deep_shadow:
        tint = np.ones(3, np.float32)
    if materials is not None:
        tint = np.float32(materials[rng.integers(len(materials))])
        surface = 1 + (surface - reflectance) * rng.uniform(0.2, 1.2)
    return (paper * (1 - coverage))[..., None] + (surface * coverage)[..., None] * tint


def _generate_homography(rng, size):
    """Return a random perspective map from the sheet's pixels to those of a photo of twice `size`."""
    tilt, azimuth = np.radians(rng.uniform(0, 30)), rng.uniform(0, 2 * np.pi)
    rotation_vector = np.array([tilt * np.cos(azimuth), tilt * np.sin(azimuth), rng.uniform(-0.25, 0.25)])
    rotation = cv2.Rodrigues(rotation_vector)[0]
    focal_length = rng.uniform(0.75, 1.5) * size[0]
    intrinsics = np.array([(focal_length, 0, size[0] / 2), (0, focal_length, size[1] / 2), (0, 0, 1)])
    pose = np.column_stack([rotation[:, :2], (0, 0, focal_length / size[0] * rng.uniform(460, 540))])
    height, width = SHEET_SHAPE
    to_millimetres = np.array([(1, 0, 0.5 - width / 2), (0, 1, 0.5 - height / 2), (0, 0, PIXELS_PER_MM)])
    return np.array([(2, 0, 0.5), (0, 2, 0.5), (0, 0, 1)]) @ intrinsics @ pose @ to_millimetres


def _simulate_camera(rng, sheet, size):
    """Place the sheet on a table, and apply perspective, uneven light, blur, noise and JPEG compression."""
    rgba = np.dstack([sheet, np.ones(SHEET_SHAPE, np.float32)])
    warped = cv2.warpPerspective(rgba, _generate_homography(rng, size), (2 * size[0], 2 * size[1]))
    warped, shape = cv2.resize(warped, size, interpolation=cv2.INTER_AREA), size[::-1]
    texture = 1 + rng.uniform(0, 0.15) * _generate_smooth_noise(rng, (150, 12), shape)
    table = texture[..., None] * np.float32(TABLE_COLOURS[rng.integers(len(TABLE_COLOURS))]) / 255
    brightness = 0.82 + 0.17 * _generate_smooth_noise(rng, (2, 3), shape)
    illumination = brightness[..., None] * rng.uniform(0.88, 1, 3)
    image = (warped[..., :3] + table * (1 - warped[..., 3:])) * illumination
    image = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1))
    image = 255 * image + rng.normal(0, rng.uniform(1, 5), image.shape)
    quality = (cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 96)))
    return cv2.imencode(".jpg", np.uint8(image.clip(0, 255))[..., ::-1], quality)[1].tobytes()
