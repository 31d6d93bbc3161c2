// Puts a stream's blocks into a PlayCanvas scene, as children of one entity. See `Stream` for what a target is.

import { columnNames } from "./playcanvas-columns.js";

const NO_VALUES = new Float32Array(0);

export class PlayCanvasTarget {
  entity;
  hasDrawn = false;
  /** The blocks being drawn, each `{entity, resource, alphas}`. */
  shown = new Set();
  #pc;
  #app;
  #camera;
  #layers;

  /** `pc` is the engine's module. Without a `camera` entity, the application's first camera chooses the detail. */
  constructor(pc, app, { camera, layers = [pc.LAYERID_WORLD] } = {}) {
    [this.#pc, this.#app, this.#camera, this.#layers] = [pc, app, camera, layers];
    this.entity = new pc.Entity("spk", app);
    const watch = app.systems.gsplat.on("frame:ready", (_, layer, isReady) => {
      this.hasDrawn ||= isReady && this.shown.size > 0 && layers.includes(layer.id);
    });
    this.entity.once("destroy", () => watch.off());
  }

  view() {
    const { Mat4, Vec3 } = this.#pc;
    const camera = this.#camera?.camera ?? this.#app.systems.camera.cameras[0];
    if (!camera || !this.entity.enabled) return null;
    const [toWorld, eye] = [this.entity.getWorldTransform(), camera.entity.getPosition()];
    const toCamera = new Mat4().setTRS(eye, camera.entity.getRotation(), Vec3.ONE).invert();
    const { projectionMatrix, renderTarget, rect } = camera;
    return {
      eye: toWorld.clone().invert().transformPoint(eye).toArray(),
      clip: new Mat4().mul2(projectionMatrix, toCamera.mul(toWorld)).data,
      projection: projectionMatrix.data,
      height: (renderTarget ?? this.#app.graphicsDevice).height * rect.w,
    };
  }

  add({ values, count, stride, higher }, { mode }) {
    const pc = this.#pc;
    const properties = columnNames(higher).map((name, i) => {
      return { type: "float", name, byteSize: 4, storage: values.subarray(i * stride, i * stride + count) };
    });
    const data = new pc.GSplatData([{ name: "vertex", count, properties }]);
    data.activated = true;
    const resource = new pc.GSplatResource(this.#app.graphicsDevice, data);
    resource.antiAlias = mode === "antialiased";
    const alphas = data.getProp("opacity").slice();
    // The engine keeps these arrays, which are twice the size of its textures, but does not read them again.
    for (const property of properties) property.storage = NO_VALUES;
    const entity = new pc.Entity("spk block", this.#app);
    entity.enabled = false;
    entity.addComponent("gsplat", { layers: this.#layers });
    entity.gsplat.resource = resource;
    this.entity.addChild(entity);
    return { entity, resource, alphas };
  }

  show(block, isShown) {
    block.entity.enabled = isShown;
    this.shown[isShown ? "add" : "delete"](block);
    this.#app.renderNextFrame = true;
  }

  remove({ entity, resource }) {
    entity.destroy();
    resource.destroy();
  }
}
