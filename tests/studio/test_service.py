"""The studio's request handlers, without HTTP."""

import json
import shlex
import weakref
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
from PIL import ExifTags, Image

import edgehub
from edgehub.plugins.registry import get_registry
from edgehub.studio import image_store
from edgehub.studio.precompilation import precompile_tasks
from edgehub.studio.service import StudioService
from tests.support.studio_requests import make_payload


def request_preview(service, payload):
    header, _, pixels = service.render_preview(payload).partition(b"\n")
    return json.loads(header), np.frombuffer(pixels, np.uint8)


@pytest.fixture
def service(tmp_path_factory):
    return StudioService(tmp_path_factory.mktemp("studio"))


@pytest.fixture
def plate(service, save_image):
    """A black plate of 100 by 50 pixels, scanned at 0.1 mm per pixel."""
    pixels = np.pad(np.zeros((50, 100), np.uint8), 50, constant_values=255)
    return service.images.import_file(save_image("plate.png", pixels, dpi=(254, 254)))


def test_import_applies_the_exif_orientation(service, save_image, rgb_image):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image = service.images.import_file(save_image("rotated.jpg", rgb_image, exif=exif))
    assert (image["width"], image["height"]) == rgb_image.shape[:2]


def test_import_rejects_a_stack(service, save_image, rgb_image):
    stack = save_image("stack.tif", rgb_image, save_all=True, append_images=[Image.fromarray(rgb_image)])
    with pytest.raises(edgehub.InputError, match=r"^stack\.tif: has 2 pages"):
        service.images.import_file(stack)


def test_old_images_are_evicted_from_memory_and_disk(service, save_image, rgb_image, monkeypatch):
    monkeypatch.setattr(image_store, "_MAX_IMAGE_COUNT", 3)
    references = []
    for _ in range(6):
        payload = make_payload(service.images.import_file(save_image("a.png", rgb_image)))
        service.render_preview(payload)
        references.append(
            weakref.ref(service._get_context(service._parse_request(payload)).loaded_image.image)
        )
    assert sum(reference() is not None for reference in references) <= 2
    assert len(list(service.directory.iterdir())) == 3


def test_large_image_gets_a_draft_and_then_the_exact_map(service, save_image, rgb_image):
    source = save_image("large.bmp", cv2.resize(rgb_image, (1600, 1200)))
    payload = make_payload(service.images.import_file(source), threshold="0.02")
    assert request_preview(service, payload)[0]["isDraft"]
    metadata, pixels = request_preview(service, payload | {"allowsDraft": False})
    assert not metadata["isDraft"]
    assert np.array_equal(pixels > 0, edgehub.detect(source, "sobel", threshold=0.02).ravel() > 0)
    assert not request_preview(service, payload | {"options": {"threshold": "0.3"}})[0]["isDraft"]


@pytest.mark.parametrize("file_format", get_registry().formats)
def test_export_equals_the_output_of_the_shown_command(service, save_image, rgb_image, run_cli, file_format):
    image = service.images.import_file(save_image("a.png", rgb_image))
    payload = make_payload(
        image, detector="canny", file_format=file_format, threshold="0.1", page="a5", invert="True"
    )
    command = request_preview(service, payload)[0]["command"]
    assert run_cli(*shlex.split(command)[1:]).exit_code == 0
    name, content = service.export_result(payload)
    assert content == Path(name).read_bytes()


def test_unused_options_are_dropped_and_reported(service, plate):
    payload = make_payload(
        plate, "outline", file_format="svg", source="artwork", detail="0.3", overlay="True"
    )
    metadata, _ = request_preview(service, payload)
    assert metadata["unused"].keys() == {"detail", "detector", "overlay"}
    assert metadata["command"] == "edgehub outline plate.png --source artwork -o plate.outline.svg"


def test_shapes_on_a_tilted_sheet_are_mapped_back_to_the_photo(service, save_image):
    photo = np.full((480, 640, 3), 60, np.uint8)
    sheet_corners = np.array([(110, 70), (540, 90), (560, 400), (80, 390)])
    cv2.fillConvexPoly(photo, sheet_corners, (240, 240, 240), cv2.LINE_AA)
    cv2.circle(photo, (250, 200), 40, (30, 30, 120), -1, cv2.LINE_AA)
    image = service.images.import_file(save_image("sheet.png", photo))
    (shape,) = request_preview(service, make_payload(image, "outline", file_format="svg", sheet="a4"))[0][
        "shapes"
    ]
    bounds = shapely.Polygon(np.reshape(shape["rings"][0], (-1, 2))).bounds
    assert bounds == pytest.approx((210, 160, 291, 241), abs=2)


@pytest.mark.parametrize(
    ("options", "size", "rescaled"),
    [
        ({}, "10 x 5 mm. It is true to scale.", ""),
        ({"fit": "4mm"}, "4 x 2 mm.", "--fit rescales it to 40% of"),
        ({"page": "120x95mm"}, "50 x 25 mm, on a sheet of 120 x 95 mm.", "--page rescales it to 5.0 times"),
    ],
)
def test_preview_reports_the_physical_size_and_its_source(service, plate, options, size, rescaled):
    metadata, _ = request_preview(
        service, make_payload(plate, "outline", "fdc", file_format="dxf", **options)
    )
    assert metadata["size"].replace("\N{MULTIPLICATION SIGN}", "x") == f"The shapes span {size}"
    assert metadata.get("rescaled", "").partition(" the size")[0] == rescaled
    assert metadata["remarks"][0].startswith("has a scale in its file, 0.1 mm to a pixel (254 dpi)")


@pytest.mark.parametrize(
    ("style", "detector", "is_named"),
    [("colouring", "fdc-open", False), ("colouring", "fdc", True), ("pen", "fdc-open", True)],
)
def test_command_names_detector_unless_it_is_the_styles_default(service, plate, style, detector, is_named):
    overrides = {"job": "sketch", "detector": {"name": detector, "options": {}}, "options": {"style": style}}
    command = service._parse_request(make_payload(plate) | overrides).command
    assert (f" -d {detector} " in command) == is_named


def test_plot_statistics_match_the_command(service, plate, run_cli):
    metadata, _ = request_preview(
        service, make_payload(plate, "sketch", file_format="svg", page="a6", pens="2")
    )
    result = run_cli(*shlex.split(metadata["command"])[1:])
    assert result.exit_code == 0
    assert "lifts" in metadata["plot"][0]
    assert metadata["plot"][0] in result.stderr


def test_ground_none_differs_from_the_inferred_background(service, plate):
    metadata, _ = request_preview(
        service, make_payload(plate, "outline", "fdc", file_format="svg", ground="none")
    )
    assert len(metadata["shapes"]) == 2
    assert "--ground none" in metadata["command"]


def test_exported_mask_is_not_treated_as_a_batch_input(service, plate):
    stroke = {"keep": False, "points": [5, 5], "radius": 3}
    name, content = service.export_mask(make_payload(plate, "outline", file_format="svg", edits=[stroke]))
    Path(name).write_bytes(content)
    assert edgehub.outline_files(".").written == [Path("plate.outline.svg")]


def test_precompilation_logs_nothing(tmp_path, caplog, capfd):
    precompile_tasks(tmp_path)
    assert caplog.text == ""
    assert capfd.readouterr().err == ""
