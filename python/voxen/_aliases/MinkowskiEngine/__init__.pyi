from voxen.minkowski import *  # noqa: F403
