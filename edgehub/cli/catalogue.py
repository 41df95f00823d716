"""The commands `edgehub list`, `datasets`, `info` and `download`."""

import json
from typing import Annotated, Any

import typer

from edgehub._utils.console import escape_control_characters, print_table
from edgehub.api import catalogue
from edgehub.cli.options import AsJson, DataDir, complete_detector_name
from edgehub.errors import make_unknown_name_error
from edgehub.options.text import format_option_value
from edgehub.plugins.registry import get_registry


def list_command(as_json: AsJson = False, data_dir: DataDir = None) -> None:
    """List the detectors, segmenters, datasets, metrics and formats.

    Example: edgehub list --json
    """
    entries = catalogue.list(data_dir)
    if as_json:
        print(json.dumps(entries, indent=1))
        return
    dataset_rows = [
        [dataset["name"], _format_dataset_status(dataset), dataset["terms"], dataset["origin"]]
        for dataset in entries["datasets"]
    ]
    metric_rows = [list(metric.values()) for metric in entries["metrics"]]
    format_rows = [list(file_format.values()) for file_format in entries["formats"]]
    for kind in ("detector", "segmenter"):
        model_rows = [
            [model["name"], _format_model_summary(model), model["licence"], model["origin"]]
            for model in entries[f"{kind}s"]
        ]
        print_table([kind, "description", "licence", "source"], model_rows)
        print()
    print_table(["dataset", "status", "licence", "source"], dataset_rows)
    print()
    print_table(["metric", "description", "source"], metric_rows)
    print()
    print_table(["format", "description", "source"], format_rows)


def datasets_command(as_json: AsJson = False, data_dir: DataDir = None) -> None:
    """Show each dataset's directory, or how to obtain it.

    Example: edgehub datasets --data-dir ~/data
    """
    datasets = catalogue.list(data_dir)["datasets"]
    if as_json:
        print(json.dumps(datasets, indent=1))
        return
    for dataset in datasets:
        location = f" in {dataset['folder']}" if dataset["folder"] else ""
        _print_escaped(f"{dataset['name']}: {_format_dataset_status(dataset)}{location}")
        sentences = filter(None, (dataset["summary"], dataset["citation"], f"Terms: {dataset['terms']}."))
        _print_escaped(f"  {'. '.join(sentences)}")
        if dataset["how_to_get"]:
            prefix = "To obtain it manually" if dataset["downloads"] else "To obtain it"
            _print_escaped(f"  {prefix}, {dataset['how_to_get']}.")


def info_command(
    detector: Annotated[str, typer.Argument(autocompletion=complete_detector_name)],
    as_json: AsJson = False,
) -> None:
    """Show a detector's or a segmenter's options, training data and citation.

    Example: edgehub info canny
    """
    entry = catalogue.info(detector)
    if as_json:
        print(json.dumps(entry, indent=1, default=str))
        return
    options = entry.pop("options", {})
    help_text = entry.pop("about", "")
    entry["trained_on"] = ", ".join(entry.get("trained_on", ())) or "nothing"
    for key, value in entry.items():
        if value not in (None, "") and key != "available":
            _print_escaped(f"{key.replace('_', ' '):<11} {value}")
    if options:
        print()
        rows = [
            [name, option["type"], format_option_value(option.get("default", "required"))]
            for name, option in options.items()
        ]
        print_table(["option", "type", "default"], rows)
    if help_text:
        print(f"\n{help_text}")


def download_command(
    names: Annotated[list[str], typer.Argument(metavar="NAME", help="Detectors, segmenters or datasets.")],
) -> None:
    """Download models' weights or datasets, so that they work offline and --all includes them.

    Example: edgehub download dino bsds500
    """
    from edgehub.datasets.api import load_dataset

    registry = get_registry()
    for name in names:
        if name in registry.detectors or name in registry.segmenters:
            catalogue.select_loader(name).load(name, "cpu", {})
        elif name in registry.datasets:
            load_dataset(name)
        else:
            valid_names = [*registry.detectors, *registry.segmenters, *registry.datasets]
            raise make_unknown_name_error("detector, segmenter or dataset", name, valid_names)
        print(f"{name} is ready")


def _format_model_summary(model: dict[str, Any]) -> str:
    hint = model["how_to_get"]
    return f"{model['summary']} ({hint})" if hint else model["summary"]


def _format_dataset_status(dataset: dict[str, Any]) -> str:
    if dataset["available"]:
        return "found" if dataset["folder"] else "built in"
    return "downloads on first use" if dataset["downloads"] else "not found"


def _print_escaped(text: str) -> None:
    print(escape_control_characters(text))
