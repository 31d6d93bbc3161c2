"""The server, the export and the command. No browser is needed."""

import gc
import http.client
import io
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

import splatpack
from splatpack.viewer.libraries import LIBRARIES
from splatpack.viewer.server import Server
from splatpack.viewer.site import static_files
from tests.optimize.test_framing import box
from tests.support import files_in, run_cli

SCENE = splatpack.demo_scene(800, 1)
DIGITS = b"0123456789"


def get(url, name="", method="GET", **headers):
    address = urlsplit(url)
    connection = http.client.HTTPConnection(address.hostname, address.port, timeout=60)
    try:
        connection.request(method, name if name.startswith("/") else address.path + name, headers=headers)
        response = connection.getresponse()
        return response.status, response.read(), response.headers
    finally:
        connection.close()


def settings_in(page):
    return json.loads(re.search(rb'type="application/json">(.*?)</script>', page)[1])


@pytest.fixture(scope="module")
def url():
    server = Server({"digits": DIGITS})
    yield server.url
    server.close()


@pytest.fixture
def spk(tmp_path):
    splatpack.write(tmp_path / "a.spk", SCENE, preset="chunked")
    return tmp_path / "a.spk"


@pytest.mark.parametrize(
    ("asked", "status", "body", "stated"),
    [
        ("bytes=2-4", 206, b"234", "bytes 2-4/10"),
        ("bytes=7-", 206, b"789", "bytes 7-9/10"),
        ("bytes=-2", 206, b"89", "bytes 8-9/10"),
        ("bytes=-99", 206, DIGITS, "bytes 0-9/10"),
        ("bytes=8-99999999999999999999", 206, b"89", "bytes 8-9/10"),
        ("bytes=10-", 416, b"", "bytes */10"),
        ("bytes=5-2", 416, b"", "bytes */10"),
        ("bytes=0-1,4-5", 200, DIGITS, None),
        ("lines=1", 200, DIGITS, None),
    ],
)
def test_ranges(url, asked, status, body, stated):
    found = get(url, "digits", Range=asked)
    assert (*found[:2], found[2]["Content-Range"]) == (status, body, stated)


def test_head_gives_the_length_alone(url):
    status, body, headers = get(url, "digits", "HEAD")
    assert (status, body, headers["Content-Length"]) == (200, b"", "10")


def test_only_the_scene_is_exposed_and_only_to_this_machine(spk):
    (spk.parent / "private.txt").write_text("private")
    with splatpack.view(spk) as viewer:
        assert urlsplit(viewer.url).hostname == "127.0.0.1"
        status, body, headers = get(viewer.url, "scene.spk")
        assert (status, body) == (200, spk.read_bytes()) and "Access-Control-Allow-Origin" not in headers
        for name in (
            "private.txt",
            "../private.txt",
            "..%2fserver.py",
            "a.spk",
            "spk/",
            "/",
            "/scene.spk",
            str(spk),
        ):
            assert get(viewer.url, name)[0] == 404
        assert get(viewer.url, "scene.spk", Host="example.invalid")[0] == 403
        assert get(viewer.url, "scene.spk", Host="localhost:8000")[0] == 200
        assert str(spk.parent).encode() not in get(viewer.url)[1]


@pytest.mark.parametrize("name", ["a.ply", "a.spz", "a.sog", "a.splat", "loose/meta.json"])
def test_any_format_is_served_as_spk(tmp_path, name):
    splatpack.write(tmp_path / name, SCENE)
    before, source = files_in(tmp_path), splatpack.read(tmp_path / name)
    with splatpack.view(tmp_path / name.partition("/")[0]) as viewer:
        served = splatpack.read(io.BytesIO(get(viewer.url, "scene.spk")[1]))
        assert viewer.scenes == [name.partition("/")[0]] and viewer.url in viewer._repr_html_()
    assert splatpack.compare(source, served, splatpack.demo_cameras(2, (96, 72))).psnr > 60
    assert files_in(tmp_path) == before


def test_a_stage_that_the_page_lacks_is_converted(spk, monkeypatch):
    monkeypatch.setattr("splatpack.viewer.scenes.STAGES", frozenset({"half", "lossless"}))
    with splatpack.view(spk) as viewer, splatpack.open(io.BytesIO(get(viewer.url, "scene.spk")[1])) as served:
        assert set(served.header.details["stages"]) == {"half", "lossless"}


def test_a_viewer_outlives_its_variable():
    address = splatpack.view(SCENE).url
    gc.collect()
    assert get(address, "scene.spk")[1].startswith(b"\x89SPK")
    next(each for each in splatpack.viewer.api._running if each.url == address).close()


def test_the_opening_view_is_that_of_render_and_takes_up(spk, tmp_path):
    splatpack.view(spk, export=tmp_path / "site", up=(0, 0, 2), budget=500)
    settings = settings_in((tmp_path / "site/index.html").read_bytes())
    pose = settings["pose"]
    assert pose["up"] == [0, 0, 1] and settings["budget"] == 500
    camera = splatpack.Camera.look_at(pose["eye"], pose["target"], pose["up"], (96, 72), pose["fov"])
    x, y, z = ((SCENE.positions - camera.position) @ camera.rotation).T
    assert 0.4 < np.quantile(np.hypot(x, y) / z * camera.fy / 36, 0.97) < 1.1


def test_a_large_tree_is_framed_from_a_coarse_level(tree_file, monkeypatch):
    monkeypatch.setattr("splatpack.jobs.opening._MOST_LEVEL_SPLATS", 10_000)
    monkeypatch.setattr("splatpack.formats.spk.reader.SpkSource.parts", None)
    with splatpack.view(tree_file, up=(0, -1, 0)) as viewer:
        target = settings_in(get(viewer.url)[1])["pose"]["target"]
        assert get(viewer.url, "scene.spk")[1] == tree_file.read_bytes()
    assert (SCENE.positions.min(0) < target).all() and (target < SCENE.positions.max(0)).all()


def test_an_interior_opens_flying_and_an_object_orbiting():
    room = splatpack.Splats.concatenate(
        [box((-4, -2.6, -2), (4, 0, 2), 0.08), box((1, -0.8, 1), (3, 0, 1.8), 0.03)]
    )
    for scene, mode in (room, "fly"), (SCENE, "orbit"):
        with splatpack.view(scene) as viewer:
            assert settings_in(get(viewer.url)[1])["mode"] == mode


def test_eye_and_target_set_the_opening_view(spk):
    with splatpack.view(spk, eye=(1, -2, 3), target=(0, 0, 0.5)) as viewer:
        pose = settings_in(get(viewer.url)[1])["pose"]
    assert (pose["eye"], pose["target"]) == ([1, -2, 3], [0, 0, 0.5])


@pytest.mark.parametrize("name", ["a.spk", "a.ply", "loose/meta.json"])
def test_a_reload_shows_the_file_as_it_is_now(tmp_path, name):
    path = tmp_path / name

    def reloaded():
        size = settings_in(get(viewer.url)[1])["scenes"][0]["size"]
        assert size == splatpack.info(path).size
        return len(splatpack.read(io.BytesIO(get(viewer.url, "scene.spk")[1])))

    splatpack.write(path, SCENE[:60])
    with splatpack.view(path, up=(0, -1, 0)) as viewer:
        first = viewer._live.site
        assert reloaded() == 60 and viewer._live.site is first
        splatpack.write(path, SCENE[:50], force=True)
        assert reloaded() == 50
        path.unlink()
        status, page, _ = get(viewer.url)
        assert status == 503 and path.name.encode() in page
        splatpack.write(path, SCENE[:40], force=True)
        assert reloaded() == 40


def test_an_empty_scene_has_a_page():
    with splatpack.view(SCENE[:0]) as viewer:
        assert np.isfinite(settings_in(get(viewer.url)[1])["pose"]["eye"]).all()


def test_export_writes_a_site_that_names_pinned_libraries(spk, tmp_path):
    for folder in "before", "after":
        splatpack.write(tmp_path / folder / "point_cloud.ply", SCENE)
    scenes, site = [tmp_path / name / "point_cloud.ply" for name in ("before", "after")], tmp_path / "site"
    status, out, err = run_cli("view", *scenes, "--export", site, "--json")
    assert status == 0 and "compress --lod" in err
    assert json.loads(out)["scenes"] == ["before/point_cloud.ply", "after/point_cloud.ply"]
    written = {name for name in files_in(site) if (site / name).is_file()}
    assert written == {*static_files(), "scene.spk", "other.spk"}
    for library in settings_in((site / "index.html").read_bytes())["libraries"].values():
        assert (
            re.match(r"https://.*@\d+\.\d+\.\d+/", library["url"]) and library["integrity"][:7] == "sha384-"
        )

    assert "--force" in run_cli("view", spk, "--export", site)[2]
    assert run_cli("view", spk, "--export", site, "--force")[0] == 0
    assert (site / "scene.spk").read_bytes() == spk.read_bytes() and not (site / "other.spk").exists()
    (site / "other.spk").write_text("the user's own, which no page has named")
    assert run_cli("view", spk, "--export", site, "--force")[0] == 0 and (site / "other.spk").exists()
    assert "is also the input" in run_cli("view", site / "scene.spk", "--export", site, "--force")[2]


def test_the_pins_are_those_that_the_tests_install():
    wanted = json.loads((Path(__file__).parent / "package.json").read_text())["dependencies"]
    assert wanted == {library.package: library.version for library in LIBRARIES.values()}


def test_mistakes_give_one_line_and_no_files(spk, tmp_path, url):
    cut, stale = tmp_path / "cut.spk", tmp_path / "stale/playcanvas/build/playcanvas.min.mjs"
    cut.write_bytes(spk.read_bytes()[:-9])
    stale.parent.mkdir(parents=True)
    stale.write_text("another version")
    export, before = ["--export", tmp_path / "site"], files_in(tmp_path)
    for arguments, cause in [
        ([tmp_path / "absent.ply", *export], "absent.ply"),
        ([spk, cut, *export], "cut.spk: cut short"),
        ([spk, *export, "--assets", tmp_path], "npm install playcanvas@"),
        ([spk, *export, "--assets", tmp_path / "stale"], "is not the file of playcanvas@"),
        ([spk, *export, "--budget", 0], "--budget"),
        ([spk, *export, "--up", "0,0,0"], "direction"),
        ([spk, *export, "--port", 8000], "no --port"),
        ([spk, "--export", spk], "a.spk"),
        ([spk, "--no-open", "--port", 70000], "65535"),
        ([spk, "--no-open", "--port", urlsplit(url).port], "cannot be used"),
    ]:
        status, out, err = run_cli("view", *arguments)
        assert (status, out, err.count("\n")) == (1, "", 1) and cause in err, err
    assert files_in(tmp_path) == before


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_the_command_prints_its_address_and_serves_until_stopped(spk):
    command = [sys.executable, "-m", "splatpack", "view", spk, "--no-open", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert get(json.loads(process.stdout.readline())["url"], "scene.spk")[1] == spk.read_bytes()
            time.sleep(0.5)  # The server answers before the command has begun to wait.
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0 and "Traceback" not in process.stderr.read()
        finally:
            process.kill()
