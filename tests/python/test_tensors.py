"""Tensors, fields and managers, where no case was recorded or MinkowskiEngine is wrong."""

import MinkowskiEngine as ME
import numpy as np
import pytest
import torch
from MinkowskiEngine.modules.senet_block import SEBasicBlock, SEBottleneck
from support import cloud, like, line, sites, values


def batch_of(device, indices):
    coordinates = torch.tensor([[index, row] for row, index in enumerate(indices)]).int()
    features = torch.arange(len(indices), dtype=torch.float32, device=device)[:, None]
    return ME.SparseTensor(features, coordinates)


def test_batch_items_with_gaps(device):
    x = batch_of(device, [3, 0, 3, 1, 0])
    assert [rows.tolist() for rows in x.decomposition_permutations] == [[1, 4], [3], [], [0, 2]]
    assert [values(part) for part in x.decomposed_features] == [[1, 4], [3], [], [0, 2]]
    assert x.coordinates_at(3).tolist() == x.decomposed_coordinates[3].tolist() == [[0], [2]]
    pooled = ME.MinkowskiGlobalSumPooling()(x)
    assert (pooled.C[:, 0].tolist(), values(pooled)) == ([0, 1, 3], [5, 3, 2])
    assert values(ME.MinkowskiBroadcast()(x, pooled)) == [2, 5, 2, 3, 5]
    assert pooled.coordinate_map_key == x.coordinate_manager.origin()
    assert x.coordinate_manager.number_of_unique_batch_indices() == 3


def test_broadcast_after_an_item_was_pruned(device):
    x = batch_of(device, [0, 1, 2])
    pooled, kept = ME.MinkowskiGlobalMaxPooling()(x), ME.MinkowskiPruning()(x, x.F[:, 0] != 1)
    assert values(ME.MinkowskiBroadcastAddition()(kept, pooled)) == [0, 4]
    with pytest.raises(ValueError, match=r"no row for the batch indices \[1\]"):
        ME.MinkowskiBroadcastAddition()(x, ME.MinkowskiGlobalMaxPooling()(kept))


def test_coordinates_are_copies(device):
    x = line(device, [0, 1], [1, 2])
    x.C[:, 1] += 10
    assert like(x, x.F).C.tolist() == [[0, 0], [0, 1]]


def test_integer_features(device):
    labels = torch.tensor([[2**60 + 1], [7], [8]], device=device)
    x = ME.SparseTensor(labels, torch.IntTensor([[0, 2], [0, 2], [0, 0]]))
    assert values(x) == [2**60 + 1, 8]
    assert values(x.dense()[0]) == [8, 0, 2**60 + 1]
    assert values(x.cat_slice(x)) == [2**60 + 1] * 4 + [8, 8]
    assert values(ME.MinkowskiPruning()(x, torch.tensor([False, True]))) == [8]


def test_arithmetic_with_numbers_and_on_fields(device):
    x = line(device, [0, 1], [2, 4])
    assert values(1 - (2 * x + x**2) / 4) == [-1, -5]
    field = ME.TensorField(x.F, x.C + 0.25)
    assert (values(field * field - field), field.tensor_stride) == ([2, 12], [1])


def test_fields_pool_slice_and_land_on_a_given_map(device):
    points = torch.tensor([[0, 0.5], [0, 0.7], [0, 3.5], [1, 9.5]])
    field = ME.TensorField(torch.tensor([[1.0], [3], [5], [7]]), points, device=device)
    voxels = field.sparse()
    assert voxels.coordinate_map_key != field.coordinate_field_map_key
    assert values(ME.MinkowskiGlobalAvgPooling()(field)) == [3, 7]
    assert values(ME.MinkowskiGlobalAvgPooling()(voxels)) == [3.5, 7]
    assert values(ME.MinkowskiSumPooling(4, 4, dimension=1)(voxels).slice(field)) == [7, 7, 7, 7]
    assert field.inverse_mapping(voxels.coordinate_map_key).tolist() == [0, 0, 1, 2]
    manager = field.coordinate_manager
    key, _ = manager.insert_and_map(torch.IntTensor([[0, 8], [0, 0]]).to(device))
    assert not manager.exists_field_to_sparse(field.coordinate_field_map_key, key)
    assert values(field.sparse(coordinate_map_key=key)) == [0, 2]
    rows = manager.field_to_sparse_map(field.coordinate_field_map_key, key)
    assert [part.tolist() for part in rows] == [[1, 1], [0, 1]]


def test_manager_methods(device):
    manager = ME.CoordinateManager(D=1)
    rows = torch.IntTensor([[0, 5], [0, 1], [0, 5], [1, 4]]).to(device)
    key, (unique, inverse) = manager.insert_and_map(rows, string_id="named")
    assert (unique.tolist(), inverse.tolist()) == ([0, 1, 3], [0, 1, 0, 2])
    assert key == ME.CoordinateMapKey([1], "named") and key.get_key() == ([1], "named")
    coarse = manager.stride(ME.CoordinateMapKey([1], "named"), 8, "other")
    assert (coarse.get_key(), manager.size(coarse)) == (([8], "other"), 2)
    assert [part.tolist() for part in manager.stride_map(key, coarse)] == [[0, 1, 2], [0, 0, 1]]
    cells = manager.kernel_map(coarse, key, 8, 8, is_transpose=True, is_pool=True)
    assert {j: pairs.tolist() for j, pairs in cells.items()} == {0: [[0, 0, 1], [0, 1, 2]]}
    other, _ = manager.insert_and_map(torch.IntTensor([[0, 7], [0, 5]]).to(device))
    united = ME.CoordinateMapKey(2)
    assert manager.union_map([key, other], united)[1].tolist() == [[0, 1], [3, 0]]
    assert manager.size(united) == 4
    assert manager.get_unique_coordinate_map_key(1) != ([1], "")


def test_shared_manager(device):
    ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode.SHARE_COORDINATE_MANAGER)
    assert values(line(device, [0], [1]) + line(device, [1], [2])) == [1, 2]
    first = ME.global_coordinate_manager()
    ME.clear_global_coordinate_manager()
    assert line(device, [0], [1]).coordinate_manager is not first


def test_coo_conversion(device):
    x = line(device, [-4, 2], [1, 2], tensor_stride=2)
    matrix, first, stride = x.sparse()
    assert (values(matrix.to_dense()), first.tolist(), stride.tolist()) == (
        [1, 0, 0, 2],
        [[-2]],
        [2],
    )
    assert values(x.sparse(-6, 4)[0].to_dense()) == [0, 1, 0, 0, 2, 0]
    assert x.C[:, 1].tolist() == [-4, 2]


def test_explicit_output_of_a_matrix_product(device):
    layer = ME.MinkowskiConvolution(1, 1, 1, dimension=1).to(device)
    out = layer(line(device, [3, 4], [1, 2]), torch.IntTensor([[0, 4], [0, 9]]))
    assert (values(out), out.tensor_stride) == ([2 * layer.kernel.item(), 0], [1])


def test_custom_and_mixed_regions(device):
    custom = ME.KernelGenerator(
        region_type=ME.RegionType.CUSTOM, region_offsets=torch.IntTensor([[2], [0]]), dimension=1
    )
    pooled = ME.MinkowskiSumPooling(kernel_generator=custom, dimension=1)
    assert values(pooled(line(device, [0, 1, 2], [1, 10, 100]))) == [101, 10, 100]
    axes = [ME.RegionType.HYPERCUBE, ME.RegionType.HYPERCUBE, ME.RegionType.HYPERCROSS]
    mixed = ME.KernelGenerator(3, region_type=ME.RegionType.HYBRID, axis_types=axes, dimension=3)
    assert mixed.kernel_volume == 11
    assert mixed.region_offsets[[0, 1, 3, 5, 10]].tolist() == [
        [0, 0, 0],
        [-1, 0, 0],
        [0, -1, 0],
        [-1, -1, 0],
        [0, 0, 1],
    ]
    full = ME.to_sparse_all(torch.ones(1, 1, 3, 3, 3, device=device))
    assert values(ME.MinkowskiSumPooling(kernel_generator=mixed)(full))[13] == 11


def test_old_spellings(device):
    x = ME.SparseTensor(feats=torch.ones(2, 1), coords=torch.IntTensor([[0, 0], [0, 1]])).to(device)
    y = ME.SparseTensor(x.feats, coords_key=x.coords_key, coords_manager=x.coords_man)
    cross = ME.RegionType.HYPERCROSS
    layer = ME.MinkowskiConvolution(1, 1, 3, has_bias=True, region_type=cross, dimension=3)
    assert layer.kernel.shape == (7, 1, 1) and layer.bias is not None
    assert values(ME.MinkowskiGlobalPooling(average=False, dimension=1)(y)) == [2]
    coarse = ME.MinkowskiSumPooling(2, 2, dimension=1)(y)
    assert values(ME.MinkowskiAvgUnpooling(2, 2, dimension=1)(coarse)) == [2, 2]


def test_initialisation_draws_as_minkowski_engine_does():
    layer = ME.MinkowskiConvolutionTranspose(2, 4, 2, bias=True, dimension=2)
    torch.manual_seed(0)
    assert torch.equal(layer.kernel, torch.empty(4, 2, 4).uniform_(-0.25, 0.25))
    assert torch.equal(layer.bias, torch.empty(1, 4).uniform_(-0.25, 0.25))
    flat = ME.utils.kaiming_normal_(torch.empty(800, 200), mode="fan_out", nonlinearity="relu")
    assert flat.std().item() == pytest.approx(0.05, rel=0.02)


def test_autograd_functions_pass_gradcheck(device):
    x = cloud(device, rows=12, channels=2, dtype=torch.float64, dims=2, side=4)
    key, manager = x.coordinate_map_key, x.coordinate_manager
    window = ME.KernelGenerator(3, stride=2, dimension=2)
    kernel = torch.randn(9, 2, 3, dtype=torch.float64, device=device, requires_grad=True)
    per_item = torch.randn_like(x.F[:2]).requires_grad_()
    rows = torch.arange(12, device=device)
    other = cloud(device, 5, 2, torch.float64, manager, dims=2, side=4)
    multiply = ME.BroadcastMode.ELEMENTWISE_MULTIPLICATION

    def keys():
        return key, ME.CoordinateMapKey(3), manager

    cases = {
        ME.MinkowskiConvolutionFunction: (x.F, kernel, window, ME.ConvolutionMode.DEFAULT, *keys()),
        ME.MinkowskiLocalPoolingFunction: (x.F, ME.PoolingMode.LOCAL_MAX_POOLING, window, *keys()),
        ME.MinkowskiGlobalPoolingFunction: (
            x.F,
            ME.PoolingMode.GLOBAL_MAX_POOLING_DEFAULT,
            *keys(),
        ),
        ME.MinkowskiBroadcastFunction: (x.F, per_item, multiply, key, manager.origin(), manager),
        ME.MinkowskiInstanceNormFunction: (x.F, *keys()),
        ME.MinkowskiPruningFunction: (x.F, rows % 3 == 0, *keys()),
        ME.MinkowskiUnionFunction: ([key, other.coordinate_map_key], None, manager, x.F, other.F),
        ME.MinkowskiInterpolationFunction: (
            x.F,
            x.C + torch.rand_like(x.F[:, :1]) / 3,
            key,
            manager,
        ),
        ME.MinkowskiDirectMaxPoolingFunction: (rows, rows % 3, x.F, 4),
    }
    for function, arguments in cases.items():
        assert ME.utils.gradcheck.gradcheck(function(), arguments), function


@pytest.mark.parametrize("rows", [0, 50])
def test_every_layer_runs_forward_and_backward(device, rows):
    window = {"kernel_size": 3, "stride": 2, "dimension": 3}
    layers = [
        ME.MinkowskiConvolution(16, 16, bias=True, **window),
        ME.MinkowskiConvolutionTranspose(16, 16, **window),
        ME.MinkowskiChannelwiseConvolution(16, bias=True, **window),
        ME.MinkowskiGenerativeConvolutionTranspose(16, 16, **window),
        ME.MinkowskiMaxPooling(**window),
        ME.MinkowskiPoolingTranspose(**window),
        ME.MinkowskiAvgPooling(2, 2, dimension=3),
        ME.MinkowskiBatchNorm(16),
        ME.MinkowskiSyncBatchNorm(16),
        ME.MinkowskiStableInstanceNorm(16),
        SEBasicBlock(16, 16, D=3),
        SEBottleneck(16, 4),
        ME.MinkowskiStackVar(ME.MinkowskiPReLU(), ME.MinkowskiSinusoidal(16, 16)),
        ME.MinkowskiGlobalMaxPooling(),
        ME.MinkowskiLinear(16, 2),
        ME.MinkowskiToFeature(),
    ]
    model = torch.nn.Sequential(*layers).to(device)
    x = cloud(device, rows, 16)
    out = model(x + cloud(device, rows, 16, manager=x.coordinate_manager))
    out.sum().backward()
    assert out.shape == (2 if rows else 0, 2)
    assert all(p.grad.isfinite().all() and (rows or not p.grad.any()) for p in model.parameters())


def test_empty_fields_and_conversions(device):
    field = ME.TensorField(torch.zeros(0, 2), torch.zeros(0, 3), device=device)
    x = field.sparse()
    assert x.slice(field).shape == x.interpolate(field).shape == field.splat().shape == (0, 2)
    assert x.decomposed_features == []
    assert not x.dense([1, 2, 3, 3])[0].any() and x.dense()[0].numel() == 0
    assert not x.features_at_coordinates(torch.zeros(4, 3, device=device)).any()
    assert ME.to_sparse(torch.zeros(1, 2, 3, device=device)).shape == (0, 2)
    assert ME.utils.sparse_quantize(np.zeros((0, 3))).shape == (0, 3)


def test_quantizing_takes_any_array():
    points = np.array([[2.5, 0.0], [-0.5, 0], [2.75, 0]], ">f4")[::-1]
    points.flags.writeable = False
    cells, features, inverse = ME.utils.sparse_quantize(
        points, np.arange(3)[:, None], return_inverse=True, quantization_size=[0.5, 1]
    )
    assert (cells.tolist(), features.tolist()) == ([[5, 0], [-1, 0]], [[0], [1]])
    assert inverse.tolist() == [0, 1, 0]
    assert ME.utils.ravel_hash_vec(np.array([[1, -1], [3, 2]])).tolist() == [0, 11]
    assert ME.utils.fnv_hash_vec(np.array([[97]])).tolist() == [0xAF63BD4C8601B7BE]


def test_collation_limit_and_summary(capsys):
    items = [(sites(3)[:, 1:], torch.ones(3, 1), np.zeros(3))] * 3
    assert len(ME.utils.SparseCollation(limit_numpoints=7)(items)[2]) == 6
    assert ME.utils.summary(ME.MinkowskiConvolution(4, 2, 3, dimension=3), cloud("cpu")) == (
        216,
        216,
    )
    assert "[200, 2]" in capsys.readouterr().out
