"""Two processes give the gradients of one process on their joined batch."""

import gc
from datetime import timedelta

import MinkowskiEngine as ME
import pytest
import spconv.pytorch as spconv
import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported later, it would keep the group in its default arguments.
from networks import block
from pointcept_cases import LITEPT, scene, with_fixed_weights
from support import UNet, cloud, sites

import voxen

RANKS = 2


def model_and_clouds(rows):
    torch.manual_seed(0)
    clouds = [(sites(count, batches=1), torch.randn(count, 4).double()) for count in rows]
    for rank, (coordinates, _) in enumerate(clouds):
        coordinates[:, 0] = rank
    return UNet().double(), clouds


def step(model, coordinates, features, device):
    model.zero_grad()
    model(ME.SparseTensor(features, coordinates, device=device)).F.square().sum().backward()
    gradients = [parameter.grad.cpu() for parameter in model.parameters()]
    return gradients, [buffer.cpu().clone() for buffer in model.buffers()]


def save_steps(rank, batches, device, folder, compiled):
    for index, rows in enumerate(batches):
        model, clouds = model_and_clouds(rows)
        model = ME.MinkowskiSyncBatchNorm.convert_sync_batchnorm(model.to(device))
        model = voxen.compile(model, strict=True) if compiled else model
        shared = torch.nn.parallel.DistributedDataParallel(model)
        torch.save(step(shared, *clouds[rank], device), folder / f"{index}-{rank}.pt")


def run_rank(rank, batches, device, folder, compiled):
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=RANKS)
    save_steps(rank, batches, device, folder, compiled)
    # Gloo's threads take the GIL to free tensors: they abort the process if they outlive Python,
    # and block a model that drops the group last. So the models go first, and the group now.
    gc.collect()
    dist.destroy_process_group()


@pytest.mark.parametrize("compiled", [False, True])
def test_gradients_and_statistics(device, compiled, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    batches = [(150, 90), (120, 0), (1, 80)]
    torch.multiprocessing.spawn(run_rank, (batches, device, tmp_path, compiled), RANKS)
    for index, rows in enumerate(batches):
        model, clouds = model_and_clouds(rows)
        joined = [torch.cat(parts) for parts in zip(*clouds, strict=True)]
        gradients, buffers = step(model.to(device), *joined, device)
        want = [gradient / RANKS for gradient in gradients], buffers
        for rank in range(RANKS):
            torch.testing.assert_close(torch.load(tmp_path / f"{index}-{rank}.pt"), want)


def with_duplicates_on_one_rank(rank):
    torch.manual_seed(0)
    norm = ME.MinkowskiSyncBatchNorm(4).bn
    model = spconv.SparseSequential(spconv.SubMConv3d(4, 4, 3), norm, torch.nn.ReLU())
    indices = sites(60)[[0] * rank + list(range(60))]
    x = spconv.SparseConvTensor(torch.randn(len(indices), 4) + rank, indices, [8] * 3, 2)
    results = []
    for each in (model, voxen.compile(model, strict=True), voxen.compile(model) if rank else model):
        out = each(x).features
        results.append((out, torch.autograd.grad(out.square().sum(), list(model.parameters()))))
    torch.testing.assert_close(results[1:], results[:1] * 2, atol=1e-4, rtol=1e-4)


def with_gradients_in_pieces(_):
    model = torch.nn.Sequential(*(block() for _ in range(24)))
    compiled, order = voxen.compile(model, strict=True), []
    shared = torch.nn.parallel.DistributedDataParallel(compiled)
    model[-1][0].kernel.register_post_accumulate_grad_hook(lambda _: order.append("last layer"))
    x = cloud("cpu")
    out = shared(x).F
    first_piece = next(node for node in nodes_before(out.grad_fn)[::-1] if "_Pass" in node.name())
    first_piece.register_prehook(lambda _: order.append("first piece"))
    out.sum().backward()
    assert order == ["last layer", "first piece"] and 3 <= voxen.report(shared).graphs <= 5


def with_a_transformer(rank):
    """PyTorch's DDP refuses its SyncBatchNorm on a CPU, so they are tried in turn."""
    alone, model = (with_fixed_weights(voxen.models.build(LITEPT)).double() for _ in range(2))
    model = torch.nn.SyncBatchNorm.convert_sync_batchnorm(model)
    both = scene((500, 300))
    both["feat"] = both["feat"].double()
    own = {name: both[name].split((500, 300))[rank] for name in ("feat", "grid_coord")}
    own["offset"] = torch.tensor([len(own["feat"])])
    model(own).feat.square().sum().backward()
    alone(both).feat.square().sum().backward()
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
    got, want = (
        [p.grad for p in each.parameters()] + list(each.buffers()) for each in (model, alone)
    )
    torch.testing.assert_close(got, want)

    shared = torch.nn.parallel.DistributedDataParallel(alone.eval())
    for _ in range(2):
        alone.zero_grad()
        shared(own).feat.square().sum().backward()
    got = [RANKS * each.grad for each in alone.parameters()]
    want = torch.autograd.grad(model.eval()(both).feat.square().sum(), list(model.parameters()))
    torch.testing.assert_close(got, list(want))


def nodes_before(node):
    nodes = [node]
    for each in nodes:
        nodes += [before for before, _ in each.next_functions if before and before not in nodes]
    return nodes


def run_checks(rank, folder):
    meeting = f"file://{folder}/meeting"
    dist.init_process_group("gloo", meeting, timedelta(seconds=60), RANKS, rank)
    with_duplicates_on_one_rank(rank)
    with_gradients_in_pieces(rank)
    with_a_transformer(rank)
    gc.collect()
    dist.destroy_process_group()


def test_ranks_may_differ_and_gradients_leave_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(run_checks, (tmp_path,), RANKS)


@pytest.mark.parametrize("training", [True, False])
def test_conversion_keeps_parameters_and_modes(training):
    model = UNet().train(training)
    before = model.state_dict(keep_vars=True)
    after = ME.MinkowskiSyncBatchNorm.convert_sync_batchnorm(model).state_dict(keep_vars=True)
    assert list(before) == list(after) and all(before[name] is after[name] for name in before)
    assert isinstance(model.stem[1], ME.MinkowskiSyncBatchNorm)
    assert all(module.training == training for module in model.modules())
