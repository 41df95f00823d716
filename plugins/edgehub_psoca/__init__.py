"""PSO-CA: a cellular automaton edge detector whose parameters are tuned by particle swarm optimisation."""

from edgehub import CommandSpec, DetectorSpec, Licence, hookimpl


@hookimpl
def edgehub_detectors() -> list[DetectorSpec]:
    return [
        DetectorSpec(
            f"pso-ca-r{radius}",
            "edgehub_psoca.detector:PSOCA",
            f"Binary edges from a cellular automaton on {2 * radius + 1}x{2 * radius + 1} cells",
            options={"radius": radius},
            trained_on=("bsds500:train+val",),
            licence=Licence("weights: research only", commercial_use=False, open_alternative="canny"),
            citation="Analysis of the Robustness of an Edge Detector Based on Cellular Automata Optimized by "
            "Particle Swarm, arXiv:2510.26509",
        )
        for radius in (1, 2)
    ]


@hookimpl
def edgehub_commands() -> list[CommandSpec]:
    return [CommandSpec("pso-ca", "edgehub_psoca.commands:app", "Tune PSO-CA, or rerun its paper's study.")]
