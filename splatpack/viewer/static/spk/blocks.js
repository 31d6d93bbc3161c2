// From a block's record to its splats.

import { Cursor, bitsOf } from "./bytes.js";
import { readColumns } from "./columns.js";
import { attributeWidths } from "./description.js";
import { SpkError, expect } from "./errors.js";
import { MOST_BLOCK_SPLATS } from "./reader.js";
import { openRecord } from "./records.js";
import { STAGES } from "./stages.js";

const MOST_TABLE_BYTES = 128 << 20;

/** Decodes the blocks of one file. Its first two arguments survive `postMessage`, for use in a worker. */
export class BlockDecoder {
  #description;
  #decompress;
  #stages;

  /** `description` and `tables` are those of an `SpkReader`. */
  constructor(description, tables, decompress) {
    const { stages } = description;
    const unknown = stages.find(({ id }) => id !== "extras" && !STAGES.has(id));
    if (unknown) throw new SpkError(`needs the stage "${unknown.id}", which this decoder does not have`);
    const groups = stages.map((stage) => stage.tables);
    const stored = readColumns(new Cursor(tables), groups, MOST_TABLE_BYTES, decompress);
    const widths = attributeWidths(description.sh_degree);
    this.#description = description;
    this.#decompress = decompress;
    this.#stages = stages.map(({ id, attributes, settings = {} }, i) => {
      if (id === "extras") return null;
      const starts = {};
      let width = 0;
      for (const name of attributes) [starts[name], width] = [width, width + widths[name]];
      const stage = { settings, tables: stored[i], width, starts, widths };
      try {
        return { ...stage, decode: STAGES.get(id)(stage) };
      } catch (cause) {
        // The settings are the file's own JSON, and may be of any shape.
        throw cause instanceof SpkError
          ? cause
          : new SpkError(`damaged: the settings of the ${id} stage are wrong`, { cause });
      }
    });
  }

  /**
   * The splats in a block's whole record, whose CRC is checked: `count`, a flat Float32Array for each of
   * `positions`, `log_scales`, `rotations`, `opacities`, `sh_dc` and `sh_rest`, and a Map of `extras`.
   * With the block's index `entry`, the count is checked too, and errors name the block.
   */
  decode(record, entry) {
    try {
      return this.#decode(new Cursor(openRecord(record, "B")), entry);
    } catch (error) {
      const where = entry ? ` (block ${entry.number}, at byte ${entry.offset})` : "";
      const kind = error instanceof SpkError ? "" : "cannot be decoded: ";
      throw new SpkError(`${kind}${error.message}${where}`, { cause: error });
    }
  }

  #decode(cursor, entry) {
    const { stages, extras } = this.#description;
    const count = cursor.varint();
    expect(count <= MOST_BLOCK_SPLATS && count === (entry?.count ?? count), "the splat count is wrong");
    const limit = (1 << 20) + count * (768 + 8 * extras.length);
    const groups = stages.map((stage) => stage.columns);
    const splats = { count, extras: new Map() };
    readColumns(cursor, groups, limit, this.#decompress).forEach((columns, i) => {
      const stage = this.#stages[i];
      if (stage) Object.assign(splats, split(stage.decode(columns, count), count, stage));
      else for (const [name, type] of extras) splats.extras.set(name, columns.get(name, type, count).slice());
    });
    return splats;
  }
}

/** A stage's matrix as one array for each of its attributes, unless the stage has given them so. */
function split(matrix, count, { starts, width, widths }) {
  if (!ArrayBuffer.isView(matrix)) return matrix;
  const from = bitsOf(matrix);
  const arrays = {};
  for (const [name, start] of Object.entries(starts)) {
    const own = widths[name];
    if (own === width) {
      arrays[name] = matrix;
      continue;
    }
    const to = bitsOf((arrays[name] = new Float32Array(count * own)));
    for (let row = 0, i = 0; row < count; row++) {
      for (let j = 0, at = row * width + start; j < own; j++) to[i++] = from[at + j];
    }
  }
  return arrays;
}
