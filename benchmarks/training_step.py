"""One training step of the MLP and the GRU at the paper's size, against a plain per-step loop."""

import numpy as np
import torch
from torch import nn

from benchmarks.harness import Comparison, clip_study, timed
from brainnb.networks.base import PAPER_SHAPE
from brainnb.networks.recurrent import GRU, MLP
from brainnb.nn.batches import WindowSampler

CONTEXT, ROLLOUT, BATCH = 8, 64, 32


class Plain(nn.Module):
    """torch's own layers on the concatenated history and features, one frame at a time."""

    def __init__(self, kind, width):
        super().__init__()
        inputs = PAPER_SHAPE.features + CONTEXT * PAPER_SHAPE.regions
        self.cell = nn.GRUCell(inputs, width) if kind is GRU else nn.Linear(inputs, width)
        self.readout = nn.Linear(width, PAPER_SHAPE.regions)

    def loss(self, stage, batch):
        frames, state = list(batch.bold[:, :CONTEXT].unbind(1)), None
        for rows in batch.features.index[:, CONTEXT:].T:
            inputs = torch.cat([*frames[-CONTEXT:], batch.features.table[rows]], dim=1)
            state = (
                self.cell(inputs, state)
                if isinstance(self.cell, nn.GRUCell)
                else nn.functional.gelu(self.cell(inputs))
            )
            frames.append(self.readout(state))
        return nn.functional.mse_loss(torch.stack(frames[CONTEXT:], dim=1), batch.bold[:, CONTEXT:])


def step(network, optimiser, batch):
    optimiser.zero_grad()
    network.loss("forecast", batch).backward()
    optimiser.step()


def compare():
    study = clip_study(10, PAPER_SHAPE.regions, PAPER_SHAPE.features)
    sampler = WindowSampler(study, CONTEXT, ROLLOUT, torch.device("cpu"))
    batch = sampler.batch(sampler.draw(0, 1)[:BATCH], np.ones(BATCH, bool))
    for kind in (MLP, GRU):
        ours, stage = kind(PAPER_SHAPE, "paper"), kind.CANDIDATES["paper"][0][0]
        seconds = [
            timed(step, network, stage.optimiser(list(network.parameters())), batch, repeats=3)[0]
            for network in (ours, Plain(kind, ours.width))
        ]
        job = f"{kind.__name__} step, batch {BATCH}, K = {ROLLOUT}, R = 1,000, D = 11,008"
        yield Comparison(
            job, seconds[0], "plain loop", seconds[1], 2, "forward, backward and AdamW"
        )


BENCHMARKS = {"training-step": compare}
