// The counting tree that gives each splat of a block its cell.

import { expect } from "../errors.js";
import { twoTo } from "./arithmetic.js";

const TREE_CONTEXTS = 778;
const MOST_DEPTH = 150;

/** Each row's cell: `centres`, three f64 each, and `depths`. The root cube's side is 2 to the `exponent`. */
export function readCells(stream, root, count) {
  const [x, y, z, exponent] = new Float32Array(Uint8Array.from(root).buffer);
  const isCube = [x, y, z].every(Number.isFinite) && Number.isInteger(exponent);
  expect(isCube && exponent >= -100 && exponent <= 130, "the root cell is not a cube");
  const [centres, depths] = [new Float64Array(3 * count), new Uint8Array(count)];
  const centre = Float64Array.of(x, y, z).map((corner) => corner + twoTo(exponent - 1));
  const [high, sibling] = [new Uint8Array(3), new Uint8Array(3)];

  function node(start, rows, depth) {
    const axis = depth % 3;
    const shift = Math.max(0, 28 - Math.clz32(rows));
    const kind = shift === 0 ? rows - 2 : (rows >> shift) + 6;
    const maySplit = rows > 1 && depth < MOST_DEPTH;
    const symbol = maySplit ? stream.number(0, TREE_CONTEXTS + 4 * kind + sibling[axis]) : 0;
    if (symbol === 0) {
      for (let row = start; row < start + rows; row++) {
        for (let i = 0; i < 3; i++) centres[3 * row + i] = centre[i];
        depths[row] = depth;
      }
      return;
    }
    const coded = Math.min((symbol - 1) * (1 << shift) + stream.bits(0, shift), rows);
    const middle = centre[axis];
    const wasHigh = high[axis];
    const wasSibling = sibling[axis];
    const highFirst = start > 0 && centres[3 * (start - 1) + axis] >= middle ? 1 : 0;
    const first = highFirst !== wasHigh ? coded : rows - coded;
    const quarter = twoTo(exponent - 2 - ((depth / 3) | 0));
    for (let child = 0; child < 2; child++) {
      const own = child ? rows - first : first;
      if (own === 0) continue;
      high[axis] = highFirst ^ child;
      centre[axis] = high[axis] ? middle + quarter : middle - quarter;
      sibling[axis] = own === rows ? 1 : 3 * own >= 2 * rows ? 2 : 3;
      node(child ? start + first : start, own, depth + 1);
    }
    centre[axis] = middle;
    high[axis] = wasHigh;
    sibling[axis] = wasSibling;
  }

  node(0, count, 0);
  return { centres, depths, exponent };
}
