"""Working with the rest of PyTorch."""

import copy
import io
import pickle
import threading

import MinkowskiEngine as ME
import numpy as np
import pytest
import torch
from MinkowskiEngine.modules.resnet_block import BasicBlock, Bottleneck
from support import UNet, cloud, gradients, like, same_bits, sites, values
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader


def results(model, x):
    out = model(ME.SparseTensor(x.F, x.C)).F
    return out, *gradients(model, out.float().square().sum())


def relative_error(got, want):
    return ((got.double() - want.double()).norm() / want.double().norm()).item()


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(device, dtype, training):
    if device.type == "cpu" and dtype is torch.float16 and torch.__version__ < "2.2":
        pytest.skip("this PyTorch has no float16 autocast on the CPU")
    model, x = UNet().to(device).train(training), cloud(device, 600)
    want = results(model, x)
    with torch.autocast(device.type, dtype):
        got = results(model, x)
        assert model(like(x, x.F.to(dtype))).dtype is dtype
    assert got[0].dtype is dtype and got[1].dtype is torch.float32
    assert relative_error(got[0], want[0]) < 8 * torch.finfo(dtype).eps
    assert relative_error(got[-2], want[-2]) < 8 * torch.finfo(dtype).eps


def test_a_converted_model(device):
    model, x = UNet().to(device), cloud(device, 600)
    want = model(x).F
    got = model.bfloat16()(x.to(torch.bfloat16)).F
    assert (got.dtype, x.dtype) == (torch.bfloat16, torch.float32)
    assert relative_error(got, want) < 8 * torch.finfo(torch.bfloat16).eps


@pytest.mark.parametrize("channels", [1, 7, 64])
@pytest.mark.parametrize(
    "options", [{}, {"momentum": None}, {"affine": False}, {"track_running_stats": False}]
)
def test_batch_norm_equals_pytorch(device, channels, options):
    layer = ME.MinkowskiBatchNorm(channels, **options).to(device, torch.float64)
    for parameter in layer.parameters():
        nn.init.normal_(parameter)
    twin = copy.deepcopy(layer.bn)
    assert type(twin) is nn.BatchNorm1d
    for training in (True, True, False):
        x = cloud(device, 300, channels, torch.float64)
        got, want = layer.train(training)(x).F, twin.train(training)(x.F)
        grad = torch.randn_like(want)
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(layer.bn.state_dict(), twin.state_dict())
        torch.testing.assert_close(
            torch.autograd.grad(got, [x.F, *layer.parameters()], grad),
            torch.autograd.grad(want, [x.F, *twin.parameters()], grad),
        )


def test_hooks_on_the_inner_batch_norm_run(device):
    layer = ME.MinkowskiBatchNorm(4).to(device)
    layer.bn.register_forward_hook(lambda module, inputs, output: output * 0)
    assert not layer(cloud(device)).F.any()


def test_weights_changed_through_data_are_seen(device):
    layer, x = ME.MinkowskiConvolution(4, 4, 3, dimension=3).to(device).eval(), cloud(device)
    with torch.inference_mode():
        before = layer(x).F
    layer.kernel.data.mul_(2)
    assert torch.equal(layer(x).F, 2 * before)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_layers_and_tensors_can_be_copied(device, duplicate):
    model, x = UNet().to(device), cloud(device)
    assert same_bits(results(model, x), results(duplicate(model), x))

    coarse = ME.MinkowskiAvgPooling(2, 2, dimension=3)(x).detach()
    pruned = ME.MinkowskiPruning()(x, x.F[:, 0] > 0).detach()
    pooled = ME.MinkowskiGlobalPooling()(x).detach()
    field = ME.TensorField(x.F, x.C + 0.25, coordinate_manager=x.coordinate_manager)
    originals = [x, coarse, pruned, like(pruned, pruned.F), pooled, field, field._with(x.F)]
    copies = duplicate(originals)
    for original, copied in zip(originals, copies, strict=True):
        assert same_bits([original.C, original.F], [copied.C, copied.F])
        assert original.tensor_stride == copied.tensor_stride
        assert original.F.data_ptr() != copied.F.data_ptr()
    up = ME.MinkowskiPoolingTranspose(2, 2, dimension=3)(copies[1])
    assert ME.cat(up, copies[0]).shape[1] == ME.cat(copies[2:4]).shape[1] == 8
    assert ME.cat(copies[5:]).sparse().shape == (200, 8)
    assert torch.equal(copies[0].inverse_mapping, x.inverse_mapping)


def test_a_pickle_from_the_first_release_loads(root):
    stored = torch.load(root / "tests/python/stored/model-and-tensors.pt", weights_only=False)
    torch.testing.assert_close(stored["model"](stored["input"]).F, stored["output"].F)
    assert stored["field"].sparse().C.tolist() == stored["input"].C.tolist()


def test_moving_between_devices(gpu):
    x = cloud("cpu")
    coarse = ME.MinkowskiAvgPooling(2, 2, dimension=3)(x)
    up = ME.MinkowskiPoolingTranspose(2, 2, dimension=3)
    joined = ME.cat(up(coarse.to(gpu)), x.cuda())
    assert joined.C.device == gpu and torch.equal(joined.cpu().C, x.C)
    torch.testing.assert_close(joined.F.cpu(), ME.cat(up(coarse), x).F)
    file = io.BytesIO()
    torch.save(joined.detach(), file)
    file.seek(0)
    assert torch.equal(torch.load(file, "cpu", weights_only=False).C, x.C)


@pytest.mark.parametrize("reentrant", [True, False])
def test_activation_checkpointing(device, reentrant):
    model, x = UNet().to(device), cloud(device)
    want = results(model, x)
    out = checkpoint(lambda features: model(like(x, features)).F, x.F, use_reentrant=reentrant)
    out.square().sum().backward()
    assert same_bits(want, [out, *(parameter.grad for parameter in model.parameters())])


def test_torch_compile(device):
    model = UNet().to(device)
    compiled = torch.compile(model, backend="aot_eager")
    for rows in (10, 11, 300):
        x = cloud(device, rows)
        torch.testing.assert_close(results(compiled, x), results(model, x), rtol=1e-3, atol=1e-3)


def test_torch_compile_with_generated_code(device):
    model = UNet().stem.to(device)
    compiled = torch.compile(model)
    for rows in (10, 11):
        x = cloud(device, rows)
        torch.testing.assert_close(results(compiled, x), results(model, x))


def test_threads_share_a_manager(device):
    model, x = UNet().to(device).eval(), cloud(device, 800)
    want, got = results(model, x)[0], []
    threads = [
        threading.Thread(target=lambda: got.extend(model(x).F for _ in range(5))) for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert same_bits(got, [want] * 20)


def test_the_thread_count_changes_no_result():
    layer, x = ME.MinkowskiConvolution(4, 64, 3, dimension=3), cloud("cpu", 1000)
    want, threads = results(layer, x), torch.get_num_threads()
    try:
        torch.set_num_threads(threads + 1)
        assert same_bits(want, results(layer, x)) and torch.equal(layer(x).F, want[0])
    finally:
        torch.set_num_threads(threads)


def voxelize(points):
    cells = ME.utils.sparse_quantize(points[0], quantization_size=0.05)
    return ME.SparseTensor(torch.ones(len(cells), 1), ME.utils.batched_coordinates([cells]))


def test_quantizing_in_forked_workers(device):
    results(UNet().to(device), cloud(device, 1000))  # The parent has threads, and perhaps CUDA.
    clouds = list(np.random.default_rng(0).random((4, 30_000, 3)))
    loader = DataLoader(
        clouds, num_workers=2, collate_fn=voxelize, multiprocessing_context="fork", timeout=60
    )
    assert same_bits([x.C for x in loader], [voxelize([points]).C for points in clouds])


def test_side_streams(gpu):
    model, x = UNet().to(gpu), cloud(gpu, 20_000, side=30)
    want, side = results(model, x), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(200_000_000)  # Work on any other stream would read these too early.
        late = x.F * 1
        early = model.stem(like(x, late))
        got = results(model, like(x, late))
    torch.cuda.current_stream().wait_stream(side)
    assert same_bits(want, got)
    assert torch.equal(model.head(ME.cat(early, model.coarse(early))).F, want[0])


def test_cuda_graph(gpu):
    model, x = UNet().to(gpu).eval(), cloud(gpu, 500).detach()
    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        model(x)
        with torch.cuda.graph(graph):
            out = model(x)
        for _ in range(2):
            x.F.normal_()
            graph.replay()
            assert torch.equal(out.F, model(x).F)


def test_a_device_that_is_not_the_current_one(gpu):
    """With one GPU this still runs, from a thread that has never chosen a device."""
    last = torch.device("cuda", torch.cuda.device_count() - 1)
    layer, found = ME.MinkowskiConvolution(1, 1, 1, dimension=3).to(last), []
    x = ME.SparseTensor(torch.ones(3, 1), sites(3), device=last)
    thread = threading.Thread(target=lambda: found.extend([layer(x), torch.cuda.current_device()]))
    thread.start()
    thread.join()
    assert (values(found[0]), found[1]) == ([layer.kernel.item()] * 3, 0)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("kind", [BasicBlock, Bottleneck])
def test_blocks_equal_their_layers_called_one_by_one(device, kind, training):
    width = 6 * kind.expansion
    shortcut = nn.Sequential(
        ME.MinkowskiConvolution(4, width, 1, stride=2, dimension=3), ME.MinkowskiBatchNorm(width)
    )
    fused = nn.Sequential(
        kind(4, 6, stride=2, downsample=shortcut, dimension=3), kind(width, 6, dimension=3)
    ).to(device, torch.float64)
    x = cloud(device, 400, dtype=torch.float64)
    fused(x)
    watched, calls = copy.deepcopy(fused.train(training)), []
    for module in watched.modules():
        module.register_forward_hook(lambda module, *_: calls.append(module))
    outputs = [model(x).F for model in (fused, watched)]
    assert set(calls) == set(watched.modules())
    assert (
        outputs[0].grad_fn.call[0][0].nodes[-1].op == "relu"
    )  # It ran as the last layer's epilogue.
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(out.sin().sum(), [x.F, *model.parameters()])
            for out, model in zip(outputs, (fused, watched), strict=True)
        )
    )
    with torch.no_grad():
        torch.testing.assert_close(fused(x).F, watched(x).F)
    torch.testing.assert_close(fused.state_dict(), watched.state_dict())
