"""From film files to features: planted flashes and beeps, transcripts, the cache, and bad input."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pytest
from films import SAMPLES, beeps, flashes, write_media
from hypothesis import given
from hypothesis import strategies as st

from brainnb import InputError, Reading, read_manifest
from brainnb.analyses.representations import compare_representations
from brainnb.core.cache import Cache
from brainnb.run.cli import main
from brainnb.simulate.film import write_film, write_film_study
from brainnb.stimulus.extraction import extract_all, extract_features
from brainnb.stimulus.media import as_rgb, frames_at, open_film
from brainnb.stimulus.simple import Pixels, sum_words
from brainnb.stimulus.speech import without_pauses
from brainnb.stimulus.transcripts import Word, read_transcript, write_transcript

STEADY = np.arange(200) / 25
# Slow for 4 s, then fast: counting frames at the mean rate would be seconds out.
VARIABLE = np.r_[0:2:0.5, 2.2, 2.32, 3, 3.5, 4:8:0.02]
FLASHES, BEEPS = (2.2, 6.68), (1.7, 5.2)


def lit_bins(features):
    light, power = features["pixels"].mean(axis=1), (10 ** (features["spectrum"] / 10)).sum(axis=1)
    return np.flatnonzero(light > 0.05).tolist(), np.flatnonzero(power > 0.003).tolist()


@pytest.mark.parametrize(
    ("name", "times", "sound_from", "codecs"),
    [
        ("steady.mp4", STEADY, 0, ("libx264", "aac")),
        ("variable.mp4", VARIABLE, 0, ("libx264", "aac")),
        ("variable.mkv", VARIABLE, 0, ("libx264", "libopus")),
        ("late-picture.mp4", STEADY[40:], 0, ("libx264", "aac")),
        ("late-picture.mkv", STEADY[40:], 0, ("libx264", "flac")),
        ("late-sound.mp4", STEADY, 1.2, ("libx264", "aac")),
        ("late-sound.mkv", STEADY, 1.2, ("libx264", "aac")),
        ("late-sound.ts", STEADY, 1.2, ("libx264", "aac")),
        ("old.avi", STEADY, 0, ("mpeg4", "libmp3lame")),
        ("old.mpg", STEADY, 0, ("mpeg2video", "mp2")),
    ],
)
def test_flashes_and_beeps_land_in_their_bins(tmp_path, name, times, sound_from, codecs):
    sound = beeps(8, BEEPS)[round(sound_from * SAMPLES) :]
    path = write_media(tmp_path / name, flashes(times, FLASHES), sound, sound_from, codecs=codecs)
    with av.open(path) as file:
        assert av.video.frame.PictureType.B in {frame.pict_type for frame in file.decode(video=0)}
    features = extract_features(path)
    assert len(features["pixels"]) == len(features["spectrum"]) == 16
    assert lit_bins(features) == ([4, 13], [3, 10])
    # A flash of 0.12 s fills 24% of its bin, and a beep has the mean square 0.125 for as long.
    np.testing.assert_allclose(features["pixels"][[4, 13]], 0.24, atol=0.01)
    np.testing.assert_allclose((10 ** (features["spectrum"][3] / 10)).sum(), 0.03, rtol=0.15)


@pytest.mark.parametrize("name", ["film.ts", "film.mkv", "film.mp4"])
def test_time_starts_with_the_earliest_stream_and_a_gap_in_the_sound_keeps_its_length(
    tmp_path, name
):
    frames = [(time + 30, image) for time, image in flashes(STEADY[25:], FLASHES)]
    codecs = ("libx264", "libopus" if name == "film.mp4" else "mp2")
    gap = (0, 0) if name == "film.mp4" else (33, 34.2)
    path = write_media(tmp_path / name, frames, beeps(8, BEEPS), 30, gap, codecs)
    assert lit_bins(extract_features(path)) == ([4, 13], [3, 10])


def test_pixels_are_area_means_of_the_real_film(real_data):
    path = real_data / "video/bigbuckbunny.mp4"
    with av.open(path) as file:
        frames = [
            f.to_ndarray(format="rgb24")
            for f, _ in zip(file.decode(video=0), range(25), strict=False)
        ]
    small = np.stack([f.reshape(16, 45, 16, 80, 3).mean(axis=(1, 3)).ravel() for f in frames]) / 255
    features = extract_features(path, ["pixels", "still-pixels"])
    assert features["pixels"].shape == (11, 768)
    means = small.repeat(2, axis=0).reshape(2, 25, -1).mean(axis=1)
    np.testing.assert_allclose(features["pixels"][:2], means, atol=0.02)
    np.testing.assert_allclose(features["still-pixels"][:2], small[[6, 18]], atol=0.02)


def test_frames_are_shown_upright_and_with_square_pixels(tmp_path):
    image = np.zeros((32, 48, 3), np.uint8)
    image[:8] = 255
    with av.open(tmp_path / "phone.mp4", "w") as file:
        stream = file.add_stream("libx264", 25, width=48, height=32)
        stream.codec_context.sample_aspect_ratio = 2
        stream.set_display_rotation(90)
        file.mux(stream.encode(av.VideoFrame.from_ndarray(image, "rgb24")) + stream.encode())
    film = open_film(tmp_path / "phone.mp4")
    (shown,) = frames_at(film, [0], lambda frame: as_rgb(film, frame))
    assert shown.shape == (96, 32, 3)
    assert shown[:, :6].min() > 240 and shown[:, 10:].max() < 15  # the top is now on the left


@pytest.mark.parametrize("sound", [None, np.zeros(8 * SAMPLES)])
def test_a_silent_film_has_a_missing_modality(tmp_path, sound):
    features = extract_features(write_media(tmp_path / "film.mp4", flashes(STEADY, []), sound))
    assert list(features) == ["pixels"]
    assert "film.mp4 has no sound, so 'spectrum' is a missing modality." in features.notes


@pytest.mark.parametrize(
    ("name", "options"), [("a.mp4", {}), ("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})]
)
@pytest.mark.parametrize("share", [0.3, 0.8])
def test_a_truncated_film_is_refused(tmp_path, name, options, share):
    rng = np.random.default_rng(0)
    frames = [(time, rng.integers(0, 255, (32, 32, 3), np.uint8)) for time in STEADY[:100]]
    whole = write_media(tmp_path / name, frames, **options).read_bytes()
    (tmp_path / name).write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match=rf"{name} is truncated.*again"):
        extract_features(tmp_path / name)


@pytest.fixture
def film(tmp_path):
    return write_film(tmp_path / "film.mp4", seconds=12)


def test_a_film_whose_tags_are_not_utf8_opens(film):
    content, duration = film.read_bytes(), open_film(film).duration
    assert b"Lavf" in content
    film.write_bytes(content.replace(b"Lavf", "Café".encode("latin-1")))
    assert open_film(film).duration == duration


def test_features_are_cached_by_content(film, tmp_path, monkeypatch):
    first = np.array(extract_features(film)["pixels"])
    with monkeypatch.context() as patch:
        patch.setattr(av, "open", None)
        assert np.array_equal(
            extract_features(shutil.copy(film, tmp_path / "b.mp4"))["pixels"], first
        )
    before = np.array(extract_features(film)["words"])
    write_film(film, seconds=12, seed=1)
    assert not np.allclose(extract_features(film)["pixels"], first)
    film.with_suffix(".transcript.tsv").write_text("word,onset,duration\nnone,1,0.2")
    assert np.flatnonzero(extract_features(film)["words"].any(axis=1)).tolist() == [2]
    assert before.any(axis=1).sum() > 1


@pytest.mark.parametrize("size", [0, 40, 128, 700, 5000, 30_000, 10**6])
@pytest.mark.parametrize("encoder", ["pixels", "spectrum", "words"])
def test_interrupted_work_resumes_from_any_byte(film, tmp_path, encoder, size):
    def extract():
        return extract_all([(film, None)], [encoder], cache=Cache(tmp_path))[0].files[encoder]

    whole = (file := extract()).read_bytes()
    file.rename(file.with_suffix(".unfinished")).write_bytes(whole[:size])
    assert extract().read_bytes() == whole


def test_resuming_repeats_no_finished_bin(film, tmp_path, monkeypatch):
    starts, encode = [], Pixels.encode

    def five_bins(self, film, words, start):
        starts.append(start)
        for number, row in enumerate(encode(self, film, words, start)):
            if number == 5 and len(starts) < 3:
                raise KeyboardInterrupt
            yield row

    monkeypatch.setattr(Pixels, "encode", five_bins)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            extract_all([(film, None)], ["pixels"], cache=Cache(tmp_path))
    assert len(extract_all([(film, None)], ["pixels"], cache=Cache(tmp_path))[0]["pixels"]) == 24
    assert starts == [0, 5, 10]


SPOKEN = [("None", 1.0, 1.4), ("null", 1.4, 1.8), ("Nan's", 3.0, 3.5)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "word\tonset\tduration\nNan's\t3\t.5\nNone\t1\t0.4\nnull\t1.4\t0.4\nn/a\t2\t1\n"),
        ("a.csv", "Film 1\n\nStart;End;Text\r1,0;1,8;None null\r3,0;3,5;Nan's\r"),
        (
            "a.srt",
            "1\n00:00:01,000 --> 00:00:01,800\n- <i>None</i>\n- null\n\n2\n00:00:02,000 --> "
            "00:00:03,000\n[MUSIC] ♪\n3\n00:00:03,000 --> 00:00:03,500 X1:0\n{\\an8}Nan&#39;s",
        ),
        (
            "a.vtt",
            "WEBVTT\n\n00:01.000 --> 00:01.800\nNone null\n\nid\n00:03.0 --> 00:03.5\nNan's\n",
        ),
    ],
)
def test_transcripts_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_text(text, newline="")
    assert list(read_transcript(tmp_path / name)) == SPOKEN


def test_the_algonauts_transcript_and_our_own_read_back(real_data, tmp_path):
    words = read_transcript(real_data / "algonauts2025-meta/transcript_example.tsv")
    assert [words[n] for n in (0, 4, 6)] == [
        ("The", 1.7, 1.85),
        ("isn't", 3.5, 3.8),
        ("None", 6.2, 6.6),
    ]
    words += (Word('="x"', 9, 10),)
    write_transcript(tmp_path / "words.tsv", words)
    assert read_transcript(tmp_path / "words.tsv") == words


def test_a_transcript_in_milliseconds_is_refused(film):
    film.with_suffix(".transcript.tsv").write_text("word,onset,duration\nhello,1500,200")
    with pytest.raises(InputError, match=r"a word at 1500 s, but film.mp4 lasts 12.\d s"):
        extract_features(film)


@given(st.lists(st.tuples(st.integers(-5, 60), st.integers(0, 25)), max_size=12), st.integers(0, 9))
def test_a_bin_is_the_sum_of_the_words_that_overlap_it(spans, start):
    words = [Word("", onset / 10, (onset + length) / 10) for onset, length in sorted(spans)]
    rows = np.concatenate(list(sum_words(zip(words, np.eye(12), strict=False), 12, start, 10)))
    for column, (onset, length) in enumerate(sorted(spans)):
        tenths = range(onset, onset + max(length, 1))
        assert rows[:, column].tolist() == [
            any(t // 5 == b for t in tenths) for b in range(start, 10)
        ]


def test_words_are_not_stretched_over_pauses():
    sound = np.zeros(30 * 16_000)
    sound[-8000:] = 1
    heard = [Word("The", 0, 6), Word("end.", 6, 15), Word("Yes.", 15, 30)]
    np.testing.assert_allclose(
        [w[1:] for w in without_pauses(heard, sound)], [(5.5, 6), (6, 6.6), (29.4, 30)]
    )


@pytest.mark.slow
@pytest.mark.parametrize(("planted", "lag"), [("pixels", 2), ("spectrum", 5), ("words", 3)])
def test_representations_recover_the_planted_modality_and_lag(tmp_path, planted, lag):
    study = read_manifest(write_film_study(tmp_path, [planted], lag, seconds=100))
    result = compare_representations(study, ["rr-stim"], refresh=["never"])
    network = {"pixels": "visual", "spectrum": "auditory", "words": "language"}[planted]
    r, lags = result.by_network()[network], {fold["inputs"]: fold["lag"] for fold in result.folds}
    assert len(r) == 7 + 3
    has = r.index.str.contains(planted)
    assert r[has].min() > 0.3 and r[~has].abs().max() < 0.15
    assert r[planted] > 0.75  # the ceiling is 0.89
    assert lags[planted] == lag


@pytest.mark.slow
def test_saved_features_in_a_manifest_equal_its_media(tmp_path):
    manifest = write_film_study(tmp_path, seconds=20)
    direct = read_manifest(manifest, Reading(encoders=["pixels"]))
    assert (
        main(["run", "features", f"media={tmp_path}", "encoders=pixels", "--out", f"{tmp_path}/f"])
        == 0
    )
    assert json.loads((tmp_path / "f/film-1.pixels.json").read_text())["SamplingFrequency"] == 2
    text = manifest.read_text().replace("media\ttranscript", "features\tunused")
    manifest.write_text(text.replace(".mp4", ".pixels.npy").replace("\t1\tfilm", "\t1\tf/film"))
    for ours, stored in zip(direct, read_manifest(manifest), strict=True):
        assert ours.features().shape == (20, 768)
        assert np.array_equal(ours.features(), stored.features())


def test_stored_features_still_open(tmp_path):
    file = Path(__file__).parent / "stored/features-1/flash.spectrum.npy"
    np.save(tmp_path / "bold.npy", np.random.default_rng(0).normal(size=(4, 2)))
    (tmp_path / "study.csv").write_text(f"subject,run,bold,tr,features\n1,1,bold.npy,1,{file}")
    features = read_manifest(tmp_path / "study.csv")[0].features()
    assert features.shape == (4, 32) and features.max(axis=1).argmax() == 1
