"""Becomes voxen.torchsparse, or the real TorchSparse if that is installed."""

from voxen._alias import give_way

if not give_way(__name__):
    from voxen.torchsparse._paths import register

    register()
