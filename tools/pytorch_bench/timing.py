"""Clocks, and the check that comes before them."""

import statistics
import time
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Work = Callable[[], Any]

WARM_UP, ROUNDS = 5, 25
ROUNDINGS = 16  # Of the type: two results that differ by more are not timed.


def check_agreement(name: str, got: Tensor, want: Tensor) -> None:
    error = ((got.double() - want.double()).norm() / want.double().norm()).item()
    if not error <= max(ROUNDINGS * torch.finfo(got.dtype).eps, 1e-4):
        raise SystemExit(f"{name} differs from Voxen by {error:.2g} of the norm")


def in_turns(works: dict[str, Work]) -> dict[str, float]:
    """Median wall times in us. The works take turns, so that a drift of the clocks meets all."""
    times: dict[str, list[float]] = {name: [] for name in works}
    for _ in range(WARM_UP + ROUNDS):
        for name, work in works.items():
            start = time.perf_counter()
            work()
            torch.cuda.synchronize()
            times[name].append(1e6 * (time.perf_counter() - start))
    return {name: statistics.median(each[WARM_UP:]) for name, each in times.items()}


def wall_ms(work: Work) -> float:
    return in_turns({"": work})[""] / 1e3


def print_times(title: str, unit: str, times: dict[str, float]) -> None:
    print(f"{title}, {unit}: " + ", ".join(f"{name} {us:.0f}" for name, us in times.items()))


def peak_mib(work: Work, model: torch.nn.Module) -> float:
    """Counts the model's own tensors, but not those of other models."""
    model.zero_grad()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    work()
    own = sum(each.numel() * each.element_size() for each in model.state_dict().values())
    return (torch.cuda.max_memory_allocated() - before + own) / 2**20


def gpu_us(work: Work, calls: int) -> Counter[str]:
    """The time of each kernel and copy, per call. Time in which two overlap counts once.

    The profiler leaves launches slower for good, so take wall times first.
    """
    work()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            for _ in range(calls):
                work()
            torch.cuda.synchronize()
    spans = sorted(
        (event.time_range.start, event.time_range.end, event.name)
        for event in profile.events()
        if event.device_type == torch.autograd.DeviceType.CUDA
    )
    times: Any = Counter()
    reached = 0.0
    for start, end, name in spans:
        times[name] += max(end - max(start, reached), 0) / calls
        reached = max(reached, end)
    return times
