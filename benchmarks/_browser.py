"""`python _browser.py JOB PATH`: prints the seconds that Chromium takes over a job of `_browser.js`.

The files come from this process, over a link of 100 Mbit/s with a round trip of 20 ms.
"""

import mimetypes
import re
import shutil
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import splatpack

BYTES_PER_SECOND, ROUND_TRIP_SECONDS = 100e6 / 8, 0.02
PACKAGE = Path(splatpack.__file__).parent / "viewer/static/spk"
ZSTD = Path(__file__).resolve().parents[1] / "tests/viewer/app/node_modules/zstddec/dist/zstddec.mjs"
BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

_PAGE = b'<!doctype html><script type="importmap">{"imports": {"zstddec": "./zstd.js"}}</script>'
_PIECE_BYTES = 1 << 16


class _Link:
    """Gives each piece its turn, whichever connection it is for."""

    def __init__(self):
        self.lock, self.free_at = threading.Lock(), 0.0

    def carry(self, size):
        with self.lock:
            # A sleep that ends a little late must not cost the link that time.
            self.free_at = due = max(self.free_at, time.perf_counter() - 0.005) + size / BYTES_PER_SECOND
        time.sleep(max(0, due - time.perf_counter()))


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        data = self.server.files.get(self.path[1:])
        if data is None:
            return self.send_error(404)
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        start, stop = (int(asked[1]), min(int(asked[2]) + 1, len(data))) if asked else (0, len(data))
        time.sleep(ROUND_TRIP_SECONDS)
        self.send_response(206 if asked else 200)
        self.send_header("Content-Type", mimetypes.guess_type(self.path)[0] or "application/octet-stream")
        self.send_header("Content-Length", stop - start)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(data)}")
        elif self.path.endswith(".js"):
            self.send_header("Cache-Control", "max-age=600")
        self.end_headers()
        for at in range(start, stop, _PIECE_BYTES):
            piece = data[at : min(at + _PIECE_BYTES, stop)]
            self.server.link.carry(len(piece))
            self.wfile.write(piece)

    def log_message(self, *_):
        pass


def _files_under(path, name):
    if path.is_file():
        return {name: path.read_bytes()}
    return {f"{name}/{file.relative_to(path).as_posix()}": file.read_bytes() for file in path.rglob("*.*")}


def seconds(job, path):
    from playwright.sync_api import sync_playwright

    scene = _files_under(path, "scene")
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    server.link, server.files = _Link(), {"index.html": _PAGE, **scene, **_files_under(PACKAGE, "spk")}
    server.files |= _files_under(ZSTD, "zstd.js") | _files_under(Path(__file__).with_suffix(".js"), "jobs.js")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=BROWSER, args=["--no-proxy-server"]).new_page()
        page.goto(f"http://127.0.0.1:{server.server_port}/index.html")
        page.wait_for_timeout(1000)  # The browser's own start-up.
        return page.evaluate(
            "async ([job, names]) => (await import('./jobs.js'))[job](names)", [job, [*scene]]
        )


if __name__ == "__main__":
    print(seconds(sys.argv[1], Path(sys.argv[2])))
