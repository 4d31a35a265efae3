"""Work that must grow only as fast as its job. It is counted in elements, and never timed."""

import copy
import gc
import pickle
import weakref

import MinkowskiEngine as ME
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

import voxen

ROWS, CHANNELS = 20, 3


class Elements(TorchDispatchMode):
    """Counts the elements of every tensor that is made or written, by the engine too."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if not function.is_view:
            made = tree_flatten(result)[0]
            self.count += sum(each.numel() for each in made if isinstance(each, torch.Tensor))
        return result


def batch(items, device, indices=None):
    """The rows of the items alternate."""
    rows = torch.arange(items * ROWS)
    batches = torch.tensor(indices or range(items))[rows % items]
    coordinates = torch.stack([batches, rows], 1).int()
    features = torch.randn(len(rows), CHANNELS, device=device, requires_grad=True)
    return ME.SparseTensor(features * 1, coordinates), features


def operands(count, device):
    """Each overlaps half of the one before it."""
    manager = ME.CoordinateManager(1)
    rows = torch.stack([torch.zeros(ROWS), torch.arange(ROWS)], 1).int()
    return [
        ME.SparseTensor(
            torch.randn(ROWS, CHANNELS, device=device, requires_grad=True),
            rows + torch.tensor([0, i * ROWS // 2], dtype=torch.int32),
            coordinate_manager=manager,
        )
        for i in range(count)
    ]


def decompose(x):
    sum(part.sum() for part in x.decomposed_features).backward()


def take_each(x):
    parts = [x.coordinates_and_features_at(i) for i in range(len(x) // ROWS)]
    sum(features.sum() for _, features in parts).backward()


def add_all(tensors):
    ME.MinkowskiUnion()(*tensors).F.sum().backward()


def map_all(tensors):
    keys = [each.coordinate_map_key for each in tensors]
    tensors[0].coordinate_manager.union_map(keys, ME.CoordinateMapKey(2))


@pytest.mark.parametrize("job", [decompose, take_each, add_all, map_all])
def test_ten_times_the_job_is_ten_times_the_work(job, device):
    def work(count):
        given = operands(count, device) if job in (add_all, map_all) else batch(count, device)[0]
        with Elements() as elements:
            job(given)
        return elements.count

    assert 5 * work(10) < work(100) < 11 * work(10)


def test_items_have_the_values_and_gradients_of_a_mask(device):
    x, leaf = batch(3, device, [7, -2, 4])
    for index in (-2, 4, torch.tensor(7), 5):
        mask = x.C[:, 0] == index
        got, want = x.features_at(index), x.F[mask]
        assert torch.equal(got, want)
        assert torch.equal(x.coordinates_at(index), x.C[mask, 1:])
        first = [
            torch.autograd.grad(y.pow(3).sum(), leaf, create_graph=True)[0] for y in (got, want)
        ]
        second = [torch.autograd.grad(y.sum(), leaf, retain_graph=True)[0] for y in first]
        assert torch.equal(*first)
        assert torch.equal(*second)


def test_items_follow_changes_and_are_copies(device):
    x, leaf = batch(2, device)
    with torch.inference_mode():
        x.features_at(0)
    x.decomposition_permutations[0].zero_()
    x.decomposed_features[0].zero_()
    x.F.data.fill_(-0.0)
    assert x.features_at(1).signbit().all()
    x.F.mul_(3)
    x.features_at(0).sum().backward()
    assert leaf.grad[:, 0].tolist() == [3, 0] * ROWS


def test_items_keep_nothing_alive_and_do_not_hinder_copies(device):
    x, _ = batch(2, device)
    y = ME.SparseTensor(
        x.F.detach().requires_grad_(),
        coordinate_map_key=x.coordinate_map_key,
        coordinate_manager=x.coordinate_manager,
    )
    for index in (0, 1):
        y.features_at(index).sum().backward()
    assert y.F.grad.eq(1).all()
    for duplicate in (copy.deepcopy(y), pickle.loads(pickle.dumps(y))):
        assert torch.equal(duplicate.features_at(1), y.features_at(1))
    features = weakref.ref(y.F)
    gc.disable()
    try:
        del y
        assert features() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("take", [lambda y: y.features_at(1), lambda y: y.decomposed_features[1]])
def test_a_compiled_model_may_take_items(take, device):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = ME.MinkowskiConvolution(CHANNELS, 2, kernel_size=3, dimension=1)

        def forward(self, x):
            return take(self.layer(x))

    model, (x, _) = Model().to(device), batch(2, device)
    with pytest.warns(UserWarning, match="eager"):
        torch.testing.assert_close(voxen.compile(model)(x), model(x))


def test_a_union_of_many_equals_their_sum(device):
    tensors = operands(5, device)
    got, want = ME.MinkowskiUnion()(*tensors), sum(tensors[1:], tensors[0])
    assert torch.equal(got.C, want.C)
    assert torch.equal(got.F, want.F)
    leaves = [each.F for each in tensors]
    gradients = [torch.autograd.grad(y.F.square().sum(), leaves) for y in (got, want)]
    assert all(map(torch.equal, *gradients))
    narrow = tensors[2]._with(tensors[2].F[:, :2])
    with pytest.raises(ValueError, match="must agree"):
        ME.MinkowskiUnion()(*tensors[:2], narrow)
