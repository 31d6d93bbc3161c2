// Vectors are arrays of three numbers. A pose is `{eye, target, up, fov}`; `fov` is in degrees, across the
// shorter side of the picture.

export const add = (a, b) => a.map((value, i) => value + b[i]);
export const subtract = (a, b) => a.map((value, i) => value - b[i]);
export const scale = (a, factor) => a.map((value) => value * factor);
export const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
export const length = (a) => Math.hypot(...a);
export const unit = (a) => scale(a, 1 / length(a));
export const cross = (a, b) => [
  a[1] * b[2] - a[2] * b[1],
  a[2] * b[0] - a[0] * b[2],
  a[0] * b[1] - a[1] * b[0],
];

/** The sum of `[vector, factor]` pairs. */
export const mix = (...terms) => terms.map(([vector, factor]) => scale(vector, factor)).reduce(add);

/** A pose's `forward`, `right` and `above`, each of length 1. */
export function axesOf({ eye, target, up }) {
  const forward = unit(subtract(target, eye));
  const anyOther = Math.abs(forward[0]) < 0.5 ? [1, 0, 0] : [0, 1, 0];
  const right = unit(cross(forward, length(cross(forward, unit(up))) > 1e-6 ? up : anyOther));
  return { forward, right, above: cross(right, forward) };
}

/** The focal length in pixels. */
export const focalOf = ({ fov }, width, height) =>
  Math.min(width, height) / 2 / Math.tan((fov * Math.PI) / 360);

const OPENING_DISTANCE = 100;

/**
 * The coordinates that the engine works in: the world, moved and scaled to suit the opening view. The engine
 * keeps positions in 32 bits and sizes in 16, which survey coordinates or unusual units would overrun.
 */
export class Frame {
  constructor({ eye, target }) {
    this.centre = target;
    this.factor = OPENING_DISTANCE / length(subtract(eye, target));
  }

  fromWorld(point) {
    return scale(subtract(point, this.centre), this.factor);
  }

  toWorld(point) {
    return add(scale(point, 1 / this.factor), this.centre);
  }
}
