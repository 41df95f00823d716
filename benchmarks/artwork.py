"""Compare the vectorisation of flat artwork with potrace, vtracer and scikit-image's `find_contours`.

python benchmarks/artwork.py [drawing] [codes] [sizes] [time]

The ground truth is rendered at 8 times the resolution and downscaled. The script needs potrace, vtracer, and
Debian's fonts-dejavu, fonts-liberation, fonts-dancingscript and fonts-font-awesome. Its text fonts and seeds
were not used for tuning.
"""

import io
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import svgelements
import vtracer
from PIL import Image, ImageDraw, ImageFont
from skimage.measure import find_contours

from edgehub.geometry.contours import rasterise_polygons
from edgehub.geometry.fitting.pipeline import fit_segments
from edgehub.geometry.polygons import PolygonArray
from edgehub.geometry.polylines import PolylineArray, compute_offsets
from edgehub.geometry.segments import STRAIGHT, SegmentArray, convert_arcs_to_curves
from edgehub.imaging.classification import ImageClassifier
from edgehub.io.images import load_image
from edgehub.segmentation.artwork.pipeline import segment_artwork

SUPERSAMPLING = 8
TEXT_FONTS = [
    "LiberationSerif-Regular",
    "LiberationSerif-BoldItalic",
    "LiberationSans-Regular",
    "DancingScript-Bold",
]
ICON_FONT = "fontawesome-webfont"
TEXT = "Quartz & Jumpy Fox 2048"
SEED = 1000
QR_MODULE_COUNT = 25  # along each side
# The blur's sigma, the noise's standard deviation, and the JPEG quality or 0.
PLATE_DEGRADATIONS = [
    *((blur_sigma, 2 if blur_sigma else 0, 0) for blur_sigma in (0, 1, 2, 4, 8)),
    (0, 15, 0),
    (2, 15, 0),
    (0, 0, 75),
    (0, 0, 40),
]


class Tracing(NamedTuple):
    rings: list[np.ndarray]
    """Each is complex (N, 4): the control points of cubic Béziers, with the image's corner as the origin."""
    segment_count: int


def render_text(text: str, font_name: str, size: int) -> np.ndarray:
    """Return a supersampled boolean mask of the text."""
    font = ImageFont.truetype(next(Path("/usr/share/fonts").rglob(f"{font_name}.?tf")), size * SUPERSAMPLING)
    width, height = int(font.getlength(text)) // SUPERSAMPLING + 12, size * 3 // 2
    canvas = Image.new("L", (width * SUPERSAMPLING, height * SUPERSAMPLING))
    ImageDraw.Draw(canvas).text((43, 29), text, 255, font)
    return np.asarray(canvas) > 127


def render_icons(seed: int, size: int) -> np.ndarray:
    code_points = 0xF020 + 16 * np.random.default_rng(seed).integers(0, 12, 8) + np.arange(1, 9)
    return render_text(" ".join(map(chr, code_points)), ICON_FONT, size)


def downscale_mask(mask: np.ndarray) -> np.ndarray:
    """Return a supersampled mask as an anti-aliased image, black on white."""
    scale = 1 / SUPERSAMPLING
    return cv2.resize(np.uint8(255) * ~mask, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def encode_image(image: np.ndarray, image_format: str, **options: int) -> bytes:
    Image.fromarray(image).save(stream := io.BytesIO(), image_format, **options)
    return stream.getvalue()


def run_edgehub(image: np.ndarray | bytes) -> SegmentArray:
    polygons, _ = segment_artwork(load_image(image))
    return fit_segments(polygons.rings)


def run_potrace(pgm: bytes) -> str:
    process = subprocess.run(["potrace", "-s", "-r", "72"], input=pgm, capture_output=True, check=True)
    return process.stdout.decode()


def run_vtracer(png: bytes, **options: str) -> str:
    return vtracer.convert_raw_image_to_svg(png, "png", **options)


def convert_segments(segments: SegmentArray) -> Tracing:
    curves = convert_arcs_to_curves(segments)
    points = np.where((curves.kinds == STRAIGHT)[:, None], curves.points[:, [0, 0, 3, 3]], curves.points)
    return Tracing(np.split(points + 0.5 + 0.5j, curves.offsets[1:-1]), len(segments.kinds))


def parse_svg(svg: str) -> Tracing:
    rings: list[list] = []
    for element in svgelements.SVG.parse(io.StringIO(svg.replace('pt"', '"'))).elements():
        for segment in element.segments() if isinstance(element, svgelements.Path) else ():
            if isinstance(segment, svgelements.Move):
                rings.append([])
            elif isinstance(segment, svgelements.CubicBezier) or segment.start != segment.end:
                controls = (
                    getattr(segment, "control1", segment.start),
                    getattr(segment, "control2", segment.end),
                )
                rings[-1].append(
                    [complex(point.x, point.y) for point in (segment.start, *controls, segment.end)]
                )
    return Tracing([np.array(ring) for ring in rings if ring], sum(map(len, rings)))


TRACERS: dict[str, Callable[[np.ndarray], Tracing]] = {
    "edgehub": lambda image: convert_segments(run_edgehub(image)),
    "potrace": lambda image: parse_svg(run_potrace(encode_image(image, "PPM"))),
    "vtracer": lambda image: parse_svg(run_vtracer(encode_image(image, "PNG"), colormode="binary")),
}


def evaluate_beziers(control_points: np.ndarray, t: np.ndarray) -> np.ndarray:
    return control_points @ np.stack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3])


def rasterise_rings(rings: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Return a supersampled boolean mask of the filled rings."""
    t = np.arange(24) / 24
    points = evaluate_beziers(np.concatenate(rings), t).reshape(-1, 1).view(float) * SUPERSAMPLING - 0.5
    offsets = len(t) * compute_offsets(np.array([len(ring) for ring in rings]))
    paths = PolylineArray(points, offsets, np.ones(len(rings), bool))
    return rasterise_polygons(PolygonArray(paths, np.array([0, len(rings)]), np.zeros((1, 4))), shape) > 0


def benchmark_text_and_icons() -> Iterator[list]:
    yield ["relative area error (segments)", *TRACERS, "ratio to the better peer"]
    test_sets = {
        f"text, {size} px": [render_text(TEXT, font_name, size) for font_name in TEXT_FONTS]
        for size in (24, 40, 90)
    }
    for size in (32, 160):
        test_sets[f"icons, {size} px"] = [render_icons(SEED + index, size) for index in range(2)]
    for name, masks in test_sets.items():
        errors, segment_counts = np.zeros(len(TRACERS)), np.zeros(len(TRACERS), int)
        for mask in masks:
            for index, trace in enumerate(TRACERS.values()):
                rings, segment_count = trace(downscale_mask(mask))
                errors[index] += (rasterise_rings(rings, mask.shape) != mask).sum() / mask.sum() / len(masks)
                segment_counts[index] += segment_count
        cells = (f"{error:.4f} ({count})" for error, count in zip(errors, segment_counts, strict=True))
        yield [name, *cells, f"{errors[0] / errors[1:].min():.2f}"]


def render_qr_code(index: int, module_size: int) -> tuple[np.ndarray, tuple[slice, slice]]:
    """Return a supersampled mask, with a subpixel shift that depends on `index`, and the code's slices."""
    modules = cv2.QRCodeEncoder.create().encode(f"https://example.org/{SEED + index}")[2:-2, 2:-2] == 0
    size, top, left = QR_MODULE_COUNT * module_size, 32 + index, 32 + 2 * index
    mask = np.zeros((SUPERSAMPLING * (size // SUPERSAMPLING + 10),) * 2, bool)
    window = np.s_[top : top + size, left : left + size]
    mask[window] = np.kron(modules, np.ones((module_size, module_size), bool))
    return mask, window


def benchmark_qr_codes() -> Iterator[list]:
    yield ["QR codes: wrong modules of 2,500 (relative area error)", *TRACERS]
    for module_size in (24, 27, 32):
        codes = [render_qr_code(index, module_size) for index in range(4)]
        cells = []
        for trace in TRACERS.values():
            wrong_module_count, area_error = 0, 0.0
            for mask, window in codes:
                is_wrong = rasterise_rings(trace(downscale_mask(mask)).rings, mask.shape) != mask
                modules = is_wrong[window].reshape(QR_MODULE_COUNT, module_size, QR_MODULE_COUNT, module_size)
                wrong_module_count += (modules.mean((1, 3)) > 0.5).sum()
                area_error += is_wrong.sum() / mask.sum() / len(codes)
            cells.append(f"{wrong_module_count} ({area_error:.3f})")
        yield [f"{module_size / SUPERSAMPLING:g} px a module", *cells]


def render_plate(
    seed: int, blur_sigma: float, noise_std: float, jpeg_quality: int
) -> tuple[np.ndarray, complex, complex]:
    """Return an image of a 260 x 160 plate with holes of diameter 80 and 40, its centre and its direction."""
    rng = np.random.default_rng(seed)
    centre, direction = 190 + 140j + complex(*rng.random(2)), np.exp(1j * rng.uniform(-0.2, 0.2))
    local = (np.add.outer(1j * np.arange(280), np.arange(380)) - centre) / direction
    distances = 130 - abs(local.real), 80 - abs(local.imag), abs(local + 50) - 40, abs(local - 60) - 20
    image = 220 - 190 * np.prod([(distance + 0.5).clip(0, 1) for distance in distances], 0)
    if blur_sigma:
        image = cv2.GaussianBlur(image, (0, 0), blur_sigma)
    image = (image + rng.normal(0, noise_std, image.shape)).round().clip(0, 255).astype(np.uint8)
    if jpeg_quality:
        image = load_image(encode_image(image, "JPEG", quality=jpeg_quality)).image
    return image, centre, direction


def measure_size_errors(points: np.ndarray, centre: complex, direction: complex) -> np.ndarray:
    """Return the absolute errors, in pixels, of the plate's two sides and its holes' diameters."""
    local = (points - centre) / direction
    errors = []
    for along, across, half_size in ((local.real, local.imag, 130), (local.imag, local.real, 80)):
        sides = ((abs(sign * along - half_size) < 4) & (abs(across) < 50) for sign in (1, -1))
        errors.append(sum(abs(along[is_on_side]).mean() for is_on_side in sides) - 2 * half_size)
    for radial_errors in (abs(local + 50) - 40, abs(local - 60) - 20):
        errors.append(2 * radial_errors[abs(radial_errors) < 4].mean())
    return np.abs(errors)


def benchmark_dimensions() -> Iterator[list]:
    yield [
        "max error of 16 sizes, in pixels",
        "edgehub",
        "find_contours",
        "holes as circles",
        "read as artwork",
    ]
    for blur_sigma, noise_std, jpeg_quality in PLATE_DEGRADATIONS:
        max_errors, circle_count, artwork_count = np.zeros(2), 0, 0
        for seed in range(SEED, SEED + 4):
            image, centre, direction = render_plate(seed, blur_sigma, noise_std, jpeg_quality)
            segments = run_edgehub(image)
            control_points = np.concatenate(convert_segments(segments).rings) - 0.5 - 0.5j
            curve_points = evaluate_beziers(control_points, np.linspace(0, 1, 40)).ravel()
            contour_points = np.concatenate(find_contours(image, 125)) @ (1j, 1)
            errors = [
                measure_size_errors(points, centre, direction) for points in (curve_points, contour_points)
            ]
            max_errors = np.maximum(max_errors, np.max(errors, 1))
            circle_count += segments.is_circle.sum()
            artwork_count += ImageClassifier(load_image(image)).is_artwork
        name = f"JPEG at {jpeg_quality}" if jpeg_quality else f"blur {blur_sigma}, noise {noise_std}"
        yield [
            name,
            *(f"{error:.3f}" for error in max_errors),
            f"{circle_count} of 8",
            f"{artwork_count} of 4",
        ]


def get_cpu_time() -> float:
    """Return the CPU seconds of this process and of its finished children."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure_min_time(function: Callable[[], object]) -> float:
    durations: list[float] = []
    while len(durations) < 2 or (sum(durations) < 0.3 and len(durations) < 30):
        start_time = get_cpu_time()
        function()
        durations.append(get_cpu_time() - start_time)
    return min(durations)


def benchmark_speed() -> Iterator[list]:
    yield ["ms, from a PNG's bytes", "edgehub", "vtracer", "vtracer, binary", "potrace, from a PGM"]
    large_icons = np.uint8(255) * ~np.tile(render_icons(SEED, 60)[:, :4000], (4, 1))
    images = {
        "icon": downscale_mask(render_text("\uf013", ICON_FONT, 64)),
        "icons": downscale_mask(render_icons(SEED, 160)),
        "text": np.tile(downscale_mask(render_text(TEXT, TEXT_FONTS[0], 40)), (16, 2)),
        "large icons": cv2.blur(large_icons, (2, 2)),
    }
    for name, image in images.items():
        png = encode_image(image, "PNG")
        functions = (
            partial(run_edgehub, png),
            partial(run_vtracer, png),
            partial(run_vtracer, png, colormode="binary"),
            partial(run_potrace, encode_image(image, "PPM")),
        )
        cells = (f"{1000 * measure_min_time(function):.1f}" for function in functions)
        yield [f"{name}, {image.shape[1]} x {image.shape[0]}", *cells]


BENCHMARKS = {
    "drawing": benchmark_text_and_icons,
    "codes": benchmark_qr_codes,
    "sizes": benchmark_dimensions,
    "time": benchmark_speed,
}

if __name__ == "__main__":
    cv2.setNumThreads(1)
    for benchmark_name in sys.argv[1:] or BENCHMARKS:
        for row_index, row in enumerate(BENCHMARKS[benchmark_name]()):
            print("| " + " | ".join(row) + " |", flush=True)
            if row_index == 0:
                print("|---" * len(row) + "|")
        print()
