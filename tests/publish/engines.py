"""Drawing a published folder in the PlayCanvas engine and in CesiumJS, from a server of the test's own."""

import base64
import io
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

HERE = Path(__file__).parent


class Drawn(NamedTuple):
    picture: np.ndarray
    levels: list[int]
    """Of each tile or leaf that is drawn."""


@contextmanager
def serving(site):
    """The address of a server that has the pages here, and the folder `site` as /site."""

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            self.directory = str(site if path.startswith("/site/") else HERE)
            return super().translate_path(path.removeprefix("/site"))

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def engine(browser, name, index, size):
    """Gives a function that draws the scene at `index`. Any error of the page, or outside request, fails."""
    faults = []
    with serving(index.parent) as address:
        page = browser.new_page(viewport={"width": size[0], "height": size[1]})
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        page.on("request", lambda r: r.url.startswith((address, "blob:", "data:")) or faults.append(r.url))

        def draw(camera, matrix, detail, background=0, **more):
            """`matrix` (3×3 or 3×4) takes the camera from the scene's coordinates to the page's."""
            matrix = np.array(matrix, float)
            _, down, forward = (matrix[:, :3] @ camera.rotation).T
            eye = matrix @ np.append(camera.position, 1)[: matrix.shape[1]]
            pose = {"eye": eye.tolist(), "forward": forward.tolist(), "up": (-down).tolist()}
            pose |= {"fov": np.degrees(2 * np.arctan(camera.height / 2 / camera.fy)), "near": camera.near}
            drawn = page.evaluate(
                "(pose) => draw(pose)", pose | more | {"detail": detail, "background": background}
            )
            image = Image.open(io.BytesIO(base64.b64decode(drawn["picture"].partition(",")[2])))
            return Drawn(np.asarray(image.convert("RGB")) / 255, drawn["levels"])

        try:
            page.goto(f"{address}/{name}.html")
            page.evaluate("(url) => load(url)", f"{address}/site/{index.name}")
            yield draw
        finally:
            page.close()
            assert not faults, faults
