"""Parameter search: global-best particle swarm optimisation (PSO), and exhaustive search for radius 1.

A particle's position lies in the unit hypercube. Its first two coordinates are delta / 255 and tau, and the
others encode the rule:

- "bits": one coordinate for each neighbour, so that a small move flips a single bit.
- "symmetric": one for each pair of opposite neighbours, which centres the response on a step edge.
- "paper": a single coordinate, the rule divided by the largest rule.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from edgehub import InputError
from edgehub.toolkit import check_range, override_environment
from edgehub_psoca.automaton import CELL_OFFSETS, Automaton, compute_max_rule, count_rule_bits
from edgehub_psoca.fitness import FitnessEvaluator
from edgehub_psoca.model import Model

Encoding = Literal["bits", "symmetric", "paper"]

_PSO_COEFFICIENTS = {"w": 0.8, "c1": 1.8, "c2": 1.0}  # inertia, cognitive and social
_MAX_VELOCITY = 0.5
_EMPTY_LOGGING_CONFIG = Path(__file__).parent / "data/pyswarms-logging.yaml"
_pyswarms_lock = threading.Lock()


@dataclass(frozen=True)
class SwarmOptimiser:
    radius: int
    encoding: Encoding = "bits"
    particles: int = 60
    iterations: int = 100
    seed: int = 0

    def __post_init__(self) -> None:
        check_range("radius", self.radius, 1, 2)
        check_range("particles", self.particles, 2, 10_000)
        check_range("iterations", self.iterations, 1)
        check_range("seed", self.seed, 0, 2**32 - 1)

    def optimise(self, evaluator: FitnessEvaluator, initial_model: Model | None = None) -> Model:
        """Return the model with the highest fitness. `initial_model` warm-starts the swarm."""
        initial_positions = self._create_initial_positions(initial_model)
        if self.radius == 2 and self.encoding == "bits":
            # Radius 2 includes every rule of radius 1, so this particle makes that optimum a lower bound.
            optimum = search_exhaustively(evaluator).automaton
            initial_positions[-1] = _encode_automaton(optimum, self.radius, self.encoding)

        def compute_fitness(positions: np.ndarray) -> np.ndarray:
            automata = [_decode_position(position, self.radius, self.encoding) for position in positions]
            return evaluator.compute_dsc(automata)

        best_positions = _run_pso(compute_fitness, initial_positions, self.iterations, self.seed)
        scores = compute_fitness(best_positions)
        best_positions = best_positions[np.argsort(-scores, kind="stable")]
        best = _decode_position(best_positions[0], self.radius, self.encoding)
        return Model(
            self.radius,
            best.delta,
            best.tau,
            best.rule,
            training_dsc=float(scores.max()),
            encoding=self.encoding,
            particle_positions=best_positions.tolist(),
        )

    def _create_initial_positions(self, initial_model: Model | None) -> np.ndarray:
        """Return the particles of `initial_model`, followed by random ones up to the swarm's size."""
        shape = (self.particles, _count_dimensions(self.radius, self.encoding))
        positions = np.random.RandomState([self.seed, 1]).random(shape)
        if initial_model:
            inherited = self._convert_particles(initial_model)[: self.particles]
            positions[: len(inherited)] = inherited
        return positions

    def _convert_particles(self, model: Model) -> list[np.ndarray]:
        """Return the model's particles, or else its automaton, in this swarm's radius and encoding."""
        shape = (len(model.particle_positions), _count_dimensions(model.radius, model.encoding))
        try:
            positions = np.array(model.particle_positions, float).reshape(shape).clip(0, 1)
        except (ValueError, TypeError) as error:
            raise InputError(
                f"the model's swarm is invalid: expected positions of {shape[1]} numbers"
            ) from error
        if len(positions) and (model.radius, model.encoding) == (self.radius, self.encoding):
            return list(positions)
        automata = [_decode_position(position, model.radius, model.encoding) for position in positions]
        return [
            _encode_automaton(automaton, self.radius, self.encoding)
            for automaton in automata or [model.automaton]
        ]


def search_exhaustively(evaluator: FitnessEvaluator) -> Model:
    """Return the global optimum for radius 1."""
    scores = evaluator.compute_radius_1_dsc_table()
    half_rule, phi_threshold = map(int, np.unravel_index(scores.argmax(), scores.shape))
    # Any delta can express the threshold. This one puts it near mu = 0.5, where mu has the most contrast.
    delta = min(255, max(1, phi_threshold))
    tau = round((phi_threshold + 0.5) / (delta + phi_threshold + 0.5), 6)
    return Model(1, delta, tau, 2 * half_rule, training_dsc=float(scores.max()))


def _get_bit_masks(radius: int, encoding: str) -> list[int]:
    """Return the bits of the rule that each coordinate sets."""
    bits = range(1, count_rule_bits(radius))
    if encoding == "bits":
        return [1 << bit for bit in bits]
    opposite_bits = [CELL_OFFSETS.index((-row, -column)) for row, column in CELL_OFFSETS]
    return sorted({1 << bit | 1 << opposite_bits[bit] for bit in bits})


def _count_dimensions(radius: int, encoding: str) -> int:
    return 3 if encoding == "paper" else 2 + len(_get_bit_masks(radius, encoding))


def _decode_position(position: np.ndarray, radius: int, encoding: str) -> Automaton:
    scaled_delta, tau, *rule_coordinates = position.tolist()
    if encoding == "paper":
        rule = round(rule_coordinates[0] * compute_max_rule(radius))
    else:
        masks = _get_bit_masks(radius, encoding)
        rule = sum(mask for mask, value in zip(masks, rule_coordinates, strict=True) if value > 0.5)
    return Automaton(radius, round(255 * scaled_delta), round(tau, 6), rule)


def _encode_automaton(automaton: Automaton, radius: int, encoding: str) -> np.ndarray:
    """Return the position of an automaton of any radius. Neighbours beyond `radius` are dropped."""
    max_rule = compute_max_rule(radius)
    if encoding == "paper":
        rule_coordinates = [(automaton.rule & max_rule) / max_rule]
    else:
        masks = _get_bit_masks(radius, encoding)
        rule_coordinates = [0.75 if automaton.rule & mask else 0.25 for mask in masks]
    return np.array([automaton.delta / 255, automaton.tau, *rule_coordinates])


def _run_pso(
    compute_fitness: Callable[[np.ndarray], np.ndarray],
    initial_positions: np.ndarray,
    iterations: int,
    seed: int,
) -> np.ndarray:
    """Maximise the fitness over the unit hypercube, and return each particle's personal best position."""
    particle_count, dimension_count = initial_positions.shape
    with _isolate_pyswarms(seed):
        from pyswarms.single import GlobalBestPSO

        optimiser = GlobalBestPSO(
            particle_count,
            dimension_count,
            dict(_PSO_COEFFICIENTS),
            bounds=(np.zeros(dimension_count), np.ones(dimension_count)),
            bh_strategy="nearest",
            velocity_clamp=(-_MAX_VELOCITY, _MAX_VELOCITY),
            init_pos=initial_positions,
        )
        optimiser.optimize(lambda positions: -compute_fitness(positions), iterations, verbose=False)
    return optimiser.swarm.pbest_pos


@contextmanager
def _isolate_pyswarms(seed: int) -> Iterator[None]:
    """Seed pyswarms, and protect the caller's logging, working directory and random state from it."""
    # On import and in every constructor, pyswarms replaces the log handlers and opens report.log, unless
    # LOG_CFG names another configuration. An empty incremental one changes nothing.
    with _pyswarms_lock, override_environment(LOG_CFG=str(_EMPTY_LOGGING_CONFIG)):
        random_state = np.random.get_state()
        np.random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(random_state)
