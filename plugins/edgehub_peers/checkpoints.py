"""The authors' checkpoints, pinned by commit and hash, and how each architecture is run."""

import pkgutil
from dataclasses import dataclass
from typing import Any

from edgehub import Download, Licence, Preprocess


@dataclass(frozen=True, kw_only=True)
class Architecture:
    """What the checkpoints of one publication have in common.

    Args:
        module_class: The `module:attribute` of its `CheckpointModule`.
        base_url: The URL of the checkpoints' directory, at a pinned commit.
        preprocess: The normalisation with which the authors trained.
        reach: The receptive field's radius in pixels, or None if it is unbounded.
        max_side: The default limit on an image's side, in pixels.
    """

    module_class: str
    base_url: str
    preprocess: str | Preprocess
    licence: Licence
    citation: str
    reach: int | None = None
    max_side: int | None = None


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """One file of trained weights.

    Args:
        path: The file's path below the architecture's `base_url`.
        threshold: The default threshold, selected on training images.
    """

    architecture: Architecture
    name: str
    summary: str
    path: str
    sha256: str
    megabytes: float
    trained_on: tuple[str, ...]
    threshold: float

    @property
    def download(self) -> Download:
        about = f"{self.name} ({self.megabytes:g} MB, {self.architecture.licence})"
        return Download(f"{self.architecture.base_url}/{self.path}", self.sha256, about)

    def load_module(self) -> Any:
        """Return the torch module that maps RGB in [0, 1], (N, 3, H, W), to logits."""
        import torch

        from edgehub.networks.torch_runtime import prepend_normalisation

        content = torch.load(self.download.fetch(), map_location="cpu", weights_only=True)
        module = pkgutil.resolve_name(self.architecture.module_class)(content)
        return prepend_normalisation(module.eval(), self.architecture.preprocess)


_GITHUB_URL = "https://raw.githubusercontent.com"
_PIDINET = Architecture(
    module_class="edgehub_peers.networks:PiDiNet",
    base_url=f"{_GITHUB_URL}/hellozhuo/pidinet/d21aa881ed9c628571636fad39acfe1fad517ebd/trained_models",
    preprocess="imagenet",
    licence=Licence("weights: research only", commercial_use=False, open_alternative="fdc-open"),
    citation="Su et al., Pixel Difference Networks for Efficient Edge Detection, 2021",
    reach=192,
)
_LDC = Architecture(
    module_class="edgehub_peers.networks:LDC",
    base_url=f"{_GITHUB_URL}/xavysp/LDC/8b6e3280c03b6a7cd81beb4bc2ba4edde99b789c/checkpoints",
    preprocess=Preprocess("bgr", 255, (103.939, 116.779, 123.68)),
    licence=Licence("weights: no licence stated", commercial_use=False, open_alternative="fdc-open"),
    citation="Soria et al., LDC: Lightweight Dense CNN for Edge Detection, 2022",
    max_side=2048,  # bounds the memory, because group normalisation prevents tiling
)
_PIDINET_TRAINING_DATA = ("bsds500:train+val", "pascal-context")

CHECKPOINTS = (
    Checkpoint(
        architecture=_PIDINET,
        name="pidinet",
        summary="Object outlines: PiDiNet, with its authors' weights",
        path="table5_pidinet.pth",
        sha256="80860ac267258b5f27486e0ef152a211d0b08120f62aeb185a050acc30da486c",
        megabytes=2.9,
        trained_on=_PIDINET_TRAINING_DATA,
        threshold=0.62,
    ),
    Checkpoint(
        architecture=_PIDINET,
        name="pidinet-small",
        summary="PiDiNet at half the width",
        path="table5_pidinet-small.pth",
        sha256="55740e3a0e6c4c3f82a921902851a86be6ad5a144db29add4ab57e1a22007f76",
        megabytes=0.8,
        trained_on=_PIDINET_TRAINING_DATA,
        threshold=0.69,
    ),
    Checkpoint(
        architecture=_PIDINET,
        name="pidinet-tiny",
        summary="PiDiNet at a third of the width",
        path="table5_pidinet-tiny.pth",
        sha256="e32b23fff6c1cb9bd4385a1d615023346fc2e3f2f3a8db7f78cc4ce95a14730c",
        megabytes=0.4,
        trained_on=_PIDINET_TRAINING_DATA,
        threshold=0.64,
    ),
    Checkpoint(
        architecture=_LDC,
        name="ldc",
        summary="All visible edges: LDC, with its authors' weights for BIPED",
        path="BIPED/16/16_model.pth",
        sha256="d236d6bf243159c6e1ae9d18d28e06bb7d2575ccb14a30180b84a3ff8452244b",
        megabytes=2.8,
        trained_on=("biped:train",),
        threshold=0.56,
    ),
    Checkpoint(
        architecture=_LDC,
        name="ldc-brind",
        summary="LDC, trained on BRIND's annotations of BSDS500's images",
        path="BRIND/11/11_model.pth",
        sha256="0124eba52015185b1a3aa301a90cc815f4ecb80b180cfecdca899e33826023ab",
        megabytes=2.8,
        trained_on=("brind:train", "bsds500:train+val"),
        threshold=0.5,
    ),
    Checkpoint(
        architecture=_LDC,
        name="ldc-mdbd",
        summary="LDC, trained on MDBD (Multicue)",
        path="MDBD/5/5_model.pth",
        sha256="63fcc128584f043340bc5574688e37effcb9d1b34ec727cad14a30f3d02e10fe",
        megabytes=2.8,
        trained_on=("multicue-edge:all", "multicue-boundary:all"),
        threshold=0.15,
    ),
)
