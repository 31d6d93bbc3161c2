// A whole scene, filled in block by block.

import { arrayOfType } from "./columns.js";
import { attributeWidths } from "./description.js";
import { SpkError } from "./errors.js";

/** Past this many bytes of splats, a file must be at least 1 / MOST_RATIO of their size. */
const RATIO_FREE_BYTES = 2 ** 28;
const MOST_RATIO = 2048;

export class SceneBuilder {
  /** The blocks that make up the scene, in file order. */
  leaves;
  scene;
  #widths;
  #firstRows = new Map();

  /** Reads the rest of the index, and makes room for the scene. */
  static async open(reader) {
    while (!reader.hasWholeIndex) await reader.readPage();
    return new SceneBuilder(reader);
  }

  constructor({ blocks, count, size, description: { sh_degree, meta, extras } }) {
    this.leaves = blocks.filter((block) => block.childCount === 0);
    this.#widths = Object.entries(attributeWidths(sh_degree));
    this.leaves.reduce((row, leaf) => (this.#firstRows.set(leaf, row), row + leaf.count), 0);

    const sizes = [
      ...this.#widths.map(([, width]) => 4 * width),
      ...extras.map(([, type]) => Number(type[1])),
    ];
    const splats = `${count.toLocaleString("en")} splats`;
    if (count * sizes.reduce((sum, bytes) => sum + bytes) > Math.max(RATIO_FREE_BYTES, MOST_RATIO * size)) {
      throw new SpkError(`promises ${splats} in ${size.toLocaleString("en")} bytes: a decompression bomb`);
    }
    this.scene = { count, sh_degree, meta, extras: new Map() };
    try {
      for (const [name, width] of this.#widths) this.scene[name] = new Float32Array(count * width);
      for (const [name, type] of extras) this.scene.extras.set(name, new (arrayOfType(type))(count));
    } catch (cause) {
      throw new SpkError(`there is no memory for its ${splats}`, { cause });
    }
  }

  /** `splats` is what a `BlockDecoder` gave for the leaf. */
  put(leaf, splats) {
    const row = this.#firstRows.get(leaf);
    for (const [name, width] of this.#widths) this.scene[name].set(splats[name], row * width);
    for (const [name, values] of splats.extras) this.scene.extras.get(name).set(values, row);
  }
}
