"""Stimulus features: text windows, shared frames, pixels, memory over a long film, and the cache."""

import shutil
import tempfile
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.harness import Comparison, isolated, timed
from brainnb.core.cache import Cache
from brainnb.simulate.film import write_film
from brainnb.stimulus.encoders import find_encoders
from brainnb.stimulus.extraction import extract_all
from brainnb.stimulus.media import open_film
from brainnb.stimulus.transcripts import Word


def text():
    """The peer's passes, each over a word and the 1,023 before it, are timed for every 150th word."""
    (encoder,) = find_encoders(["smollm2"], "cpu", Cache())
    prose = (Path(__file__).parents[1] / "LICENSE").read_text().split()[:1500]
    words = [Word(word, 0.4 * n, 0.4 * n + 0.3) for n, word in enumerate(prose)]
    list(encoder.vectors(words[:8]))
    ours, _ = timed(lambda: list(encoder.vectors(words)))
    tokens, edges = encoder.tokens(words)
    windows = [tokens[edges[max(n - 1023, 0)] : edges[n + 1]] for n in range(75, 1500, 150)]
    sample, _ = timed(
        lambda: [encoder.layer_groups({"input_ids": [w]}, use_cache=False) for w in windows]
    )
    peer, notes = "one pass for each word", "10 of its 1,500 passes timed"
    yield Comparison("SmolLM2-135M, 1,500 words", ours, peer, sample * 150, 10, notes)


def _recode(source, target):
    """H.264 with grain and a key frame every 2 s, as films have."""
    grain = np.random.default_rng(0).integers(0, 12, (800, 960, 1), np.uint8)
    with av.open(source) as old, av.open(target, "w") as new:
        stream = new.add_stream(
            "libx264", 16, {"preset": "veryfast", "g": "32"}, width=960, height=720
        )
        for number, frame in enumerate(old.decode(video=0)):
            image = frame.to_ndarray(width=960, height=720, format="rgb24") // 2
            image += grain[number % 80 :][:720]
            new.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")))
        new.mux(stream.encode())
    return target


def _windows_apart(encoder, film):
    """Seek to each window, decode it and resize its frames. Returns how many were decoded."""
    decoded = 0
    for end in np.arange(1, film.bins + 1) / 2:
        window = []
        for time, frame in film.decode(film.picture, max(end - 4, 0)):
            decoded += 1
            if time >= end:
                break
            window += [encoder._prepare(film, frame)] if time >= end - 4 else []
        np.stack(window[:1] * (64 - len(window)) + window)
    return decoded


def _pillow_pixels(path):
    with av.open(path) as file:
        file.streams.video[0].codec_context.thread_type = "AUTO"
        images = (
            Image.fromarray(frame.to_ndarray(format="rgb24")) for frame in file.decode(video=0)
        )
        small = np.stack([image.resize((16, 16), Image.BOX) for image in images])
    return small.reshape(-1, 8, 768).mean(axis=1) / 255


def _extract(path, encoders, cache):
    return extract_all([(path, None)], encoders, cache=Cache(cache))[0]


def _tiny_models(folder):
    """The picture and sound models of `paper` with few random weights, so that 20 minutes are quick."""
    import transformers as hf

    tiny = {"hidden_size": 12, "num_hidden_layers": 1, "num_attention_heads": 1}
    predictor = {"pred_hidden_size": 12, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 1}
    hf.VJEPA2Model(hf.VJEPA2Config(crop_size=32, **tiny, **predictor)).save_pretrained(
        folder / "vjepa"
    )
    config = hf.Wav2Vec2BertConfig(**tiny, intermediate_size=8, position_embeddings_type="rotary")
    for part in (hf.Wav2Vec2BertModel(config), hf.SeamlessM4TFeatureExtractor()):
        part.save_pretrained(folder / "w2v")
    return [str(folder / "vjepa"), str(folder / "w2v")]


def frames():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = _recode(write_film(folder / "small.mp4", 16), folder / "film.mp4")
        (folder / "config.json").write_text('{"model_type": "vjepa2", "crop_size": 256}')
        (encoder,), film = find_encoders([name], "cpu", Cache(folder)), open_film(path)
        next(encoder.windows(film, 0))
        ours, _ = timed(lambda: sum(1 for _ in encoder.windows(film, 0)))
        theirs, decoded = timed(_windows_apart, encoder, film)
        notes = f"the film has {16 * 16} frames; the peer decodes {decoded:,}"
        yield Comparison(
            "V-JEPA's windows, 16 s of 720p", ours, "each decoded apart", theirs, 2, notes
        )

        ours, features = timed(_extract, path, ["pixels"], folder / "cache")
        theirs, expected = timed(_pillow_pixels, path, repeats=2)
        notes = f"values differ by {np.abs(features['pixels'] - expected).max():.3f} at most"
        yield Comparison("Pixels, 16 s of 720p", ours, "PyAV and Pillow", theirs, 2, notes)


def _timed_extraction(path, encoders, cache):
    return timed(_extract, path, encoders, cache)[0]


def long_film():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        encoders, measured = ["basic", *_tiny_models(folder)], []
        for minutes in (2, 20):
            path = write_film(folder / f"{minutes}.mp4", 60 * minutes)
            measured += isolated(_timed_extraction, path, encoders, folder / "cache")
        _, short_peak, first, long_peak = measured
        copy = Path(shutil.copy(path, folder / "renamed.mp4"))
        shutil.copy(path.with_suffix(".transcript.tsv"), copy.with_suffix(".transcript.tsv"))
        again = _timed_extraction(copy, encoders, folder / "cache")
        notes = f"the first call peaks at {long_peak:.2f} GiB, and at {short_peak:.2f} GiB for 2 minutes"
        yield Comparison(
            "Five encoders again, 20 minutes", again, "the first call", first, 100, notes
        )


BENCHMARKS = {"text": text, "frames": frames, "long-film": long_film}
