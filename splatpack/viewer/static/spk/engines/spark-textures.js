// Lays a block's splats out as the textures of Spark's `ExtSplats`. This runs in a worker.

const TEXTURE_WIDTH = 2048;
const SH_C0 = 0.28209479177387814;
/** Spark draws SH up to degree 3. */
const MOST_COEFFICIENTS = 15;
const MOST_HALF = 60000;
/** A splat whose values add up to more than this, or to NaN, would upset the engine's sort. */
const MOST_SUM = 1e15;

/**
 * Each of `textures` has four words a splat. The first holds a position and an opacity; the second a colour,
 * log scales and a rotation; and each further one four SH coefficients. Positions are moved by `shift`, then
 * scaled by `factor`. Splats that cannot be drawn are left out of `count`.
 */
export function toTextures(splats, { shift, factor }) {
  const { positions, log_scales, rotations, opacities, sh_dc, sh_rest } = splats;
  const stored = splats.count && sh_rest.length / splats.count / 3;
  const used = Math.min(stored, MOST_COEFFICIENTS);
  const words = 4 * TEXTURE_WIDTH * Math.ceil(splats.count / TEXTURE_WIDTH);
  const textures = Array.from({ length: 2 + Math.ceil(used / 4) }, () => new Uint32Array(words));
  const [centres, shapes] = textures;
  const coordinates = new Float32Array(centres.buffer);
  const logFactor = Math.log(factor);
  let count = 0;
  for (let row = 0; row < splats.count; row++) {
    const [at, from] = [4 * count, 3 * row];
    const alpha = 1 / (1 + Math.exp(-opacities[row]));
    let size = alpha;
    for (let i = 0; i < 3; i++) {
      coordinates[at + i] = (positions[from + i] + shift[i]) * factor;
      size += Math.abs(coordinates[at + i]) + Math.abs(sh_dc[from + i]) + Math.max(log_scales[from + i], 0);
    }
    for (let i = 0; i < 4; i++) size += Math.abs(rotations[4 * row + i]);
    centres[at + 3] = toHalf(alpha);
    shapes[at] = toHalf(0.5 + SH_C0 * sh_dc[from]) | (toHalf(0.5 + SH_C0 * sh_dc[from + 1]) << 16);
    shapes[at + 1] = toHalf(0.5 + SH_C0 * sh_dc[from + 2]) | (toHalf(log_scales[from] + logFactor) << 16);
    shapes[at + 2] =
      toHalf(log_scales[from + 1] + logFactor) | (toHalf(log_scales[from + 2] + logFactor) << 16);
    shapes[at + 3] = toAxisAngle(rotations, 4 * row);
    for (let j = 0, red = from * stored; j < used; j++, red++) {
      const [r, g, b] = [sh_rest[red], sh_rest[red + stored], sh_rest[red + 2 * stored]];
      size += Math.abs(r) + Math.abs(g) + Math.abs(b);
      textures[2 + (j >> 2)][at + (j & 3)] = toSharedExponent(r, g, b);
    }
    if (size < MOST_SUM) count++;
  }
  return { textures, count };
}

const FLOAT = new Float32Array(1);
const BITS = new Uint32Array(FLOAT.buffer);

/** The bits of the nearest finite binary16 value. */
function toHalf(value) {
  // Scaling by 2 ** -112 leaves the half's exponent, and its subnormals, in a float's low bits.
  FLOAT[0] = Math.min(Math.abs(value), MOST_HALF) * 2 ** -112;
  return (value < 0 ? 0x8000 : 0) | (((BITS[0] + 0x1000) >>> 13) & 0x7fff);
}

/** A quaternion w, x, y, z as 10 + 10 bits of its axis on the unfolded octahedron, and 12 bits of its angle. */
function toAxisAngle(rotations, at) {
  const sign = rotations[at] < 0 ? -1 : 1;
  const [x, y, z] = [sign * rotations[at + 1], sign * rotations[at + 2], sign * rotations[at + 3]];
  const angle = 2 * Math.atan2(Math.sqrt(x * x + y * y + z * z), Math.abs(rotations[at]));
  const sum = Math.abs(x) + Math.abs(y) + Math.abs(z) || 1;
  const u = z < 0 ? (x < 0 ? -1 : 1) * (1 - Math.abs(y) / sum) : x / sum;
  const v = z < 0 ? (y < 0 ? -1 : 1) * (1 - Math.abs(x) / sum) : y / sum;
  return (
    Math.round(511.5 * (u + 1)) |
    (Math.round(511.5 * (v + 1)) << 10) |
    (Math.round((angle * 4095) / Math.PI) << 20)
  );
}

/** Three magnitudes of 8 bits, their three signs, and a 5-bit exponent whose power of two bounds them. */
function toSharedExponent(r, g, b) {
  FLOAT[0] = Math.max(Math.abs(r), Math.abs(g), Math.abs(b));
  const exponent = Math.max(0, Math.min((BITS[0] >>> 23) - 111, 30));
  const scale = (255 * 2 ** 15) / (1 << exponent);
  const part = (value, i) =>
    (Math.min(Math.abs(value) * scale + 0.5, 255) << (8 * i)) | (value < 0 ? 1 << (24 + i) : 0);
  return part(r, 0) | part(g, 1) | part(b, 2) | (exponent << 27);
}
