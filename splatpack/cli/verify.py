"""`splatpack verify`."""

import os
from typing import Annotated

from splatpack.cli.parameters import Argument
from splatpack.runtime.report import Report


def command(
    file: Annotated[
        str, Argument(metavar="FILE", help="A .spk file or URL, or a folder of them at any depth.")
    ],
) -> Report:
    """Check every checksum of a .spk file, and name the damaged blocks. The exit status is 1 on damage."""
    from splatpack.formats.spk.verify import verify, verify_folder

    return verify_folder(file) if os.path.isdir(file) else verify(file)
