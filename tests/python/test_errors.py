"""A mistake raises an exception that names it."""

import MinkowskiEngine as ME
import numpy as np
import pytest
import torch
from support import cloud, like, line, sites

import voxen


def conv(channels=4, dimension=3):
    return ME.MinkowskiConvolution(channels, 2, 3, dimension=dimension)


def with_features(x, features):
    x._F = features
    return x


def second_derivative(x):
    (first,) = torch.autograd.grad(
        voxen.ops.softmax(conv()(x).F).square().sum(), x.F, create_graph=True
    )
    first.sum().backward()


ONES = torch.ones(2, 1)
TWICE = torch.zeros(2, 2).int()
MISTAKES = [
    ("features must be a torch.Tensor", lambda x: ME.SparseTensor(np.ones((2, 1)), sites(2))),
    ("coordinates must be a torch.Tensor", lambda x: ME.SparseTensor(ONES, [[0, 0], [0, 1]])),
    (r"features has the shape \[2\]", lambda x: ME.SparseTensor(torch.ones(2), sites(2))),
    ("features has 2 rows, but coordinates has 3", lambda x: ME.SparseTensor(ONES, sites(3))),
    ("features has 2 rows, but the coordinate map key", lambda x: like(x, ONES)),
    ("give either coordinates, or a key", lambda x: ME.SparseTensor(ONES)),
    ("dimension is 8", lambda x: ME.SparseTensor(ONES, torch.zeros(2, 9).int())),
    ("within int32", lambda x: ME.SparseTensor(ONES, torch.full((2, 2), 2**31))),
    ("must be finite", lambda x: ME.utils.sparse_quantize(np.full((1, 3), np.nan))),
    ("not finite", lambda x: ME.TensorField(ONES, torch.full((2, 2), torch.inf)).sparse()),
    ("tensor_stride is 0", lambda x: ME.SparseTensor(ONES, sites(2), tensor_stride=0)),
    ("NO_QUANTIZATION cannot merge", lambda x: ME.SparseTensor(ONES, TWICE, quantization_mode=3)),
    ("not on meta", lambda x: ME.SparseTensor(ONES, sites(2), device="meta")),
    ("dimension is None", lambda x: ME.MinkowskiConvolution(1, 1, 3)),
    ("kernel_size is -1", lambda x: ME.MinkowskiConvolution(1, 1, dimension=3)),
    (r"stride is \[2, 2\]", lambda x: ME.MinkowskiMaxPooling(2, [2, 2], dimension=3)),
    ("multiples of groups", lambda x: ME.MinkowskiConvolution(4, 6, 3, dimension=3, groups=4)),
    ("4 channels, but the layer's in_channels is 5", lambda x: conv(5)(x)),
    ("4 channels, but the norm's num_features is 5", lambda x: ME.MinkowskiBatchNorm(5)(x)),
    ("the layer's dimension is 2", lambda x: conv(dimension=2)(x)),
    ("float64.*autocast", lambda x: conv()(x.double())),
    ("kernel is on meta", lambda x: conv().to("meta")(x)),
    ("convert them with .float", lambda x: ME.MinkowskiGlobalPooling()(like(x, x.F.long()))),
    ("input must be a SparseTensor, not Tensor", lambda x: conv()(x.F)),
    ("call .sparse", lambda x: conv()(ME.TensorField(x.F, x.C))),
    ("100.*200|200.*100", lambda x: conv()(with_features(x, x.F[:100]))),
    ("different coordinate managers", lambda x: x + cloud("cpu")),
    ("different coordinate managers", lambda x: conv()(x, cloud("cpu"))),
    ("the same key", lambda x: ME.cat(x, cloud("cpu", manager=x.coordinate_manager))),
    ("has no map with", lambda x: conv()(x, ME.CoordinateMapKey([4, 4, 4], ""))),
    ("must divide", lambda x: ME.MinkowskiPoolingTranspose(2, 2, dimension=3)(x)),
    ("mask has 2 values", lambda x: ME.MinkowskiPruning()(x, ONES.bool())),
    ("mask must be", lambda x: ME.MinkowskiPruning()(x, x.F[:, 0])),
    ("lower min_coordinate", lambda x: line("cpu", [-1], [1]).dense()),
    ("larger shape", lambda x: x.dense([2, 4, 8, 8, 2])),
    ("cells", lambda x: line("cpu", [2**31 - 2], [1]).dense()),
    ("is 9", lambda x: ME.spmm(torch.tensor([9]), torch.tensor([0]), ONES[0], (2, 2), ONES)),
    ("no second derivative of softmax", second_derivative),
]


@pytest.mark.parametrize(("message", "mistake"), MISTAKES, ids=[text for text, _ in MISTAKES])
def test_mistake(message, mistake):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        mistake(cloud("cpu"))


def test_mixed_devices(gpu):
    x = cloud(gpu)
    with pytest.raises(ValueError, match="kernel is on cpu"):
        conv()(x)
    with pytest.raises(ValueError, match="a tensor is on cpu"):
        ME.MinkowskiBatchNorm(4)(x)
    with pytest.raises(ValueError, match="coordinate manager is on cuda"):
        like(x, x.F.cpu())
    with pytest.raises(ValueError, match="coordinate manager is on cuda"):
        cloud("cpu", manager=x.coordinate_manager)
