"""Each spconv layer equals PyTorch's dense one at its active sites, gradients included."""

import itertools
import math
import random

import pytest
import spconv.pytorch as spconv
import torch
import torch.nn.functional as F

CASES = 40
DIMS = pytest.mark.parametrize("dims", [1, 2, 3, 4])


def random_tensor(device, dims, channels):
    shape = [random.randint(5, 7 if dims > 2 else 20) for _ in range(dims)]
    batch = random.randint(1, 3)
    indices = (torch.rand(batch, *shape) < random.choice([0, 0.03, 0.3, 1])).nonzero().int()
    indices = indices[torch.randperm(len(indices))].to(device)
    features = torch.randn(len(indices), channels, dtype=torch.float64).to(device)
    return spconv.SparseConvTensor(features.requires_grad_(), indices, shape, batch)


def axes(dims, *choices):
    return [random.choice(choices) for _ in range(dims)]


def random_window(dims):
    size = axes(dims, 1, 2, 3)
    padding = [random.randint(0, k - 1) for k in size]
    return {
        "kernel_size": size,
        "stride": axes(dims, 1, 2, 3),
        "padding": padding,
        "dilation": axes(dims, 1, 1, 2),
    }


def scatter(x, values, fill=0.0):
    """[B, C, *shape], made without the engine."""
    grid = values.new_full((x.batch_size, *x.spatial_shape, values.shape[1]), fill)
    return grid.index_put(tuple(x.indices.long().T), values).movedim(-1, 1)


def occupancy(x):
    return scatter(x, x.features.new_ones(len(x.features), 1))


def at_sites(dense, x):
    return dense.movedim(1, -1)[tuple(x.indices.long().T)]


def dense_conv(x, weight, stride, padding, dilation):
    """PyTorch has no conv4d, so that is a sum of conv3d along the first axis."""
    if x.ndim < 6:
        return getattr(F, f"conv{x.ndim - 2}d")(x, weight, None, stride, padding, dilation)
    x = F.pad(x, [0] * 6 + [padding[0]] * 2)
    starts = range(0, x.shape[2] - dilation[0] * (weight.shape[2] - 1), stride[0])
    rest = stride[1:], padding[1:], dilation[1:]
    taps = range(weight.shape[2])
    slices = [
        sum(dense_conv(x[:, :, start + k * dilation[0]], weight[:, :, k], *rest) for k in taps)
        for start in starts
    ]
    return torch.stack(slices, dim=2)


def dense_transposed(x, weight, shape, stride, padding, dilation):
    """The adjoint of dense_conv() onto `shape`. `weight` is [in, out, *size]."""
    size = weight.shape[2:]
    whole = [
        (n - 1) * s + d * (k - 1) + 1
        for n, s, d, k in zip(x.shape[2:], stride, dilation, size, strict=True)
    ]
    probe = x.new_zeros((len(x), weight.shape[1], *whole), requires_grad=True)
    forward = dense_conv(probe, weight, stride, [0] * len(size), dilation)
    (out,) = torch.autograd.grad(forward, probe, x, create_graph=True)
    margins = [(-p, n + p - w) for p, n, w in zip(padding, shape, whole, strict=True)]
    out = F.pad(out, [max(m, 0) for pair in reversed(margins) for m in pair])
    return out[(..., *(slice(p, p + n) for p, n in zip(padding, shape, strict=True)))]


def torch_weight(layer):
    """[out, in, *size]"""
    if layer.conv1x1:
        matrix = layer.weight.view(layer.in_channels, layer.out_channels).T
        return matrix.reshape(*matrix.shape, *layer.kernel_size)
    return layer.weight.movedim(-1, 1)


def check(out, dense, reached, leaves, bias=None):
    """`reached` is non-zero at the sites that `out` must have."""
    assert out.spatial_shape == list(dense.shape[2:]) and out.indices.dtype is torch.int32
    assert sorted(out.indices.tolist()) == reached[:, 0].nonzero().tolist()
    want = at_sites(dense, out) + (0 if bias is None else bias)
    torch.testing.assert_close(out.features, want)
    probe = torch.randn_like(want)
    got, expected = (torch.autograd.grad(each, leaves, probe) for each in (out.features, want))
    torch.testing.assert_close(got, expected)


def cases(kind, dims, device, window=random_window):
    random.seed(dims)
    for _ in range(CASES // dims):
        channels = random.randint(1, 9), random.randint(1, 9)
        layer = getattr(spconv, f"{kind}{dims}d")(
            *channels, **window(dims), bias=random.random() < 0.7
        )
        yield layer.to(device, torch.float64), random_tensor(device, dims, channels[0])


def ones(layer, like):
    return like.new_ones(1, 1, *layer.kernel_size)


@DIMS
def test_regular(dims, device):
    for layer, x in cases("SparseConv", dims, device):
        window = layer.stride, layer.padding, layer.dilation
        dense = dense_conv(scatter(x, x.features), torch_weight(layer), *window)
        reached = dense_conv(occupancy(x), ones(layer, dense), *window)
        check(layer(x), dense, reached, [x.features, *layer.parameters()], layer.bias)


@DIMS
def test_submanifold(dims, device):
    def window(dims):  # The stride and the padding are ignored.
        return {**random_window(dims), "kernel_size": axes(dims, 1, 2, 3, 3, 5 if dims < 3 else 1)}

    for layer, x in cases("SubMConv", dims, device, window):
        padding = [k // 2 * d for k, d in zip(layer.kernel_size, layer.dilation, strict=True)]
        dense = dense_conv(
            scatter(x, x.features), torch_weight(layer), [1] * dims, padding, layer.dilation
        )
        out = layer(x)
        assert out.indices is x.indices
        dense = dense[(..., *map(slice, x.spatial_shape))]
        check(out, dense, occupancy(x), [x.features, *layer.parameters()], layer.bias)


@DIMS
def test_transposed(dims, device):
    for layer, x in cases("SparseConvTranspose", dims, device):
        sizes = zip(x.spatial_shape, layer.stride, layer.padding, layer.kernel_size, strict=True)
        window = (
            [(n - 1) * s - 2 * p + k for n, s, p, k in sizes],
            layer.stride,
            layer.padding,
            layer.dilation,
        )
        weight = torch_weight(layer).transpose(0, 1)
        dense = dense_transposed(scatter(x, x.features), weight, *window)
        reached = dense_transposed(occupancy(x), ones(layer, dense), *window)
        check(layer(x), dense, reached, [x.features, *layer.parameters()], layer.bias)


@DIMS
def test_inverse(dims, device):
    for down, x in cases("SparseConv", dims, device):
        if down.conv1x1:
            continue
        down.indice_key = "key"
        coarse = down(x)
        coarse = coarse.replace_feature(coarse.features.detach().requires_grad_())
        kind = getattr(spconv, f"SparseInverseConv{dims}d")
        layer = kind(down.out_channels, 3, down.kernel_size, "key").to(device, torch.float64)
        window = x.spatial_shape, down.stride, down.padding, down.dilation
        weight = torch_weight(layer).transpose(0, 1)
        dense = dense_transposed(scatter(coarse, coarse.features), weight, *window)
        out = layer(coarse)
        assert torch.equal(out.indices, x.indices)
        check(out, dense, occupancy(x), [coarse.features, *layer.parameters()], layer.bias)


def dense_max_pool(x, layer):
    """One axis after the other, with PyTorch's max_pool1d."""
    for axis in range(layer.ndim):
        lines = F.pad(x.movedim(2 + axis, -1), [layer.padding[axis]] * 2, value=-math.inf)
        window = layer.kernel_size[axis], layer.stride[axis], 0, layer.dilation[axis]
        pooled = F.max_pool1d(lines.flatten(0, -2)[:, None], *window)
        x = pooled.view(*lines.shape[:-1], -1).movedim(-1, 2 + axis)
    return x


@DIMS
@pytest.mark.parametrize("kind", ["Max", "Avg"])
def test_pooling(kind, dims, device):
    random.seed(dims)
    for _ in range(CASES // dims):
        layer = getattr(spconv, f"Sparse{kind}Pool{dims}d")(**random_window(dims))
        x = random_tensor(device, dims, 3)
        window = ones(layer, x.features), layer.stride, layer.padding, layer.dilation
        counts = dense_conv(occupancy(x), *window)
        if kind == "Max":
            dense = dense_max_pool(scatter(x, x.features, -math.inf), layer)
        else:
            sums = [dense_conv(channel, *window) for channel in scatter(x, x.features).split(1, 1)]
            dense = torch.cat(sums, dim=1) / counts.clamp(min=1)
        check(layer(x), dense, counts, [x.features])


@DIMS
def test_global_pooling_and_dense(dims, device):
    random.seed(dims)
    for _ in range(CASES // 4):
        x = random_tensor(device, dims, 3)
        dense, counts = scatter(x, x.features), occupancy(x).flatten(2).sum(2)
        highest = scatter(x, x.features, -math.inf).flatten(2).amax(2).masked_fill(counts == 0, 0)
        pairs = [
            (spconv.SparseGlobalAvgPool()(x), dense.flatten(2).sum(2) / counts.clamp(min=1)),
            (spconv.SparseGlobalMaxPool()(x), highest),
            (spconv.ToDense()(x), dense),
            (x.dense(channels_first=False), dense.movedim(1, -1)),
        ]
        for got, want in pairs:
            probe = torch.randn_like(want)
            grads = [
                torch.autograd.grad(y, x.features, probe, retain_graph=True) for y in (got, want)
            ]
            torch.testing.assert_close((got, grads[0]), (want, grads[1]))
            assert got.is_contiguous()
        back = spconv.SparseConvTensor.from_dense(dense.movedim(1, -1))
        assert len(back.features) == len(x.features) and torch.equal(back.dense(), dense)


def test_every_tied_maximum_gets_the_gradient(device):
    features = torch.tensor([[-2.0], [-2.0], [-5.0]], device=device, requires_grad=True)
    indices = torch.tensor([[0, 0], [0, 1], [0, 2]], dtype=torch.int32, device=device)
    out = spconv.SparseMaxPool1d(3)(spconv.SparseConvTensor(features, indices, [3], 1)).features
    out.sum().backward()
    assert out.tolist() == [[-2]] and features.grad.tolist() == [[1], [1], [0]]


@pytest.mark.parametrize("half", [False, True])
def test_wide_layers_in_half_precision(half, device):
    """These sizes reach the tensor-core kernels, which read the weights by their strides."""
    random.seed(0)
    indices = (torch.rand(2, 12, 12, 12) < 0.3).nonzero().int().to(device)
    for kind, channels in itertools.product(
        (spconv.SubMConv3d, spconv.SparseConv3d), (16, 64, 128)
    ):
        layer = kind(channels, 64, 3, 2, 1).to(device, torch.float64)
        features = torch.randn(len(indices), channels, device=device, dtype=torch.float64)
        results = []
        for dtype in (torch.float64, torch.float16 if half else torch.float32):
            leaves = [features.to(dtype).requires_grad_(), *layer.to(dtype).parameters()]
            with torch.autocast(device.type, torch.float16, enabled=dtype is torch.float32):
                out = layer(spconv.SparseConvTensor(leaves[0], indices, [12] * 3, 2)).features
            results.append([out, *torch.autograd.grad(out.double().square().sum(), leaves)])
        assert results[1][0].dtype is torch.float16
        for exact, got in zip(*results, strict=True):
            assert (got.double() - exact).norm() < 4 * torch.finfo(torch.float16).eps * exact.norm()
