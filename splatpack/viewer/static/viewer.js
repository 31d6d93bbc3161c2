// Ties the camera, the streams and the stage together. This is what `window.viewer` promises.

import { Gestures } from "./gestures.js";
import { Rig } from "./rig.js";

/**
 * Events: "change" when the pose or an option has changed, "progress" when a stream's figures have, and
 * "firstframe" when splats first reach the screen.
 */
export class Viewer extends EventTarget {
  /** A `Stream` for each file. */
  streams;
  /**
   * `detail` in pixels, `budget` in splats for each file, `background` as a grey level from 0 to 1, and `mode`.
   * With two files, `layout`, and in `split` the share of the width at which they meet.
   */
  options;
  /** Whether the pose is still the opening one. */
  isHome = true;
  home;
  /** Bytes of scene data that had arrived when the first splats were drawn; null until then. */
  firstFrameBytes = null;

  #stage;
  #frame;
  #rig = new Rig();
  #gestures;
  #hasChanged = true;
  #hasNews = true;
  #waiting = [];

  constructor(stage, streams, frame, home, options) {
    super();
    [this.#stage, this.#frame] = [stage, frame];
    Object.assign(this, { streams, home, options });
    this.configure(options);
    this.reset();
    this.#gestures = new Gestures(stage.canvas, this.#rig, (x, y) => {
      const point = stage.pick(this.#rig.pose, x, y);
      if (point) this.#rig.visit(point);
    });
    for (const stream of streams) stream.addEventListener("progress", () => (this.#hasNews = true));
    new ResizeObserver(() => (this.#hasChanged = true)).observe(stage.canvas);
    stage.run((seconds) => this.#step(seconds));
  }

  /** `{eye, target, up, fov}`, in the scene's own coordinates with its origin added. */
  get pose() {
    const { eye, target, up, fov } = this.#rig.pose;
    return { eye: this.#frame.toWorld(eye), target: this.#frame.toWorld(target), up, fov };
  }

  set pose(changes) {
    const { eye, target, up, fov } = { ...(this.#rig.pose && this.pose), ...changes };
    this.#rig.pose = { eye: this.#frame.fromWorld(eye), target: this.#frame.fromWorld(target), up, fov };
    this.isHome = changes === this.home;
    this.#hasChanged = true;
  }

  reset() {
    this.pose = this.home;
  }

  configure(options) {
    Object.assign(this.options, options);
    this.#rig.isFlying = this.options.mode === "fly";
    this.#hasChanged = true;
  }

  /** Resolves once the camera is at rest, and all that its view needs has been drawn or has failed. */
  settled() {
    return new Promise((resolve) => this.#waiting.push(resolve));
  }

  #step(seconds) {
    const [stage, rig, streams] = [this.#stage, this.#rig, this.streams];
    const tell = (name) => this.dispatchEvent(new Event(name));
    this.#gestures.advance(seconds);
    if (rig.isMoving) {
      rig.advance(seconds);
      [this.isHome, this.#hasChanged] = [false, true];
    }
    if (stage.panes.some((pane) => pane.splats.hasDrawn) && this.firstFrameBytes === null) {
      this.firstFrameBytes = streams.reduce((sum, stream) => sum + stream.file.received, 0);
      tell("firstframe");
    }
    if (this.#hasChanged) {
      this.#hasChanged = false;
      stage.show(rig.pose, this.options);
      tell("change");
    }
    const { detail, budget } = this.options;
    streams.forEach((stream, i) =>
      Object.assign(stream, { detail, budget }).update(stage.panes[i].splats, seconds),
    );
    if (this.#hasNews) {
      this.#hasNews = false;
      tell("progress");
    }
    if (
      this.#waiting.length &&
      !rig.isMoving &&
      !streams.some((stream) => stream.isBusy) &&
      stage.isSettled
    ) {
      for (const resolve of this.#waiting.splice(0)) resolve();
    }
  }
}
