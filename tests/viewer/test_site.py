"""An exported site on the hosts that people really have, in Chromium."""

import pytest

import splatpack
from splatpack.viewer.libraries import LIBRARIES

SCENE = splatpack.demo_scene(3000, 0)
QUICK_TIMERS = "{ const real = setInterval; setInterval = (act, time) => real(act, time / 10); }"
ALL_DRAWN = "v.streams[0].drawnCount === v.streams[0].reader.count"


@pytest.fixture(scope="module")
def site(tmp_path_factory, assets):
    """Its scene is a tree of more than two first requests."""
    folder = tmp_path_factory.mktemp("site")
    splatpack.compress(splatpack.demo_scene(9000, 0), folder / "master.spk", preset="half", lod=True)
    splatpack.view(folder / "master.spk", export=folder, assets=assets)
    assert (folder / "scene.spk").stat().st_size > 200_000
    return folder


def stand_in_for_the_cdn(tab, assets, changed=None):
    """Answers the libraries' public addresses from the npm install. The browser can reach no real host."""
    asked = []
    for role, library in LIBRARIES.items():
        body = b"window.hasRun = true" if role == changed else library.files_from(assets)[library.local_url]
        reply = {
            "body": body,
            "content_type": "text/javascript",
            "headers": {"Access-Control-Allow-Origin": "*"},
        }
        tab.page.route(library.public_url, lambda route, _, reply=reply: route.fulfill(**reply))
    tab.page.on("request", lambda request: request.url.startswith("https:") and asked.append(request))
    return asked


def test_the_default_export_takes_its_libraries_from_the_cdn(new_tab, host, assets, tmp_path):
    splatpack.view(SCENE, export=tmp_path)
    tab = new_tab()
    asked = stand_in_for_the_cdn(tab, assets)
    assert tab.open(host(tmp_path).url).likeness(SCENE) > 36 and not tab.faults
    assert sorted(request.url for request in asked) == sorted(each.public_url for each in LIBRARIES.values())
    assert not any(request.headers.get("referer") for request in asked)


@pytest.mark.parametrize("cdn", ["changed", "down"])
def test_a_cdn_that_is_down_or_has_another_file_is_named(new_tab, host, assets, tmp_path, cdn):
    splatpack.view(SCENE, export=tmp_path)
    tab = new_tab()
    stand_in_for_the_cdn(tab, assets, changed="engine")
    if cdn == "down":
        tab.page.route(LIBRARIES["engine"].public_url, lambda route: route.abort())
    tab.page.goto(host(tmp_path).url)
    tab.page.wait_for_selector("#error")
    message = tab.page.inner_text("#error-text")
    assert LIBRARIES["engine"].public_url in message and "--assets" in message
    assert not tab.page.evaluate("window.hasRun") and tab.page.is_hidden("#loading")


@pytest.mark.slow
@pytest.mark.parametrize("ranges", [True, False])
def test_a_host_that_compresses_gives_the_whole_scene(new_tab, host, site, ranges):
    tab = new_tab().open(host(site, compress=True, ranges=ranges).url + "#detail=0")
    assert tab.likeness(splatpack.read(site / "scene.spk")) > 36
    assert tab.page.is_hidden("#error") and tab.page.is_hidden(".remark")


@pytest.mark.slow
def test_a_host_without_ranges_shows_progress_and_no_warning(new_tab, host, site):
    size, tab = (site / "scene.spk").stat().st_size, new_tab()
    server = host(site, ranges=False, stall_at=size // 2)
    tab.page.add_init_script(QUICK_TIMERS.replace("time / 10", "time * 100"))
    tab.page.goto(server.url + "#detail=0")
    tab.page.wait_for_function("Math.abs(document.querySelector('progress')?.value - 0.5) < 0.01")
    server.release()
    assert tab.settle().run(ALL_DRAWN) and len(tab.ranges) == 1 and tab.page.is_hidden(".remark")


@pytest.mark.slow
def test_a_host_that_stalls_is_reported_and_recovers(new_tab, host, site):
    server, tab = host(site, stall_at=150_000), new_tab()
    tab.page.add_init_script(QUICK_TIMERS)
    tab.page.goto(server.url + "#detail=0")
    tab.page.wait_for_selector(".remark:has-text('Trying again')")
    tab.page.wait_for_selector("#error")
    assert tab.settle().page.inner_text("#error-text").count("scene.spk: ") == 1
    assert "sent nothing" in tab.page.inner_text("#error-text") and tab.picture().any()
    server.release()
    tab.page.click("#retry")
    assert tab.settle().run(ALL_DRAWN) and tab.page.is_hidden("#error")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kept", "habits", "cause"),
    [
        (None, {}, "404"),
        (None, {"fallback": True}, "web page"),
        (None, {"fallback": True, "ranges": False}, "web page"),
        (2, {}, "not a .spk file"),
        (60_000, {}, "60,000 of its {size:,} bytes"),
        (-1, {}, "{less:,} of its {size:,} bytes"),
    ],
)
def test_a_missing_or_cut_file_is_one_line_and_can_be_retried(new_tab, host, site, kept, habits, cause):
    server, whole = host(site, **habits), (site / "scene.spk").read_bytes()
    server.files["scene.spk"] = kept and whole[:kept]
    tab = new_tab().open(server.url + "#detail=0")
    (line,) = tab.page.inner_text("#error-text").splitlines()
    assert line.startswith("scene.spk: ") and cause.format(size=len(whole), less=len(whole) - 1) in line
    assert tab.page.is_hidden("#loading")

    tab.page.click("#dismiss")
    assert tab.page.is_hidden("#error")
    server.files["scene.spk"] = whole
    tab.page.click(".card .retry")
    assert tab.settle().run(ALL_DRAWN) and tab.page.is_hidden("#error") and tab.page.is_hidden(".card .retry")


@pytest.mark.slow
def test_damage_is_shown_beside_what_is_left(new_tab, host, site):
    server = host(site)
    server.files["scene.spk"] = server.files["scene.spk"][:-50] + b"?" * 50
    tab = new_tab().open(server.url + "#detail=0")
    assert tab.page.inner_text("#error-text").startswith("scene.spk: damaged: the block fails its checksum")
    assert 0 < tab.run("v.streams[0].drawnCount") < tab.run("v.streams[0].reader.count")
