"""`splatpack verify`."""

from splatpack.cli.command import Argument, command
from splatpack.jobs.verify import verify
from splatpack.runtime.report import Report


@command(Argument("file", "FILE", "A .spk file or URL, or a folder of them at any depth."))
def main(file: str) -> Report:
    """Check every checksum of a .spk file, and name the damaged blocks. The exit status is 1 on damage."""
    return verify(file)
