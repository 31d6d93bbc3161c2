// The last step: from a splat's slots to its attributes. Nothing is predicted from it, so it runs in f64.

import { clamp, cross, vector } from "./arithmetic.js";
import { HIGHER, PLACE } from "./model.js";

const SH_C0 = 0.28209479177387814;
const MOST_LOG2_ALPHA = Math.log2(0.9995);
const [ROOT_2, ROOT_3, ROOT_6] = [2, 3, 6].map(Math.sqrt);
const MIDDLE = vector();

const exp2 = (x) => Math.exp(x * Math.LN2);

const logRatio = (value, floor, least) =>
  Math.log(Math.max(exp2(clamp(value, -30, 30)) * (1 + floor) - floor, least));

/** A function that writes a lane's splat to its row of the stage's matrix. */
export function finisher({ k, basis }, { settings: { flat }, starts, width }) {
  const { positions, log_scales: scales, rotations, opacities, sh_dc: base, sh_rest: rest } = starts;
  return (lane, matrix) => {
    const { own, isNeedle, pole, side } = lane;
    const row = lane.row * width;
    for (let axis = 0; axis < 3; axis++) matrix[row + positions + axis] = own[PLACE + axis];

    const long = clamp(own[1], -100, 100) * Math.LN2;
    const middle = long + logRatio(own[3], 0.02, 1 / (1 << 14));
    matrix[row + scales] = long;
    matrix[row + scales + 1] = middle;
    matrix[row + scales + 2] = flat ? -Infinity : middle + logRatio(own[5], 0.08, 1 / (1 << 10));
    putRotation(matrix, row + rotations, isNeedle ? pole : side, isNeedle ? side : pole);
    const alpha = exp2(clamp(own[11], -30, MOST_LOG2_ALPHA));
    matrix[row + opacities] = Math.log(alpha / (1 - alpha));

    for (let i = 0; i <= k; i++) {
      const weights = i * (k + 1);
      let luma = own[14] * basis[weights];
      let orange = own[16] * basis[weights];
      let green = own[18] * basis[weights];
      for (let j = 0; j < k; j++) {
        const weight = basis[weights + j + 1];
        luma += own[HIGHER + j] * weight;
        orange += own[HIGHER + k + j] * weight;
        green += own[HIGHER + 2 * k + j] * weight;
      }
      const at = row + (i ? rest + i - 1 : base);
      const stride = i ? k : 1;
      const scale = i ? 1 : 1 / SH_C0;
      matrix[at] = (luma / ROOT_3 + orange / ROOT_2 - green / ROOT_6) * scale;
      matrix[at + stride] = (luma / ROOT_3 + (2 * green) / ROOT_6) * scale;
      matrix[at + 2 * stride] = (luma / ROOT_3 - orange / ROOT_2 - green / ROOT_6) * scale;
    }
  };
}

/** Writes the quaternion that turns the x axis to `x` and the z axis to `z`, from its largest part. */
function putRotation(matrix, at, x, z) {
  const y = cross(MIDDLE, z, x);
  if (x[0] + y[1] + z[2] > 0) {
    putUnit(matrix, at, 1 + x[0] + y[1] + z[2], y[2] - z[1], z[0] - x[2], x[1] - y[0]);
  } else if (x[0] > y[1] && x[0] > z[2]) {
    putUnit(matrix, at, y[2] - z[1], 1 + x[0] - y[1] - z[2], x[1] + y[0], z[0] + x[2]);
  } else if (y[1] > z[2]) {
    putUnit(matrix, at, z[0] - x[2], x[1] + y[0], 1 - x[0] + y[1] - z[2], y[2] + z[1]);
  } else {
    putUnit(matrix, at, x[1] - y[0], z[0] + x[2], y[2] + z[1], 1 - x[0] - y[1] + z[2]);
  }
}

function putUnit(matrix, at, w, x, y, z) {
  const scale = (w < 0 ? -1 : 1) / Math.sqrt(w * w + x * x + y * y + z * z);
  matrix[at] = w * scale;
  matrix[at + 1] = x * scale;
  matrix[at + 2] = y * scale;
  matrix[at + 3] = z * scale;
}
