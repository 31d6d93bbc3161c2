"""A static web host on loopback, with the bad habits of real ones."""

import gzip
import mimetypes
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Host(ThreadingHTTPServer):
    """Serves a folder at `url`. `files` and the habits may be changed while it runs.

    `ranges` is whether it honours Range. With `compress` it sends gzip, asked or not, and counts ranges in
    the compressed bytes. With `fallback` it answers a missing file with the page. While `stall_at` is a
    number, a reply of a `.spk` stops at that byte of the file, until `release` is called.
    """

    def __init__(self, folder, ranges=True, compress=False, fallback=False, stall_at=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        paths = (path for path in folder.rglob("*") if path.is_file())
        self.files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        self.ranges, self.compress, self.fallback, self.stall_at = ranges, compress, fallback, stall_at
        self.url, self.released = f"http://127.0.0.1:{self.server_port}/", threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def release(self):
        self.stall_at = None
        self.released.set()

    def __exit__(self, *exception):
        self.release()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A page may give up on a reply."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        host, name = self.server, self.path.partition("?")[0][1:] or "index.html"
        if host.files.get(name) is None and host.fallback:
            name = "index.html"
        if (data := host.files.get(name)) is None:
            return self.send_error(404)
        data = gzip.compress(data, 1) if host.compress else data
        asked = host.ranges and re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop = (
            (int(asked[1]), min(int(asked[2] or len(data)) + 1, len(data))) if asked else (0, len(data))
        )
        if asked and start >= stop:
            self.send_response(416)
            self.send_header("Content-Range", f"bytes */{len(data)}")
            return self.end_headers()
        self.send_response(206 if asked else 200)
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(data)}")
        if host.compress:
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", mimetypes.guess_type(name)[0] or "application/octet-stream")
        self.send_header("Content-Length", str(stop - start))
        self.send_header("Access-Control-Allow-Origin", "*")
        self.end_headers()
        stall_at = host.stall_at if name.endswith(".spk") else None
        pause = stop if stall_at is None else min(max(stall_at, start), stop)
        self.wfile.write(data[start:pause])
        if pause < stop:
            host.released.wait()
            self.wfile.write(data[pause:stop])
        return None

    def log_message(self, *arguments):
        pass
