// A decoder for splatpack's .spk files, for browsers, workers and Node.js. It follows docs/spk-format.md.
//
// It imports nothing from outside this folder. The caller passes in a zstd decoder, such as fzstd's
// `decompress`, because a worker has no import map in which to look a package up.

import { BlockDecoder } from "./blocks.js";
import { bitsOf } from "./bytes.js";
import { arrayOfType } from "./columns.js";
import { attributeWidths } from "./description.js";
import { SpkError } from "./errors.js";
import { SpkReader } from "./reader.js";

export { BlockDecoder, SpkError, SpkReader };

/**
 * Promises the scene in a whole file, given as an ArrayBuffer or a Uint8Array: what `BlockDecoder.decode`
 * gives for a block, with `sh_degree` and `meta`. Rejects with an `SpkError` if the file is not intact.
 */
export async function decodeSpk(file, decompress) {
  const bytes = ArrayBuffer.isView(file) ? file : new Uint8Array(file);
  const reader = await SpkReader.open((at, length) => bytes.subarray(at, at + length), decompress);
  if (bytes.length < reader.size) {
    throw new SpkError(`cut short: the file has ${bytes.length} of its ${reader.size} bytes`);
  }
  while (!reader.hasWholeIndex) await reader.readPage();
  const leaves = reader.blocks.filter((block) => block.childCount === 0);
  const decoder = leaves.length ? new BlockDecoder(reader.description, reader.tables, decompress) : null;
  const blocks = (await reader.readBlocks(leaves)).map((record, i) => decoder.decode(record, leaves[i]));

  const { sh_degree, meta, extras } = reader.description;
  const scene = { count: reader.count, sh_degree, meta, extras: new Map() };
  for (const [name, width] of Object.entries(attributeWidths(sh_degree))) {
    const parts = blocks.map((block) => bitsOf(block[name]));
    scene[name] = new Float32Array(join(parts, new Int32Array(scene.count * width)).buffer);
  }
  for (const [name, type] of extras) {
    const parts = blocks.map((block) => block.extras.get(name));
    scene.extras.set(name, join(parts, new (arrayOfType(type))(scene.count)));
  }
  return scene;
}

function join(parts, whole) {
  let at = 0;
  for (const part of parts) {
    whole.set(part, at);
    at += part.length;
  }
  return whole;
}
