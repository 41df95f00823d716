"""The studio's latency from a slider change to the new preview, compared with the equivalent command.

python benchmarks/studio.py. It needs biped, Playwright and Chromium.
"""

import shlex
import shutil
import statistics
import subprocess
from collections.abc import Iterator
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import Page, sync_playwright
from sample_images import load_photo
from timing import EDGEHUB_EXECUTABLE, Measurement, format_measurements, make_command_runner, time_call

SIZE = "4000x3000"
SLIDERS_BY_MODE = {"Edges": ["Threshold", "Detail"], "Sketch": ["Detail"], "Outline": ["Detail"]}
SLIDER_VALUES = (0.3, 0.7, 0.4, 0.6, 0.45)
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]

# The displayed command changes with each response, whose tiles are painted in the next frame.
DRAG_SCRIPT = """async (slider, values) => {
    const times = [];
    for (const value of values) {
        const responded = new Promise((resolve) => {
            new MutationObserver(resolve).observe(document.querySelector("#command"), { childList: true });
        });
        const startTime = performance.now();
        slider.value = value;
        slider.dispatchEvent(new Event("input"));
        await responded;
        await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
        times.push((performance.now() - startTime) / 1000);
    }
    return times;
}"""


def run_benchmarks() -> Iterator[Measurement]:
    with TemporaryDirectory() as directory, sync_playwright() as playwright:
        Image.fromarray(load_photo(SIZE)).save(f"{directory}/photo.jpg", quality=92)
        command = [EDGEHUB_EXECUTABLE, "studio", "photo.jpg", "--no-browser"]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as studio:
            try:
                browser = playwright.chromium.launch(
                    executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
                )
                page = browser.new_page(viewport={"width": 1440, "height": 900})
                page.set_default_timeout(0)
                page.goto(studio.stdout.readline().strip())
                for mode in SLIDERS_BY_MODE:
                    yield from measure_mode(page, mode, directory)
            finally:
                studio.terminate()


def measure_mode(page: Page, mode: str, directory: str) -> Iterator[Measurement]:
    page.get_by_label(mode, exact=True).check()
    for slider_name in SLIDERS_BY_MODE[mode]:
        wait_until_idle(page)
        slider = page.get_by_role("slider", name=slider_name, exact=True)
        preview_seconds = statistics.median(slider.evaluate(DRAG_SCRIPT, SLIDER_VALUES))
        is_draft = "Rough" in page.inner_text("#summary")
        full_resolution_seconds = time_call(lambda: page.wait_for_selector("#stage[aria-busy=false]"))
        wait_until_idle(page)
        command_seconds = time_call(
            make_command_runner(directory, EDGEHUB_EXECUTABLE, *shlex.split(page.inner_text("#command"))[1:])
        )
        yield Measurement(
            f"{mode}, {slider_name.lower()}{', rough' * is_draft}",
            SIZE,
            preview_seconds,
            "the command",
            command_seconds,
        )
        if is_draft:
            yield Measurement(
                f"{mode}, exact after that", SIZE, full_resolution_seconds, "the command", command_seconds
            )


def wait_until_idle(page: Page) -> None:
    page.wait_for_selector("#stage[aria-busy=false]")
    if page.is_visible("#rows"):
        page.wait_for_selector("#rows[aria-busy=false]")


if __name__ == "__main__":
    print(format_measurements(run_benchmarks()))
