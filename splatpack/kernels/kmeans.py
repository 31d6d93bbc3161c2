from splatpack.kernels.clustering import *  # noqa: F403
