// The camera's motion. Moves are asked for at any time, and `advance` eases them in.

import { add, axesOf, cross, dot, length, mix, scale, subtract, unit } from "./vectors.js";

const EASING_PER_SECOND = 14;
const MOST_PITCH = Math.PI / 2 - 0.01;
const NEGLIGIBLE = 1e-4;
/** Bounds on the distance to the target, in the units of `Frame`. */
const [NEAREST, FARTHEST] = [0.01, 1e5];

export class Rig {
  /** Flying turns the camera on the spot and carries the target along; orbiting goes round the target. */
  isFlying = false;
  #pose;
  /** What is still to do: angles in radians, the log of a zoom, and a shift. */
  #yaw = 0;
  #pitch = 0;
  #zoom = 0;
  #shift = [0, 0, 0];

  get pose() {
    return this.#pose;
  }

  set pose(pose) {
    this.#pose = { ...pose, up: unit(pose.up) };
    [this.#yaw, this.#pitch, this.#zoom, this.#shift] = [0, 0, 0, [0, 0, 0]];
  }

  get distance() {
    return length(subtract(this.#pose.target, this.#pose.eye));
  }

  get isMoving() {
    return this.#motionLeft > 0;
  }

  get #motionLeft() {
    return Math.hypot(this.#yaw, this.#pitch, this.#zoom, length(this.#shift) / this.distance);
  }

  /** Looks further to the right and further up. */
  turn(yaw, pitch) {
    this.#yaw += yaw;
    this.#pitch += pitch;
  }

  /** Moves along the camera's own axes, in units of the distance to the target. */
  slide(rightward, upward, onward) {
    const { right, above, forward } = axesOf(this.#pose);
    const step = mix([right, rightward], [above, upward], [forward, onward]);
    this.#shift = add(this.#shift, scale(step, this.distance));
  }

  /** As `slide`, but flying keeps to the level, so that a look at the floor does not lead into it. */
  walk(rightward, upward, onward) {
    if (!this.isFlying) return this.slide(rightward, upward, onward);
    const [{ up }, { right }] = [this.#pose, axesOf(this.#pose)];
    const step = mix([right, rightward], [up, upward], [cross(up, right), onward]);
    this.#shift = add(this.#shift, scale(step, this.distance));
  }

  approach(amount) {
    if (this.isFlying) this.slide(0, 0, amount);
    else this.#zoom += amount;
  }

  /** Makes a point the target, and goes some of the way there. */
  visit(point) {
    this.#shift = subtract(point, this.#pose.target);
    this.#zoom = Math.log(this.distance / (0.6 * length(subtract(point, this.#pose.eye))));
  }

  advance(seconds) {
    const { eye, target, up, fov } = this.#pose;
    const share = this.#motionLeft < NEGLIGIBLE ? 1 : 1 - Math.exp(-EASING_PER_SECOND * seconds);
    const { forward, right } = axesOf(this.#pose);
    const yaw = this.#yaw * share;
    const wanted = Math.asin(Math.max(-1, Math.min(1, dot(forward, up)))) + this.#pitch * share;
    const pitch = Math.max(-MOST_PITCH, Math.min(MOST_PITCH, wanted));
    const level = mix([cross(up, right), Math.cos(yaw)], [right, Math.sin(yaw)]);
    const distance = Math.max(NEAREST, Math.min(FARTHEST, this.distance * Math.exp(-this.#zoom * share)));
    const aim = mix([level, Math.cos(pitch)], [up, Math.sin(pitch)]);
    const pivot = this.isFlying ? add(eye, scale(aim, this.distance)) : target;
    const moved = add(pivot, scale(this.#shift, share));
    this.#pose = { eye: subtract(moved, scale(aim, distance)), target: moved, up, fov };
    this.#yaw *= 1 - share;
    this.#pitch *= 1 - share;
    this.#zoom *= 1 - share;
    this.#shift = scale(this.#shift, 1 - share);
  }
}
