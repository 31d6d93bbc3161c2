// The jobs that _browser.py times. Each takes the names of a scene's files, and promises seconds.

import { decodeSpk, fetchSpk } from "./spk/main.js";

async function timed(job) {
  const start = performance.now();
  await job();
  return (performance.now() - start) / 1000;
}

export async function decode([name]) {
  const bytes = await (await fetch(name)).arrayBuffer();
  return timed(() => decodeSpk(bytes));
}

export const load = ([name]) => timed(() => fetchSpk(name));

/** The least that SOG needs: every part's images as pixels. Turning those into splats is left to a GPU. */
export function loadSog(names) {
  const untouched = { premultiplyAlpha: "none", colorSpaceConversion: "none" };
  async function loadPart(name) {
    const parts = Object.values(await (await fetch(name)).json());
    const urls = parts.flatMap((part) => part?.files ?? []).map((file) => name.replace("meta.json", file));
    return Promise.all(
      urls.map(async (url) => createImageBitmap(await (await fetch(url)).blob(), untouched)),
    );
  }
  return timed(() => Promise.all(names.filter((name) => name.endsWith("/meta.json")).map(loadPart)));
}
