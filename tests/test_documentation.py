"""Checks that the manual covers the public interface, and that its links and examples work."""

import doctest
import inspect
import re
import shutil

import numpy as np
import pytest
import typer

import edgehub
import edgehub.commands
import edgehub.toolkit
from edgehub.cli import app
from edgehub.plugins import hookspecs
from edgehub.plugins.registry import get_registry
from edgehub.training.recipe import Recipe
from tests.conftest import REPOSITORY_ROOT

PAGES = sorted([*REPOSITORY_ROOT.glob("*.md"), *REPOSITORY_ROOT.glob("docs/*.md")])
# A mention in the changelog, in a page for contributors or in docs/reference/ does not document a name.
NON_MANUAL_PAGES = {"CHANGELOG.md", "CONTRIBUTING.md", "architecture.md"}
MANUAL = "\n".join(page.read_text() for page in PAGES if page.name not in NON_MANUAL_PAGES)
MANUAL_CODE = "\n".join(re.findall(r"```.*?```|`[^`]+`", MANUAL, re.DOTALL))
PUBLIC_CALLABLE_NAMES = [name for name in edgehub.__all__ if callable(getattr(edgehub, name))]


@pytest.fixture
def example_photo():
    shutil.copy(REPOSITORY_ROOT / "docs/pictures/coffee.jpg", "photo.jpg")


def iter_commands():
    """Yield the arguments that name each command or subcommand, and its click object."""
    root = typer.main.get_command(app)
    for name in get_registry().commands:
        command = root.resolve_command(typer.Context(root), [name])[1]
        yield [name], command
        for subcommand_name, subcommand in getattr(command, "commands", {}).items():
            yield [name, subcommand_name], subcommand


def find_undocumented(names):
    assert names
    return [name for name in names if not re.search(rf"(?<![\w-]){name}(?![\w-])", MANUAL_CODE)]


def test_every_command_has_an_example_in_its_help(run_cli):
    commands = [arguments for arguments, _ in iter_commands()]
    assert ["pso-ca", "tune"] in commands
    for arguments in commands:
        result = run_cli(*arguments, "--help")
        assert result.exit_code == 0, arguments
        assert "Example: edgehub" in result.stdout, arguments


def test_manual_documents_every_command_and_flag():
    names = set()
    for arguments, command in iter_commands():
        names.add(f"edgehub {' '.join(arguments)}")
        names.update(flag for parameter in command.params for flag in parameter.opts if flag.startswith("--"))
    assert find_undocumented(sorted(names)) == []


def test_manual_documents_every_public_name():
    assert find_undocumented(edgehub.__all__) == []


def test_manual_documents_every_hook():
    assert find_undocumented([name for name in vars(hookspecs) if name.startswith("edgehub_")]) == []


def test_manual_documents_every_detector_attribute():
    names = {name for cls in edgehub.Detector.__mro__ for name in inspect.get_annotations(cls)}
    assert find_undocumented(sorted(name for name in names - {"origin"} if not name.startswith("_"))) == []


def test_manual_documents_every_recipe_field():
    assert find_undocumented(list(inspect.get_annotations(Recipe))) == []


@pytest.mark.parametrize("module", [edgehub, edgehub.toolkit, edgehub.commands], ids=lambda m: m.__name__)
def test_reference_includes_every_public_name(module):
    reference = "\n".join(page.read_text() for page in REPOSITORY_ROOT.glob("docs/reference/*.md"))
    names = re.findall(rf"^::: {re.escape(module.__name__)}\.(\w+)$", reference, re.MULTILINE)
    assert set(module.__all__) - set(names) == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"\]\(([^)#:]+)[)#]", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_python_examples_run(page, example_photo):
    examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})


@pytest.mark.parametrize("name", PUBLIC_CALLABLE_NAMES)
def test_docstring_examples_run(name, example_photo):
    public_object = getattr(edgehub, name)
    doctests = doctest.DocTestFinder().find(public_object, name, globs={"edgehub": edgehub, "np": np})
    results = [doctest.DocTestRunner().run(test) for test in doctests]
    assert sum(result.failed for result in results) == 0
    if inspect.isfunction(public_object):
        assert sum(result.attempted for result in results) > 0


@pytest.mark.parametrize(
    "name", [name for name in PUBLIC_CALLABLE_NAMES if inspect.isfunction(getattr(edgehub, name))]
)
def test_docstring_describes_every_parameter(name):
    function = getattr(edgehub, name)
    for parameter in inspect.signature(function).parameters:
        assert re.search(rf"^ +[\w, *]*\b{parameter}\b[\w, ]*:", function.__doc__, re.MULTILINE), parameter
