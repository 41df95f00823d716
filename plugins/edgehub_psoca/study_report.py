"""The report of a study: the equivalents of the paper's Tables 1 to 6, and box plots."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from edgehub.toolkit import (
    Outputs,
    encode_figure,
    escape_figure_text,
    escape_markdown,
    format_csv_table,
    format_markdown_table,
)
from edgehub_psoca.study import FOLD, GENERAL, METRICS, RADII, SCRATCH, TRANSFER, Study, Trial

OUTPUT_FILE_NAMES = (
    "study.md",
    "folds.png",
    *(f"categories-r{radius}.png" for radius in RADII),
    *(f"table{number}.csv" for number in range(1, 7)),
)
_PARAMETER_COLUMNS = ["delta", "tau", "rule", "training DSC"]
_BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not decode ± as UTF-8


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def write_report(study: Study, output_directory: Path, description: str, outputs: Outputs) -> None:
    sections = ["# PSO-CA study\n", f"{escape_markdown(description)}\n"]
    for number, (title, header, rows) in enumerate(build_tables(study), 1):
        sections += [f"## {title}\n", format_markdown_table(header, rows)]
        csv_text = _BYTE_ORDER_MARK + format_csv_table(header, rows)
        outputs.write(output_directory / f"table{number}.csv", csv_text)
    for name, figure in _build_figures(study):
        outputs.write(output_directory / f"{name}.png", encode_figure(figure, "png"))
        sections.append(f"![{name}]({name}.png)\n")
    outputs.write(output_directory / "study.md", "\n".join(sections))


def build_tables(study: Study) -> Iterator[Table]:
    fold_trials = [trial for radius in RADII for trial in study.select_trials(radius, FOLD)]
    trials = [trial for radius in RADII for trial in study.select_trials(radius, GENERAL, TRANSFER, SCRATCH)]
    category_masks = study.category_masks or {"all": np.ones(len(study.examples), bool)}
    yield Table(
        f"Table 1. {len(study.fold_masks)}-fold cross-validation: "
        "mean ± standard deviation over held-out images",
        ["detector", *METRICS],
        [[name, *_format_scores(scores)] for name, scores in study.compute_held_out_scores().items()],
    )
    yield Table(
        "Table 2. The model of each fold",
        ["r", "fold", *_PARAMETER_COLUMNS],
        [[str(trial.model.radius), trial.subset, *_format_parameters(trial)] for trial in fold_trials],
    )
    yield Table(
        "Table 3. General and category models on all images",
        ["r", "model", *METRICS],
        [[str(trial.model.radius), trial.name, *_format_scores(trial.scores)] for trial in trials],
    )
    yield Table(
        "Table 4. Canny on each category",
        ["detector", "images", *METRICS],
        [
            [name, category, *_format_scores(scores[mask])]
            for name, scores in study.canny_scores.items()
            for category, mask in category_masks.items()
        ],
    )
    yield Table(
        "Table 5. Every model on every category",
        ["r", "model", "images", *METRICS],
        [
            [str(trial.model.radius), trial.name, category, *_format_scores(trial.scores[mask])]
            for trial in trials
            for category, mask in category_masks.items()
        ],
    )
    yield Table(
        "Table 6. The general and category models",
        ["r", "model", *_PARAMETER_COLUMNS],
        [[str(trial.model.radius), trial.name, *_format_parameters(trial)] for trial in trials],
    )


def _format_scores(scores: np.ndarray) -> list[str]:
    return [f"{mean:.3f} ± {std:.3f}" for mean, std in zip(scores.mean(0), scores.std(0), strict=True)]


def _format_parameters(trial: Trial) -> list[str]:
    model = trial.model
    return [f"{model.delta:g}", f"{model.tau:.6f}", str(model.rule), f"{model.training_dsc:.4f}"]


def _build_figures(study: Study) -> Iterator[tuple[str, Figure]]:
    held_out_scores = study.compute_held_out_scores()
    yield "folds", _plot_scores("Held-out images of each fold", held_out_scores, study.fold_masks)
    if not study.category_masks:
        return
    for radius in RADII:
        trials = study.select_trials(radius, GENERAL, TRANSFER, SCRATCH)
        scores = {trial.name: trial.scores for trial in trials} | study.canny_scores
        title = f"r = {radius}: every model on every category"
        yield f"categories-r{radius}", _plot_scores(title, scores, study.category_masks)


def _plot_scores(
    title: str, scores: Mapping[str, np.ndarray], group_masks: Mapping[str, np.ndarray]
) -> Figure:
    """Return box plots of PSNR and SSIM, with one box for each detector in each group of images."""
    figure = Figure((12, 7), layout="constrained")
    figure.suptitle(title)
    for axes, metric in zip(figure.subplots(2), ("PSNR", "SSIM"), strict=True):
        column = list(METRICS).index(metric)
        _draw_box_plots(axes, [values[:, column] for values in scores.values()], group_masks)
        axes.set_ylabel(metric)
    handles = figure.axes[0].patches[:: len(group_masks)]
    labels = [escape_figure_text(name) for name in scores]
    figure.legend(handles, labels, loc="outside right center", fontsize=9)
    return figure


def _draw_box_plots(axes: Axes, series: list[np.ndarray], group_masks: Mapping[str, np.ndarray]) -> None:
    width = 0.8 / len(series)
    colour_map = colormaps["tab10" if len(series) <= 10 else "tab20"]
    for index, values in enumerate(series):
        axes.boxplot(
            [values[mask] for mask in group_masks.values()],
            positions=np.arange(len(group_masks)) - 0.4 + (index + 0.5) * width,
            widths=0.85 * width,
            patch_artist=True,
            boxprops={"facecolor": colour_map(index % 20)},
            medianprops={"color": "black"},
            flierprops={"markersize": 2},
        )
    axes.set_xlim(-0.5, len(group_masks) - 0.5)
    axes.set_xticks(range(len(group_masks)), [escape_figure_text(name) for name in group_masks])
