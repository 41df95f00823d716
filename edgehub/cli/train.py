"""`edgehub train`, its factory for each network family, and the options that related commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Option

from edgehub.cli import options
from edgehub.cli.repeated_options import KEY_VALUE_METAVAR

RunDirectory = Annotated[
    Path, Option("--output", "-o", metavar="DIR", help="The run directory. An interrupted run resumes.")
]
DatasetName = Annotated[
    str | None, Option("--dataset", metavar="NAME", help="A registered dataset, or a directory or list file.")
]
Split = Annotated[str | None, Option(help="The training split. Default: all except the test split.")]
RecipeName = Annotated[
    str | None, Option("--recipe", metavar="NAME", help="A bundled recipe, or a TOML file.")
]
Steps = Annotated[int | None, Option(help="Train for this many steps.")]
Minutes = Annotated[float | None, Option(help="Train for this many minutes.")]
RecipeOverrides = Annotated[
    str,
    Option(
        "--set", metavar=KEY_VALUE_METAVAR, help="Override recipe keys, as in batch=8,crop=128. Repeatable."
    ),
]
Device = Annotated[str, Option(help="cpu, cuda, mps, or auto for a GPU if there is one for each process.")]


def training_command(default: str, text: str) -> Callable[..., None]:
    """Create a `train` command for a typer app.

    Args:
        default: The detector to train if `--detector` is omitted.
        text: The command's help text.

    Returns:
        The command function.
    """

    def train(
        run_directory: RunDirectory,
        detector: Annotated[
            str,
            Option("--detector", "-d", metavar="NAME", help="fdc, dino, or a torch module as file.py:Class."),
        ] = default,
        dataset: DatasetName = None,
        data_dir: options.DataDir = None,
        split: Split = None,
        annotations: options.Annotations = None,
        intensity_range: options.Range = None,
        labelled: Annotated[
            Path | None, Option(metavar="DIR", help="Masks, named like the images: black is unlabelled.")
        ] = None,
        recipe: RecipeName = None,
        loss: Annotated[
            str | None,
            Option(metavar="FILE.py:NAME", help="A custom loss: a function of the output and the label."),
        ] = None,
        start: Annotated[
            str | None,
            Option("--from", metavar="NAME|DIR", help="Initial weights: a bundled name, or a run."),
        ] = None,
        steps: Steps = None,
        minutes: Minutes = None,
        seed: Annotated[int | None, Option(help="The seed of the initialisation and the crops.")] = None,
        overrides: RecipeOverrides = "",
        network: Annotated[
            str,
            Option(
                metavar=KEY_VALUE_METAVAR, help="Network options, or a custom class's keywords. Repeatable."
            ),
        ] = "",
        teacher: Annotated[
            str | None, Option(metavar="DETECTOR", help="Distil this detector's soft edge maps.")
        ] = None,
        photos: Annotated[
            Path | None, Option(metavar="DIR", help="Unlabelled photos for the teacher.")
        ] = None,
        device: Device = "auto",
        force: options.Force = False,
    ) -> None:
        from edgehub.options.text import parse_options
        from edgehub.training import api

        shortcuts = {"steps": steps, "minutes": minutes, "seed": seed}
        recipe_overrides = parse_options(overrides) | {
            key: value for key, value in shortcuts.items() if value is not None
        }
        trained_detector = api.train(
            detector,
            run_directory,
            dataset=dataset,
            data_dir=data_dir,
            split=split,
            annotations=annotations,
            range=intensity_range,
            labelled=labelled,
            recipe=recipe,
            loss=loss,
            start=start,
            network=parse_options(network),
            teacher=teacher,
            photos=photos,
            device=device,
            force=force,
            **recipe_overrides,
        )
        if api.is_main_process():
            print(trained_detector)

    train.__doc__ = text
    return train


train_command = training_command(
    "fdc",
    "Train a network, and print the detector string that runs it.\n\n"
    "Example: edgehub train --dataset shapes --steps 200 -o run",
)
