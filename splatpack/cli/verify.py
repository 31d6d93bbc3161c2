"""`splatpack verify`."""

import os

from splatpack.cli.command import Argument, command
from splatpack.runtime.report import Report


@command(Argument("file", "FILE", "A .spk file or URL, or a folder of them at any depth."))
def main(file: str) -> Report:
    """Check every checksum of a .spk file, and name the damaged blocks. The exit status is 1 on damage."""
    from splatpack.formats.spk.verify import verify, verify_folder

    return verify_folder(file) if os.path.isdir(file) else verify(file)
