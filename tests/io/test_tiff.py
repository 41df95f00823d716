"""TIFF codecs, colour models, stacks and georeferencing."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import edgehub
from edgehub import read_image
from edgehub.io.images import load_image
from tests.support.media import STEP_IMAGE, compute_mean_difference


def make_hyperstack(shape):
    """Return a stack in which each page has its step edge in a different column."""
    return np.reshape(
        [np.roll(STEP_IMAGE, page, 1) for page in range(np.prod(shape))], (*shape, *STEP_IMAGE.shape)
    )


@pytest.mark.parametrize("compression", ["lzw", "lzma", "zstd", "packbits"])
@pytest.mark.parametrize("planar", [False, True])
def test_lossless_codecs_and_planar_layouts_are_decoded(rgb_image, compression, planar):
    values_16_bit = rgb_image * np.uint16(257)
    options = {"planarconfig": "separate", "tile": (32, 32)} if planar else {}
    tifffile.imwrite(
        "a.tif",
        values_16_bit.transpose(2, 0, 1) if planar else values_16_bit,
        photometric="rgb",
        compression=compression,
        **options,
    )
    assert compute_mean_difference(read_image("a.tif"), rgb_image) < 0.001


@pytest.mark.parametrize(("compression", "options"), [("webp", {"lossless": True}), ("jpeg", {"level": 100})])
def test_webp_and_jpeg_compression_are_decoded(rgb_image, compression, options):
    tifffile.imwrite(
        "a.tif",
        rgb_image,
        compression=compression,
        compressionargs=options,
        subsampling=(1, 1) if "level" in options else None,
    )
    assert compute_mean_difference(read_image("a.tif"), rgb_image) < 1


@pytest.mark.parametrize("mode", ["P", "LAB", "YCbCr"])
def test_colour_models_are_converted_to_rgb(rgb_image, mode):
    stored = Image.fromarray(rgb_image).convert(mode)
    stored.save("a.tif")
    assert compute_mean_difference(read_image("a.tif"), np.asarray(stored.convert("RGB"))) < (
        4 if mode == "LAB" else 1
    )


@pytest.mark.parametrize("dtype", ["u2", ">u2", "f2", "f4", "f8"])
def test_high_bit_depth_layouts_are_decoded(rgb_image, dtype):
    white = 65535 if "u" in dtype else 1
    values_16_bit = (rgb_image * (white / 255)).astype(dtype)
    for stored, expected, options in (
        (values_16_bit, rgb_image, {"compression": "zlib"}),
        (values_16_bit.transpose(2, 0, 1), rgb_image, {"planarconfig": "separate"}),
        (np.rot90(values_16_bit), rgb_image, {"extratags": [(274, "H", 1, 6, True)]}),
        (white - values_16_bit[..., 0], rgb_image[..., 0], {"photometric": "miniswhite"}),
    ):
        tifffile.imwrite("a.tif", stored, **{"photometric": "rgb"} | options)
        assert compute_mean_difference("a.tif", expected) < 0.1, options


def test_unspecified_extra_band_is_not_alpha(rgb_image, check_cli):
    bands = np.dstack([rgb_image, np.flipud(rgb_image[..., 0])])
    tifffile.imwrite("a.tif", bands, photometric="rgb", extrasamples=["unspecified"])
    assert np.array_equal(read_image("a.tif"), rgb_image)
    assert np.array_equal(read_image("a.tif", band=4), bands[..., 3])
    assert "has 4 bands" in check_cli("detect", "-d", "sobel", "a.tif").stderr
    assert "has no band 5" in check_cli("detect", "-d", "sobel", "a.tif", "--band", 5, exit_code=1).stderr


def test_premultiplied_alpha_is_applied_once(rgb_image):
    alpha = np.broadcast_to(np.linspace(0.2, 1, rgb_image.shape[1])[:, None], (*rgb_image.shape[:2], 1))
    for name, colour in (("assocalpha", rgb_image * alpha), ("unassalpha", rgb_image)):
        stored = np.rint(257.0 * np.dstack([colour, 255 * alpha])).astype(np.uint16)
        tifffile.imwrite(f"{name}.tif", stored, photometric="rgb", extrasamples=[name])
    assert (
        compute_mean_difference(
            read_image("assocalpha.tif", range="type"), read_image("unassalpha.tif", range="type")
        )
        < 0.05
    )


def test_mask_is_not_counted_as_page(rgb_image):
    with tifffile.TiffWriter("a.tif") as tiff:
        tiff.write(rgb_image)
        tiff.write(np.ones(rgb_image.shape[:2], bool), photometric="mask", subfiletype=4)
    assert np.array_equal(read_image("a.tif"), rgb_image)


def test_mask_marks_nodata_pixels():
    is_valid = np.ones(STEP_IMAGE.shape, bool)
    is_valid[10:25, 28:40] = False
    with tifffile.TiffWriter("a.tif") as file:
        for values, mask, reduced in (
            (STEP_IMAGE, is_valid, 0),
            (STEP_IMAGE[::2, ::2], is_valid[::2, ::2], 1),
        ):
            file.write(values * mask, subfiletype=reduced, metadata=None)
            file.write(mask, subfiletype=4 | reduced, photometric="mask", metadata=None)
    assert np.array_equal(load_image("a.tif").nodata_mask, ~is_valid)
    assert np.array_equal(edgehub.detect("a.tif", "canny"), edgehub.detect(STEP_IMAGE, "canny"))


def test_12_bit_miniswhite_is_inverted(rgb_image):
    grey = rgb_image[..., 0]
    tifffile.imwrite("a.tif", 4080 - grey * np.uint16(16), photometric="miniswhite")
    assert compute_mean_difference(read_image("a.tif", range=(0, 4080)), grey) < 0.01


def test_page_index_skips_thumbnails_and_follows_rewritten_file(rgb_image):
    for pages in ([rgb_image, rgb_image[::-1]], [rgb_image[:50], rgb_image[:, :70], rgb_image]):
        with tifffile.TiffWriter("a.tif") as tiff:
            for page in pages:
                tiff.write(page)
                tiff.write(page[::4, ::4], subfiletype=1)
        for source in ("a.tif", Path("a.tif").read_bytes()):
            assert all(np.array_equal(read_image(source, page=n), page) for n, page in enumerate(pages))


@pytest.mark.parametrize("truncate", [False, True])
def test_imagej_stack_output_preserves_axes_and_calibration(rgb_image, check_cli, truncate):
    planes = np.stack([np.roll(rgb_image[..., 0], 9 * k, 1) for k in range(6)])
    metadata = {"axes": "TZYX", "unit": "um", "spacing": 2.5, "finterval": 0.1}
    tifffile.imwrite(
        "a.tif",
        planes.reshape(2, 3, *planes.shape[1:]),
        imagej=True,
        resolution=(4, 2),
        metadata=metadata,
        truncate=truncate,
    )
    assert check_cli("detect", "-d", "canny", "a.tif", "-o", "e.tif").stdout == "e.tif\n"
    with tifffile.TiffFile("e.tif") as tiff:
        assert tiff.series[0].axes == "TZYX"
        assert tiff.pages[0].resolution == (4, 2)
        assert [tiff.imagej_metadata[key] for key in ("unit", "spacing", "finterval")] == ["micron", 2.5, 0.1]
        assert np.array_equal(
            tiff.asarray().reshape(planes.shape) / 255, edgehub.detect(list(planes), "canny")
        )
    assert edgehub.trace("e.tif", "sobel", frame=0).calibration == (0.25, 0.5, "um", None)


@pytest.mark.parametrize("axes", ["TZCYX", "CTZYX"])
def test_ome_stack_output_preserves_axes_and_units(rgb_image, check_cli, axes):
    planes = np.stack([np.roll(rgb_image[..., 0], 5 * k, 1) for k in range(12)])
    shape = (2, 3, 2, *planes.shape[1:])
    metadata = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.25, "PhysicalSizeZ": 2}
    metadata |= {"axes": axes, "TimeIncrement": 40, "TimeIncrementUnit": "ms"}
    stored = planes.reshape(shape).transpose(["TZCYX".index(axis) for axis in axes])
    tifffile.imwrite("a.ome.tif", stored, photometric="minisblack", metadata=metadata)
    check_cli("detect", "-d", "canny", "a.ome.tif", "-o", "e.tif")
    with tifffile.TiffFile("e.tif") as tiff:
        assert tiff.series[0].axes == "TZCYX"
        assert tiff.pages[0].resolution == (2, 4)
        assert [tiff.imagej_metadata[key] for key in ("spacing", "finterval", "tunit")] == [2, 40, "ms"]
        assert np.array_equal(tiff.asarray() / 255, np.reshape(edgehub.detect(list(planes), "canny"), shape))


@pytest.mark.parametrize(("zunit", "written"), [("nm", (0.3, None)), ("step", (300, "step"))])
def test_imagej_axes_preserve_separate_units(check_cli, zunit, written):
    metadata = {"axes": "ZYX", "unit": "um", "yunit": "nm", "zunit": zunit, "spacing": 300}
    tifffile.imwrite("a.tif", make_hyperstack((2,)), imagej=True, resolution=(2, 1 / 250), metadata=metadata)
    check_cli("detect", "-d", "sobel", "a.tif", "-o", "e.tif")
    for name in ("a.tif", "e.tif"):
        assert load_image(name, 0).calibration[:3] == (0.5, 0.25, "um")
    with tifffile.TiffFile("e.tif") as file:
        assert (file.imagej_metadata["spacing"], file.imagej_metadata.get("zunit")) == written


@pytest.mark.parametrize(("file_format", "axes"), [("imagej", "TZC"), ("ome", "TZC"), ("ome", "CTZ")])
def test_band_selects_channel_of_hyperstack(check_cli, file_format, axes):
    stack = make_hyperstack((2, 3, 2))
    stored = stack.transpose(*map("TZC".index, axes), 3, 4)
    tifffile.imwrite(
        "a.tif", stored, photometric="minisblack", metadata={"axes": f"{axes}YX"}, **{file_format: True}
    )
    assert np.array_equal(edgehub.read_image("a.tif", band=2, page=4), stack[1, 1, 1])
    assert np.array_equal(
        edgehub.detect("a.tif", "sobel", band=2, frame=4), edgehub.detect(stack[1, 1, 1], "sobel")
    )
    check_cli("detect", "-d", "sobel", "a.tif", "-o", "all.tif")
    check_cli("detect", "-d", "sobel", "a.tif", "--band", 2, "-o", "one.tif")
    with tifffile.TiffFile("one.tif") as file:
        assert file.series[0].axes == "TZYX"
        assert np.array_equal(file.asarray(), tifffile.imread("all.tif")[:, :, 1])
    assert len(edgehub.detect_files("a.tif", "sobel", output="pages/", band=1).written) == 6
    assert (
        "has no band 3: there are 2"
        in check_cli("detect", "-d", "sobel", "a.tif", "--band", 3, exit_code=1).stderr
    )


def test_band_of_single_plane_is_single_image(check_cli):
    tifffile.imwrite("a.tif", stack := make_hyperstack((2,)), imagej=True, metadata={"axes": "CYX"})
    assert np.array_equal(edgehub.read_image("a.tif", band=2), stack[1])
    assert check_cli("detect", "-d", "sobel", "a.tif", "--band", 2).stdout == "a.sobel.png\n"


def test_truncated_stack_is_rejected(rgb_image):
    with tifffile.TiffWriter("a.tif") as tiff:
        for _ in range(6):
            tiff.write(rgb_image, metadata=None)
    with tifffile.TiffFile("a.tif") as tiff:
        end = tiff.pages[4].offset
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:end])
    with pytest.raises(edgehub.InputError, match="truncated or damaged"):
        read_image("a.tif", page=0)


def test_unsupported_feature_is_not_reported_as_corruption(rgb_image):
    tifffile.imwrite("a.tif", rgb_image[..., 0].astype(np.complex64))
    with pytest.raises(edgehub.InputError, match="cannot read") as raised:
        read_image("a.tif")
    assert "damaged" not in str(raised.value)


def test_georeferencing_is_scaled_with_resized_output(check_cli):
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, 2, 3072, 0, 1, 32616)  # PixelIsPoint
    tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 505, 895, 0)), (34735, "H", 16, keys)]
    tifffile.imwrite("a.tif", np.eye(80, dtype="u1") * 200, extratags=tags)
    check_cli("detect", "-d", "sobel", "a.tif", "--size", 40, "-o", "e.tif")
    with tifffile.TiffFile("e.tif") as tiff:
        geo = tiff.geotiff_metadata
    assert geo["ModelPixelScale"] == [20, 20, 0]
    assert geo["ModelTiepoint"] == [0, 0, 0, 500, 900, 0]
    assert geo["ProjectedCSTypeGeoKey"] == 32616
    assert geo["GTRasterTypeGeoKey"] == 1


@pytest.mark.parametrize(("raster_type", "shift"), [(1, 0), (2, 0.5)])
def test_control_points_are_fitted_and_copied_to_output(check_cli, raster_type, shift):
    points = [(x, y, 0, 5e5 + 2 * x + y, 4e6 + x - 2 * y, 0) for x in (0, 48) for y in (0, 40)]
    keys = (1, 1, 0, 3, 1024, 0, 1, 1, 1025, 0, 1, raster_type, 3072, 0, 1, 32633)
    tifffile.imwrite(
        "a.tif", STEP_IMAGE, extratags=[(33922, "d", 24, np.ravel(points)), (34735, "H", 16, keys)]
    )
    geo = load_image("a.tif").calibration.geo
    assert geo.affine == pytest.approx((2, 1, 5e5 - 3 * shift, 1, -2, 4e6 + shift), abs=1e-6)
    check_cli("detect", "-d", "sobel", "a.tif", "-o", "e.tif")
    with tifffile.TiffFile("e.tif") as file:
        written = file.geotiff_metadata
    assert np.allclose(written["ModelTiepoint"], np.add(points, (shift, shift, 0, 0, 0, 0)), rtol=0)
    assert written["GTRasterTypeGeoKey"] == 1
    assert written["ProjectedCSTypeGeoKey"] == 32633


def test_stale_page_outputs_are_removed(rgb_image, check_cli):
    for count in (10, 3, 2, 1):
        tifffile.imwrite("a.tif", [rgb_image[:20, :20, 0]] * count, photometric="minisblack")
        check_cli("detect", "-d", "sobel", "a.tif", "-o", "maps/")
        assert len(list(Path("maps").glob("*.png"))) == count
