// One of a block's 16 lanes: the splats that it has seen, and what the network makes of them.

import { clamp, cross, dot, lg, pow2, set, sqrt, vector } from "./arithmetic.js";
import { HEAD, HIGHER, NEAR_AT, OWN_AT, PLACE, SIGNALS, SLOTS, SURPRISE, TENSOR, UNITS } from "./model.js";

const f = Math.fround;
const HISTORY = 16;
const [A, B] = [vector(), vector()];
const CLOSENESS = new Float32Array(HISTORY);

export class Lane {
  row = 0;
  /** The latest prediction, and the log₂ of the step of the slot that it is for. */
  mean = 0.5;
  spread = 0.5;
  level = 0.5;
  /** The rows of the neighbours' tensor, without its trace and scaled to a length of 1. */
  shape = [vector(), vector(), vector()];
  isNeedle = false;
  pole = vector();
  side = vector();
  normal = vector();
  /** What one step of the tilt or the higher SH leaves for the next. */
  kind = 0;
  tilt = 0.5;
  isBusy = false;
  last = 0;
  beforeLast = 0;
  #signals = new Float32Array(SIGNALS);
  #hidden = new Float32Array(UNITS);
  #history;
  #model;

  constructor(model, number) {
    const length = HIGHER + 3 * model.k;
    this.way = number % 4;
    /** The features of the splat being decoded, and their weighted mean over the history. */
    this.own = new Float32Array(length);
    this.near = new Float32Array(length);
    this.#model = model;
    this.#history = new Float32Array(length * HISTORY);
    for (let slot = 0; slot < SLOTS; slot++) {
      const usualRoot = model.norms[2 * NEAR_AT[slot] + 2];
      this.own[slot] = model.norms[2 * NEAR_AT[slot]];
      this.own[SURPRISE + slot] = usualRoot * usualRoot;
    }
    for (let round = 0; round < HISTORY; round++) this.remember(round);
  }

  remember(round) {
    const { own } = this;
    const history = this.#history;
    for (let i = 0, at = round % HISTORY; i < own.length; i++, at += HISTORY) history[at] = own[i];
  }

  /** Starts on the splat of a row: weighs its neighbours, and sets the signals that come from them. */
  begin(row, round, cells) {
    const { own, near } = this;
    const [x, y, z] = this.shape;
    this.row = row;
    for (let axis = 0; axis < 3; axis++) own[PLACE + axis] = cells.centres[3 * row + axis];
    const logSide = f((3 * cells.exponent - cells.depths[row]) / 3);
    const total = this.#weighNeighbours(round, pow2(clamp(-logSide, -60, 60)));

    const third = f(f(f(near[TENSOR] + near[TENSOR + 1]) + near[TENSOR + 2]) / 3);
    set(A, near[TENSOR] - third, near[TENSOR + 1] - third, near[TENSOR + 2] - third);
    set(B, near[TENSOR + 3], near[TENSOR + 4], near[TENSOR + 5]);
    const norm = sqrt(f(dot(A, A) + 2 * dot(B, B)));
    const scale = f(1 / f(norm + f(1e-6)));
    set(x, A[0] * scale, B[0] * scale, B[1] * scale);
    set(y, x[1], A[1] * scale, B[2] * scale);
    set(z, x[2], y[2], A[2] * scale);

    this.#signal(0, 1, logSide);
    this.#signal(2, lg(total), f(near[1] - logSide));
    this.#signal(4, norm, dot(x, cross(A, y, z)));
    for (let slot = 0; slot < SLOTS; slot++) {
      this.#signal(NEAR_AT[slot], near[slot], sqrt(near[SURPRISE + slot]));
    }
    this.#hidden.fill(0);
  }

  /** Sets `mean` and `spread` for a slot. Slots must come in order, each after `settle` of the last. */
  predict(slot) {
    const { inputs, heads, units } = this.#model;
    const signals = this.#signals;
    const hidden = this.#hidden;
    for (let i = slot === 0 ? 0 : OWN_AT[slot - 1], end = OWN_AT[slot]; i < end; i += 2) {
      const a = signals[i];
      const b = signals[i + 1];
      for (let unit = 0, at = i; unit < UNITS; unit++, at += SIGNALS) {
        hidden[unit] += f(f(a * inputs[at]) + f(b * inputs[at + 1]));
      }
    }
    const means = 2 * HEAD * slot;
    const spreads = means + HEAD;
    let mean = heads[means + UNITS];
    let spread = heads[spreads + UNITS];
    for (let unit = 0; unit < UNITS; unit++) {
      const active = hidden[unit];
      if (active > 0) {
        mean = f(mean + f(active * heads[means + unit]));
        spread = f(spread + f(active * heads[spreads + unit]));
      }
    }
    for (let earlier = 0; earlier <= slot; earlier++) {
      const i = earlier === slot ? NEAR_AT[slot] : OWN_AT[earlier];
      mean = f(mean + f(signals[i] * heads[means + UNITS + 1 + earlier]));
      spread = f(spread + f(signals[i + 1] * heads[spreads + UNITS + 1 + earlier]));
    }
    this.mean = f(this.near[slot] + f(mean * pow2(units[slot])));
    this.spread = clamp(f(spread + units[slot]), -40, 40);
  }

  /** Records a slot's value and surprise, which must be f32. */
  settle(slot, value, surprise) {
    this.own[slot] = value;
    this.own[SURPRISE + slot] = surprise;
    this.#signal(OWN_AT[slot], f(value - this.near[slot]), sqrt(surprise));
  }

  #signal(i, a, b) {
    const { norms } = this.#model;
    this.#signals[i] = clamp(f(f(a - norms[2 * i]) * norms[2 * i + 1]), -6, 6);
    this.#signals[i + 1] = clamp(f(f(b - norms[2 * i + 2]) * norms[2 * i + 3]), -6, 6);
  }

  /** Fills `near`, and gives the neighbours' total weight. */
  #weighNeighbours(round, zoom) {
    const { own, near } = this;
    const history = this.#history;
    let total = 0;
    for (let j = 0; j < HISTORY; j++) {
      for (let axis = 0; axis < 3; axis++) {
        A[axis] = f(history[(PLACE + axis) * HISTORY + j] - own[PLACE + axis]) * zoom;
      }
      const square = dot(A, A);
      const apart = j < round ? f((square < 1e6 ? square : 1e6) + 1) : 1e7;
      CLOSENESS[j] = 1 / f(apart * sqrt(apart));
      total = f(total + CLOSENESS[j]);
    }
    for (let j = 0; j < HISTORY; j++) CLOSENESS[j] /= total;
    for (let i = 0, at = 0; i < near.length; i++, at += HISTORY) {
      let sum = 0;
      for (let j = 0; j < HISTORY; j++) sum = f(sum + f(CLOSENESS[j] * history[at + j]));
      near[i] = sum;
    }
    return total;
  }
}
