import type { AppBase, Entity } from "playcanvas";
import type { Stream, StreamOptions } from "./stream.js";

export type * from "./stream.js";

export interface LoadOptions extends StreamOptions {
  app: AppBase;
  /** The camera whose view chooses the detail. Default: the application's first. */
  camera?: Entity;
  /** The ids of the layers to draw in. Default: the world layer. */
  layers?: number[];
}

/** Starts to stream a file. Add `entity` to the scene. Destroying it ends the stream. */
export function loadSpk(url: string | URL, options: LoadOptions): Stream & { readonly entity: Entity };
