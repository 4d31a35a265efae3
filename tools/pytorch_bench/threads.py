"""How the CPU back end scales with threads, in f32."""

import os
import statistics
import timeit

import MinkowskiEngine as ME
import torch
from torch import Tensor

import voxen
from timing import Work
from unet import MINKUNET34C, UNet
from workloads import random_features

COUNTS = (1, 2, 4, 8, 16)
CHANNELS = 64
LAYER_ROUNDS, NETWORK_ROUNDS = 9, 3


def median_ms(work: Work, rounds: int) -> float:
    return 1e3 * statistics.median(timeit.repeat(work, number=1, repeat=rounds))


@torch.no_grad()
def report_threads(coordinates: Tensor) -> None:
    """The layer's map is cached, and the network builds all of its own."""
    conv = ME.MinkowskiConvolution(CHANNELS, CHANNELS, 3, dimension=3)
    x = ME.SparseTensor(random_features(coordinates, CHANNELS), coordinates)
    model = voxen.compile(UNet(MINKUNET34C).eval(), strict=True, freeze=True)
    features = random_features(coordinates, MINKUNET34C.in_channels)
    before, cores = torch.get_num_threads(), len(os.sched_getaffinity(0))
    for count in (count for count in COUNTS if count <= cores):
        torch.set_num_threads(count)
        layer = median_ms(lambda: conv(x), LAYER_ROUNDS)
        network = median_ms(lambda: model(ME.SparseTensor(features, coordinates)), NETWORK_ROUNDS)
        print(f"{count} CPU threads, ms: layer {layer:.1f}, MinkUNet34C inference {network:.0f}")
    torch.set_num_threads(before)
