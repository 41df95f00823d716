"""Published networks with their authors' weights: PiDiNet and LDC."""

from edgehub import DetectorSpec, hookimpl
from edgehub_peers.checkpoints import CHECKPOINTS


@hookimpl
def edgehub_detectors() -> list[DetectorSpec]:
    return [
        DetectorSpec(
            checkpoint.name,
            "edgehub_peers.detector:PeerDetector",
            checkpoint.summary,
            options={"checkpoint": checkpoint},
            trained_on=checkpoint.trained_on,
            licence=checkpoint.architecture.licence,
            citation=checkpoint.architecture.citation,
            extra="torch",
            downloads=(checkpoint.download,),
        )
        for checkpoint in CHECKPOINTS
    ]
