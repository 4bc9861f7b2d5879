"""Pretrained encoders against direct calls of transformers: random weights, and real ones."""

import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import av
import numpy as np
import pytest
import tokenizers
import torch
import transformers as hf
from films import SAMPLES, write_media
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.numpy import load_file, save_file

from brainnb import InputError
from brainnb.core.cache import Cache
from brainnb.simulate.film import write_film
from brainnb.stimulus.encoders import MODELS, find_encoders
from brainnb.stimulus.extraction import extract_features
from brainnb.stimulus.media import Film, Soundtrack, open_film
from brainnb.stimulus.pretrained import word_windows

TINY = {"hidden_size": 24, "num_hidden_layers": 8, "num_attention_heads": 2}


@torch.no_grad()
def groups(network, **inputs):
    """`(tokens, 2 x width)` by the definition."""
    states = torch.cat(network(**inputs, output_hidden_states=True).hidden_states)
    blocks = len(states) - 1
    first, second = states[blocks // 2 : 3 * blocks // 4], states[3 * blocks // 4 :]
    return torch.cat([first.mean(dim=0), second.mean(dim=0)], dim=1).numpy()


def agree(ours, theirs, tolerance=1e-4):
    assert ours.shape == theirs.shape
    assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)


def decoded(path):
    with av.open(path) as file:
        return [frame.to_image() for frame in file.decode(video=0)], file.streams.video[
            0
        ].average_rate


def only(features):
    (values,) = features.values()
    return values


def check_frames(path, model, kind=hf.AutoModel):
    (frames, rate), network = decoded(path), kind.from_pretrained(model)
    processor, ours = (
        hf.AutoImageProcessor.from_pretrained(model),
        only(extract_features(path, [model])),
    )
    for number in (0, 9):
        inputs = processor(frames[int((number + 0.5) / 2 * rate)], return_tensors="pt")
        agree(ours[number], groups(network, **inputs).mean(axis=0))


def check_clips(path, model, numbers):
    (frames, rate), network = decoded(path), hf.AutoModel.from_pretrained(model)
    crop, (encoder,) = network.config.crop_size, find_encoders([model], "cpu", Cache())
    short = int(crop * 256 / 224)
    size = short * frames[0].width // frames[0].height, short
    left, top = ((side - crop) // 2 for side in size)
    for number in numbers:
        times = np.maximum((number + 1) / 2 - 4 + (np.arange(64) + 0.5) / 16, 1 / 32)
        images = [frames[int(time * rate)].resize(size, Image.BILINEAR) for time in times]
        clip = np.stack(images)[:, top : top + crop, left : left + crop] / 255
        clip = torch.tensor((clip - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float()
        inputs = {"pixel_values_videos": clip.permute(0, 3, 1, 2)[None], "skip_predictor": True}
        ours = next(encoder.encode(open_film(path), (), number))[0]
        agree(ours, groups(network, **inputs).mean(axis=0), 2e-3)


def check_sound(path, model, first, stop):
    """The bins from `first` to `stop` are one chunk."""
    sound = Soundtrack(open_film(path)).read(8000 * first, 8000 * stop)
    inputs = hf.AutoFeatureExtractor.from_pretrained(model)(
        sound, sampling_rate=16_000, return_tensors="pt"
    )
    states = groups(hf.AutoModel.from_pretrained(model), **inputs)
    means = np.stack([states[n : n + 25].mean(axis=0) for n in range(0, len(states), 25)])
    agree(only(extract_features(path, [model]))[first:stop], means)


def word_alone(network, tokenizer, texts):
    """The last word's features from a pass of its own, as TRIBE computes them."""
    before, whole = (
        tokenizer(" ".join(t), add_special_tokens=False).input_ids for t in (texts[:-1], texts)
    )
    states = groups(network, input_ids=torch.tensor([[tokenizer.bos_token_id, *whole]]))
    return states[1 + len(before) :].mean(axis=0)


def check_text(features, model, numbers):
    network = hf.AutoModel.from_pretrained(model, dtype="float32")
    tokenizer, texts = hf.AutoTokenizer.from_pretrained(model), [w.text for w in features.words]
    for number in numbers:
        overlap = [
            n
            for n, w in enumerate(features.words)
            if w.start < (number + 1) / 2 and w.end > number / 2
        ]
        assert overlap
        agree(
            only(features)[number],
            sum(word_alone(network, tokenizer, texts[: n + 1]) for n in overlap),
        )


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    return write_film(tmp_path_factory.mktemp("film") / "film.mp4", seconds=6)


@pytest.fixture
def saved(tmp_path):
    torch.manual_seed(0)

    def save(*parts):
        for part in parts:
            part.save_pretrained(tmp_path / "model")
        return str(tmp_path / "model")

    return save


def test_clip(film, saved):
    small = TINY | {"intermediate_size": 24}
    config = hf.CLIPConfig(
        text_config=small, vision_config=small | {"image_size": 32, "patch_size": 8}
    )
    processor = hf.CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=32)
    check_frames(film, saved(hf.CLIPModel(config), processor), hf.CLIPVisionModel)


@pytest.fixture
def vjepa(saved):
    predictor = {"pred_hidden_size": 12, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 2}
    return saved(hf.VJEPA2Model(hf.VJEPA2Config(crop_size=32, **TINY, **predictor)))


def test_vjepa(film, vjepa):
    check_clips(film, vjepa, [0, 3, 11])


def test_overlapping_windows_decode_each_frame_once(film, vjepa, monkeypatch):
    times, decode = [], Film.decode

    def counted(self, index):
        for time, frame in decode(self, index):
            times.extend([time] * (index == self.picture))
            yield time, frame

    monkeypatch.setattr(Film, "decode", counted)
    assert only(extract_features(film, [vjepa])).shape == (12, 48)
    assert len(times) == len(set(times)) == 6 * 16


def test_wav2vec_bert_and_its_chunks(tmp_path, saved):
    config = hf.Wav2Vec2BertConfig(**TINY | {"num_hidden_layers": 3}, intermediate_size=8)
    model = saved(hf.Wav2Vec2BertModel(config), hf.SeamlessM4TFeatureExtractor())
    noise = np.random.default_rng(0).normal(0, 0.1, 61 * SAMPLES)
    path = write_media(tmp_path / "noise.wav", sound=noise, codecs=(None, "pcm_s16le"))
    check_sound(path, model, 60, 122)
    (encoder,) = find_encoders([model], "cpu", Cache())
    (resumed,) = encoder.encode(open_film(path), (), 100)
    agree(resumed, only(extract_features(path, [model]))[100:])


@pytest.fixture
def llama(film, saved):
    """Its tokens are bytes, and it takes 40 of them."""
    alphabet = ["<s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    bytewise = tokenizers.Tokenizer(
        tokenizers.models.BPE({t: n for n, t in enumerate(alphabet)}, [])
    )
    bytewise.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    config = hf.LlamaConfig(vocab_size=257, intermediate_size=8, max_position_embeddings=40, **TINY)
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=bytewise, bos_token="<s>")
    return saved(hf.LlamaForCausalLM(config), tokenizer)


def test_a_language_model_in_its_first_window_and_beyond_its_limit(film, llama):
    features = extract_features(film, [llama])
    check_text(features, llama, [int(2 * word.start) for word in features.words[:3]])
    (encoder,) = find_encoders([llama], "cpu", Cache())
    tokens, edges = encoder.tokens(features.words)
    *_, (first, _, _) = word_windows(edges, 39)
    assert first > 0
    states = groups(encoder.network, input_ids=torch.tensor([[0, *tokens[edges[first] :]]]))
    *_, (word, vector) = encoder.vectors(features.words)
    agree(vector, states[-len(word.text) - 1 :].mean(axis=0))
    agree(
        np.concatenate(list(encoder.encode(features.film, features.words, 9))), only(features)[9:]
    )


@given(st.lists(st.integers(1, 6), min_size=1, max_size=60), st.integers(6, 40), st.integers(1, 20))
def test_windows_give_each_word_once_within_the_limits(lengths, limit, most):
    edges = np.cumsum([0, *lengths])
    windows = list(word_windows(edges, limit, most))
    assert [n for _, new, stop in windows for n in range(new, stop)] == list(range(len(lengths)))
    assert all(
        stop - first <= most and edges[stop] - edges[first] <= limit for first, _, stop in windows
    )
    assert all(a[0] < b[0] <= b[1] for a, b in pairwise(windows))


def test_incomplete_weights_are_refused(film, vjepa):
    weights = load_file(f"{vjepa}/model.safetensors")
    del weights["encoder.layer.3.mlp.fc1.weight"]
    save_file(weights, f"{vjepa}/model.safetensors")
    with pytest.raises(InputError, match=r"no weights for encoder.layer.3.mlp.fc1.weight"):
        extract_features(film, [vjepa])
    os.truncate(f"{vjepa}/model.safetensors", 1000)
    with pytest.raises(InputError, match="needs complete safetensors weights"):
        extract_features(film, [vjepa])


class Hub(BaseHTTPRequestHandler):
    """Llama is gated, and no other model exists."""

    def do_HEAD(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo" if "llama" in self.path else "RepoNotFound")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("offline", "expected"),
    [
        ("0", ["Llama-3.2-3B is gated", "hf auth login", "no model or folder called our/typo"]),
        ("1", ["the hub cannot be reached", "hf download meta-llama/Llama-3.2-3B --local-dir"]),
    ],
)
def test_a_model_that_cannot_be_had_is_explained(film, tmp_path, offline, expected):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        code = (
            "from brainnb.stimulus.extraction import *; import sys; extract_features(*sys.argv[1:])"
        )
        failure = subprocess.run(
            [sys.executable, "-c", code, film, "llama,our/typo"],
            env=os.environ | hub | {"HF_HUB_OFFLINE": offline, "NO_PROXY": "127.0.0.1"},
            capture_output=True,
            text=True,
        )
        server.shutdown()
    assert all(part in failure.stderr for part in expected), failure.stderr


@pytest.fixture
def bunny(real_data):
    return real_data / "video/bigbuckbunny.mp4"


SENTENCES = {
    2: "Please bring some water from the kitchen.",
    25.5: "Then we can all have tea in the garden.",
    41: "Thank you very much, that was good.",
}


@pytest.fixture
def speech(tmp_path):
    """Sentences at known times, one across the edge of Whisper's first window, and when each ends."""
    sound, ends = np.zeros(46 * SAMPLES), []
    for onset, sentence in SENTENCES.items():
        subprocess.run(
            ["espeak-ng", "-s", "130", "-w", tmp_path / "line.wav", sentence], check=True
        )
        line = np.trim_zeros(Soundtrack(open_film(tmp_path / "line.wav")).read(0, 96_000).round(3))
        sound[round(onset * SAMPLES) :][: 3 * len(line)] = line.repeat(3)
        ends.append(onset + len(line) / 16_000)
    return write_media(tmp_path / "speech.wav", sound=sound, codecs=(None, "pcm_s16le")), ends


@pytest.mark.weights
def test_dinov2(bunny):
    check_frames(bunny, MODELS["dinov2-small"])


@pytest.mark.weights
def test_wav2vec2(bunny):
    check_sound(bunny, MODELS["wav2vec2"], 0, 11)


@pytest.mark.weights
def test_whisper_and_a_language_model(speech, bunny):
    (path, ends), whisper = speech, "openai/whisper-tiny"
    features = extract_features(path, ["smollm2"], whisper=whisper)
    placed = 0
    for (onset, sentence), end in zip(SENTENCES.items(), ends, strict=True):
        heard = [w for w in features.words if onset - 0.75 < w.start and w.end < end + 0.75]
        right = {w.text.strip(".,").lower() for w in heard} & set(
            re.findall(r"\w+", sentence.lower())
        )
        assert len(right) >= 0.6 * len(sentence.split()), features.words
        assert len(heard) <= len(sentence.split()) + 1
        placed += len(heard)
    assert placed == len(features.words)
    check_text(features, MODELS["smollm2"], [6, 54, 84])
    assert not only(features)[20:48].any()
    assert not extract_features(bunny, ["words"], whisper=whisper).words  # music, and no speech


large = pytest.mark.skipif(
    not os.environ.get("BRAINNB_TEST_LARGE"), reason="3.6 GB of weights; set BRAINNB_TEST_LARGE=1"
)


@large
@pytest.mark.weights
def test_w2v_bert(bunny):
    check_sound(bunny, MODELS["w2v-bert"], 0, 11)


@large
@pytest.mark.weights
def test_vjepa_vit_l(bunny):
    check_clips(bunny, "facebook/vjepa2-vitl-fpc64-256", [9])
