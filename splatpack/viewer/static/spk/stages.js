// The stages of docs/spk-format.md.
//
// Each takes `{settings, tables, width, starts, widths}` and gives a function from a block's columns and
// count to its `count × width` matrix. `starts` has the first column of each attribute that the stage holds.

import { adaptive } from "./adaptive.js";
import { bitsOf, unzigzag, widenHalves } from "./bytes.js";
import { expect } from "./errors.js";

const f = Math.fround;

function withEscapes(matrix, columns) {
  const gaps = columns.get("escape_gaps", "u4");
  const values = bitsOf(columns.get("escape_values", "f4", gaps.length));
  const bits = bitsOf(matrix);
  for (let i = 0, at = 0; i < gaps.length; i++) {
    at += gaps[i];
    expect(at < bits.length, "an escape lies outside its block");
    bits[at] = values[i];
  }
  return matrix;
}

function lossless({ width }) {
  return (columns, count) => {
    const [form] = columns.get("form", "u1", 1);
    const [a, b, c, d] = [0, 1, 2, 3].map((byte) => columns.get(`byte${byte}`, "u1", count * width));
    const palette = columns.get("palette", "u4");
    expect(form <= 2, `there is no lossless form ${form}`);
    const bits = new Int32Array(count * width);
    for (let i = 0; i < bits.length; i++) {
      const word = a[i] | (b[i] << 8) | (c[i] << 16) | (d[i] << 24);
      if (form === 0) {
        bits[i] = (word >>> 1) | (word << 31);
      } else if (form === 1) {
        expect(word >= 0 && word < palette.length, "a value lies outside its palette");
        bits[i] = palette[word];
      } else {
        bits[i] = (i < width ? 0 : bits[i - width]) + unzigzag(word);
      }
    }
    return new Float32Array(bits.buffer);
  };
}

function half({ width }) {
  return (columns, count) => withEscapes(widenHalves(columns.get("halves", "u2", count * width)), columns);
}

/** Multiples of a step for each column, coded against a prediction. */
function stepped(steps, bits, predict) {
  const [width, spare] = [steps.length, 32 - bits];
  const [followsRow, followsColumn] = [predict !== "none", predict === "gradient"];
  return (columns, count) => {
    const codes = columns.get("codes", `u${bits / 8}`, count * width);
    const matrix = new Float32Array(codes.length);
    const levels = new Int32Array(width);
    for (let row = 0, i = 0; row < count; row++) {
      for (let j = 0, change = 0; j < width; j++, i++) {
        change = (followsColumn ? change : 0) + unzigzag(codes[i]);
        levels[j] = (((followsRow ? levels[j] : 0) + change) << spare) >> spare;
        matrix[i] = levels[j] * steps[j];
      }
    }
    return withEscapes(matrix, columns);
  };
}

function step({ settings: { step, bits, predict }, width }) {
  const isKnown = [8, 16].includes(bits) && ["none", "previous", "gradient"].includes(predict);
  expect(isKnown && step > 0, "the settings of the step stage are wrong");
  return stepped(new Float32Array(width).fill(step), bits, predict);
}

function shBands({ settings, width }) {
  const bitsAt = (j) => (j % (width / 3) < 3 ? settings.first_bits : settings.rest_bits);
  const steps = new Float32Array(width).map((_, j) => 2 ** (1 - bitsAt(j)));
  expect(steps.every(Number.isFinite), "the settings of the sh_bands stage are wrong");
  return stepped(steps, 8, "none");
}

const between = (low, high, level, top) => low + level * ((high - low) / top);

function range({ settings: { bits }, width }) {
  expect(Number.isInteger(bits) && bits >= 1 && bits <= 16, "the settings of the range stage are wrong");
  const top = (1 << bits) - 1;
  return (columns, count) => {
    const bounds = columns.get("bounds", "f4", 2 * width);
    const codes = columns.get("codes", bits <= 8 ? "u1" : "u2", count * width);
    const matrix = new Float32Array(codes.length);
    for (let row = 0, i = 0; row < count; row++) {
      for (let j = 0; j < width; j++, i++) matrix[i] = between(bounds[j], bounds[width + j], codes[i], top);
    }
    return withEscapes(matrix, columns);
  };
}

function chunks({ settings: { delta }, width }) {
  expect(width === 3, "the chunks stage holds three values");
  return (columns, count) => {
    const bounds = columns.get("bounds", "f4", 6 * Math.ceil(count / 256));
    const codes = columns.get("codes", "u4", count);
    const matrix = new Float32Array(3 * count);
    for (let axis = 0; axis < 3; axis++) {
      const [top, highShift] = [axis === 1 ? 1023 : 2047, [29, 27, 24][axis]];
      for (let row = 0, level = 0; row < count; row++) {
        const field = (((codes[row] >>> (8 * axis)) & 255) | ((codes[row] >>> highShift) << 8)) & top;
        const at = 6 * (row >> 8) + axis;
        level = delta ? (level + unzigzag(field)) & top : field;
        matrix[3 * row + axis] = between(bounds[at], bounds[at + 3], level, top);
      }
    }
    return withEscapes(matrix, columns);
  };
}

function smallestThree({ width }) {
  expect(width === 4, "the smallest_three stage holds rotations");
  const unit = f(Math.SQRT2 / 1023);
  return (columns, count) => {
    const words = columns.get("words", "u4", count);
    const matrix = new Float32Array(4 * count);
    for (let row = 0; row < count; row++) {
      const leftOut = words[row] >>> 30;
      let squares = 0;
      for (let part = 0; part < 3; part++) {
        const value = f((((words[row] >>> (20 - 10 * part)) & 1023) - 511.5) * unit);
        matrix[4 * row + (part < leftOut ? part : part + 1)] = value;
        squares = f(squares + f(value * value));
      }
      matrix[4 * row + leftOut] = Math.sqrt(Math.max(0, f(1 - squares)));
    }
    return matrix;
  };
}

function alpha({ width }) {
  expect(width === 1, "the alpha stage holds opacities");
  const logits = new Float32Array(256).map((_, a) => Math.max(-20, Math.min(20, Math.log(a / (255 - a)))));
  return (columns, count) => {
    const alphas = columns.get("alphas", "u1", count);
    const matrix = new Float32Array(count);
    for (let row = 0; row < count; row++) matrix[row] = logits[alphas[row]];
    return matrix;
  };
}

function codebook({ settings: { sizes }, tables, width, starts }) {
  expect(Array.isArray(sizes) && sizes.length > 0, "the settings of the codebook stage are wrong");
  const levels = sizes.map((_, level) => {
    const [step] = tables.get(`step${level}`, "f4", 1);
    return Float32Array.from(tables.get(`entries${level}`, "u4"), (code) => f(unzigzag(code)) * step);
  });
  return (columns, count) => {
    const matrix = new Float32Array(count * width);
    levels.forEach((entries, level) => {
      const labels = columns.get(`labels${level}`, sizes[level] <= 256 ? "u1" : "u2", count);
      for (let row = 0, i = 0; row < count; row++) {
        const start = labels[row] * width;
        expect(start + width <= entries.length, "a label lies outside its codebook");
        for (let j = 0; j < width; j++) matrix[i++] += entries[start + j];
      }
    });
    if ("log_scales" in starts) {
      const size = columns.get("size", "i2", count);
      for (let row = 0; row < count; row++) {
        for (let j = 0; j < 3; j++) matrix[row * width + starts.log_scales + j] += size[row] / 32;
      }
    }
    return Object.keys(starts).join() === "sh_rest" ? matrix : withEscapes(matrix, columns);
  };
}

export const STAGES = new Map([
  ["lossless", lossless],
  ["half", half],
  ["step", step],
  ["sh_bands", shBands],
  ["range", range],
  ["chunks", chunks],
  ["smallest_three", smallestThree],
  ["alpha", alpha],
  ["codebook", codebook],
  ["adaptive", adaptive],
]);
