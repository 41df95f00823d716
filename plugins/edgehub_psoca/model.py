"""A tuned automaton, and its JSON serialisation."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from edgehub import InputError, UsageError
from edgehub.toolkit import check_version, convert_options, read_text
from edgehub_psoca.automaton import Automaton

FORMAT_VERSION = 1
# The keys are the file format, in file order. The fields may be renamed freely.
_FIELD_BY_KEY = {
    "radius": "radius",
    "delta": "delta",
    "tau": "tau",
    "rule": "rule",
    "dsc": "training_dsc",
    "protocol": "protocol",
    "trained_on": "trained_on",
    "command": "command",
    "encoding": "encoding",
    "swarm": "particle_positions",
}


@dataclass(frozen=True)
class Model:
    radius: int
    delta: float
    tau: float
    rule: int
    training_dsc: float | None = None
    """The mean Dice similarity coefficient on the tuning images."""
    protocol: str = "native"
    trained_on: list[str] = field(default_factory=list)
    command: str = ""
    """The command line that reproduces this model."""
    encoding: str = "bits"
    particle_positions: list[list[float]] = field(default_factory=list)
    """Each particle's personal best at the end of the search, in order of decreasing fitness."""

    @property
    def automaton(self) -> Automaton:
        return Automaton(self.radius, self.delta, self.tau, self.rule)

    def to_json(self) -> str:
        """Serialise the model, with one line for each key and for each particle."""
        values = {"version": FORMAT_VERSION} | {
            key: getattr(self, name) for key, name in _FIELD_BY_KEY.items()
        }
        lines = [f" {json.dumps(key)}: {json.dumps(value)}" for key, value in values.items()]
        return "{\n" + ",\n".join(lines).replace("], [", "],\n  [") + "\n}\n"

    @classmethod
    def load(cls, path: Path) -> "Model":
        """Read a model file. Raise an InputError if it is malformed or its format version is too new."""
        try:
            stored = json.loads(read_text(path))
            check_version(path, "version", stored["version"], FORMAT_VERSION)
            fields = {name: stored[key] for key, name in _FIELD_BY_KEY.items() if key in stored}
            model = cls(**convert_options("model", cls, fields))
            _ = model.automaton  # validates the parameters' ranges
        except (json.JSONDecodeError, UsageError) as error:
            raise InputError(f"{path} is not a valid PSO-CA model: {error}") from error
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{path} is not a PSO-CA model: expected a JSON object with a version"
            ) from error
        return model
