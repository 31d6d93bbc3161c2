// What a worker does: decodes blocks, and lays their splats out as their taker wants them.

import { BlockDecoder } from "../blocks.js";
import { toColumns } from "../engines/playcanvas-columns.js";
import { toTextures } from "../engines/spark-textures.js";
import { decompressorOf } from "../zstd.js";

const LAYOUTS = { attributes: (splats) => splats, playcanvas: toColumns, spark: toTextures };

/**
 * Answers each message `{record, entry}` with `{splats}` or `{error}`. The first for a file also has `setup`:
 * its `description` and `tables`, the name of a `layout`, and the `place` that the layout moves splats to.
 */
export function serve(zstd) {
  const decompress = decompressorOf(zstd);
  let setup, decoder;
  self.onmessage = async ({ data }) => {
    if (data.setup) [setup, decoder] = [data.setup, null];
    try {
      decoder ??= new BlockDecoder(setup.description, setup.tables, await decompress);
      const splats = LAYOUTS[setup.layout](decoder.decode(data.record, data.entry), setup.place);
      const arrays = Object.values(splats).flat().filter(ArrayBuffer.isView);
      self.postMessage({ splats }, [...new Set(arrays.map((array) => array.buffer))]);
    } catch (error) {
      self.postMessage({ error: error.message });
    }
  };
}
