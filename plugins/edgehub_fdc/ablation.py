"""The ablation study: network variants, trained with equal budgets and scored on held-out images."""

import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import edgehub
from edgehub.networks.weights import Weights
from edgehub.toolkit import log_info, parse_options
from edgehub.training.examples import HeldOutDataset
from edgehub.training.job import TrainingJob
from edgehub.training.runner import is_run_finished, run_job
from edgehub_fdc.architecture import Architecture
from edgehub_fdc.family import FAMILY

HEADER = ("variant", "ODS", "sd", "OIS", "AP", "seeds")
_PATTERNS = (
    "Vx11", "Cx11", "Ax11", "Cx7", "Cx5-Dx2", "Rx5-Dx2",
    "Cx4-[A,R,D]", "Dx4-[C,A,R]", "[A,R]x2-[C,D]", "[C,D]x2-[A,R]",
)  # fmt: skip
# The paper's tables. "" is the default architecture, and `output=N` scores its side output N.
TABLES = {
    "patterns": [*(f"pattern={pattern}" for pattern in _PATTERNS), ""],
    "upsamplers": ["upsampler=unpool", "upsampler=bilinear", ""],
    "sides": [*(f"output={side}" for side in range(1, 7)), ""],
    "modules": ["pattern=Vx11", "pattern=Vx11,csam=off", "csam=off", "upsampler=none", ""],
    "theta": ["theta1=0,theta2=1", "", "theta1=0.5,theta2=0.5", "theta1=0.7,theta2=0.3"],
}


class Ablation:
    """Trains and scores variants of `job`, each with `seed_count` seeds, and reuses finished runs."""

    def __init__(self, job: TrainingJob, seed_count: int) -> None:
        self.job, self.seed_count, self.data = job, seed_count, job.load_training_data()
        if self.data.held_out is None:
            raise edgehub.UsageError(f"{job.dataset} leaves no held-out images to score")
        self.held_out: HeldOutDataset = self.data.held_out
        self.results: dict[tuple[Path, int], edgehub.Result] = {}

    def parse_variant(self, variant: str) -> tuple[Architecture, int]:
        """Return the architecture and the output index of a `key=value,...` string."""
        options = parse_options(variant)
        if (output := options.pop("output", "0")) not in list("0123456"):
            raise edgehub.UsageError(f"output must be 1 to 6, got {output!r}")
        return Architecture(**FAMILY.resolve_options(self.job.recipe.network | options)), int(output)

    def iter_rows(self, variants: Sequence[str]) -> Iterator[list[str]]:
        """Yield a table row with the columns of `HEADER` for each variant."""
        for variant in variants:
            architecture, output_index = self.parse_variant(variant)
            results = [self._score_run(architecture, output_index, seed) for seed in range(self.seed_count)]
            ods_scores = [result.ods for result in results]
            yield [
                variant or "default",
                f"{statistics.mean(ods_scores):.3f}",
                f"{statistics.stdev(ods_scores):.3f}" if self.seed_count > 1 else "-",
                f"{statistics.mean(result.ois for result in results):.3f}",
                f"{statistics.mean(result.ap for result in results):.3f}",
                str(self.seed_count),
            ]

    def _score_run(self, architecture: Architecture, output_index: int, seed: int) -> edgehub.Result:
        options = asdict(architecture)
        name = "-".join(map(str, (options | {"pattern": architecture.convolution_types}).values()))
        directory = self.job.run_directory / re.sub(r"[^\w.-]", "", f"{name}-seed{seed}")
        if (directory, output_index) not in self.results:
            recipe = replace(self.job.recipe, seed=seed, network=options)
            self._ensure_trained(replace(self.job, run_directory=directory, recipe=recipe))
            # A description for a GPU has no ONNX file, so torch runs it and no variant needs an export.
            network = FAMILY.describe_network(Weights(source=directory), (output_index,), device="cuda")
            report = edgehub.bench(
                [edgehub.NetworkDetector(network, self.job.device)], self.held_out, metrics=[]
            )
            self.results[directory, output_index] = report.results[0]
        return self.results[directory, output_index]

    def _ensure_trained(self, job: TrainingJob) -> None:
        if not is_run_finished(job.run_directory):
            log_info(f"training {job.run_directory.name}")
            run_job(job)
        stored = Weights(source=job.run_directory).read_metadata(FAMILY.name).recipe
        ignored_keys = {"network", "steps"} if job.recipe.minutes else {"network"}
        for key, expected in (job.recipe.to_dict() | {"data": self.data.fingerprint}).items():
            if key not in ignored_keys and stored.get(key, expected) != expected:
                raise edgehub.UsageError(
                    f"{job.run_directory} was trained with {key}={stored[key]}, not {key}={expected}: "
                    "use a new directory"
                )
