"""The conformance suite for detectors.

In a test: `edgehub.testing.check_detector("prewitt")`. In a shell: `python -m edgehub.testing prewitt`.
"""

import math
import sys
from collections.abc import Callable
from itertools import product

import numpy as np

from edgehub.detection.detector import Detector, compute_edge_map
from edgehub.detection.loading import load
from edgehub.errors import EdgehubError, format_error
from edgehub.imaging.conversion import convert_image, to_float

_IMAGE_SHAPES = ((1, 1), (1, 7), (7, 1), (2, 2), (3, 5), (16, 16), (17, 33), (101, 64))
_UNIFORM_COLOURS = (
    (0, 0, 0),
    (255, 255, 255),
    (128, 128, 128),
    (255, 0, 0),
    (0, 255, 0),
    (0, 0, 255),
    (240, 220, 40),
)
_MIN_EDGE_STRENGTH = 0.1
_POLARITIES = ((40, 210), (210, 40))  # (background, foreground) intensities
# (top, left) in pixels. Networks have strides of up to 16, so the offsets differ modulo 16.
_RECTANGLE_OFFSETS = ((80, 120), (80, 120), (33, 71), (66, 28), (100, 165), (55, 202), (88, 96), (127, 49))


def check_detector(detector: str | Detector | type[Detector]) -> None:
    """Run all conformance checks on a detector.

    Args:
        detector: A detector's name, an instance or a class.

    Raises:
        AssertionError: At least one check failed. The message lists each failure.
    """
    instance = detector() if isinstance(detector, type) else load(detector)
    failures = []
    for check in CHECKS:
        try:
            check(instance)
        except Exception as error:
            reason = error if isinstance(error, AssertionError) else format_error(error)
            failures.append(f"{check.__name__}: {reason}")
    summary = f"{instance.label} fails {len(failures)} of {len(CHECKS)} checks"
    _assert_true(not failures, "\n  ".join([summary, *failures]))


def check_output_shape(detector: Detector) -> None:
    """Check that the edge map has the image's shape, for small and odd sizes."""
    for shape in _IMAGE_SHAPES:
        _compute_maps(detector, _make_noise_image(shape))  # inference validates shape, dtype and range


def check_localisation(detector: Detector) -> None:
    """Check that a step edge, or the centreline of a stroke, is detected at its true position."""
    if detector.finds == "strokes":
        _check_stroke_localisation(detector)
    else:
        _check_step_localisation(detector)


def _check_step_localisation(detector: Detector) -> None:
    for (quarter_turns, orientation), position in product(enumerate(("vertical", "horizontal")), (40, 45)):
        image = np.full((80, 96, 3), 40, np.uint8)
        image[:, position:] = 215
        for profile in _compute_mean_profiles(detector, image, quarter_turns):
            peak = profile.max()
            _assert_true(
                peak >= _MIN_EDGE_STRENGTH, f"a {orientation} step has a strength of only {peak:.3f}"
            )
            centre = np.average(np.arange(96) + 0.5, weights=profile * (profile >= peak / 2))
            offset = abs(centre - position)
            _assert_true(offset <= 1, f"a {orientation} step is displaced by {offset:.1f} pixels")


def _check_stroke_localisation(detector: Detector) -> None:
    for width, quarter_turns, (background, foreground) in product((1, 4, 9), (0, 1), _POLARITIES):
        image = np.full((80, 96, 3), background, np.uint8)
        image[:, 41 : 41 + width] = foreground
        for profile in _compute_mean_profiles(detector, image, quarter_turns):
            peak, stroke = profile.max(), f"a stroke of width {width}"
            _assert_true(peak >= _MIN_EDGE_STRENGTH, f"{stroke} has a strength of only {peak:.3f}")
            offset = np.abs(np.flatnonzero(profile >= peak / 2) + 0.5 - (41 + width / 2)).max()
            _assert_true(offset <= 1.5, f"{stroke} is detected {offset:.1f} pixels from its centreline")


def check_outline_continuity(detector: Detector) -> None:
    """Check that an axis-aligned rectangle has no gaps, at several offsets and in both polarities."""
    for index, (top, left) in enumerate(_RECTANGLE_OFFSETS):
        background, foreground = _POLARITIES[index % 2]
        image = np.full((321, 481, 3), background, np.uint8)
        image[top : top + 160, left : left + 240] = foreground
        if detector.finds == "strokes":
            image[top + 3 : top + 157, left + 3 : left + 237] = background
        edges = compute_edge_map(detector, image, None)
        columns, rows = slice(left + 4, left + 236), slice(top + 4, top + 156)
        sides = [edges[row - 3 : row + 3, columns].max(0) for row in (top, top + 160)]
        sides += [edges[rows, column - 3 : column + 3].max(1) for column in (left, left + 240)]
        strengths = np.concatenate(sides)
        _assert_true(
            strengths.min() >= min(detector.threshold, 0.7 * strengths.max()),
            f"a side of the rectangle at row {top}, column {left} has strength {strengths.min():.2f}, "
            f"where others have {strengths.max():.2f}",
        )


def check_uniform_response(detector: Detector) -> None:
    """Check that a uniform image has no edges, including at the image border."""
    for colour, shape in product(_UNIFORM_COLOURS, ((1, 1), (45, 64))):
        peak = max(edges.max() for edges in _compute_maps(detector, np.full((*shape, 3), colour, np.uint8)))
        _assert_true(
            peak < _MIN_EDGE_STRENGTH,
            f"the uniform colour {colour} has strength {peak:.3f}; is the border padded with 0?",
        )


def check_input_unmodified(detector: Detector) -> None:
    """Check that `detect` and `strength` do not modify their argument."""
    image = convert_image(_make_noise_image((48, 40)), detector.takes)
    original = image.copy()
    for method in (detector.detect, detector.strength):
        method(image)
        _assert_true(np.array_equal(image, original), f"{method.__name__} modified its input")


def check_determinism(detector: Detector) -> None:
    """Check that two runs on one image agree, with a run on another size between them."""
    image = _make_noise_image((48, 40))
    expected = _compute_maps(detector, image)
    _compute_maps(detector, _make_noise_image((24, 56)))
    _assert_true(np.array_equal(expected, _compute_maps(detector, image)), "two runs on one image differ")


def check_receptive_field(detector: Detector) -> None:
    """Check that cropping the image changes the edge map only within `reach` pixels of the crop."""
    if detector.reach is None:
        return
    reach = detector.reach
    crop_start = 2 * detector.alignment * math.ceil(16 / detector.alignment)
    image = convert_image(_make_noise_image((32, crop_start + reach + 48)), detector.takes)
    full_edges = to_float(detector.detect(image)).astype(float)
    cropped_edges = to_float(detector.detect(image[:, crop_start:].copy())).astype(float)
    error = np.abs(full_edges[:, crop_start + reach :] - cropped_edges[:, reach:]).max()
    is_half_precision = detector.execution is not None and detector.execution.precision.endswith("16")
    _assert_true(
        error <= (8 if is_half_precision else 1) / 255,
        f"tiles would have seams of {error:.3f}: reach={reach} or alignment={detector.alignment} is too low",
    )


CHECKS: tuple[Callable[[Detector], None], ...] = (
    check_output_shape,
    check_localisation,
    check_outline_continuity,
    check_uniform_response,
    check_input_unmodified,
    check_determinism,
    check_receptive_field,
)


def _compute_maps(detector: Detector, image: np.ndarray) -> list[np.ndarray]:
    """Return the output of `detect`, and that of `strength` if the detector has it."""
    return [compute_edge_map(detector, image, None, strength) for strength in {False, detector.has_strength}]


def _compute_mean_profiles(detector: Detector, image: np.ndarray, quarter_turns: int) -> list[np.ndarray]:
    """Detect edges in the rotated image, rotate each map back, and average its inner rows."""
    edge_maps = _compute_maps(detector, np.rot90(image, quarter_turns).copy())
    return [np.rot90(edges, -quarter_turns)[10:-10].mean(0) for edges in edge_maps]


def _make_noise_image(shape: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)


def _assert_true(condition: bool | np.bool_, message: str) -> None:
    """Raise AssertionError unless `condition` is true, even under `python -O`."""
    if not condition:
        raise AssertionError(message)


if __name__ == "__main__":
    try:
        for argument in sys.argv[1:] or sys.exit("usage: python -m edgehub.testing DETECTOR..."):
            check_detector(argument)
            print(f"{argument} passes all {len(CHECKS)} checks")
    except (AssertionError, EdgehubError) as failure:
        sys.exit(str(failure))
