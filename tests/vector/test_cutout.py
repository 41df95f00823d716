"""Cutouts and print-and-cut stickers, checked by independent decoders and renderers."""

import base64
import io
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import edgehub
from edgehub.errors import UsageError

BACKGROUND, OBJECT = np.array([20, 220, 40]), np.array([200, 30, 160])
SVG = "{http://www.w3.org/2000/svg}"


class Ring(edgehub.Segmenter):
    accepts_prompts = True

    def segment(self, image, prompts):
        return image[..., 0] > image[..., 1]


@pytest.fixture(scope="module")
def coverage():
    """A ring with radii of 50 and 20 pixels, whose edges are two pixels wide."""
    radii = np.hypot(*(np.indices((140, 200)) - np.array([60, 110])[:, None, None]))
    return (np.minimum(50 - radii, radii - 20) / 2 + 0.5).clip(0, 1)


@pytest.fixture(scope="module")
def shapes(coverage):
    image = np.rint(BACKGROUND + coverage[..., None] * (OBJECT - BACKGROUND)).astype(np.uint8)
    return edgehub.outline(image, segmenter=Ring())


@pytest.mark.parametrize("path", ["a.png", "a.tif", "a.webp"])
def test_cutout_recovers_opacity_without_fringe(shapes, coverage, path):
    shapes.save(path, cutout=True)
    image = Image.open(path)
    assert image.mode == "RGBA"
    rgba = np.array(image).astype(int)
    assert abs(rgba[..., 3] / 255 - coverage).max() < 0.12
    assert abs(rgba[rgba[..., 3] > 0, :3] - OBJECT).max() < 0.1 * abs(OBJECT - BACKGROUND).max()
    assert (rgba[60, 75] == (*OBJECT, 255)).all()


def test_cutout_of_transparent_image_retains_its_pixels(coverage, check_cli):
    rgba = np.random.default_rng(0).integers(0, 256, (*coverage.shape, 4), np.uint8)
    rgba[..., 3] = np.rint(coverage * 255)
    Image.fromarray(rgba).save("a.png")
    check_cli("outline", "a.png", "--cutout", "-o", "b.png")
    result = np.array(Image.open("b.png"))
    assert (result[..., 3] == rgba[..., 3]).all()
    assert (result == rgba)[rgba[..., 3] > 0].all()


def test_svg_sticker_has_photo_and_one_cut_line(shapes):
    shapes.save("a.svg", cutout=True, fit="60mm", offset="3mm")
    root = ElementTree.parse("a.svg").getroot()
    assert float(root.get("width").removesuffix("mm")) == pytest.approx(68, abs=0.1)
    print_layer, cut_layer = root
    (cut_line,) = cut_layer.iter(f"{SVG}path")
    assert cut_layer.get("id") == "CutContour" and cut_line.get("d").count("M") == 1
    (photo,) = print_layer.iter(f"{SVG}image")
    data = base64.b64decode(photo.get("{http://www.w3.org/1999/xlink}href").partition(",")[2])
    assert Image.open(io.BytesIO(data)).getpixel((15, 50)) == (*OBJECT, 255)


def test_pdf_has_spot_colour_only_with_cut_line(shapes):
    shapes.save("a.pdf", cutout=True, offset="3mm")
    shapes.save("b.pdf", cutout=True)
    assert b"/Separation /CutContour" in Path("a.pdf").read_bytes()
    assert b"CutContour" not in Path("b.pdf").read_bytes()


@pytest.mark.parametrize(
    "command",
    ["pdftocairo -png -transp -singlefile -r 254 a.pdf a", "rsvg-convert -d 254 -p 254 -o a.png a.svg"],
)
def test_rendered_sticker_has_photo_inside_white_border(shapes, command):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not installed")
    for path in ("a.pdf", "a.svg"):
        shapes.save(path, cutout=True, fit="60mm", offset="3mm")
    subprocess.run(command.split(), check=True)
    pixels = np.array(Image.open("a.png").convert("RGBA")).astype(int)  # 10 pixels per millimetre
    for profile in (pixels[340], pixels[::-1, 340]):
        assert profile[4, 3] == 0
        assert (profile[[15, 33, 340]] == 255).all()
        assert abs(profile[[50, 200], :3] - OBJECT).max() <= 2
        assert profile[8:13, 1].min() < 200  # the magenta cut line


@pytest.mark.parametrize("path", ["a.png", "a.svg", "a.pdf"])
def test_cutout_without_shapes_is_written(shapes, path):
    shapes[:0].save(path, cutout=True, **({} if path == "a.png" else {"offset": "3mm"}))
    assert b"CutContour" not in Path(path).read_bytes()


@pytest.mark.parametrize(
    ("path", "options"), [("a.jpg", {}), ("a.dxf", {}), ("a.csv", {}), ("a.png", {"overlay": True})]
)
def test_cutout_rejects_unsuitable_output(shapes, path, options):
    with pytest.raises(UsageError, match="cutout"):
        shapes.save(path, cutout=True, **options)
