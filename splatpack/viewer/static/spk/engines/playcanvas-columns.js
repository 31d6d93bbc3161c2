// Lays a block's splats out as PlayCanvas takes them. This runs in a worker.

const numbered = (name, count) => Array.from({ length: count }, (_, i) => `${name}_${i}`);

/** The engine's name for each column, where a splat has this many `higher` SH coefficients. */
export const columnNames = (higher) => [
  ...["x", "y", "z", ...numbered("scale", 3), ...numbered("rot", 4), "opacity"],
  ...[...numbered("f_dc", 3), ...numbered("f_rest", higher)],
];

const MOST_HALF = 60000;
/** A splat whose values add up to more than this, or to NaN, would upset the engine's sort. */
const MOST_SUM = 1e15;

/**
 * `values` holds one column after another, `stride` apart. Scales are lengths and opacities lie in 0..1.
 * Positions are moved by `shift`, then scaled by `factor`. Only the first `count` rows are filled: splats that
 * cannot be drawn are left out.
 */
export function toColumns(splats, place) {
  const { count: stride, positions, log_scales, rotations, opacities, sh_dc, sh_rest } = splats;
  const { shift, factor } = place;
  const higher = stride && sh_rest.length / stride;
  const values = new Float32Array((14 + higher) * stride);
  let count = 0;
  for (let row = 0; row < stride; row++) {
    for (let i = 0; i < 3; i++) {
      values[i * stride + count] = (positions[3 * row + i] + shift[i]) * factor;
      values[(3 + i) * stride + count] = Math.min(Math.exp(log_scales[3 * row + i]) * factor, MOST_HALF);
      values[(11 + i) * stride + count] = Math.max(-MOST_HALF, Math.min(sh_dc[3 * row + i], MOST_HALF));
    }
    putRotation(values, 6 * stride + count, stride, rotations, 4 * row);
    values[10 * stride + count] = 1 / (1 + Math.exp(-opacities[row]));
    let size = 0;
    for (let i = 0; i < higher; i++) {
      size += Math.abs((values[(14 + i) * stride + count] = sh_rest[higher * row + i]));
    }
    for (let i = 0; i < 14; i++) size += Math.abs(values[i * stride + count]);
    if (size < MOST_SUM) count++;
  }
  return { values, count, stride, higher };
}

const SIGNS = Int8Array.of(1, 1, 1, 1, -1, 1, 1, -1, -1, -1, 1, 1, -1, 1, -1, 1);

/**
 * The engine stores x, y and z as half floats and works w out from them, which is inexact where w is small.
 * A half turn about one of its own axes leaves a splat as it was, and can bring any part into the place of w.
 */
function putRotation(values, at, stride, rotations, from) {
  let largest = 0;
  for (let i = 1; i < 4; i++) {
    if (Math.abs(rotations[from + i]) > Math.abs(rotations[from + largest])) largest = i;
  }
  const size = Math.abs(rotations[from + largest]) || 1;
  for (let i = 0; i < 4; i++) {
    values[at + i * stride] = (SIGNS[4 * largest + i] * rotations[from + (i ^ largest)]) / size;
  }
}
