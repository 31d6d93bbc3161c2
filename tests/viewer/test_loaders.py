"""The examples of docs/web.md, run from the packed tarball in Chromium, with a bundler and without."""

import base64
import io
import json
import re
import subprocess
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import splatpack
from splatpack.scene import Metadata
from tests.support import shared
from tests.viewer.tabs import SIZE, psnr

MANUAL = (Path(__file__).parents[2] / "docs/web.md").read_text(encoding="utf-8")
VITE = ["node", "node_modules/vite/bin/vite.js"]
PAGE = f"""<!doctype html><link rel="icon" href="data:,">
    <canvas width="{SIZE[0]}" height="{SIZE[1]}"></canvas><script type="module" src="./page.js"></script>"""
ENGINE_IMPORTS = {
    "playcanvas": "./node_modules/playcanvas/build/playcanvas.min.mjs",
    "three": "./node_modules/three/build/three.module.js",
    "three/addons/": "./node_modules/three/examples/jsm/",
    "@sparkjsdev/spark": "./node_modules/@sparkjsdev/spark/dist/spark.module.js",
}

# Each follows the manual's example. It puts the scene at 2 × (x, −y, −z) + (1, 2, 3), and defines `draw`,
# which promises a picture for a pose there. Software WebGL is slow, so nothing else is drawn.
PROBES = {
    "playcanvas": """
        Object.assign(app.scene.gsplat, { minPixelSize: 0, antiAliasFilterSize: 0.3, useTonemap: false });
        app.autoRender = false;
        app.systems.gsplat.on("frame:request", () => (app.renderNextFrame = true));
        splats.entity.setLocalEulerAngles(180, 0, 0);
        splats.entity.setLocalScale(2, 2, 2);
        splats.entity.setLocalPosition(1, 2, 3);
        camera.camera.fov = 50;
        window.blocks = () => splats.entity.children.length;
        window.draw = async ({ eye, target, up }) => {
            camera.setPosition(...eye);
            camera.lookAt(new pc.Vec3(target), new pc.Vec3(up));
            app.renderNextFrame = true;
            await splats.settled();
            const managers = () => [...app.renderer.gsplatDirector.camerasMap.values()]
                .flatMap(({ layersMap }) => [...layersMap.values()].map((layer) => layer.gsplatManager));
            const isSorting = (m) => m && (m.sortNeeded || m.hasPendingSort || m.cpuSorter.jobsInFlight);
            do await new Promise(requestAnimationFrame);
            while (app.renderNextFrame || managers().some(isSorting));
            app.renderNextFrame = true;
            const { canvas } = app.graphicsDevice;
            return new Promise((resolve) => app.once("postrender", () => resolve(canvas.toDataURL())));
        };""",
    "spark": """
        renderer.setAnimationLoop(null);
        scene.background = new THREE.Color(0);
        const [spark] = scene.children;
        let isDirty = true;
        splats.addEventListener("progress", (spark.onDirty = () => (isDirty = true)));
        splats.object.rotation.x = Math.PI;
        splats.object.scale.setScalar(2);
        splats.object.position.set(1, 2, 3);
        window.blocks = () => splats.object.children.length;
        window.draw = async ({ eye, target, up }) => {
            camera.position.set(...eye);
            camera.up.set(...up);
            camera.lookAt(...target);
            let isSettled = false;
            const settled = splats.settled().finally(() => (isSettled = true));
            while (!isSettled || isDirty || spark.sorting || spark.sortDirty) {
                if (isDirty) (isDirty = false), renderer.render(scene, camera);
                await new Promise(requestAnimationFrame);
            }
            await settled;
            renderer.render(scene, camera);
            return renderer.domElement.toDataURL();
        };""",
}
WORKER = """
    import { decodeSpk } from "splatpack";
    onmessage = async ({ data }) => postMessage((await decodeSpk(data)).positions);"""
ASK_WORKER = """
    const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
    worker.postMessage(await (await fetch("scene.spk")).arrayBuffer());
    results.push((await new Promise((resolve) => (worker.onmessage = resolve))).data);"""


def example(word, language="js"):
    (block,) = (code for code in re.findall(rf"(?ms)^```{language}\n(.*?)^```", MANUAL) if word in code)
    return block


class OpenFolder(SimpleHTTPRequestHandler):
    """Stands for a CDN: any origin may read it."""

    def end_headers(self):
        self.send_header("Access-Control-Allow-Origin", "*")
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def run_page(project, stack, host, new_tab):
    """Opens a page with this script beside this scene. The script ends by setting `window.isReady`."""

    def without_bundler(folder):
        cdn = ThreadingHTTPServer(("127.0.0.1", 0), partial(OpenFolder, directory=project))
        threading.Thread(target=cdn.serve_forever, daemon=True).start()
        stack.callback(cdn.server_close)
        stack.callback(cdn.shutdown)
        paths = json.loads(re.sub("<.*>", "", example("importmap", "html")))["imports"] | ENGINE_IMPORTS
        imports = {name: f"http://127.0.0.1:{cdn.server_port}{path[1:]}" for name, path in paths.items()}
        names = f'<script type="importmap">{json.dumps({"imports": imports})}</script>'
        (folder / "index.html").write_text(PAGE.replace("<script", names + "<script"), encoding="utf-8")
        return host(folder).url

    def built(folder):
        subprocess.run(
            [*VITE, "build", folder, "--base", "./", "--logLevel", "error"], cwd=project, check=True
        )
        (folder / "scene.spk").rename(folder / "dist/scene.spk")
        return host(folder / "dist").url

    def in_development(folder):
        command = [*VITE, folder, "--host", "127.0.0.1"]
        vite = stack.enter_context(subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, text=True))
        stack.callback(vite.terminate)
        lines = (re.sub(r"\x1b\[\d+m", "", line) for line in vite.stdout)
        return next(found[0] for line in lines if (found := re.search(r"http://127\.0\.0\.1:\d+/", line)))

    def run(way, script, scene):
        folder = Path(tempfile.mkdtemp(dir=project))
        files = {"index.html": PAGE, "page.js": f"{script}\nwindow.isReady = true;", "worker.js": WORKER}
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
        (folder / "scene.spk").write_bytes(scene.read_bytes())
        url = {"script": without_bundler, "vite build": built, "vite dev": in_development}[way](folder)
        tab = new_tab()
        tab.page.goto(url)
        while not tab.page.evaluate("window.isReady"):
            assert all("CONTENT_DECODING" in fault for fault in tab.faults)  # The page recovers from that.
            tab.page.wait_for_timeout(100)
        return tab

    return run


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize("way", ["script", "vite build", slow("vite dev")])
def test_decoding_on_the_page_and_in_workers(run_page, tree_file, way):
    script = (
        example("fetchSpk") + example("SpkReader.open") + "const results = [scene.positions, same.positions];"
    )
    script += ASK_WORKER * (way != "script")
    script += "window.found = { whole: results.map((values) => [...values]), root: [...splats.positions] };"
    tab = run_page(way, script, tree_file)
    found = json.loads(tab.page.evaluate("JSON.stringify(found)"))
    assert (np.float32(found["whole"]) == splatpack.read(tree_file).positions.ravel()).all()
    with splatpack.Hierarchy(tree_file) as tree:
        assert (np.float32(found["root"]) == tree.read(tree.levels[0]).positions.ravel()).all()


@pytest.mark.slow
@pytest.mark.parametrize("habits", [{}, {"ranges": False}, {"compress": True}])
def test_a_file_on_another_origin(run_page, host, tree_file, habits):
    """Such a host hides Content-Range and Content-Encoding from the page."""
    url = host(tree_file.parent, **habits).url + tree_file.name
    script = f'import {{ fetchSpk }} from "splatpack"; window.scene = await fetchSpk("{url}");'
    found = run_page("script", script, tree_file).page.evaluate("JSON.stringify([...scene.positions])")
    assert (np.float32(json.loads(found)) == splatpack.read(tree_file).positions.ravel()).all()


def picture(tab, camera):
    """What the engine draws of a camera in the scene's own coordinates."""
    turn = np.array([1, -1, -1])
    pose = {"eye": camera.position, "target": camera.position + camera.forward}
    pose = {name: 2 * turn * point + (1, 2, 3) for name, point in pose.items()}
    pose["up"] = -turn * camera.rotation[:, 1]
    late = "new Promise((_, fail) => setTimeout(fail, 300_000, new Error('it never settled')))"
    url = tab.page.evaluate(
        f"(pose) => Promise.race([draw(pose), {late}])", {k: v.tolist() for k, v in pose.items()}
    )
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")) / 255


def sized(pose):
    """A camera of the page's size and field of view."""
    return splatpack.Camera.look_at(
        pose.position, pose.position + pose.forward, -pose.rotation[:, 1], SIZE, 50
    )


def loader_script(engine):
    return (
        example(f'from "splatpack/{engine}"')
        + PROBES[engine]
        + "window.splats = splats; splats.detail = 1000;"
    )


@pytest.mark.parametrize(
    ("engine", "way"),
    [
        ("playcanvas", "script"),
        ("spark", "vite build"),
        *(slow("playcanvas", way) for way in ("vite build", "vite dev")),
        *(slow("spark", way) for way in ("script", "vite dev")),
    ],
)
def test_a_loader_streams_the_detail_that_is_asked_for(run_page, tree_file, engine, way):
    tab = run_page(way, loader_script(engine), tree_file)
    camera, scene = sized(splatpack.demo_cameras(1)[0]), splatpack.read(tree_file)
    expected = splatpack.Renderer(scene).render(camera)
    coarse = psnr(picture(tab, camera), expected)
    assert tab.ranges == [range(100_000)] and 0 < tab.page.evaluate("splats.drawnCount") < len(scene)

    tab.page.evaluate("splats.detail = 0")
    fine = psnr(picture(tab, camera), expected)
    print(f"{engine}: {coarse:.1f} dB from the first request, then {fine:.1f} dB")
    assert fine > 36 and fine > coarse > psnr(0, expected) + 6

    assert tab.page.evaluate("splats.opened()")["count"] == len(scene)
    assert tab.page.evaluate("blocks()") > 0 == tab.page.evaluate("splats.dispose(), blocks()")
    assert not tab.faults


@pytest.mark.slow
@pytest.mark.parametrize(("degree", "mode"), [(0, "default"), (2, "2dgs"), (3, "default"), (4, "default")])
def test_spark_draws_every_degree_and_odd_splats(run_page, tmp_path, degree, mode):
    scene = splatpack.demo_scene(3000, degree)
    scene.sh_rest[..., :15] += np.random.default_rng(0).normal(0, 0.1, scene.sh_rest[:1, :, :15].shape)
    scene.opacities[:2], scene.rotations[2], scene.positions[3] = (np.inf, -np.inf), 0, np.nan
    if mode == "2dgs":
        scene.log_scales[:, 2] = -np.inf
    meta = Metadata(mode=mode, origin=(5e5, 4e6, 100))
    splatpack.write(tmp_path / "scene.spk", scene.replace(meta=meta), preset="lossless")
    tab = run_page("script", loader_script("spark"), tmp_path / "scene.spk")
    camera = sized(splatpack.demo_cameras(1)[0])
    drawn = scene.replace(sh_rest=scene.sh_rest[..., :15], meta=Metadata(mode=mode))
    assert psnr(picture(tab, camera), splatpack.Renderer(drawn).render(camera)) > 36 and not tab.faults


@pytest.mark.slow
@pytest.mark.parametrize("engine", PROBES)
def test_a_real_capture_matches_our_renderer(run_page, tmp_path, engine):
    splatpack.compress(shared("scenes/plush/scene.ply"), path := tmp_path / "scene.spk")
    tab, renderer = run_page("script", loader_script(engine), path), splatpack.Renderer(splatpack.read(path))
    cameras = [*map(sized, splatpack.load_cameras(shared("scenes/plush/test-cameras.json"))[::4])]
    scores = [psnr(picture(tab, camera), renderer.render(camera)) for camera in cameras]
    print(f"{engine}: PSNR", np.round(scores, 1))
    assert min(scores) > 30 and not tab.faults
