"""voxen.ops.scatter_reduce and segment_reduce."""

import gc
import math

import pytest
import torch
from support import python
from torch import nn

import voxen
from voxen import ops, spconv
from voxen.ops import _groups, _memory

REDUCTIONS = ["sum", "mean", "min", "max"]


def by_loop(features, index, reduce, groups):
    """On the CPU, in double. max(0) and min(0) send the gradient to the first of equal rows."""
    rows = []
    for group in range(groups):
        members = features[index.cpu() == group]
        found = getattr(members, reduce)(0) if len(members) else members.sum(0)
        rows.append(found if isinstance(found, torch.Tensor) else found.values)
    return torch.stack(rows)


def check(function, features, index, reduce, groups):
    exact = features.detach().cpu().double().requires_grad_()
    features = features.detach().requires_grad_()
    got, want = function(features), by_loop(exact, index, reduce, groups)
    weights = torch.randn(got.shape).to(got.dtype)
    got.backward(weights.to(got.device))
    want.backward(weights.double())
    tolerance = 16 * torch.finfo(got.dtype).eps
    assert got.dtype is features.dtype
    for ours, theirs in (got, want), (features.grad, exact.grad):
        torch.testing.assert_close(ours.cpu().double(), theirs, rtol=tolerance, atol=tolerance)


def made_maps(monkeypatch):
    made, make = [], _groups.borrowing_map
    monkeypatch.setattr(_groups, "borrowing_map", lambda *args: made.append(1) or make(*args))
    return made


@pytest.mark.parametrize("reduce", REDUCTIONS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize(("rows", "channels"), [(20, 3), (900, 16)])
def test_values_and_gradients(device, reduce, dtype, rows, channels):
    features = torch.randint(-9, 9, (rows, channels)).to(device, dtype)  # With ties.
    index = torch.randint(4, (rows,), device=device) * 2
    check(lambda x: ops.scatter_reduce(x, index, reduce, 9), features, index, reduce, 9)
    groups = int(index.max()) + 1
    check(lambda x: ops.scatter_reduce(x, index.int(), reduce), features, index, reduce, groups)
    offsets = torch.tensor([2, 2, 5, 5, rows - 3, rows - 3], device=device)
    index = torch.bucketize(torch.arange(rows, device=device), offsets, right=True) - 1
    check(lambda x: ops.segment_reduce(x, offsets, reduce), features, index, reduce, 5)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_nothing_to_reduce(device, reduce):
    features = torch.ones(0, 3, device=device, requires_grad=True)
    index = torch.zeros(0, dtype=torch.long, device=device)
    assert ops.scatter_reduce(features, index, reduce).shape == (0, 3)
    for out in (
        ops.scatter_reduce(features, index, reduce, 2),
        ops.segment_reduce(features, index.new_zeros(3), reduce),
    ):
        assert out.tolist() == [[0] * 3] * 2
        out.sum().backward()
    features = torch.ones(2, 3, device=device, requires_grad=True)
    ops.segment_reduce(features, index.new_zeros(1), reduce).sum().backward()
    assert not features.grad.any()


def test_every_run_gives_the_same_bits(device):
    features = torch.randn(5000, 8, device=device)
    index = torch.randint(40, (5000,), device=device)
    first = ops.scatter_reduce(features, index, "mean")
    for _ in range(3):
        assert torch.equal(ops.scatter_reduce(features, index.clone(), "mean"), first)


def test_second_derivatives(device):
    features = torch.randn(5, 2, dtype=torch.float64, device=device, requires_grad=True)
    index = torch.tensor([0, 2, 2, 3, 5], device=device)
    assert torch.autograd.gradgradcheck(lambda x: ops.scatter_reduce(x, index, "mean"), features)
    assert torch.autograd.gradgradcheck(lambda x: ops.segment_reduce(x, index, "mean"), features)


def test_an_index_is_sorted_once_and_forgotten_with_its_tensor(device, monkeypatch):
    made, features = made_maps(monkeypatch), torch.ones(3, 1, device=device)
    edges = torch.tensor([[0, 1, 1], [1, 0, 0]], device=device)
    for _ in range(3):
        assert ops.scatter_reduce(features, edges[0]).tolist() == [[1], [2]]
        assert ops.scatter_reduce(features, edges[1]).tolist() == [[2], [1]]
    assert len(made) == 2
    number = id(edges)
    del edges
    gc.collect()
    assert number not in _memory._known


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_changes_in_place_are_followed(device, mode):
    with mode():
        features, index = torch.ones(3, 1, device=device), torch.tensor([0, 1, 1], device=device)
        assert ops.scatter_reduce(features, index).tolist() == [[1], [2]]
        assert ops.segment_reduce(features, index).tolist() == [[1], [0]]
        index[2:].add_(1)
        assert ops.scatter_reduce(features, index).tolist() == [[1], [1], [1]]
        assert ops.segment_reduce(features, index).tolist() == [[1], [1]]


def test_changes_through_numpy_are_followed():
    features, index = torch.ones(3, 1), torch.tensor([0, 1, 1])
    ops.scatter_reduce(features, index)
    index.numpy()[1] = 0
    assert ops.scatter_reduce(features, index).tolist() == [[2], [1]]


@pytest.mark.parametrize("function", [ops.scatter_reduce, ops.segment_reduce])
def test_the_backward_pass_needs_nothing_of_the_index(device, function):
    features = torch.ones(3, 1, device=device, requires_grad=True)
    index = torch.tensor([0, 0, 3], dtype=torch.int32, device=device)
    with torch.inference_mode():
        function(features, index, "mean")
    want = torch.autograd.grad(function(features, index.clone(), "mean").sum(), features)[0]
    out = function(features, index, "mean")
    index.zero_()
    del index
    _ = [torch.full((4,), 2, dtype=torch.int32, device=device) for _ in range(9)]
    assert torch.equal(torch.autograd.grad(out.sum(), features)[0], want)


@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16])
@pytest.mark.parametrize("channels", [1, 11, 36, 72])
def test_groups_of_uneven_size(device, reduce, dtype, channels):
    sizes = torch.cat([torch.arange(20).repeat(5), torch.tensor([255, 256, 257, 1100])])
    sizes = sizes[torch.randperm(len(sizes))]
    index = torch.repeat_interleave(sizes).to(device)
    offsets = nn.functional.pad(sizes.cumsum(0), (1, 0)).to(device)
    features = torch.randint(-9, 9, (len(index), channels)).to(device, dtype)  # With ties.
    check(lambda x: ops.segment_reduce(x, offsets, reduce), features, index, reduce, len(sizes))
    index = index[torch.randperm(len(index))]
    check(lambda x: ops.scatter_reduce(x, index, reduce, 104), features, index, reduce, 104)


@pytest.mark.parametrize(
    ("rows", "groups"),
    [(1, 1), (2048, 511), (2049, 512), (70001, 2**18), (2**19, 700), (2**19 + 1, 700)],
)
def test_each_group_lists_its_rows_in_order(device, rows, groups):
    owners = (torch.rand(rows) ** 4 * (groups + 1)).int() - 1  # Many have no group.
    lists = _groups.Groups(groups, rows, owners.to(device)).point_map(False)
    ordered, members = owners.sort(stable=True)
    starts = torch.searchsorted(ordered[ordered >= 0], torch.arange(groups + 1))
    assert torch.equal(lists.indices("starts").cpu(), starts)
    assert torch.equal(lists.indices("members").cpu(), members[ordered >= 0])


def test_the_host_does_not_wait(gpu):
    features = torch.randn(9, 4, device=gpu, requires_grad=True)
    index = torch.tensor([0, 0, 1, 2, 2, 2, 5, 8, 9], device=gpu)

    def run():
        ops.segment_reduce(features, index.clone(), "mean").sum().backward()
        ops.scatter_reduce(features, index.clone(), "mean", 10).sum().backward()

    run()
    torch.cuda.synchronize()
    torch.cuda._sleep(2**29)
    run()
    assert not torch.cuda.current_stream().query()


def test_a_cuda_graph_reads_the_index_in_each_replay(gpu):
    features, offsets = torch.ones(4, 2, device=gpu), torch.tensor([0, 1, 4], device=gpu)
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        ops.segment_reduce(features, offsets)
    with torch.cuda.graph(graph, stream=stream):
        out = ops.segment_reduce(features, offsets)
    offsets[1] = 3
    graph.replay()
    assert out[:, 0].tolist() == [3, 1]


def test_nan_is_an_extreme(device):
    features = torch.tensor([[1.0], [math.nan], [2.0]], device=device)
    for reduce in "min", "max":
        assert ops.segment_reduce(features, torch.tensor([0, 3], device=device), reduce).isnan()


def test_bad_arguments():
    features, index = torch.ones(3, 2), torch.tensor([0, 2, 1])
    for error, text, call in [
        (IndexError, "below 2", lambda: ops.scatter_reduce(features, index, groups=2)),
        (IndexError, "from -1", lambda: ops.scatter_reduce(features, index - 1)),
        (IndexError, "4294967298", lambda: ops.scatter_reduce(features, index + 2**32)),
        (ValueError, "2 values", lambda: ops.scatter_reduce(features, index[:2])),
        (ValueError, "reduce is", lambda: ops.scatter_reduce(features, index, "median")),
        (TypeError, "int64", lambda: ops.scatter_reduce(features, index.float())),
        (TypeError, "float", lambda: ops.scatter_reduce(features.long(), index)),
        (ValueError, "decrease", lambda: ops.segment_reduce(features, index)),
        (IndexError, "3 rows", lambda: ops.segment_reduce(features, torch.tensor([0, 4]))),
        (ValueError, "empty", lambda: ops.segment_reduce(features, index[:0])),
    ]:
        with pytest.raises(error, match=text):
            call()


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = spconv.SubMConv3d(4, 4, 3)

    def forward(self, points, index, sites):
        voxels = ops.scatter_reduce(points, index, "mean", sites.shape[0])
        x = self.conv(spconv.SparseConvTensor(voxels, sites, [40, 1, 1], 1))
        return ops.segment_reduce(x.features, index[:2].sort().values, "max")


def test_within_a_compiled_model(device):
    model = Pooled().to(device)
    compiled = voxen.compile(model)
    for voxels in 9, 30, 17:
        sites = torch.zeros(voxels, 4, dtype=torch.int32, device=device)
        sites[:, 1] = torch.arange(voxels)
        points = torch.randn(2 * voxels, 4, device=device)
        given = points, torch.randint(voxels, (2 * voxels,), device=device), sites
        torch.testing.assert_close(compiled(*given), model(*given))
    assert (voxen.report(compiled).graphs, voxen.report(compiled).eager_layers) == (1, 0)


@pytest.mark.parametrize(
    "call", ["segment_reduce(rows, bad)", "scatter_reduce(rows, bad, groups=4)"]
)
def test_a_gpu_asserts_that_indices_are_in_range(gpu, call):
    """In a process of its own, since the GPU is unusable afterwards."""
    program = f"""
import torch, voxen.ops
rows, bad = torch.ones(3, 2, device="cuda"), torch.tensor([0, 2, 4], device="cuda")
try:
    print(voxen.ops.{call}.cpu())
except RuntimeError as error:
    print(error)
"""
    assert "device-side assert" in python("-c", program)
