"""PLY, compressed PLY, .splat, .ksplat and SPZ against the fastest peers, as calls and as commands.

A peer's call is timed inside its own process, once it is warm. Its memory is that of the whole process.
GaussForge's calls hand back no arrays, so it races only from file to file.
"""

from dataclasses import dataclass, field
from functools import partial

import splatpack
from benchmarks.harness import LARGE, PLUSH, SHORT, SMALL, Call, Race, row

_SIZES = (SMALL, PLUSH, LARGE)

_TIMED = """
import os, sys, time
source, target = sys.argv[1:]
{setup}
times = []
while len(times) < 2 or (sum(times) < 1 and len(times) < 10):
    if os.path.exists(target):
        os.remove(target)
    started = time.perf_counter()
    {call}
    times.append(time.perf_counter() - started)
print(min(times))
"""
_ONCE = "import sys\nsource, target = sys.argv[1:]\n{setup}\n{call}"
_GSPLY_TO_PLY = "gsply.plywrite(target, scene)"


@dataclass(frozen=True)
class _Format:
    name: str
    ending: str
    options: dict = field(default_factory=dict)
    flags: tuple = ()
    gain: float = 2.0
    """The target from PLY to this format."""
    most_memory: float | None = None
    """From the large PLY: half of what the leanest peer takes."""
    gsply_read: str | None = None
    gsply_write: str | None = None
    forge: str | None = None
    """GaussForge's name for it, where that writes it correctly or is the only peer that writes it."""


def _spz(version):
    return _Format(
        f"SPZ v{version}",
        ".spz",
        {"version": version},
        ("--spz-version", version),
        gain=3.0,
        most_memory=1.3e9,
        gsply_read="gsply.read_spz(source)",
        gsply_write=f"gsply.write_spz(target, scene, version={version})",
        forge="spz",
    )


def _ksplat(level):
    return _Format(
        f".ksplat level {level}", ".ksplat", {"level": level}, ("--ksplat-level", level), forge="ksplat"
    )


_PLY = _Format("PLY", ".ply", gsply_read="gsply.plyread(source)", gsply_write=_GSPLY_TO_PLY)
_PACKED = (
    _Format(
        "compressed PLY",
        ".compressed.ply",
        gain=3.0,
        most_memory=0.65e9,
        gsply_read="gsply.plyread(source)",
        gsply_write="gsply.plywrite(target, scene, compressed=True)",
    ),
    _spz(4),
    _spz(3),
    _Format(".splat", ".splat", forge="splat"),
    *map(_ksplat, (0, 1, 2)),
)


def _peer(bench, template, setup, call, source, target):
    code = template.format(setup=setup, call=call)
    return bench.peer_python(code, source, target, output=target, self_timed=template is _TIMED)


def _converters(bench, template, source, start, end):
    """The Python peers that take the file `source` from one format to another."""
    target, peers = bench.folder / f"peer{end.ending}", {}
    if start.gsply_read and end.gsply_write:
        call = f"scene = {start.gsply_read}; {end.gsply_write}"
        peers["gsply"] = _peer(bench, template, "import gsply", call, source, target)
    if start.forge or end.forge:
        arguments = start.forge or "ply", end.forge or "ply", False, end.options.get("version", 3)
        converted = f"gaussforge.GaussForge().convert(open(source, 'rb').read(), *{arguments})"
        call = f"open(target, 'wb').write({converted}['data'])"
        peers["GaussForge"] = _peer(bench, template, "import gaussforge", call, source, target)
    return peers


def _scene_in(bench, format):
    return bench.ply if format is _PLY else bench.converted(f"scene{format.ending}", **format.options)


def _read(format, bench):
    source = _scene_in(bench, format)
    code = _TIMED.format(setup="import gsply", call=format.gsply_read)
    peer = bench.peer_python(code, source, bench.folder / "unused", self_timed=True)
    return Race(lambda: splatpack.read(source), {"gsply": peer} if format.gsply_read else {})


def _write(format, bench):
    scene, ours, theirs = bench.splats, *(bench.folder / f"{who}{format.ending}" for who in ("ours", "peer"))
    setup = "import gsply; scene = gsply.plyread(source)"
    peers = {"gsply": _peer(bench, _TIMED, setup, format.gsply_write, bench.ply, theirs)}
    call = Call(lambda: splatpack.write(ours, scene, **format.options), ours)
    return Race(call, peers if format.gsply_write else {})


def _convert(start, end, bench):
    source, ours = _scene_in(bench, start), bench.folder / f"ours{end.ending}"
    call = Call(lambda: splatpack.convert(source, ours, **end.options), ours)
    return Race(call, _converters(bench, _TIMED, source, start, end))


def _command(start, end, bench):
    source, ours = _scene_in(bench, start), bench.folder / f"ours{end.ending}"
    peers = _converters(bench, _ONCE, source, start, end)
    # splat-transform writes neither .splat nor .ksplat, and on a large scene it is the slowest writer.
    if end is _PLY or (end.gsply_write and bench.size in (SMALL, PLUSH)):
        theirs = bench.folder / f"node{end.ending}"
        flags = end.flags if end.forge == "spz" else ()
        peers["splat-transform"] = bench.splat_transform(*flags, source, theirs, output=theirs)
    return Race(bench.cli("convert", source, ours, *end.flags, output=ours), peers, input=source)


def _floors(gain):
    return {PLUSH: gain, LARGE: gain}


for each in (_PLY, *_PACKED):
    # With no peers installed, the short form is held to times that only a broken kernel would take.
    row(f"read {each.name}", _SIZES, _floors(2.0), {SHORT: 0.5})(partial(_read, each))
    row(f"write {each.name}", _SIZES, _floors(2.0), {SHORT: 1.0})(partial(_write, each))

for each in _PACKED:
    memory = {LARGE: each.most_memory} if each.most_memory else None
    for way, race in (("call", _convert), ("command", _command)):
        to_packed, to_ply = partial(race, _PLY, each), partial(race, each, _PLY)
        row(f"PLY to {each.name}: {way}", _SIZES, _floors(each.gain), memory=memory)(to_packed)
        row(f"{each.name} to PLY: {way}", _SIZES, _floors(2.0))(to_ply)
