"""A script: `launcher.py RESULT COMMAND...` runs the command and saves its status, time and peak memory.

A child inherits the peak memory of the process that starts it, so it has to be started by one this small.
When standard input closes, because the sweep has ended or was killed, the whole process group is ended.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time


def _end_with_parent(child: "subprocess.Popen[bytes]") -> None:
    os.read(0, 1)
    if sys.platform == "win32":
        child.kill()
    else:
        os.killpg(0, signal.SIGKILL)


def _peak_memory() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main(result: str, *command: str) -> None:
    start = time.perf_counter()
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    threading.Thread(target=_end_with_parent, args=(child,), daemon=True).start()
    status = child.wait()
    with open(result, "w", encoding="ascii") as file:
        json.dump([status, time.perf_counter() - start, _peak_memory()], file)


if __name__ == "__main__":
    main(*sys.argv[1:])
