// Slots 9 and 10: a splat's tilt, its twist, and its place in its cell.
// Each loop over the lanes is one of the lines that the specification marks ►.

import { bucket, clamp, combine, cosSin, cross, dot, lg, pow2 } from "./arithmetic.js";
import { set, sqrt, twoTo, unit, vector } from "./arithmetic.js";
import { PLACE, TENSOR } from "./model.js";

const f = Math.fround;
const TILT = 9;
const TWIST = 10;
const [X, Y, Z, A, B, C, U, V] = Array.from({ length: 8 }, vector);
const ANGLE = new Float32Array(2);
const TENSOR_ROWS = Uint8Array.of(0, 1, 2, 0, 0, 1);
const TENSOR_COLUMNS = Uint8Array.of(0, 1, 2, 1, 2, 2);

export function readTilts(lanes, stream) {
  for (const lane of lanes) {
    lane.predict(TILT);
    guessAxes(lane);
    lane.kind = bucket(f(pow2(lane.spread) * 10), 8);
    const logSize = lg(pow2(clamp(f(f(0.6515) - lane.own[7]), -30, 30)) + 0.5);
    const ring = f(stream.ranged(lane.way, 5 + lane.kind, logSize));
    lane.tilt = f(ring / f(stream.size - 0.5)) * 0.25;
  }
  for (const lane of lanes) {
    const { pole, side } = lane;
    const cosine = cosSin(ANGLE, lane.tilt)[0];
    const sine = ANGLE[1];
    const logSize = f(f(lg(sine) + f(2.6515)) - lane.own[7]);
    const bearing = f(stream.ranged(lane.way, 13 + ((lane.kind / 3) | 0), logSize));
    cosSin(ANGLE, f(bearing / stream.size));
    const towards = combine(A, side, ANGLE[0], cross(A, pole, side), ANGLE[1]);
    const lean = combine(B, towards, f(cosine - 1), pole, -sine);
    combine(pole, pole, cosine, towards, sine);
    combine(side, side, 1, lean, ANGLE[0]);
    const radians = f(lane.tilt * f(6.283185307));
    lane.settle(TILT, radians, radians);
  }
}

/** Sets a lane's `pole`, `side` and `normal` to eigenvectors of its neighbours' tensor. */
function guessAxes(lane) {
  const { shape, pole, side } = lane;
  lane.isNeedle = lane.own[3] < lane.own[5];
  const sign = lane.isNeedle ? 1 : -1;
  for (let i = 0; i < 3; i++) {
    A[i] = X[i] = i === 0 ? shape[0][i] * sign + f(0.82) : shape[0][i] * sign;
    B[i] = Y[i] = i === 1 ? shape[1][i] * sign + f(0.82) : shape[1][i] * sign;
    C[i] = Z[i] = i === 2 ? shape[2][i] * sign + f(0.82) : shape[2][i] * sign;
  }
  for (let times = 0; times < 4; times++) {
    const ab = dot(A, B);
    const ac = dot(A, C);
    const bc = dot(B, C);
    set(A, dot(A, A), ab, ac);
    set(B, ab, dot(B, B), bc);
    set(C, ac, bc, dot(C, C));
  }
  unit(pole, C[2] > (A[0] > B[1] ? A[0] : B[1]) ? C : B[1] > A[0] ? B : A);
  if (Math.abs(pole[0]) > f(0.7)) set(U, -pole[1], pole[0], sign * 0);
  else set(U, sign * 0, -pole[2], pole[1]);
  cross(V, pole, unit(U, U));
  const imageOfU = set(A, dot(X, U), dot(Y, U), dot(Z, U));
  const imageOfV = set(B, dot(X, V), dot(Y, V), dot(Z, V));
  const gap = f(f(dot(V, imageOfV) - dot(U, imageOfU)) * 0.5);
  const mixed = -dot(V, imageOfU);
  const big = f(f(Math.abs(gap) + sqrt(f(f(gap * gap) + f(mixed * mixed)))) + f(1e-6));
  unit(side, gap > 0 ? combine(side, U, big, V, mixed) : combine(side, U, mixed, V, big));
  const normal = lane.isNeedle ? side : pole;
  set(lane.normal, normal[0], normal[1], normal[2]);
}

export function readTwists(lanes, stream) {
  for (const lane of lanes) {
    const { own, pole, side } = lane;
    lane.predict(TWIST);
    const kind = 16 + bucket(f(pow2(lane.spread) * 9), 6);
    const twist = f(f(stream.ranged(lane.way, kind, f(f(1.6515) - own[8]))) / stream.size);
    cosSin(ANGLE, twist * 0.5);
    combine(side, side, ANGLE[0], cross(A, pole, side), ANGLE[1]);
    const long = lane.isNeedle ? pole : side;
    const thin = lane.isNeedle ? side : pole;
    const stretch = clamp(-own[3], 0, 2);
    const squash = clamp(-own[5], 0, 2);
    for (let entry = 0; entry < 6; entry++) {
      const i = TENSOR_ROWS[entry];
      const j = TENSOR_COLUMNS[entry];
      own[TENSOR + entry] = f(long[j] * f(stretch * long[i])) - f(thin[j] * f(squash * thin[i]));
    }
    const radians = f(Math.min(twist, f(1 - twist)) * f(3.141592654));
    lane.settle(TWIST, radians, radians);
  }
}

export function readPlaces(lanes, stream, { centres, depths, exponent }) {
  for (let axis = 0; axis < 3; axis++) {
    for (const { own, near, normal, row, way } of lanes) {
      const logSide = exponent - (((depths[row] + 2 - axis) / 3) | 0);
      for (let i = 0; i < 3; i++) A[i] = near[PLACE + i] - own[PLACE + i];
      const pull = f(f(dot(normal, A) * normal[axis]) * pow2(clamp(-logSide, -100, 100)));
      const step = stream.ranged(way, bucket(f(f(pull * 5) + 2.5), 5), f(logSide - f(own[6] + own[1])));
      own[PLACE + axis] = centres[3 * row + axis] + ((step + 0.5) / stream.size - 0.5) * twoTo(logSide);
    }
  }
}
