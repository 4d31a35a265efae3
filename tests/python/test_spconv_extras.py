"""spconv beyond its layers: pairs as tensors, sums by site, the hash table and version 1's keys."""

import copy
import pickle

import pytest
import spconv as version_1
import spconv.pytorch as spconv
import torch
from spconv.pytorch import functional, ops
from spconv.pytorch.hash import HashTable
from spconv.pytorch.spatial import RemoveDuplicate
from support import sites
from torch.testing import assert_close

import voxen


def tensor(device, rows=120, channels=3, indices=None):
    indices = sites(rows, side=6) if indices is None else indices
    features = torch.randn(len(indices), channels, dtype=torch.float64).to(device).requires_grad_()
    return spconv.SparseConvTensor(features, indices.to(device), [6] * 3, 2)


def with_gradient(out, x):
    return out, torch.autograd.grad(out.sin().sum(), x.features, retain_graph=True)


@pytest.mark.parametrize("kind", ["SubMConv3d", "SparseConv3d", "SparseConvTranspose3d"])
def test_functions_on_pairs_equal_the_layers(kind, device):
    layer = getattr(spconv, kind)(3, 4, (3, 1, 3), 2, 1 - (kind != "SparseConv3d"), indice_key="k")
    layer, x = layer.double().to(device), tensor(device)
    out = layer(x)
    window = layer.kernel_size, layer.stride, layer.padding, layer.dilation, [0] * 3
    arguments = x.indices, 2, x.spatial_shape, None, *window, layer.subm, layer.transposed
    indices, pairs, counts = ops.get_indice_pairs(*arguments)
    assert_close((indices, pairs), (out.indices, out.indice_dict["k"].indice_pairs))
    assert pairs.shape == (2, 9, 120) and counts.tolist() == (pairs[0] >= 0).sum(1).tolist()
    got = functional.indice_conv(x.features, layer.weight, pairs, counts, len(indices), None)
    assert_close(with_gradient(got + layer.bias, x), with_gradient(out.features, x))
    table = ops.get_indice_pairs_implicit_gemm(*arguments)[2]
    assert_close(
        functional.implicit_gemm(x.features, layer.weight, table, *[None] * 11, layer.bias),
        out.features,
    )
    if not layer.subm:
        inverse = spconv.SparseInverseConv3d(4, 2, (3, 1, 3), "k", bias=False).double().to(device)
        got = functional.indice_inverse_conv(out.features, inverse.weight, pairs, counts, 120)
        assert_close(got, inverse(out).features)


def test_pools_on_pairs_equal_the_layers(device):
    x = tensor(device)
    x.features = x.features.detach().round().requires_grad_()  # So that maxima tie.
    largest, mean = spconv.SparseMaxPool3d(3, 2, indice_key="k")(x), spconv.SparseAvgPool3d(3, 2)(x)
    entry = largest.indice_dict["k"]
    got = functional.indice_maxpool(
        x.features, entry.indice_pairs, entry.indice_pair_num, len(entry.out_indices)
    )
    assert_close(with_gradient(got, x), with_gradient(largest.features, x))
    assert_close(functional.indice_avgpool_implicit_gemm(x.features, entry.pair_fwd), mean.features)


def test_each_duplicate_has_its_own_pairs(device):
    indices = torch.tensor([[0, 0, 0, 0], [0, 3, 0, 0], [0, 0, 0, 0]], dtype=torch.int32)
    layer = spconv.SparseConv3d(3, 1, (2, 1, 1), (2, 1, 1), indice_key="k").double().to(device)
    out = layer(x := tensor(device, indices=indices))
    entry = out.indice_dict["k"]
    pairs, counts = entry.indice_pairs.clamp(min=0), entry.indice_pair_num
    assert_close(
        functional.indice_conv(x.features, layer.weight, pairs, counts, 2) + layer.bias,
        out.features,
    )
    pytest.raises(ValueError, getattr, entry, "pair_fwd").match("no room for duplicate")
    assert entry.indice_pairs.tolist() == [[[0, 2, -1], [1, -1, -1]], [[0, 0, -1], [1, -1, -1]]]


def test_sums_by_site(device):
    a, b = tensor(device, 90), tensor(device, 60)
    total = spconv.AddTableMisaligned()([b, a])
    assert_close(with_gradient(total.dense(), b), with_gradient(a.dense() + b.dense(), b))
    with pytest.raises(ValueError, match="AddTableMisaligned"):
        spconv.AddTable()([a, tensor(device, 90)])
    same = tensor(device, indices=a.indices.clone())
    assert_close(spconv.AddTable()([a, same]).features, a.features + same.features)


def test_a_sum_on_the_sites_of_one_tensor_can_be_inverted(device):
    x = tensor(device)
    coarse = spconv.SparseConv3d(3, 3, 2, 2, indice_key="k").double().to(device)(x)
    total = functional.sparse_add(coarse.select_by_index(torch.tensor([4, 1]).to(device)), coarse)
    assert_close(
        total.features[[1, 2]], coarse.features[[1, 2]] * total.features.new_tensor([[2], [1]])
    )
    inverse = spconv.SparseInverseConv3d(3, 3, 2, "k").double().to(device)
    assert torch.equal(inverse(total).indices, x.indices)


def test_the_hash_table(device):
    def values(*numbers):
        return torch.tensor(numbers, device=device)

    table = HashTable(device, torch.int64, torch.int64, max_size=4)
    assert table.query(values(1))[1].tolist() == [True]
    table.insert(values(2**40, -3, 7, 7), values(1, 2, 3, 4))
    table.insert(values(5, 7))
    assert table.insert_exist_keys(values(6, 5), values(9, 8)).tolist() == [1, 0]
    found, is_absent = table.query(values(7, 6, 2**40, 5))
    assert found[~is_absent].tolist() == [4, 1, 8] and is_absent.tolist() == [0, 1, 0, 0]
    assert table.assign_arange_().item() == 4
    assert [each.tolist() for each in table.items()] == [[-3, 5, 7, 2**40], [0, 1, 2, 3], [4]]


def test_an_activation_follows_the_added_input(device):
    layer, x = spconv.SubMConv3d(3, 3, 3).double().to(device), tensor(device)
    plain = layer(x).features
    layer.act_type, layer.act_alpha = spconv.Activation.LeakyReLU, 0.25
    assert_close(layer(x, x).features, torch.nn.functional.leaky_relu(plain + x.features, 0.25))
    norm = torch.nn.BatchNorm1d(3).double().to(device)
    assert_close(spconv.SparseSequential(layer, norm)(x).features, norm(layer(x).features))


def test_voxels_are_counted_and_older_checkpoints_load():
    layer = spconv.SparseConv3d(3, 3, 2, 2, record_voxel_count=True).double()
    layer.load_state_dict(spconv.SparseConv3d(3, 3, 2, 2).state_dict())
    rows = [len(layer(tensor("cpu", count)).features) for count in (50, 5)]
    assert layer.state_dict()["max_num_voxels_during_training"].tolist() == rows[:1]


def test_a_tensor_wrapped_again_keeps_its_maps_and_its_written_features(device):
    x = spconv.SubMConv3d(3, 4, 3).double().to(device)(tensor(device))
    again = spconv.SparseConvTensor(x.features, x.indices, x.spatial_shape, 2, x.grid, x.voxel_num)
    assert again._layout().map is x._layout().map
    again._features = x.features.view(-1, 2, 2)
    for name in ("benchmark_record", "thrust_allocator", "_timer", "force_algo", "int8_scale"):
        setattr(again, name, getattr(x, name))
    assert again.features.shape == (120, 2, 2)


def test_duplicates_are_removed_and_positions_scattered(device):
    x = tensor(device, indices=sites(5, side=6)[[3, 1, 3, 0]])
    distinct = RemoveDuplicate()(x)
    assert_close(distinct.features, x.features[[0, 1, 3]])
    assert_close(
        spconv.scatter_nd(distinct.indices, distinct.features, [2, 6, 6, 6, 3]), x.dense(False)
    )


class SharedKey(torch.nn.Module):
    def __init__(self, api):
        super().__init__()
        sizes = (1, 3, 3), (3, 1, 3), (3, 3, 3)
        self.layers = torch.nn.ModuleList(api.SubMConv3d(3, 3, s, indice_key="one") for s in sizes)

    def forward(self, x):
        first, second, third = self.layers
        return third(first(x)) + second(x)


def test_version_1_gives_a_shared_key_the_first_layers_pairs(device):
    model, x = SharedKey(version_1).double().to(device), tensor(device)
    explicit = SharedKey(spconv).double().to(device)
    with pytest.raises(ValueError, match="a key of its own"):
        explicit(x)
    for index, layer in enumerate(model.layers):
        explicit.layers[index] = own = spconv.SubMConv3d(3, 3, (1, 3, 3)).double().to(device)
        own.weight.data.copy_(layer.weight.flatten(1, 3)[:, :9].view_as(own.weight))
        own.bias = layer.bias
    want = with_gradient(explicit(x).features, x)
    for each in (model, voxen.compile(model, strict=True), pickle.loads(pickle.dumps(model))):
        given = copy.copy(x)
        given.indice_dict = {}
        with pytest.warns(UserWarning, match="indice_key 'one'"):
            assert_close(with_gradient(each(given).features, x), want)
