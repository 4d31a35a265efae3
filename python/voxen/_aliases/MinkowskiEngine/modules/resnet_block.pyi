from voxen.minkowski.modules.resnet_block import *  # noqa: F403
