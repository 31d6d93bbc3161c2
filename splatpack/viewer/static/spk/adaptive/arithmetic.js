// The f32 arithmetic of docs/spk-adaptive.md. A prediction that is one bit off derails the rest of a block,
// so every operation is rounded on its own: by `f`, or by being stored in a Float32Array.

const f = Math.fround;
const FLOAT = new Float32Array(1);
const BITS = new Int32Array(FLOAT.buffer);

export const vector = () => new Float32Array(3);

/** Unlike with Math.max and Math.min, NaN gives `low`. */
export function clamp(x, low, high) {
  const raised = x > low ? x : low;
  return raised < high ? raised : high;
}

export const bucket = (x, count) => clamp(x, 0, count - 1) | 0;

export function pow2(x) {
  BITS[0] = f(x * 8388608 + 1064992192);
  return FLOAT[0];
}

export function lg(x) {
  FLOAT[0] = x;
  return f(f(BITS[0]) - 1064992192) / 8388608;
}

export const sqrt = (x) => f(Math.sqrt(x));

export const dot = (a, b) => f(f(f(a[0] * b[0]) + f(a[1] * b[1])) + f(a[2] * b[2]));

export function set(out, x, y, z) {
  out[0] = x;
  out[1] = y;
  out[2] = z;
  return out;
}

export function cross(out, a, b) {
  const x = f(a[1] * b[2]) - f(a[2] * b[1]);
  const y = f(a[2] * b[0]) - f(a[0] * b[2]);
  return set(out, x, y, f(a[0] * b[1]) - f(a[1] * b[0]));
}

export function unit(out, a) {
  const length = sqrt(dot(a, a));
  return set(out, a[0] / length, a[1] / length, a[2] / length);
}

/** out = a × p + b × q. */
export function combine(out, a, p, b, q) {
  for (let i = 0; i < 3; i++) out[i] = f(a[i] * p) + f(b[i] * q);
  return out;
}

const SINE = Float32Array.of(2.6019e-6, -1.980741e-4, 8.3330255e-3, -0.16666657, 1);
const COSINE = Float32Array.of(-2.605e-7, 2.47609e-5, -1.3888397e-3, 4.1666642e-2, -0.5, 1);

function polynomial(coefficients, x) {
  let sum = coefficients[0];
  for (let i = 1; i < coefficients.length; i++) sum = f(f(sum * x) + coefficients[i]);
  return sum;
}

/** Puts the cosine and the sine of an angle in turns into `out`. */
export function cosSin(out, turns) {
  const x = f(f(turns - Math.floor(f(turns + 0.5))) * f(3.14159265));
  const square = f(x * x);
  const sine = f(x * polynomial(SINE, square));
  const cosine = polynomial(COSINE, square);
  out[0] = f(cosine * cosine) - f(sine * sine);
  out[1] = 2 * sine * cosine;
  return out;
}

const POWERS = new Float64Array(512).fill(1);
for (let i = 1; i < 256; i++) {
  POWERS[256 + i] = POWERS[255 + i] * 2;
  POWERS[256 - i] = POWERS[257 - i] / 2;
}

/** 2ⁿ for a whole number within ±255. The language lets `2 ** n` be approximate. */
export const twoTo = (n) => POWERS[256 + n];
