"""Synthetic scenes for instance segmentation. Each generator returns a uint8 image and its label image."""

import cv2
import numpy as np
from scipy import ndimage

SHAPE = (256, 320)
Y, X = np.indices(SHAPE)


def generate_smooth_noise(rng, feature_size):
    """Return noise with a standard deviation of about 1, and features of about `feature_size` pixels."""
    grid = rng.normal(size=(int(SHAPE[0] / feature_size) + 2, int(SHAPE[1] / feature_size) + 2))
    return cv2.resize(grid, SHAPE[::-1], interpolation=cv2.INTER_CUBIC)


def generate_ellipse_labels(rng, mean_radius, max_count, min_spacing, margin=0):
    """Return labels of ellipses whose centres are at least `min_spacing` times their summed radii apart."""
    circles, distance_maps = [], []
    for _ in range(30 * max_count):
        radius = mean_radius * rng.uniform(0.7, 1.3)
        x, y = rng.uniform(margin * radius, np.subtract(SHAPE[::-1], margin * radius))
        if len(circles) < max_count and all(
            np.hypot(x - other_x, y - other_y) > min_spacing * (radius + other_radius)
            for other_x, other_y, other_radius in circles
        ):
            circles.append((x, y, radius))
            rotated = (X - x + 1j * (Y - y)) * np.exp(1j * rng.uniform(0, 7))
            elongation = rng.uniform(1, 1.3)
            distance_maps.append(np.hypot(rotated.real / elongation, rotated.imag * elongation) / radius)
    is_inside = np.min(distance_maps, 0) < 1 + 0.04 * generate_smooth_noise(rng, mean_radius)
    return np.where(is_inside, np.argmin(distance_maps, 0) + 1, 0)


def simulate_camera(rng, image, blur_sigma, noise_std, illumination_std):
    illumination = np.exp(illumination_std * generate_smooth_noise(rng, 300))
    if image.ndim == 3:
        illumination = illumination[..., None]
    image = cv2.GaussianBlur(image * illumination, (0, 0), blur_sigma)
    return (image + rng.normal(0, noise_std, image.shape)).clip(0, 255).astype(np.uint8)


def generate_blobs(rng):
    """Generate stained nuclei or grains of varied brightness, some touching with almost no edge between."""
    radius = np.exp(rng.uniform(np.log(6), np.log(24)))
    labels = generate_ellipse_labels(rng, radius, min(70, int(rng.uniform(3000, 9000) / radius**2)), 0.85)
    image = np.zeros(SHAPE)
    for label in range(1, labels.max() + 1):
        distances = cv2.distanceTransform(np.uint8(labels == label), cv2.DIST_L2, 5)
        image += (distances > 0) * 30 * 5 ** rng.random() * (1 - 0.4 * np.exp(-distances / (0.2 * radius)))
    halo = rng.uniform(0, 1) * cv2.GaussianBlur(image, (0, 0), 0.6 * radius)
    image = 20 + halo + image * (1 + rng.uniform(0.03, 0.2) * generate_smooth_noise(rng, radius / 4))
    image = simulate_camera(rng, image, rng.uniform(0.7, 1.6), rng.uniform(2, 7), 0.2)
    return (255 - image if rng.random() < 0.3 else image), labels


def generate_textured_objects(rng):
    """Generate objects with strong internal edges, such as coins or seeds, on a textured background."""
    radius = rng.uniform(14, 45)
    labels = generate_ellipse_labels(rng, radius, int(rng.uniform(3000, 9000) / radius**2), 1.05, 1)
    background, polarity = (rng.uniform(40, 80), 1) if rng.random() < 0.5 else (rng.uniform(170, 220), -1)
    colours = background + polarity * rng.uniform(50, 120, (labels.max() + 1, 1))
    colours = colours + rng.choice([0, 20]) * rng.normal(size=(len(colours), 3))
    colours[0] = background
    object_texture = np.tanh(3 * generate_smooth_noise(rng, rng.uniform(3, 10))) * rng.uniform(8, 30)
    background_texture = rng.uniform(0, 5) * generate_smooth_noise(rng, 3)
    image = colours[labels] + np.where(labels, object_texture, background_texture)[..., None]
    return simulate_camera(rng, image, 0.7, 3, 0.2), labels


def generate_machine_parts(rng):
    """Generate a few flat parts with bars and holes, and their shadows."""
    labels = np.zeros(SHAPE, np.uint8)
    for attempt in range(1, rng.integers(2, 5)):
        mask = np.zeros(SHAPE, np.uint8)
        joints = rng.uniform(45, np.subtract(SHAPE[::-1], 45), (3, 2))
        joints = (joints if attempt == 1 else joints[0] + (joints - joints[0]) / 4).astype(np.int32)
        cv2.polylines(mask, [joints[: rng.integers(2, 4)]], False, 1, int(rng.integers(12, 30)))
        for joint in joints[: rng.integers(1, 3)].tolist():
            radius = int(rng.integers(18, 36))
            cv2.circle(mask, joint, radius, 1, cv2.FILLED)
            cv2.circle(mask, joint, radius // 2, int(rng.random() < 0.4), cv2.FILLED)
        if not labels[ndimage.binary_dilation(mask, iterations=8)].any():
            labels[mask > 0] = labels.max() + 1
    shadow_sigma, angle = rng.uniform(2, 5), rng.uniform(0, 7)
    offset = shadow_sigma * rng.uniform(1, 4) * np.array([np.cos(angle), np.sin(angle)])
    shadow = ndimage.shift(cv2.GaussianBlur(1.0 * (labels > 0), (0, 0), shadow_sigma), offset, order=0)
    background_colour = rng.uniform(180, 220) + rng.uniform(-10, 10, 3)
    background = background_colour * (1 - rng.uniform(0.2, 0.4) * shadow[..., None])
    metal_colour = rng.uniform(50, 100, 3)
    metal_texture = 12 * generate_smooth_noise(rng, 30) + 3 * generate_smooth_noise(rng, 3)
    image = np.where(labels[..., None], metal_colour + metal_texture[..., None], background)
    return simulate_camera(rng, image, 0.7, 3, 0.1), labels


def generate_tissue(rng):
    """Generate confluent cells, with no background."""
    nuclei = generate_ellipse_labels(rng, rng.uniform(8, 22), int(rng.integers(15, 70)), 1)
    labels = nuclei[tuple(ndimage.distance_transform_edt(nuclei == 0, return_indices=True)[1])]
    is_wall = ndimage.morphological_gradient(labels, 2) > 0
    image = rng.uniform(120, 200, labels.max() + 1)[labels] + rng.uniform(2, 8) * generate_smooth_noise(
        rng, 4
    )
    image *= 1 - is_wall * (0.55 + 0.1 * generate_smooth_noise(rng, 20))
    image = simulate_camera(rng, image, 0.8, 4, 0.15)
    return (255 - image if rng.random() < 0.5 else image), labels


SCENE_GENERATORS = {
    "blobs": generate_blobs,
    "textured objects": generate_textured_objects,
    "machine parts": generate_machine_parts,
    "tissue": generate_tissue,
}
