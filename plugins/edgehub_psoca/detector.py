"""The PSO-CA detector, for radius 1 or 2."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from edgehub import Detector, UsageError
from edgehub_psoca.model import Model

DATA_DIRECTORY = Path(__file__).parent / "data"


class PSOCA(Detector):
    """`model` is a file from `edgehub pso-ca tune`. `delta`, `tau` and `rule` override its values.

    phi is the sum of a pixel's absolute differences from the neighbours whose bits are set in `rule`. The
    pixel is an edge if phi / (delta + phi) > tau.
    """

    takes = "grey8"
    gives = "uint8"
    thread_safe = True
    has_strength = True
    option_help = {
        "delta": "The damping of the membership phi / (delta + phi). Default: the model's.",
        "tau": "The membership above which a pixel is an edge. Default: the model's.",
        "rule": "A bit mask of the neighbours whose absolute differences are summed. Default: the model's.",
        "radius": "The radius of the neighbourhood in pixels.",
    }

    def __init__(
        self,
        model: Path | None = None,
        delta: float | None = None,
        tau: float | None = None,
        rule: int | None = None,
        radius: Literal[1, 2] = 1,
    ) -> None:
        tuned_model = Model.load(model or DATA_DIRECTORY / f"r{radius}.json")
        if tuned_model.radius != radius:
            raise UsageError(
                f"{model} has radius {tuned_model.radius}: use it with pso-ca-r{tuned_model.radius}"
            )
        parameters: dict[str, Any] = {"delta": delta, "tau": tau, "rule": rule}
        overrides = {name: value for name, value in parameters.items() if value is not None}
        self.automaton = replace(tuned_model.automaton, **overrides)
        self.trained_on = () if len(overrides) == len(parameters) else tuple(tuned_model.trained_on)
        self.radius = self.reach = radius
        # Thresholds are inclusive, so use the lowest membership of an edge pixel.
        memberships = np.append(self.automaton.membership_table, 1)
        self.threshold = float(memberships[self.automaton.phi_threshold + 1])

    def detect(self, image: np.ndarray) -> np.ndarray:
        return self.automaton.detect_edges(image)

    def strength(self, image: np.ndarray) -> np.ndarray:
        return self.automaton.compute_membership(image)
