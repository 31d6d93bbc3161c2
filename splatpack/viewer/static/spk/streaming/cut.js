// Which blocks a view needs, by the rules of "The tree" in docs/spk-format.md. Nothing here fetches or draws.
// `measure` is a function from view.js.

/** No real tree is this deep. A hostile one could overflow the stack. */
const MOST_DEPTH = 200;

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
  const consider = (block) => block.childCount > 0 && block.depth < MOST_DEPTH && queue.push(measure(block));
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
