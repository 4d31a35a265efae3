"""Times Voxen in PyTorch on a GPU, beside the other engines that are installed.

    python tools/pytorch_bench DATA [--only PART...] [--openpcdet DIR] [--profile]

DATA is the folder of scans. docs/performance.md gives the method.
"""

import argparse
import copy
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import MinkowskiEngine as ME
import torch
from torch import Tensor, nn

import detector
import peers
import voxen
import workloads
from front_ends import report_front_ends
from scatter import report_gpu_times, report_wall_times, scatter_cases
from threads import report_threads
from timing import Work, check_agreement, gpu_us, peak_mib, wall_ms
from unet import MINKUNET34C, MOS4D, Shape, UNet

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
SPCONVS = ("spconv", "spconv_triton")
ROTATED_BYTES = 128 << 20
LISTED_KERNELS = 20

# A name, the model, and what to time.
Case = tuple[str, nn.Module, Work]


def autocast(dtype: torch.dtype) -> Any:
    return (
        torch.autocast("cuda", enabled=False)
        if dtype is torch.float32
        else torch.autocast("cuda", dtype)
    )


def passes(
    name: str, model: nn.Module, forward: Callable[[], Tensor], labels: Tensor
) -> Iterator[Case]:
    def infer() -> None:
        with torch.no_grad():
            forward()

    def train() -> None:
        model.zero_grad()
        scores = forward().float()
        nn.functional.cross_entropy(scores, labels[: len(scores)]).backward()

    yield f"{name} inference", model, infer
    yield f"{name} training", model, train


def compared(
    title: str,
    models: dict[str, nn.Module],
    forward: Callable[[str, nn.Module], Tensor],
    labels: Tensor,
    checked: Callable[[str, nn.Module], Tensor],
) -> Iterator[Case]:
    """The passes of each model, whose results are first held against those of the first."""
    want = None
    for name, model in models.items():
        # The layers of spconv ignore autocast in eval mode, so its users convert the model.
        inferring = copy.deepcopy(model).half() if name in SPCONVS else model
        for index, module in enumerate((inferring, model)):
            module.train()  # Batch statistics keep the signal alive through an untrained network.
            with torch.no_grad():
                got = checked(name, module)
            want = got if want is None else want
            check_agreement(name, got, want)
            work = functools.partial(forward, name, module)
            yield list(passes(f"{title} {name}", module, work, labels))[index]


def variants(model: nn.Module) -> dict[str, nn.Module]:
    return {
        "voxen": model,
        "voxen compiled": voxen.compile(model, strict=True),
        "voxen frozen": voxen.compile(model, strict=True, freeze=True),
    }


def run_unet(model: nn.Module, coordinates: Tensor, features: Tensor) -> Tensor:
    return model(ME.SparseTensor(features, coordinates)).F


def stream_cases(scans: list[Tensor]) -> Iterator[Case]:
    """No two passes in a row have the same row counts."""
    inputs = [(scan, workloads.random_features(scan, MINKUNET34C.in_channels)) for scan in scans]
    labels = torch.randint(MINKUNET34C.classes, (max(map(len, scans)),), device="cuda")
    turns = itertools.cycle(inputs)
    for name, model in variants(UNet(MINKUNET34C).cuda()).items():
        forward = autocast(torch.float16)(lambda model=model: run_unet(model, *next(turns)))
        yield from passes(f"MinkUNet34C f16 stream {name}", model, forward, labels)


def detector_cases(checkout: Path, data: Path) -> Iterator[Case]:
    batch = detector.voxelized(data)
    models = detector.backbones(checkout, peers.installed(*SPCONVS))
    models = variants(models.pop("voxen")) | models
    labels = torch.randint(128, (len(batch["voxel_coords"]),), device="cuda")
    encode = autocast(torch.float16)(detector.encode)
    return compared(
        f"VoxelResBackBone8x, {len(labels)} voxels, f16",
        models,
        lambda _, model: encode(model, batch).features,
        labels,
        lambda _, model: encode(model, batch).dense(),
    )


def network_cases(
    title: str, shape: Shape, coordinates: Tensor, precision: str, others: list[str]
) -> Iterator[Case]:
    """Every map is built again in every pass."""
    model = UNet(shape).cuda()
    features = workloads.random_features(coordinates, shape.in_channels)
    labels = torch.randint(shape.classes, (len(features),), device="cuda")
    engines = {name: peers.Spconv(name, coordinates) for name in others}
    models = variants(model) | {name: engine.network(model) for name, engine in engines.items()}

    def run(name: str, module: nn.Module) -> Tensor:
        with autocast(DTYPES[precision]):
            if name in engines:
                return engines[name].run(module, features)
            return run_unet(module, coordinates, features)

    return compared(f"{title} {precision}", models, run, labels, run)


def six_dimensional_cases(coordinates: Tensor) -> Iterator[Case]:
    conv = ME.MinkowskiConvolution(32, 32, 3, dimension=6).cuda()
    features = workloads.random_features(coordinates, 32).requires_grad_()
    forward = autocast(torch.float16)(lambda: conv(ME.SparseTensor(features, coordinates)).F)
    labels = torch.randint(32, (len(features),), device="cuda")
    return passes(f"6-D layer, {len(features)} voxels, f16", conv, forward, labels)


def report_cases(cases: list[Case], listed: bool) -> None:
    def prepared() -> Iterator[Case]:
        for name, model, work in cases:
            model.train(name.endswith("training"))
            yield name, model, work
            model.zero_grad()

    walls = [(wall_ms(work), peak_mib(work, model)) for _, model, work in prepared()]
    for (name, _, work), (wall, peak) in zip(prepared(), walls, strict=True):
        kernels = gpu_us(work, 2)
        print(f"{name}: {wall:.2f} ms, {kernels.total() / 1e3:.2f} on the GPU, {peak:.0f} MiB")
        for kernel, time in kernels.most_common(LISTED_KERNELS if listed else 0):
            print(f"{time:9.0f} us  {kernel[:160]}")


def time_layer(layer: peers.Layer, inputs: list[Tensor]) -> str:
    run, weight = layer
    turns = itertools.cycle(inputs)

    def both() -> None:
        x = next(turns)
        torch.autograd.grad(run(x), [x, weight], next(turns).detach())

    works = torch.no_grad()(lambda: run(next(turns))), both
    return " / ".join(f"{gpu_us(work, 8).total():.0f}" for work in works)


def report_layer(title: str, coordinates: Tensor, channels: int, dtype: torch.dtype) -> None:
    """Maps are cached. Times are forward / forward and backward."""
    conv = ME.MinkowskiConvolution(channels, channels, 3, dimension=3).to("cuda", dtype)
    copies = 2 + ROTATED_BYTES // (len(coordinates) * channels * dtype.itemsize)
    inputs = [
        workloads.random_features(coordinates, channels).to(dtype).requires_grad_()
        for _ in range(copies)
    ]
    x = ME.SparseTensor(inputs[0], coordinates)
    on_map: Any = {
        "coordinate_map_key": x.coordinate_map_key,
        "coordinate_manager": x.coordinate_manager,
    }
    layers: dict[str, Any] = {
        "voxen": (lambda f: conv(ME.SparseTensor(f, **on_map)).F, conv.kernel)
    }
    layers |= {
        name: peers.Spconv(name, coordinates).layer(conv) for name in peers.installed(*SPCONVS)
    }
    layers |= {
        name: peers.flex_gemm_layer(conv, coordinates) for name in peers.installed("flex_gemm")
    }
    for name, (run, _) in layers.items():
        check_agreement(name, run(inputs[0]), conv(x).F)
    times = [f"{name} {time_layer(layer, inputs)}" for name, layer in layers.items()]
    print(f"{title}, {channels} channels, us on the GPU: {', '.join(times)}", flush=True)


def report_table(title: str, coordinates: Tensor) -> None:
    """The kernels that hash distinct coordinates, find their neighbours and sort the rows."""
    conv = ME.MinkowskiConvolution(1, 1, 3, dimension=3).cuda()
    features = workloads.random_features(coordinates, 1)
    kernels = gpu_us(lambda: conv(ME.SparseTensor(features, coordinates)), 8)
    time = sum(time for name, time in kernels.items() if "voxen_table_batch" in name)
    print(f"{title}, 3x3x3 table, us on the GPU: voxen {time:.0f}")


def main() -> None:
    parts = ["network", "stream", "beyond", "layers", "front-ends", "scatter", "threads"]
    parser = argparse.ArgumentParser(description="Times Voxen in PyTorch, beside other engines.")
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    parser.add_argument("--precision", nargs="+", choices=DTYPES, default=["f16", "f32"])
    parser.add_argument("--openpcdet", type=Path, help="a checkout, whose backbone is timed too")
    parser.add_argument("--profile", action="store_true", help="list each case's longest kernels")
    options = parser.parse_args()
    needs_gpu = options.only != ["threads"] or options.openpcdet
    if needs_gpu and not ME.is_cuda_available():
        raise SystemExit("all parts but `--only threads` need a GPU")
    torch.manual_seed(0)
    if "threads" in options.only:
        report_threads(workloads.kitti(options.data))
    if not needs_gpu:
        return
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")

    cases: list[Case] = []
    for precision in options.precision if "network" in options.only else ():
        others = peers.installed(*SPCONVS) if precision == "f16" else []
        scan = workloads.kitti(options.data).cuda()
        cases += network_cases("MinkUNet34C", MINKUNET34C, scan, precision, others)
    if "stream" in options.only:
        cases += stream_cases([scan.cuda() for scan in workloads.stream(options.data)])
    if options.openpcdet:
        cases += detector_cases(options.openpcdet, options.data)
    if "beyond" in options.only:
        sweeps = workloads.sweeps(options.data).cuda()
        cases += network_cases(f"4-D network, {len(sweeps)} voxels,", MOS4D, sweeps, "f16", [])
        cases += six_dimensional_cases(workloads.matches(options.data).cuda())
    if "front-ends" in options.only:
        report_front_ends(workloads.kitti(options.data).cuda())
    reductions = scatter_cases(options.data, "cuda") if "scatter" in options.only else {}
    report_wall_times(reductions)  # Before anything starts the profiler.
    report_cases(cases, options.profile)
    report_gpu_times(reductions)

    for load in (
        (workloads.kitti, workloads.street, workloads.room4) if "layers" in options.only else ()
    ):
        coordinates = load(options.data).cuda()
        report_table(load.__name__, coordinates)
        for channels in (32, 64, 128, 256):
            report_layer(load.__name__, coordinates, channels, DTYPES[options.precision[0]])


if __name__ == "__main__":
    main()
