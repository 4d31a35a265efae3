"""Inputs on which users of other sparse engines met faults."""

import MinkowskiEngine as ME
import numpy as np
import pytest
import torch
from support import cloud, like, line, same_bits, sites, values

Mode = ME.SparseTensorQuantizationMode


def conv_1d(device, weights, kind=ME.MinkowskiConvolution, **options):
    layer = kind(1, 1, len(weights), dimension=1, **options).to(device)
    layer.kernel.data = torch.tensor(weights, dtype=torch.float32, device=device).reshape(-1, 1, 1)
    return layer


def xs(tensor):
    return tensor.C[:, 1].tolist()


def test_empty_input(device):
    layer = ME.MinkowskiConvolution(5, 7, 3, dimension=3).to(device)
    out = layer(cloud(device, rows=0, channels=5))
    out.F.sum().backward()
    assert out.shape == (0, 7)
    assert torch.equal(layer.kernel.grad, torch.zeros_like(layer.kernel))


def test_pruning_everything(device):
    nothing = ME.MinkowskiPruning()(line(device, [1, 2, 3], [1, 2, 3]), torch.zeros(3).bool())
    assert conv_1d(device, [1, 2, 3])(nothing).shape == (0, 1)


def test_one_point(device):
    point = line(device, [5], [3])
    assert values(conv_1d(device, [2, 7], stride=2)(conv_1d(device, [2, 7])(point))) == [42]


def test_max_pooling_of_negative_values(device):
    x = line(device, [0, 1], [-3, -7])
    out = ME.MinkowskiMaxPooling(2, 2, dimension=1)(x)
    out.F.sum().backward()
    assert (values(out), values(x.F.grad)) == ([-3], [1, 0])


@pytest.mark.parametrize(
    "view",
    [
        lambda m: m[:, 2:4],
        lambda m: m[:, ::3],
        lambda m: m.t()[:4, :2],
        lambda m: m[0, :2].expand(4, 2),
    ],
)
def test_strided_features(device, view):
    features, coordinates = view(torch.randn(4, 6, device=device)), sites(4, side=2)
    layer = ME.MinkowskiConvolution(2, 3, 3, dimension=3).to(device)
    strided = ME.SparseTensor(features, coordinates.t().contiguous().t())
    assert torch.equal(
        layer(strided).F, layer(ME.SparseTensor(features.contiguous(), coordinates)).F
    )


def test_label_conflict():
    points = np.array([[4], [4], [4], [9], [9]])
    assert ME.utils.sparse_quantize(points, labels=np.array([1, 1, 1, 2, 3]))[1].tolist() == [
        1,
        -100,
    ]


def test_voxel_average_and_its_gradient(device):
    features = torch.tensor([[2.0], [6], [1], [4]], device=device, requires_grad=True)
    out = ME.TensorField(features, torch.tensor([[0, 0.1], [0, 0.9], [0, 3.5], [0, 0.5]])).sparse()
    out.F.sum().backward()
    assert values(out) == [4, 1]
    assert values(features.grad) == pytest.approx([1 / 3, 1 / 3, 1, 1 / 3])


@pytest.mark.parametrize(
    ("mode", "merged"),
    [
        ("RANDOM_SUBSAMPLE", 1),
        ("UNWEIGHTED_AVERAGE", 50.5),
        ("UNWEIGHTED_SUM", 101),
        ("MAX_POOL", 100),
    ],
)
def test_duplicates_merge_by_a_rule(device, mode, merged):
    x = line(device, [1, 1, 2], [1, 100, 5], quantization_mode=Mode[mode])
    assert values(conv_1d(device, [1, 1, 1])(x)) == [merged + 5] * 2


def test_two_strided_layers_share_their_map(device):
    x = line(device, [0, 1, 5], [1, 1, 1])
    first, second = (conv_1d(device, [1, 1, 1], stride=2)(x) for _ in range(2))
    assert xs(first) == xs(second) == [0, 4]
    assert first.coordinate_map_key == second.coordinate_map_key


def test_kernel_maps_of_different_shapes(device):
    x = cloud(device)
    first, second = (
        ME.MinkowskiConvolution(4, 4, size, dimension=3).to(device)
        for size in ([1, 3, 3], [3, 1, 3])
    )
    first(x)
    assert torch.equal(second(x).F, second(ME.SparseTensor(x.F, x.C)).F)


def test_dilation(device):
    assert values(conv_1d(device, [1, 1, 1], dilation=2)(line(device, [0, 2], [1, 10]))) == [11, 11]


def test_negative_coordinates_round_down(device):
    assert xs(conv_1d(device, [1, 1], stride=2)(line(device, [-3, -1, 1], [1, 1, 1]))) == [
        -4,
        -2,
        0,
    ]


def test_generative_layer_on_a_fresh_tensor(device):
    layer = conv_1d(device, [1, 2], ME.MinkowskiGenerativeConvolutionTranspose, stride=2)
    out = layer(line(device, [6], [3], tensor_stride=2))
    assert (xs(out), values(out)) == ([6, 7], [3, 6])


def test_weight_order(device):
    assert values(conv_1d(device, [1, 2, 3])(line(device, [0, 1], [1, 0]))) == [2, 1]


@pytest.mark.parametrize("origin", [None, 0, torch.IntTensor([0]), torch.IntTensor([[0]])])
def test_dense_does_not_shift(device, origin):
    dense, first, _ = line(device, [3], [9]).dense(torch.Size([1, 1, 6]), origin)
    assert (values(dense), first.tolist()) == ([0, 0, 0, 9, 0, 0], [[0]])


def test_large_extents(device):
    coordinates = torch.IntTensor([[0, 60001, 60001], [40, 60001, 60001]])
    x = ME.SparseTensor(torch.ones(2, 1), coordinates, device=device)
    pooled = ME.MinkowskiAvgPooling(2, 2, dimension=2)(x)
    assert pooled.C.tolist() == [[0, 60000, 60000], [40, 60000, 60000]]


def test_expansion_adds_sites(device):
    coordinates = ME.utils.batched_coordinates([torch.arange(100)[:, None].expand(100, 3) * 10 + 1])
    layer = ME.MinkowskiConvolution(1, 1, 3, 2, expand_coordinates=True, dimension=3).to(device)
    assert len(layer(ME.SparseTensor(torch.ones(100, 1), coordinates, device=device))) == 800


def test_runs_repeat_bit_for_bit(device):
    points = torch.rand(10_000, 4, device=device) * torch.tensor([0, 20, 20, 20], device=device)
    features = (torch.randn(10_000, 8, device=device) * 1e4).requires_grad_()
    layer = ME.MinkowskiConvolution(8, 16, 3, stride=2, dimension=3).to(device)

    def run():
        out = layer(ME.TensorField(features, points).sparse())
        return out.C, out.F, *torch.autograd.grad(out.F.square().sum(), [features, layer.kernel])

    first = run()
    assert all(same_bits(first, run()) for _ in range(5))


def test_union_order(device):
    a = line(device, [9, 2, 5], [1, 2, 3])
    b = line(device, [5, 1], [10, 20], coordinate_manager=a.coordinate_manager)
    assert (xs(a + b), values(a + b), values(a * b)) == (
        [9, 2, 5, 1],
        [1, 2, 13, 20],
        [1, 2, 30, 0],
    )


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_groups_match_dense_convolution(device, groups):
    x = cloud(device, rows=40, channels=6, dtype=torch.float64, dims=2)
    layer = ME.MinkowskiConvolution(6, 6, 3, bias=True, dimension=2, groups=groups)
    layer.to(device, torch.float64)
    weight = layer.kernel.view(3, 3, 6 // groups, 6).permute(3, 2, 1, 0)
    grid = torch.conv2d(x.dense([2, 6, 8, 8])[0], weight, layer.bias[0], padding=1, groups=groups)
    batch, row, column = x.C.long().t()
    want, got = grid[batch, :, row, column], layer(like(x, x.F)).F
    leaves = [x.F, layer.kernel, layer.bias]
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), leaves) for y in (got, want))
    )
