"""Scenes behind fsspec URLs, and on a web server of the test's own."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import fsspec
import numpy as np
import pytest

import splatpack
from tests.support import files_in, random_splats, run_cli, same_splats


class Handler(BaseHTTPRequestHandler):
    """Serves `server.folder` with the server's `habit`, and counts the bytes in `server.sent`."""

    def do_HEAD(self):
        if self.server.habit == "no HEAD":
            return self.send_error(405)
        self.answer()

    def do_GET(self):
        body = self.answer()
        self.server.sent += len(body)
        self.wfile.write(body[: len(body) // 2] if self.server.habit == "hangs up" else body)

    def answer(self):
        path, habit = self.server.folder / unquote(urlsplit(self.path).path[1:]), self.server.habit
        if not path.is_file():
            self.send_error(404)
            return b""
        body, wanted = path.read_bytes(), re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if wanted and habit not in ("ignores Range", "no length"):
            start, size = int(wanted[1]), len(body)
            body = body[start : int(wanted[2]) + 1]
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {start}-{start + len(body) - 1}/{size}")
        else:
            self.send_response(200)
        if habit != "no length":
            self.send_header("Content-Length", str(len(body)))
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
def server(running):
    running.habit, running.sent = "", 0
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


@pytest.mark.parametrize("habit", ["", "ignores Range", "no length", "no HEAD"])
@pytest.mark.parametrize("name", ["a.spk", "a.ply", "a.sog", "my%20sc%C3%A8ne/meta.json"])
def test_any_server_gives_the_same_scene(server, habit, name):
    server.habit = habit
    assert same_splats(splatpack.read(f"{server.url}/{name}"), splatpack.read(server.folder / unquote(name)))


def test_a_server_that_ignores_range_still_gives_the_right_box(server):
    server.habit, box = "ignores Range", [0, 0, 0, 1, 1, 1]
    assert same_splats(
        splatpack.read(f"{server.url}/a.spk", box=box), splatpack.read(server.folder / "a.spk", box=box)
    )


@pytest.mark.parametrize(
    ("habit", "name", "cause"), [("", "b.spk", "404"), ("hangs up", "a.spk", "cannot be read")]
)
def test_a_failed_fetch_is_one_line(server, tmp_path, habit, name, cause):
    server.habit = habit
    status, _, err = run_cli("convert", f"{server.url}/{name}", tmp_path / "out.ply")
    assert status == 1 and err.count("\n") == 1 and f"/{name}: " in err and cause in err
    assert files_in(tmp_path) == []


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
        splatpack.convert(url, url, force=True)
    splatpack.write(url, scene[:5], force=True)
    assert splatpack.info(url).count == 5
    fsspec.filesystem("memory").rm(tmp_path.name, recursive=True)
