"""Two processes give the gradients of one process on their joined batch."""

import gc

import MinkowskiEngine as ME
import pytest
import torch
import torch.distributed as dist
import torch.distributed.nn  # Imported later, it would keep the group in its default arguments.
from support import UNet, sites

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


@pytest.mark.parametrize("training", [True, False])
def test_conversion_keeps_parameters_and_modes(training):
    model = UNet().train(training)
    before = model.state_dict(keep_vars=True)
    after = ME.MinkowskiSyncBatchNorm.convert_sync_batchnorm(model).state_dict(keep_vars=True)
    assert list(before) == list(after) and all(before[name] is after[name] for name in before)
    assert isinstance(model.stem[1], ME.MinkowskiSyncBatchNorm)
    assert all(module.training == training for module in model.modules())
