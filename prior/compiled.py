"""The one set of compiler options for the prior's kernels."""

import numba

# Sums may be reordered, so that loops vectorise. NaN and infinity keep their meaning: random functions produce both.
kernel = numba.njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})
