"""Reports a run's progress: held-out scores, sample predictions and the loss curve."""

import numpy as np
from matplotlib.figure import Figure

from edgehub._utils.console import log_info
from edgehub.benchmark.reports.contact_sheet import render_contact_sheet
from edgehub.benchmark.reports.markup import encode_figure
from edgehub.io.encoders import encode_image
from edgehub.training.checkpoint import History
from edgehub.training.objective import Validation

SAMPLES_FILE = "samples.png"
LOSS_CURVE_FILE = "loss.png"
_PLOT_LABELS = {"ods": "ODS", "object_f1": "object F1", "count_error": "count error"}


def report_validation(validation: Validation, history: History) -> dict[str, bytes]:
    """Log the held-out scores, and append them to `history`.

    Returns:
        The contents of `SAMPLES_FILE` and `LOSS_CURVE_FILE`, by name.
    """
    message = f"step {history.step_count}: loss {np.mean(history.losses[-50:]):.4f}"
    if validation.scores:
        history.validations.append({"step": history.step_count} | validation.scores)
        message += f", {validation.summary}"
    log_info(message)
    cells = [cell for row in validation.previews for cell in row]
    sheet = render_contact_sheet(cells, column_count=len(validation.previews[0]))
    return {SAMPLES_FILE: encode_image(sheet, "png"), LOSS_CURVE_FILE: _plot_loss_curve(history)}


def _plot_loss_curve(history: History) -> bytes:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    steps, window = np.arange(1, history.step_count + 1), max(1, history.step_count // 50)
    moving_average = np.convolve(history.losses, np.full(window, 1 / window), "valid")
    axes.plot(steps, history.losses, color="C0", alpha=0.2)
    axes.plot(steps[window - 1 :], moving_average, color="C0")
    axes.set(xlabel="step", yscale="log")
    axes.set_ylabel("loss", color="C0")
    if history.validations:
        score_axes = axes.twinx()
        for colour_index, (key, label) in enumerate(_PLOT_LABELS.items(), 1):
            if points := [(scores["step"], scores[key]) for scores in history.validations if key in scores]:
                score_axes.plot(*zip(*points, strict=True), "o-", color=f"C{colour_index}", label=label)
        score_axes.set_ylabel("on held-out images")
        figure.legend(loc="outside upper right", ncols=len(_PLOT_LABELS), frameon=False)
    return encode_figure(figure, "png")
