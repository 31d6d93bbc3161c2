// Everything that touches the PlayCanvas engine. Points here are in the coordinates of `Frame`.

import { drawDifference } from "./difference.js";
import { PlayCanvasTarget } from "./spk/engines/playcanvas-target.js";
import { axesOf, dot, focalOf, length, subtract } from "./vectors.js";

const MOST_PIXEL_RATIO = 2;
/** The near plane, as a share of the distance to the target. */
const NEAR = 1 / 25;

/** The engine draws splats right up to the eye, where one of them can fill the picture; a trainer does not. */
const NEAR_PLANE_SHADER = `
  uniform vec4 nearPlane;
  void modifySplatCenter(inout vec3 center) {}
  void modifySplatRotationScale(vec3 original, vec3 modified, inout vec4 rotation, inout vec3 scale) {}
  void modifySplatColor(vec3 center, inout vec4 color) {
    if (dot(nearPlane, vec4(center, 1.0)) < 0.0) color.a = 0.0;
  }`;

/** A canvas with a pane for each file. It draws only when something has changed. */
export class Stage {
  #app;
  /** Covers the engine's canvas in the "difference" layout, for which that holds both pictures in full. */
  #difference = Object.assign(document.createElement("canvas"), { className: "difference", hidden: true });
  #nearPlane = new Float32Array(4);

  constructor(pc, canvas, paneCount, filterVariance) {
    const graphicsDeviceOptions = { antialias: false, depth: false, stencil: false };
    try {
      this.#app = new pc.Application(canvas, { graphicsDeviceOptions });
    } catch (cause) {
      throw new Error("This browser cannot start WebGL2, which the viewer needs.", { cause });
    }
    const app = this.#app;
    app.autoRender = false;
    Object.assign(app.scene.gsplat, {
      // The engine's defaults trade likeness to the trainer's pictures for speed.
      dataFormat: pc.GSPLATDATA_LARGE,
      minPixelSize: 0,
      antiAliasFilterSize: filterVariance ?? 0.3,
      colorUpdateAngle: 0.5,
      useTonemap: false,
      splatBudget: 0,
    });
    app.scene.gsplat.material.getShaderChunks("glsl").set("gsplatModifyVS", NEAR_PLANE_SHADER);
    app.scene.gsplat.material.update();
    app.graphicsDevice.scope.resolve("nearPlane").setValue(this.#nearPlane);
    app.graphicsDevice.on("devicerestored", () => (app.renderNextFrame = true));
    app.systems.gsplat.on("frame:request", () => (app.renderNextFrame = true));
    app.on("postrender", () => this.#difference.hidden || drawDifference(this.#difference, canvas));
    canvas.after(this.#difference);
    this.canvas = canvas;
    this.panes = Array.from({ length: paneCount }, () => new Pane(pc, app));
  }

  /** Calls `step(seconds)` before each frame, drawn or not. */
  run(step) {
    this.#app.maxDeltaTime = 1;
    this.#app.on("update", step);
    this.#app.start();
  }

  /** Whether the picture shows the latest blocks, sorted for the latest pose. */
  get isSettled() {
    const cameras = [...this.#app.renderer.gsplatDirector.camerasMap.values()];
    const managers = cameras.flatMap(({ layersMap }) => [...layersMap.values()].map((l) => l.gsplatManager));
    const isSorting = (manager) =>
      manager.sortNeeded || manager.hasPendingSort || manager.cpuSorter.jobsInFlight;
    return !this.#app.renderNextFrame && !managers.some((manager) => manager && isSorting(manager));
  }

  /** Two panes meet at `split` of the width. In the other layouts, each has the whole view in one half. */
  show(pose, { background, split, layout }) {
    const { canvas } = this;
    const isBeside = this.panes.length > 1 && layout !== "split";
    this.#difference.hidden = !(isBeside && layout === "difference");
    const across = this.#difference.hidden ? 1 : 2;
    const fitting = (this.#app.graphicsDevice.maxRenderBufferSize - 2) / across / canvas.clientWidth;
    const ratio = Math.min(devicePixelRatio, MOST_PIXEL_RATIO, fitting);
    const pixels = (side) => Math.max(2, Math.round(side * ratio));
    const [width, height] = [across * pixels(canvas.clientWidth), pixels(canvas.clientHeight)];
    if (width !== canvas.width || height !== canvas.height)
      this.#app.graphicsDevice.setResolution(width, height);
    const edges = this.panes.length === 1 ? [0, 1] : [0, isBeside ? 0.5 : Math.min(split, 1), 1];
    const near = NEAR * length(subtract(pose.target, pose.eye));
    const { forward } = axesOf(pose);
    this.#nearPlane.set([...forward, -near - dot(forward, pose.eye)]);
    this.panes.forEach((pane, i) => {
      const window = [edges[i], edges[i + 1]];
      pane.aim(pose, near, isBeside ? window : [0, 1], window, Math.min(background, 1));
    });
    this.#app.renderNextFrame = true;
  }

  /** The point of the scene under a place on the canvas, given in shares of its sides, or null. */
  pick(pose, x, y) {
    if (!this.#difference.hidden) x /= 2;
    return this.panes.findLast((pane) => pane.window[0] <= x)?.pick(pose, x, y) ?? null;
  }
}

class Pane {
  /** What the pane's stream draws into. */
  splats;
  /** Pixels of the camera's picture, and the shares of the canvas's width between which it shows. */
  size = [1, 1];
  window = [0, 1];
  #viewport = [0, 1];
  #pc;
  #app;
  #eye;

  constructor(pc, app) {
    this.#pc = pc;
    this.#app = app;
    const layer = new pc.Layer();
    app.scene.layers.pushTransparent(layer);
    this.#eye = new pc.Entity();
    this.#eye.addComponent("camera", { layers: [layer.id], frustumCulling: false });
    this.#eye.camera.camera._scissorRectClear = true; // Without this the engine ignores `scissorRect`.
    app.root.addChild(this.#eye);
    this.splats = new PlayCanvasTarget(pc, app, { camera: this.#eye, layers: [layer.id] });
    app.root.addChild(this.splats.entity);
  }

  aim(pose, near, viewport, window, background) {
    const { Color, Vec3, Vec4 } = this.#pc;
    const { width, height } = this.#app.graphicsDevice;
    const rectangle = ([left, right]) => new Vec4(left, 0, right - left, 1);
    [this.#viewport, this.window] = [viewport, window];
    this.size = [width * (viewport[1] - viewport[0]), height];
    this.#eye.setPosition(...pose.eye);
    this.#eye.lookAt(new Vec3(pose.target), new Vec3(axesOf(pose).above));
    Object.assign(this.#eye.camera, {
      fov: (Math.atan(height / 2 / focalOf(pose, ...this.size)) * 360) / Math.PI,
      nearClip: near,
      farClip: near * 1e6,
      rect: rectangle(viewport),
      scissorRect: rectangle(window),
      clearColor: new Color(background, background, background),
    });
  }

  /** Walks from the front through the centres that lie near the ray, until they make up a surface. */
  pick(pose, x, y) {
    const [[width, height], [left, right]] = [this.size, this.#viewport];
    const axes = axesOf(pose);
    const focal = focalOf(pose, width, height);
    const [across, upward] = [((x - left) / (right - left) - 0.5) * width, (0.5 - y) * height];
    const ray = axes.forward.map((part, i) => part * focal + axes.right[i] * across + axes.above[i] * upward);
    const [rx, ry, rz] = ray.map((part) => part / length(ray));
    const [ex, ey, ez] = pose.eye;
    const spread = ((0.015 * Math.min(width, height)) / focal) ** 2;
    const { nearClip } = this.#eye.camera;
    const hits = [];
    for (const { resource, alphas } of this.splats.shown) {
      const { centers } = resource;
      for (let i = 0; i < alphas.length; i++) {
        const dx = centers[3 * i] - ex;
        const dy = centers[3 * i + 1] - ey;
        const dz = centers[3 * i + 2] - ez;
        const depth = dx * rx + dy * ry + dz * rz;
        const isNear = depth > nearClip && dx * dx + dy * dy + dz * dz < depth * depth * (1 + spread);
        if (isNear) hits.push({ depth, alpha: alphas[i] });
      }
    }
    let wanted = 0.2 * hits.reduce((sum, { alpha }) => sum + alpha, 0);
    const hit = hits.sort((a, b) => a.depth - b.depth).find(({ alpha }) => (wanted -= alpha) <= 0);
    return hit && [ex + rx * hit.depth, ey + ry * hit.depth, ez + rz * hit.depth];
  }
}
