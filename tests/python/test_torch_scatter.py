"""The torch_scatter front end, against loops over single elements."""

import itertools
import math
import subprocess
import sys

import pytest
import torch
from torch import nn

import voxen
from voxen import spconv
from voxen import torch_scatter as ts

NAN, INF = math.nan, math.inf


def by_loop(src, index, dim, size, reduce):
    """The results and the first positions of extremes. A negative index is no group's."""
    src = src.cpu().movedim(dim, -1)
    index = index.cpu().movedim(dim, -1)
    values, places = [], []
    for *line, group in itertools.product(*map(range, (*src.shape[:-1], size))):
        members = (index[tuple(line)] == group).nonzero()[:, 0]
        found = src[tuple(line)][members]
        if reduce in ("min", "max") and len(members):
            best, place = getattr(found, reduce)(0)
        else:
            best, place = found.prod() if reduce == "mul" else found.sum(), None
        values.append(best / max(len(members), 1) if reduce == "mean" else best)
        places.append(src.shape[-1] if place is None else int(members[place]))
    shape = (*src.shape[:-1], size)
    return (
        each.view(shape).movedim(-1, dim) for each in (torch.stack(values), torch.tensor(places))
    )


def check(got, src, index, dim, size, reduce):
    want, places = by_loop(src, index, dim, size, reduce)
    if reduce in ("min", "max"):
        got, positions = got
        assert positions.dtype is torch.int64
        assert torch.equal(positions.cpu(), places)
    assert got.is_contiguous()
    torch.testing.assert_close(got.cpu(), want.to(src.dtype))
    if src.requires_grad:
        weights = torch.randn_like(want)
        ours = torch.autograd.grad(got, src, weights.to(got.device))
        torch.testing.assert_close(ours, torch.autograd.grad(want, src, weights))


def values(shape, dtype, device):
    made = torch.randint(-3, 4, shape).to(device, dtype)  # With ties and zeros.
    return made.requires_grad_(dtype.is_floating_point)


KINDS = [(r, torch.float64) for r in ("sum", "mean", "min", "max")]
KINDS += [(r, torch.int64) for r in ("sum", "min", "max")]


@pytest.mark.parametrize(
    ("reduce", "dtype"), [*KINDS, ("mul", torch.float64), ("mul", torch.int64)]
)
@pytest.mark.parametrize(
    ("shape", "index_shape", "dim"),
    [
        ((7,), (7,), -1),
        ((7, 3), (7,), 0),
        ((2, 7), (7,), -1),
        ((2, 7, 3), (7,), 1),
        ((2, 7, 3), (2, 7), 1),
        ((7, 3), (7, 1), 0),
        ((7, 3), (7, 3), -2),
        ((2, 7, 3), (1, 7, 3), 1),
    ],
)
def test_scatter(device, reduce, dtype, shape, index_shape, dim):
    src, index = values(shape, dtype, device), torch.randint(3, index_shape, device=device) * 2
    expanded, function = ts.utils.broadcast(index, src, dim), getattr(ts, f"scatter_{reduce}")
    check(function(src, index, dim), src, expanded, dim, int(index.max()) + 1, reduce)
    check(function(src, expanded, dim, dim_size=6), src, expanded, dim, 6, reduce)


@pytest.mark.parametrize(("reduce", "dtype"), KINDS)
@pytest.mark.parametrize("indptr", [[1, 3, 3, 6], [[0, 3, 3, 7]], [[1, 3, 3, 6], [0, 0, 5, 7]]])
def test_segments(device, reduce, dtype, indptr):
    indptr = torch.tensor(indptr, device=device)
    dim = indptr.ndim - 1
    src = values((2, 7, 3)[1 - dim :], dtype, device)
    index = (indptr[..., None] <= torch.arange(7, device=device)).sum(-2) - 1
    expanded = ts.utils.broadcast(index, src, dim)
    check(getattr(ts, f"segment_{reduce}_csr")(src, indptr), src, expanded, dim, 3, reduce)
    got = getattr(ts, f"segment_{reduce}_coo")(src, index + 1, dim_size=5)
    check(got, src, expanded + 1, dim, 5, reduce)


@pytest.mark.parametrize("dtype", [torch.float16, torch.int64, torch.bool])
def test_gathering(device, dtype):
    src = torch.tensor([[1, 0], [1, 1], [0, 1]], device=device).to(dtype)
    index, indptr = (torch.tensor(each, device=device) for each in ([0, 0, 2], [0, 2, 2, 3]))
    assert torch.equal(ts.gather_coo(src, index), src[index])
    assert torch.equal(ts.gather_csr(src, indptr), src[index])
    assert torch.equal(ts.gather_csr(src.T, indptr[None]), src[index].T)
    out = torch.ones(5, 2, device=device).to(dtype)
    assert ts.gather_csr(src, indptr + 1, out) is out
    assert out.tolist() == [[1, 1], [1, 0], [1, 0], [0, 1], [1, 1]]


def test_out(device):
    src, index = torch.tensor([1.0, 3, 8], device=device), torch.tensor([0, 0, 2], device=device)
    for reduce, want in [
        ("sum", [8, 4, 12]),
        ("mean", [4, 4, 12]),
        ("mul", [12, 4, 32]),
        ("min", [1, 4, 4]),
        ("max", [4, 4, 8]),
    ]:
        out = torch.full_like(src, 4)
        assert ts.scatter(src, index, out=out, dim_size=9, reduce=reduce) is out
        assert out.tolist() == want
    assert ts.scatter_max(src, index, out=torch.full_like(src, 3))[1].tolist() == [3, 3, 2]
    assert ts.segment_csr(src, index, torch.ones(2, device=device)).tolist() == [0, 4]
    with pytest.raises(ValueError, match="out has the shape"):
        ts.scatter_sum(src[:, None], index, 0, torch.zeros(3, 2, device=device))
    with pytest.raises(TypeError, match="out is"):
        ts.scatter_sum(src, index, 0, src.double())


def test_means_of_integers(device):
    src = torch.tensor([-3, -4, 100, 101], dtype=torch.int8, device=device)
    assert ts.scatter_mean(src, torch.tensor([0, 0, 1, 1], device=device)).tolist() == [-4, 100]
    assert ts.segment_mean_csr(src, torch.tensor([0, 2, 4], device=device)).tolist() == [-3, 100]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_do_not_saturate(device, dtype):
    src = torch.full((5000, 2), 30, dtype=dtype, device=device)
    index = torch.zeros(5000, dtype=torch.long, device=device)
    assert ts.scatter_mean(src, index, 0).tolist() == [[30, 30]]
    assert ts.scatter_softmax(src, index, 0).float().sum().item() == pytest.approx(2, 0.01)


def test_extremes_pass_over_nan_and_the_far_infinity(device):
    src = torch.tensor([NAN, 2, -INF, NAN, INF], device=device)
    index = torch.tensor([0, 0, 1, 2, 3], device=device)
    assert [e.tolist() for e in ts.scatter_max(src, index)] == [[2, 0, 0, INF], [1, 5, 5, 4]]
    assert [e.tolist() for e in ts.scatter_min(src, index)] == [[2, -INF, 0, 0], [1, 2, 5, 5]]
    assert ts.scatter(src, index, reduce="max").tolist() == [2, 0, 0, INF]


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0,), (3, 0, 2)])
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max", "mul"])
def test_empty_values(device, shape, reduce):
    src = torch.ones(shape, device=device, requires_grad=True)
    index = torch.zeros(shape[0], dtype=torch.long, device=device)
    assert ts.scatter(src, index, 0, reduce=reduce).shape == (0, *shape[1:])
    out = ts.scatter(src, index, 0, dim_size=2, reduce=reduce)
    assert torch.equal(out, out.new_full((2, *shape[1:]), reduce == "mul"))
    out.sum().backward()


def test_composites(device):
    src = torch.randn(7, 2, dtype=torch.float64, device=device, requires_grad=True)
    index = torch.tensor([0, 2, 0, 2, 2, 0, 0], device=device)
    for name, plain, pick in [
        ("softmax", torch.softmax, index == 2),
        ("log_softmax", torch.log_softmax, index == 2),
        ("logsumexp", torch.logsumexp, 2),
        ("std", torch.std, 2),
    ]:
        got, want = getattr(ts, f"scatter_{name}")(src, index, 0)[pick], plain(src[index == 2], 0)
        weights = torch.randn_like(want)
        ours, theirs = ((each, *torch.autograd.grad(each, src, weights)) for each in (got, want))
        torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-5)
    assert not ts.scatter_logsumexp(src, index, 0)[1].any()
    assert not ts.scatter_std(src, index, 0)[1].any()


def test_bad_arguments():
    src, index = torch.ones(3, 2), torch.tensor([0, 2, 1])
    for error, text, call in [
        (ValueError, "cannot be broadcast", lambda: ts.scatter_sum(src, index)),
        (IndexError, "dim is 2", lambda: ts.scatter_sum(src, index, 2)),
        (
            IndexError,
            "below 2",
            lambda: ts.scatter_sum(src, index[:, None].repeat(1, 2), 0, None, 2),
        ),
        (IndexError, "below 3", lambda: ts.gather_coo(src, index + 1)),
        (ValueError, "reduce is", lambda: ts.segment_csr(src, index, reduce="mul")),
        (ValueError, "one more", lambda: ts.gather_csr(src, index)),
        (ValueError, "float", lambda: ts.scatter_softmax(index, index)),
        (TypeError, "view_as_real", lambda: ts.scatter_sum(src.cfloat(), index, 0)),
    ]:
        with pytest.raises(error, match=text):
            call()


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = spconv.SubMConv3d(4, 4, 3)

    def forward(self, points, index, sites):
        voxels = ts.scatter_mean(points, index, dim=0, dim_size=len(sites))
        rows = self.conv(spconv.SparseConvTensor(voxels, sites, [40, 1, 1], 1)).features
        spread, indptr = ts.gather_coo(rows, index), index[:4].sort().values
        segments = ts.segment_csr(rows, indptr, reduce="mean")
        return (
            *ts.scatter_max(spread, index // 2, 0),
            *ts.segment_min_csr(rows, indptr),
            *ts.scatter_min(spread, index, 0, torch.zeros_like(rows)),
            ts.gather_csr(segments, indptr),
            ts.scatter_mean(spread, index, 0, torch.ones_like(rows)),
            ts.scatter_mean(index, index // 3),
            ts.scatter_add(spread.T, index, dim_size=index.max() + 2),
            ts.scatter_softmax(spread, index // 2, 0),
            ts.scatter_logsumexp(spread, index // 2, 0),
            ts.scatter_std(spread.detach(), index // 2, 0),
        )


def test_within_a_compiled_model(device):
    model = Everything().to(device)
    compiled = voxen.compile(model)
    for voxels in 9, 30, 17:
        sites = torch.zeros(voxels, 4, dtype=torch.int32, device=device)
        sites[:, 1] = torch.arange(voxels)
        points = torch.randn(2 * voxels, 4, device=device, requires_grad=True)
        given = points, torch.randint(voxels, (2 * voxels,), device=device), sites
        results = []
        for outputs in compiled(*given), model(*given):
            total = sum(each.sin().sum() for each in outputs)
            results.append((*outputs, *torch.autograd.grad(total, (points, model.conv.weight))))
        torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    assert (voxen.report(compiled).graphs, voxen.report(compiled).eager_layers) == (1, 0)


def test_import_paths():
    script = """
from voxen.torch_scatter._paths import register
register()
import torch_scatter.scatter
from torch_scatter import scatter, segment_csr
from torch_scatter.composite import scatter_std
from torch_scatter.composite.softmax import scatter_softmax
from torch_scatter.segment_csr import gather_csr
from torch_scatter.utils import broadcast
assert callable(scatter) and callable(segment_csr) and torch_scatter.__version__ == "2.1.2"
"""
    subprocess.run([sys.executable, "-c", script], check=True)
