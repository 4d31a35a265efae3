from voxen.minkowski.utils import *  # noqa: F403
