// Records: the checksummed pieces that everything after the preamble is made of.

import { crc32, viewOf } from "./bytes.js";
import { expect } from "./errors.js";

/** The length and kind before a payload, and the CRC after it. */
export const RECORD_OVERHEAD = 9;
export const MOST_RECORD_BYTES = 2 ** 30;

const NAMES = { D: "the description", T: "the tables record", I: "an index page", B: "the block" };

/** The size of the whole record that `bytes` start with. */
export const recordSize = (bytes) => viewOf(bytes).getUint32(0, true) + RECORD_OVERHEAD;

/** The payload of a whole record, once its length, CRC and kind have been checked. */
export function openRecord(bytes, kind) {
  const end = bytes.length - 4;
  const isWhole = bytes.length >= RECORD_OVERHEAD && recordSize(bytes) === bytes.length;
  expect(isWhole, `${NAMES[kind]} is not of the length that it states`);
  const stated = viewOf(bytes).getUint32(end, true);
  expect(crc32(bytes.subarray(0, end)) === stated, `${NAMES[kind]} fails its checksum`);
  expect(bytes[4] === kind.charCodeAt(0), `another record is where ${NAMES[kind]} should be`);
  return bytes.subarray(5, end);
}
