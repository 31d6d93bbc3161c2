from splatpack.kernels.centre_search import *  # noqa: F403
