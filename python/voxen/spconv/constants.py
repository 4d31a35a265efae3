"""Settings that projects read or write."""

import os

# The layout of a checkpoint's weights where their shapes do not tell: RSCK, RSKC or KRSC.
SAVED_WEIGHT_LAYOUT = os.environ.get("SPCONV_SAVED_WEIGHT_LAYOUT", "")

# These choose between spconv's kernels, and have no effect.
ALL_WEIGHT_IS_KRSC = True
SPCONV_ALLOW_TF32 = False
SPCONV_DO_SORT = True
SPCONV_USE_DIRECT_TABLE = True
