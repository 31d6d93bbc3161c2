// Hands zstd frames (RFC 8878) to a library, in a form that cannot make it take more memory than they state.

import { viewOf } from "./bytes.js";
import { SpkError, expect } from "./errors.js";

const MAGIC = 0xfd2fb528;
const [SINGLE_SEGMENT, CHECKSUM, FOUR_BYTE_SIZE] = [0x20, 0x04, 0x80];
const REPEATED_BYTE = 1;

/** Promises the `decompress` function that the decoder takes, from the module of zstddec or of fzstd. */
export async function decompressorOf({ ZSTDDecoder, decompress }) {
  if (decompress) return decompress;
  const decoder = new ZSTDDecoder();
  await decoder.init();
  return (frame) => decoder.decode(frame);
}

/** Where the header's field for the content size starts and ends. */
function sizeField(frame) {
  const isSingleSegment = frame[4] & SINGLE_SEGMENT ? 1 : 0;
  const start = 6 - isSingleSegment + [0, 1, 2, 4][frame[4] & 3];
  const end = start + [isSingleSegment, 2, 4, 8][frame[4] >> 6];
  const isFrame = end > start && end <= frame.length && viewOf(frame).getUint32(0, true) === MAGIC;
  expect(isFrame, "a column is not a zstd frame with a size");
  return [start, end];
}

export function contentSize(frame) {
  const field = frame.subarray(...sizeField(frame));
  return field.reduceRight((sum, byte) => sum * 256 + byte, 0) + (field.length === 2 ? 256 : 0);
}

/** The `size` bytes in a frame, where `size` is its `contentSize`. */
export function unpack(frame, size, decompress) {
  const alone = asSingleSegment(frame, size);
  let bytes;
  try {
    bytes = size ? decompress(alone) : new Uint8Array(0);
  } catch (cause) {
    throw new SpkError(`damaged: a column cannot be decompressed: ${cause.message}`, { cause });
  }
  expect(bytes.length === size, "a column does not decompress to the size that it states");
  return bytes;
}

/** The same blocks under a header that allows one buffer of `size` bytes, and no window beside it. */
function asSingleSegment(frame, size) {
  const [, first] = sizeField(frame);
  let end = first;
  for (let header = 0; !(header & 1) && end <= frame.length;) {
    header = frame[end] | (frame[end + 1] << 8) | (frame[end + 2] << 16);
    end += 3 + (((header >> 1) & 3) === REPEATED_BYTE ? 1 : header >> 3);
  }
  expect(end + (frame[4] & CHECKSUM ? 4 : 0) === frame.length, "a column is not exactly one zstd frame");
  const alone = new Uint8Array(9 + frame.length - first);
  viewOf(alone).setUint32(0, MAGIC, true);
  alone[4] = FOUR_BYTE_SIZE | SINGLE_SEGMENT | (frame[4] & CHECKSUM);
  viewOf(alone).setUint32(5, size, true);
  alone.set(frame.subarray(first), 9);
  return alone;
}
