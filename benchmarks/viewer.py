"""The viewer: how quickly its JavaScript decodes, and how long the command takes to have a page."""

from pathlib import Path

import splatpack
from benchmarks.harness import LARGE, PEERS, PLUSH, SMALL, Command, Race, Skip, row

_FZSTD = Path(__file__).resolve().parents[1] / "tests/viewer/node_modules/fzstd/esm/index.mjs"
_DECODER = Path(splatpack.__file__).parent / "viewer/static/spk/index.js"
_DECODE = """
import { readFileSync } from "node:fs";
const [{ decodeSpk }, { decompress }] = await Promise.all(process.argv.slice(1, 3).map((url) => import(url)));
const file = readFileSync(process.argv[3]);
const start = performance.now();
await decodeSpk(file, decompress);
console.log((performance.now() - start) / 1000);
"""


def _decode(bench, preset):
    node, path = PEERS / "node/bin/node", bench.folder / "scene.spk"
    if not (node.exists() and _FZSTD.exists()):
        raise Skip("needs Node.js under $PEERS, and `npm ci` in tests/viewer")
    splatpack.compress(bench.ply, path, preset=preset)
    arguments = [node, "--input-type=module", "-e", _DECODE, _DECODER.as_uri(), _FZSTD.as_uri(), path]
    return Race(Command(arguments, self_timed=True), items=splatpack.info(path).count)


@row("viewer: decode adaptive in JavaScript, one thread", sizes=(SMALL, PLUSH))
def decode_adaptive(bench):
    return _decode(bench, "adaptive")


@row("viewer: decode chunked in JavaScript, one thread", sizes=(SMALL, PLUSH))
def decode_chunked(bench):
    return _decode(bench, "chunked")


@row("viewer: export a PLY", sizes=(SMALL, PLUSH, LARGE))
def export(bench):
    site = bench.folder / "site"
    return Race(bench.cli("view", bench.ply, "--export", site, output=site))
