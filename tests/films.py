"""Films whose every frame and sample is known."""

from fractions import Fraction

import av
import numpy as np

SAMPLES = 48_000


def write_media(
    path, frames=(), sound=None, sound_from=0.0, gap=(0, 0), codecs=("libx264", "aac"), **options
):
    """`frames` are pairs of a time and an RGB image. No sound is written for the times in `gap`."""
    packets = []
    with av.open(path, "w", options=options) as file:
        if frames:
            steady = codecs[0] != "libx264"  # those codecs count in frames
            clock = Fraction(1, 25 if steady else 1000)
            picture = file.add_stream(codecs[0], 25, {"bf": "2", "qmax": "4", "b_strategy": "0"})
            picture.codec_context.height, picture.codec_context.width = frames[0][1].shape[:2]
            picture.codec_context.time_base = clock
        if sound is not None:
            speaker = file.add_stream(codecs[1], SAMPLES, layout="stereo")
        for time, image in frames:
            frame = av.VideoFrame.from_ndarray(image, "rgb24")
            frame.pts, frame.time_base = round(time / clock), clock
            packets += picture.encode(frame)
        packets += picture.encode() if frames else []
        if sound is not None:
            for first in range(0, len(sound), 960):
                if not gap[0] <= (time := sound_from + first / SAMPLES) < gap[1]:
                    part = np.tile(sound[first : first + 960].astype(np.float32), (2, 1))
                    block = av.AudioFrame.from_ndarray(part, "fltp", "stereo")
                    block.rate, block.time_base = SAMPLES, Fraction(1, SAMPLES)
                    block.pts = round(time * SAMPLES)
                    packets += speaker.encode(block)
            packets += speaker.encode()
        file.mux(packets)
    return path


def flashes(times, starts, length=0.12):
    """Black frames at `times`, white from each of the `starts` on."""
    lit = [any(start - 1e-6 <= time < start + length - 1e-6 for start in starts) for time in times]
    return [(t, np.full((32, 48, 3), 255 * on, np.uint8)) for t, on in zip(times, lit, strict=True)]


def beeps(seconds, starts, length=0.12):
    """A tone of 1 kHz from each of the `starts` on."""
    time = np.arange(round(seconds * SAMPLES)) / SAMPLES
    on = sum((time >= start) & (time < start + length) for start in starts)
    return 0.5 * on * np.sin(2000 * np.pi * time)
