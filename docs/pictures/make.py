"""Generates the manual's figures from the coffee photo and from synthetic images.

Usage: python docs/pictures/make.py
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image
from skimage.color import label2rgb

import edgehub
from edgehub.benchmark.reports.contact_sheet import render_contact_sheet
from edgehub.toolkit import convert_image, resize

OUTPUT_DIRECTORY = Path(__file__).parent
sys.path.append(str(OUTPUT_DIRECTORY.parents[1]))
from tests.support import drawings  # noqa: E402

SYNTHETIC_SHAPE = (400, 600)
SKETCH_SIZE = 780
UNLABELLED_ROW_HEIGHT = 520  # enough to resolve hatching


def save_figure(name: str, image: np.ndarray, quality: int = 80) -> None:
    Image.fromarray(image).save(OUTPUT_DIRECTORY / f"{name}.jpg", quality=quality)


def save_labelled_row(name: str, images_by_label: dict[str, np.ndarray]) -> None:
    save_figure(name, render_contact_sheet(list(images_by_label.items()), len(images_by_label)), quality=85)


def save_unlabelled_row(name: str, images: list[np.ndarray]) -> None:
    resized_images = []
    for image in images:
        width = round(UNLABELLED_ROW_HEIGHT * image.shape[1] / image.shape[0])
        resized_images.append(resize(convert_image(image, "rgb8"), (UNLABELLED_ROW_HEIGHT, width)))
    save_figure(name, np.hstack(resized_images))


def generate_handwriting() -> np.ndarray:
    """Return strokes of several widths on paper with an illumination gradient."""
    height, width = SYNTHETIC_SHAPE
    page = np.full((4 * height, 4 * width), 255, np.uint8)
    angles = np.linspace(0, 7 * np.pi, 900)
    loops = np.c_[150 + 95 * angles + 170 * np.sin(angles), 480 + 260 * np.cos(angles)]
    star = drawings.make_star_vertices((500, 1200), 300, 5, 0.45, 0.95)
    cv2.polylines(page, [np.int32(loops)], False, 40, 44)
    cv2.polylines(page, [np.int32(star)], True, 70, 10)
    cv2.putText(page, "ink", (1150, 1400), cv2.FONT_HERSHEY_SIMPLEX, 14, 50, 1)
    image = cv2.resize(page, (width, height), interpolation=cv2.INTER_AREA) * np.linspace(0.45, 0.95, width)
    return np.uint8((image + np.random.default_rng(0).normal(0, 3, image.shape)).clip(0, 255))


def generate_logo() -> np.ndarray:
    centre = (300, 210)
    star = drawings.rasterise_polygon(drawings.make_star_vertices(centre, 185, 5, 0.5, 0.95), SYNTHETIC_SHAPE)
    disc = drawings.rasterise_disc(centre, 62, SYNTHETIC_SHAPE)
    ring = disc - drawings.rasterise_disc(centre, 30, SYNTHETIC_SHAPE)
    return np.uint8(255 - (star - disc)[..., None] * (240, 135, 130) - ring[..., None] * (15, 95, 215))


def save_detection_figures(photo: np.ndarray) -> None:
    omitted = ("ink", "canny-opencv", "pidinet", "ldc")
    names = [entry["name"] for entry in edgehub.list()["detectors"] if not entry["name"].startswith(omitted)]
    save_figure("detectors", edgehub.compare(photo, names))
    details = (0, 0.25, 0.5, 1)
    save_labelled_row(
        "detail", {f"detail={detail}": 1 - edgehub.detect(photo, detail=detail) for detail in details}
    )
    edge_maps = {
        "fdc": edgehub.detect(photo),
        "fdc-crisp": edgehub.detect(photo, "fdc-crisp"),
        "--width 2 --invert": edgehub.detect(photo, width=2, invert=True),
    }
    save_labelled_row("edges", edge_maps)

    handwriting = generate_handwriting()
    centrelines = edgehub.detect(handwriting, "ink", width=1.6, invert=True)
    save_labelled_row("ink", {"strokes on paper": handwriting, "centrelines": centrelines})

    frames = [np.ascontiguousarray(photo[30:290, left : left + 360]) for left in (0, 60, 120)]
    overlays = [edgehub.detect(frame, "fdc-tiny", overlay=True) for frame in frames]
    save_labelled_row("video", {f"frame {number}": overlay for number, overlay in enumerate(overlays, 1)})


def save_sketch_figures(photo: np.ndarray, temporary_directory: Path) -> None:
    edges = edgehub.detect(photo, size=SKETCH_SIZE)
    save_unlabelled_row("drawing", [photo, edges, edgehub.sketch(photo).draw(SKETCH_SIZE)])
    plot_path = temporary_directory / "plot.png"
    edgehub.sketch(photo, pen="0.5mm", pens=2, shade=0.3).save(plot_path, size=SKETCH_SIZE)
    shaded = edgehub.sketch(photo, shade=0.7).draw(SKETCH_SIZE)
    line_art = edgehub.sketch(photo, style="lineart", size=SKETCH_SIZE).draw()
    save_unlabelled_row("sketching", [shaded, edgehub.read_image(plot_path), line_art])


def save_outline_figures(temporary_directory: Path) -> None:
    logo = generate_logo()
    rings = [ring for shape in edgehub.outline(logo) for ring in (shape.outer, *shape.holes)]
    cut_paths = 1 - edgehub.Lines(rings, shape=SYNTHETIC_SHAPE).draw(1.6)
    save_labelled_row("cutting", {"a logo": logo, "its paths": cut_paths})

    cells = cv2.resize(drawings.make_touching_cells(7)[0], None, fx=2, fy=2)
    shapes = edgehub.outline(cells)
    overlay_path = temporary_directory / "overlay.png"
    shapes.save(overlay_path, overlay=True)
    panels = {
        "touching cells": cells,
        "--overlay": edgehub.read_image(overlay_path),
        "their labels": np.float32(label2rgb(shapes.labels())),
    }
    save_labelled_row("measuring", panels)


def save_benchmark_figure() -> None:
    report = edgehub.bench({"fdc": "fdc", "fdc-open": "fdc-open", "Sobel": "sobel"}, "shapes", limit=2)
    report.save_grid(OUTPUT_DIRECTORY / "grid.jpg", force=True)
    (OUTPUT_DIRECTORY / ".edgehub-receipts").unlink()


def main() -> None:
    photo = edgehub.read_image(OUTPUT_DIRECTORY / "coffee.jpg")
    with TemporaryDirectory() as temporary_directory:
        save_detection_figures(photo)
        save_sketch_figures(photo, Path(temporary_directory))
        save_outline_figures(Path(temporary_directory))
    save_benchmark_figure()


if __name__ == "__main__":
    main()
