"""PyTorch's own tools see into every front end's tensor, or refuse with a remedy."""

import copy
import dataclasses
import gc
import io
from datetime import timedelta

import MinkowskiEngine as ME
import pytest
import spconv.pytorch as spconv
import torch
import torch.distributed as dist
import torch.distributed.nn
import torchsparse
from support import need_pytorch, sites
from torch import nn
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils import _pytree
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import voxen
from voxen.torch_scatter import scatter_max

# How each makes a tensor, a layer and a batch norm, and reads features.
FRONT_ENDS = {
    "minkowski": (
        ME.SparseTensor,
        lambda: ME.MinkowskiConvolution(3, 3, 3, dimension=3),
        ME.MinkowskiBatchNorm,
        lambda x: x.F,
    ),
    "spconv": (
        lambda features, indices: spconv.SparseConvTensor(features, indices, [4] * 3, 2),
        lambda: spconv.SubMConv3d(3, 3, 3, indice_key="k"),
        spconv.SparseBatchNorm,
        lambda x: x.features,
    ),
    "torchsparse": (
        torchsparse.SparseTensor,
        lambda: torchsparse.nn.Conv3d(3, 3, 3),
        torchsparse.nn.BatchNorm,
        lambda x: x.feats,
    ),
}
each_front_end = pytest.mark.parametrize("name", FRONT_ENDS)


def setting(name, device="cpu", seed=0):
    wrap, layer, _, rows = FRONT_ENDS[name]
    torch.manual_seed(0)
    model = nn.Sequential(layer(), nn.Sequential(layer(), layer())).to(device)
    torch.manual_seed(seed)
    features, indices = torch.randn(40, 3).to(device).requires_grad_(), sites(40, side=4).to(device)
    return model, wrap(features, indices), rows


class OnPlainTensors(nn.Module):
    def __init__(self, name):
        super().__init__()
        self.wrap, layer, _, self.rows = FRONT_ENDS[name]
        self.layer = layer()

    def forward(self, features, indices):
        return self.rows(self.layer(self.wrap(features, indices)))


def check_wrappers(name, rank):
    """Steps on clouds of changing size, with duplicates, must equal those of one process."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard

    def by_block(model):
        fully_shard(model[1], mesh=mesh)
        return fully_shard(model, mesh=mesh)

    def flat(model, **options):
        return FullyShardedDataParallel(model, device_id=torch.device("cpu"), **options)

    def cloud(count):
        torch.manual_seed(count)
        indices = sites(40, side=4)[torch.randint(40, (count,))]
        return make(torch.randn(count, 3).requires_grad_(), indices)

    def trained(model, ranks):
        optimizer = torch.optim.SGD(model.parameters(), 0.1 / len(ranks))
        for counts in (40, 25), (30, 0), (20, 50):
            optimizer.zero_grad()
            sum(rows(model(cloud(counts[each]))).square().sum() / 40 for each in ranks).backward()
            optimizer.step()
        return rows(model(cloud(35)))

    mesh, parallel = init_device_mesh("cpu", (2,)), nn.parallel.DistributedDataParallel
    make, _, _, rows = FRONT_ENDS[name]
    want = trained(setting(name)[0], (0, 1))
    for wrap in (
        lambda model: parallel(model, find_unused_parameters=True),
        lambda model: parallel(
            voxen.compile(model), static_graph=True, gradient_as_bucket_view=True
        ),
        by_block,
        lambda model: voxen.compile(by_block(model)),
        flat,
        lambda model: flat(voxen.compile(model), use_orig_params=True),
    ):
        assert_close(trained(wrap(setting(name)[0]), [rank]), want)


def run_rank(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/meeting", timedelta(seconds=60), 2, rank)
    for name in FRONT_ENDS:
        check_wrappers(name, rank)
    gc.collect()
    dist.destroy_process_group()


def test_ddp_and_fsdp_average_the_gradients(tmp_path, monkeypatch):
    need_pytorch("2.6", "fully_shard")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run_rank, (tmp_path,), 2)


@each_front_end
def test_it_is_a_dataclass_and_a_pytree_node(name):
    model, x, rows = setting(name)
    doubled = _pytree.tree_map(lambda features: 2 * features, {"x": x})["x"]
    fields = {field.name: getattr(x, field.name) for field in dataclasses.fields(x)}
    changes = {key: 2 * value for key, value in fields.items() if torch.is_tensor(value)}
    assert_close(rows(model(dataclasses.replace(x, **changes))), rows(model(doubled)))
    assert_close(rows(doubled), 2 * rows(x))
    written = copy.copy(x)  # As Lightning does it.
    for key, value in (fields | changes).items():
        setattr(written, key, value)
    assert_close(rows(written), rows(doubled))


@each_front_end
def test_checkpoints(name, device):
    model, x, rows = setting(name, device)
    results = []
    for options in (None, {"use_reentrant": False}, {"use_reentrant": True}):
        model.zero_grad()
        hidden = model[0](x)
        out = model[1](hidden) if options is None else checkpoint(model[1], hidden, **options)
        (rows(out) * rows(hidden)).sum().backward()
        results.append([each.grad for each in model.parameters()])
    assert_close(results[1:], results[:1] * 2)


@each_front_end
def test_backward_hooks_get_and_may_change_gradients(name, device):
    model, x, rows = setting(name, device)
    (want,), seen = torch.autograd.grad(rows(model(x)).sum(), rows(x)), []
    model[1].register_full_backward_hook(lambda _, grads, outs: seen.extend(outs) or (-grads[0],))
    assert_close(torch.autograd.grad(rows(model(x)).sum(), rows(x))[0], -want)
    assert_close(seen, [torch.ones_like(want)])


@each_front_end
def test_a_batch_is_pinned_and_moved(name, gpu):
    model, x, rows = setting(name)
    with torch.no_grad():
        hidden = model[0](x)
    want = rows(model[1](hidden))
    (batch,) = torch.utils.data.DataLoader([hidden], None, pin_memory=True)
    assert rows(batch).is_pinned()
    assert_close(rows(model[1].to(gpu)(batch.to(gpu, non_blocking=True))).cpu(), want)


@each_front_end
def test_it_loads_with_weights_only(name, device):
    need_pytorch("2.4", "allowing a class")
    model, x, rows = setting(name, device)
    hidden, file = model[0](x), io.BytesIO()
    torch.save({"batch": hidden.to(torch.float32)}, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)["batch"]
    assert_close(rows(model[1](loaded)), rows(model[1](hidden)))


@pytest.mark.filterwarnings("ignore:voxen.compile")
@each_front_end
def test_flops_are_counted(name, device):
    indices = sites(40, side=4)
    apart = (indices[:, None] - indices).abs()
    pairs = int(((apart[..., 0] == 0) & (apart.amax(2) <= 1)).sum())
    model = OnPlainTensors(name).to(device)
    for each in (model, voxen.compile(model)):
        with FlopCounterMode(display=False) as counter:
            out = each(torch.randn(40, 3, device=device), indices.to(device))
            assert counter.get_total_flops() == 2 * pairs * 3 * 3
            out.sum().backward()
        assert counter.get_total_flops() == 4 * pairs * 3 * 3


@each_front_end
def test_a_converted_norm_still_takes_sparse_tensors(name):
    _, x, rows = setting(name)
    norm = nn.Sequential(FRONT_ENDS[name][2](3))
    converted = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(norm))
    assert any(isinstance(each, nn.SyncBatchNorm) for each in converted.modules())
    assert_close(rows(nn.SyncBatchNorm.convert_sync_batchnorm(converted)(x)), rows(norm(x)))


def with_tangent(model, features, indices):
    with forward_ad.dual_level():
        return model(forward_ad.make_dual(features, features), indices)


def with_jit(model, *given):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no torch.jit.trace")
    return torch.jit.trace(model, given)


def with_export(model, *given):
    need_pytorch("2.7", "telling an export from a compilation")
    return torch.export.export(model, given)


def with_onnx(model, *given):
    by_tracing = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    return torch.onnx.export(model, given, io.BytesIO(), **by_tracing)


REFUSED = {
    "jit.trace": (with_jit, "voxen.export"),
    "export": (with_export, "voxen.export"),
    "onnx": (with_onnx, "voxen.export"),
    "vmap": (lambda m, f, i: torch.vmap(m, (0, None))(f[None], i), "one batch"),
    "func.grad": (lambda m, f, i: torch.func.grad(lambda x: m(x, i).sum())(f), "autograd.grad"),
    "forward mode": (with_tangent, "functional.jvp"),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("has_gradients", [False, True])
@pytest.mark.parametrize("tool", REFUSED)
@each_front_end
def test_what_cannot_work_names_the_remedy(name, tool, has_gradients):
    (call, remedy), model = REFUSED[tool], OnPlainTensors(name)
    for each in (model, voxen.compile(model)):
        with torch.set_grad_enabled(has_gradients), pytest.raises(Exception, match=remedy):
            call(each, torch.randn(40, 3), sites(40, side=4))


@each_front_end
def test_the_jvp_by_two_backward_passes(name):
    model, indices = OnPlainTensors(name).double(), sites(40, side=4)
    features, tangent = torch.randn(2, 40, 3, dtype=torch.float64)
    out, got = torch.autograd.functional.jvp(lambda x: model(x, indices), features, tangent)
    assert_close(got, model(features + tangent, indices) - out)


@pytest.mark.parametrize("through_field", [False, True])
def test_interpolation_has_derivatives_for_its_positions(through_field, device):
    indices = (sites(30, side=3) * torch.tensor([1, 2, 2, 4], dtype=torch.int32)).to(device)
    features = torch.randn(30, 2, dtype=torch.float64).to(device).requires_grad_()
    positions = (torch.randint(-8, 32, (6, 3)) / 8 + 1 / 16).double().to(device).requires_grad_()

    def run(features, positions):
        x = ME.SparseTensor(features, indices, [2, 2, 4])
        points = nn.functional.pad(positions, (1, 0))
        if not through_field:
            return x.features_at_coordinates(points)
        return x.interpolate(
            ME.TensorField(positions, points, coordinate_manager=x.coordinate_manager)
        ).F

    step = 2**-10  # A field keeps its points as float32, which holds these exactly.
    assert torch.autograd.gradcheck(run, (features, positions), eps=step)
    assert torch.autograd.gradgradcheck(run, (features, positions), eps=step)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tool", ["jit.trace", "export", "vmap", "forward mode"])
def test_reductions_name_the_remedy_too(tool):
    class Largest(nn.Module):
        def forward(self, features, index):
            return scatter_max(features, index, 0)[0]

    (call, remedy), given = REFUSED[tool], (torch.randn(6, 3), torch.arange(6) % 2)
    Largest()(*given)
    with pytest.raises(Exception, match=remedy):
        call(Largest(), *given)


def strided_torchsparse():
    x = setting("torchsparse")[1]
    return torchsparse.nn.Conv3d(3, 3, 2, 2)(x), torchsparse.nn.Conv3d(3, 3, 2, 2, transposed=True)


def test_strided_features_have_their_whole_gradient_whenever_they_are_read():
    coarse, up = strided_torchsparse()
    loss = up(coarse).feats.sum()
    assert torch.autograd.grad(loss, coarse.feats)[0].any()


def test_a_strided_tensor_loads_with_weights_only():
    need_pytorch("2.4", "allowing a class")
    (coarse, up), file = strided_torchsparse(), io.BytesIO()
    torch.save(coarse, file)
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert_close(up(loaded).feats, up(coarse).feats)
