"""The six architectures against published counts, torch's own layers and closed forms."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from brainnb.analyses.controls import parameter_counts
from brainnb.networks.base import PAPER_SHAPE, Shape
from brainnb.networks.brainvista import BrainVista
from brainnb.networks.neuroworld import NeuroWorld
from brainnb.networks.recurrent import GRU, MLP
from brainnb.nn.batches import Batch, Features
from brainnb.nn.layers import Attention, rotate
from brainnb.nn.sigreg import SIGReg
from brainnb.predictors.neural import ARCHITECTURES

SHAPE = Shape(
    networks=[1, 0, 2, 1, 0, 1, 2, 0, 1, 2], modalities=[40, 3], subjects=2, context=3, rollout=6
)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def random_batch(shape, windows=4, device="cpu"):
    frames = shape.context + shape.rollout
    features = Features(
        torch.randn(20, shape.features).to(device), torch.randint(20, (windows, frames)).to(device)
    )
    masks = (
        torch.ones(windows, shape.rollout).to(device),
        torch.ones(windows, shape.regions).to(device),
    )
    bold = torch.randn(windows, frames, shape.regions).to(device)
    return Batch(bold, features, torch.zeros(windows, dtype=torch.long).to(device), *masks)


def shaken(network):
    """Layers that start at zero would hide what flows through them."""
    with torch.no_grad():
        for parameter in network.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return network.eval()


def test_parameter_counts_at_the_papers_size():
    counts = parameter_counts(PAPER_SHAPE).paper
    exact = {
        "rr-ar": 19_009_000,
        "rr-stim": 11_009_000,
        "rr-ar-rank64": 1_281_512,
        "mirage": 1_097_678_841,
    }
    assert counts[list(exact)].to_dict() == exact
    close = {"mlp": 19_009_000, "gru": 19_009_000, "brainvista": 7_649_000, "neuroworld": 7_613_000}
    np.testing.assert_allclose(counts[list(close)], list(close.values()), rtol=0.002)
    for subjects in (107, 8, 3):  # the paper gives 356.526, 153.675 and 143.430 M
        tribe = parameter_counts(replace(PAPER_SHAPE, subjects=subjects)).paper["tribe"]
        assert tribe == 135_233_681 + (subjects + 1) * 2_049_000


@pytest.mark.parametrize("kind", [MLP, GRU])
def test_the_fast_rollout_has_the_outputs_and_gradients_of_a_plain_loop(kind):
    network, batch = kind(SHAPE, "paper"), random_batch(SHAPE)
    weight = torch.cat([network.history.weight, network.stimulus.weight], dim=1)
    frames, state = list(batch.bold[:, :3].unbind(1)), torch.zeros(4, network.width)
    for x in batch.features.table[batch.features.index[:, 3:]].unbind(1):
        inputs = torch.cat([*frames[-3:], x], dim=1)
        if kind is MLP:
            state = nn.functional.gelu(inputs @ weight.T + network.stimulus.bias)
        else:
            own = network.recurrence
            state = torch.gru_cell(
                inputs, state, weight, own.weight, network.stimulus.bias, own.bias
            )
        frames.append(network.readout(state))
    losses = (
        nn.functional.mse_loss(torch.stack(frames[3:], 1), batch.bold[:, 3:]),
        network.loss("forecast", batch),
    )
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss, list(network.parameters())) for loss in losses)
    )


@pytest.mark.parametrize("dropout", [0, 1e-12])
def test_attention_matches_torch(dropout):
    ours, theirs = (
        Attention(16, heads=4, dropout=dropout),
        nn.MultiheadAttention(16, 4, batch_first=True),
    )
    with torch.no_grad():
        theirs.in_proj_weight.copy_(torch.cat([ours.query.weight, ours.key_value.weight]))
        theirs.in_proj_bias.copy_(torch.cat([ours.query.bias, ours.key_value.bias]))
    theirs.out_proj.load_state_dict(ours.output.state_dict())
    queries, tokens, mask = (
        torch.randn(2, 3, 16),
        torch.randn(2, 5, 16),
        torch.ones(3, 5).tril().bool(),
    )
    torch.testing.assert_close(
        ours(queries, tokens, mask), theirs(queries, tokens, tokens, attn_mask=~mask)[0]
    )


def test_rotary_attention_depends_on_distance_alone_and_turns_half_the_channels():
    q, k = torch.randn(2, 1, 1, 5, 16)
    torch.testing.assert_close(
        rotate(q) @ rotate(k).mT, rotate(q, 70) @ rotate(k, 70).mT, atol=1e-4, rtol=0
    )
    assert (rotate(q, 1) == q).all(dim=2).flatten().tolist() == [False] * 8 + [True] * 8


def test_sigreg_has_its_known_values_and_skips_invalid_samples():
    penalty, valid, normal = SIGReg(64), torch.ones(50, 100), torch.randn(50, 100, 64)
    assert penalty(normal, valid).item() == pytest.approx(1.0525, abs=0.03)
    assert penalty(0 * normal, valid).item() == pytest.approx(0.40205 * 50, rel=1e-4)
    valid[30:], valid[:, 90:] = 0, 0
    torch.testing.assert_close(penalty(normal, valid), penalty(normal[:30, :90], valid[:30, :90]))


def test_neuroworlds_cached_rollout_equals_recomputing_the_whole_sequence():
    network, batch = shaken(NeuroWorld(SHAPE, "small")), random_batch(SHAPE)
    latents, stimulus = (
        network.encode(batch.bold[:, :3]),
        batch.features.map(network.stimulus, first=1),
    )
    for frames in range(3, 9):
        latents = torch.cat(
            [latents, network.next_latents(latents, stimulus[:, :frames])[:, -1:]], dim=1
        )
    torch.testing.assert_close(
        network(batch.bold[:, :3], batch.features),
        network.decode(latents[:, 3:]),
        atol=1e-4,
        rtol=0,
    )


def test_brainvistas_tokenizer_keeps_scattered_networks_apart():
    network = BrainVista(SHAPE, "small")
    jacobian = torch.autograd.functional.jacobian(
        lambda y: network.decode(network.encode(y)), torch.randn(10)
    )
    np.testing.assert_array_equal(jacobian != 0, np.equal.outer(SHAPE.networks, SHAPE.networks))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_only_the_stimulus_models_see_later_features_and_all_see_the_current_ones(name):
    network, batch = shaken(ARCHITECTURES[name](SHAPE, "small")), random_batch(SHAPE)
    index = batch.features.index.clone()
    index[:, 3 + 4] = (index[:, 3 + 4] + 1) % 20
    before, after = (
        network(batch.bold[:, :3], f)
        for f in (batch.features, replace(batch.features, index=index))
    )
    changed = (before != after).any(dim=2).all(dim=0).tolist()
    assert changed[:5] == [not network.uses_history] * 4 + [True]


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_stage_gives_a_gradient_to_all_that_it_trains(name, precision):
    """bfloat16 is for GPUs; autocast on the CPU finds the same mismatches of type."""
    size = "small" if name in ("tribe", "mirage") else "paper"
    shape = replace(SHAPE, modalities=[40])
    network, batch = shaken(ARCHITECTURES[name](shape, size)).train(), random_batch(shape)
    for stage in network.CANDIDATES[size][0]:
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == torch.bfloat16):
            loss = network.loss(stage.name, batch)
        trained = nn.ModuleList(network.trained_in(stage.name)).parameters()
        assert all(g.isfinite().all() and g.any() for g in torch.autograd.grad(loss, list(trained)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_training_step_at_the_papers_size_on_a_gpu(name):
    network = ARCHITECTURES[name](PAPER_SHAPE, "paper").cuda()
    for stage in network.CANDIDATES["paper"][0]:
        parameters = list(nn.ModuleList(network.trained_in(stage.name)).parameters())
        with torch.autocast("cuda", torch.bfloat16):
            loss = network.loss(stage.name, random_batch(PAPER_SHAPE, stage.batch, "cuda"))
        loss.backward()
        stage.optimiser(parameters).step()
        assert loss.isfinite() and all(parameter.isfinite().all() for parameter in parameters)
