"""Means over the points of voxels, beside PyTorch's own operators. All are told the voxel count."""

import functools
import itertools
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from timing import Work, check_agreement, gpu_us, in_turns, print_times
from voxen.torch_scatter import scatter_mean, segment_csr
from workloads import read_points

VOXEL_SIZES = (0.05, 0.4)
CHANNELS = (32, 128, 256)

Mean = Callable[[Tensor], Tensor]
Cases = dict[str, dict[str, Work]]  # By title, and then by contender.


def changed(index: Tensor) -> Tensor:
    """Makes it count as a new one, without a launch."""
    torch.autograd.graph.increment_version(index)
    return index


def scatter_means(index: Tensor, voxels: int) -> dict[str, Mean]:
    fresh = index.clone()

    def by_scatter_reduce(x: Tensor) -> Tensor:
        out = x.new_zeros(voxels, x.shape[1])
        return out.scatter_reduce_(0, index[:, None].expand_as(x), x, "mean", include_self=False)

    def by_index_add(x: Tensor) -> Tensor:
        counts = x.new_zeros(voxels).index_add_(0, index, x.new_ones(len(x))).clamp_(min=1)
        return x.new_zeros(voxels, x.shape[1]).index_add_(0, index, x) / counts[:, None]

    return {
        "voxen repeated": lambda x: scatter_mean(x, index, 0, None, voxels),
        "voxen fresh": lambda x: scatter_mean(x, changed(fresh), 0, None, voxels),
        "scatter_reduce": by_scatter_reduce,
        "index_add": by_index_add,
    }


def segment_means(offsets: Tensor) -> dict[str, Mean]:
    fresh = offsets.clone()
    return {
        "voxen repeated": lambda x: segment_csr(x, offsets, reduce="mean"),
        "voxen fresh": lambda x: segment_csr(x, changed(fresh), reduce="mean"),
        "segment_reduce": lambda x: torch.segment_reduce(x, "mean", offsets=offsets, unsafe=True),
    }


def with_backward(mean: Mean, x: Tensor, gradient: Tensor) -> Tensor:
    return torch.autograd.grad(mean(x), x, gradient)[0]


def scatter_cases(folder: Path, device: str) -> Cases:
    points = torch.from_numpy(read_points(folder / "kitti_000000.bin", 4)).to(device)
    cases: Cases = {}
    for size, channels in itertools.product(VOXEL_SIZES, CHANNELS):
        cells = (points / size).floor().int()
        _, index, counts = cells.unique(dim=0, return_inverse=True, return_counts=True)
        offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        x = torch.randn(len(points), channels, device=device)
        leaf, gradient = x.detach().requires_grad_(), x[: len(counts)]
        for name, means in (
            ("scatter_mean", scatter_means(index, len(counts))),
            ("segment_csr", segment_means(offsets)),
        ):
            title = f"{name}, {len(points)} into {len(counts)}, {channels} channels"
            cases[f"{title}, forward"] = {k: functools.partial(f, x) for k, f in means.items()}
            cases[f"{title}, with backward"] = {
                k: functools.partial(with_backward, f, leaf, gradient) for k, f in means.items()
            }
    return cases


def report_wall_times(cases: Cases) -> None:
    for title, works in cases.items():
        for name, work in works.items():
            check_agreement(name, work(), works["voxen repeated"]())
        print_times(title, "us", in_turns(works))


def report_gpu_times(cases: Cases) -> None:
    for title, works in cases.items():
        times = {name: float(sum(gpu_us(work, 4).values())) for name, work in works.items()}
        print_times(title, "us on the GPU", times)
