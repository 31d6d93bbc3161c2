// `node fuzz.js ROUNDS FILE...`: decodes files that have been spoilt under right checksums, and prints the outcomes.

import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { crc32 } from "node:zlib";
import { SpkError, decodeSpk, loadZstd } from "splatpack";

const decompress = await loadZstd();
const ODD_VALUES = [null, -1, 0, 1, 0.5, 3, 1e9, 1e308, true, "", "extras", "adaptive", "u8", [], {}, [[]]];
ODD_VALUES.push({ toString: 0, valueOf: 0 }, "__proto__", "constructor");
const ODD_WORDS = [0, 1, 0x40000, 0x40001, 0x7f800000, 0x7fc00000, 0x7fffffff, 0x80000000, 0xffffffff];

let seed = 1;
const random = () => (seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0) / 2 ** 32;
const below = (limit) => Math.floor(random() * limit);
const pick = (items) => items[below(items.length)];

function split(file) {
  const records = [];
  for (let at = 44, length; at < file.length; at += length + 9) {
    length = file.readUInt32LE(at);
    records.push({
      kind: String.fromCharCode(file[at + 4]),
      payload: Buffer.from(file.subarray(at + 5, at + 5 + length)),
    });
  }
  return { preamble: Buffer.from(file.subarray(0, 44)), records };
}

function join({ preamble, records }) {
  preamble.writeUInt32LE(crc32(preamble.subarray(0, 40)), 40);
  const sealed = records.map(({ kind, payload }) => {
    const record = Buffer.concat([Buffer.from(`....${kind}`), payload, Buffer.alloc(4)]);
    record.writeUInt32LE(payload.length);
    record.writeUInt32LE(crc32(record.subarray(0, -4)), record.length - 4);
    return record;
  });
  return Buffer.concat([preamble, ...sealed]);
}

/** Gives the description or the tables another payload, and moves every later offset to suit. */
function replace({ preamble, records }, record, payload) {
  const move = (bytes, at) =>
    bytes.readUInt32LE(at) && bytes.writeUInt32LE(bytes.readUInt32LE(at) + change, at);
  const change = payload.length - record.payload.length;
  record.payload = payload;
  for (const at of [8, 32]) move(preamble, at);
  for (const page of records) if (page.kind === "I") for (const at of [0, 8]) move(page.payload, at);
}

function unpackColumns(payload, count) {
  let at = 0;
  const varint = () => (payload[at] < 128 ? payload[at++] : (payload[at++] & 127) + 128 * varint());
  return Array.from({ length: count }, varint).map((header) => {
    const stored = payload.subarray(at, (at += header >> 1));
    return Buffer.from(header & 1 ? decompress(stored) : stored);
  });
}

function packColumns(columns, isCompressed = 0) {
  const varint = (value) => (value < 128 ? [value] : [(value & 127) | 128, ...varint(value >>> 7)]);
  return Buffer.concat([
    Buffer.from(columns.flatMap(({ length }) => varint(2 * length + isCompressed))),
    ...columns,
  ]);
}

/** Headers come first in every record, so the start is hit most. */
function scramble(bytes) {
  if (bytes.length < 4) return;
  const at = Math.floor((bytes.length - 3) * random() ** pick([1, 3]));
  pick([
    () => (bytes[at] ^= 1 << below(8)),
    () => bytes.writeUInt32LE(pick(ODD_WORDS), at),
    () => bytes.fill(pick([0, 0x7b, 0x7f, 0xff]), at, Math.min(bytes.length, at + below(4000))),
    () => bytes.subarray(at, at + below(4000)).forEach((_, i, part) => (part[i] = below(256))),
  ])();
}

const describe = ({ records }) => JSON.parse(unpackColumns(records[0].payload, 1)[0]);
const placesIn = (value) =>
  value instanceof Object ? Object.keys(value).flatMap((key) => [[value, key], ...placesIn(value[key])]) : [];

const SPOILERS = {
  preamble: (file) => scramble(file.preamble.subarray(8)),
  record: (file) => scramble(pick(file.records).payload),
  block: (file) =>
    scramble(file.records.findLast(({ kind }) => kind === "B").payload.subarray(0, pick([40, Infinity]))),
  description(file) {
    const description = describe(file);
    const [parent, key] = pick(placesIn(description));
    parent[key] = pick(ODD_VALUES);
    replace(file, file.records[0], packColumns([Buffer.from(JSON.stringify(description))]));
  },
  tables(file) {
    const columns = unpackColumns(
      file.records[1].payload,
      describe(file).stages.flatMap(({ tables }) => tables).length,
    );
    scramble(pick(columns) ?? Buffer.alloc(0));
    replace(file, file.records[1], packColumns(columns));
  },
};

/** Makes the description a frame that states 100 bytes, asks for a window of 1 GiB, and repeats this block. */
const zstdBomb = (block) => (file) => {
  const blocks = Buffer.alloc(10_000 * block.length, Buffer.from(block));
  blocks[blocks.length - block.length] |= 1;
  const frame = Buffer.concat([Buffer.of(0x28, 0xb5, 0x2f, 0xfd, 0x80, 20 << 3, 100, 0, 0, 0), blocks]);
  replace(file, file.records[0], packColumns([frame], 1));
};
const TWO_MIB_OF_SPACES = [0xfa, 0xff, 0xff, 32];
const SIX_GB_OF_MATCHES = [(9 << 3) | 4, 0, 0, 0, 0xff, 0xff, 0xff, 0x54, 0, 0, 52, 1];

/** An index of 20,000 full blocks that take no bytes. */
function indexBomb({ preamble, records }) {
  const page = records.at(-1);
  const entry = Buffer.alloc(32);
  entry.writeUInt32LE(0x40000, 4);
  const payload = Buffer.concat([page.payload.subarray(0, 16), Buffer.alloc(32 * 20_000, entry)]);
  preamble.writeUInt32LE(preamble.readUInt32LE(8) + payload.length - page.payload.length, 8);
  preamble.writeBigUInt64LE(20_000n * 0x40000n, 16);
  preamble.writeUInt32LE(20_000, 24);
  page.payload = payload;
}

function outcomeOf(bytes, spoil, zstd) {
  const file = split(bytes);
  spoil(file);
  return decodeSpk(join(file), zstd).then(
    () => "decoded",
    (error) => (error instanceof SpkError ? `SpkError: ${error.message}` : error.stack),
  );
}

async function digest(bytes) {
  const arrays = Object.values(await decodeSpk(bytes)).filter(ArrayBuffer.isView);
  return arrays.reduce((hash, array) => hash.update(array), createHash("sha1")).digest("hex");
}

const [rounds, ...paths] = process.argv.slice(2);
const [outcomes, changed] = [{}, []];
for (const path of paths) {
  const bytes = readFileSync(path);
  const before = await digest(bytes);
  for (let round = 0; round < rounds; round++) {
    const outcome = await outcomeOf(bytes, pick(Object.values(SPOILERS)));
    outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
  }
  // A write outside its buffers would be likely to leave the module unable to decode the intact file.
  if (before !== (await digest(bytes))) changed.push(path);
}
const [flat, fzstd] = [readFileSync(paths[0]), await import("fzstd")];
const bombs = [
  await outcomeOf(flat, zstdBomb(SIX_GB_OF_MATCHES)),
  await outcomeOf(flat, zstdBomb(TWO_MIB_OF_SPACES)),
  await outcomeOf(flat, zstdBomb(TWO_MIB_OF_SPACES), fzstd.decompress),
  await outcomeOf(flat, indexBomb),
];
// Linux carries maxRSS over from the process that started this one.
const ownPeak = process.platform === "linux" && /VmHWM:\s*(\d+)/.exec(readFileSync("/proc/self/status", "utf8"))[1];
console.log(JSON.stringify({ outcomes, changed, bombs, peakBytes: 1024 * (ownPeak || process.resourceUsage().maxRSS) }));
