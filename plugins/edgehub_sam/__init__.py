"""The `sam` segmenter: SAM 2.1 on onnxruntime, prompted by points, boxes or a DINOv2 saliency map."""

from edgehub import Download, Licence, SegmenterSpec, hookimpl
from edgehub.networks.backbones import DINOV2_SMALL

CHECKPOINT = Download(
    "https://huggingface.co/facebook/sam2.1-hiera-tiny/resolve/de431c4043854a71d8101e17995dfe596bf101a5/model.safetensors",
    "48c14467e5cf9e51870511feb72c89688e82dd74523142c0538b663e193ac2a7",
    "facebook/sam2.1-hiera-tiny (156 MB, Apache-2.0)",
)


@hookimpl
def edgehub_segmenters() -> list[SegmenterSpec]:
    return [
        SegmenterSpec(
            "sam",
            "edgehub_sam.segmenter:Sam",
            "The subject of a photo, or the objects at points and in boxes",
            trained_on=("sa-1b", "sa-v", "lvd-142m"),
            licence=Licence("Apache-2.0", commercial_use=True),
            citation="Ravi et al., SAM 2, 2024; Oquab et al., DINOv2, 2023",
            downloads=(CHECKPOINT, DINOV2_SMALL),
        )
    ]
