from voxen.minkowski.modules.senet_block import *  # noqa: F403
