"""End-to-end tests of the studio's page, in Chromium."""

import hashlib
import shlex
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import edgehub
from edgehub.studio.server import serve_studio
from tests.support import drawings

pytestmark = pytest.mark.browser

CHROMIUM_FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"
IMAGE_HEIGHT, IMAGE_WIDTH = 120, 200
DISC_CENTRES = [(45, 60), (120, 40), (160, 85)]
DISC_RADII = [30, 20, 14]
FIT_MARGIN_PX = 14
TIMEOUT_MS = 120_000  # the first run compiles the numba functions

PLUGIN_SOURCE = """
import numpy as np
import edgehub

class Flat(edgehub.Detector):
    '''`level` is every pixel's strength.'''

    def __init__(self, level: float = 0.2, fails: bool = False, table: str = "") -> None:
        self.level, self.fails = level, fails

    def detect(self, image):
        if self.fails:
            raise RuntimeError("<b>out of order</b>")
        return np.full(image.shape[:2], self.level, np.float32)

class Fetching(Flat):
    def __init__(self) -> None:
        super().__init__(float(WEIGHTS.fetch().read_text()))

WEIGHTS = edgehub.Download("{url}", "{sha256}", "tiny weights")

@edgehub.hookimpl
def edgehub_detectors():
    return [
        edgehub.DetectorSpec("flat", "studio_plugin:Flat", licence="CC BY-NC 4.0"),
        edgehub.DetectorSpec("fetching", "studio_plugin:Fetching", downloads=(WEIGHTS,)),
        edgehub.DetectorSpec("broken", "no_such_module:Broken"),
    ]
"""


@pytest.fixture(scope="module")
def browser(chromium_path):
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path, args=CHROMIUM_FLAGS.split())


@pytest.fixture
def detector_plugin(install_plugin, tmp_path, monkeypatch):
    """Install `PLUGIN_SOURCE`, and serve its weights from a local HTTP server."""
    (tmp_path / "weights").write_text("0.6")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        url = f"http://127.0.0.1:{server.server_port}/weights"
        source = PLUGIN_SOURCE.format(url=url, sha256=hashlib.sha256(b"0.6").hexdigest())
        install_plugin("studio_plugin", source)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield
        server.shutdown()


@pytest.fixture
def image_path(save_image):
    """An image of three discs."""
    coverage = sum(
        drawings.rasterise_disc(centre, radius, (IMAGE_HEIGHT, IMAGE_WIDTH))
        for centre, radius in zip(DISC_CENTRES, DISC_RADII, strict=True)
    )
    return save_image("discs.png", drawings.render_coverage(coverage))


@pytest.fixture
def page(browser, detector_plugin, image_path):
    """The studio with the image open. A script error, CSP violation or external request fails the test."""
    page = browser.new_page(viewport={"width": 900, "height": 700})
    page.set_default_timeout(TIMEOUT_MS)
    errors, console_messages, request_urls = [], [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: console_messages.append(message.text))
    page.on("request", lambda request: request_urls.append(request.url))
    with serve_studio(image_path, precompile=False) as studio:
        page.goto(studio.url)
        wait_until_idle(page)
        yield page
        page.close()
    assert errors == []
    assert [text for text in console_messages if "Content Security" in text] == []
    assert [url for url in request_urls if not url.startswith(studio.url)] == []


def wait_until_idle(page):
    page.wait_for_selector("#stage[aria-busy=false]")


def get_field(page, label):
    return page.get_by_label(label, exact=True).locator("visible=true")


def read_command(page):
    wait_until_idle(page)
    return page.inner_text("#command")


def map_to_screen(page, point):
    """Return the page coordinates of an image point, while the image is fitted to the stage."""
    box = page.locator("#canvas").bounding_box()
    zoom = min(
        (box["width"] - 2 * FIT_MARGIN_PX) / IMAGE_WIDTH, (box["height"] - 2 * FIT_MARGIN_PX) / IMAGE_HEIGHT
    )
    return (
        box["x"] + box["width"] / 2 + (point[0] - IMAGE_WIDTH / 2) * zoom,
        box["y"] + box["height"] / 2 + (point[1] - IMAGE_HEIGHT / 2) * zoom,
    )


def click_point(page, point):
    page.mouse.click(*map_to_screen(page, point))


def drag_with_tool(page, tool_label, start, end):
    get_field(page, tool_label).check()
    page.mouse.move(*map_to_screen(page, start))
    page.mouse.down()
    page.mouse.move(*map_to_screen(page, end), steps=3)
    page.mouse.up()


def read_canvas_pixel(page, x_fraction=0.5):
    """Return the red channel of the canvas at half its height and `x_fraction` of its width."""
    script = """async (canvas, xFraction) => {
        await new Promise(requestAnimationFrame);
        const [x, y] = [canvas.width * xFraction, canvas.height / 2];
        return canvas.getContext("2d").getImageData(x, y, 1, 1).data[0];
    }"""
    wait_until_idle(page)
    return page.locator("#canvas").evaluate(script, x_fraction)


def download_file(page, button_name):
    with page.expect_download() as download:
        page.get_by_role("button", name=button_name, exact=True).click()
    return download.value


def assert_save_matches_command(page, run_cli):
    """Assert that Save and the displayed command write identical files, and return the command."""
    command = read_command(page)
    if "--mask" in command:
        mask = download_file(page, "Download mask")
        mask.save_as(Path(mask.suggested_filename).absolute())
    saved = download_file(page, "Save")
    assert run_cli(*shlex.split(command)[1:]).exit_code == 0
    assert Path(saved.suggested_filename).read_bytes() == saved.path().read_bytes()
    return command


def parse_number(text):
    return float(text.replace(",", ""))


def test_saved_edges_match_the_command(page, run_cli):
    get_field(page, "Detector").select_option("canny")
    get_field(page, "Sigma").fill("1.5")
    get_field(page, "Invert").check()
    command = assert_save_matches_command(page, run_cli)
    assert command == "edgehub detect discs.png -d canny:sigma=1.5 --invert -o discs.canny.png"
    get_field(page, "Format").select_option("svg")
    assert "--invert" not in assert_save_matches_command(page, run_cli)
    expect(page.get_by_text("Not used: “Invert” does nothing for svg")).to_be_visible()


def test_saved_sketch_with_crop_and_mask_matches_the_command(page, run_cli):
    get_field(page, "Sketch").check()
    get_field(page, "Detector").select_option("sobel")
    get_field(page, "Detail").fill("0.8")
    drag_with_tool(page, "Erase", (20, 60), (70, 60))
    drag_with_tool(page, "Crop tool", (10, 10), (150, 110))
    command = assert_save_matches_command(page, run_cli)
    assert "--detail 0.8 --crop 10,10,140,100 --mask discs.mask.png" in command
    mask = edgehub.read_image("discs.mask.png")
    assert mask.shape == (IMAGE_HEIGHT, IMAGE_WIDTH)
    assert mask[60, 45] == 0
    assert mask[40, 120] == 255


def test_default_detector_follows_the_sketch_style(page):
    get_field(page, "Sketch").check()
    for style, expected in ("colouring", "fdc-open"), ("pen", "fdc"):
        get_field(page, "Style").select_option(style)
        expect(get_field(page, "Detector")).to_have_value(expected)
    get_field(page, "Detector").select_option("sobel")
    get_field(page, "Style").select_option("colouring")
    expect(get_field(page, "Detector")).to_have_value("sobel")


def test_dropping_and_calibrating_shapes_updates_the_measurements(page, run_cli):
    get_field(page, "Outline").check()
    kept_rows = page.locator("#rows[aria-busy=false] tbody tr:not(.is-dropped)")
    expect(kept_rows).to_have_count(3)
    page.mouse.move(*map_to_screen(page, DISC_CENTRES[1]))
    area = parse_number(page.locator("tr.is-hovered td").nth(2).inner_text())
    assert area == pytest.approx(np.pi * DISC_RADII[1] ** 2, rel=0.02)
    for expected_count in (2, 3, 2):
        click_point(page, DISC_CENTRES[1])
        expect(kept_rows).to_have_count(expected_count)

    get_field(page, "Set the scale").check()
    click_point(page, (50, 20))
    click_point(page, (150, 20))
    get_field(page, "Length").fill("50")
    page.keyboard.press("Enter")
    expect(page.locator("thead")).to_contain_text("Area (mm²)")
    assert_save_matches_command(page, run_cli)
    get_field(page, "Format").select_option("csv")
    assert_save_matches_command(page, run_cli)
    areas = np.genfromtxt("discs.outline.csv", delimiter=",", names=True)["area"]
    assert sorted(areas) == pytest.approx(np.pi * np.array([7, 15]) ** 2, rel=0.03)

    expect(kept_rows).to_have_count(2)
    get_field(page, "Keep shape 1").click()
    expect(kept_rows).to_have_count(1)


def test_table_rows_keep_their_position_when_toggled_and_can_be_sorted(page):
    get_field(page, "Outline").check()
    rows = page.locator("#rows[aria-busy=false] tbody tr")
    expect(rows).to_have_count(3)
    label_cells, area_cells = rows.locator("td:nth-child(2)"), rows.locator("td:nth-child(3)")
    initial_areas = area_cells.all_inner_texts()
    checkbox_box = rows.first.locator("input").bounding_box()
    checkbox_position = checkbox_box["x"] + 5, checkbox_box["y"] + 5
    for expected_labels in (["\N{EN DASH}", "1", "2"], ["1", "2", "3"]):
        page.mouse.click(*checkbox_position)
        expect(label_cells).to_have_text(expected_labels)
        assert area_cells.all_inner_texts() == initial_areas
        assert rows.first.locator("input").bounding_box() == checkbox_box

    page.mouse.dblclick(*checkbox_position)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Space")
    expect(label_cells).to_have_text(["1", "\N{EN DASH}", "2"])
    assert rows.locator("[tabindex='0']").count() == 1

    page.click("#drop-all")
    expect(page.locator("#rows[aria-busy=false] .is-dropped td:nth-child(3)")).to_have_text(initial_areas)
    page.get_by_role("button", name="Area (px²)").click()
    expect(area_cells).to_have_text(sorted(initial_areas, key=parse_number))


def test_opening_an_image_resets_fit_and_the_table(page, image_path):
    get_field(page, "Outline").check()
    heading = page.locator("summary", has_text="Cutting and overlay")
    heading.click()
    get_field(page, "Fit").fill("80mm")
    heading.click()
    expect(heading.get_by_text("Fit 80mm")).to_be_visible()
    expect(page.locator("#file-size")).to_contain_text("The shapes span 80 ")
    expect(page.locator("#rows[aria-busy=false] tbody tr")).to_have_count(3)
    page.route("**/table", lambda route: None)  # never respond, so the table cannot refill
    page.set_input_files("#file", image_path.absolute())
    expect(page.locator("tbody tr")).to_have_count(0)
    assert "--fit" not in read_command(page)


def test_artwork_messages_use_control_labels(page):
    licence_badge = page.get_by_text("Not for commercial use").first
    expect(licence_badge).to_be_visible()
    get_field(page, "Outline").check()
    expect(page.locator("#diagnostics")).to_contain_text("“Ground”")
    expect(page.locator("#diagnostics")).to_contain_text("“Source: photo”")
    expect(licence_badge).to_be_hidden()
    assert page.locator("#format option").all_inner_texts()[:3] == ["PNG", "TIF", "NPY"]
    get_field(page, "Format").select_option("png")
    expect(page.locator("#file-description")).to_contain_text("A label image")
    get_field(page, "Detail, as a number").fill("0,6")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("must be a number such as 0.5, got '0,6'")


def test_primary_button_keeps_its_colour_on_hover(page):
    page.hover("#save")
    expect(page.locator("#save")).to_have_css("background-color", "rgb(13, 122, 120)")


def test_plugin_detector_has_sliders_and_can_be_compared(page):
    get_field(page, "Detector").select_option("flat")
    expect(page.get_by_text("Not for commercial use").first).to_be_visible()
    get_field(page, "Level").press("End")
    assert read_canvas_pixel(page) == 255
    assert page.get_by_label("Table", exact=True).count() == 0  # free text could be a path
    get_field(page, "Compare").check()
    get_field(page, "Compared with").select_option("flat")
    assert read_canvas_pixel(page, 0.25) == 255
    assert read_canvas_pixel(page, 0.75) == 51
    page.get_by_role("button", name="Swap").click()
    assert read_canvas_pixel(page, 0.25) == 51
    assert read_canvas_pixel(page, 0.75) == 255


def test_zoom_and_split_view_change_the_canvas(page):
    get_field(page, "Detector").select_option("flat")
    get_field(page, "Split").check()
    assert read_canvas_pixel(page, 0.25) == 210  # the first disc, in the source image
    assert read_canvas_pixel(page, 0.75) == 51
    zoom_button = page.locator("#zoom-fit")
    fitted_zoom = zoom_button.inner_text()
    page.click("#zoom-in")
    assert int(zoom_button.inner_text()[:-1]) == pytest.approx(1.5 * int(fitted_zoom[:-1]), abs=2)
    page.keyboard.press("0")
    expect(zoom_button).to_have_text(fitted_zoom)


def test_download_requires_confirmation(page):
    for button_name, expected_detector in (("Not now", "fdc"), ("Download", "fetching")):
        assert not edgehub.info("fetching")["available"]
        get_field(page, "Detector").select_option("fetching")
        expect(page.get_by_role("dialog")).to_contain_text("tiny weights")
        page.get_by_role("button", name=button_name, exact=True).click()
        expect(page.locator("#command")).to_contain_text(f"discs.{expected_detector}.png")
        expect(get_field(page, "Detector")).to_have_value(expected_detector)
    assert read_canvas_pixel(page) == 153


def test_plugin_error_or_invalid_file_preserves_the_last_result(page):
    alert = page.get_by_role("alert")
    get_field(page, "Detector").select_option("flat")
    page.get_by_text("Detector options").click()
    wait_until_idle(page)
    get_field(page, "Fails").check()
    expect(alert).to_have_text("flat failed: RuntimeError: <b>out of order</b>")
    get_field(page, "Detector").select_option("broken")
    expect(alert).to_contain_text("no_such_module")
    assert read_canvas_pixel(page) == 51
    get_field(page, "Detector").select_option("flat")
    expect(alert).to_be_hidden()
    page.set_input_files("#file", {"name": "bad.png", "mimeType": "image/png", "buffer": b"not an image"})
    expect(alert).to_contain_text("bad.png: ")
    assert page.inner_text("#image-name") == "discs.png"
    assert read_canvas_pixel(page) == 51


def test_stale_response_does_not_replace_a_newer_one(page):
    get_field(page, "Detector").select_option("flat")
    wait_until_idle(page)
    delayed_routes = []
    page.route(
        "**/preview", lambda route: route.continue_() if delayed_routes else delayed_routes.append(route)
    )
    get_field(page, "Invert").check()
    expect(page.get_by_role("status")).to_contain_text("Finding edges")
    get_field(page, "Threshold").fill("0.1")
    assert read_canvas_pixel(page) == 0
    delayed_routes[0].continue_()
    expect(page.locator("#progress")).to_be_empty()
    assert read_canvas_pixel(page) == 0
    assert "--threshold 0.1" in page.inner_text("#command")


def test_undo_history_covers_every_change_and_survives_a_reload(page):
    actions = (
        lambda: get_field(page, "Outline").check(),
        lambda: click_point(page, DISC_CENTRES[0]),
        lambda: drag_with_tool(page, "Crop tool", (5, 5), (190, 110)),
        lambda: get_field(page, "Format").select_option("dxf"),
    )
    commands = [read_command(page)]
    for action in actions:
        action()
        commands.append(read_command(page))
    assert len(set(commands)) == len(commands)
    page.reload()
    for command in reversed(commands):
        assert read_command(page) == command
        page.keyboard.press("Control+z")
    for command in commands[1:]:
        get_field(page, "Redo").click()
        assert read_command(page) == command
    expect(page.locator("#summary")).to_contain_text("2 shapes")


def test_file_name_is_escaped_in_the_page_and_the_command(page, image_path, run_cli):
    name = "-<img src=x> $(it's) é.png"
    shutil.copy(image_path, name)
    page.set_input_files("#file", Path(name).absolute())
    expect(page.locator("#image-name")).to_have_text(name)
    get_field(page, "Outline").check()
    wait_until_idle(page)
    click_point(page, DISC_CENTRES[0])
    arguments = shlex.split(assert_save_matches_command(page, run_cli))
    assert arguments[2] == f"./{name}"
    assert arguments[4] == "./-_img src=x_ $(it's) é.mask.png"


def test_every_control_is_labelled_and_fits_a_narrow_window(page):
    find_unlabelled = """elements => elements
        .filter(element => !(element.labels.length || element.ariaLabel || element.textContent))
        .map(element => element.outerHTML)"""
    for task in ("Edges", "Sketch", "Outline"):
        get_field(page, task).check()
        assert page.locator("input, select, button").evaluate_all(find_unlabelled) == []
        assert page.evaluate("document.documentElement.scrollWidth") == 900


def test_image_opens_from_sample_drop_and_paste(browser, image_path):
    dispatch_file_event = """([type, bytes]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], `${type}.png`));
        const EventClass = type === "drop" ? DragEvent : ClipboardEvent;
        dispatchEvent(new EventClass(type, { dataTransfer: data, clipboardData: data }));
    }"""
    with serve_studio(precompile=False) as studio, browser.new_page() as page:
        page.goto(studio.url)
        expect(page.locator("#sample")).to_be_visible()
        assert not page.is_visible("#workspace")
        page.click("#sample")
        expect(page.locator("#command")).to_contain_text("coffee.jpg")
        for event_type in ("drop", "paste"):
            page.evaluate(dispatch_file_event, [event_type, [*image_path.read_bytes()]])
            expect(page.locator("#command")).to_contain_text(f"{event_type}.png")
        with page.expect_download() as download:
            page.get_by_text("Download image").click()
        assert download.value.path().read_bytes() == image_path.read_bytes()
