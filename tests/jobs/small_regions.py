"""Jobs that are quick, yet have many tasks."""

import splatpack

SHRUNK = {
    "splatpack.engine.runs._RUN_ROWS": 1,
    "splatpack.jobs.fixed._FIXED_REGION_SPLATS": 1,
}

TUNED = {"region_splats": 1000, "likely_views": 16, "held_out_views": 8}

JOBS = {
    "chunked": (70_000, {"preset": "chunked", "sh": "codebook:16"}),
    "lossless": (70_000, {"preset": "lossless"}),
    "adaptive": (2400, {"quality": 30}),
}


def write_input(folder, job):
    """The input's path, and the options of `compress`."""
    count, options = JOBS[job]
    splatpack.write(folder / "in.ply", splatpack.demo_scene(count, 1))
    return folder / "in.ply", options
