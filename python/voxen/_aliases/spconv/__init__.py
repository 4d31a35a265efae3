"""Becomes voxen.spconv, or the real spconv if that is installed."""

from voxen._alias import give_way

if not give_way(__name__):
    from voxen.spconv._paths import register

    register()
