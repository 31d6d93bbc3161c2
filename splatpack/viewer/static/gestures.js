// Mouse, touch and keys, as moves of a `Rig`.

import { focalOf } from "./vectors.js";

/** For each key: rightward, upward and onward in target distances a second, then yaw and pitch in radians. */
const KEYS = new Map([
  ["KeyD", [0.5, 0, 0, 0, 0]],
  ["KeyA", [-0.5, 0, 0, 0, 0]],
  ["KeyE", [0, 0.5, 0, 0, 0]],
  ["KeyQ", [0, -0.5, 0, 0, 0]],
  ["KeyW", [0, 0, 0.5, 0, 0]],
  ["KeyS", [0, 0, -0.5, 0, 0]],
  ["ArrowRight", [0, 0, 0, 1.2, 0]],
  ["ArrowLeft", [0, 0, 0, -1.2, 0]],
  ["ArrowUp", [0, 0, 0, 0, 1.2]],
  ["ArrowDown", [0, 0, 0, 0, -1.2]],
]);
const HURRY = 3;
/** Radians for a drag across the shorter side of the picture. */
const ORBIT_SPEED = 3.5;
const WHEEL_PIXELS = [1, 30, 600];
const TAP_PIXELS = 12;
const TAP_MILLISECONDS = 400;

export class Gestures {
  #canvas;
  #rig;
  #onDoubleTap;
  #pointers = new Map();
  #keys = new Set();
  #isHurrying = false;
  #lastTap = null;

  /** `onDoubleTap` is given a place on the canvas, in shares of its sides. */
  constructor(canvas, rig, onDoubleTap) {
    [this.#canvas, this.#rig, this.#onDoubleTap] = [canvas, rig, onDoubleTap];
    canvas.addEventListener("pointerdown", (event) => this.#press(event));
    canvas.addEventListener("pointermove", (event) => this.#drag(event));
    canvas.addEventListener("pointerup", (event) => this.#release(event));
    canvas.addEventListener("pointercancel", (event) => this.#pointers.delete(event.pointerId));
    canvas.addEventListener("contextmenu", (event) => event.preventDefault());
    canvas.addEventListener("wheel", (event) => this.#roll(event), { passive: false });
    addEventListener("keydown", (event) => this.#type(event, true));
    addEventListener("keyup", (event) => this.#type(event, false));
    addEventListener("blur", () => this.#keys.clear());
  }

  /** Applies the keys that are held down. */
  advance(seconds) {
    for (const key of this.#keys) {
      const [x, y, z, yaw, pitch] = KEYS.get(key).map(
        (rate) => rate * seconds * (this.#isHurrying ? HURRY : 1),
      );
      const sign = this.#rig.isFlying ? 1 : -1;
      this.#rig.walk(x, y, z);
      this.#rig.turn(sign * yaw, sign * pitch);
    }
  }

  #press(event) {
    this.#canvas.setPointerCapture(event.pointerId);
    const travel = this.#pointers.size || event.button !== 0 ? Infinity : 0;
    this.#pointers.set(event.pointerId, { x: event.clientX, y: event.clientY, travel });
  }

  #drag(event) {
    const pointer = this.#pointers.get(event.pointerId);
    if (!pointer) return;
    const rig = this.#rig;
    const { clientWidth: width, clientHeight: height } = this.#canvas;
    const focal = focalOf(rig.pose, width, height);
    const other = [...this.#pointers.values()].find((each) => each !== pointer);
    const gap = () => Math.max(1, Math.hypot(pointer.x - other.x, pointer.y - other.y));
    const before = other && gap();
    const [dx, dy] = [event.clientX - pointer.x, event.clientY - pointer.y];
    Object.assign(pointer, {
      x: event.clientX,
      y: event.clientY,
      travel: pointer.travel + Math.hypot(dx, dy),
    });
    if (other) {
      rig.slide(-dx / 2 / focal, dy / 2 / focal, 0);
      rig.approach(Math.log(gap() / before));
    } else if (event.buttons > 1 || event.shiftKey) {
      rig.slide(-dx / focal, dy / focal, 0);
    } else {
      // In both modes, what is under the pointer goes the way that it is dragged.
      const rate = rig.isFlying ? -1 / focal : ORBIT_SPEED / Math.min(width, height);
      rig.turn(dx * rate, -dy * rate);
    }
  }

  #release(event) {
    const isTap = this.#pointers.get(event.pointerId)?.travel < TAP_PIXELS;
    this.#pointers.delete(event.pointerId);
    const last = this.#lastTap;
    this.#lastTap = isTap ? event : null;
    if (!isTap || !last || event.timeStamp - last.timeStamp > TAP_MILLISECONDS) return;
    if (Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY) > 3 * TAP_PIXELS) return;
    this.#lastTap = null;
    this.#onDoubleTap(event.clientX / this.#canvas.clientWidth, event.clientY / this.#canvas.clientHeight);
  }

  #roll(event) {
    event.preventDefault();
    // A pinch on a touchpad arrives as small turns of the wheel with Ctrl held.
    const amount = event.deltaY * WHEEL_PIXELS[event.deltaMode] * (event.ctrlKey ? 0.01 : 0.0015);
    this.#rig.approach(-Math.max(-0.5, Math.min(0.5, amount)));
  }

  #type(event, isDown) {
    this.#isHurrying = event.shiftKey;
    if (event.metaKey) this.#keys.clear(); // macOS sends no keyup for a key that is let go under Command.
    if (!isDown) this.#keys.delete(event.code);
    else if (KEYS.has(event.code) && isForThePage(event)) {
      this.#keys.add(event.code);
      event.preventDefault();
    }
  }
}

/** Whether a key press is neither a shortcut of the browser nor meant for a control. */
export const isForThePage = (event) =>
  !(
    event.ctrlKey ||
    event.metaKey ||
    event.altKey ||
    event.defaultPrevented ||
    event.target.tagName === "SELECT"
  );
