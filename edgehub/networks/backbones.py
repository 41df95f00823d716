"""Pinned checkpoints that several plugins use, so that each is downloaded once."""

from edgehub._utils.downloads import Download

DINOV2_SMALL = Download(
    "https://huggingface.co/facebook/dinov2-small/resolve/ed25f3a31f01632728cabb09d1542f84ab7b0056/model.safetensors",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    "facebook/dinov2-small (88 MB, Apache-2.0)",
)
