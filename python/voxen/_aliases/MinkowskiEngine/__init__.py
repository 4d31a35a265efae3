"""Becomes voxen.minkowski, or the real MinkowskiEngine if that is installed."""

from voxen._alias import give_way

if not give_way(__name__):
    from voxen.minkowski._paths import register

    register()
