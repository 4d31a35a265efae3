"""Memory is given back at once, without the garbage collector."""

import ctypes
import gc
import sys

import MinkowskiEngine as ME
import pytest
import torch
from support import UNet, cloud, like, sites

LIBC = ctypes.CDLL(None)


class HeapFacts(ctypes.Structure):
    _fields_ = tuple((f"field{index}", ctypes.c_size_t) for index in range(10))


def bytes_in_use(device):
    """From malloc, and on the GPU."""
    LIBC.mallinfo2.restype = HeapFacts
    facts = LIBC.mallinfo2()
    on_gpu = 0
    if device.type == "cuda":  # memory_allocated() leaves cycles behind.
        on_gpu = torch.cuda.memory_stats_as_nested_dict()["allocated_bytes"]["all"]["current"]
    return facts.field4 + facts.field7, on_gpu


def live_objects():
    sys._clear_type_cache()  # It holds up to 4,096 strings.
    return sys.getallocatedblocks()


def assert_flat(device, step, count):
    for index in range(50):
        step(index)
    gc.collect()
    gc.disable()
    try:
        (heap, on_gpu), objects = bytes_in_use(device), live_objects()
        for index in range(count):
            step(index)
        assert bytes_in_use(device)[0] - heap < 1 << 20
        assert bytes_in_use(device)[1] == on_gpu
        assert gc.collect() == 0  # No cycles. It also empties the interpreter's free lists.
        assert live_objects() - objects < count // 2
    finally:
        gc.enable()


@pytest.mark.parametrize("one_manager", [False, True])
def test_a_thousand_training_steps(device, one_manager):
    model = UNet().to(device)
    if one_manager:  # A transposed layer would land on the first cloud.
        ME.set_sparse_tensor_operation_mode(ME.SparseTensorOperationMode.SHARE_COORDINATE_MANAGER)
        model = torch.nn.Sequential(model.stem, *model.coarse[:-1])
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step(index):
        rows = 100 + index * 37 % 400
        field = ME.TensorField(torch.randn(rows, 4), sites(rows) + 0.25, device=device)
        model(field.sparse()).slice(field).F.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    assert_flat(device, step, 1000)


def test_a_long_lived_manager(device):
    a = cloud(device)
    b = cloud(device, manager=a.coordinate_manager)
    field = ME.TensorField(a.F, a.C, coordinate_manager=a.coordinate_manager)
    assert_flat(device, lambda _: a * b, 10_000)
    assert_flat(device, lambda _: ME.MinkowskiPruning()(field.sparse(), a.F[:, 0] > 0), 1000)


def test_out_of_memory_is_pytorchs_error_and_passes(gpu):
    layer = ME.MinkowskiGenerativeConvolutionTranspose(4, 4, 7, dimension=3).to(gpu)
    x = cloud(gpu, 50_000, side=40)
    torch.cuda.empty_cache()
    before = torch.cuda.memory_allocated()
    total = torch.cuda.get_device_properties(gpu).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**26) / total)
    try:
        with pytest.raises(torch.cuda.OutOfMemoryError, match=r"voxen_.*bytes for"):
            layer(x)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_allocated() == before
    assert len(layer(like(x, x.F))) > len(x)
