// rANS with four interleaved states, and its frequency tables.

import { viewOf } from "../bytes.js";
import { expect } from "../errors.js";
import { bucket, twoTo } from "./arithmetic.js";

const f = Math.fround;
export const CONTEXTS = 866;
export const TOKENS = 64;
const TOTAL = 1 << 15;
const LEAST_STATE = 1 << 23;
const RANGED_CONTEXTS = 448;

/** Each context's `starts`, TOKENS + 1 of them, and `guesses`: the token at every 256th slot. */
export function frequencyTables(weights) {
  const starts = new Uint16Array(CONTEXTS * (TOKENS + 1));
  const guesses = new Uint8Array(CONTEXTS * 128);
  const [masses, frequencies] = [new Float64Array(TOKENS), new Int32Array(TOKENS)];
  const mantissas = [128, 161, 203];
  for (let context = 0; context < CONTEXTS; context++) {
    let [allMass, heaviest, used] = [0, 0, 0];
    for (let token = 0; token < TOKENS; token++) {
      const weight = Math.min(weights[context * TOKENS + token], 90);
      const mass = weight && mantissas[(weight + 2) % 3] * twoTo(Math.floor((weight + 2) / 3));
      allMass += masses[token] = mass + Math.floor(512 / ((token + 2) * (token + 2)));
      if (masses[token] > masses[heaviest]) heaviest = token;
    }
    for (let token = 0; token < TOKENS; token++) {
      const share = masses[token] * (TOTAL - TOKENS);
      used += frequencies[token] = 1 + (share - (share % allMass)) / allMass;
    }
    frequencies[heaviest] += TOTAL - used;
    for (let token = 0, end = 0, step = 0; token < TOKENS; token++) {
      starts[context * (TOKENS + 1) + token + 1] = end += frequencies[token];
      for (; step << 8 < end; step++) guesses[context * 128 + step] = token;
    }
  }
  return { starts, guesses };
}

/** One of a block's streams. Reading past its end gives zeros, and `finish` then throws. */
export class Stream {
  /** The size of the range that the last call of `ranged` chose from. */
  size = 1;

  constructor(bytes, { starts, guesses }) {
    expect(bytes.length >= 16, "an entropy-coded stream is cut short");
    const view = viewOf(bytes);
    this.states = Int32Array.from([0, 4, 8, 12], (at) => view.getInt32(at, true));
    this.bytes = bytes;
    this.at = 16;
    this.starts = starts;
    this.guesses = guesses;
  }

  #refill(way, state) {
    for (let times = 0; times < 2 && state >>> 23 === 0; times++) {
      state = (state << 8) | this.bytes[this.at++];
    }
    this.states[way] = state;
  }

  bits(way, count) {
    let value = 0;
    for (let done = 0; done < count; done += 15) {
      const piece = Math.min(15, count - done);
      const state = this.states[way];
      value |= (state & ((1 << piece) - 1)) << done;
      this.#refill(way, state >>> piece);
    }
    return value;
  }

  number(way, context) {
    const { starts } = this;
    const state = this.states[way];
    const slot = state & (TOTAL - 1);
    const first = context * (TOKENS + 1);
    let token = this.guesses[context * 128 + (slot >> 8)];
    while (starts[first + token + 1] <= slot) token++;
    const start = starts[first + token];
    this.#refill(way, (Math.imul(starts[first + token + 1] - start, state >>> 15) + slot - start) | 0);
    if (token < 32) return token;
    const extra = (token >> 1) - 12;
    return ((2 + (token & 1)) << extra) + this.bits(way, extra);
  }

  /** A number below `size`, which becomes about 2 to the power `logSize`. */
  ranged(way, kind, logSize) {
    const rung = bucket(f(f(logSize * 3) + 0.5), 91);
    const octave = (rung / 3) | 0;
    this.size = rung < 6 ? (rung >> 1) + 1 : (4 + (rung % 3)) << (octave - 2);
    if (rung < 2) return 0;
    const raw = Math.max(octave - 4, 0);
    const high = this.number(way, RANGED_CONTEXTS + 15 * kind + (rung < 6 ? rung | 1 : rung - 3 * raw));
    return Math.min(high * (1 << raw) + this.bits(way, raw), this.size - 1);
  }

  finish() {
    const isSpent = this.at === this.bytes.length && this.states.every((state) => state === LEAST_STATE);
    expect(isSpent, "an entropy-coded stream does not end where it should");
  }
}
