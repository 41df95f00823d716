"""The `ink` detector, which finds stroke centrelines. See docs/ink.md."""

from typing import Literal

import numpy as np

from edgehub import Detector
from edgehub.toolkit import check_range, find_ink, log_warning

_DEFAULT_STROKE_WIDTH = 15  # pixels


class Ink(Detector):
    """`widest` is the maximum stroke width in pixels: larger areas count as paper. `contrast` is that of the
    faintest stroke, as a fraction of the paper's brightness. `widest` and `paper` are inferred for each image
    by default.
    """

    takes = "any"
    finds = "strokes"
    thin = True
    thread_safe = True
    threshold = 0.5
    option_help = {
        "widest": "The maximum stroke width in pixels; larger areas count as paper. Default: inferred.",
        "contrast": "The contrast of the faintest stroke, as a fraction of the paper's brightness.",
        "paper": "Whether the paper is light or dark. auto infers it for each image.",
    }

    def __init__(
        self,
        widest: int | None = None,
        contrast: float = 0.15,
        paper: Literal["auto", "light", "dark"] = "auto",
    ) -> None:
        if widest is not None:
            check_range("widest", widest, 1, 200)
        check_range("contrast", contrast, 0.01, 1)
        self.widest, self.contrast, self.paper = widest, contrast, paper
        self._logged_messages: set[str] = set()

    def detect(self, image: np.ndarray) -> np.ndarray:
        detection = find_ink(image, self.widest, self.contrast, self.paper)
        if detection.is_light_on_dark and self.paper == "auto":
            self._warn_once("inferred light strokes on dark paper; ink:paper=light selects dark strokes")
        if detection.has_wide_ink:
            self._warn_once(
                f"wide dark areas count as ink; ink:widest={_DEFAULT_STROKE_WIDTH} treats them as paper"
            )
        if detection.has_colour_fills:
            self._warn_once("detected colour fills; the boundaries between them are traced too")
        return detection.edges

    def _warn_once(self, message: str) -> None:
        if message not in self._logged_messages:
            self._logged_messages.add(message)
            log_warning(f"ink: {message}")
