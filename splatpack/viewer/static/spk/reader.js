// The container: the preamble, the records at the head of a file, and its index.

import { crc32, viewOf } from "./bytes.js";
import { parseDescription } from "./description.js";
import { SpkError, cutShort, expect } from "./errors.js";
import { MOST_RECORD_BYTES, RECORD_OVERHEAD, openRecord, recordSize } from "./records.js";

const MAGIC = [0x89, 0x53, 0x50, 0x4b];
const VERSION = 1;
const PREAMBLE_BYTES = 44;
const PAGE_HEADER_BYTES = 16;
export const MOST_BLOCK_SPLATS = 262144;

const uint64 = (view, at) => Number(view.getBigUint64(at, true));

/** What hosts commonly send in place of a file. */
function guessKind(bytes) {
  const text = new TextDecoder().decode(bytes).trimStart();
  if (text.startsWith("version https://git-lfs")) return ", but a Git LFS pointer to one";
  return text.startsWith("<") ? ", but a web page" : "";
}

/**
 * A file's header and index, read by range.
 *
 * Each of `blocks` has `number`, `offset`, `size`, `count`, the corners `low` and `high`, `parent` (a block
 * or null), `depth`, `childCount`, `children` (those that the index has given so far) and `error`.
 */
export class SpkReader {
  /** Bytes in the file, splats in the scene, and blocks with the inner ones included. */
  size;
  count;
  blockCount;
  description;
  /** The payload of the tables record, for a `BlockDecoder`. */
  tables;
  blocks = [];
  #read;
  #trueLength;
  #nextPage;
  #pageEntries = 4;

  /**
   * Reads the preamble, the description and the tables.
   *
   * `read(offset, length)` gives, or promises, a Uint8Array, which is short only where the file ends.
   * `decompress` turns a zstd frame into a Uint8Array, as that of fzstd does. `trueLength` gives
   * the file's length if that is known, for the message about a file that is cut short.
   */
  static async open(read, decompress, trueLength = () => null) {
    if (typeof decompress !== "function") throw new TypeError("the second argument must be a zstd decoder");
    const reader = new SpkReader();
    [reader.#read, reader.#trueLength] = [read, trueLength];
    reader.#parsePreamble(await read(0, PREAMBLE_BYTES));
    const description = await reader.#readRecord(PREAMBLE_BYTES, "D");
    reader.description = parseDescription(description, decompress);
    reader.tables = await reader.#readRecord(PREAMBLE_BYTES + description.length + RECORD_OVERHEAD, "T");
    return reader;
  }

  get hasWholeIndex() {
    return this.#nextPage === 0;
  }

  /** Adds the next index page's entries to `blocks`. Wait for one call before making the next. */
  async readPage() {
    const { tree } = this.description;
    const entryBytes = tree ? 44 : 32;
    // Pages that splatpack writes grow fourfold, so this guess saves a request.
    const likely = Math.min(this.blockCount - this.blocks.length, tree ? 4 * this.#pageEntries : Infinity);
    const start = this.#nextPage;
    const view = viewOf(await this.#readRecord(start, "I", PAGE_HEADER_BYTES + likely * entryBytes));
    const entries = (view.byteLength - PAGE_HEADER_BYTES) / entryBytes;
    expect(Number.isInteger(entries), "an index page ends inside an entry");
    const next = uint64(view, 0);
    const total = this.blocks.length + entries;
    expect(next === 0 || next > start, "the index runs backwards");
    expect(next ? total <= this.blockCount : total === this.blockCount, "the index miscounts the blocks");
    let offset = uint64(view, 8);
    for (let at = PAGE_HEADER_BYTES; at < view.byteLength; at += entryBytes) {
      offset += this.#addBlock(view, at, offset).size;
    }
    [this.#nextPage, this.#pageEntries] = [next, entries];
    if (this.hasWholeIndex) this.#checkIndex();
  }

  /** The records of these blocks, with one read for each run of neighbours in the file. */
  async readBlocks(blocks) {
    const records = [];
    for (let first = 0, last = 0; first < blocks.length; first = ++last) {
      while (blocks[last + 1]?.offset === blocks[last].offset + blocks[last].size) last++;
      const start = blocks[first].offset;
      const bytes = await this.#readExactly(start, blocks[last].offset + blocks[last].size - start);
      for (const { offset, size } of blocks.slice(first, last + 1)) {
        records.push(bytes.subarray(offset - start, offset - start + size));
      }
    }
    return records;
  }

  #parsePreamble(bytes) {
    if (!MAGIC.every((byte, i) => bytes[i] === byte))
      throw new SpkError(`not a .spk file${guessKind(bytes)}`);
    if (bytes.length < PREAMBLE_BYTES) throw new SpkError("cut short: the file ends inside its preamble");
    const view = viewOf(bytes);
    const version = view.getUint32(4, true);
    if (version !== VERSION) throw new SpkError(`version ${version} of .spk; this decoder reads ${VERSION}`);
    expect(crc32(bytes.subarray(0, 40)) === view.getUint32(40, true), "the preamble fails its checksum");
    [this.size, this.count, this.blockCount, this.#nextPage] = [8, 16, 24, 32].map((at) => uint64(view, at));
    expect(this.#nextPage >= PREAMBLE_BYTES, "there is no index");
    expect(this.size <= Number.MAX_SAFE_INTEGER, "the stated size is impossible");
  }

  async #readExactly(offset, length) {
    expect(offset + length <= this.size, `the record at byte ${offset} runs past the end of the file`);
    const bytes = await this.#read(offset, length);
    if (bytes.length >= length) return bytes;
    const known = bytes.length ? offset + bytes.length : this.#trueLength();
    throw cutShort(known ?? offset, this.size, known === null ? "at most " : "");
  }

  async #readRecord(offset, kind, likelyPayload = 0) {
    const likely = Math.min(likelyPayload, MOST_RECORD_BYTES, this.size - offset - RECORD_OVERHEAD);
    let bytes = await this.#readExactly(offset, Math.max(likely, 0) + RECORD_OVERHEAD);
    const size = recordSize(bytes);
    expect(size <= MOST_RECORD_BYTES, `the record at byte ${offset} is past the limit of 1 GiB`);
    if (size > bytes.length) bytes = await this.#readExactly(offset, size);
    return openRecord(bytes.subarray(0, size), kind);
  }

  #addBlock(view, at, offset) {
    const { tree } = this.description;
    const corner = (from) => [0, 4, 8].map((axis) => view.getFloat32(at + from + axis, true));
    const parent = tree ? view.getInt32(at + 32, true) : -1;
    const block = {
      number: this.blocks.length,
      offset,
      size: view.getUint32(at, true),
      count: view.getUint32(at + 4, true),
      low: corner(8),
      high: corner(20),
      parent: this.blocks[parent] ?? null,
      depth: (this.blocks[parent]?.depth ?? -1) + 1,
      childCount: tree ? view.getUint32(at + 36, true) : 0,
      children: [],
      error: tree ? view.getFloat32(at + 40, true) : 0,
    };
    const fits = block.size <= Math.min(MOST_RECORD_BYTES, this.size - offset);
    expect(fits && block.count <= MOST_BLOCK_SPLATS, `block ${block.number} is too large`);
    const last = this.blocks.at(-1);
    expect(!last || offset >= last.offset + last.size, `block ${block.number} overlaps the one before`);
    const hasPlace = parent === -1 || block.parent?.children.length < block.parent?.childCount;
    expect(hasPlace, `block ${block.number} has no place in the tree`);
    block.parent?.children.push(block);
    this.blocks.push(block);
    return block;
  }

  #checkIndex() {
    const count = this.blocks.reduce((sum, block) => sum + (block.childCount ? 0 : block.count), 0);
    expect(count === this.count, `the index lists ${count} splats, and the preamble ${this.count}`);
    const isWhole = this.blocks.every((block) => block.children.length === block.childCount);
    expect(isWhole, "the tree lacks some children");
  }
}
