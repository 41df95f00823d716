"""Intensity normalisation of a file, a stack or a dataset."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from skimage import data

import edgehub
from edgehub import read_image
from edgehub.io.images import load_image
from edgehub.toolkit import to_float


@pytest.fixture
def grey_image(rgb_image):
    """A uint8 image whose extremes, 0 and 255, cover regions too large to be outliers."""
    values = rgb_image[..., 1].copy()
    values[:4, :4], values[-4:, -4:] = 0, 255
    return values


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        ("u2", 0, 1023),
        ("u2", 0, 16383),
        ("u2", 293, 803),
        ("u2", 30000, 33000),
        ("i1", -128, 127),
        ("i2", -1000, 3000),
        ("u4", 4e9, 4e9 + 2550),
        ("f4", 0, 255),
        ("f4", -1, 1),
        ("f8", 1e6, 1e6 + 1),
    ],
)
def test_high_bit_depth_image_is_normalised_with_one_warning(grey_image, check_cli, dtype, black, white):
    stored = black + grey_image * ((white - black) / 255)
    tifffile.imwrite("a.tif", (stored if "f" in dtype else np.rint(stored)).astype(dtype))
    assert np.abs(read_image("a.tif") * 255 - grey_image).max() < 0.2
    assert check_cli("detect", "-d", "canny", "a.tif").stderr.count("intensities are normalised") == 1


def test_8_bit_and_full_range_images_are_not_normalised(grey_image, caplog):
    dim = grey_image // 4
    for stored, white in (
        (dim, 255),
        (dim / 255, 1),
        (dim * np.uint16(257), 65535),
        (grey_image * np.uint16(200) + 7, 65535),
    ):
        assert np.allclose(to_float(read_image(stored)), stored / white, atol=1e-6)
    assert not caplog.records


@given(st.integers(0, 999))
def test_range_ignores_hot_pixels_but_includes_small_object(seed):
    rng = np.random.default_rng(seed)
    values = np.full((60, 80), 300, np.uint16)
    values[:, 40:] = 700
    y, x = 3 * rng.integers(3, 20, (2, 30))
    values[y, x] = rng.choice([0, 4096, 65535], 30)
    assert read_image(values)[1, [1, 78]].tolist() == [0, 1]
    values[2:5, 2:5] = 1100
    assert read_image(values)[1, 78] == 0.5


def test_stack_pages_share_one_range(grey_image, check_cli):
    pages = np.stack([grey_image, grey_image, grey_image]) * np.uint16([[[1]], [[4]], [[2]]])
    tifffile.imwrite("a.tif", pages, photometric="minisblack", compression="lzw")
    result = check_cli("detect", "-d", "sobel", "a.tif", "-o", "e.tif", "--depth", 16)
    expected_warning = (
        "edgehub: a.tif: intensities are normalised to the range from 0 to 1020; set --range to override\n"
    )
    assert result.stderr.count(expected_warning) == 1
    assert [read_image("a.tif", page=page).max() for page in range(3)] == [0.25, 1, 0.5]
    maps = tifffile.imread("e.tif").astype(float)
    assert np.abs(maps[2] - 2 * maps[0]).max() <= 2 < maps[0].max()


def test_range_ignores_four_adjacent_hot_pixels(grey_image):
    values_16_bit = grey_image * np.uint16(4)
    values_16_bit[20:22, 20:22] = 60000
    assert read_image(values_16_bit)[-1, -1] == 1


def test_range_option_overrides_inferred_range(grey_image, check_cli):
    values_16_bit = grey_image * np.uint16(4)
    assert np.allclose(read_image(values_16_bit, range="type"), values_16_bit / 65535)
    assert np.allclose(
        read_image(grey_image, range=(100, 200)), ((grey_image - 100.0) / 100).clip(0, 1), atol=1e-6
    )
    tifffile.imwrite("a.tif", values_16_bit)
    assert check_cli("detect", "-d", "sobel", "a.tif", "--range", "0,2040", "-o", "a.npy").stderr == ""
    assert np.allclose(2 * np.load("a.npy"), edgehub.detect(grey_image, "sobel"), atol=1e-5)
    check_cli("detect", "a.tif", "--range", "9,3", exit_code=2)


@pytest.mark.parametrize("dtype", [bool, "u1", "u2", "i8"])
def test_binary_array_is_read_as_mask(dtype):
    mask = np.pad(np.ones((20, 20), dtype), 20)
    assert np.array_equal(edgehub.detect(mask, "canny"), edgehub.detect(np.uint8(mask) * 255, "canny"))
    assert edgehub.detect(mask, "canny").sum() > 60


@pytest.mark.parametrize("nodata_value", [np.nan, -9999])
def test_range_ignores_nodata_values(grey_image, nodata_value):
    heights = 800 + grey_image.astype("f4")
    heights[30:60, 30:60] = nodata_value
    tifffile.imwrite("a.tif", heights, extratags=[(42113, "s", 0, str(nodata_value), True)])
    assert np.abs(read_image("a.tif") * 255 - grey_image)[60:].max() < 0.01


def test_dataset_images_share_one_range(custom_dataset, check_cli):
    for index, path in enumerate(sorted(Path(custom_dataset, "images").iterdir())):
        values = read_image(path)[..., 0].astype(np.uint16)
        values[:4, :4], values[-4:, -4:] = 0, 255
        tifffile.imwrite(path.with_suffix(".tif"), values * (index + 1))
        path.unlink()
    assert [sample.read_image().max() for sample in edgehub.load_dataset(custom_dataset).select(limit=2)] == [
        0.25,
        0.5,
    ]
    result = check_cli("bench", "-d", "sobel", "--dataset", custom_dataset)
    assert result.stderr.count("intensities are normalised") == 1
    assert "range 0,1020" in result.stdout
    assert (
        "range 0,2000"
        in check_cli("bench", "-d", "sobel", "--dataset", custom_dataset, "--range", "0,2000").stdout
    )


@pytest.mark.parametrize("name", ["canny", "sobel"])
def test_isoluminant_colour_step_is_detected(name):
    image = np.full((60, 60, 3), (0, 130, 0), np.uint8)
    image[:, 30:] = 255, 0, 0
    assert edgehub.detect(image, name).max(1).min() > 0.9
    assert edgehub.detect(image, name, grey=True).max() < 0.01


def test_canny_detects_step_below_one_8_bit_level():
    step = np.full((40, 40), 0.5, np.float32)
    step[:, 20:] += 0.4 / 255
    assert edgehub.detect(step, "canny", high=0.001).sum(1).min() >= 1


def make_cell_image(background=200, amplitude=400):
    y, x = np.mgrid[:120, :160]
    inside = np.hypot(y % 60 - 30, x % 53 - 26) < 13
    return np.uint16(background + amplitude * inside + np.random.default_rng(0).normal(0, 8, inside.shape))


def measure_cell_contrast(image):
    return image[25:35, 21:31].mean() - image[55:65, 21:31].mean()


@pytest.mark.parametrize(
    "outlier_region", [np.s_[4:7, 4:7], np.s_[110:115, 100:150], np.s_[:, 53], np.s_[:, 150:]]
)
@pytest.mark.parametrize(("background", "value"), [(200, 65535), (30000, 0)])
def test_outlier_region_does_not_reduce_contrast(outlier_region, background, value):
    values = make_cell_image(background)
    values[outlier_region] = value
    assert measure_cell_contrast(read_image(values)) > 0.85
    assert measure_cell_contrast(read_image(values / 70000)) > 0.85


def test_small_bright_object_on_noise_sets_range():
    values = make_cell_image(amplitude=0)
    values[50:54, 50:54] = 20000
    assert read_image(values)[:40].max() < 0.01


def test_dim_channel_is_normalised_but_noise_channel_is_not():
    channels = np.stack([make_cell_image(amplitude=40000), make_cell_image(), make_cell_image(amplitude=0)])
    tifffile.imwrite("a.tif", channels, imagej=True, metadata={"axes": "CYX"})
    pages = [read_image("a.tif", page=page) for page in range(3)]
    for bright, dim, empty in (pages, read_image(np.dstack(channels)).transpose(2, 0, 1)):
        assert measure_cell_contrast(bright) > 0.6
        assert measure_cell_contrast(dim) > 0.6
        assert np.ptp(empty) < 0.01


def test_nodata_region_is_inpainted_without_step():
    ramp = np.tile(np.linspace(100, 200, 160), (120, 1))
    ramp[40:70, 50:90] = np.nan
    loaded_image = load_image(ramp)
    assert np.array_equal(loaded_image.nodata_mask, np.isnan(ramp))
    assert max(abs(np.diff(loaded_image.image, axis=axis)).max() for axis in (0, 1)) < 0.03


@pytest.mark.parametrize("texture", ["grass", "gravel", "brick"])
def test_saturated_spot_does_not_change_range_of_texture(texture):
    original = getattr(data, texture)().astype(np.uint16) * 2 + 100
    spotted = original.copy()
    spotted[200:204, 300:304] = 65535
    assert np.median(np.abs(read_image(spotted) - read_image(original))) < 0.02
