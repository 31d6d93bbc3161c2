"""The npm package: how quickly it decodes under Node.js and in Chromium, and a download against SOG's."""

import shutil
import sys
from functools import partial

import splatpack
from benchmarks import _browser
from benchmarks._browser import BROWSER, PACKAGE, ZSTD
from benchmarks.harness import CAMPSITE, LARGE, PLUSH, SMALL, Bench, Command, Race, Skip, row, shared

_DECODE = """
import { readFileSync } from "node:fs";
const modules = process.argv.slice(2).map((url) => import(url));
const [{ decodeSpk }, { decompressorOf }, zstd] = await Promise.all(modules);
const [file, decompress] = [readFileSync(process.argv[1]), await decompressorOf(zstd)];
const start = performance.now();
await decodeSpk(file, decompress);
console.log((performance.now() - start) / 1000);
"""


def _in_node(path):
    if not (shutil.which("node") and ZSTD.exists()):
        raise Skip("needs Node.js, and `npm ci` in tests/viewer/app")
    modules = [module.as_uri() for module in (PACKAGE / "index.js", PACKAGE / "zstd.js", ZSTD)]
    return Command(["node", "--input-type=module", "-e", _DECODE, path, *modules], self_timed=True)


def _in_chromium(job, path):
    if not (BROWSER and ZSTD.exists()):
        raise Skip("needs Chromium, and `npm ci` in tests/viewer/app")
    return Command([sys.executable, _browser.__file__, job, path], self_timed=True)


def _chunked(bench):
    return bench.converted("scene.spk", preset="chunked")


def _campsite(bench):
    return Bench(CAMPSITE, bench.folder).compressed()


def _decoding(contender, scene, bench):
    path = scene(bench)
    return Race(contender(path), items=splatpack.info(path).count)


for place, contender in {"Node.js": _in_node, "Chromium": partial(_in_chromium, "decode")}.items():
    row(f"web: decode in {place}, one thread", (SMALL, PLUSH))(
        partial(_decoding, contender, Bench.compressed)
    )
    row(f"web: decode campsite in {place}, one thread", (LARGE,))(partial(_decoding, contender, _campsite))


@row("web: decode the chunked preset in Node.js, one thread", sizes=(SMALL, PLUSH))
def decode_chunked(bench):
    return _decoding(_in_node, _chunked, bench)


@row("web: fetch and decode campsite at 100 Mbit/s", sizes=(LARGE,), floors={LARGE: 1 / 0.7})
def load_campsite(bench):
    path, published = _campsite(bench), _in_chromium("loadSog", shared("scenes/campsite"))
    return Race(_in_chromium("load", path), {"its published SOG": published}, splatpack.info(path).count)
