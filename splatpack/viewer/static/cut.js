// Which blocks a view needs, by the rules of "The tree" in docs/spk-format.md. Nothing here fetches or draws.

import { axesOf, focalOf, mix } from "./vectors.js";

const MARGIN = 4;

/**
 * A function that gives a block's `distance`, whether it `isSeen`, and its error in `pixels`, for a picture
 * of this size. The pose is relative to the file's origin.
 */
export function measurer(pose, width, height) {
  const { eye } = pose;
  const { forward, right, above } = axesOf(pose);
  const focal = focalOf(pose, width, height);
  const inward = (side, pixels) => [1, -1].map((sign) => mix([side, sign * focal], [forward, pixels / 2]));
  const normals = [forward, ...inward(right, width), ...inward(above, height)];
  return (block) => {
    const { low, high, error } = block;
    const gap = (i) => Math.max(low[i] - eye[i], 0, eye[i] - high[i]);
    const reach = (n, i) => n[i] * ((n[i] > 0 ? high[i] + MARGIN * error : low[i] - MARGIN * error) - eye[i]);
    const distance = Math.hypot(gap(0), gap(1), gap(2)) || 0;
    const isSeen = !normals.some((n) => reach(n, 0) + reach(n, 1) + reach(n, 2) < 0);
    const pixels = isSeen ? (focal * error) / Math.max(distance, error) || 0 : 0;
    return { block, distance, isSeen, pixels };
  };
}

const byUrgency = (a, b) => a.isSeen - b.isSeen || a.pixels - b.pixels || b.distance - a.distance;

/** The roots to draw, the most urgent first. In a flat file these are the blocks that fit the budget. */
export function chooseRoots(roots, measure, budget) {
  let count = 0;
  const ranked = roots.map(measure).sort((a, b) => byUrgency(b, a));
  return ranked.map(({ block }) => block).filter((block, i) => (count += block.count) <= budget || i === 0);
}

/**
 * Refines from `roots` while the error on screen is over `detail` pixels and the count within `budget`.
 *
 * Gives `replaced`, the set of blocks that give way to their children, the most urgent first; whether it
 * `needsIndex` that has not been read; and whether the budget `isLimiting`. What is left of the budget goes
 * to children that `isHeld` says are at hand, so that detail does not vanish when the camera turns away.
 */
export function chooseCut(roots, measure, { detail, budget }, isHeld) {
  const cut = { replaced: new Set(), needsIndex: false, isLimiting: false };
  const queue = new Heap(byUrgency);
  const consider = (block) => block.childCount > 0 && queue.push(measure(block));
  const total = (blocks) => blocks.reduce((sum, block) => sum + block.count, 0);
  let room = budget - total(roots);
  roots.forEach(consider);
  while (queue.size) {
    const { block, isSeen, pixels } = queue.pop();
    const isNeeded = isSeen && (pixels > detail || detail === 0);
    const more = total(block.children) - block.count;
    if (more > room) {
      cut.isLimiting ||= isNeeded;
    } else if (block.children.length < block.childCount) {
      cut.needsIndex ||= isNeeded;
    } else if (isNeeded || block.children.every(isHeld)) {
      room -= more;
      cut.replaced.add(block);
      block.children.forEach(consider);
    }
  }
  return cut;
}

/** The finest whole scene within a cut that the blocks at hand can make. */
export function drawable(roots, replaced, isHeld) {
  function cover(block) {
    const parts = replaced.has(block) ? block.children.map(cover) : [null];
    return parts.every(Boolean) ? parts.flat() : isHeld(block) ? [block] : null;
  }
  return roots.flatMap((root) => cover(root) ?? []);
}

/** A priority queue that gives the greatest item first. */
class Heap {
  #items = [];
  #compare;

  constructor(compare) {
    this.#compare = compare;
  }

  get size() {
    return this.#items.length;
  }

  push(item) {
    const items = this.#items;
    let at = items.length;
    for (; at > 0 && this.#compare(item, items[(at - 1) >> 1]) > 0; at = (at - 1) >> 1) {
      items[at] = items[(at - 1) >> 1];
    }
    items[at] = item;
  }

  pop() {
    const items = this.#items;
    const [top, last] = [items[0], items.pop()];
    let at = 0;
    for (let child = 1; child < items.length; at = child, child = 2 * at + 1) {
      if (child + 1 < items.length && this.#compare(items[child + 1], items[child]) > 0) child++;
      if (this.#compare(items[child], last) <= 0) break;
      items[at] = items[child];
    }
    if (items.length) items[at] = last;
    return top;
  }
}
