"""Times MinkUNet34C, written in MinkowskiEngine's API, with every map rebuilt in each pass.

    python tools/bench_pytorch.py SCAN.bin [--device cuda] [--precision f16 f32] [--profile]

SCAN.bin is a KITTI scan. docs/performance.md gives the method.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import MinkowskiEngine as ME
import numpy as np
import torch
from MinkowskiEngine.modules.resnet_block import BasicBlock
from torch import nn

VOXEL_SIZE = 0.05
IN_CHANNELS, STEM_CHANNELS, CLASSES = 4, 32, 20
PLANES = (32, 64, 128, 256, 256, 128, 96, 96)
BLOCKS = (2, 3, 4, 6, 2, 2, 2, 2)
LEVELS = len(PLANES) // 2
WARM_UP, ROUNDS = 5, 25
AUTOCAST = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": None}


def unit(layer: Any, in_channels: int, channels: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(
        layer(in_channels, channels, size, stride, dimension=3),
        ME.MinkowskiBatchNorm(channels),
        ME.MinkowskiReLU(inplace=True),
    )


def blocks(in_channels: int, channels: int, count: int) -> nn.Module:
    shortcut = None
    if in_channels != channels:
        projection = ME.MinkowskiConvolution(in_channels, channels, 1, dimension=3)
        shortcut = nn.Sequential(projection, ME.MinkowskiBatchNorm(channels))
    first = BasicBlock(in_channels, channels, downsample=shortcut, dimension=3)
    return nn.Sequential(
        first, *(BasicBlock(channels, channels, dimension=3) for _ in range(count - 1))
    )


class MinkUNet34C(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = unit(ME.MinkowskiConvolution, IN_CHANNELS, STEM_CHANNELS, 5, 1)
        self.strides, self.stages = nn.ModuleList(), nn.ModuleList()
        channels, skips = STEM_CHANNELS, []
        for stage, (planes, count) in enumerate(zip(PLANES, BLOCKS, strict=True)):
            if stage < LEVELS:
                skips.append(channels)
                self.strides.append(unit(ME.MinkowskiConvolution, channels, channels, 2, 2))
            else:
                self.strides.append(unit(ME.MinkowskiConvolutionTranspose, channels, planes, 2, 2))
                channels = planes + skips.pop()
            self.stages.append(blocks(channels, planes, count))
            channels = planes
        self.head = ME.MinkowskiConvolution(channels, CLASSES, 1, bias=True, dimension=3)

    def forward(self, x: ME.SparseTensor) -> ME.SparseTensor:
        x, skips = self.stem(x), []
        for index, (stride, stage) in enumerate(zip(self.strides, self.stages, strict=True)):
            if index < LEVELS:
                skips.append(x)
                x = stride(x)
            else:
                x = ME.cat(stride(x), skips.pop())
            x = stage(x)
        return self.head(x)


def read_scan(path: str, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    points = np.fromfile(path, "<f4").reshape(-1, 4)
    cells = ME.utils.sparse_quantize(points[:, :3], quantization_size=VOXEL_SIZE)
    features = torch.randn(len(cells), IN_CHANNELS, device=device)
    return ME.utils.batched_coordinates([cells], device=device), features


def wall_ms(work: Callable[[], Any], on_gpu: bool) -> float:
    times = []
    for _ in range(WARM_UP + ROUNDS if on_gpu else 4):
        start = time.perf_counter()
        work()
        if on_gpu:
            torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[WARM_UP if on_gpu else 1 :])


def gpu_figures(work: Callable[[], Any], listed: bool) -> str:
    """The sum of the times of kernels and copies, their number, and the allocator's peak."""
    torch.cuda.reset_peak_memory_stats()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        work()
        torch.cuda.synchronize()
    kernels = [each for each in profile.key_averages() if each.self_device_time_total > 0]
    kernels.sort(key=lambda each: -each.self_device_time_total)
    text = (
        f", {sum(each.self_device_time_total for each in kernels) / 1e3:.2f} ms on the GPU in "
        f"{sum(each.count for each in kernels)} launches, "
        f"peak {torch.cuda.max_memory_allocated() / 2**20:.0f} MiB"
    )
    for each in kernels if listed else ():
        text += f"\n{each.self_device_time_total:9.0f} us {each.count:4} x {each.key[:110]}"
    return text


def passes(model: nn.Module, scan: Any, precision: str) -> Iterator[tuple[str, Callable[[], Any]]]:
    coordinates, features = scan
    labels = torch.randint(CLASSES, (len(features),), device=features.device)
    dtype = AUTOCAST[precision]

    def forward() -> torch.Tensor:
        with torch.autocast(features.device.type, dtype, enabled=dtype is not None):
            return model(ME.SparseTensor(features, coordinates)).F

    def train() -> None:
        model.zero_grad()
        nn.functional.cross_entropy(forward().float(), labels).backward()

    for name, work in (("inference", torch.no_grad()(forward)), ("training", train)):
        model.train(work is train).zero_grad()
        yield f"{precision} {name}", work


def main() -> None:
    parser = argparse.ArgumentParser(description="Times MinkUNet34C in PyTorch.")
    parser.add_argument("scan")
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--precision", nargs="+", choices=AUTOCAST, default=["f16", "f32"])
    parser.add_argument("--profile", action="store_true", help="list the kernels")
    options = parser.parse_args()
    torch.manual_seed(0)
    model, scan = MinkUNet34C().to(options.device), read_scan(options.scan, options.device)
    print(f"{len(scan[0])} voxels, {sum(p.numel() for p in model.parameters())} parameters")
    for precision in options.precision:
        for name, work in passes(model, scan, precision):
            print(f"{name}: {wall_ms(work, scan[0].is_cuda):.2f} ms", flush=True)
    # Last, because the profiler leaves launches slower.
    for precision in options.precision if scan[0].is_cuda else ():
        for name, work in passes(model, scan, precision):
            print(name + gpu_figures(work, options.profile), flush=True)


if __name__ == "__main__":
    main()
