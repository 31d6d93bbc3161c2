"""`compress` on real large captures, and on scenes that defeat guessed views."""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import splatpack
from benchmarks.harness import LARGE, PLUSH, Figure, Race, row, shared, survey


def _judged(name, path):
    """The PSNR on the capture's test cameras, and in the worst of them."""
    result = splatpack.compare(survey(name), path, shared(f"scenes/{name}/test-cameras.json"))
    return {"dB": round(result.psnr, 2), "worst view": round(result.worst.psnr, 2)}


def _against_sog(name, ending, bench):
    scene, ours, theirs = survey(name), bench.folder / f"ours.{ending}", bench.folder / "theirs.sog"
    peer = {"splat-transform to SOG": bench.splat_transform(scene, theirs, output=theirs)}
    command = bench.cli("compress", scene, ours, output=ours)
    return Race(command, peer, items=splatpack.info(scene).count, facts=partial(_judged, name, ours))


def _at_size(size, bench):
    report = splatpack.compress(survey("campsite"), path := bench.folder / "ours.spk", size=size)
    facts = _judged("campsite", path)
    return Figure(facts.pop("dB"), "dB", facts | {"bytes": report.size})


for name, ending, floor in ("campsite", "spk", 1), ("campsite", "sog", 2 / 3), ("campsite", "spz", 2 / 3):
    row(f"surveys: compress {name} to .{ending}", (), {LARGE: floor})(partial(_against_sog, name, ending))
row("surveys: compress apartment to .spk", (LARGE,))(partial(_against_sog, "apartment", "spk"))
for size, floor in ("10MB", 29), ("20MB", 35):
    row(f"surveys: campsite in {size}", (), {LARGE: floor})(partial(_at_size, size))


@row("surveys: the weakest of the hard scenes", (), {PLUSH: 39})
def hard_scenes(bench):
    program = Path(sys.executable).with_name("splatpack")
    lines = subprocess.check_output(
        [sys.executable, shared("tools/hard_scenes.py"), bench.folder, program], text=True
    )
    facts = dict(line.split(maxsplit=1) for line in lines.splitlines())
    return Figure(min(map(float, re.findall(r"judged ([\d.]+)", lines))), "dB", facts)
