"""`_sog_reference.py IN.ply OUT.sog PALETTE`: keeps the file that the shared `sog_reference.py` makes.

That tool writes the SOG of splat-transform, whose own SH palette needs a GPU. Run this with the peers'
Python. It stops the tool where that would go on to decode and judge the file.
"""

import os
import runpy
import shutil
import sys
import tempfile
from importlib import import_module
from pathlib import Path

TOOLS = Path(os.environ.get("SPLATPACK_SHARED", Path(__file__).resolve().parents[2] / "shared")) / "tools"


def main(scene, output, palette):
    def keep(sog, _):
        shutil.copy(sog, output)
        sys.exit()

    sys.path[0] = str(TOOLS)
    import_module("peers").to_ply = keep
    with tempfile.TemporaryDirectory() as folder:
        no_cameras = Path(folder, "cameras.json")
        no_cameras.write_text("[]")
        sys.argv[1:] = scene, str(no_cameras), palette
        runpy.run_path(str(TOOLS / "sog_reference.py"))


if __name__ == "__main__":
    main(*sys.argv[1:])
