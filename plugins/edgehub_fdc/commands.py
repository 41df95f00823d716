"""The `edgehub fdc` commands."""

from pathlib import Path
from typing import Annotated

import typer

import edgehub.commands as options
from edgehub.toolkit import (
    Outputs,
    check_range,
    format_markdown_table,
    make_unknown_name_error,
    parse_options,
    print_table,
    require_extra,
)
from edgehub.training.recipe import load_recipe
from edgehub_fdc.family import FAMILY

app = typer.Typer(
    help="Train, ablate and export FDC-Xception.\n\n"
    "Example: edgehub fdc train --dataset shapes --steps 200 -o run",
    no_args_is_help=True,
)


app.command()(
    options.training_command(
        "fdc",
        "Train a network, and print the detector string that runs it.\n\n"
        "The default recipe is quick, or finetune with --from.\n\n"
        "Example: edgehub fdc train --dataset my/dataset --from fdc --minutes 5 -o run",
    )
)


@app.command("ablate")
def run_ablation(
    output_directory: options.RunDirectory,
    dataset: options.DatasetName,
    data_dir: options.DataDir = None,
    split: options.Split = None,
    table: Annotated[
        list[str] | None, typer.Option(help="patterns, upsamplers, sides, modules or theta. Default: all.")
    ] = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE,...", help="Network options of a custom variant."),
    ] = None,
    seeds: Annotated[int, typer.Option(help="The number of runs of each variant.")] = 3,
    recipe: options.RecipeName = None,
    steps: options.Steps = None,
    minutes: options.Minutes = None,
    overrides: options.RecipeOverrides = "",
    device: options.Device = "auto",
    force: options.Force = False,
) -> None:
    """Train variants of the network with equal budgets, and score them on held-out training images.

    Example: edgehub fdc ablate --dataset biped --table modules --steps 300 -o ablation
    """
    require_extra("torch", "edgehub fdc ablate")
    from edgehub.training.job import TrainingJob
    from edgehub_fdc.ablation import HEADER, TABLES, Ablation

    check_range("seeds", seeds, 1)
    for name in table or ():
        if name not in TABLES:
            raise make_unknown_name_error("table", name, TABLES)
    tables = {name: TABLES[name] for name in table or ([] if variant else TABLES)}
    if variant:
        tables["variants"] = [*variant, ""]
    budget = {key: value for key, value in (("steps", steps), ("minutes", minutes)) if value is not None}
    recipe_overrides = parse_options(overrides) | budget | {"checks": 0}
    job = TrainingJob(
        family=FAMILY,
        run_directory=output_directory,
        recipe=load_recipe(recipe or FAMILY.default_recipe, FAMILY.recipe_directory, recipe_overrides),
        dataset=dataset,
        dataset_options={"data_dir": data_dir},
        split=split,
        device=device,
        force=force,
        export=False,
    )
    ablation = Ablation(job, seeds)
    outputs = Outputs(f"ablation on {ablation.data.fingerprint}", force=force)
    outputs.claim(output_directory / "tables.md")
    for text in variant or ():
        ablation.parse_variant(text)  # report an invalid variant before hours of training
    sections = []
    for name, variants in tables.items():
        rows = list(ablation.iter_rows(variants))
        print(f"\n{name}, on {len(ablation.held_out.validation_samples)} images of {ablation.held_out.name}")
        print_table(HEADER, rows, numeric_columns=range(1, 6))
        sections.append(f"## {name}\n\n{format_markdown_table(HEADER, rows, range(1, 6))}")
        outputs.write(output_directory / "tables.md", "\n".join(sections))


@app.command("export")
def export_weights(
    weights: Annotated[str, typer.Argument(help="A bundled name, such as fdc, or a run directory.")] = "fdc",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="Default: ./NAME.onnx.")
    ] = None,
    side: Annotated[int, typer.Option(min=0, max=6, help="A side output, or 0 for the fused output.")] = 0,
    force: options.Force = False,
) -> None:
    """Export a network to an ONNX file with dynamic height and width.

    With -o NAME.safetensors it writes the weights as float16, like the bundled weights.

    Example: edgehub fdc export fdc-tiny -o tiny.onnx
    """
    require_extra("torch", "edgehub fdc export")
    source = FAMILY.find_weights(weights)
    source_file = source.fetch_file()
    output = output or Path(f"{Path(weights).resolve().stem}.onnx")
    outputs = Outputs(source_file, force=force)
    outputs.claim(output)
    if output.suffix == ".safetensors":
        from edgehub.networks.tensors import convert_to_float16

        outputs.write(output, convert_to_float16(source_file))
    else:
        outputs.write(output, FAMILY.export_onnx(source, (side,)))
    print(output)
