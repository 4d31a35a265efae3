from voxen.minkowski.functional import *  # noqa: F403
