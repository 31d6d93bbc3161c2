"""The entry point: picks the command, imports that one alone, and turns every failure into one line."""

from __future__ import annotations

import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from splatpack import __version__
from splatpack.errors import SplatpackError, on_command_line, with_notes

COMMANDS = {
    "demo": "Generate a scene, compress it, and show the result.",
    "info": "Say what a scene file holds.",
    "compress": "Make a scene small, to a quality or a size.",
    "decompress": "Turn a compressed scene back into a PLY.",
    "convert": "Change format, edit or merge, keeping every splat.",
    "decimate": "Merge splats down to a count.",
    "render": "Draw a picture or a turntable.",
    "compare": "Measure how two scenes differ when rendered.",
    "verify": "Check every checksum of a .spk file.",
    "bench": "Sweep codecs over scenes, and report rate and distortion.",
    "view": "Look at a scene in the browser.",
}
"""Each is the `main` of the module of that name in this package."""

_USAGE = """\
Usage: splatpack COMMAND [ARGUMENTS]

  Compress, convert and measure 3D Gaussian splat scenes on an ordinary CPU.

Commands:
{commands}

Examples:
  splatpack compress scene.ply                      writes scene.spk
  splatpack compress scene.ply web.sog --size 2MB   for an existing web viewer
  splatpack compare scene.ply web.sog               what was lost

`splatpack COMMAND --help` gives a command's options; `splatpack --version`, the version."""


class Terminated(KeyboardInterrupt):
    """SIGTERM, raised so that it cleans up as Ctrl-C does."""


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status: 1 for a failure, 2 for wrong usage."""
    name = arguments[0] if arguments else "--help"
    if name == "help" and len(arguments) > 1:
        return run([arguments[1], "--help"])
    if name in ("--help", "-h", "help"):
        print(_USAGE.format(commands="\n".join(f"  {key:<12}{text}" for key, text in COMMANDS.items())))
        return 0
    if name in ("--version", "-V"):
        print(f"splatpack {__version__}")
        return 0
    if name not in COMMANDS and (name.startswith("-") or os.path.exists(name)):
        return _fail(f"a command comes before {name!r}; choose from {', '.join(COMMANDS)}", 2)
    if name not in COMMANDS:
        return _fail(f"there is no command {name!r}; choose from {', '.join(COMMANDS)}", 2)
    token = on_command_line.set(True)
    try:
        from splatpack.cli.invoke import invoke

        return invoke(name, import_module(f"splatpack.cli.{name}").main, arguments[1:])
    except SplatpackError as error:
        return _fail(with_notes(str(error), error), 1)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit fails too.
        return 128 + 13
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        return _fail(with_notes(f"{where}{error.strerror or error}", error), 1)
    except MemoryError as error:
        return _fail(with_notes("out of memory; give --memory what this machine can spare", error), 1)
    except KeyboardInterrupt as error:
        number = signal.SIGTERM if isinstance(error, Terminated) else signal.SIGINT
        return _fail(with_notes("interrupted", error), 128 + number)
    finally:
        on_command_line.reset(token)


def _fail(message: str, status: int) -> int:
    from splatpack.cli.console import show_error

    show_error(message)
    return status


def _terminate(number: int, frame: object) -> NoReturn:
    raise Terminated


def main() -> NoReturn:
    """The `splatpack` program. It owns its process, and so may tune it."""
    # Importing Numba makes a million objects that never die; the collector would walk them again and again.
    gc.set_threshold(200_000, 20, 100)
    # BLAS would start its own threads, past --threads and against ours. The peers of a sweep keep theirs.
    if sys.argv[1:2] != ["bench"]:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    signal.signal(signal.SIGTERM, _terminate)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    status = run(sys.argv[1:])
    gc.freeze()
    sys.exit(status)
