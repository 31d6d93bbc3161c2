import type { Camera, Object3D } from "three";
import type { Stream, StreamOptions } from "./stream.js";

export type * from "./stream.js";

export interface LoadOptions extends StreamOptions {
  /** The camera whose view chooses the detail. Default: the one that the scene is drawn with. */
  camera?: Camera;
}

/** Starts to stream a file. Add `object` to a scene that has a `SparkRenderer`. */
export function loadSpk(url: string | URL, options?: LoadOptions): Stream & { readonly object: Object3D };
