// A decoder for splatpack's .spk files, for browsers, workers and Node.js. It follows docs/spk-format.md.
//
// This entry imports nothing from outside the folder, so the caller passes in a zstd decoder, such as fzstd's
// `decompress`. The package's own entry, main.js, brings one.

import { BlockDecoder } from "./blocks.js";
import { SpkError, cutShort } from "./errors.js";
import { SpkReader } from "./reader.js";
import { SceneBuilder } from "./scene.js";

export { BlockDecoder, SpkError, SpkReader };

/**
 * Promises the scene in a whole file, given as an ArrayBuffer or a Uint8Array: what `BlockDecoder.decode`
 * gives for a block, with `sh_degree` and `meta`. Rejects with an `SpkError` if the file is not intact.
 */
export async function decodeSpk(file, decompress) {
  const bytes = ArrayBuffer.isView(file)
    ? new Uint8Array(file.buffer, file.byteOffset, file.byteLength)
    : new Uint8Array(file);
  const reader = await SpkReader.open(
    (at, length) => bytes.subarray(at, at + length),
    decompress,
    () => bytes.length,
  );
  if (bytes.length < reader.size) throw cutShort(bytes.length, reader.size);
  const builder = await SceneBuilder.open(reader);
  const { leaves } = builder;
  const decoder = leaves.length ? new BlockDecoder(reader.description, reader.tables, decompress) : null;
  const records = await reader.readBlocks(leaves);
  leaves.forEach((leaf, i) => builder.put(leaf, decoder.decode(records[i], leaf)));
  return builder.scene;
}
