"""The flex_gemm front end, against PyTorch's dense operators."""

import copy
import io
import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import voxen
from voxen.flex_gemm import ops
from voxen.flex_gemm.ops.grid_sample import grid_sample_3d
from voxen.flex_gemm.ops.spconv import sparse_conv3d, sparse_submanifold_conv3d

SHAPE = torch.Size([2, 3, 5, 6, 7])


def leaf(*shape, device):
    return torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)


def volume(device, density=0.3):
    coords = (torch.rand(SHAPE[0], *SHAPE[2:]) < density).nonzero()
    coords = coords[torch.randperm(len(coords))].to(device, torch.int32)
    return leaf(len(coords), SHAPE[1], device=device), coords


def dense(feats, coords):
    cells = feats.new_zeros(SHAPE[0], *SHAPE[2:], feats.shape[1])
    return cells.index_put(tuple(coords.long().T), feats).movedim(-1, 1)


def at(cells, coords):
    return cells.movedim(1, -1)[tuple(coords.long().T)]


def check(got, want, *leaves):
    weights = torch.randn_like(want)
    ours, theirs = ((each, *torch.autograd.grad(each, leaves, weights)) for each in (got, want))
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("size", "dilation"), [((3, 3, 3), (1, 1, 1)), ((1, 3, 5), (1, 2, 1)), ((1, 1, 1), (1, 1, 1))]
)
def test_submanifold(device, size, dilation):
    (feats, coords), cache = volume(device), None
    weight, bias = leaf(3, *size, 3, device=device), leaf(3, device=device)
    padding = [k // 2 * d for k, d in zip(size, dilation, strict=True)]
    for _ in range(2):
        got, cache = sparse_submanifold_conv3d(feats, coords, SHAPE, weight, bias, cache, dilation)
        cells = F.conv3d(dense(feats, coords), weight.movedim(-1, 1), bias, 1, padding, dilation)
        check(got, at(cells, coords), feats, weight, bias)


@pytest.mark.parametrize(
    ("size", "steps"),
    [
        ((2, 2, 2), ((2, 2, 2), (0, 0, 0), (1, 1, 1))),
        ((3, 1, 2), ((2, 1, 3), (1, 0, 2), (1, 1, 2))),
        ((3, 3, 3), ((1, 1, 1),) * 3),
    ],
)
def test_regular(device, size, steps):
    (feats, coords), cache = volume(device, 0.1), None
    weight = leaf(4, *size, 3, device=device)
    ones = dense(torch.ones_like(feats[:, :1]), coords)
    reached = (F.conv3d(ones, ones.new_ones(1, 1, *size), None, *steps)[:, 0] > 0.5).nonzero().int()
    chosen = torch.cat([reached.flip(0)[::2], reached.new_zeros(2, 4)])
    for given, want, reuses in (None, reached, 0), (None, reached, 1), (chosen, chosen, 0):
        got, out_coords, cache = sparse_conv3d(
            feats, coords, SHAPE, weight, None, cache if reuses else None, given, *steps
        )
        assert torch.equal(out_coords, want)
        cells = F.conv3d(dense(feats, coords), weight.movedim(-1, 1), None, *steps)
        check(got, at(cells, want), feats, weight)


def test_neighbours_read_the_first_of_equal_coordinates(device):
    feats = torch.tensor([[1.0], [10.0], [100.0]], device=device, requires_grad=True)
    coords = torch.tensor([[0, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 0]], device=device)
    weight = torch.tensor([1.0, 2.0, 3.0], device=device).view(1, 3, 1, 1, 1)
    out = sparse_submanifold_conv3d(feats, coords, SHAPE, weight)[0]
    assert out[:, 0].tolist() == [32, 21, 230]
    out = sparse_conv3d(feats, coords, SHAPE, weight)[0]
    assert out[:, 0].tolist() == [21, 10]
    assert torch.autograd.grad(out.sum(), feats)[0][:, 0].tolist() == [1, 3, 0]


def test_a_cache_is_not_reached_by_edits_of_coordinates(device):
    (feats, coords), weight = volume(device), leaf(2, 3, 3, 3, 3, device=device)
    want, sites, cache = sparse_conv3d(feats, coords, SHAPE, weight)
    before = sites.clone()
    sites[:, 1:] *= 2
    again = sparse_conv3d(feats, coords, SHAPE, weight, None, cache)
    torch.testing.assert_close(again[:2], (want, before))


@pytest.mark.parametrize("convolve", [sparse_submanifold_conv3d, sparse_conv3d])
def test_a_cache_is_copied_and_saved(device, convolve):
    """TRELLIS.2 keeps it in its tensors."""
    (feats, coords), weight = volume(device), leaf(2, 3, 3, 3, 3, device=device)
    coords[1] = coords[0]
    (*want, cache), file = convolve(feats, coords, SHAPE, weight), io.BytesIO()
    torch.save(cache, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=torch.__version__ >= "2.4")
    for twin in copy.deepcopy(cache), loaded:
        torch.testing.assert_close(convolve(feats, coords, SHAPE, weight, None, twin)[:-1], want)


def test_trilinear_samples(device):
    feats, coords = volume(device)
    sizes = torch.tensor(SHAPE[2:], device=device)
    grid = torch.rand(2, 200, 3, dtype=torch.float64, device=device) * (sizes + 4) - 2
    places = (grid / sizes * 2 - 1).flip(-1)[:, :, None, None]
    sums, weights = (
        F.grid_sample(dense(each, coords), places, align_corners=False)[..., 0, 0].mT
        for each in (feats, torch.ones_like(feats))
    )
    want = sums / weights.clamp(min=1e-12)
    halves = grid_sample_3d(feats.half(), coords, SHAPE, grid.float())
    torch.testing.assert_close(halves, want.half(), rtol=0.01, atol=0.01)
    check(grid_sample_3d(feats, coords, SHAPE, grid), want, feats)


def test_nearest_samples_and_strays(device):
    feats = torch.tensor([[1.0], [2.0], [3.0], [4.0]], device=device, requires_grad=True)
    coords = torch.tensor([[0, 0, 0, 0], [0, 0, 0, 0], [0, 4, 1, 2], [1, 4, 1, 2]], device=device)
    strays = [[math.nan, 0, 0], [1e30, 1, 2], [-math.inf, 0, 0]]
    grid = torch.tensor([[[-0.4, 0.9, 0], [4.9, 1, 2.5], *strays]] * 2, device=device)
    for mode in "nearest", "trilinear":
        out = grid_sample_3d(feats, coords, SHAPE, grid, mode)
        torch.testing.assert_close(out[..., 0], out.new_tensor([[1, 3, 0, 0, 0], [0, 4, 0, 0, 0]]))
        gradient = torch.autograd.grad(out.sum(), feats)[0]
        torch.testing.assert_close(gradient[:, 0], out.new_tensor([1, 0, 1, 1]))
        assert not grid_sample_3d(feats[:0], coords[:0], SHAPE, grid, mode).any()
        assert grid_sample_3d(feats, coords, SHAPE, grid[:, :0], mode).shape == (2, 0, 1)


def test_bad_arguments(monkeypatch):
    feats, coords = volume("cpu")
    weight = leaf(2, 3, 3, 3, 3, device="cpu")
    cache = sparse_submanifold_conv3d(feats, coords, SHAPE, weight)[1]
    with pytest.raises(ValueError, match="feats has 2 rows"):
        sparse_submanifold_conv3d(feats[:2], coords[:2], SHAPE, weight, None, cache)
    with pytest.raises(ValueError, match="odd"):
        sparse_submanifold_conv3d(feats, coords, SHAPE, weight[:, :2])
    with pytest.raises(ValueError, match="ranges from"):
        sparse_submanifold_conv3d(feats, coords + 1, SHAPE, weight)
    cache = sparse_conv3d(feats, coords, SHAPE, weight)[2]
    with pytest.raises(ValueError, match="neighbor_cache belongs"):
        sparse_conv3d(feats, coords, SHAPE, weight, None, cache, stride=(2, 2, 2))
    with pytest.raises(AttributeError, match="no 'serialize'"):
        _ = ops.serialize
    monkeypatch.setattr(ops.spconv, "SERIALIZATION_MODE", ops.spconv.SerializationMode.HILBERT)
    with pytest.raises(NotImplementedError, match="BXYZ"):
        sparse_conv3d(feats, coords, SHAPE, weight)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(3, 3, 3, 3, 3, dtype=torch.float64))

    def forward(self, feats, coords, grid):
        ops.spconv.set_algorithm(ops.spconv.Algorithm.IMPLICIT_GEMM)
        ops.spconv.set_hashmap_ratio(2.0)
        x, cache = sparse_submanifold_conv3d(feats, coords, SHAPE, self.weight)
        x = x + sparse_submanifold_conv3d(x.relu(), coords, SHAPE, self.weight, None, cache)[0]
        coarse, sites, _ = sparse_conv3d(x, coords, SHAPE, self.weight, stride=(2, 2, 2))
        return grid_sample_3d(coarse, sites, SHAPE, grid)


def test_within_a_compiled_model(device):
    model = Model().to(device)
    compiled = voxen.compile(model)
    for points in 5, 9, 7:
        given = *volume(device), torch.rand(2, points, 3, device=device) * 3
        check(compiled(*given), model(*given), given[0], model.weight)
    assert voxen.report(compiled).graphs == 1


def test_import_paths():
    import flex_gemm
    from flex_gemm.ops.grid_sample import grid_sample_3d as sample
    from flex_gemm.ops.spconv import sparse_submanifold_conv3d as convolve

    if flex_gemm is not voxen.flex_gemm:
        pytest.skip("the real flex_gemm is installed")
    assert (sample, convolve) == (grid_sample_3d, sparse_submanifold_conv3d)
