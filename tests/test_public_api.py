"""Pins the public names, their signatures, and the dependencies that the common commands import."""

import inspect
import re
from functools import reduce
from importlib import metadata

import pytest

import edgehub
import edgehub.commands
import edgehub.toolkit
from tests.conftest import REPOSITORY_ROOT

PUBLIC_NAMES = {
    edgehub: """
        Arc CommandSpec Comparison Curve Dataset DatasetSpec Detector DetectorError DetectorSpec Download
        Drawing EdgeMap EdgehubError FormatSpec InputError Licence Line Lines MetricSpec Network
        NetworkDetector PLUGIN_API Preprocess Prompts Raster Report Result Sample Scorer Segmenter
        SegmenterSpec Shape Shapes Sketch Straight Transform UnavailableError UsageError __version__ bench
        compare configure detect detect_files edge_map hookimpl info list load load_dataset load_segmenter
        outline outline_files read_image score sketch sketch_files table trace train
    """,
    edgehub.toolkit: """
        LruCache Outputs add_margin check_named_output check_range check_version compute_magnitude
        convert_image convert_options encode_figure escape_figure_text escape_markdown find_ink
        format_csv_table format_error format_markdown_table format_truncated_list get_cache_directory
        get_thread_count log_info log_warning make_unknown_name_error map_in_threads override_environment
        parse_options print_table progress read_text remove_margin replace_atomically require_extra resize
        sha256 skeletonise_mask to_float to_uint8 write_file
    """,
    edgehub.commands: """
        Annotations DataDir DatasetName Device Force Minutes Range RecipeName RecipeOverrides RunDirectory
        Split Steps training_command
    """,
}
SIGNATURES = (REPOSITORY_ROOT / "tests/files/signatures.txt").read_text().splitlines()


def format_signature(function):
    """Return the parameters with their kinds and literal defaults, and without annotations."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    text = str(signature.replace(parameters=parameters, return_annotation=signature.empty))
    return re.sub(r"<function .*? at 0x\w+>|<factory>", "...", text)


@pytest.mark.parametrize("module", PUBLIC_NAMES, ids=lambda module: module.__name__)
def test_module_exports_exactly_the_pinned_names(module):
    expected = PUBLIC_NAMES[module].split()
    assert sorted(module.__all__) == sorted(expected)
    assert [name for name in expected if not hasattr(module, name)] == []


@pytest.mark.parametrize("expected", SIGNATURES, ids=lambda line: line.partition("(")[0])
def test_signature_is_unchanged(expected):
    name = expected.partition("(")[0]
    assert name + format_signature(reduce(getattr, name.split("."), edgehub)) == expected


def test_every_public_function_has_a_pinned_signature():
    functions = {name for name in edgehub.__all__ if inspect.isfunction(getattr(edgehub, name))}
    assert "detect" in functions
    assert functions <= {line.partition("(")[0] for line in SIGNATURES}


def normalise_distribution_name(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("list", "lazy_loader pluggy rich typer"),
        ("detect a.jpg -d canny", "PIL cv2 joblib lazy_loader numpy pluggy simplejpeg typer"),
        ("detect a.jpg", "PIL cv2 google joblib lazy_loader numpy onnxruntime pluggy simplejpeg typer"),
    ],
)
def test_command_imports_exactly_the_pinned_dependencies(
    run_python, save_image, rgb_image, monkeypatch, command, expected
):
    """Only declared dependencies are compared, because their own imports vary between versions."""
    monkeypatch.setenv("EDGEHUB_RUNTIME", "onnxruntime")
    save_image("a.jpg", rgb_image)
    program = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import edgehub.__main__"
    modules = run_python("-c", program, *command.split()).decode().splitlines()[-1].split()
    dependencies = set(map(normalise_distribution_name, metadata.requires("edgehub"))) - {"edgehub"}
    imported = {
        module
        for module, distributions in metadata.packages_distributions().items()
        if module in modules and dependencies & set(map(normalise_distribution_name, distributions))
    }
    assert imported == set(expected.split())
