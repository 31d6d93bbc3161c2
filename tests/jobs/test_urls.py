"""Scenes behind fsspec URLs, and on a web server of the test's own."""

import gzip
import os
import re
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import splatpack
from splatpack.runtime import remote
from tests.support import files_in, random_splats, run_cli, same_splats

SIGNED = "/a.ply?key=a%2Fb%2fc%7E&sig=x%2By%3D+z"


class Handler(BaseHTTPRequestHandler):
    """Serves `server.folder` with the server's `habit`, and counts the bytes in `server.sent`.

    `server.faults` says what goes wrong with the nth request.
    """

    def do_HEAD(self):
        if self.server.habit == "no HEAD":
            return self.send_error(405)
        self.answer()

    def do_GET(self):
        self.server.asked.append(self.path)
        fault = self.server.faults.pop(len(self.server.asked), None)
        if callable(fault):
            fault()
        elif fault == "503":
            return self.send_error(503)
        elif fault == "no reply":
            return None
        elif fault == "no body":
            return self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n")
        if self.path == "/moved":
            return self.wfile.write(f"HTTP/1.0 302 Found\r\nLocation: {SIGNED}\r\n\r\n".encode())
        body = self.answer()
        self.server.sent += len(body)
        self.wfile.write(body[: min(len(body) // 2, 99)] if "cut" in (self.server.habit, fault) else body)

    def answer(self):
        path, habit = self.server.folder / unquote(urlsplit(self.path).path[1:]), self.server.habit
        if not path.is_file():
            self.send_error(404)
            return b""
        body, wanted = path.read_bytes(), re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        tag = f'"{zlib.crc32(body)}"'
        if habit == "gzips":
            body = gzip.compress(body, 1)
        if wanted and habit not in ("ignores Range", "no length"):
            start, size = int(wanted[1]), len(body)
            body = body[start : int(wanted[2]) + 1][: 99_999 if habit == "short ranges" else None]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{size}")
        else:
            self.send_response(200)
        if habit != "no length":
            self.send_header("Content-Length", str(len(body)))
        if habit == "gzips":
            self.send_header("Content-Encoding", "gzip")
        if habit == "":
            self.send_header("ETag", tag)
        self.end_headers()
        return body

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.url = tmp_path_factory.mktemp("web"), f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *details: None  # Clients hang up on what they did not ask for.
        scene = random_splats(200_000, 0)
        splatpack.compress(scene, server.folder / "a.spk", preset="chunked")
        for name in "a.ply", "a.spz", "a.sog", "my scène/meta.json":
            splatpack.write(server.folder / name, scene[:20_000])
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def server(running, monkeypatch):
    running.habit, running.sent, running.asked, running.faults = "", 0, [], {}
    monkeypatch.setattr(remote, "FIRST_PAUSE_SECONDS", 0.001)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return running


@pytest.mark.parametrize("name", ["a.spk", "a.ply", "a.spz"])
def test_info_fetches_the_header_alone(server, name):
    assert splatpack.info(f"{server.url}/{name}").count == splatpack.info(server.folder / name).count
    assert 0 < server.sent < 200_000 < (server.folder / name).stat().st_size


def test_a_box_fetches_the_blocks_that_touch_it(server):
    whole = splatpack.read(server.folder / "a.spk")
    inside = splatpack.read(f"{server.url}/a.spk", box=[-1, -1, -1, -0.7, -0.7, -0.7])
    assert len(inside) and same_splats(inside, whole[np.all(whole.positions <= -0.7, axis=1)])
    assert server.sent < (server.folder / "a.spk").stat().st_size * 0.4


def test_the_command_fetches_as_little(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_cli("decompress", f"{server.url}/a.spk?token=1", "--box", "-1,-1,-1,-0.7,-0.7,-0.7")[0] == 0
    assert files_in(tmp_path) == ["a.decoded.ply"]
    assert server.sent < (server.folder / "a.spk").stat().st_size * 0.4


@pytest.mark.parametrize("habit", ["", "ignores Range", "no length", "no HEAD", "gzips", "short ranges"])
@pytest.mark.parametrize("name", ["a.spk", "a.ply", "a.sog", "my%20sc%C3%A8ne/meta.json"])
def test_any_server_gives_the_same_scene(server, habit, name):
    server.habit = habit
    assert same_splats(splatpack.read(f"{server.url}/{name}"), splatpack.read(server.folder / unquote(name)))


def test_a_server_that_ignores_range_still_gives_the_right_box(server):
    server.habit, box = "ignores Range", [0, 0, 0, 1, 1, 1]
    assert same_splats(
        splatpack.read(f"{server.url}/a.spk", box=box), splatpack.read(server.folder / "a.spk", box=box)
    )


@pytest.mark.parametrize(("habit", "name", "cause"), [("", "b.spk", "404"), ("cut", "a.spk", "cut off")])
def test_a_failed_fetch_is_one_line(server, tmp_path, habit, name, cause):
    server.habit = habit
    status, _, err = run_cli("convert", f"{server.url}/{name}", tmp_path / "out.ply")
    assert status == 1 and err.count("\n") == 1 and f"/{name}: " in err and cause in err
    assert files_in(tmp_path) == []


@pytest.mark.parametrize("fault", ["503", "cut", "no reply", "no body"])
@pytest.mark.parametrize("habit", ["", "ignores Range"])
def test_a_passing_fault_is_retried_at_any_step(server, habit, fault):
    server.habit, server.faults = habit, dict.fromkeys([1, 3, 4, 6], fault)
    assert same_splats(splatpack.read(f"{server.url}/a.ply"), splatpack.read(server.folder / "a.ply"))


def test_a_passing_fault_is_not_taken_for_an_absent_file(server):
    server.faults = {2: "503"}  # The first request looks for a lod-meta.json.
    assert splatpack.info(f"{server.url}/my scène/").count == 20_000


def test_a_lasting_fault_is_named_and_a_refusal_is_not_retried(server):
    server.faults = dict.fromkeys(range(99), "503")
    with pytest.raises(splatpack.FormatError, match="answered 503"):
        splatpack.read(f"{server.url}/a.ply")
    assert len(server.asked) == remote.ATTEMPTS
    server.faults, server.asked = {}, []
    with pytest.raises(splatpack.FormatError, match="answered 404"):
        splatpack.read(f"{server.url}/absent.ply")
    assert len(server.asked) == 1


@pytest.mark.parametrize("address", [SIGNED, "/moved"])
def test_a_signed_address_is_sent_as_it_is_given(server, address):
    assert len(splatpack.read(server.url + address)) == 20_000
    assert set(server.asked) == {address, SIGNED}


def test_a_proxy_is_used(server, monkeypatch):
    monkeypatch.setenv("http_proxy", server.url)
    assert len(splatpack.read(f"{server.url}/a.ply")) == 20_000
    assert set(server.asked) == {f"{server.url}/a.ply"}  # Only a proxy is told the host.


@pytest.mark.parametrize("habit", ["", "no ETag", "ignores Range"])
def test_a_file_that_is_rewritten_midway_is_refused(server, tmp_path, habit):
    def write(seed):
        splatpack.write(server.folder / "changing.ply", random_splats(20_000, 0, seed), force=True)

    write(1)
    server.habit, server.faults = habit, {2: lambda: write(2)}
    status, _, err = run_cli("convert", f"{server.url}/changing.ply", tmp_path / "out.spk")
    assert status == 1 and "changed while it was being read" in err and files_in(tmp_path) == []


def test_a_file_of_a_store_that_is_rewritten_midway_is_refused(tmp_path):
    url = f"memory://{tmp_path.name}/a.ply"
    splatpack.write(url, random_splats(9000, 0, 1))
    with splatpack.open(url) as source, pytest.raises(splatpack.FormatError, match="changed while"):
        splatpack.write(url, random_splats(9000, 0, 2), force=True)
        source.read()
    fsspec.filesystem("memory").rm(tmp_path.name, recursive=True)


def test_a_web_address_is_no_output(server):
    with pytest.raises(splatpack.OutputError, match="not written"):
        splatpack.write(f"{server.url}/new.ply", random_splats(1))


@pytest.mark.parametrize("name", ["a.spk", "loose/meta.json"])
def test_other_file_systems_are_read_and_written(tmp_path, name):
    scene, url = random_splats(300, 0), f"memory://{tmp_path.name}/{name}"
    splatpack.write(url, scene)
    splatpack.write(tmp_path / name, scene)
    assert same_splats(splatpack.read(url), splatpack.read(tmp_path / name))
    with pytest.raises(splatpack.OutputError, match="already exists"):
        splatpack.write(url, scene[:5])
    with pytest.raises(splatpack.OutputError, match="also the input"):
        splatpack.convert(url, url.replace("://", ":///"), force=True)
    splatpack.write(url, scene[:5], force=True)
    assert splatpack.info(url).count == 5
    fsspec.filesystem("memory").rm(tmp_path.name, recursive=True)


class Buckets(MemoryFileSystem):
    """Like s3fs: a path starts with its bucket, making a folder makes that, and errors are its own."""

    protocol, root_marker, cachable = "buckets", "", False

    def __init__(self):
        super().__init__()
        self.store, self.pseudo_dirs = STORED, ["", "good"]

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("buckets://").strip("/")

    def info(self, path, **options):
        if path.startswith("locked"):
            raise RuntimeError("Unable to locate credentials")
        return super().info(path, **options)

    def makedirs(self, path, exist_ok=False):
        raise AssertionError("this would create the bucket")


STORED = {}


def test_a_bucket_is_never_created_and_a_stores_error_is_one_line(tmp_path):
    fsspec.register_implementation("buckets", Buckets, clobber=True)
    splatpack.write(scene := tmp_path / "a.ply", random_splats(9, 0))
    for paths, cause in [
        ((scene, "buckets://typo/a.ply"), "no bucket named 'typo'"),
        ((scene, "buckets://locked/a.ply"), "credentials"),
        (("buckets://locked/a.ply", tmp_path / "b.ply"), "credentials"),
    ]:
        status, _, err = run_cli("convert", *paths)
        assert status == 1 and err.count("\n") == 1 and cause in err and not STORED
    assert run_cli("convert", scene, "buckets://good/deep/a.ply")[0] == 0 and list(STORED) == [
        "good/deep/a.ply"
    ]
