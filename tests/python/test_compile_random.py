"""Random small models, changed at random between calls, agree eager, compiled and exported.

VOXEN_TEST_SEEDS sets the number of models.
"""

import copy
import os
import random

import MinkowskiEngine as ME
import pytest
import spconv.pytorch as spconv
import torch
import torch.nn.functional as F
from networks import assert_agree, loss_of, tensors_in
from support import like, sites
from torch import nn

import voxen

FUSED = {"fused": True} if torch.__version__ >= "2.4" else {}  # Older ones fuse only on a GPU.

WIDTH = 4
SETTINGS = {"gain": 1.0}


class Minkowski:
    @staticmethod
    def layer(dice):
        return ME.MinkowskiConvolution(
            WIDTH, WIDTH, dice.choice([1, 3]), bias=dice.random() < 0.5, dimension=3
        )

    @staticmethod
    def down_and_up(_):
        kinds = ME.MinkowskiConvolution, ME.MinkowskiConvolutionTranspose
        return [kind(WIDTH, WIDTH, 2, 2, dimension=3) for kind in kinds]

    @staticmethod
    def tensor(features, indices, *_):
        return ME.SparseTensor(features, indices)

    replaced = staticmethod(like)


class Spconv:
    @staticmethod
    def layer(dice):
        return spconv.SubMConv3d(WIDTH, WIDTH, dice.choice([1, 3]), bias=dice.random() < 0.5)

    @staticmethod
    def down_and_up(dice):
        size, key = dice.choice([2, 3]), str(dice.random())
        down = spconv.SparseConv3d(WIDTH, WIDTH, size, 2, 1, indice_key=key)
        return [down, spconv.SparseInverseConv3d(WIDTH, WIDTH, size, key)]

    tensor = spconv.SparseConvTensor
    replaced = staticmethod(spconv.SparseConvTensor.replace_feature)


IN_GRAPH = [
    lambda m, rows, skip: m.norm(rows).relu(),
    lambda m, rows, skip: F.silu(m.norm(rows) + skip),
    lambda m, rows, skip: m.layer_norm(rows) * m.options["scale"],
    lambda m, rows, skip: m.linear(torch.cat([rows, skip], 1)),
    lambda m, rows, skip: rows.softmax(1) * SETTINGS["gain"] - skip,
    lambda m, rows, skip: rows * skip.sigmoid() if m.is_gated else rows.tanh(),
]
BETWEEN_GRAPHS = [
    lambda m, rows, skip: rows.cumsum(1).sin(),
    lambda m, rows, skip: rows - rows.mean(0) + m.norm.bias.exp(),
    lambda m, rows, skip: rows.clone().clamp_(-1, 1) / rows.shape[0] ** 0.1,
    lambda m, rows, skip: rows if rows.sum() > 0 else skip,
]


class Block(nn.Module):
    def __init__(self, api, dice, endings, depth):
        super().__init__()
        self.api, self.ending = api, dice.choice(endings)
        self.is_gated, self.options = True, {"scale": 1.0}
        self.norm, self.layer_norm = nn.BatchNorm1d(WIDTH), nn.LayerNorm(WIDTH)
        self.linear, parts = nn.Linear(2 * WIDTH, WIDTH), [api.layer(dice)]
        if depth and dice.random() < 0.6:
            down, up = api.down_and_up(dice)
            parts += [down, Block(api, dice, endings, depth - 1), up]
        self.parts = nn.ModuleList(parts)

    def forward(self, x):
        out = x
        for part in self.parts:
            out = part(out)
        return self.api.replaced(out, self.ending(self, out.features, x.features))


def change(model, dice):
    """Makes the same change in any copy that gets dice in the same state."""
    block = dice.choice([each for each in model.modules() if isinstance(each, Block)])
    torch.manual_seed(dice.randrange(1000))
    like_model = next(model.parameters())
    changes = [
        lambda: model.train(dice.random() < 0.5),
        lambda: block.norm.train(not block.norm.training),
        lambda: setattr(block, "is_gated", not block.is_gated),
        lambda: block.options.update(scale=dice.random()),
        lambda: SETTINGS.update(gain=dice.random()),
        lambda: setattr(block.norm, "momentum", dice.random()),
        lambda: setattr(block, "ending", dice.choice(IN_GRAPH)),
        lambda: block.parts.__setitem__(0, block.api.layer(dice).to(like_model)),
        lambda: setattr(block.norm, "weight", nn.Parameter(torch.randn(WIDTH).to(like_model))),
        lambda: setattr(block.linear.weight, "data", block.linear.weight.data * 0.9),
        lambda: block.parts.requires_grad_(dice.random() < 0.5),
        lambda: model.load_state_dict({name: 0.9 * t for name, t in model.state_dict().items()}),
        lambda: torch.optim.SGD(model.parameters(), 1e-3, foreach=dice.random() < 0.5).step(),
        lambda: torch.optim.SGD(model.parameters(), 1e-3, **FUSED).step(),
    ]
    dice.choice(changes)()


def draw_batch(dice, device, has_duplicates):
    side, size = dice.randrange(6, 12), dice.randrange(1, 4)
    indices = sites(dice.randrange(40, 160), side=side, batches=size)
    indices = torch.cat([indices, indices[: dice.choice([0, 5]) * has_duplicates]]).to(device)
    return torch.randn(len(indices), WIDTH).double().to(device), indices, [side] * 3, size


def run(model, api, batch, has_gradients):
    features = batch[0].clone().requires_grad_()
    with torch.set_grad_enabled(has_gradients):
        out = model(api.tensor(features, *batch[1:]))
    if has_gradients:
        model.zero_grad()
        loss_of(out).backward()
    gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in model.parameters()]
    return tensors_in(out), features.grad, gradients, list(model.buffers())


@pytest.mark.filterwarnings("ignore:voxen.compile")
@pytest.mark.parametrize("seed", range(int(os.environ.get("VOXEN_TEST_SEEDS", "16"))))
def test_random_models_agree(seed, device, tmp_path):
    dice, api, exports = random.Random(seed), (Minkowski, Spconv)[seed % 2], seed % 4 < 2
    endings = IN_GRAPH if exports else IN_GRAPH + BETWEEN_GRAPHS
    eager = nn.Sequential(*(Block(api, dice, endings, 2) for _ in range(2))).double().to(device)
    compiled = voxen.compile(copy.deepcopy(eager), strict=exports, freeze=dice.random() < 0.5)
    for _ in range(14):
        state = dice.random()
        for model in (compiled, eager):
            change(model, random.Random(state))
        batch, has_gradients = draw_batch(dice, device, True), dice.random() < 0.5
        assert_agree(*(run(model, api, batch, has_gradients) for model in (compiled, eager)))
    if exports:
        assert (voxen.report(compiled).graphs, voxen.report(compiled).eager_layers) == (1, 0)
        batch = draw_batch(dice, device, False)
        voxen.export(compiled, tmp_path / "m", api.tensor(*batch))
        got = voxen.load(tmp_path / "m", device)(Minkowski.tensor(*batch))
        assert_agree(got.F, eager.eval()(api.tensor(*batch)).features)
