"""The Mamba block beside mambapy and a torch loop; a whole step's memory; and the GPU step."""

import sys
from dataclasses import replace

import torch
from torch import nn

from benchmarks.harness import Comparison, isolated, timed
from brainnb.foundation.backbone import Backbone
from brainnb.foundation.sizes import SIZES
from brainnb.nn.mamba import Mamba
from brainnb.nn.training import autocast


def compare_block():
    from mambapy.mamba import MambaBlock, MambaConfig

    for shape in ((64, 256, 128), (400, 100, 48)):
        x, width = torch.randn(shape, requires_grad=True), shape[2]
        ours, loop = Mamba(width), Mamba(width, "torch")
        peer = MambaBlock(MambaConfig(d_model=width, n_layers=1))
        for block in (loop, peer):
            block.load_state_dict(ours.state_dict())

        def both_ways(block, x=x):
            y = block(x)
            y = y[0] if isinstance(y, tuple) else y
            y.square().mean().backward()
            return y.detach()

        seconds, expected = timed(both_ways, ours, repeats=6)
        job = f"Mamba block, forward and backward, {' x '.join(map(str, shape))}"
        for name, block, target in (("mambapy", peer, 12), ("torch loop", loop, 3)):
            theirs, found = timed(both_ways, block, repeats=2)
            torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)
            yield Comparison(job, seconds, name, theirs, target)


def _neighbours(tokens):
    return (torch.arange(tokens)[:, None] + torch.tensor([0, 1, -1, 2, -2, 32, -32, 33])) % tokens


def _stepper(network, size, tokens, device):
    optimiser = size.stage("")[0].optimiser(list(network.to(device).parameters()))
    bold = torch.randn(1, 256, tokens, device=device)

    def step():
        optimiser.zero_grad()
        with autocast(device):
            loss = network.forecast(network(bold)[0]).square().mean()
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def _demo_step():
    size = SIZES["demo"]
    return timed(_stepper(Backbone(size, _neighbours(1024)), size, 1024, torch.device("cpu")))[0]


def demo_step():
    seconds, peak = isolated(_demo_step)
    verdict = f"8 GiB {'met' if peak < 8 else 'MISSED'} | {peak:.1f} GiB"
    yield f"| demo-size step, 1,024 tokens x 256 frames | {seconds:.3g} s | | | | {verdict} |"


class _PeerLayer(nn.Module):
    """A layer as one would write it from mamba_ssm.Mamba and gathered keys and values."""

    def __init__(self, layer, mamba):
        super().__init__()
        mamba.load_state_dict(layer.mamba.state_dict())
        layer.mamba = mamba
        self.own = layer

    def forward(self, x, neighbours, *_):
        own = self.own
        x = x + own.mamba(own.time_norm(x).flatten(0, 1)).view(x.shape)
        query, key, value = own.qkv(own.space_norm(x)).chunk(3, dim=3)
        scores = (query[:, :, None] * key[:, neighbours]).sum(dim=4) * x.shape[3] ** -0.5
        weights = scores.softmax(dim=2).to(value.dtype)
        return x + own.out(
            (weights[..., None] * value[:, neighbours]).sum(dim=2, dtype=value.dtype)
        ), None


def _gpu_step(backend, recompute=False, compiled=False):
    """Seconds and GiB for a default-size step. Without a back end, the network is the peer."""
    size = replace(SIZES["default"], checkpointing=recompute)
    network = Backbone(size, _neighbours(1792), backend=backend or "torch")
    if not backend:
        import causal_conv1d  # noqa: F401 (without it, mamba-ssm takes a slower path in silence)
        import mamba_ssm

        layers = [_PeerLayer(layer, mamba_ssm.Mamba(size.width)) for layer in network.layers]
        network.layers = nn.ModuleList(layers)
    if compiled:
        network.compile()
    step = _stepper(network, size, 1792, torch.device("cuda"))
    timed(step, repeats=3)
    torch.cuda.reset_peak_memory_stats()
    return timed(step, repeats=10)[0], torch.cuda.max_memory_allocated() / 2**30


def compare_gpu():
    if not torch.cuda.is_available():
        print("mamba-gpu is skipped: it needs a GPU and the cuda extra.", file=sys.stderr)
        return
    peers = {"mamba-ssm": (None,), "mamba-ssm, torch.compile": (None, False, True)}
    peers = {name: isolated(_gpu_step, *options)[0] for name, options in peers.items()}
    for recompute in (True, False):
        (seconds, memory), _ = isolated(_gpu_step, "triton", recompute)
        job = f"default-size step, 1,792 x 256, bf16{', checkpointed' * recompute}"
        for name, (theirs, their_memory) in peers.items():
            verdict = "met" if 2 * memory <= their_memory else "MISSED"
            notes = f"{memory:.1f} against {their_memory:.1f} GiB: half {verdict}"
            yield Comparison(job, seconds, name, theirs, 2, notes)


BENCHMARKS = {"mamba-block": compare_block, "mamba-memory": demo_step, "mamba-gpu": compare_gpu}
