import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import edgehub
from edgehub_psoca import fitness
from edgehub_psoca.automaton import Automaton
from edgehub_psoca.categories import read_categories
from edgehub_psoca.detector import DATA_DIRECTORY
from edgehub_psoca.fitness import Example, FitnessEvaluator, prepare_example
from edgehub_psoca.model import Model
from edgehub_psoca.search import SwarmOptimiser, search_exhaustively
from tests.conftest import REPOSITORY_ROOT

BIT_LAYOUT = [
    [20, 21, 22, 23, 24],
    [19, 6, 7, 8, 9],
    [18, 5, 0, 1, 10],
    [17, 4, 3, 2, 11],
    [16, 15, 14, 13, 12],
]
PAD_MODES = {cv2.BORDER_REPLICATE: "edge", cv2.BORDER_CONSTANT: "constant"}


@st.composite
def generate_automaton(draw):
    radius = draw(st.integers(1, 2))
    rule = draw(st.integers(0, 2 ** (2 * radius + 1) ** 2 - 1))
    return Automaton(radius, draw(st.integers(0, 255)), draw(st.floats(0, 1)), rule)


def generate_examples(seed):
    rng = np.random.default_rng(seed)
    examples = []
    for index, (shape, border_type) in enumerate(
        zip(rng.integers(1, 45, (4, 2)), [*PAD_MODES] * 2, strict=True)
    ):
        grey = rng.integers(0, rng.integers(1, 257), shape, np.uint8)
        examples.append(Example(grey, rng.random(shape) < 0.1 * index, border_type))
    return examples


def detect_reference_edges(automaton, grey, border_type):
    """Evaluate the paper's equations directly."""
    padded = np.pad(grey.astype(float), 2, PAD_MODES[border_type])
    phi = np.zeros(grey.shape)
    for (y, x), bit in np.ndenumerate(BIT_LAYOUT):
        if automaton.rule >> bit & 1:
            phi += abs(padded[y : y + grey.shape[0], x : x + grey.shape[1]] - grey)
    with np.errstate(invalid="ignore"):
        return phi / (automaton.delta + phi) > automaton.tau


def compute_reference_dsc(automaton, examples):
    scores = []
    for grey, ground_truth, border_type in examples:
        edges = detect_reference_edges(automaton, grey, border_type)
        total_count = edges.sum() + ground_truth.sum()
        scores.append(2 * (edges & ground_truth).sum() / total_count if total_count else 1)
    return np.mean(scores)


@pytest.fixture
def run_tune(run_cli, custom_dataset):
    return lambda arguments, iterations=15: run_cli(
        "pso-ca", "tune", "--dataset", custom_dataset, "--iterations", iterations, *arguments.split()
    )


@given(generate_automaton(), st.integers(0, 999))
def test_detect_edges_matches_reference(automaton, seed):
    for grey, _, border_type in generate_examples(seed):
        expected = detect_reference_edges(automaton, grey, border_type)
        assert np.array_equal(automaton.detect_edges(grey, border_type) > 0, expected)


def test_detector_matches_reference_across_strips_and_at_its_threshold():
    grey = np.random.default_rng(0).integers(0, 40, (700, 500), np.uint8)
    detector = edgehub.load("pso-ca-r2:delta=146,tau=0.490741,rule=61307")
    edges = detector(grey)
    assert 0 < edges.mean() < 1
    assert np.array_equal(edges, detect_reference_edges(detector.automaton, grey, cv2.BORDER_REPLICATE))
    assert np.array_equal(edgehub.detect(grey, detector, threshold=detector.threshold), edges)


@given(st.lists(generate_automaton(), min_size=1, max_size=4), st.integers(0, 999))
def test_compute_dsc_matches_reference(automata, seed):
    examples = generate_examples(seed)
    expected = [compute_reference_dsc(automaton, examples) for automaton in automata]
    assert FitnessEvaluator(examples).compute_dsc(automata) == pytest.approx(expected)


def test_spilling_to_disk_does_not_change_the_optimum(monkeypatch):
    examples = generate_examples(1)
    expected = search_exhaustively(FitnessEvaluator(examples))
    assert expected.training_dsc == pytest.approx(compute_reference_dsc(expected.automaton, examples))
    monkeypatch.setattr(fitness, "_MEMORY_BUDGET_BYTES", 3000)
    monkeypatch.setattr(fitness, "_CHUNK_PIXELS", 1)
    evaluator = FitnessEvaluator(examples)
    assert evaluator._spilled_spans
    assert search_exhaustively(evaluator).training_dsc == pytest.approx(expected.training_dsc)


def test_tune_is_deterministic_for_each_seed(run_tune):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        assert run_tune(f"--seed {seed} -o {name}.json").exit_code == 0
    assert Path("a.json").read_bytes() == Path("b.json").read_bytes()
    assert Path("a.json").read_bytes() != Path("c.json").read_bytes()


def test_tune_overwrites_only_a_model_of_the_same_radius(run_tune):
    assert run_tune("--seed 1 -o a.json").exit_code == 0
    assert run_tune("-o a.json").exit_code == 0
    assert run_tune("--radius 2 -o a.json").exit_code == 2


def test_tuned_model_loads_as_a_detector_of_its_radius(run_tune, run_cli, custom_dataset):
    assert run_tune("-o a.json").exit_code == 0
    (result,) = edgehub.bench("pso-ca-r1:model=a.json", custom_dataset)
    assert result.metrics["dsc"] == pytest.approx(Model.load(Path("a.json")).training_dsc)
    assert "trained on this split" in result.marks
    mismatch = run_cli("info", "pso-ca-r2:model=a.json")
    assert mismatch.exit_code == 2
    assert "use it with pso-ca-r1" in mismatch.stderr


def test_radius_2_and_warm_start_never_lower_the_dsc(run_tune):
    scores = []
    for index, (arguments, iterations) in enumerate(
        [("--search exact", 15), ("--radius 2", 15), ("--radius 2 --encoding paper --from 1.json", 1)]
    ):
        assert run_tune(f"{arguments} -o {index}.json", iterations).exit_code == 0
        scores.append(Model.load(Path(f"{index}.json")).training_dsc)
    radius_1_dsc, radius_2_dsc, warm_start_dsc = scores
    assert radius_2_dsc >= radius_1_dsc - 1e-12
    assert warm_start_dsc >= radius_2_dsc - 1e-12


@pytest.mark.parametrize("argument", ["--radius 2", "--from start.json"])
def test_exact_search_rejects_swarm_arguments(run_tune, argument):
    result = run_tune(f"--search exact {argument} -o a.json")
    assert result.exit_code == 2
    assert argument in result.stderr


@pytest.mark.slow
def test_tune_model_preserves_logging_random_state_and_working_directory(run_python, custom_dataset):
    program = f"""
import logging, numpy as np, edgehub
from edgehub_psoca.search import SwarmOptimiser
from edgehub_psoca.tuning import tune_model
logging.basicConfig(level="ERROR")
np.random.seed(5)
handlers = list(logging.root.handlers)
tune_model(edgehub.load_dataset({custom_dataset!r}), SwarmOptimiser(1, iterations=3))
assert logging.root.handlers == handlers
assert logging.root.level == logging.ERROR
assert np.random.random() == np.random.RandomState(5).random()
"""
    run_python("-c", program)
    assert [path.name for path in Path().iterdir()] == [custom_dataset]


def test_model_writes_the_documented_keys():
    model = Model(2, 3, 0.25, 6, 0.5, "paper", ["a:train"], "edgehub", "symmetric", [[0.125]])
    assert list(json.loads(model.to_json()).items()) == [
        ("version", 1),
        ("radius", 2),
        ("delta", 3),
        ("tau", 0.25),
        ("rule", 6),
        ("dsc", 0.5),
        ("protocol", "paper"),
        ("trained_on", ["a:train"]),
        ("command", "edgehub"),
        ("encoding", "symmetric"),
        ("swarm", [[0.125]]),
    ]


def test_version_1_model_round_trips():
    path = REPOSITORY_ROOT / "tests/files/pso-ca-1.json"
    assert json.loads(Model.load(path).to_json()) == json.loads(path.read_text())


@pytest.mark.parametrize(
    "text", ["", "[]", '{"version": 1}', '{"version": 1, "radius": 1, "delta": 1, "tau": 7, "rule": 2}']
)
def test_invalid_model_error_names_the_file(text):
    Path("m.json").write_text(text)
    with pytest.raises(edgehub.InputError, match=r"m\.json is not"):
        edgehub.load("pso-ca-r1:model=m.json")


@pytest.mark.parametrize("radius", [1, 2])
def test_bundled_model_was_not_tuned_on_the_test_split(radius):
    command = Model.load(DATA_DIRECTORY / f"r{radius}.json").command
    assert "--dataset bsds500 --split train+val --protocol native" in command


def test_read_categories_accepts_spreadsheet_exports():
    Path("c.csv").write_bytes('\ufeffMy list\r\nCategory;ID\r\n"a; b" ;1.jpg\r\n\r\nC;e\u0301\r\n'.encode())
    assert read_categories(Path("c.csv"), ["é", "1"]) == ["c", "a; b"]
    with pytest.raises(edgehub.InputError, match="no category for 3"):
        read_categories(Path("c.csv"), ["3"])


def test_study_writes_six_tables_and_three_plots(run_cli, custom_dataset):
    Path("c.csv").write_text("id,category\n0,=odd$_$\n1,b\n2,b\n3,=odd$_$\n")
    command = f"pso-ca study --dataset {custom_dataset} --categories c.csv --folds 2 --iterations 3 -o s"
    result = run_cli(*command.split())
    assert result.exit_code == 0
    assert result.stdout.count("Canny") == 2
    tables = [list(csv.reader(Path(f"s/table{n}.csv").read_text().splitlines()))[1:] for n in range(1, 7)]
    assert list(map(len, tables)) == [4, 4, 10, 4, 20, 10]
    assert tables[3][0][1] == "'=odd$_$"  # escaped, so that a spreadsheet does not evaluate it
    assert len(list(Path("s").glob("*.png"))) == 3


@pytest.mark.slow
def test_swarm_reaches_the_bsds500_optimum_under_the_paper_protocol(external_directory):
    samples = edgehub.load_dataset("bsds500", external_directory / "data").select("all")
    evaluator = FitnessEvaluator(prepare_example(sample, "paper") for sample in samples)
    optimum = search_exhaustively(evaluator)
    assert optimum.rule == 446
    assert optimum.automaton.phi_threshold == 62
    assert optimum.training_dsc == pytest.approx(0.5172, abs=0.0002)
    scores = [SwarmOptimiser(1, seed=seed).optimise(evaluator).training_dsc for seed in range(20)]
    assert sum(score > optimum.training_dsc - 0.001 for score in scores) >= 19
