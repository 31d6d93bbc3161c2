"""Running one command to its end or its time limit, and measuring it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

_LAUNCHER = str(Path(__file__).with_name("launcher.py"))
_TAIL_BYTES, _MESSAGE_LENGTH = 8192, 300


class TrialError(Exception):
    """A codec did not do its job. This becomes its row; the sweep goes on."""

    def __init__(self, message: str, status: str = "failed") -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Usage:
    seconds: float
    memory: int | None
    """Peak resident bytes of the largest process; None where the system does not tell."""


def run_measured(
    step: str, command: Sequence[str], work: Path, timeout: float, folder: str | None, path: Sequence[str]
) -> Usage:
    """Run a command, with no shell, in `folder`. `step` names it in a `TrialError`; `work` takes its log."""
    folders = [
        *filter(os.path.isdir, path),
        os.environ.get("PATH", os.defpath),
        os.path.dirname(sys.executable),
    ]
    search = os.pathsep.join(folders)
    named = os.path.join(folder or "", command[0]) if os.path.dirname(command[0]) else command[0]
    if (program := shutil.which(named, path=search)) is None:
        raise TrialError(f"{step}: the program {command[0]!r} was not found")
    result, log = work / f"{step}.json", work / f"{step}.log"
    with log.open("wb") as output:
        launcher = subprocess.Popen(
            [sys.executable, "-I", "-S", _LAUNCHER, str(result), os.path.abspath(program), *command[1:]],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            cwd=folder,
            env=os.environ | {"PATH": search},
            start_new_session=True,
        )
    with launcher:
        try:
            launcher.wait(timeout)
        except subprocess.TimeoutExpired:
            raise TrialError(f"{step}: stopped after {timeout:g} s", "timeout") from None
        finally:
            if sys.platform != "win32":
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(launcher.pid, signal.SIGKILL)
    status, seconds, memory = (
        json.loads(result.read_text()) if result.exists() else (launcher.returncode or 1, 0, 0)
    )
    if status:
        ending = f"exit status {status}" if status > 0 else f"killed by signal {-status}"
        raise TrialError(": ".join(filter(None, [step, ending, _last_words(log)])))
    return Usage(seconds, memory)


def _last_words(log: Path) -> str:
    """The last line that names an error, or else the last line."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        lines = [line.strip() for line in file.read().decode(errors="replace").splitlines() if line.strip()]
    return ([line for line in lines if "error" in line.lower()] or lines or [""])[-1][:_MESSAGE_LENGTH]
