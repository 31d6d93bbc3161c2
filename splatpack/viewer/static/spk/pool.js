// The one pool of workers that the package's entries share.

import { ZSTDDecoder } from "zstddec";
import { Stream } from "./streaming/stream.js";
import { Workers, unbundledWorkers } from "./streaming/workers.js";

let workers;

export const sharedWorkers = () => (workers ??= new Workers({ ZSTDDecoder }, starter()));

/** A stream for an engine's loader. Its errors go to the console too, lest a blank picture be all there is. */
export function openStream(url, layout, options) {
  const stream = new Stream(url, sharedWorkers(), layout, options);
  stream.addEventListener("error", ({ message }) => console.error(message));
  return stream;
}

function starter() {
  try {
    // This resolves only through an import map, and the name of this file survives only without a bundler.
    if (/\/pool\.js([?#]|$)/.test(import.meta.url)) return unbundledWorkers(import.meta.resolve("zstddec"));
  } catch {
    // A development server has rewritten the imports, as a bundler would.
  }
  return () => new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
}
