from splatpack.kernels.levels import *  # noqa: F403
