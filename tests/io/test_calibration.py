"""Measurements of calibrated TIFFs. The expected coordinates are those that GDAL 3.10 reads."""

import json
from pathlib import Path

import numpy as np
import pyproj
import pytest
import tifffile

import edgehub
from edgehub.io.images import load_image

SQUARE = np.pad(np.full((20, 20), 200, np.uint8), 20)
UTM_ORIGIN = (550_000, 4_180_000)
US_FOOT = 1200 / 3937
MERCATOR_AT_60_NORTH = (1_113_194.9, 8_399_737.9)
ESRI_MERCATOR = 'ESRI PE String = PROJCS["WGS_1984_Web_Mercator_Auxiliary_Sphere"]'


def write_geotiff(keys, origin, scale=(2, 2), pixels=SQUARE):
    directory, doubles, text = [1, 1, 1, len(keys)], [0.0], ""
    for key, value in sorted(keys.items()):
        if isinstance(value, str):
            directory += [key, 34737, len(value) + 1, len(text)]
            text += f"{value}|"
        elif isinstance(value, float):
            directory += [key, 34736, 1, len(doubles)]
            doubles.append(value)
        else:
            directory += [key, 0, 1, value]
    tags = [(33550, "d", 3, (*scale, 0)), (33922, "d", 6, (0, 0, 0, *origin, 0)), (34737, "s", 0, text)]
    tags += [(34735, "H", len(directory), directory), (34736, "d", len(doubles), doubles)]
    tifffile.imwrite("a.tif", pixels, extratags=tags)


def write_imagej_tiff(pixels, **metadata):
    tifffile.imwrite("a.tif", pixels, imagej=True, resolution=(4, 4), metadata=metadata)


def render_ellipse(x_radius, y_radius):
    y, x = (np.mgrid[:480, :480] - 239.5) / 4
    is_inside = np.hypot(x / x_radius, y / y_radius) < 1
    return (200 * is_inside.reshape(120, 4, 120, 4).mean((1, 3))).astype(np.uint8)


@pytest.mark.parametrize(
    ("keys", "origin", "scale", "metres_per_pixel"),
    [
        # At 60 degrees north on WGS 84, a degree is 55,800 m along a parallel and 111,412 m along a meridian.
        ({1024: 2, 2048: 4326}, (10, 60), (1e-5, 1e-5), (0.558, 1.11412)),
        ({1024: 1, 3072: 3857}, MERCATOR_AT_60_NORTH, (2, 2), (1.00252, 1.00083)),
        ({1024: 32767, 2048: 4326, 3073: ESRI_MERCATOR}, MERCATOR_AT_60_NORTH, (2, 2), (1.00252, 1.00083)),
    ],
)
def test_disc_on_map_has_ground_area_and_shape(keys, origin, scale, metres_per_pixel):
    write_geotiff(keys, origin, scale, render_ellipse(*(25 / np.array(metres_per_pixel))))
    (row,) = edgehub.outline("a.tif", min_area=1900, max_area=2000).table()
    assert row["unit"] == "m"
    assert row["area"] == pytest.approx(np.pi * 25**2, rel=0.005)
    assert row["circularity"] == pytest.approx(1, abs=0.005)
    assert (row["feret_min"], row["feret_max"]) == pytest.approx((50, 50), abs=0.3)
    assert row["centroid_x"] == pytest.approx(origin[0] + 60 * scale[0], abs=0.05 * scale[0])


def test_ground_area_excludes_holes():
    write_geotiff(
        {1024: 2, 2048: 4326}, (10, 60), (1e-5, 1e-5), render_ellipse(40, 40) - render_ellipse(20, 20)
    )
    (row,) = edgehub.outline("a.tif").table()
    assert row["area"] == pytest.approx(np.pi * (40**2 - 20**2) * 0.558 * 1.11412, rel=0.005)


def test_lines_on_map_have_ground_length():
    write_geotiff({1024: 1, 3072: 3857}, MERCATOR_AT_60_NORTH, pixels=render_ellipse(25, 25))
    edgehub.trace("a.tif", "canny").save("a.geojson")
    (feature,) = json.loads(Path("a.geojson").read_text())["features"]
    assert feature["properties"]["length_m"] == pytest.approx(2 * np.pi * 25, rel=0.01)


@pytest.mark.parametrize(
    ("keys", "metres_per_unit"),
    [
        ({3072: 26910}, 1),
        ({3072: 26910, 3076: 9003}, US_FOOT),
        ({3072: 26910, 3076: 32767, 3077: 0.5}, 0.5),
        ({2048: 4269, 3072: 32767, 3074: 16010, 3076: 9003}, US_FOOT),
        ({2050: 6269, 3075: 1, 3076: 9003, 3080: -123.0, 3082: 5e5 / US_FOOT, 3092: 0.9996}, US_FOOT),
    ],
)
def test_geojson_is_located_correctly_for_each_unit_key(keys, metres_per_unit):
    write_geotiff({1024: 1} | keys, np.divide(UTM_ORIGIN, metres_per_unit), [2 / metres_per_unit] * 2)
    edgehub.outline("a.tif").save("a.geojson")
    collection = json.loads(Path("a.geojson").read_text())
    (feature,) = collection["features"]
    to_utm = pyproj.Transformer.from_crs(collection["crs"]["properties"]["name"], 26910, always_xy=True)
    x, y = to_utm.transform(*np.transpose(feature["geometry"]["coordinates"][0]))
    assert (x.min(), y.max()) == pytest.approx(np.add(UTM_ORIGIN, (40, -40)), abs=0.2)
    assert feature["properties"]["unit"] == "m"
    assert feature["properties"]["area"] == pytest.approx(1600 / 0.9996**2, rel=0.005)


def test_unit_is_implied_by_epsg_code():
    write_geotiff({1024: 1, 3072: 2227}, (6e6, 2.1e6))
    (row,) = edgehub.outline("a.tif").table()
    assert row["unit"] == "us_ft"
    assert row["area"] == pytest.approx(1600, rel=0.005)


def test_negative_y_scale_is_north_up():
    write_geotiff({1024: 1, 3072: 32610}, UTM_ORIGIN, (2, -2))
    assert load_image("a.tif").calibration.geo.affine == (2, 0, UTM_ORIGIN[0], 0, -2, UTM_ORIGIN[1])


@pytest.mark.parametrize(
    ("keys", "unit"), [({1024: 1, 3072: 1234, 3076: 9001}, "m"), ({1024: 2, 2048: 4326}, "deg")]
)
def test_unknown_crs_or_invalid_latitude_is_measured_in_map_units(keys, unit):
    write_geotiff(keys, UTM_ORIGIN)
    (row,) = edgehub.outline("a.tif").table()
    assert row["unit"] == unit
    assert row["area"] == pytest.approx(1600, rel=0.005)


@pytest.mark.parametrize(
    ("pixels", "metadata", "expected_mean"),
    [
        (SQUARE * np.uint16(7) + 32568, {"cf": 0, "c0": -32768.0, "c1": 1.0}, 1200),
        (SQUARE * np.int16(7) - 200, {"cf": 0, "c0": -32768.0, "c1": 1.0}, 1200),
        (SQUARE * np.int16(7) - 2000, {"cf": 0, "c0": -16384.0, "c1": 0.5}, -300),
        (SQUARE, {"cf": 1, "c0": 1.0, "c1": 2.0, "c2": 0.01}, 801),
        (SQUARE, {"cf": 0, "c0": 100.0, "c1": -1.0, "zeroclip": True}, 0),
        (SQUARE, {"cf": 7, "c0": 3.0, "c1": 2.0, "c2": 100.0, "c3": 0.5}, 1),
        (SQUARE, {"cf": 21}, np.log10(255 / 200)),
        (SQUARE, {"cf": 7, "c0": 3.0}, 200),
    ],
)
def test_mean_uses_imagej_intensity_calibration(pixels, metadata, expected_mean):
    write_imagej_tiff(pixels, vunit="Gray Value", **metadata)
    (row,) = edgehub.outline("a.tif").table()
    assert row["mean_1"] == pytest.approx(expected_mean)


def test_stack_in_reciprocal_millimetres_retains_its_scale(check_cli):
    write_imagej_tiff(np.stack([SQUARE] * 2), unit="1/mm", axes="ZYX")
    check_cli("detect", "-d", "sobel", "a.tif", "-o", "e.tif")
    with tifffile.TiffFile("e.tif") as file:
        assert file.imagej_metadata["unit"] == "1/mm"
        assert file.pages.first.resolution == (4, 4)
