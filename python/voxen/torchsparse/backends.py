"""Switches of TorchSparse 2.1. Only `allow_tf32` has an effect."""

from voxen._core.runtime import TF32_SWITCHES

allow_tf32 = False
allow_fp16 = True
benchmark = False
hash_rsv_ratio = 2

TF32_SWITCHES.append((globals(), "allow_tf32"))
