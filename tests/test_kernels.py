"""Every back end against the plain definitions, and the block against transformers'."""

import os
import subprocess
import sys
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from brainnb import InputError
from brainnb.foundation.backbone import Backbone
from brainnb.foundation.sizes import SIZES
from brainnb.kernels import cpu_math, operations, reference
from brainnb.kernels.operations import REFERENCE, disagreement, find_backend, scan_through
from brainnb.nn.mamba import Mamba

CPU = torch.device("cpu")
needs_triton = pytest.mark.skipif(not find_spec("triton"), reason="Triton is for Linux only")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@given(st.floats(-50, 50, width=32))
def test_the_inlined_functions_match_numpys(x):
    x32 = np.float32(x)
    assert cpu_math.exp2(-abs(x32)) == pytest.approx(2 ** -abs(x), rel=1e-6, abs=0)
    assert cpu_math.softplus(x32) == pytest.approx(np.logaddexp(0, x), rel=1e-5, abs=0)
    assert cpu_math.sigmoid(x32) == pytest.approx(1 / (1 + np.exp(-x)), rel=1e-5, abs=0)


@given(st.integers(2, 5), st.integers(1, 40), st.integers(1, 70))
def test_numba_matches_the_reference_in_outputs_and_gradients(sequences, frames, channels):
    errors = disagreement(find_backend("numba", CPU), CPU, shape=(sequences, frames, channels))
    assert len(errors) == 16
    assert all(error < 1e-4 for error in errors.values()), errors


def test_the_parity_check_catches_a_wrong_gradient():
    def attend(qkv, neighbours):
        return reference.attend(qkv + 0.1 * (qkv - qkv.detach()), neighbours)

    errors = disagreement(replace(REFERENCE, attend=attend), CPU)
    assert [name for name, error in errors.items() if error > 1e-3] == ["attend, gradient 0"]


def test_the_reference_attention_is_dense_attention_under_a_mask():
    qkv, neighbours = torch.randn(2, 4, 3, 3, 5), torch.tensor([[0, 2], [1, -1], [2, 3], [3, 0]])
    allowed = (neighbours[:, :, None] == torch.arange(4)).any(dim=1)
    dense = torch.nn.functional.scaled_dot_product_attention(
        *qkv.transpose(1, 2).unbind(3), allowed
    )
    torch.testing.assert_close(reference.attend(qkv, neighbours), dense.transpose(1, 2))


@needs_triton
@pytest.mark.parametrize(
    ("check", "interpret"),
    [("interpreted", "1"), pytest.param("compiled", "0", marks=pytest.mark.slow)],
)
def test_triton_without_a_gpu(check, interpret, tmp_path):
    """Triton reads its mode when it is imported, so each check has a process of its own."""
    environment = os.environ | {"TRITON_INTERPRET": interpret, "TRITON_CACHE_DIR": str(tmp_path)}
    script = Path(__file__).with_name("triton_checks.py")
    done = subprocess.run(
        [sys.executable, script, check], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_a_scan_with_mamba_ssms_interface_takes_a_carried_state():
    from transformers.models.mamba.modeling_mamba import mamba_selective_scan

    backend = replace(REFERENCE, scan=partial(scan_through, mamba_selective_scan))
    assert all(error < 1e-4 for error in disagreement(backend, CPU, shape=(3, 12, 8)).values())


@needs_gpu
@pytest.mark.parametrize("name", ["triton", "mamba-ssm"])
def test_a_gpu_back_end_matches_the_reference_also_past_32_bit_offsets(name):
    if name == "mamba-ssm":
        pytest.importorskip("mamba_ssm")
    gpu = torch.device("cuda")
    backend = find_backend(name, gpu)
    assert all(error < 1e-3 for error in disagreement(backend, gpu, shape=(64, 256, 512)).values())
    block, x = Mamba(256, name).to(gpu), torch.randn(1, 256, 256, device=gpu)
    many = x.repeat(2**14 + 1, 1, 1).requires_grad_()
    with torch.autocast("cuda", torch.bfloat16):
        y, _ = block(many)
    y.sum().backward()
    torch.testing.assert_close(y[-1], y[0], atol=1e-2, rtol=1e-2)
    torch.testing.assert_close(many.grad[-1], many.grad[0], atol=1e-2, rtol=1e-2)


def test_an_unproven_back_end_is_never_the_default_and_a_misplaced_one_is_refused():
    assert find_backend("auto", torch.device("cuda")) is REFERENCE
    with pytest.raises(InputError, match="does not run on cpu"):
        find_backend("triton", CPU)


def test_a_gpu_back_end_that_fails_parity_is_refused(monkeypatch):
    monkeypatch.setattr(operations, "_gpu_backend", lambda _: REFERENCE)
    monkeypatch.setattr(operations, "disagreement", lambda *_: {"scan": float("nan")})
    with pytest.raises(InputError, match="wrong on this GPU: scan"):
        find_backend("triton", torch.device("cuda:7"))


@pytest.mark.parametrize("backend", ["torch", "numba"])
def test_the_block_is_transformers_mixer(backend):
    from transformers import MambaConfig
    from transformers.models.mamba.modeling_mamba import MambaMixer

    torch.manual_seed(0)
    theirs, ours = MambaMixer(MambaConfig(hidden_size=24), layer_idx=0), Mamba(24, backend)
    ours.load_state_dict(theirs.state_dict())
    x = 3 * torch.randn(3, 21, 24)
    expected, found = theirs(x), ours(x)[0]
    torch.testing.assert_close(found, expected)
    for y in (expected, found):
        y.square().sum().backward()
    for name, parameter in theirs.named_parameters():
        scale = parameter.grad.abs().max()
        torch.testing.assert_close(ours.get_parameter(name).grad / scale, parameter.grad / scale)


def test_the_state_parameters_have_no_weight_decay():
    block, (stage, _) = Mamba(16), SIZES["demo"].stage("")
    decayed = stage.optimiser(list(block.parameters())).param_groups[0]["params"]
    names = {name for name, p in block.named_parameters() if any(p is own for own in decayed)}
    assert names == {
        f"{name}.weight" for name in ("in_proj", "conv1d", "x_proj", "dt_proj", "out_proj")
    }


def backbone(backend="numba", **changes):
    torch.manual_seed(0)
    ring = (torch.arange(6)[:, None] + torch.arange(3)) % 6
    return Backbone(replace(SIZES["tiny"], **changes), ring, anatomy=2, backend=backend)


@given(st.sampled_from(["torch", "numba"]), st.sets(st.integers(1, 23), min_size=1, max_size=4))
def test_chunks_with_carried_state_match_the_whole_sequence(backend, cuts):
    network, pieces, states = backbone(backend), [], ()
    bold = torch.randn(2, 24, 6)
    for chunk in bold.tensor_split(sorted(cuts), dim=1):
        embeddings, states = network(chunk, states=states)
        pieces.append(embeddings)
    torch.testing.assert_close(torch.cat(pieces, dim=2), network(bold)[0])
    assert not any(tensor.requires_grad for state in states for tensor in state)


@given(st.integers(1, 39))
def test_a_future_frame_changes_no_earlier_output(frame):
    network, bold = backbone(), torch.randn(1, 40, 6)
    changed = bold.clone()
    changed[:, frame] += 5
    first, second = (network.forecast(network(x)[0]) for x in (bold, changed))
    assert torch.equal(first[:, :frame], second[:, :frame])
    assert (first[:, frame] != second[:, frame]).all()


def test_checkpointing_in_pieces_changes_no_gradient(monkeypatch):
    monkeypatch.setattr("brainnb.foundation.backbone._PIECE", {"cpu": 2000})
    networks, bold = [backbone("torch"), backbone(checkpointing=True)], torch.randn(2, 20, 6)
    for network in networks:
        network.forecast(network(bold)[0]).square().mean().backward()
    torch.testing.assert_close(
        *({n: p.grad for n, p in own.named_parameters()} for own in networks)
    )


def test_attention_keeps_no_copies_of_keys_and_values():
    qkv, kept = torch.randn(1, 20, 10, 3, 64, requires_grad=True), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: kept.append(x.numel()) or x, lambda x: x
    ):
        find_backend("numba", CPU).attend(qkv, torch.randint(20, (20, 8)))
    assert qkv.numel() <= sum(kept) < 1.1 * qkv.numel()


def test_film_starts_as_the_identity_and_skips_tokens_without_anatomy():
    network, anatomy = backbone(), torch.randn(5, 6, 2)
    anatomy[:, 4] = torch.nan
    network.film.calibrate(anatomy)
    x = torch.randn(5, 6, 3, 16)
    assert torch.equal(network.film(x, anatomy), x)
    torch.nn.init.normal_(network.film.mlp[2].weight)
    assert (network.film(x, anatomy) == x).all(dim=(0, 2, 3)).tolist() == [False] * 4 + [
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("size", "count"), [("demo", 732_930), ("default", 4_213_507), ("scaled", 32_972_291)]
)
def test_the_sizes_have_the_counts_that_the_papers_layers_give(size, count):
    with torch.device("meta"):
        assert (
            sum(p.numel() for p in Backbone(SIZES[size], torch.zeros(0, 8)).parameters()) == count
        )
