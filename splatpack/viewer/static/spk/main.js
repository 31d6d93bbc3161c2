// The package's entry: the decoder of index.js with a zstd library supplied, and a download that decodes as it goes.

import { BlockDecoder, decodeSpk as decodeWith } from "./index.js";
import { sharedWorkers } from "./pool.js";
import { SceneBuilder } from "./scene.js";
import { MOST_REQUESTS, RemoteFile } from "./streaming/remote.js";

export { BlockDecoder, SpkError, SpkReader } from "./index.js";

/** Neighbouring blocks are fetched together up to this size. More would keep the workers waiting. */
const REQUEST_BYTES = 1 << 19;

/** Promises the `decompress` function that `SpkReader` and `BlockDecoder` take. */
export const loadZstd = () => sharedWorkers().decompress;

/** Promises the scene in a whole file's bytes, decoded on the calling thread. */
export const decodeSpk = async (file, decompress) => decodeWith(file, decompress ?? (await loadZstd()));

/** Promises the scene at a URL, as `decodeSpk` gives it. Where there are web workers, they do the decoding. */
export async function fetchSpk(url, { request, signal, onProgress } = {}) {
  signal?.throwIfAborted();
  let reader, setup;
  const workers = globalThis.Worker ? sharedWorkers() : null;
  const file = new RemoteFile(url, request, () => onProgress?.(file.received, reader?.size ?? file.size));
  const stop = () => (file.close(signal?.reason), workers?.cancel(setup));
  signal?.addEventListener("abort", stop);
  try {
    workers?.warmUp();
    const decompress = await loadZstd();
    reader = await file.open(decompress);
    const builder = await SceneBuilder.open(reader);
    setup = { description: reader.description, tables: reader.tables.slice(), layout: "attributes" };
    let decoder;
    const decode = (record, leaf) =>
      workers?.decode(setup, record, leaf) ??
      (decoder ??= new BlockDecoder(setup.description, setup.tables, decompress)).decode(record, leaf);
    await forEachBlock(reader, builder.leaves, async (record, leaf) =>
      builder.put(leaf, await decode(record, leaf)),
    );
    return builder.scene;
  } catch (error) {
    throw signal?.aborted ? signal.reason : error;
  } finally {
    signal?.removeEventListener("abort", stop);
    stop();
  }
}

/** Fetches blocks in order, and has `use` start on each as it comes. Rejects at the first failure of either. */
function forEachBlock(reader, blocks, use) {
  const batches = [];
  for (const block of blocks) {
    const batch = batches.at(-1);
    if (batch && block.offset + block.size - batch[0].offset <= REQUEST_BYTES) batch.push(block);
    else batches.push([block]);
  }
  return new Promise((resolve, reject) => {
    const uses = [];
    async function fetchBatches() {
      for (let batch; (batch = batches.shift());) {
        const records = await reader.readBlocks(batch);
        batch.forEach((block, i) => uses.push(use(records[i], block).catch(reject)));
      }
    }
    const requests = Array.from({ length: MOST_REQUESTS }, fetchBatches);
    Promise.all(requests)
      .then(() => Promise.all(uses))
      .then(resolve, reject);
  });
}
