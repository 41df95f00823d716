"""The commands `edgehub pso-ca tune` and `edgehub pso-ca study`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Option

import edgehub
import edgehub.commands as options
from edgehub.toolkit import Outputs, log_warning, print_table

app = typer.Typer(
    help="Tune PSO-CA, or rerun its paper's study.\n\n"
    "Example: edgehub pso-ca tune --dataset shapes -o model.json",
    no_args_is_help=True,
)

DatasetName = Annotated[
    str, Option("--dataset", metavar="NAME", help="A registered dataset, a directory or a list file.")
]
Encoding = Annotated[
    Literal["bits", "symmetric", "paper"],
    Option(help="Encode the rule as one coordinate per neighbour, per opposite pair, or in total."),
]
ParticleCount = Annotated[int, Option(metavar="N", help="The number of particles.")]
IterationCount = Annotated[int, Option(metavar="N", help="The number of swarm iterations.")]
Seed = Annotated[int, Option(metavar="N", help="The random seed. Results are deterministic for each seed.")]


@app.command("tune")
def tune_command(
    dataset_name: DatasetName,
    output_path: Annotated[
        Path, Option("--output", "-o", metavar="FILE", dir_okay=False, help="The model file (JSON).")
    ],
    radius: Annotated[int, Option(metavar="1|2", help="The neighbourhood radius: 3x3 or 5x5 cells.")] = 1,
    data_dir: options.DataDir = None,
    annotations: options.Annotations = None,
    value_range: options.Range = None,
    split: Annotated[
        str | None, Option(metavar="NAME", help="The split to tune on. Default: all but the test images.")
    ] = None,
    protocol: Annotated[
        Literal["native", "paper"], Option(help="Use the native resolution, or 128x85 with zero padding.")
    ] = "native",
    search: Annotated[
        Literal["swarm", "exact"], Option(help="Particle swarm, or exhaustive search (radius 1 only).")
    ] = "swarm",
    initial_model_path: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Initialise the swarm from this model.")
    ] = None,
    encoding: Encoding = "bits",
    particles: ParticleCount = 60,
    iterations: IterationCount = 100,
    seed: Seed = 0,
    force: options.Force = False,
) -> None:
    """Fit delta, tau and the rule to a dataset, maximising the mean Dice coefficient (DSC).

    Example: edgehub pso-ca tune --radius 2 --dataset my/data -o model.json
    """
    from edgehub_psoca.search import SwarmOptimiser
    from edgehub_psoca.tuning import tune_model

    dataset = edgehub.load_dataset(dataset_name, data_dir, annotations=annotations, range=value_range)
    input_paths = [*dataset.list_files(), *filter(None, [initial_model_path])]
    outputs = Outputs(f"radius {radius} on {dataset.identity}", input_paths, force)
    outputs.claim(output_path)
    optimiser = SwarmOptimiser(radius, encoding, particles, iterations, seed)
    model = tune_model(dataset, optimiser, split, protocol, search, initial_model_path)
    outputs.write(output_path, model.to_json())
    print(f"delta {model.delta:g}, tau {model.tau:g}, rule {model.rule}: DSC {model.training_dsc:.4f}")
    log_warning(f"use it with -d pso-ca-r{radius}:model={output_path}")


@app.command("study")
def study_command(
    output_directory: Annotated[
        Path,
        Option("--output", "-o", metavar="DIR", file_okay=False, help="The directory for tables and plots."),
    ] = Path("pso-ca-study"),
    dataset_name: DatasetName = "bsds500",
    data_dir: options.DataDir = None,
    split: Annotated[str, Option(metavar="NAME", help="The split to use. The paper uses all.")] = "all",
    categories_path: Annotated[
        Path | None,
        Option(
            "--categories",
            metavar="FILE",
            help="CSV with the columns id and category. Default for bsds500: a model-labelled list.",
        ),
    ] = None,
    folds: Annotated[int, Option(metavar="N", help="The number of cross-validation folds.")] = 10,
    encoding: Encoding = "paper",
    particles: ParticleCount = 60,
    iterations: IterationCount = 100,
    seed: Seed = 0,
    force: options.Force = False,
) -> None:
    """Run the paper's six case studies, and write its Tables 1 to 6 with their plots.

    Example: edgehub pso-ca study -o study
    """
    from edgehub_psoca.categories import read_categories
    from edgehub_psoca.detector import DATA_DIRECTORY
    from edgehub_psoca.search import SwarmOptimiser
    from edgehub_psoca.study import Study
    from edgehub_psoca.study_report import OUTPUT_FILE_NAMES, build_tables, write_report

    optimiser = SwarmOptimiser(1, encoding, particles, iterations, seed)
    dataset = edgehub.load_dataset(dataset_name, data_dir)
    samples = dataset.select(split)
    if categories_path:
        category_source = f"Categories: {categories_path.name}."
    elif dataset.name == "bsds500":
        categories_path = DATA_DIRECTORY / "bsds500-categories.csv"
        category_source = (
            "The categories are model-labelled: a stand-in for the paper's, which are unpublished."
        )
    else:
        category_source = "No categories."
    sample_ids = [sample.id for sample in samples]
    categories = read_categories(categories_path, sample_ids) if categories_path else []

    input_paths = [*dataset.list_files(), *filter(None, [categories_path])]
    outputs = Outputs(f"study on {dataset.name}:{split}", input_paths, force)
    outputs.claim(*(output_directory / name for name in OUTPUT_FILE_NAMES))
    study = Study(samples, categories, optimiser, folds)
    description = (
        f"{len(samples)} images of {dataset.name} ({split}), under the paper's protocol. {particles} "
        f"particles, {iterations} iterations, {encoding} encoding, seed {seed}. {category_source}"
    )
    write_report(study, output_directory, description, outputs)
    summary_table = next(build_tables(study))
    print(f"{description}\n\n{summary_table.title}")
    print_table(summary_table.header, summary_table.rows, numeric_columns=(1, 2, 3))
    log_warning(f"wrote {output_directory / 'study.md'}")
