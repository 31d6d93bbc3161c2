"""The folder of a job that keeps its data on disk, and the rules for finding it again after a kill."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from splatpack.errors import OutputError
from splatpack.runtime.scratch import scratch_error, scratch_folder, try_lock


@dataclass(frozen=True)
class ResumeKey:
    name: str
    """The folder's name, which is the same for every job that writes the same output."""
    digest: str
    """Stands for the inputs and settings. Saved steps are reused only under the same digest."""


class Workspace:
    """A folder that this process alone holds. `resumed` tells whether it has steps from an earlier run."""

    def __init__(self, key: ResumeKey | None) -> None:
        name, digest = (key.name, key.digest) if key else (f".splatpack-{os.urandom(8).hex()}", "")
        self.folder = Path(scratch_folder(), name)
        try:
            self.folder.mkdir(exist_ok=True)
            # Saved steps are pickles, which must never come from another user.
            if self.folder.is_symlink() or (os.name == "posix" and self.folder.stat().st_uid != os.geteuid()):
                self.folder = Path(scratch_folder(), f".splatpack-{os.urandom(8).hex()}")
                self.folder.mkdir()
            self._claim = (self.folder / ".job").open("a+b", 0)
        except OSError as error:
            raise scratch_error(str(self.folder.parent), error) from error
        if not try_lock(self._claim):
            self._claim.close()
            raise OutputError(f"{self.folder}: another process is running this job")
        self._claim.seek(0)
        same_job = self._claim.read() == digest.encode()
        for entry in self._entries():
            if not same_job or entry.suffix == ".partial":
                entry.unlink()
        self.resumed = self.has_steps()
        try:
            self._claim.truncate(0)
            self._claim.write(digest.encode())
        except OSError as error:
            self.remove()
            raise scratch_error(str(self.folder.parent), error) from error

    def _entries(self) -> list[Path]:
        return [entry for entry in self.folder.iterdir() if entry.name != ".job"]

    def has_steps(self) -> bool:
        return bool(self._entries())

    def keep(self) -> None:
        self._claim.close()

    def remove(self) -> None:
        self._claim.truncate(0)  # Were this process killed midway, the rest must not pass for a whole job.
        self._claim.close()
        for _ in range(3):  # A cancelled task on a cluster may still be adding its file.
            shutil.rmtree(self.folder, ignore_errors=True)
