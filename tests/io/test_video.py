"""Video decoding and encoding: timing, audio, bit depth and HDR."""

import os
import struct
from fractions import Fraction
from functools import partial
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

import edgehub
from edgehub.datasets.shapes import generate_scene
from edgehub.imaging.intensity import IntensityRange
from edgehub.io.video.reader import VideoReader, read_frames
from edgehub.io.video.writer import write_video
from tests.support.media import decode_grey_frames, make_moving_step, write_clip

PLAYER_HTML = """<!doctype html><video src="out.mp4" muted></video><pre>failed</pre><script>
const video = document.querySelector("video");
video.onloadeddata = () => document.querySelector("pre").textContent =
  [video.videoWidth, video.videoHeight, video.duration.toFixed(1)].join(" ");
</script>"""


@pytest.fixture
def run_sobel(check_cli):
    return partial(check_cli, "detect", "-d", "sobel")


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "webm", "avi"])
@pytest.mark.parametrize("audio", ["aac", "pcm_s16le"])
def test_frames_timestamps_and_audio_are_preserved(run_sobel, suffix, audio):
    run_sobel(write_clip("clip.mov", audio_codec=audio), "-o", f"out.{suffix}")
    frames = decode_grey_frames(f"out.{suffix}")
    assert np.diff([time for time, _ in frames]) == pytest.approx([0.1] * 19, abs=0.002)
    assert [pixels[32].argmax() for _, pixels in frames] == pytest.approx(9.5 + 3 * np.arange(20), abs=1)
    with av.open(f"out.{suffix}") as container:
        assert sum(f.samples / f.sample_rate for f in container.decode(audio=0)) == pytest.approx(2, abs=0.15)


def test_variable_frame_rate_is_preserved(run_sobel):
    times = [0, 3, 50, 54, 170, 300]
    assert run_sobel(write_clip("clip.mkv", make_moving_step(6), times)).stdout == "clip.sobel.mp4\n"
    assert [time for time, _ in decode_grey_frames("clip.sobel.mp4")] == [time / 100 for time in times]


@pytest.mark.browser
def test_rotated_anamorphic_video_plays_upright_in_browser(run_sobel, run_in_browser):
    clip = write_clip("clip.mp4", pixel_aspect_ratio=Fraction(1, 2), audio_codec="aac")
    content = bytearray(clip.read_bytes())
    struct.pack_into(
        ">5i", content, content.index(b"tkhd") + 44, 0, -65536, 0, 65536, 0
    )  # the display matrix
    clip.write_bytes(content)
    run_sobel(clip, "-o", "out.mp4")
    first = decode_grey_frames("out.mp4")[0][1]
    assert abs(first[:, 32].argmax() - 85.5) <= 1  # anticlockwise rotation moves the left side to the bottom
    assert run_in_browser(PLAYER_HTML) == ["128 96 2.0"]


def test_trimmed_clip_is_accepted(run_sobel):
    frames = make_moving_step(25)
    run_sobel(write_clip("clip.mp4", frames, range(-150, 100, 10)))
    assert len(decode_grey_frames("clip.sobel.mp4")) == 10


@pytest.mark.parametrize("name", ["clip.avi", "clip.mkv", "clip.mp4"])
def test_truncated_clip_fails_without_output(run_sobel, name):
    frames = [generate_scene(k)[:64, :96] for k in range(20)]
    clip = write_clip(name, frames, options={"movflags": "faststart"} if "mp4" in name else None)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    result = run_sobel(clip, exit_code=1)
    assert "truncated or damaged video" in result.stderr
    assert os.listdir() == [name]


def test_non_utf8_name_is_accepted_and_playlist_is_rejected():
    name = os.fsdecode(b"caf\xe9: 1.mp4")
    write_clip("clip.mp4").rename(name)
    write_clip("other.mp4")
    Path("list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    batch_result = edgehub.detect_files([name, "list.mp4"], "canny")
    assert len(batch_result.written) == 1
    assert list(batch_result.failed) == ["list.mp4"]


def test_batch_continues_after_failed_video(monkeypatch):
    def write_or_fail(path, frames, source):
        if source.path.name == "a.mp4":
            raise KeyError("unexpected")
        write_video(path, frames, source)

    monkeypatch.setattr("edgehub.io.video.writer.write_video", write_or_fail)
    batch_result = edgehub.detect_files([write_clip("a.mp4"), write_clip("b.mp4")], "sobel")
    assert batch_result.failed == {"a.mp4": "a.mp4: KeyError: 'unexpected'"}
    assert batch_result.written == [Path("b.sobel.mp4")]


def test_stale_frame_outputs_are_removed(run_sobel):
    for count in (20, 5):
        run_sobel(write_clip("clip.mp4", make_moving_step(count)), "-o", "frames/")
        assert sorted(os.listdir("frames/clip.sobel")) == [
            f"{number:06}.png" for number in range(1, count + 1)
        ]


def write_lossless_clip(path, arrays, source_format, pixel_format, transfer=None):
    with av.open(path, "w") as output:
        stream = output.add_stream("ffv1", 10)
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt = arrays[0].shape[:2], pixel_format
        if transfer:
            context.color_trc = transfer
        for pixels in arrays:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, source_format)))
        output.mux(stream.encode())
    return path


def read_all_frames(path, range_option="auto", band=None):
    return np.array(list(read_frames(VideoReader(Path(path), 10**6), range_option, band)[0]))


def test_high_bit_depth_frames_share_one_range(run_sobel):
    steps = [
        np.uint16(100 + (frame[..., 0] > 0) * height)
        for frame, height in zip(make_moving_step(2), (1000, 4000), strict=True)
    ]
    result = run_sobel(write_lossless_clip("source.mkv", steps, "gray16le", "gray16le"), "-o", "auto.mkv")
    assert result.stderr.count("from 100 to 4100") == 1
    dim, bright = (int(pixels.max()) for _, pixels in decode_grey_frames("auto.mkv"))
    assert 20 < dim < bright
    assert read_all_frames("source.mkv").max((1, 2)) == pytest.approx([0.25, 1])
    assert (
        "intensities are normalised"
        not in run_sobel("source.mkv", "-o", "set.mkv", "--range", "100,1100").stderr
    )
    assert [pixels.max() for _, pixels in decode_grey_frames("set.mkv")] == [bright, bright]


def test_flash_frame_does_not_set_range():
    frames = [np.uint16(80 + 20 * (frame[..., 0] > 0)) for frame in make_moving_step(6)]
    frames[3] += 800
    denoised = read_all_frames(write_lossless_clip("flash.mkv", frames, "gray16le", "gray16le"))
    assert np.ptp(denoised, axis=(1, 2)).tolist() == [1, 1, 1, 0, 1, 1]


def test_band_range_is_in_stored_values():
    frame = np.uint16((make_moving_step(1)[0] > 0) * [1000, 40, 0]) << 6
    write_lossless_clip("source.mkv", [frame], "rgb48le", "gbrp10le")
    assert read_all_frames("source.mkv", band=2).max() == 1
    assert read_all_frames("source.mkv", IntensityRange(0, 80), band=2).max() == pytest.approx(0.5, abs=0.02)


def write_hdr_clip(nits, transfer):
    """Encode linear light, in cd/m² with BT.2020 primaries, as BT.2100 specifies."""
    if transfer == "PQ":
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        luminance = (nits @ [0.2627, 0.678, 0.0593] / 1000).clip(1e-9)[..., None]
        scene_light = nits / 1000 * luminance ** (-0.2 / 1.2)
        upper = 0.17883277 * np.log((12 * scene_light - 0.28466892).clip(1e-9)) + 0.55991073
        signal = np.where(scene_light <= 1 / 12, np.sqrt(3 * scene_light), upper)
    stored = [np.uint16(signal * 65535)]
    return write_lossless_clip("hdr.mkv", stored, "rgb48le", "gbrp12le", {"PQ": 16, "HLG": 18}[transfer])


@pytest.mark.parametrize("transfer", ["PQ", "HLG"])
def test_hdr_overlay_matches_equivalent_sdr(run_sobel, transfer):
    sdr = generate_scene(3)[:120, :160].clip(20)
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    hdr = write_hdr_clip(203 * (sdr / 255) ** 2.4 @ np.transpose(to_bt2020), transfer)
    assert f"is HDR ({transfer})" in run_sobel(hdr, "--overlay", "-o", "a.mkv").stderr
    run_sobel(write_lossless_clip("sdr.mkv", [sdr], "rgb24", "bgr0"), "--overlay", "-o", "b.mkv")
    assert np.abs(read_all_frames("a.mkv") - read_all_frames("b.mkv").astype(int)).mean() < 1


def test_hdr_highlights_are_compressed_without_clipping():
    nits = np.broadcast_to(np.repeat([20.0, 250, 1000], 16)[:, None], (16, 48, 3))
    shadow, bright, brightest = read_all_frames(write_hdr_clip(nits, "PQ"))[0, 0, ::16, 1].astype(int)
    assert shadow == 97
    assert brightest == 255
    assert bright < 240


def write_sync_clip(path, codecs, video_start=0.0, audio_start=0.0, audio_formats=(("mono", 48000),)):
    """Write a clip with a flash and a beep at 2 s. `audio_formats` are successive audio layouts and rates."""
    with av.open(path, "w", "mpegts" if path.endswith("MTS") else None) as output:
        stream = output.add_stream(codecs[0], 25, width=96, height=64)
        track = output.add_stream(codecs[1], audio_formats[0][1], layout=audio_formats[0][0])
        output.start_encoding()
        for tick in range(round(video_start * 25), 75):
            frame = av.VideoFrame.from_ndarray(make_moving_step(1)[0] * (tick >= 50), "rgb24")
            frame.pts = tick
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
        bounds = np.linspace(audio_start, 3, len(audio_formats) + 1)
        for (layout, rate), start, end in zip(audio_formats, bounds, bounds[1:], strict=False):
            encoder = av.CodecContext.create(codecs[1], "w")
            encoder.sample_rate, encoder.layout, encoder.format = rate, layout, encoder.codec.audio_formats[0]
            times = np.arange(start, end - 0.04, 1 / rate)
            wave = np.tile(np.float32(0.5 * np.sin(times * 3000) * (times >= 2)), (encoder.channels, 1))
            audio = av.AudioFrame.from_ndarray(wave, "fltp", layout)
            audio.sample_rate, audio.time_base, audio.pts = rate, Fraction(1, rate), round(start * rate)
            for packet in [*encoder.encode(audio), *encoder.encode()]:
                packet.stream = track
                output.mux(packet)
    return path


def measure_audio_delay(path):
    flash = next(time for time, pixels in decode_grey_frames(path) if pixels.max() > 100)
    with av.open(path) as container:
        for stored in container.decode(audio=0):
            (frame,) = av.AudioResampler("fltp").resample(stored)
            if (is_loud := np.abs(frame.to_ndarray()[0]) > 0.1).any():
                return frame.time + is_loud.argmax() / frame.rate - flash


AUDIO_CASES = {
    "late audio": ("in.mkv", ("mpeg4", "mp3"), 0, 0.6),
    "late video": ("in.mkv", ("mpeg4", "mp3"), 0.6, 0),
    "both late": ("in.mpg", ("mpeg2video", "mp2"), 0.56, 0.56),
    "camcorder": ("in.MTS", ("libx264", "ac3"), 1.4, 1.2),
    "8 kHz": ("in.avi", ("mpeg4", "mp3"), 0, 0, [("mono", 8000)]),
    "changing": ("in.mkv", ("mpeg4", "ac3"), 0, 0, [("stereo", 44100), ("5.1(side)", 48000)]),
}


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "webm", "avi"])
@pytest.mark.parametrize("case", AUDIO_CASES)
def test_audio_stays_synchronised(run_sobel, case, suffix):
    source = write_sync_clip(*AUDIO_CASES[case])
    run_sobel(source, "-o", f"out.{suffix}")
    assert measure_audio_delay(f"out.{suffix}") == pytest.approx(measure_audio_delay(source), abs=0.03)


def test_interlaced_video_is_deinterlaced():
    fields = make_moving_step(20)
    is_odd = np.arange(64)[:, None, None] % 2
    interlaced = [np.where(is_odd, fields[k], fields[k + 1]) for k in range(0, 20, 2)]
    frames = read_all_frames(write_clip("clip.ts", interlaced, encoder_options={"x264-params": "bff=1"}))
    assert len(frames) == 10
    assert np.abs(np.diff(frames[1:-1].astype(int), axis=1)).max() < 60


def test_clip_may_start_between_keyframes(run_sobel):
    clip = write_clip("clip.ts", [generate_scene(k)[:64, :96] for k in range(20)], encoder_options={"g": "5"})
    clip.write_bytes(clip.read_bytes()[188 * 30 :])
    run_sobel(clip)
    assert 15 <= len(decode_grey_frames("clip.sobel.mp4")) < 20


def test_animated_gif_is_read_as_video_for_video_output(run_sobel):
    first, *rest = map(Image.fromarray, make_moving_step(3))
    first.save("moving.gif", save_all=True, append_images=rest, duration=[100, 300, 100])
    first.save("still.gif")
    run_sobel("moving.gif", "-o", "moving.sobel.mp4")
    assert [time for time, _ in decode_grey_frames("moving.sobel.mp4")] == [0, 0.1, 0.4]
    assert run_sobel("moving.gif").stdout == "moving.sobel.png\n"
    assert "still.gif is read as an image" in run_sobel("still.gif", "-o", "out.mp4", exit_code=2).stderr
