// What a camera sees of a block, by the rules of "The tree" in docs/spk-format.md.

/** Splats reach beyond their block's bounds, by about this many times its error. */
const MARGIN = 4;

/**
 * A function that gives a block's `distance`, whether it `isSeen`, and its error in `pixels`.
 *
 * In the view, `eye` is a point and `clip` the column-major 4 × 4 matrix into clip space, both for the
 * coordinates in which splats reach the engine. `projection` is the camera's own part of that matrix, and
 * `height` is in pixels. A position reaches the engine moved by `shift` and then multiplied by `factor`.
 */
export function measurer({ eye, clip, projection, height }, { shift, factor }) {
  const row = (i) => [0, 4, 8, 12].map((column) => clip[column + i]);
  const [across, upward, depth] = [row(0), row(1), row(3)];
  const sides = (axis) => [1, -1].map((sign) => depth.map((value, i) => value + sign * axis[i]));
  const planes = [depth, ...sides(across), ...sides(upward)];
  const isOrthographic = projection[15] !== 0;
  const focal = ((isOrthographic ? Math.hypot(...upward.slice(0, 3)) : Math.abs(projection[5])) * height) / 2;
  const placed = (corner) => corner.map((value, i) => (value + shift[i]) * factor);
  return (block) => {
    const [low, high, error] = [placed(block.low), placed(block.high), block.error * factor];
    const gap = (i) => Math.max(low[i] - eye[i], 0, eye[i] - high[i]);
    const reach = (plane, i) =>
      plane[i] * (plane[i] > 0 ? high[i] + MARGIN * error : low[i] - MARGIN * error);
    const distance = Math.hypot(gap(0), gap(1), gap(2)) || 0;
    const isSeen = !planes.some(
      (plane) => reach(plane, 0) + reach(plane, 1) + reach(plane, 2) + plane[3] < 0,
    );
    const pixels = isSeen ? (focal * error) / (isOrthographic ? 1 : Math.max(distance, error)) || 0 : 0;
    return { block, distance, isSeen, pixels };
  };
}
