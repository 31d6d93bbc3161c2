// Compiled, never run: what the package's types must accept, and refuse.

import type { AppBase } from "playcanvas";
import { BlockDecoder, type Scene, SpkError, SpkReader, decodeSpk, fetchSpk, loadZstd } from "splatpack";
import { loadSpk as intoPlayCanvas } from "splatpack/playcanvas";
import { type SceneInfo, loadSpk as intoSpark } from "splatpack/spark";
import { Group } from "three";

export async function use(app: AppBase, bytes: Uint8Array): Promise<Float32Array[]> {
  const scenes: Scene[] = [
    await decodeSpk(bytes),
    await fetchSpk("a.spk", { onProgress: (n) => n.toFixed() }),
  ];
  const reader = await SpkReader.open((at, length) => bytes.subarray(at, at + length), await loadZstd());
  const [record] = await reader.readBlocks(reader.blocks);
  const block = new BlockDecoder(reader.description, reader.tables, await loadZstd()).decode(
    record,
    reader.blocks[0],
  );

  app.root.addChild(intoPlayCanvas("a.spk", { app, budget: 1e6 }).entity);
  const splats = intoSpark(new URL("a.spk", import.meta.url));
  new Group().add(splats.object);
  splats.addEventListener("error", ({ error, message }) => error instanceof SpkError && message.trim());
  const { view }: SceneInfo = await splats.opened();
  splats.object.position.set(...(view?.target ?? [0, 0, 0]));

  // @ts-expect-error The application is needed.
  intoPlayCanvas("a.spk", {});
  // @ts-expect-error There is no such attribute.
  block.colours;
  return [block.sh_rest, ...scenes.map((scene) => scene.positions)];
}
