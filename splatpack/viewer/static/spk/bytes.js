// The number encodings of .spk. Typed arrays are taken to be little-endian, as in every browser.

import { expect } from "./errors.js";

const CRC_TABLE = new Int32Array(4 * 256);
for (let byte = 0; byte < 256; byte++) {
  let crc = byte;
  for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  CRC_TABLE[byte] = crc;
}
for (let i = 256; i < CRC_TABLE.length; i++) {
  CRC_TABLE[i] = (CRC_TABLE[i - 256] >>> 8) ^ CRC_TABLE[CRC_TABLE[i - 256] & 255];
}

/** CRC-32 as in zlib, four bytes at a step. */
export function crc32(bytes) {
  const table = CRC_TABLE;
  let crc = -1;
  let i = 0;
  for (; i + 4 <= bytes.length; i += 4) {
    crc =
      table[768 + ((crc ^ bytes[i]) & 255)] ^
      table[512 + (((crc >>> 8) ^ bytes[i + 1]) & 255)] ^
      table[256 + (((crc >>> 16) ^ bytes[i + 2]) & 255)] ^
      table[(crc >>> 24) ^ bytes[i + 3]];
  }
  for (; i < bytes.length; i++) crc = (crc >>> 8) ^ table[(crc ^ bytes[i]) & 255];
  return ~crc >>> 0;
}

export const unzigzag = (code) => (code >>> 1) ^ -(code & 1);

export const viewOf = (bytes) => new DataView(bytes.buffer, bytes.byteOffset, bytes.byteLength);

/** The bits of a Float32Array. Copying these keeps a NaN as it is, which copying numbers need not. */
export const bitsOf = (floats) => new Int32Array(floats.buffer, floats.byteOffset, floats.length);

/** Reads a Uint8Array from front to back. */
export class Cursor {
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  get left() {
    return this.bytes.length - this.at;
  }

  varint() {
    let value = 0;
    for (let shift = 0; ; shift += 7) {
      expect(this.left > 0 && shift < 35, "a length is cut short, or too long");
      const byte = this.bytes[this.at++];
      value += (byte & 127) * 2 ** shift;
      if (byte < 128) return value;
    }
  }

  take(length) {
    expect(length <= this.left, "a column runs past the end of its record");
    return this.bytes.subarray(this.at, (this.at += length));
  }
}

let halfTable;

/** IEEE 754 binary16 values, given as their bits, as a Float32Array. */
export function widenHalves(halves) {
  halfTable ??= makeHalfTable();
  const table = halfTable;
  const bits = new Int32Array(halves.length);
  for (let i = 0; i < halves.length; i++) bits[i] = table[halves[i]];
  return new Float32Array(bits.buffer);
}

function makeHalfTable() {
  const values = new Float32Array(1 << 16);
  const bits = bitsOf(values);
  for (let half = 0; half < 0x8000; half++) {
    if (half < 0x400) values[half] = half / (1 << 24);
    else bits[half] = (half << 13) + (half < 0x7c00 ? 0x38000000 : 0x70000000);
    bits[half | 0x8000] = bits[half] | (1 << 31);
  }
  return bits;
}
