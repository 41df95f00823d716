"""Print the flicker table of docs/video.md: `python benchmarks/flicker.py`."""

import tempfile
from pathlib import Path

import av
import cv2
import numpy as np
from skimage import data

import edgehub

FRAME_COUNT, FRAME_SIZE = 30, (160, 128)
DETECTORS = ("canny", "fdc-tiny")
PHOTO = cv2.resize(data.astronaut(), (192, 192), interpolation=cv2.INTER_AREA)
# (name, noise sigma in grey levels, codec, camera speed, object speed). Speeds are in pixels per frame.
CLIPS = (
    ("still", 4, "ffv1", 0, 0),
    ("still, in H.264", 6, "libx264", 0, 0),
    ("an object moves 0.3 pixels per frame", 5, "ffv1", 0, 0.3),
    ("the camera pans 0.25 pixels per frame, in H.264", 1, "libx264", 0.25, 0),
)


def render_scene(camera_offset: float, object_offset: float | None) -> np.ndarray:
    image = cv2.warpAffine(PHOTO, np.array([[1, 0, -camera_offset], [0, 1, 0]], float), FRAME_SIZE).astype(
        float
    )
    if object_offset is not None:
        y, x = np.indices(FRAME_SIZE[::-1])
        disc = (14 - np.hypot(y - 64, x - 110 - object_offset)).clip(0, 1)[..., None]
        image += disc * (40 - image)
    return image


def write_clip(path: Path, noise_sigma: float, codec: str, camera_speed: float, object_speed: float) -> None:
    rng = np.random.default_rng(0)
    with av.open(str(path), "w") as output:
        stream = output.add_stream(codec, 25)
        stream.codec_context.width, stream.codec_context.height = FRAME_SIZE
        stream.codec_context.pix_fmt = "bgr0" if codec == "ffv1" else "yuv420p"
        for index in range(FRAME_COUNT):
            clean = render_scene(camera_speed * index, object_speed * index if object_speed else None)
            pixels = np.rint(rng.normal(clean, noise_sigma)).clip(0, 255).astype(np.uint8)
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        output.mux(stream.encode())


def measure_flicker(clip: Path, detector: str, steady: bool) -> float:
    """Return the index of pixels that change between frames, as a fraction of the edge pixels."""
    output_path = clip.with_name("edges.mkv")
    edgehub.detect_files(
        clip, detector, output=output_path, thin=True, threshold="auto", steady=steady, force=True
    )
    with av.open(str(output_path)) as container:
        edge_masks = np.array([frame.to_ndarray(format="gray") > 127 for frame in container.decode(video=0)])
    return (edge_masks[1:] != edge_masks[:-1]).sum() / edge_masks[1:].sum()


def main() -> None:
    print("| clip | noise, in grey levels |", *(f"`{name}` | with `--steady` |" for name in DETECTORS))
    print("|---" * (2 + 2 * len(DETECTORS)) + "|")
    with tempfile.TemporaryDirectory() as directory:
        for name, noise_sigma, *clip_arguments in CLIPS:
            write_clip(clip := Path(directory, "clip.mkv"), noise_sigma, *clip_arguments)
            fractions = (
                measure_flicker(clip, detector, steady) for detector in DETECTORS for steady in (False, True)
            )
            print(f"| {name} | {noise_sigma} |", *(f"{fraction:.0%} |" for fraction in fractions))


if __name__ == "__main__":
    main()
