"""`splatpack verify`."""

from typing import Annotated

from splatpack.cli.parameters import Argument
from splatpack.runtime.report import Report


def command(file: Annotated[str, Argument(metavar="FILE", help="A .spk file: a path or a URL.")]) -> Report:
    """Check every checksum of a .spk file, and name the damaged blocks. The exit status is 1 on damage."""
    from splatpack.formats.spk_verify import verify

    return verify(file)
