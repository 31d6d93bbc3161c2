// Column lists: how the description, the tables and each block store their arrays.

import { widenHalves } from "./bytes.js";
import { expect } from "./errors.js";
import { contentSize, unpack } from "./zstd.js";

const ARRAYS = new Map([
  ["b1", Uint8Array],
  ["u1", Uint8Array],
  ["u2", Uint16Array],
  ["u4", Uint32Array],
  ["u8", BigUint64Array],
  ["i1", Int8Array],
  ["i2", Int16Array],
  ["i4", Int32Array],
  ["i8", BigInt64Array],
  ["f2", Uint16Array],
  ["f4", Float32Array],
  ["f8", Float64Array],
]);

export const isColumnType = (type) => ARRAYS.has(type);

/** The typed array in which a column of this type is handed out: `f2` is widened. */
export const arrayOfType = (type) => (type === "f2" ? Float32Array : ARRAYS.get(type));

/** One stage's arrays, each flat and in row-major order. */
class Columns {
  #found = new Map();

  add(name, type, values) {
    this.#found.set(name, { type, values });
  }

  /** The array of this name. Throws unless it has this type and, if one is given, this length. */
  get(name, type, length) {
    const column = this.#found.get(name);
    expect(column?.type === type, `there is no column "${name}" of type ${type}`);
    const found = column.values.length;
    expect(found === (length ?? found), `column "${name}" holds ${found} values, not ${length}`);
    return column.values;
  }
}

/**
 * Reads the rest of `cursor` as a column list, refusing more than `limit` bytes once decompressed.
 * `groups` holds a list of `[name, type]` for each stage; the result, its `Columns`.
 */
export function readColumns(cursor, groups, limit, decompress) {
  const headers = groups.flat().map(() => cursor.varint());
  const stored = headers.map((header) => cursor.take(Math.floor(header / 2)));
  expect(cursor.left === 0, "bytes follow the last column");
  const sizes = stored.map((bytes, i) => (headers[i] % 2 ? contentSize(bytes) : bytes.length));
  const total = sizes.reduce((sum, size) => sum + size, 0);
  expect(total <= limit, `columns of ${total} bytes are past the limit of ${limit}`);

  let i = 0;
  return groups.map((group) => {
    const columns = new Columns();
    for (const [name, type] of group) {
      const planes = headers[i] % 2 ? unpack(stored[i], sizes[i], decompress) : stored[i];
      columns.add(name, type, fromPlanes(planes, type));
      i++;
    }
    return columns;
  });
}

function fromPlanes(planes, type) {
  const Type = ARRAYS.get(type);
  const width = Type.BYTES_PER_ELEMENT;
  const count = planes.length / width;
  expect(Number.isInteger(count), `a column of type ${type} has ${planes.length} bytes`);
  if (width === 1) return new Type(planes.buffer, planes.byteOffset, count);
  const bytes = new Uint8Array(planes.length);
  for (let plane = 0, from = 0; plane < width; plane++) {
    for (let to = plane; to < bytes.length; to += width) bytes[to] = planes[from++];
  }
  const values = new Type(bytes.buffer);
  return type === "f2" ? widenHalves(values) : values;
}
