"""The page, in Chromium with software WebGL."""

import io
import json

import numpy as np
import pytest

import splatpack
from splatpack.codec import Codec
from splatpack.scene import Metadata
from splatpack.viewer.libraries import LIBRARIES
from tests.support import shared
from tests.viewer.tabs import SIZE, Tab, psnr

SCENE = splatpack.demo_scene(3000)


@pytest.fixture(scope="module")
def still_life(browser, assets):
    with splatpack.view(SCENE, assets=assets) as viewer:
        tab = Tab(browser, has_touch=True).open(viewer.url + "#ui=0")
        yield tab
        tab.page.close()


@pytest.fixture
def tab(still_life):
    """One tab for many tests, as the engine takes seconds to start."""
    still_life.run("(v.reset(), v.configure({background: 0, mode: 'orbit'}))")
    yield still_life.settle()
    assert not still_life.faults


def test_the_picture_matches_our_renderer(tab):
    assert tab.likeness(SCENE) > 38
    pose = tab.pose()
    tab.run("v.configure({background: 1})")
    tab.look(eye=pose["target"] + 0.4 * np.cross(pose["eye"] - pose["target"], pose["up"]), fov=70)
    assert tab.likeness(SCENE, 1) > 36
    assert tab.likeness(SCENE, 1) > tab.likeness(SCENE.replace(sh_rest=SCENE.sh_rest[..., :0]), 1) + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("degree", "mode", "unit"),
    [(0, "antialiased", 1), (4, "default", 1e-4), (2, "2dgs", 1e6), (1, "default", 1)],
)
def test_every_degree_mode_and_unit_matches(new_tab, serve, degree, mode, unit):
    scene = splatpack.demo_scene(3000, degree)
    scene = scene.replace(positions=scene.positions * unit, log_scales=scene.log_scales + np.log(unit))
    if mode == "2dgs":
        scene.log_scales[:, 2] = -np.inf
    scene.opacities[:2], scene.rotations[2], scene.positions[3] = (np.inf, -np.inf), 0, np.nan
    scene = scene.replace(meta=Metadata(mode=mode, origin=(5e5, 4e6, 100)))
    assert new_tab().open(serve(scene)).likeness(scene) > 36


@pytest.mark.slow
def test_a_real_capture_matches_our_renderer(new_tab, serve):
    path, poses = shared("scenes/plush/scene.ply"), shared("scenes/plush/test-cameras.json")
    scene, tab = splatpack.read(path), new_tab(size=(480, 360)).open(serve(path))
    scores = [tab.likeness(scene)]
    for camera in splatpack.load_cameras(poses)[::4]:
        tab.look(eye=camera.position, target=camera.position + 5 * camera.forward, up=-camera.rotation[:, 1])
        scores.append(tab.likeness(scene))
    print("PSNR:", np.round(scores, 1))
    assert min(scores) > 30


def reach(pose):
    return np.linalg.norm(pose["eye"] - pose["target"])


def drag(tab, button="left"):
    tab.page.mouse.move(160, 120)
    tab.page.mouse.down(button=button)
    tab.page.mouse.move(200, 120)
    tab.page.mouse.up(button=button)
    return tab.pose()


def test_the_mouse_orbits_slides_and_zooms(tab):
    home, right = tab.pose(), tab.camera().rotation[:, 0]
    turned = drag(tab)
    assert np.allclose(turned["target"], home["target"]) and reach(turned) == pytest.approx(reach(home))
    assert (turned["eye"] - home["eye"]) @ right < -0.3 * reach(home)

    tab.page.keyboard.press("r")
    slid = drag(tab, "right")
    assert np.allclose(
        slid["target"] - home["target"], -right * 40 * reach(home) / tab.camera().fx, atol=1e-3
    )

    tab.page.mouse.wheel(0, -200)
    tab.page.wait_for_timeout(100)
    assert reach(tab.pose()) < 0.8 * reach(home)


def test_flying_turns_on_the_spot_and_keys_move_on_the_level(tab):
    home = tab.pose()
    tab.page.keyboard.press("f")
    turned = drag(tab)
    assert np.allclose(turned["eye"], home["eye"]) and not np.allclose(turned["target"], home["target"])
    tab.page.keyboard.down("w")
    tab.run("new Promise((done) => v.addEventListener('change', done, {once: true}))")
    tab.page.keyboard.up("w")
    step = tab.pose()["eye"] - turned["eye"]
    ahead = np.cross(home["up"], tab.camera().rotation[:, 0])
    assert np.allclose(step / np.linalg.norm(step), ahead, atol=1e-3)
    assert 0.5 < ahead @ tab.camera().forward < 0.99


@pytest.mark.slow
def test_touch_turns_pinches_and_visits(tab):
    session, home = tab.page.context.new_cdp_session(tab.page), tab.pose()

    def touch(*frames, at=None):
        for kind, points in zip(["touchStart", *["touchMove"] * (len(frames) - 1)], frames, strict=True):
            touches = [{"x": x, "y": y, "id": n} for n, (x, y) in enumerate(points)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": touches} | (at or {}))
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []} | (at or {}))

    touch([(140, 120), (180, 120)], [(120, 120), (200, 120)])
    assert reach(tab.pose()) == pytest.approx(reach(home) / 2, rel=0.01)
    before = tab.pose()
    touch([(160, 120)], [(160, 160)])
    assert (tab.pose()["eye"] - before["eye"]) @ home["up"] > 0.2 * reach(before)

    camera, now = tab.look(**home).camera(), tab.page.evaluate("Date.now() / 1000")
    x, y, z = (np.median(SCENE.positions, 0) - camera.position) @ camera.rotation
    spot = (160 + camera.fx * x / z + 15, 120 + camera.fy * y / z + 15)
    for delay in 0, 0.1:
        touch([spot], at={"timestamp": now + delay})
    target = tab.pose()["target"]
    x, y, z = (target - camera.position) @ camera.rotation
    assert (160 + camera.fx * x / z, 120 + camera.fy * y / z) == pytest.approx(spot, abs=1)
    assert np.linalg.norm(SCENE.positions - target, axis=1).min() < 0.02 * reach(home)


@pytest.mark.slow
def test_the_address_keeps_the_view(tab):
    turned = drag(tab)
    tab.page.wait_for_function("location.hash.includes('eye=')")
    tab.page.wait_for_timeout(400)
    address = tab.page.evaluate("location.hash")
    tab.run("v.reset()")
    tab.page.wait_for_function("location.hash === '#ui=0'")
    tab.run(
        "new Promise((done) => { addEventListener('hashchange', done); location.hash = value; })", address
    )
    assert np.allclose(tab.pose()["eye"], turned["eye"], atol=1e-3 * reach(turned))


def throttle(tab, bytes_per_second):
    """Slows the scene alone; the engine would take a minute."""
    session = tab.page.context.new_cdp_session(tab.page)
    rule = {"urlPattern": "http://127.0.0.1:*/*.spk", "latency": 40, "uploadThroughput": -1}
    session.send("Network.enable")
    rules = [rule | {"downloadThroughput": bytes_per_second}]
    session.send(
        "Network.emulateNetworkConditionsByRule", {"offline": False, "matchedNetworkConditions": rules}
    )


def blocks_in(ranges, tree):
    """The blocks whose last byte was fetched."""
    ends = (tree.index["offset"] + tree.index["size"] - 1).tolist()
    return {number for number, end in enumerate(ends) if any(end in span for span in ranges)}


def test_a_slow_link_gives_a_first_frame_from_150_kb(new_tab, serve, tree_file):
    tab = new_tab()
    throttle(tab, 200_000)
    tab.open(serve(tree_file) + "#detail=0")
    assert 0 < tab.run("v.firstFrameBytes") <= 150_000
    first_request = "performance.getEntriesByName(new URL('scene.spk', location).href)[0]"
    assert tab.run(f"{first_request}.duration") > 250, "the link was not slowed"
    assert tab.likeness(splatpack.read(tree_file)) > 36
    size = tree_file.stat().st_size
    assert sum(map(len, tab.ranges)) == size and not tab.faults
    assert tab.page.inner_text(".bytes") == f"{size / 1000:.3g} kB"


def test_the_camera_chooses_what_is_fetched(new_tab, serve, tree_file, stack):
    tree, tab = stack.enter_context(splatpack.Hierarchy(tree_file)), new_tab()
    tab.open(serve(tree_file) + "#detail=1000")
    home, (root,) = tab.pose(), tree.levels[0].blocks
    assert tab.ranges == [range(100_000)] and tab.run("v.firstFrameBytes") == 100_000
    preview = splatpack.read(io.BytesIO(tree_file.read_bytes()[:100_000]), partial=True)
    assert tab.run("v.streams[0].drawnCount") == len(preview) and tab.likeness(preview) > 36

    low, high = tree.index["bounds"][root].astype(float)
    middle, side = (low + high) / 2, np.array([(high - low)[0], 0, 0])
    fetched = []
    for sign in 1, -1:
        tab.look(eye=middle + 0.3 * sign * side, target=middle + sign * side, up=home["up"], fov=30)
        tab.run("v.configure({detail: 1})")
        fetched.append(blocks_in(tab.settle().ranges, tree))
        assert set(tree.cut(tab.camera(), error=1).blocks) <= fetched[-1]
    assert fetched[0] < fetched[1] <= set(range(len(tree.index)))

    tab.run("v.configure({budget: 8000})")
    cut = tree.cut(tab.look(**home).camera(), error=1, budget=8000)
    assert cut.count <= tab.run("v.streams[0].drawnCount") <= 8000
    tab.run("v.configure({budget: 1e6, detail: 0})")
    assert tab.likeness(splatpack.read(tree_file)) > 36 and not tab.faults


@pytest.mark.slow
def test_a_flat_file_over_the_budget_shows_its_nearest_blocks(new_tab, serve, tmp_path):
    path = tmp_path / "flat.spk"
    splatpack.write(path, SCENE, codec=Codec.preset("half").replace(order="morton", block_splats=250))
    tab = new_tab().open(serve(path, budget=1000))
    with splatpack.Hierarchy(path) as flat:
        eye, bounds = tab.pose()["eye"], flat.index["bounds"]
        distances = np.linalg.norm(np.clip(eye, bounds[:, 0], bounds[:, 1]) - eye, axis=1)
        nearest = set(np.argsort(distances, kind="stable")[:4].tolist())
        assert blocks_in(tab.ranges, flat) == nearest | blocks_in(tab.ranges[:1], flat)
    assert tab.run("v.streams[0].drawnCount") == 1000 and "nearest" in tab.page.inner_text(".remark")


def test_an_exported_split_view_shows_each_file_on_its_side(new_tab, host, assets, tmp_path):
    other = SCENE.replace(
        sh_dc=SCENE.sh_dc[:, ::-1], positions=SCENE.positions - 1, meta=Metadata(origin=(1, 1, 1))
    )
    name = "<img src=x onerror=alert(1)>{settings}<!--<script>.ply"
    splatpack.write(tmp_path / name, SCENE)
    splatpack.view(tmp_path / name, other, export=tmp_path / "site", assets=assets)
    tab = new_tab().open(host(tmp_path / "site").url)
    assert tab.page.locator("h1").all_inner_texts() == [name, "other"]

    tab.page.mouse.move(160, 120)
    tab.page.mouse.down()
    tab.page.mouse.move(144, 120)
    tab.page.mouse.up()
    left, right = (splatpack.Renderer(scene).render(tab.camera()) for scene in (SCENE, other))
    assert psnr(tab.picture(), np.hstack([left[:, :144], right[:, 144:]])) > 38 > psnr(left, right) + 10

    tab.page.click("#beside")
    camera = tab.camera((SIZE[0] // 2, SIZE[1]))
    assert psnr(tab.picture(), np.hstack([splatpack.Renderer(s).render(camera) for s in (SCENE, other)])) > 36
    assert not tab.faults


ENGINE_PAGE = """<!doctype html><body style="margin:0"><canvas width="320" height="240"></canvas>"""
LOAD_STREAMED_SOG = """async ({eye, target, up}) => {
    const pc = await import("./libraries/playcanvas.js");
    const graphicsDeviceOptions = {antialias: false};
    const app = new pc.Application(document.querySelector("canvas"), {graphicsDeviceOptions});
    app.scene.gsplat.minPixelSize = 0;
    const asset = new pc.Asset("scene", "gsplat", {url: "lod-meta.json"});
    await new Promise((resolve, reject) => {
        asset.on("load", resolve);
        asset.on("error", reject);
        app.assets.add(asset);
        app.assets.load(asset);
    });
    const [camera, splats] = [new pc.Entity(), new pc.Entity()];
    camera.addComponent("camera", {fov: 50, clearColor: pc.Color.BLACK});
    camera.setPosition(...eye);
    camera.lookAt(new pc.Vec3(target), new pc.Vec3(up));
    splats.addComponent("gsplat", {asset});
    app.root.addChild(camera);
    app.root.addChild(splats);
    app.start();
    window.showLevel = (level, count) => new Promise((resolve) => {
        Object.assign(splats.gsplat, {lodRangeMin: level, lodRangeMax: level});
        app.autoRender = true;
        const watch = app.systems.gsplat.on("frame:ready", (camera, layer, isReady, loading) => {
            if (!isReady || loading || app.renderer._gsplatCount !== count) return;
            watch.off();
            app.autoRender = false;
            requestAnimationFrame(resolve);
        });
        setTimeout(resolve, 60000);
    });
}"""


def test_our_streamed_sog_loads_in_the_engine(new_tab, host, assets, tmp_path):
    path, tab = tmp_path / "lod-meta.json", new_tab()
    splatpack.compress(splatpack.demo_scene(6000, 1), path, lod=True)
    server, camera = host(tmp_path), splatpack.demo_cameras(1)[0]
    server.files |= LIBRARIES["engine"].files_from(assets) | {"index.html": ENGINE_PAGE.encode()}
    pose = {"eye": camera.position, "target": camera.position + camera.forward, "up": -camera.rotation[:, 1]}
    camera = splatpack.Camera.look_at(*pose.values(), SIZE, 50)
    tab.page.goto(server.url)
    tab.page.evaluate(LOAD_STREAMED_SOG, {name: part.tolist() for name, part in pose.items()})
    counts = json.loads(path.read_text())["counts"]
    assert len(counts) > 1
    for level in len(counts) - 1, 0:
        tab.page.evaluate("([level, count]) => showLevel(level, count)", [level, counts[level]])
        assert psnr(tab.picture(), splatpack.Renderer(splatpack.read(path, level=level)).render(camera)) > 30
    assert not [fault for fault in tab.faults if "404" not in fault]  # The page has no icon.
