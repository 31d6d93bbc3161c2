// Streams a .spk into a PlayCanvas application.

import { Entity, GSplatData, GSplatResource, LAYERID_WORLD, Mat4, Vec3 } from "playcanvas";
import { PlayCanvasTarget } from "./engines/playcanvas-target.js";
import { openStream } from "./pool.js";

/** Gives a `Stream` at once, with an `entity` to add to the scene. Destroying that ends the stream. */
export function loadSpk(url, { app, camera, layers, ...options } = {}) {
  if (!app?.systems?.gsplat)
    throw new TypeError("loadSpk needs the option `app`: an application with gsplats");
  const engine = { Entity, GSplatData, GSplatResource, LAYERID_WORLD, Mat4, Vec3 };
  const target = new PlayCanvasTarget(engine, app, { camera, layers });
  const stream = openStream(url, "playcanvas", options);
  const { entity } = target;
  let isDestroyed = false;
  const handles = [
    app.on("update", (seconds) => stream.update(target, seconds)),
    app.on("destroy", () => stream.dispose()),
    entity.on("destroy", () => {
      isDestroyed = true;
      stream.dispose();
    }),
  ];
  stream.addEventListener("dispose", () => {
    for (const handle of handles) handle.off();
    if (!isDestroyed) entity.destroy();
  });
  return Object.assign(stream, { entity });
}
