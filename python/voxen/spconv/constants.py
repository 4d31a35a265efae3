"""Settings that projects read or write."""

import os

from voxen._core import runtime

# The layout of a checkpoint's weights where their shapes do not tell: RSCK, RSKC or KRSC.
SAVED_WEIGHT_LAYOUT = os.environ.get("SPCONV_SAVED_WEIGHT_LAYOUT", "")

# Lets f32 convolutions on a GPU round their operands to TF32.
SPCONV_ALLOW_TF32 = os.environ.get("SPCONV_ALLOW_TF32") == "1"
runtime.TF32_SWITCHES.append((globals(), "SPCONV_ALLOW_TF32"))

# These choose between spconv's kernels, and have no effect.
ALL_WEIGHT_IS_KRSC = True
FILTER_HWIO = False
SPCONV_DO_SORT = True
SPCONV_USE_DIRECT_TABLE = True
