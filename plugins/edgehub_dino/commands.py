"""The `edgehub dino` commands."""

import typer

from edgehub.commands import training_command

app = typer.Typer(no_args_is_help=True)


@app.callback()
def describe_commands() -> None:
    """Retrain the dino detector's adapter.

    Example: edgehub dino train --dataset bsds500 -o run
    """


app.command()(
    training_command(
        "dino",
        "Train the adapter and the decoder, and print the detector string that runs them.\n\n"
        "Example: edgehub dino train --dataset my/dataset --from dino --steps 300 -o run",
    )
)
