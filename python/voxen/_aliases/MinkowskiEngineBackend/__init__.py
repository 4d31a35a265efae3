"""Gets a module _C with the names that user code imports, unless the real one is installed."""

from voxen._alias import give_way

if not give_way(__name__):
    from voxen.minkowski._paths import register_backend

    register_backend()
