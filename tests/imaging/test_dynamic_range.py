"""Range estimation on seeded high-bit-depth scenes with outlier regions."""

import cv2
import numpy as np
import pytest
import tifffile

from edgehub import read_image
from edgehub.io.images import load_batch, load_image

SEEDS = (*range(8), 102, 113, 126)


class Scene:
    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.side, self.noise_sigma = int(rng.choice([160, 256, 400])), rng.choice([2, 8, 20, 40])
        self.max_value = rng.choice([4095, 16383, 65535])
        self.y, self.x = np.mgrid[: self.side, : self.side]
        self.radius, count = rng.integers(8, 18), rng.choice([1, 2, 6])
        centres = rng.uniform(0.15, 0.5, (count, 2)) * self.side
        self.cell_mask = np.any([self.compute_distance(*centre) < self.radius for centre in centres], 0)

    def compute_distance(self, y, x):
        return np.hypot(self.y - y, self.x - x)

    def simulate_exposure(self, light):
        blurred = cv2.GaussianBlur(np.float32(light), None, 1)
        return 300 + blurred + self.rng.normal(0, self.noise_sigma, blurred.shape)

    def render_cells(self):
        return self.simulate_exposure(150 * self.cell_mask)

    def add_outlier(self, values, outlier_type):
        side, layer = self.side, np.zeros(values.shape, np.uint8)
        if outlier_type in ("bar", "label"):
            layer[-14 : -14 + self.rng.integers(3, 12), 20 : side // 2] = 255
        if outlier_type == "label":
            cv2.putText(layer, "10 um  t=00:15", (10, side - 20), 0, side / 320, 255, 2, cv2.LINE_AA)
        if outlier_type == "column":
            layer[:, -30] = layer[:, -29] = 255
        if outlier_type == "spot":
            halo = np.exp(-((self.compute_distance(0.8 * side, 0.8 * side) / self.rng.uniform(3, 12)) ** 2))
            values = values + self.max_value * self.rng.uniform(0.8, 4) * halo
        return np.maximum(values, layer / 255 * self.max_value)

    def quantise(self, values):
        return np.uint16(values.clip(0, self.max_value))

    def are_cells_visible(self, image):
        return np.median(image[self.cell_mask]) - np.median(image[~self.cell_mask]) > 0.3


def make_outlier_region_case(outlier_type):
    def check_scene(scene):
        return scene.are_cells_visible(
            read_image(scene.quantise(scene.add_outlier(scene.render_cells(), outlier_type)))
        )

    return check_scene


def make_outlier_page_case(modify_page):
    def check_scene(scene):
        pages = np.stack([scene.render_cells() for _ in range(5)])
        pages[2] = modify_page(pages[2])
        return scene.are_cells_visible(load_batch(scene.quantise(pages)[..., None])[0].image)

    return check_scene


def are_cells_visible_among_labelled_pages(scene):
    pages = [
        scene.add_outlier(page, "label")
        for page in (scene.render_cells(), *map(scene.simulate_exposure, [0 * scene.x] * 3))
    ]
    return scene.are_cells_visible(load_batch(scene.quantise(np.stack(pages))[..., None])[0].image)


def is_noise_low_around_beads(scene):
    centres, width = scene.rng.uniform(0, scene.side, (12, 2)), scene.rng.uniform(1, 5)
    beads = sum(
        scene.rng.uniform(1500, 3500) * np.exp(-((scene.compute_distance(*centre) / width) ** 2))
        for centre in centres
    )
    return (
        read_image(scene.quantise(scene.simulate_exposure(beads)))[beads < 1].std() < scene.noise_sigma / 300
    )


def is_noise_low_around_label(scene):
    return (
        read_image(scene.quantise(scene.add_outlier(scene.simulate_exposure(0 * scene.x), "label")))[
            :80
        ].std()
        < 0.02
    )


def are_touching_cells_distinct(scene):
    y, x, radius = 0.8 * scene.side, 0.6 * scene.side, scene.radius + 8
    left, right = (scene.compute_distance(y, x + side * (radius - 3)) < radius for side in (-1, 1))
    light = np.where(left, 2200, np.where(right, 3500, 150 * scene.cell_mask))
    image = read_image(scene.quantise(scene.simulate_exposure(light)))
    return np.median(image[right & ~left]) - np.median(image[left]) > 0.2


CASES = {
    **{
        outlier_type: make_outlier_region_case(outlier_type)
        for outlier_type in ("bar", "label", "column", "spot")
    },
    "saturated page": make_outlier_page_case(lambda page: 4095),
    "flash, added": make_outlier_page_case(lambda page: page + 3000),
    "flash, multiplied": make_outlier_page_case(lambda page: page * 7),
    "labelled pages": are_cells_visible_among_labelled_pages,
    "beads": is_noise_low_around_beads,
    "label alone": is_noise_low_around_label,
    "touching": are_touching_cells_distinct,
}


@pytest.mark.parametrize("name", CASES)
def test_inferred_range_preserves_content(name):
    failing_seeds = [seed for seed in SEEDS if not CASES[name](Scene(seed))]
    assert failing_seeds == []


def test_clipped_page_is_reported():
    pages = np.uint16([Scene(0).render_cells() + flash for flash in (0, 0, 3000, 0)])
    tifffile.imwrite("a.tif", pages, photometric="minisblack")
    assert "clips 1 of the 4 images" in load_image("a.tif", 0).diagnostics[0]
